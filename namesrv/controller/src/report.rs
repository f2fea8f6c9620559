//! What operators and other controllers ask of a controller, apart from Raft.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_client::{Dialer, Error};
use ringmq_cluster::replicas::HeartbeatResponse;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use serde::{Deserialize, Serialize};

use crate::raft::{Node, NodeId};

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the leader spends on an instruction.
const INSTRUCTION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RaftRole {
    /// It leads, and a majority has lately answered it.
    Leader,
    Follower,
    /// It knows of no leader that has a majority.
    Leaderless,
    /// It has no vote: the controllers have not formed yet, or it is not one of them.
    Outsider,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub name: String,
    pub node_id: NodeId,
    pub role: RaftRole,
    pub term: u64,
    pub is_blank: bool,
    /// The ids in its `controllerDLegerPeers`, sorted.
    pub configured: Vec<String>,
    pub voters: BTreeMap<NodeId, Node>,
    pub groups_heard: usize,
    /// Only if asked for.
    pub groups: BTreeMap<String, HeartbeatResponse>,
}

/// An operator's request to the leader. A name is a `controllerDLegerSelfId`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Instruction {
    /// Gives a vote to the controller that runs at this address.
    Add {
        address: String,
    },
    Remove {
        name: String,
    },
    /// Removes one and adds another in one step. Without an address, the successor has that of the
    /// one it replaces.
    Replace {
        name: String,
        address: Option<String>,
    },
    /// Drops the sync-state set of a group whose brokers have all stopped.
    Forget {
        broker_name: String,
    },
}

impl Report {
    pub async fn ask(dialer: &Dialer, address: &str, with_groups: bool) -> Result<Self, Error> {
        let request = Command::request(request::GET_CONTROLLER_REPORT).with("groups", with_groups);
        let answer = dialer.connect(address).await?.call(&request, REPORT_TIMEOUT).await?;
        serde_json::from_slice(&answer.body).map_err(|_| {
            Error::BadAnswer(format!("{} is not a ringmq controller", address.escape_debug()))
        })
    }

    pub async fn ask_all(
        dialer: &Dialer,
        addresses: impl IntoIterator<Item = &String>,
        with_groups: bool,
    ) -> Vec<Result<Self, Error>> {
        let mut asking = Vec::new();
        for address in addresses {
            asking.push(Self::ask(dialer, address, with_groups));
        }
        join_all(asking).await
    }
}

impl Instruction {
    pub(crate) async fn send(&self, dialer: &Dialer, leader: &str) -> Result<(), Error> {
        let request = Command::request(request::INSTRUCT_CONTROLLER).with_body(body::encode(self));
        dialer.connect(leader).await?.call(&request, INSTRUCTION_TIMEOUT).await.map(drop)
    }
}

impl fmt::Display for RaftRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Leaderless => "leaderless",
            Self::Outsider => "outsider",
        })
    }
}
