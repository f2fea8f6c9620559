//! Ending a transaction, whose half message its log holds until then.

use ringmq_store::{Disk, PhysicalOffset};

use crate::error::{Error, ErrorKind};
use crate::log::{Log, Waiter};

/// What it takes to end a transaction, beside its physical offset. It is stored.
pub fn claim(producer_group: &[u8], unique_key: &[u8]) -> u64 {
    let checksum = |bytes| u64::from(ringmq_records::record::body_crc(bytes));
    checksum(producer_group) << 32 | checksum(unique_key)
}

pub fn not_open() -> Error {
    ErrorKind::UnknownTransaction.because(
        "no open transaction has this offset, producer group and message id; it may have been \
         committed, rolled back or given up already",
    )
}

/// A commit or a rollback. The first that a transaction gets stands.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub half_message: PhysicalOffset,
    /// The transaction must have one of these.
    pub claims: [u64; 2],
    pub commits: bool,
}

impl Decision {
    pub(crate) fn apply<D: Disk>(
        self,
        log: &mut Log<D>,
        waiter: Waiter,
    ) -> Result<(), (Waiter, Error)> {
        log.end_transaction(self.half_message.position, &self.claims, self.commits, waiter)
            .map_err(|waiter| (waiter, not_open()))
    }
}
