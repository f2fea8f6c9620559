//! Kafka's transactions, as an operator's tools ask about them.

use serde::{Deserialize, Serialize};

/// The method that gives a master's [`HangingTransaction`]s. It takes no argument.
pub const FIND_HANGING: &str = "transactions.hanging";

/// A transaction that is open in a partition, and that no coordinator will end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HangingTransaction {
    pub topic: String,
    pub partition: i32,
    pub producer: i64,
    pub first_offset: u64,
}
