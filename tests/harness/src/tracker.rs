//! What a broker has promised about one topic, and the check that it has kept all of that.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringmq_client::{Error, KeyQuery, Message, StoredMessage};
use ringmq_remoting::body::MessageQueue;

use crate::{Broker, block_on, queue};

/// How far committed offsets may lag after a crash.
const OFFSET_WINDOW: Duration = Duration::from_secs(1);
const FILL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct History {
    last_id: u64,
    pub queues: Vec<QueueHistory>,
    refused: HashSet<u64>,
    /// Sends whose connection closed first. They may have been stored.
    unanswered: HashSet<u64>,
    pub topics: Vec<String>,
    pub groups: Vec<String>,
}

#[derive(Default)]
pub(crate) struct QueueHistory {
    /// By offset, the id of each message that was acknowledged or that a consumer has seen.
    promised: BTreeMap<u64, u64>,
    /// The offsets that the broker has confirmed for the group, and when.
    pub commits: Vec<(Instant, u64)>,
    /// The offset that the last check found, which must survive the next crash too.
    kept_commit: Option<u64>,
    /// When each send began that was acknowledged.
    sends: Vec<Instant>,
    /// The highest offset that the group has tried to commit.
    pub read_to: u64,
    verified_to: u64,
}

impl QueueHistory {
    pub(crate) fn promise(&mut self, offset: u64, id: u64) {
        let first = *self.promised.entry(offset).or_insert(id);
        assert_eq!(first, id, "two messages were given the offset {offset}");
    }
}

/// A message whose every byte follows from its id and its length.
fn message(id: u64, len: usize) -> Message {
    Message::new(body(id, len)).with_key(&format!("key-{id}"))
}

fn body(id: u64, len: usize) -> Vec<u8> {
    let mut body = crate::noise(id ^ (len as u64) << 32, len);
    body[..8].copy_from_slice(&id.to_be_bytes());
    body
}

/// The id of a message, which must be intact.
pub(crate) fn id_of(message: &StoredMessage) -> u64 {
    let stored = &message.stored_body;
    let id = u64::from_be_bytes(*stored.first_chunk().expect("a body starts with its id"));
    assert!(*stored == body(id, stored.len()), "offset {} is torn", message.queue_offset);
    id
}

/// Records what a broker has acknowledged, and verifies it. Clones share one record.
#[derive(Clone)]
pub struct AckTracker {
    topic: String,
    history: Arc<Mutex<History>>,
}

impl AckTracker {
    /// The group that reads along under [`load`](Self::load).
    pub const GROUP: &str = "ledger";

    /// Creates the topic, unless the broker has it.
    #[track_caller]
    pub fn new(broker: &Broker, topic: &str, queues: u32) -> Self {
        broker.create_topic(topic, queues);
        let queues = (0..queues).map(|_| QueueHistory::default()).collect();
        Self {
            topic: topic.into(),
            history: Arc::new(Mutex::new(History { queues, ..History::default() })),
        }
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("an earlier check has failed")
    }

    pub fn queues(&self) -> Vec<MessageQueue> {
        (0..self.history().queues.len()).map(|id| queue(&self.topic, id as i32)).collect()
    }

    /// Sends `count` messages of `len` bytes at once, and notes the outcome.
    pub(crate) async fn send_batch(
        &self,
        client: &ringmq_client::Broker,
        queue: &MessageQueue,
        count: u64,
        len: usize,
    ) -> Result<u64, Error> {
        let ids = {
            let mut history = self.history();
            history.last_id += count;
            history.last_id - count..history.last_id
        };
        let messages: Vec<_> = ids.clone().map(|id| message(id, len)).collect();
        let began = Instant::now();
        let sent = client.send("ledger", queue, &messages).await;
        let mut history = self.history();
        match &sent {
            Ok(receipt) => {
                assert_eq!(receipt.code, 0, "a send was only half acknowledged");
                let queue = &mut history.queues[queue.queue_id as usize];
                (receipt.queue_offset..).zip(ids).for_each(|(at, id)| queue.promise(at, id));
                queue.sends.push(began);
            }
            // A write that has failed may yet have reached the disk.
            Err(Error::Refused { remark, .. }) if remark.contains("stopped taking writes") => {}
            Err(Error::Refused { remark, .. }) if remark.contains("may or may not be kept") => {}
            Err(Error::Refused { .. }) => history.refused.extend(ids),
            Err(_) => history.unanswered.extend(ids),
        }
        sent.map(|receipt| receipt.queue_offset)
    }

    /// Sends one message, and returns its offset.
    pub fn send(&self, broker: &Broker, queue_id: i32, len: usize) -> Result<u64, Error> {
        block_on(self.send_batch(&broker.client(), &queue(&self.topic, queue_id), 1, len))
    }

    /// Sends so many MiB to the queues in turn, unless one send fails.
    pub fn try_fill(&self, broker: &Broker, mib: usize) -> Result<(), Error> {
        let (client, queues) = (broker.client(), self.queues());
        let mut turns = queues.iter().cycle().take((mib << 20) / (4 * FILL_BYTES));
        turns.try_for_each(|to| block_on(self.send_batch(&client, to, 4, FILL_BYTES)).map(drop))
    }

    #[track_caller]
    pub fn fill(&self, broker: &Broker, mib: usize) {
        self.try_fill(broker, mib).expect("every send succeeds");
    }

    /// Each queue's first offset and next offset.
    #[track_caller]
    pub fn bounds(&self, broker: &Broker) -> Vec<(u64, u64)> {
        let client = broker.client();
        let bounds = |queue| {
            let min = block_on(client.min_offset(queue)).expect("ask for the first offset");
            (min, block_on(client.max_offset(queue)).expect("ask for the next offset"))
        };
        self.queues().iter().map(bounds).collect()
    }

    /// How many of the topic's messages the broker has deleted.
    #[track_caller]
    pub fn deleted(&self, broker: &Broker) -> u64 {
        self.bounds(broker).iter().map(|(min, _)| min).sum()
    }

    /// Every promised message is there, whole and at its offset, and so is every topic and
    /// group. No message is there twice, and none that was refused.
    #[track_caller]
    pub fn verify(&self, broker: &Broker) {
        assert_eq!(self.deleted(broker), 0, "messages have been deleted");
        self.verify_kept(broker);
    }

    /// [`verify`](Self::verify), except that retention may have taken the oldest messages.
    #[track_caller]
    pub fn verify_kept(&self, broker: &Broker) {
        self.history().queues.iter_mut().for_each(|queue| queue.verified_to = 0);
        self.verify_new(broker);
    }

    /// [`verify_kept`](Self::verify_kept), reading on from where the last check ended.
    #[track_caller]
    pub fn verify_new(&self, broker: &Broker) {
        let (client, mut ids) = (broker.client(), HashSet::new());
        for (queue, (min, next)) in self.queues().iter().zip(self.bounds(broker)) {
            let index = queue.queue_id as usize;
            let last = self.history().queues[index].promised.keys().last().copied();
            assert!(last < Some(next), "{queue:?} ends at {next}, but {last:?} was promised");
            let mut offset = min.max(self.history().queues[index].verified_to);
            let mut newest = None;
            while offset < next {
                let pulled = block_on(Broker::pull(&client, queue, offset)).expect("pull");
                assert!(!pulled.messages.is_empty(), "{queue:?} at {offset} gave {pulled:?}");
                for message in pulled.messages {
                    let (id, mut history) = (id_of(&message), self.history());
                    assert_eq!(message.queue_offset, offset, "a gap in {queue:?}");
                    assert!(ids.insert(id), "message {id} is stored twice");
                    assert!(!history.refused.contains(&id), "message {id} was refused, yet stored");
                    history.queues[index].promise(offset, id);
                    (offset, newest) = (offset + 1, Some(message));
                }
            }
            self.history().queues[index].verified_to = offset;
            if let Some(message) = newest {
                let key = format!("key-{}", id_of(&message));
                let found = block_on(client.query(KeyQuery::by_key(&self.topic, &key)));
                assert!(found.expect("look up a key") == [message], "{key} is not found");
            }
        }
        let topics = block_on(client.topics()).expect("list the topics");
        let groups = block_on(client.groups()).expect("list the groups");
        let history = self.history();
        assert_eq!(history.topics.iter().find(|name| !topics.contains_key(*name)), None, "is lost");
        assert_eq!(history.groups.iter().find(|name| !groups.contains_key(*name)), None, "is lost");
    }

    /// The group has every offset that was confirmed a second before its queue's last acknowledged
    /// send. That send is the measure, and not `crash`, because a slow disk holds up offsets too.
    #[track_caller]
    pub fn verify_offsets(&self, broker: &Broker, crash: Instant) {
        self.verify_commits(broker, |history| {
            let last_send = history.sends.iter().filter(|&&began| began <= crash).max()?;
            history.commits.iter().rfind(|(at, _)| *at + OFFSET_WINDOW <= *last_send).map(|it| it.1)
        });
    }

    /// The group has every offset that was confirmed, as it must after a clean stop.
    #[track_caller]
    pub fn verify_all_offsets(&self, broker: &Broker) {
        self.verify_commits(broker, |history| history.commits.last().map(|it| it.1));
    }

    #[track_caller]
    fn verify_commits(&self, broker: &Broker, due: impl Fn(&QueueHistory) -> Option<u64>) {
        let client = broker.client();
        for (queue, (_, next)) in self.queues().iter().zip(self.bounds(broker)) {
            let stored = block_on(client.consumer_offset(Self::GROUP, queue)).expect("ask");
            let history = &mut self.history().queues[queue.queue_id as usize];
            let due = due(history).max(history.kept_commit);
            assert!(stored >= due, "the offset of {queue:?} is {stored:?}, and was {due:?}");
            assert!(stored <= Some(history.read_to.min(next)), "{stored:?} skips unread messages");
            (history.kept_commit, history.commits, history.sends) =
                (stored, Vec::new(), Vec::new());
        }
    }

    /// How many sends were stored although their senders got no answer, as of the last check.
    pub fn stored_without_answer(&self) -> usize {
        let history = self.history();
        let stored = history.queues.iter().flat_map(|queue| queue.promised.values());
        stored.filter(|id| history.unanswered.contains(id)).count()
    }
}
