//! The store: a set of logs, and the indexes derived from them.
//!
//! A [`Log`] is a state machine. It takes appends and the time, and returns
//! [`Work`] for its owner to do, so the broker runs it on a ring and the
//! simulation on a faulty disk. It knows queues and records, never request codes.
//! `docs/store-format.md` describes the files.

mod adopt;
pub mod backup;
pub mod check;
mod chore;
mod cut;
mod disk;
mod error;
mod extent;
mod fetch;
pub mod filling;
mod format;
mod home;
mod ids;
mod index;
mod lineage;
mod log;
mod manifest;
mod markers;
mod os_disk;
mod pending;
mod ranges;
mod recovery;
pub mod repair;
pub mod retention;
mod scan;
mod search;
mod segment;
mod slot_file;
mod state;
mod store;
mod verify;
mod window;

pub use adopt::{Adoption, LogModel};
pub use chore::{Chore, ChoreDone, Lane};
pub use disk::{Advice, Disk, DiskFile, FileUse};
pub use error::{Damage, StoreError};
pub use extent::Extent;
pub use fetch::HalfMessage;
pub use format::held::Hold;
pub use home::Flush;
pub use ids::{GroupId, LogId, Now, Position, QueueId, Token};
pub use lineage::{Alignment, Epoch, Lineage};
pub use log::{
    Bounds, Candidate, ChangedRow, Copies, DamagedFrames, Doubt, Fetched, HeldCounts, HeldMessage,
    HeldScan, Limits, Log, LostMessages, Mismatch, Miss, Refusal, SegmentSummary, Stored, Stretch,
    TimeBound, TimerCount, Trimmed, Tuning, Work,
};
pub use os_disk::{OsDisk, Space, lock_folders};
pub use pending::{NoteKey, TimerId};
pub use search::{FrameCheck, KeySearch, PositionSearch, SearchError};
pub use slot_file::SlotFile;
pub use store::{Class, OpenLog, Role, SEGMENTS_IN_LOG, Store, StoreOptions};
