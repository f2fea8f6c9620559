//! Taking the data threads' events: which part serves each request.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::protocol::Request;
use ringmq_control::{Control, ThreadCommand};
use ringmq_engine::ClientId;
use ringmq_net::ConnectionId;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{spawn_blocking, spawn_local};

use super::admin::{self, cluster, configs, create, delete, metadata, partitions};
use super::coordination::Coordination;
use super::groups::Coordinator;
use super::offsets;
use super::transactions;
use super::{Asker, Event};
use crate::validation;
use kafka_protocol::messages::ApiKey;

pub struct Service {
    control: Rc<Control>,
    role: Rc<Coordination>,
    groups: Rc<Coordinator>,
    transactions: Rc<transactions::Coordinator>,
    /// One for each data thread, whose work they do.
    validations: Semaphore,
}

impl Service {
    pub fn new(control: Rc<Control>) -> Self {
        let role = Coordination::new(&control);
        Self {
            groups: Coordinator::new(&role),
            transactions: transactions::Coordinator::new(&role),
            role,
            validations: Semaphore::new(control.shared.threads.len()),
            control,
        }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub async fn run(self, mut events: mpsc::UnboundedReceiver<Event>) {
        spawn_local(Rc::clone(&self.role).run());
        spawn_local(Rc::clone(&self.groups).run());
        spawn_local(Rc::clone(&self.transactions).run());
        let service = Rc::new(self);
        while let Some(event) = events.recv().await {
            spawn_local(Rc::clone(&service).handle(event));
        }
    }

    async fn handle(self: Rc<Self>, event: Event) {
        match event {
            Event::Request { request, asker, body } => {
                let thread = self.control.shared.thread(asker.client.shard);
                let response = self.serve(&asker, body).await.unwrap_or_else(|why| {
                    let connection = ConnectionId::from_bits(asker.client.connection);
                    thread.send(ThreadCommand::Abort(connection, why));
                    Vec::new()
                });
                thread.send(ThreadCommand::Respond(request, response));
            }
            Event::Validate { client, head, body, verdicts } => {
                let _permit = self.validations.acquire().await;
                let _ =
                    spawn_blocking(move || validation::validate_all(head, &body, &verdicts)).await;
                self.resume(client);
            }
            Event::OpenShareGroup { client, group, queues, opened } => {
                let _ = opened.set(self.groups.open_share_group(group, queues).await);
                self.resume(client);
            }
            Event::Verify(verifications) => self.transactions.verify_all(verifications),
        }
    }

    fn resume(&self, client: ClientId) {
        let resume = ThreadCommand::Resume(ConnectionId::from_bits(client.connection), None);
        self.control.shared.thread(client.shard).send(resume);
    }

    /// The requests about the cluster and its topics.
    async fn serve_admin(&self, asker: &Asker, body: Bytes) -> Result<Vec<u8>, String> {
        let control = &*self.control;
        admin::until_ready(control).await?;
        match asker.head.key {
            // A partition's offsets.
            ApiKey::ListOffsets => {
                answer(asker, body, async |it| offsets::list(&self.control, asker, it).await).await
            }
            ApiKey::OffsetForLeaderEpoch => {
                answer(asker, body, async |it| offsets::of_epochs(&self.control, asker, it).await)
                    .await
            }
            ApiKey::DeleteRecords => {
                answer(asker, body, async |it| {
                    offsets::delete_records(&self.control, asker, it).await
                })
                .await
            }

            ApiKey::Metadata => answer(asker, body, |it| metadata::serve(control, asker, it)).await,
            ApiKey::DescribeTopicPartitions => {
                answer(asker, body, |it| metadata::describe_partitions(control, asker, it)).await
            }
            ApiKey::DescribeCluster => {
                answer(asker, body, |it| cluster::describe(control, asker, it)).await
            }
            ApiKey::CreateTopics => {
                answer(asker, body, |it| create::topics(control, asker, it)).await
            }
            ApiKey::CreatePartitions => {
                answer(asker, body, |it| create::partitions(control, asker, it)).await
            }
            ApiKey::DeleteTopics => {
                answer(asker, body, |it| delete::topics(control, asker, it)).await
            }
            ApiKey::DescribeConfigs => {
                answer(asker, body, |it| configs::describe(control, asker, it)).await
            }
            ApiKey::AlterConfigs => {
                answer(asker, body, |it| configs::replace(control, asker, it)).await
            }
            ApiKey::IncrementalAlterConfigs => {
                answer(asker, body, |it| configs::alter(control, asker, it)).await
            }
            ApiKey::DescribeLogDirs => {
                answer(asker, body, |it| partitions::describe_log_dirs(control, asker, it)).await
            }
            ApiKey::DescribeProducers => {
                answer(asker, body, |it| partitions::describe_producers(control, asker, it)).await
            }
            ApiKey::DescribeClientQuotas => {
                answer(asker, body, |it| cluster::describe_client_quotas(control, asker, it)).await
            }
            ApiKey::ListPartitionReassignments => {
                answer(asker, body, cluster::list_reassignments).await
            }
            ApiKey::DescribeAcls => answer(asker, body, cluster::describe_acls).await,
            ApiKey::CreateAcls => answer(asker, body, cluster::create_acls).await,
            ApiKey::DeleteAcls => answer(asker, body, cluster::delete_acls).await,
            // Every other key is served on the data threads, or closes its connection there.
            key => Err(format!("{key:?} is not served")),
        }
    }

    /// The whole response, or why the connection must be closed.
    async fn serve(&self, asker: &Asker, body: Bytes) -> Result<Vec<u8>, String> {
        match asker.head.key {
            ApiKey::InitProducerId => {
                answer(asker, body, async |it| self.transactions.init_producer(asker, it).await)
                    .await
            }
            ApiKey::AddPartitionsToTxn => {
                answer(asker, body, async |it| self.transactions.add_partitions(asker, it).await)
                    .await
            }
            ApiKey::AddOffsetsToTxn => {
                answer(asker, body, async |it| self.transactions.add_offsets(asker, it).await).await
            }
            ApiKey::EndTxn => {
                answer(asker, body, async |it| self.transactions.end(asker, it).await).await
            }
            ApiKey::WriteTxnMarkers => {
                answer(asker, body, async |it| self.transactions.write_markers(asker, it).await)
                    .await
            }
            ApiKey::ListTransactions => {
                answer(asker, body, async |it| self.transactions.list(asker, it).await).await
            }
            ApiKey::DescribeTransactions => {
                answer(asker, body, async |it| self.transactions.describe(asker, it).await).await
            }
            ApiKey::TxnOffsetCommit => {
                answer(asker, body, async |it| self.groups.commit_in_transaction(asker, it).await)
                    .await
            }
            // Unboxed, these would make the task of every commit as large as theirs.
            _ => Box::pin(self.serve_groups(asker, body)).await,
        }
    }

    async fn serve_groups(&self, asker: &Asker, body: Bytes) -> Result<Vec<u8>, String> {
        match asker.head.key {
            // Share groups.
            ApiKey::ShareGroupHeartbeat => {
                answer(asker, body, async |it| self.groups.share_heartbeat(asker, it).await).await
            }
            ApiKey::ShareGroupDescribe => {
                answer(asker, body, async |it| self.groups.describe_shares(asker, it).await).await
            }
            ApiKey::DescribeShareGroupOffsets => {
                answer(asker, body, async |it| self.groups.describe_share_offsets(asker, it).await)
                    .await
            }
            ApiKey::AlterShareGroupOffsets => {
                answer(asker, body, async |it| self.groups.alter_share_offsets(asker, it).await)
                    .await
            }
            ApiKey::DeleteShareGroupOffsets => {
                answer(asker, body, async |it| self.groups.delete_share_offsets(asker, it).await)
                    .await
            }

            // Consumer groups.
            ApiKey::OffsetCommit => {
                answer(asker, body, async |it| self.groups.commit(asker, it).await).await
            }
            ApiKey::OffsetFetch => {
                answer(asker, body, async |it| self.groups.fetch(asker, it).await).await
            }
            ApiKey::FindCoordinator => {
                answer(asker, body, async |it| self.groups.find(asker, it).await).await
            }
            ApiKey::JoinGroup => {
                answer(asker, body, async |it| self.groups.join(asker, it).await).await
            }
            ApiKey::Heartbeat => {
                answer(asker, body, async |it| self.groups.heartbeat(asker, it).await).await
            }
            ApiKey::LeaveGroup => {
                answer(asker, body, async |it| self.groups.leave(asker, it).await).await
            }
            ApiKey::SyncGroup => {
                answer(asker, body, async |it| self.groups.sync(asker, it).await).await
            }
            ApiKey::DescribeGroups => {
                answer(asker, body, async |it| self.groups.describe(asker, it).await).await
            }
            ApiKey::ListGroups => {
                answer(asker, body, async |it| self.groups.list(asker, it).await).await
            }
            ApiKey::DeleteGroups => {
                answer(asker, body, async |it| self.groups.delete(asker, it).await).await
            }
            ApiKey::OffsetDelete => {
                answer(asker, body, async |it| self.groups.delete_offsets(asker, it).await).await
            }
            ApiKey::ConsumerGroupHeartbeat => {
                answer(asker, body, async |it| self.groups.consumer_heartbeat(asker, it).await)
                    .await
            }
            ApiKey::ConsumerGroupDescribe => {
                answer(asker, body, async |it| self.groups.describe_consumers(asker, it).await)
                    .await
            }

            _ => self.serve_admin(asker, body).await,
        }
    }
}

/// Decodes a request, and encodes the response that `serve` gives for it.
async fn answer<R: Request>(
    asker: &Asker,
    body: Bytes,
    serve: impl AsyncFnOnce(R) -> R::Response,
) -> Result<Vec<u8>, String> {
    let request = asker.head.decode(body).map_err(|error| error.to_string())?;
    let mut response = Vec::new();
    asker.head.encode(&serve(request).await, &mut response).map(|()| response)
}
