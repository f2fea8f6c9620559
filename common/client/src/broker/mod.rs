//! Calls to one broker, with no routes and no retries.

mod access;
mod admin;
mod catalog;
mod progress;
mod replicas;
mod stats;

use std::time::Duration;

pub use admin::KeyQuery;
pub use progress::{Held, HeldId};
use ringmq_records::OffsetId;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, MessageQueue};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pull::{PullRequest, PullResponse};
use ringmq_remoting::send::{SendRequest, SendResponse, batch};
use serde::de::DeserializeOwned;
pub use stats::Groups;

use crate::{Connection, Dialer, Error, Message, Result, StoredMessage, unix_millis};

/// Long enough for a broker to wait out a slow disk or replica and then say so.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A connection to one broker, which ignores a queue's `broker_name`. Cheap to clone.
#[derive(Clone, Debug, derive_more::From)]
pub struct Broker {
    connection: Connection,
}

/// Proof that a broker has stored one message, or one batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendReceipt {
    /// `SUCCESS`, or a code that says which safeguard did not finish in time, such as
    /// `FLUSH_DISK_TIMEOUT`.
    pub code: i32,
    pub queue: MessageQueue,
    /// Of the first message; the others follow it.
    pub queue_offset: u64,
    pub offset_ids: Vec<OffsetId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    NothingNew,
    /// There were messages, but none passed the filter.
    NoMatch,
    /// The offset is outside the queue.
    OffsetMoved,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulled {
    pub status: PullStatus,
    /// Where to pull next, whatever the status.
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
    pub messages: Vec<StoredMessage>,
}

impl Broker {
    pub async fn connect(address: &str) -> Result<Self> {
        Dialer::default().connect(address).await.map(Self::from)
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Stores the messages together and in order: one as a plain send, several as a batch.
    pub async fn send(
        &self,
        group: &str,
        queue: &MessageQueue,
        messages: &[Message],
    ) -> Result<SendReceipt> {
        let mut request = SendRequest::new(group, &queue.topic, queue.queue_id, &[]);
        request.born_timestamp = unix_millis();
        let (properties, entries);
        match messages {
            [] => return Err(Error::Unsendable("the batch is empty".into())),
            [message] => {
                properties = message.encoded_properties()?;
                (request.properties, request.flag) = (&properties, message.flag);
                request.body = &message.body;
            }
            _ => {
                entries = encode_batch(messages)?;
                (request.batch, request.body) = (true, &entries);
            }
        }
        self.submit(&request, queue).await
    }

    /// Sends a request that the caller has built.
    pub async fn submit(
        &self,
        request: &SendRequest<'_>,
        queue: &MessageQueue,
    ) -> Result<SendReceipt> {
        let write = |out: &mut Vec<u8>, head| request.write(out, head);
        let answer = self.connection.request_with(request.code(), TIMEOUT, write).await?;
        if !SendResponse::is_stored(answer.head.code) {
            return Err(self.refused(answer));
        }
        let stored = SendResponse::parse(&answer.as_frame())?;
        let ids = stored.offset_ids.split(',').map(str::parse::<OffsetId>);
        Ok(SendReceipt {
            code: answer.head.code,
            queue: MessageQueue { queue_id: stored.queue_id as i32, ..queue.clone() },
            queue_offset: stored.queue_offset,
            offset_ids: ids
                .collect::<Result<_, _>>()
                .map_err(|id| Error::BadAnswer(id.to_string()))?,
        })
    }

    pub async fn pull(&self, request: &PullRequest<'_>) -> Result<Pulled> {
        let held = Duration::from_millis(request.suspend_timeout_millis.try_into().unwrap_or(0));
        let write = |out: &mut Vec<u8>, head| request.write(out, head);
        let answer =
            self.connection.request_with(request::PULL_MESSAGE, held + TIMEOUT, write).await?;
        let status = match answer.head.code {
            response::SUCCESS => PullStatus::Found,
            response::PULL_NOT_FOUND => PullStatus::NothingNew,
            response::PULL_RETRY_IMMEDIATELY => PullStatus::NoMatch,
            response::PULL_OFFSET_MOVED => PullStatus::OffsetMoved,
            _ => return Err(self.refused(answer)),
        };
        let header = PullResponse::parse(&answer.as_frame())?;
        Ok(Pulled {
            status,
            next_offset: header.next_begin_offset,
            min_offset: header.min_offset,
            max_offset: header.max_offset,
            messages: StoredMessage::read_all_of(request.topic, &answer.body)?,
        })
    }

    /// Makes any request. A code other than success is an error.
    pub async fn call(&self, request: Command) -> Result<Command> {
        self.connection.call(&request, TIMEOUT).await
    }

    /// Makes a request whose answer is a body in RocketMQ's dialect.
    async fn decoded<T: DeserializeOwned>(&self, request: Command) -> Result<T> {
        Ok(body::decode(&self.call(request).await?.body)?)
    }

    fn refused(&self, answer: Command) -> Error {
        Error::refused(self.connection.address(), answer)
    }
}

/// `None` in place of a refusal with this `code`.
fn none_if<T>(code: i32, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

fn encode_batch(messages: &[Message]) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for message in messages {
        let properties = message.encoded_properties()?;
        batch::Entry { flag: message.flag, body: &message.body, properties: properties.as_bytes() }
            .write(&mut entries);
    }
    Ok(entries)
}
