//! Clients that keep a broker busy, and record every answer in an [`AckTracker`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ringmq_client::{Broker as Client, Error};
use ringmq_remoting::body::{MessageQueue, SubscriptionGroupConfig, TopicConfig};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::tracker::id_of;
use crate::{AckTracker, Broker, block_on, eventually, spawn};

const CONNECTIONS: usize = 4;
const SENDS_IN_FLIGHT: usize = 32;

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    acknowledged: AtomicU64,
}

/// Running clients. Each ends when its connection does, or at [`finish`](Self::finish).
pub struct Load {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Vec<Error>>>,
}

#[derive(Debug)]
pub struct Tally {
    /// The messages that were acknowledged.
    pub acknowledged: u64,
    /// The failed requests of any kind. A client tries again after a refusal.
    pub errors: Vec<Error>,
}

impl AckTracker {
    /// Starts producers of mixed sizes and batches, a consumer for each queue that commits
    /// as it goes, and a client that creates topics and groups.
    #[track_caller]
    pub fn load(&self, broker: &Broker) -> Load {
        let mut load = self.load_sends(broker);
        let client = broker.client();
        broker.create_group(Self::GROUP);
        for queue in self.queues() {
            let (tracker, client) = (self.clone(), client.clone());
            load.repeat(move || tracker.clone().consume(client.clone(), queue.clone()));
        }
        let tracker = self.clone();
        load.repeat(move || tracker.clone().create_topic_and_group(client.clone()));
        load
    }

    /// Only the producers of [`load`](Self::load).
    #[track_caller]
    pub fn load_sends(&self, broker: &Broker) -> Load {
        let mut load = Load { progress: Arc::default(), clients: Vec::new() };
        let connections: Vec<_> = (0..CONNECTIONS).map(|_| broker.client()).collect();
        for client in connections.iter().cycle().take(SENDS_IN_FLIGHT) {
            let (tracker, client, queues) = (self.clone(), client.clone(), self.queues());
            load.repeat(move || {
                let queue = fastrand::choice(&queues).expect("a topic has queues");
                tracker.clone().produce(client.clone(), queue.clone())
            });
        }
        load
    }

    async fn produce(self, client: Client, queue: MessageQueue) -> Result<u64, Error> {
        let (count, len) = match fastrand::u8(..100) {
            0 => (1, fastrand::usize(8..100_000)),
            1..10 => (fastrand::u64(2..10), fastrand::usize(8..500)),
            _ => (1, fastrand::usize(8..2000)),
        };
        self.send_batch(&client, &queue, count, len).await.map(|_| count)
    }

    async fn consume(self, client: Client, queue: MessageQueue) -> Result<u64, Error> {
        let index = queue.queue_id as usize;
        // It reads at the end of the queue, where a crash could take back what it has seen.
        let end = client.max_offset(&queue).await?;
        let offset = self.history().queues[index].read_to.max(end.saturating_sub(8));
        let pulled = Broker::pull(&client, &queue, offset).await?;
        {
            let history = &mut self.history().queues[index];
            pulled.messages.iter().for_each(|seen| history.promise(seen.queue_offset, id_of(seen)));
            history.read_to = pulled.next_offset;
        }
        client.commit_offset(Self::GROUP, &queue, pulled.next_offset).await?;
        self.history().queues[index].commits.push((Instant::now(), pulled.next_offset));
        sleep(Duration::from_millis(2)).await;
        Ok(0)
    }

    async fn create_topic_and_group(self, client: Client) -> Result<u64, Error> {
        let name = format!("made-{:016x}", fastrand::u64(..));
        client.create_topic(&TopicConfig::new(&name, 1)).await?;
        self.history().topics.push(name.clone());
        client.create_group(&SubscriptionGroupConfig::new(&name)).await?;
        self.history().groups.push(name);
        sleep(Duration::from_millis(20)).await;
        Ok(0)
    }
}

impl Load {
    /// `step` returns how many messages it had acknowledged.
    fn repeat<F>(&mut self, mut step: impl FnMut() -> F + Send + 'static)
    where
        F: Future<Output = Result<u64, Error>> + Send,
    {
        let progress = Arc::clone(&self.progress);
        self.clients.push(spawn(async move {
            let mut errors = Vec::new();
            while !progress.stop.load(Ordering::Relaxed)
                && !errors.last().is_some_and(Error::is_network)
            {
                match step().await {
                    Ok(count) => drop(progress.acknowledged.fetch_add(count, Ordering::Relaxed)),
                    Err(Error::BadAnswer(why)) => panic!("the broker's answer is wrong: {why}"),
                    Err(error) => {
                        errors.push(error);
                        sleep(Duration::from_millis(20)).await;
                    }
                }
            }
            errors
        }));
    }

    pub fn acknowledged(&self) -> u64 {
        self.progress.acknowledged.load(Ordering::Relaxed)
    }

    /// Waits until so many more messages have been acknowledged.
    #[track_caller]
    pub fn wait_for(&self, messages: u64) {
        let goal = self.acknowledged() + messages;
        eventually("the broker acknowledges more messages", || self.acknowledged() >= goal);
    }

    #[track_caller]
    pub fn finish(mut self) -> Tally {
        self.progress.stop.store(true, Ordering::Relaxed);
        let join = |client: JoinHandle<_>| block_on(client).expect("a client's check has failed");
        let errors = self.clients.drain(..).flat_map::<Vec<_>, _>(join).collect();
        Tally { acknowledged: self.acknowledged(), errors }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stop.store(true, Ordering::Relaxed);
    }
}
