//! Replication, with no sockets, threads or clock in it. `docs/replication.md` has the promises.
//!
//! A slave asks its master for a [`ReplicaState`], makes its logs prefixes of the master's, and opens a
//! link for each. [`Links`] runs both ends for one log, on that log's thread, and confirms the
//! frames that meet its [`AckPolicy`]. [`InSync`] and [`ReplicaMetadata`] look at the whole replica.

mod ack_policy;
mod assignment;
mod data_plane;
mod feed;
mod handshake;
mod in_sync;
mod links;
mod metadata;
mod source;
pub mod wire;

pub use ack_policy::AckPolicy;
pub use assignment::Assignment;
pub use data_plane::{DataPlane, Link, LinkEnd, Offsets};
pub use handshake::{HELLO_PREFIX_BYTES, Hello, Identity, PeerRequest, PeerResponse, ReplicaState};
pub use handshake::{HandshakeError, decode, encode, message_len};
pub use in_sync::InSync;
pub use links::{FeedProgress, LinkOutput, LinkTimeouts, Links, LogProgress, SourceProgress};
pub use metadata::{KnownSlave, MetadataFile, ReplicaMetadata};
pub use wire::LinkError;
