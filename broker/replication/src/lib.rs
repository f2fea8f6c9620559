//! Replication, with no sockets, threads or clock in it. `docs/replication.md` has the promises.
//!
//! A slave asks its master for a [`Survey`], makes its logs prefixes of the master's, and opens a
//! link for each. [`Links`] runs both ends for one log, on that log's thread, and confirms the
//! frames that meet its [`Rule`]. [`InSync`] and [`Standing`] look at the whole replica.

mod duty;
mod feed;
mod handshake;
mod in_sync;
mod links;
mod rule;
mod source;
mod standing;
pub mod wire;

pub use duty::Duty;
pub use handshake::{Greeting, HELLO_PREFIX_BYTES, Hello, Identity, Survey, Wish};
pub use handshake::{HandshakeError, decode, encode, message_len};
pub use in_sync::InSync;
pub use links::{FeedProgress, Links, LogProgress, Output, Patience, SourceProgress};
pub use rule::Rule;
pub use standing::{KnownSlave, Ledger, Standing};
pub use wire::LinkError;
