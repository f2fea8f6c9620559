//! Each topic's queues on each broker name. A topic goes when its last broker does.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_remoting::body::{QueueData, TopicConfig, TopicList};

use super::RouteError;

/// Pairs of a topic and a broker name.
pub(super) const MAX_ROUTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Queues {
    read: u32,
    write: u32,
    perm: u32,
    pub sys_flag: i32,
}

impl Queues {
    pub fn of_topic(topic: &TopicConfig, allowed: u32) -> Self {
        Self {
            read: topic.read_queue_nums,
            write: topic.write_queue_nums,
            perm: topic.perm & allowed,
            sys_flag: topic.topic_sys_flag,
        }
    }

    pub fn of_route(data: &QueueData) -> Self {
        Self {
            read: data.read_queue_nums,
            write: data.write_queue_nums,
            perm: data.perm,
            sys_flag: data.topic_sys_flag,
        }
    }
}

/// Sorted by broker name.
type BrokerQueues = Vec<(Arc<str>, Queues)>;

#[derive(Debug, Default)]
pub(super) struct Topics {
    by_name: BTreeMap<Box<str>, BrokerQueues>,
    routes: usize,
}

impl Topics {
    pub fn check_room(&self, more: usize) -> Result<(), RouteError> {
        if self.routes + more > MAX_ROUTES { Err(RouteError::TooManyRoutes) } else { Ok(()) }
    }

    pub fn has(&self, topic: &str, broker: &str) -> bool {
        self.by_name.get(topic).is_some_and(|brokers| find(brokers, broker).is_ok())
    }

    pub fn set(&mut self, topic: &str, broker: &Arc<str>, queues: Queues) {
        let brokers = self.by_name.entry(topic.into()).or_insert_with(|| Vec::with_capacity(1));
        match find(brokers, broker) {
            Ok(at) => brokers[at].1 = queues,
            Err(at) => {
                brokers.insert(at, (broker.clone(), queues));
                self.routes += 1;
            }
        }
    }

    pub fn remove_broker(&mut self, broker: &str) {
        self.by_name.retain(|_, brokers| {
            if let Ok(at) = find(brokers, broker) {
                brokers.remove(at);
                self.routes -= 1;
            }
            !brokers.is_empty()
        });
    }

    pub fn remove_topic(&mut self, topic: &str, from_broker: impl Fn(&str) -> bool) {
        if let Some(brokers) = self.by_name.get_mut(topic) {
            self.routes -= brokers.extract_if(.., |(broker, _)| from_broker(broker)).count();
            if brokers.is_empty() {
                self.by_name.remove(topic);
            }
        }
    }

    /// Returns how many topics the broker has.
    pub fn change_perm(&mut self, broker: &str, change: impl Fn(u32) -> u32) -> usize {
        let mut topics = 0;
        for brokers in self.by_name.values_mut() {
            if let Ok(at) = find(brokers, broker) {
                brokers[at].1.perm = change(brokers[at].1.perm);
                topics += 1;
            }
        }
        topics
    }

    pub fn queue_datas(&self, topic: &str) -> Option<Vec<QueueData>> {
        let data = |(broker, queues): &(Arc<str>, Queues)| QueueData {
            broker_name: broker.to_string(),
            perm: queues.perm,
            read_queue_nums: queues.read,
            topic_sys_flag: queues.sys_flag,
            write_queue_nums: queues.write,
        };
        Some(self.by_name.get(topic)?.iter().map(data).collect())
    }

    /// The topics that are `wanted` on at least one broker.
    pub fn list(&self, wanted: impl Fn(&str, &Queues) -> bool) -> TopicList {
        let topics = self
            .by_name
            .iter()
            .filter(|(_, brokers)| brokers.iter().any(|(broker, queues)| wanted(broker, queues)));
        TopicList {
            broker_addr: None,
            topic_list: topics.map(|(topic, _)| topic.to_string()).collect(),
        }
    }
}

fn find(brokers: &BrokerQueues, broker: &str) -> Result<usize, usize> {
    brokers.binary_search_by(|(name, _)| (**name).cmp(broker))
}
