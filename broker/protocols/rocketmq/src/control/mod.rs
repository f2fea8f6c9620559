//! The requests that the main thread serves, as translations onto the control plane.
//!
//! No `RefCell` in here stays borrowed across an `await`.

mod admin;
mod assignment;
mod clients;
mod cluster;
mod conflicts;
mod consumers;
mod handles;
mod legacy_status;
mod locking;
mod locks;
mod lookup;
mod master;
mod members;
mod notices;
mod own_stats;
mod producers;
mod quotas;
mod relay;
mod replies;
mod retry;
mod service;
mod stats;
mod status;
mod storage;
mod transactions;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;

pub use clients::Clients;
pub use locks::Locks;
use ringmq_access::Identity;
use ringmq_control::Control;
use ringmq_engine::ClientId;
use ringmq_engine::catalog::{Group, Topic};
use ringmq_engine::quota::Turn;
use ringmq_net::RequestId;
use ringmq_remoting::code::response;
use ringmq_remoting::{Command, body};
use ringmq_store::GroupId;
pub use service::Service;

use crate::rejection::Rejection;

/// What the data threads pass on. They charge each request to a budget, which bounds these.
pub enum Event {
    Request {
        request: RequestId,
        client: ClientId,
        address: SocketAddr,
        is_tunnelled: bool,
        who: Identity<'static>,
        command: Command,
        /// It is served only once a quota lets it.
        turn: Option<Turn>,
    },
    /// A client's response to a request of the broker's.
    Response { client: ClientId, response: Command },
    /// The connection is stalled until it is resumed.
    Need { client: ClientId, need: Need },
    /// A connection that has made requests here has closed.
    Closed(ClientId),
}

/// Something that a send or a pull would have created on first use.
pub enum Need {
    Topic {
        name: String,
        template: String,
        queues: i32,
    },
    Group(String),
    /// The name of a group's dead-letter topic.
    DeadLetters(String),
}

/// Who has made a request.
struct Asker {
    client: ClientId,
    address: SocketAddr,
    who: Identity<'static>,
}

type Answer = Result<Command, Rejection>;

fn success(request: &Command) -> Command {
    request.response(response::SUCCESS)
}

fn json(request: &Command, value: &impl serde::Serialize) -> Answer {
    Ok(success(request).with_body(body::encode(value)))
}

/// The topic in the request's field `topic`.
fn named_topic(control: &Control, request: &Command) -> Result<Arc<Topic>, Rejection> {
    Ok(control.shared.catalog().require_topic(request.required("topic")?)?.clone())
}

/// The id of a group's offsets, or one that has none.
fn offsets_of(control: &Control, group: &str) -> GroupId {
    control.shared.catalog().offsets_of(group).unwrap_or(Group::STAND_IN)
}
