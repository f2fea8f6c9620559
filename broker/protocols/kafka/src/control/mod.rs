//! Kafka's requests that are served on the main thread.

mod admin;
mod asker;
mod groups;
mod service;

pub use asker::Asker;
use bytes::Bytes;
use ringmq_net::RequestId;
pub use service::Service;

/// What a data thread tells the [`Service`].
pub enum Event {
    /// Its connection is served no further until it has the response.
    Request { request: RequestId, asker: Box<Asker>, body: Bytes },
}
