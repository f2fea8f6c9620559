//! One of the two clusters: its masters, and reading from them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_client::{Broker, Cluster, Error, Pulled};
use ringmq_records::Excerpt;
use ringmq_remoting::body::{BrokerData, MessageQueue};
use ringmq_remoting::code::response::NO_PERMISSION;
use ringmq_remoting::pull::{PullRequest, flag};

use super::Result;

pub(super) const PAGE_MESSAGES: i32 = 512;
const PAGE_BYTES: i32 = 1 << 20;
const MAX_ADDRESSES: usize = 4096;

pub(super) struct Side {
    cluster: Cluster,
    brokers: RefCell<BTreeMap<String, BrokerData>>,
    /// Broker addresses, also of those that have left, whose messages may still be on their way.
    addresses: RefCell<BTreeSet<String>>,
}

/// One pull.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub group: &'a str,
    pub offset: u64,
    pub messages: i32,
    /// How long to wait for a message at the end of the queue.
    pub wait: Duration,
}

impl<'a> Page<'a> {
    pub(super) fn at(group: &'a str, offset: u64, messages: i32) -> Self {
        Self { group, offset, messages, wait: Duration::ZERO }
    }
}

impl Side {
    pub(super) fn new(cluster: Cluster) -> Self {
        Self { cluster, brokers: RefCell::default(), addresses: RefCell::default() }
    }

    /// Asks for the brokers again. After a failure, those that were known stay.
    pub(super) async fn refresh(&self) -> Result<()> {
        let brokers = self.cluster.name_servers().cluster_info().await?.broker_addr_table;
        let mut addresses = self.addresses.borrow_mut();
        if addresses.len() > MAX_ADDRESSES {
            addresses.clear();
        }
        addresses.extend(brokers.values().flat_map(|it| it.broker_addrs.values()).cloned());
        self.brokers.replace(brokers);
        Ok(())
    }

    pub(super) async fn check_access(&self) -> Result<()> {
        let Some(first) = self.brokers().into_iter().next() else { return Ok(()) };
        match self.call(&first.broker_name, async |broker| broker.topics().await).await {
            Err(error) if error.code() == Some(NO_PERMISSION) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// The brokers, in the order of their names.
    pub(super) fn brokers(&self) -> Vec<BrokerData> {
        self.brokers.borrow().values().cloned().collect()
    }

    pub(super) fn has_address(&self, address: &str) -> bool {
        self.addresses.borrow().contains(address)
    }

    pub(super) fn shared_address(&self, other: &Self) -> Option<String> {
        let listed = |side: &Self| {
            BTreeSet::from_iter(
                side.brokers().into_iter().flat_map(|it| it.broker_addrs.into_values()),
            )
        };
        listed(self).intersection(&listed(other)).next().cloned()
    }

    /// A slave may be behind, or hold what its master will lose.
    pub(super) fn master(&self, name: &str) -> Result<String, Error> {
        let address = self.brokers.borrow().get(name).and_then(|it| it.master().map(Into::into));
        address.ok_or_else(|| Error::NoBroker(Excerpt::of(name)))
    }

    pub(super) async fn call<T>(
        &self,
        broker_name: &str,
        call: impl AsyncFnOnce(Broker) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let address = self.master(broker_name)?;
        let outcome = call(self.cluster.broker_at(&address).await?).await;
        // A link that is cut closes no connection.
        if matches!(outcome, Err(Error::Timeout { .. })) {
            self.cluster.forget_connection(&address);
        }
        outcome
    }

    pub(super) async fn pull(&self, queue: &MessageQueue, page: Page<'_>) -> Result<Pulled, Error> {
        let request = PullRequest {
            consumer_group: page.group,
            topic: &queue.topic,
            queue_id: queue.queue_id,
            queue_offset: page.offset.try_into().unwrap_or(i64::MAX),
            max_messages: page.messages,
            max_bytes: Some(PAGE_BYTES),
            sys_flag: flag::SUBSCRIPTION | if page.wait.is_zero() { 0 } else { flag::SUSPEND },
            suspend_timeout_millis: page.wait.as_millis() as i64,
            subscription: Some("*"),
            expression_type: Some("TAG"),
            ..PullRequest::default()
        };
        self.call(&queue.broker_name, async |broker| broker.pull(&request).await).await
    }

    /// The offsets that the queue holds.
    pub(super) async fn bounds(&self, queue: &MessageQueue) -> Result<std::ops::Range<u64>, Error> {
        let bounds =
            async |it: Broker| Ok(it.min_offset(queue).await?..it.max_offset(queue).await?);
        self.call(&queue.broker_name, bounds).await
    }

    pub(super) async fn committed(
        &self,
        group: &str,
        queue: &MessageQueue,
    ) -> Result<Option<u64>, Error> {
        self.call(&queue.broker_name, async |it| it.consumer_offset(group, queue).await).await
    }

    pub(super) async fn commit(
        &self,
        group: &str,
        queue: &MessageQueue,
        offset: u64,
    ) -> Result<(), Error> {
        self.call(&queue.broker_name, async |it| it.commit_offset(group, queue, offset).await).await
    }
}
