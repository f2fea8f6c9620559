//! Messages that are held back or resent, and a group's progress. Only ringmq knows these requests.

use std::ops::Range;

use ringmq_cluster::progress::HeldCount;
use ringmq_remoting::Command;
use ringmq_remoting::body::{MessageProgress, MessageQueue};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::QUERY_NOT_FOUND;

use super::Broker;
use crate::{Result, StoredMessage};

/// Names a message that is held back.
#[derive(Clone, Copy, Debug)]
pub enum HeldId<'a> {
    /// The id that its producer gave it. For a retry, also the offset id of the first delivery.
    Message(&'a str),
    PhysicalOffset(u64),
}

/// A timer or a half message that has not joined its queue.
#[derive(Clone, Debug)]
pub struct Held {
    pub message: StoredMessage,
    /// `None` for a half message.
    pub due: Option<i64>,
}

impl Broker {
    /// The held messages in each of the topic's queues.
    pub async fn held_counts(&self, topic: &str) -> Result<Vec<HeldCount>> {
        self.own(Command::request(COUNT_HELD_MESSAGES).with("topic", topic)).await
    }

    /// The held messages of all topics. Unlike `BrokerStats`, it omits timers that will never fire.
    pub async fn held_total(&self) -> Result<HeldCount> {
        let counts: Vec<HeldCount> = self.own(Command::request(COUNT_HELD_MESSAGES)).await?;
        Ok(counts.into_iter().sum())
    }

    pub async fn find_held(&self, topic: &str, id: HeldId<'_>) -> Result<Option<Held>> {
        let request = Command::request(FIND_HELD_MESSAGE).with("topic", topic);
        let request = match id {
            HeldId::Message(id) => request.with("id", id),
            HeldId::PhysicalOffset(offset) => request.with("offset", offset),
        };
        let answer = match self.call(request).await {
            Err(error) if error.code() == Some(QUERY_NOT_FOUND) => return Ok(None),
            answer => answer?,
        };
        let due = answer.optional("due")?;
        Ok(StoredMessage::read_all_of(topic, &answer.body)?
            .pop()
            .map(|message| Held { message, due }))
    }

    pub async fn message_progress(
        &self,
        group: &str,
        queue: &MessageQueue,
        offset: u64,
    ) -> Result<MessageProgress> {
        let request = Command::request(GET_MESSAGE_PROGRESS).with("group", group);
        let request = request.with("topic", &queue.topic).with("queueId", queue.queue_id);
        self.own(request.with("offset", offset)).await
    }

    /// The offsets of the dead letters that have been resent, in order.
    pub async fn resent_dead_letters(&self, group: &str, queue_id: i32) -> Result<Vec<Range<u64>>> {
        let request = Command::request(GET_RESENT_LETTERS).with("group", group);
        self.own(request.with("queueId", queue_id)).await
    }

    /// Delivers a copy of a message in the group's dead-letter topic to that group alone. Returns
    /// false if it is to be sent `only_if_waiting`, and was resent before.
    pub async fn resend_dead_letter(
        &self,
        group: &str,
        physical_offset: u64,
        only_if_waiting: bool,
    ) -> Result<bool> {
        let request = Command::request(RESEND_DEAD_LETTER).with("group", group);
        let request =
            request.with("offset", physical_offset).with("onlyIfWaiting", only_if_waiting);
        Ok(self.call(request).await?.required("isSent")?)
    }
}
