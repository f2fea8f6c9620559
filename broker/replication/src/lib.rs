//! Replication, with no sockets, threads or clock in it. `docs/replication.md` has the promises.
//!
//! A [`Replica`] decides which role a broker takes, and takes the steps of that role and of each
//! change. It reaches the world only through a [`Host`] and its [`DataPlane`], so the broker and
//! the simulation run the same code.
//!
//! A slave asks its master for its [`ReplicaState`], makes its logs prefixes of the master's, and
//! opens a link for each. [`Links`] runs both ends for one log, on that log's thread, and confirms
//! the commit frames that meet its [`AckPolicy`].

mod ack_policy;
mod admission;
mod assignment;
mod controllers;
mod data_plane;
mod feed;
mod formats;
mod handshake;
mod host;
mod in_sync;
mod links;
mod metadata;
mod replica;
mod role;
mod session;
mod source;
pub mod wire;

pub use ack_policy::{AckPolicy, apply_mode};
pub use admission::Admission;
pub use controllers::{ControllerView, HeartbeatChannel};
pub use data_plane::{DataPlane, Link, LinkEnd, Offsets};
pub use feed::LinkTimeouts;
pub use handshake::{HANDSHAKE_TIMEOUT, HELLO_PREFIX_BYTES, HandshakeError};
pub use handshake::{Hello, Identity, PeerRequest, PeerResponse, ReplicaState};
pub use handshake::{decode, encode, message_len, printable};
pub use host::{Host, Route, StopError, Stream};
pub use links::{FeedProgress, LinkOutput, Links, LogProgress, SourceProgress};
pub use metadata::{KnownSlave, MetadataFile, ReplicaMetadata};
pub use replica::Replica;
pub use session::StoreSession;
pub use wire::LinkError;
