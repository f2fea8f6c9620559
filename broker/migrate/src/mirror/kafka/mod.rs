//! A mirror that is a Kafka client on both sides, each of which is ringmq or Kafka.
//!
//! ringmq stores each batch at the offset that it had. Kafka cannot, so there each record gets a
//! [stamp]. Either way the target says how far the copy has got, and the mirror keeps no files.

mod client;
mod committed;
mod lane;
mod offsets;
mod progress;
mod reader;
mod resume;
mod shipment;
mod stamp;
mod survey;
#[cfg(test)]
mod tests;
mod topics;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use client::{Client, Fault, Key, Layout};
use ringmq_client::Dialer;
use shipment::Cursor;
use tokio::sync::{Notify, Semaphore};
use tokio::task::LocalSet;

use super::{Metrics, MirrorError, Patterns};

/// How many lanes hold a page at once.
const ROUNDS: usize = 32;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// How to reach one cluster.
pub struct Brokers {
    pub addresses: Vec<String>,
    pub dialer: Dialer,
}

pub struct Settings {
    pub topics: Patterns,
    /// The groups whose offsets are carried.
    pub groups: Patterns,
    /// Tells this mirror's stamps from another's.
    pub name: String,
    /// The pause between looks for new topics, and between carryings of offsets.
    pub interval: Duration,
}

/// The addresses of a partition's two leaders.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    from: Rc<str>,
    to: Rc<str>,
}

struct Partition {
    key: Key,
    topic: Rc<topics::Topic>,
    route: RefCell<Option<Route>>,
    /// `None` until the target has been asked, which it is again after any fault.
    cursor: Cell<Option<Cursor>>,
    /// The source's offset that the cursor last had.
    reached: Cell<u64>,
    /// The timestamp of the oldest batch in the last page.
    time: Cell<Option<i64>>,
    /// Keeps a second lane off it when a leader has changed.
    is_busy: Cell<bool>,
    /// Since when it has failed, and the fault that was last logged.
    failure: RefCell<Option<(Instant, Option<Fault>)>>,
    retry_at: Cell<Instant>,
    /// The source's offset that was last carried for each group.
    carried: RefCell<BTreeMap<String, u64>>,
}

type Partitions = BTreeMap<Key, Rc<Partition>>;

impl Partition {
    fn new(key: Key, topic: Rc<topics::Topic>) -> Self {
        Self {
            key,
            topic,
            route: RefCell::default(),
            cursor: Cell::default(),
            reached: Cell::default(),
            time: Cell::default(),
            is_busy: Cell::default(),
            failure: RefCell::default(),
            retry_at: Cell::new(Instant::now()),
            carried: RefCell::default(),
        }
    }

    fn stand_at(&self, cursor: Cursor) {
        self.cursor.set(Some(cursor));
        self.reached.set(cursor.next);
    }

    fn recover(&self) {
        if let Some((_, Some(_))) = self.failure.take() {
            tracing::info!("Partition {} of {} is being copied again", self.key.1, self.key.0);
        }
    }
}

pub struct Mirror {
    settings: Settings,
    from: Client,
    to: Client,
    metrics: Metrics,
    partitions: RefCell<Rc<Partitions>>,
    lanes: RefCell<BTreeMap<Route, Rc<[Rc<Partition>]>>>,
    /// The last survey found every topic at the target as it is at the source.
    is_surveyed: Cell<bool>,
    resurvey: Notify,
    rounds: Semaphore,
}

impl Mirror {
    /// Fails if either side refuses it, or both are one. A side that is out of reach may return.
    pub async fn connect(
        from: Brokers,
        to: Brokers,
        settings: Settings,
        metrics: Metrics,
    ) -> Result<Self, MirrorError> {
        let mirror = Self {
            settings,
            from: Client::new("the source", from.addresses, from.dialer),
            to: Client::new("the target", to.addresses, to.dialer),
            metrics,
            partitions: RefCell::default(),
            lanes: RefCell::default(),
            is_surveyed: Cell::default(),
            resurvey: Notify::new(),
            rounds: Semaphore::new(ROUNDS),
        };
        match mirror.refresh().await {
            Ok(_) | Err(Fault::Unreachable(_)) => Ok(mirror),
            Err(fault) => Err(MirrorError::Setup(fault.to_string())),
        }
    }

    /// Never returns, and may be dropped at any point.
    pub async fn run(self) {
        let mirror = Rc::new(self);
        let both = async { tokio::join!(survey::run(&mirror), progress::run(&mirror)) };
        LocalSet::new().run_until(both).await;
    }

    async fn refresh(&self) -> client::Result<(Rc<Layout>, Rc<Layout>)> {
        let (from, to) = tokio::join!(self.from.refresh(), self.to.refresh());
        let (from, to) = (from?, to?);
        if let Some(address) = from.brokers.iter().find(|it| to.brokers.contains(it)) {
            return Err(Fault::Refused(format!(
                "the broker at {address} is on both sides; give the addresses of two clusters"
            )));
        }
        Ok((from, to))
    }

    /// Has the partition start anew from what the target holds, after a pause that grows.
    fn fail(&self, partition: &Partition, fault: &Fault) {
        let (now, mut failure) = (Instant::now(), partition.failure.borrow_mut());
        let (since, logged) = failure.get_or_insert((now, None));
        partition.cursor.set(None);
        partition.retry_at.set(now + (now - *since).clamp(FIRST_RETRY, SLOWEST_RETRY));
        let is_lasting = matches!(fault, Fault::Refused(_));
        if !is_lasting {
            self.resurvey.notify_one();
        }
        // A change of leader is over too soon to be worth a line.
        if (is_lasting || now - *since > Duration::from_secs(1)) && logged.as_ref() != Some(fault) {
            let (topic, number) = &partition.key;
            tracing::warn!("Cannot copy partition {number} of {topic}: {fault}");
            *logged = Some(fault.clone());
        }
    }
}
