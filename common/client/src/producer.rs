//! Sends messages to a topic, creating it if the brokers allow that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ringmq_cluster::perm;
use ringmq_records::name::AUTO_CREATE_TOPIC;
use ringmq_remoting::body::{BrokerData, MessageQueue, TopicRouteData};
use ringmq_remoting::code::response::*;

use crate::cluster::queues_of;
use crate::{Cluster, Error, Message, Result, SendReceipt};

const TRIES: usize = 3;
/// The queues that a send asks for when it creates a topic.
const NEW_TOPIC_QUEUES: u32 = 4;

#[derive(Debug)]
pub struct Producer {
    cluster: Cluster,
    group: String,
    turn: AtomicUsize,
}

impl Producer {
    pub fn new(cluster: Cluster, group: impl Into<String>) -> Self {
        Self { cluster, group: group.into(), turn: AtomicUsize::new(fastrand::u16(..).into()) }
    }

    /// Sends to each of the topic's queues in turn.
    ///
    /// A failed send is tried again, on another broker if there is one. If only the answer was
    /// lost, the message is then stored twice.
    pub async fn send(&self, topic: &str, message: &Message) -> Result<SendReceipt> {
        self.send_batch(topic, std::slice::from_ref(message)).await
    }

    /// As [`send`](Self::send), for messages that are stored together in one queue.
    pub async fn send_batch(&self, topic: &str, messages: &[Message]) -> Result<SendReceipt> {
        let mut failed_brokers = Vec::new();
        loop {
            let mut queues = self.queues(topic).await?;
            if queues.iter().any(|queue| !failed_brokers.contains(&queue.broker_name)) {
                queues.retain(|queue| !failed_brokers.contains(&queue.broker_name));
            }
            let queue =
                queues.swap_remove(self.turn.fetch_add(1, Ordering::Relaxed) % queues.len());
            match self.send_to(&queue, messages).await {
                Err(error) if is_worth_retrying(&error) && failed_brokers.len() + 1 < TRIES => {
                    failed_brokers.push(queue.broker_name);
                }
                outcome => return outcome,
            }
        }
    }

    /// Sends to one queue, once, so that the caller stays in charge of the order.
    pub async fn send_to(&self, queue: &MessageQueue, messages: &[Message]) -> Result<SendReceipt> {
        let (route, _) = self.route(&queue.topic).await?;
        let send = async {
            let master = route.broker(&queue.broker_name).and_then(BrokerData::master);
            self.cluster.connect(queue, master).await?.send(&self.group, queue, messages).await
        };
        let outcome = send.await;
        if outcome.is_err() {
            self.cluster.expire_route(AUTO_CREATE_TOPIC);
        }
        self.cluster.noting_failure(&queue.topic, outcome)
    }

    /// The queues that take messages, or would once the topic is created. Never empty.
    pub async fn queues(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        let (route, most) = self.route(topic).await?;
        let queues = queues_of(topic, &route, |data| {
            let has_master = route.broker(&data.broker_name).and_then(BrokerData::master).is_some();
            if has_master && perm::is_writable(data.perm) {
                data.write_queue_nums.min(most)
            } else {
                0
            }
        });
        if queues.is_empty() {
            return self.cluster.noting_failure(topic, Err(Error::NoWritableQueue(topic.into())));
        }
        Ok(queues)
    }

    /// The route to send by, and how many of each broker's queues it is good for.
    async fn route(&self, topic: &str) -> Result<(Arc<TopicRouteData>, u32)> {
        match self.cluster.route(topic).await {
            Err(missing @ Error::NoTopic(_)) => match self.cluster.route(AUTO_CREATE_TOPIC).await {
                Ok(route) => Ok((route, NEW_TOPIC_QUEUES)),
                Err(Error::NoTopic(_)) => Err(missing),
                Err(error) => Err(error),
            },
            route => Ok((route?, u32::MAX)),
        }
    }
}

fn is_worth_retrying(error: &Error) -> bool {
    error.is_network()
        || matches!(
            error.code(),
            Some(
                SYSTEM_ERROR
                    | SYSTEM_BUSY
                    | SERVICE_NOT_AVAILABLE
                    | NO_PERMISSION
                    | TOPIC_NOT_EXIST
                    | GO_AWAY
            )
        )
}
