//! A client for ringmq and for Apache RocketMQ. It needs a Tokio runtime, of either kind.
//!
//! ```no_run
//! use ringmq_client::{Cluster, Message, NameServers, Producer, PullConsumer};
//!
//! # async fn example() -> ringmq_client::Result<()> {
//! let cluster = Cluster::new(NameServers::new(["127.0.0.1:9876"]));
//! let producer = Producer::new(cluster.clone(), "shop");
//! let receipt = producer.send("Orders", &Message::new("hello").with_tag("new")).await?;
//!
//! let consumer = PullConsumer::new(cluster, "billing");
//! let pulled = consumer.pull(&receipt.queue, receipt.queue_offset).await?;
//! assert_eq!(*pulled.messages[0].body()?, *b"hello");
//! # Ok(())
//! # }
//! ```
//!
//! [`Broker`] makes admin calls, and [`Connection`] any request at all. [`Registrar`] is a broker's
//! side of the name server protocol. A [`Dialer`] has the credentials and the TLS settings.

mod broker;
mod cluster;
mod compression;
mod connection;
mod consumer;
mod dialer;
mod discover;
mod error;
mod message;
mod name_servers;
mod pool;
mod producer;
mod registrar;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

pub use broker::{Broker, Groups, Held, HeldId, KeyQuery, PullStatus, Pulled, SendReceipt};
pub use cluster::Cluster;
pub use connection::Connection;
pub use consumer::PullConsumer;
pub use dialer::Dialer;
pub use discover::discover;
pub use error::{Error, Result};
pub use message::{Message, StoredMessage};
pub use name_servers::{NameServers, parse_addresses};
pub use producer::Producer;
pub use registrar::{BrokerIdentity, Registrar, Role};
pub use ringmq_access::{Credentials, Secret};

/// How long a connection may take to open, and a name server to answer.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

/// No update under these locks can be left half done, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
