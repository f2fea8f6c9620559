//! Requests, as the stock clients build them.

use std::fmt::Display;

use ringmq_records::OffsetId;
use ringmq_records::record::sys_flag;
use ringmq_remoting::Command;
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::request;

use crate::wire::{Wire, about, property, send};

pub const COMMIT: i32 = sys_flag::TRANSACTION_COMMIT;
pub const ROLLBACK: i32 = sys_flag::TRANSACTION_ROLLBACK;

pub trait WithProperty {
    /// Adds a property to a send.
    fn and(self, name: &str, value: impl Display) -> Self;
}

impl WithProperty for Command {
    fn and(self, name: &str, value: impl Display) -> Self {
        let had = self.get("properties").unwrap_or_default().to_owned();
        self.with("properties", had + &property(name, &value.to_string()))
    }
}

/// A send whose body and unique key are both `key`.
pub fn keyed(topic: &str, queue: i32, key: &str) -> Command {
    send(topic, queue, key).and("UNIQ_KEY", key)
}

pub fn timer(topic: &str, queue: i32, key: &str, due: i64) -> Command {
    keyed(topic, queue, key).and("TIMER_DELIVER_MS", due)
}

/// `sent` is the answer to a timer.
#[track_caller]
pub fn recall(topic: &str, sent: &Command) -> Command {
    let handle = sent.get("recallHandle").expect("a recall handle");
    Command::request(request::RECALL_MESSAGE).with("topic", topic).with("recallHandle", handle)
}

/// Of the producer group `p`.
pub fn half(topic: &str, queue: i32, key: &str) -> Command {
    let send = keyed(topic, queue, key).with("sysFlag", sys_flag::TRANSACTION_PREPARED);
    send.and("TRAN_MSG", true).and("PGROUP", "p")
}

/// The physical offset in the answer to a send.
#[track_caller]
pub fn token(sent: &Command) -> u64 {
    sent.get("msgId").expect("an offset id").parse::<OffsetId>().unwrap().physical_offset
}

pub fn end(token: u64, key: &str, decision: i32) -> Command {
    Command::request(request::END_TRANSACTION)
        .with("producerGroup", "p")
        .with("tranStateTableOffset", 0)
        .with("commitLogOffset", token)
        .with("commitOrRollback", decision)
        .with("msgId", key)
}

pub fn send_back(group: &str, token: u64, level: i32) -> Command {
    Command::request(request::CONSUMER_SEND_MSG_BACK)
        .with("group", group)
        .with("offset", token)
        .with("delayLevel", level)
}

pub fn resend(group: &str, token: u64) -> Command {
    Command::request(request::RESEND_DEAD_LETTER).with("group", group).with("offset", token)
}

pub fn view(token: u64) -> Command {
    Command::request(request::VIEW_MESSAGE_BY_ID).with("offset", token)
}

/// Creates or changes a topic. `attributes` is like `+name=value,-other`.
pub fn set_topic(topic: &str, queues: u32, attributes: &str) -> Command {
    TopicConfig::new(topic, queues).to_request().with("attributes", attributes)
}

pub fn delete_topic(topic: &str) -> Command {
    Command::request(request::DELETE_TOPIC_IN_BROKER).with("topic", topic)
}

pub fn commit_offset(topic: &str, queue: i32, offset: u64) -> Command {
    about(request::UPDATE_CONSUMER_OFFSET, topic, queue).with("commitOffset", offset)
}

/// That of the group `g`.
#[track_caller]
pub fn stored_offset(wire: &mut Wire, topic: &str, queue: i32) -> Option<u64> {
    let ask = about(request::QUERY_CONSUMER_OFFSET, topic, queue).with("setZeroIfNotFound", false);
    wire.call(&ask).optional("offset").unwrap()
}

/// Resets the group `g` in every queue of `t`.
pub fn rewind(unix_millis: i64) -> Command {
    Command::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
        .with("topic", "t")
        .with("group", "g")
        .with("timestamp", unix_millis)
        .with("isForce", true)
}

/// Locks or unlocks queues of `t` for the group `g`.
pub fn locking(code: i32, client: &str, queues: &[i32]) -> Command {
    let queue = |id| serde_json::json!({"brokerName": "broker-a", "topic": "t", "queueId": id});
    let queues: Vec<_> = queues.iter().map(queue).collect();
    let body = serde_json::json!({"consumerGroup": "g", "clientId": client, "mqSet": queues});
    Command::request(code).with_body(body.to_string())
}

/// The queues that the client is granted.
#[track_caller]
pub fn lock(wire: &mut Wire, client: &str, queues: &[i32]) -> Vec<i64> {
    let answer = wire.ok(&locking(request::LOCK_BATCH_MQ, client, queues));
    let body: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
    let granted = body["lockOKMQSet"].as_array().unwrap();
    granted.iter().map(|queue| queue["queueId"].as_i64().unwrap()).collect()
}

/// Sends them all at once. Each must succeed.
#[track_caller]
pub fn all_ok(wire: &mut Wire, requests: impl IntoIterator<Item = Command>) -> Vec<Command> {
    let answers = wire.pipeline(requests);
    answers.iter().for_each(|answer| assert_eq!(answer.head.code, 0, "{answer:?}"));
    answers
}
