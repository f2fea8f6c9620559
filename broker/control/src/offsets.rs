//! Resetting a group's offsets, whether it is online or not.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_engine::catalog::{Group, Topic};
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef};
use ringmq_records::name;
use ringmq_store::{Bounds, GroupId, QueueOffset};
use tracing::{info, warn};

use crate::catalog_index::CatalogIndex;
use crate::front_end::{FrontEnds, OffsetReset};
use crate::queues::Queues;
use crate::shared::Shared;

#[derive(Clone, Copy, Default)]
pub struct ResetTarget {
    /// The number of one queue, in place of all that are readable.
    pub queue: Option<i32>,
    /// It takes precedence over the time.
    pub offset: Option<i64>,
    /// The group goes to the first message of this time or later. A negative one is the end.
    pub unix_millis: i64,
}

pub struct Offsets {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    queues: Rc<Queues>,
    front_ends: Rc<FrontEnds>,
}

impl Offsets {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        index: &Rc<CatalogIndex>,
        queues: &Rc<Queues>,
        front_ends: &Rc<FrontEnds>,
    ) -> Self {
        let (shared, index, queues) = (shared.clone(), index.clone(), queues.clone());
        Self { shared, index, queues, front_ends: front_ends.clone() }
    }

    /// As in RocketMQ 5, the group learns of it from its next read or lease. It is refused while
    /// the group has members that would not.
    pub async fn reset<'a>(
        &self,
        topic: &'a Topic,
        group: &'a Group,
        target: ResetTarget,
    ) -> Result<OffsetReset<'a>, Error> {
        self.front_ends.check_idle(group.name()).await?;
        let reset = self.move_group(topic, group, target).await?;
        // A member that has joined meanwhile may have read its offsets too early.
        self.front_ends.check_idle(group.name()).await.map(|()| reset)
    }

    async fn move_group<'a>(
        &self,
        topic: &'a Topic,
        group: &'a Group,
        target: ResetTarget,
    ) -> Result<OffsetReset<'a>, Error> {
        let readable = 0..=topic.settings.read_queues as i32 - 1;
        let mut targets = Vec::new();
        for number in target.queue.map_or(readable, |number| number..=number) {
            let queue = topic.queue(number, topic.queue_count())?;
            targets.push((number, queue, self.resolve(queue, target).await?));
        }
        let write = |&(_, QueueRef { log, id: queue }, offset): &(i32, QueueRef, QueueOffset)| {
            let group = group.id;
            self.shared.write(log, move |done| LogCommand::ResetOffset {
                queue,
                group,
                offset,
                done,
            })
        };
        for stored in Vec::from_iter(targets.iter().map(write)) {
            stored.await?;
        }
        let (group, topic) = (group.name(), topic.name());
        info!("the group {group} is reset in {} queues of the topic {topic}", targets.len());
        let offsets = targets.into_iter().map(|(number, _, offset)| (number, offset.0)).collect();
        let reset = OffsetReset { group, topic, unix_millis: target.unix_millis, offsets };
        if self.shared.catalog().subscriptions(group).is_some_and(|online| online.is_broadcast) {
            self.front_ends.announce_reset(&reset);
        }
        Ok(reset)
    }

    async fn resolve(&self, queue: QueueRef, target: ResetTarget) -> Result<QueueOffset, Error> {
        if target.offset.is_none() && target.unix_millis >= 0 {
            return self.queues.offset_at(queue, target.unix_millis).await;
        }
        let Bounds { min, next } = self.queues.bounds(queue).await?;
        match target.offset.map_or(Ok(next), |it| u64::try_from(it).map(QueueOffset)) {
            Ok(offset) if (min..=next).contains(&offset) => Ok(offset),
            _ => Err(ErrorKind::Other.because(format!(
                "the offset is out of range; this queue can be reset to {min} up to {next}"
            ))),
        }
    }

    /// The groups whose online members are consuming the topic.
    pub(crate) async fn online_readers(&self, topic: &Topic) -> Result<Vec<GroupId>, Error> {
        let (catalog, subscribers) =
            (self.shared.catalog(), self.front_ends.subscribers(topic.name()));
        let subscribers = subscribers.iter().filter_map(|name| catalog.group(name));
        let mut readers = BTreeSet::from_iter(subscribers.map(|group| group.id));
        let keys = self.queues.offsets_in(topic).await?;
        for group in keys.groups().filter_map(|id| self.index.group(id)) {
            // A consumer that assigns itself queues names no topic in its heartbeats.
            if !readers.contains(&group.id)
                && let Some(online) = catalog.subscriptions(group.name())
                && online.topics.keys().all(|it| name::is_retry_topic(it))
            {
                let queues = self.queues.measure(&topic.queues, Some(group.id)).await?;
                readers.extend(queues.iter().any(|it| it.committed.is_some()).then_some(group.id));
            }
        }
        Ok(Vec::from_iter(readers))
    }

    /// Moves the groups that were consuming an earlier topic of this name to the start.
    pub(crate) async fn rewind_former_readers(
        &self,
        topic: &Topic,
        readers: impl Iterator<Item = GroupId>,
    ) {
        for group in readers.filter_map(|id| self.index.group(id)) {
            if let Err(why) = self.move_group(topic, &group, ResetTarget::default()).await {
                warn!(
                    "the group {} may skip messages of the new topic {}, so rewind it with \
                     `ringmq group rewind`: {why}",
                    group.name(),
                    topic.name()
                );
            }
        }
    }
}
