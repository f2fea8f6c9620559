//! How a connection to a replica's `haListenPort` begins: one [`Hello`], and one [`PeerResponse`].
//!
//! Each is a magic, a version, a length and that much JSON.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut};
use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_store::{Alignment, CopyPlan, EpochHistory, LogDescriptor, LogId, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAGIC: [u8; 8] = *b"ringmqHA";
const VERSION: u32 = 1;
/// The store format of a replica that states none.
const FIRST_FORMAT: u8 = 1;
pub const HELLO_PREFIX_BYTES: usize = 16;
/// The state of as many logs as there can be, each with all of its epochs.
const MAX_BYTES: usize = 32 << 20;
/// So that a full list of slaves fits in the metadata file.
const MAX_ADDRESS_BYTES: usize = 170;
const MAX_REMARK_CHARS: usize = 500;
/// A handshake that has not been answered by then is given up.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error("the peer is no ringmq replica; replicas of one group must all run ringmq")]
    Foreign,
    #[error(
        "the peer speaks version {0} of replication, and this ringmq {VERSION}; upgrade the older"
    )]
    Version(u32),
    #[error("the peer's handshake is malformed")]
    Malformed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: String,
    pub broker_name: String,
    pub id: ReplicaId,
    /// Its id in the routes as a slave, which the master that it replaces may take over.
    pub broker_id: u64,
    pub address: String,
    pub ha_address: String,
    /// The newest store format that it can read. The first release states none.
    #[serde(default)]
    pub highest_format: Option<u8>,
}

/// A replica's logs, and its role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaState {
    pub identity: Identity,
    /// Changes whenever its store is opened, which is when a log may have been cut.
    #[serde(rename = "term")]
    pub store_session: u64,
    pub store_id: Option<u64>,
    /// The highest epoch that it has led or followed.
    pub epoch: u32,
    pub is_leading: bool,
    pub mode: ReplicationMode,
    pub logs: Vec<LogDescriptor>,
    /// See [`ReplicaMetadata::group_format`](crate::ReplicaMetadata::group_format).
    #[serde(default)]
    pub group_format: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub from: Identity,
    #[serde(rename = "wish")]
    pub request: PeerRequest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerRequest {
    /// For the peer's state. One who means to follow it gives its own.
    #[serde(rename = "Survey")]
    State(Option<Box<ReplicaState>>),
    /// To be fed one log, if the peer is still in the store session that it told of.
    Copy {
        #[serde(rename = "term")]
        store_session: u64,
        log: LogId,
        from: Position,
        session: u64,
    },
    /// For a tunnel: what follows is this client's connection.
    Tunnel { client: SocketAddr },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerResponse {
    #[serde(rename = "Survey")]
    State(Box<ReplicaState>),
    Agreed,
    Refused(String),
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_vec(message).expect("it has no maps");
    let mut out = MAGIC.to_vec();
    out.put_u32_le(VERSION);
    out.put_u32_le(body.len() as u32);
    out.extend(body);
    out
}

/// How many bytes follow the prefix.
pub fn message_len(prefix: &[u8; HELLO_PREFIX_BYTES]) -> Result<usize, HandshakeError> {
    let mut rest = prefix.strip_prefix(&MAGIC).ok_or(HandshakeError::Foreign)?;
    match (rest.get_u32_le(), rest.get_u32_le() as usize) {
        (VERSION, len @ ..=MAX_BYTES) => Ok(len),
        (VERSION, _) => Err(HandshakeError::Malformed),
        (version, _) => Err(HandshakeError::Version(version)),
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, HandshakeError> {
    serde_json::from_slice(body).map_err(|_| HandshakeError::Malformed)
}

/// A peer's words, made fit for the log.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_REMARK_CHARS).collect()
}

impl Identity {
    pub fn format(&self) -> u8 {
        self.highest_format.unwrap_or(FIRST_FORMAT)
    }

    /// Why the two cannot be replicas of each other, if so.
    pub fn check_peer(&self, peer: &Self) -> Result<(), String> {
        let is_address = |text: &String| {
            text.len() <= MAX_ADDRESS_BYTES
                && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
        };
        if !(is_address(&peer.address) && is_address(&peer.ha_address)) {
            return Err("the peer's address is malformed, or too long".into());
        }
        if (&self.cluster, &self.broker_name) != (&peer.cluster, &peer.broker_name) {
            return Err(format!(
                "{} is {:?} of the cluster {:?}; replicas must share brokerName and \
                 brokerClusterName",
                self.address, self.broker_name, self.cluster
            ));
        }
        if self.id == peer.id {
            return Err(format!(
                "{} and {} are the same replica; if one store is a copy of the other, delete its \
                 file `replica`",
                self.address, peer.address
            ));
        }
        Ok(())
    }
}

impl ReplicaState {
    pub fn epoch_history(&self, log: LogId) -> Option<&EpochHistory> {
        self.logs.iter().find(|model| model.id == log).map(|model| &model.epoch_history)
    }

    /// Why this replica cannot copy from `peer`, if so.
    pub fn check_source(&self, peer: &Self) -> Result<(), String> {
        self.identity.check_peer(&peer.identity)?;
        let address = &peer.identity.address;
        let is_sound =
            |log: &LogDescriptor| log.id.index() < LogId::COUNT && log.epoch_history.is_plausible();
        if !(peer.logs.iter().all(is_sound) && peer.logs.is_sorted_by(|a, b| a.id < b.id)) {
            return Err(format!("the state from {address} is malformed"));
        }
        if self.store_id.zip(peer.store_id).is_some_and(|(own, theirs)| own != theirs) {
            return Err(format!(
                "the stores of {} and {address} are not copies of each other, and were left \
                 untouched; empty the one that is not wanted, and promote the other if it is a \
                 slave's",
                self.identity.address
            ));
        }
        Ok(())
    }

    /// Why this replica cannot follow `peer` as its master, if so.
    pub fn check_master(&self, peer: &Self) -> Result<(), String> {
        self.check_source(peer)?;
        let address = &peer.identity.address;
        let is_controlled = |state: &Self| state.mode == ReplicationMode::Controller;
        if is_controlled(self) != is_controlled(peer) {
            return Err(format!("{address} differs in enableControllerMode; set it alike on both"));
        }
        if !peer.is_leading {
            return Err(format!("{address} is not leading"));
        }
        if peer.epoch < self.epoch {
            return Err(format!(
                "{address} leads in epoch {}, but this replica has seen {}; promote the one whose \
                 messages should stay",
                peer.epoch, self.epoch
            ));
        }
        Ok(())
    }

    /// The log in which `slave` has frames of `epoch` or later that this master lacks.
    pub fn lost_to(&self, slave: &Self, epoch: u32) -> Option<LogId> {
        let is_lost = |theirs: &&LogDescriptor| {
            let (theirs, own) = (&theirs.epoch_history, self.epoch_history(theirs.id));
            let is_cut =
                theirs.alignment_with(own.unwrap_or(&EpochHistory::default())).cut.is_some();
            is_cut && theirs.last_epoch() >= epoch
        };
        let is_copy = slave.store_id == self.store_id;
        slave.logs.iter().filter(|_| is_copy).find(is_lost).map(|log| log.id)
    }

    /// All of a master's logs, or those in which another replica is ahead. `None` if the peer
    /// has no store yet.
    pub fn copy_plan(&self, peer: &Self, is_master: bool) -> Option<CopyPlan> {
        let is_wanted = |log: &&LogDescriptor| {
            is_master
                || log
                    .epoch_history
                    .is_ahead_of(self.epoch_history(log.id).unwrap_or(&EpochHistory::default()))
        };
        Some(CopyPlan {
            store_id: peer.store_id?,
            logs: peer.logs.iter().filter(is_wanted).cloned().collect(),
            is_whole_store: is_master,
            tail_was_served: self.mode != ReplicationMode::Controller,
        })
    }

    /// Whether links can be opened without the copy plan being carried out.
    pub fn is_ready_for(&self, plan: &CopyPlan) -> bool {
        let is_prefix = |model: &LogDescriptor| {
            let alignment =
                self.epoch_history(model.id).map(|own| own.alignment_with(&model.epoch_history));
            alignment == Some(Alignment::default())
        };
        let class = |log: &LogDescriptor| (log.id, log.class.clone());
        self.store_id == Some(plan.store_id)
            && plan.logs.iter().all(is_prefix)
            && (!plan.is_whole_store || self.logs.iter().map(class).eq(plan.logs.iter().map(class)))
    }

    /// Whether some log may be copied from its start. Ask even if it is ready for the copy plan.
    pub fn would_restart(&self, plan: &CopyPlan) -> bool {
        let restarts = |model: &LogDescriptor| {
            self.epoch_history(model.id).is_some_and(|own| {
                let Alignment { cut, restart } = own.alignment_with(&model.epoch_history);
                // A cut that takes the trim of deleted segments empties the log. Under a
                // controller they stay until it is confirmed, so only an override can do that.
                let may_lose_trim = cut.is_some() && self.mode != ReplicationMode::Controller;
                restart.is_some()
                    || own.start > Position(0) && (may_lose_trim || own.start == own.end)
            })
        };
        self.store_id.is_none() || plan.logs.iter().any(restarts)
    }
}

#[cfg(test)]
mod tests {
    use ringmq_store::Epoch;

    use super::*;

    fn state(mode: ReplicationMode, start: u64, end: u64) -> ReplicaState {
        let epochs = vec![Epoch { number: 1, follows: Position(0), fingerprint: 7 }];
        let epoch_history = EpochHistory { start: Position(start), end: Position(end), epochs };
        let logs = vec![LogDescriptor { id: LogId::CATALOG, class: String::new(), epoch_history }];
        ReplicaState { store_id: Some(1), mode, logs, ..ReplicaState::default() }
    }

    #[test]
    fn a_copy_reopens_a_log_that_its_master_has_in_another_class() {
        let mut own = state(ReplicationMode::Sync, 0, 500);
        own.logs.push(LogDescriptor { id: LogId(1), class: "fast".into(), ..own.logs[0].clone() });
        let mut plan = own.copy_plan(&own, true).unwrap();
        assert!(own.is_ready_for(&plan));
        plan.logs[1].class = "default".into();
        assert!(!own.is_ready_for(&plan));
    }

    #[test]
    fn a_copy_that_may_lose_its_trim_or_has_lost_it_counts_as_restarting() {
        use ReplicationMode::{Controller, Sync};
        for (own, restarts) in [
            (state(Sync, 200, 500), false),
            (state(Sync, 0, 900), false),
            (state(Sync, 200, 900), true),
            (state(Controller, 200, 900), false),
            (state(Controller, 100, 100), true),
        ] {
            let plan = own.copy_plan(&state(own.mode, 100, 600), true).unwrap();
            assert_eq!(own.would_restart(&plan), restarts, "{own:?}");
        }
    }
}
