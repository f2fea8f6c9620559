//! The store: a set of logs, and the indexes derived from them.
//!
//! A [`Log`] is a state machine. It takes appends and the time, and returns
//! [`Work`] for its owner to do, so the broker runs it on a ring and the
//! simulation on a faulty disk. It knows queues and records, never request codes.
//! `docs/store-format.md` describes the files.

mod aborted;
mod archive;
mod archive_view;
mod archived_range;
pub mod archiver;
pub mod backup;
mod bounds;
pub mod check;
mod copy_plan;
mod cut;
mod disk;
mod download;
mod dropped;
mod epoch_history;
mod error;
mod extent;
mod fetch;
mod format;
mod identify;
mod ids;
pub mod import;
mod index;
mod log;
mod log_dir;
mod manifest;
mod markers;
mod os_disk;
mod pending;
mod producers;
mod queue;
mod queue_scan;
mod ranges;
mod recovery;
pub mod repair;
pub mod restore;
pub mod retention;
mod scan;
mod search;
mod segment;
mod slot_file;
mod snapshot;
mod state;
mod store;
mod store_format;
mod task;
mod timer;
mod timer_window;
mod transaction_index;
mod verify;
mod watermark;

pub use aborted::AbortedTransaction;
#[doc(hidden)]
pub use archive::decode_as_each;
pub use archive::{
    Archive, ArchiveError, ArchiveLimits, ArchiveSearch, ArchivedMessage, Bucket, Link, ObjectName,
    Objects, RootLink, Upload,
};
pub use archive_view::{ArchiveOrder, ArchiveRecord, ArchiveView};
pub use bounds::Bounds;
pub use copy_plan::{CopyPlan, LogDescriptor};
pub use disk::{Advice, Disk, DiskFile, FileUse};
pub use epoch_history::{Alignment, Epoch, EpochHistory};
use error::Result;
pub use error::{AppendError, Damage, DamagedFrames, StoreError};
pub use extent::{Extent, Miss};
pub use fetch::HalfMessage;
pub use format::FORMAT;
pub use format::held::Hold;
pub use format::metadata::GroupStateKey;
pub use ids::{GroupId, LogId, Now, PhysicalOffset, Position, QueueId, QueueOffset};
pub use log::{
    AckStatus, ActiveProducer, ArchiveStatus, Candidate, ChangedRow, CheckBack, DirectWrites,
    Fetched, FetchedBatches, HeldCounts, HeldMessage, HeldScan, Limits, Log, LogSlice,
    LostMessages, MAX_DOWNLOADS, Mismatch, ProducerCounts, Stored, TimeBound, TimerCount, Trimmed,
    Tuning, Work,
};
pub use log_dir::{ARCHIVE_FOLDER, Flush, OpenMode};
pub use os_disk::{OsDisk, Space, lock_folders};
pub use producers::RefusedBatches;
pub use queue_scan::{QueueScan, ScannedEntry};
pub use ringmq_reactor::Buffer;
pub use search::{FrameCheck, KeySearch, PositionSearch, SearchError, StoredBatch};
pub use segment::SegmentSummary;
pub use slot_file::SlotFile;
pub use store::{Class, OpenLog, SEGMENTS_IN_LOG, Store, StoreOptions};
pub use task::{Task, TaskDone, TaskPool};
pub use transaction_index::{OpenTransaction, TransactionIndex};
pub use watermark::TimerId;
