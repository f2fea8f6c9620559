//! Raft's calls to the other controllers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{RaftMetrics, RaftNetworkFactory, RaftNetworkV2};
use ringmq_client::{Connection, Dialer, Error};
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::raft::{Node, NodeId, Snapshot, Types, Vote};
use crate::rules::Groups;
use crate::store::Image;

/// After a partition, a new connection beats TCP's back-off.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// Whoever else has come to listen at the address must not answer in its place.
    pub to: NodeId,
    pub call: Call,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(Vote, Image),
    Transfer(TransferLeaderRequest<Types>),
}

#[derive(Clone, Default)]
pub(crate) struct Network {
    pub dialer: Dialer,
    /// Raft keeps its links when a node's address changes, so they look it up here.
    pub metrics: Arc<OnceLock<WatchReceiverOf<Types, RaftMetrics<Types>>>>,
}

/// Raft drops calls that take long, so the progress of connecting and of silence is kept here.
pub(crate) struct Link {
    network: Network,
    to: NodeId,
    address: String,
    connecting: Option<JoinHandle<Result<Connection, Error>>>,
    connection: Option<Connection>,
    unanswered_since: Option<Instant>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, to: NodeId, node: &Node) -> Link {
        let (network, address) = (self.clone(), node.address.clone());
        Link { network, to, address, connecting: None, connection: None, unanswered_since: None }
    }
}

impl Link {
    async fn call<T: DeserializeOwned>(
        &mut self,
        call: Call,
        limit: Duration,
    ) -> Result<T, Unreachable<Types>> {
        if self.unanswered_since.take_if(|since| since.elapsed() >= limit).is_some() {
            self.connection = None;
        }
        let connection = self.connect().await?;
        let envelope = body::encode(&Envelope { to: self.to, call });
        let request = Command::request(request::CONTROLLER_RAFT).with_body(envelope);
        self.unanswered_since.get_or_insert_with(Instant::now);
        let answer = connection.call(&request, limit).await;
        self.unanswered_since = None;
        if answer.is_err() {
            self.connection = None;
        }
        let answer = answer.map_err(|error| Unreachable::new(&error))?;
        serde_json::from_slice(&answer.body).map_err(|error| Unreachable::new(&error))
    }

    async fn connect(&mut self) -> Result<Connection, Unreachable<Types>> {
        if let Some(open) = self.connection.as_ref().filter(|open| !open.is_closed()) {
            return Ok(open.clone());
        }
        if let Some(metrics) = self.network.metrics.get()
            && let Some(node) = metrics.borrow_watched().membership_config.get_node(&self.to)
        {
            self.address.clone_from(&node.address);
        }
        let (address, dialer) = (self.address.clone(), self.network.dialer.clone());
        let start = || tokio::spawn(async move { dialer.connect(&address).await });
        let outcome = self.connecting.get_or_insert_with(start).await;
        self.connecting = None;
        let outcome = outcome.map_err(|error| Unreachable::new(&error))?;
        Ok(self.connection.insert(outcome.map_err(|error| Unreachable::new(&error))?).clone())
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Groups;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Append(request), SILENCE).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::PreVote(request), SILENCE).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Vote(request), SILENCE).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Transfer(request), SILENCE).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot: groups }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = Call::Snapshot(vote, Image { meta, groups });
        tokio::select! {
            answer = self.call(call, option.soft_ttl()) => Ok(answer?),
            closed = cancel => Err(closed.into()),
        }
    }
}
