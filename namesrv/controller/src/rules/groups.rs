//! The replicated state: a sync-state set for each broker name.

use std::collections::BTreeMap;
use std::fmt;

use ringmq_cluster::replicas::SyncStateSet;
use serde::{Deserialize, Serialize};

use super::MAX_GROUPS;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Groups(BTreeMap<String, SyncStateSet>);

/// Replaces one sync-state set, so controllers of different releases cannot disagree on its effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub broker_name: String,
    /// The version of the sync-state set that it replaces. 0 for none.
    pub version: u64,
    /// `None` forgets the group.
    #[serde(rename = "roster")]
    pub group: Option<SyncStateSet>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    NewGroup,
    Members,
    InSync,
    MasterSilent,
    MasterUnfit,
    MasterNotWhole,
    MasterStalled,
    MasterRestarted,
    EpochBehind,
    HandOver,
    Operator,
}

impl Groups {
    pub fn get(&self, broker_name: &str) -> Option<&SyncStateSet> {
        self.0.get(broker_name)
    }

    pub fn by_name(&self) -> &BTreeMap<String, SyncStateSet> {
        &self.0
    }

    /// Returns whether it took effect.
    pub fn apply(&mut self, decision: Decision) -> bool {
        let applies = match self.get(&decision.broker_name) {
            Some(group) => group.version == decision.version,
            None => decision.version == 0 && self.0.len() < MAX_GROUPS,
        };
        if applies {
            match decision.group {
                Some(group) => self.0.insert(decision.broker_name, group),
                None => self.0.remove(&decision.broker_name),
            };
        }
        applies
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} after version {}: {}", self.broker_name, self.version, self.cause)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NewGroup => "the group is new",
            Self::Members => "its members changed",
            Self::InSync => "the master changed the in-sync set",
            Self::MasterSilent => "the master fell silent",
            Self::MasterUnfit => "the master is stopping, or its disk has failed or hangs",
            Self::MasterNotWhole => "the master may have lost its tail",
            Self::MasterStalled => "the master is cut off from its slaves",
            Self::MasterRestarted => "the master restarted",
            Self::EpochBehind => "the master has seen a later epoch",
            Self::HandOver => "the master handed over",
            Self::Operator => "an operator said so",
        })
    }
}
