//! Translating groups' offsets.
//!
//! A group's offset at the target is walked forward over the messages there, for as long as each
//! is known to have been consumed at the source. So whatever else is in the queue, or twice in it,
//! nothing is skipped. It costs what the group's own reading would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_client::{Error, StoredMessage};
use ringmq_records::name;
use ringmq_remoting::body::MessageQueue;
use tracing::warn;

use super::side::{PAGE_MESSAGES, Page};
use super::stamp::Stamp;
use super::{Link, Mirror, Share};

/// The limit for one queue in one round, so that a long backlog holds up no other.
const PAGES_IN_ROUND: usize = 256;
/// How far the two sides' clocks may differ before a switch repeats messages.
const CLOCK_SLACK: Duration = Duration::from_secs(600);

/// What each source broker has of one topic.
type Shares = BTreeMap<String, Share>;

/// What a group has consumed at the source that an opposite mirror had brought from the target.
#[derive(Default)]
struct Returned {
    /// By source queue: how far it has been searched.
    searched: BTreeMap<MessageQueue, u64>,
    /// By the target's broker and queue: all below this has returned, as mirrors copy in order.
    below: BTreeMap<(String, i32), u64>,
}

struct Translation<'a> {
    mirror: &'a Mirror,
    shares: &'a Shares,
    /// What has returned to the source, by group.
    returned: &'a mut BTreeMap<String, Returned>,
}

enum Verdict {
    Consumed,
    NotYet,
    /// The message is no copy made by this mirror.
    Local,
}

pub(super) async fn run(mirror: &Mirror) {
    let mut returned = BTreeMap::<String, BTreeMap<String, Returned>>::new();
    loop {
        let (topics, mut is_whole) = (mirror.shares.borrow().clone(), true);
        returned.retain(|topic, _| topics.contains_key(topic));
        for (topic, shares) in &topics {
            let returned = returned.entry(topic.clone()).or_default();
            if let Err(why) = (Translation { mirror, shares, returned }).run().await {
                warn!("cannot translate the offsets in {topic}: {why}");
                is_whole = false;
            }
        }
        if is_whole {
            mirror.metrics.translated();
        }
        let pause = mirror.settings.interval;
        tokio::time::sleep(if topics.is_empty() { pause / 10 } else { pause }).await;
    }
}

impl<'a> Translation<'a> {
    fn links(&self) -> impl Iterator<Item = &'a Link> + use<'a> {
        self.shares.values().flat_map(|share| &share.links)
    }

    fn committed(&self, group: &str, broker: &str, queue_id: i32) -> u64 {
        let offsets = self.shares.get(broker).and_then(|share| share.committed.get(group));
        offsets.and_then(|it| it.get(&queue_id)).copied().unwrap_or(0)
    }

    async fn run(mut self) -> Result<(), Error> {
        let groups = BTreeSet::from_iter(self.shares.values().flat_map(|it| it.committed.keys()));
        self.returned.retain(|group, _| groups.contains(group));
        let targets = BTreeSet::from_iter(self.links().map(|link| &link.to));
        let mut idle = BTreeMap::new();
        for queue in targets {
            if !idle.contains_key(&queue.broker_name) {
                idle.insert(&queue.broker_name, self.idle_groups(queue, &groups).await?);
            }
            self.walk(queue, &idle[&queue.broker_name]).await?;
        }
        Ok(())
    }

    /// The groups without members at the target. The others keep their own offsets there.
    async fn idle_groups(
        &self,
        at: &MessageQueue,
        groups: &BTreeSet<&'a String>,
    ) -> Result<Vec<&'a str>, Error> {
        let mut idle = Vec::new();
        for &group in groups {
            let members = self.mirror.to.call(&at.broker_name, async |it| it.members(group).await);
            idle.extend(members.await?.is_none().then_some(group.as_str()));
        }
        Ok(idle)
    }

    /// Groups that stand close together share its pulls.
    async fn walk(&mut self, queue: &MessageQueue, groups: &[&'a str]) -> Result<(), Error> {
        let target = &self.mirror.to;
        if groups.is_empty() {
            return Ok(());
        }
        let (held, mut stored, mut reached) = (target.bounds(queue).await?, Vec::new(), Vec::new());
        for &group in groups {
            let offset = target.committed(group, queue).await?;
            stored.push(offset);
            reached.push(offset.unwrap_or(0).max(held.start));
        }
        let mut walking = Vec::from_iter((0..groups.len()).filter(|&it| reached[it] < held.end));
        for page in 0..PAGES_IN_ROUND {
            let Some(start) = walking.iter().map(|&it| reached[it]).min() else { break };
            // Most rounds of a stalled group end at the first message.
            let size = if page == 0 { 1 } else { PAGE_MESSAGES };
            let pulled =
                target.pull(queue, Page::at(&self.mirror.target_group(), start, size)).await?;
            let mut going_on = Vec::new();
            for index in walking {
                let (group, at) = (groups[index], &mut reached[index]);
                let first_unread = self.first_unread(group, queue, &pulled.messages, *at).await?;
                *at = first_unread
                    .or(pulled.messages.last().map(|it| it.queue_offset + 1))
                    .unwrap_or(0)
                    .max(*at);
                let has_moved = !pulled.messages.is_empty();
                going_on.extend(
                    (has_moved && first_unread.is_none() && *at < held.end).then_some(index),
                );
            }
            walking = going_on;
        }
        // Without an offset, a consumer might start at the last message. RocketMQ 4 says 0 for none.
        for ((group, stored), reached) in groups.iter().zip(stored).zip(reached) {
            if stored < Some(reached) || reached == 0 {
                target.commit(group, queue, reached).await?;
            }
        }
        Ok(())
    }

    async fn first_unread(
        &mut self,
        group: &str,
        queue: &MessageQueue,
        messages: &[StoredMessage],
        from: u64,
    ) -> Result<Option<u64>, Error> {
        for message in messages.iter().filter(|message| message.queue_offset >= from) {
            let is_consumed = match self.classify(group, message) {
                Verdict::Consumed => true,
                Verdict::NotYet => false,
                Verdict::Local => self.has_returned(group, queue, message).await?,
            };
            if !is_consumed {
                return Ok(Some(message.queue_offset));
            }
        }
        Ok(None)
    }

    fn classify(&self, group: &str, message: &StoredMessage) -> Verdict {
        match Stamp::of(message) {
            Some(stamp) if stamp.mirror == self.mirror.settings.name => {
                match stamp.offset < self.committed(group, stamp.broker, stamp.queue_id) {
                    true => Verdict::Consumed,
                    false => Verdict::NotYet,
                }
            }
            // An opposite mirror passes over these, so a later message's return proves nothing.
            Some(stamp) if stamp.addresses().any(|it| self.mirror.from.has_address(it)) => {
                Verdict::NotYet
            }
            _ if name::is_retry_topic(&message.topic) => Verdict::NotYet,
            _ => Verdict::Local,
        }
    }

    /// Whether the group has consumed a copy of this message at the source, or of a later one.
    async fn has_returned(
        &mut self,
        group: &str,
        queue: &MessageQueue,
        message: &StoredMessage,
    ) -> Result<bool, Error> {
        let key = (queue.broker_name.clone(), queue.queue_id);
        let is_known =
            |it: &Returned| it.below.get(&key).is_some_and(|&below| message.queue_offset < below);
        if self.returned.get(group).is_some_and(is_known) {
            return Ok(true);
        }
        let (source, mut known) =
            (&self.mirror.from, self.returned.remove(group).unwrap_or_default());
        let since = message.store_timestamp.saturating_sub(CLOCK_SLACK.as_millis() as i64);
        // A mirror keeps queue ids.
        for Link { from, group: own, .. } in
            self.links().filter(|it| it.from.queue_id == queue.queue_id)
        {
            let end = self.committed(group, &from.broker_name, from.queue_id);
            let mut at = match known.searched.get(from) {
                Some(&searched) => searched,
                None => {
                    source
                        .call(&from.broker_name, async |it| it.search_offset(from, since).await)
                        .await?
                }
            };
            for _ in 0..PAGES_IN_ROUND {
                if at >= end {
                    break;
                }
                let pulled = source.pull(from, Page::at(own, at, PAGE_MESSAGES)).await?;
                let consumed = pulled.messages.iter().filter(|it| it.queue_offset < end);
                let is_targets = |it: &Stamp<'_>| {
                    it.addresses().next_back().is_some_and(|it| self.mirror.to.has_address(it))
                };
                for stamp in consumed.filter_map(Stamp::of).filter(is_targets) {
                    known.below.insert(
                        (stamp.broker.into(), stamp.queue_id),
                        stamp.offset.saturating_add(1),
                    );
                }
                at = pulled.next_offset.clamp(at + 1, end);
            }
            known.searched.insert(from.clone(), at);
        }
        Ok(is_known(self.returned.entry(group.into()).or_insert(known)))
    }
}
