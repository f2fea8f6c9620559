//! What the coordinator of a transaction and those of its groups ask of each other.

use serde::{Deserialize, Serialize};

use super::terms::Stamp;
use crate::transactions::{Decision, Participants, Producer};

/// The master of a partition calls it too.
pub(in crate::control) const JOIN: &str = "transactions.join";

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct JoinCall {
    pub id: String,
    pub producer: Producer,
    pub participants: Participants,
    /// Otherwise they must be part of the transaction already.
    pub adds: bool,
}

pub(in crate::control) const END_TRANSACTION: &str = "groups.endTransaction";

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct EndTransactionCall {
    pub stamp: Stamp,
    pub group: String,
    pub decision: Decision,
}
