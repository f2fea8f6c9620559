//! What the role logic may ask of the threads that own the logs.

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::{EpochHistory, GroupId, LogId, Position, QueueId, QueueOffset};

use crate::{AckPolicy, LogProgress};

/// Committed offsets of one log.
pub type Offsets = Vec<(QueueId, GroupId, QueueOffset)>;

/// A link whose handshake is done.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub log: LogId,
    /// Keys the checksums of the link's messages.
    pub session: u64,
    /// Where the copy ends.
    pub from: Position,
    pub end: LinkEnd,
}

/// What this replica does at its end of a link.
#[derive(Clone, Copy, Debug)]
pub enum LinkEnd {
    Feeds(ReplicaId),
    Copies { is_from_master: bool },
}

/// The data threads of one store session.
///
/// Each method sends its command before it returns, and a thread runs its commands in order. The
/// future only tells when that is done, so it may be dropped. A thread that has stopped is skipped.
pub trait DataPlane {
    /// A connection to another replica.
    type Stream;

    fn progress(&self) -> impl Future<Output = Vec<LogProgress>>;

    /// `None` if the log's thread has stopped.
    fn epoch_history(&self, log: LogId) -> impl Future<Output = Option<EpochHistory>>;

    fn is_writing(&self, log: LogId) -> impl Future<Output = bool>;

    /// A copy that is catching up has fetched a later archive than the one that its log links to.
    fn lacks_archive(&self, log: LogId) -> impl Future<Output = bool>;

    fn set_ack_policy(&self, policy: AckPolicy) -> impl Future;

    /// Refuses all writes for this reason, or with `None` takes them again.
    fn set_fence(&self, reason: Option<String>) -> impl Future;

    /// Refuses messages for the sake of another replica's disk. Other writes go on.
    fn set_replica_full(&self, reason: Option<String>);

    /// Refuses what only the newest store format can hold, or with `None` takes it again.
    fn set_batch_refusal(&self, reason: Option<String>) -> impl Future;

    /// Keeps readers waiting while the logs may have a tail that is to be cut.
    fn withhold_reads(&self, withholds: bool) -> impl Future;

    /// Gives the connection to its log's thread, which closes it if the log has moved on.
    fn add_link(&self, link: Link, stream: Self::Stream) -> impl Future;

    /// Closes the links that this replica copies from.
    fn stop_copying(&self) -> impl Future;

    /// Fences the logs for good and closes all links, so nothing more is copied or acknowledged.
    fn leave_group(&self, reason: String) -> impl Future;

    /// Takes every client's connection from the threads, once its requests are answered.
    fn hand_off_clients(&self) -> impl Future;

    /// Writes the committed offsets that are only in memory. Done once they are replicated.
    fn flush_offsets(&self, log: LogId) -> impl Future;

    /// The offsets that were committed to a copy, and have not reached a master.
    fn local_offsets(&self, log: LogId) -> impl Future<Output = Offsets>;

    /// Commits each offset, unless the log has a higher one.
    fn raise_offsets(&self, log: LogId, offsets: Offsets);
}
