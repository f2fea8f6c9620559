//! Finds and reads dead-letter queues, on every broker.

use std::ops::Range;

use ringmq_client::{Error as ClientError, PullConsumer, StoredMessage};
use ringmq_records::name;
use ringmq_remoting::body::MessageQueue;

use crate::nodes::is_unsupported;
use crate::{Admin, Error, Result};

/// One dead-letter queue's offsets, as they stood when it was looked up.
pub struct DlqOffsets {
    pub queue: MessageQueue,
    /// Like `waiting`, these ranges are in order, and none is empty.
    pub resent: Vec<Range<u64>>,
    pub waiting: Vec<Range<u64>>,
    /// Whether the queue's broker keeps track of the dead letters that it resends.
    pub can_resend: bool,
}

/// The parts of `ranges` that lie within `bounds`.
fn within(ranges: impl IntoIterator<Item = Range<u64>>, bounds: &Range<u64>) -> Vec<Range<u64>> {
    let cut = |range: Range<u64>| range.start.max(bounds.start)..range.end.min(bounds.end);
    ranges.into_iter().map(cut).filter(|range| !range.is_empty()).collect()
}

impl DlqOffsets {
    fn new(
        queue: MessageQueue,
        held: Range<u64>,
        resent: Vec<Range<u64>>,
        can_resend: bool,
    ) -> Self {
        let resent = within(resent, &held);
        let starts = std::iter::once(held.start).chain(resent.iter().map(|range| range.end));
        let ends = resent.iter().map(|range| range.start).chain([held.end]);
        let waiting = within(starts.zip(ends).map(|(start, end)| start..end), &held);
        Self { queue, resent, waiting, can_resend }
    }

    pub fn is_waiting(&self, offset: u64) -> bool {
        self.waiting.iter().any(|range| range.contains(&offset))
    }

    /// The offsets from the queue's first dead letter to its last.
    pub fn all(&self) -> Range<u64> {
        let ranges = || self.resent.iter().chain(&self.waiting);
        let start = ranges().map(|range| range.start).min().unwrap_or(0);
        start..ranges().map(|range| range.end).max().unwrap_or(0)
    }

    /// Leaves out the dead letters from this offset on.
    pub fn end_at(&mut self, end: u64) {
        for ranges in [&mut self.resent, &mut self.waiting] {
            *ranges = within(std::mem::take(ranges), &(0..end));
        }
    }
}

/// How many dead letters are waiting, and how many have been resent.
pub fn totals(backlogs: &[DlqOffsets]) -> (u64, u64) {
    let length = |ranges: &[Range<u64>]| ranges.iter().map(|it| it.end - it.start).sum::<u64>();
    backlogs.iter().fold((0, 0), |sum, b| (sum.0 + length(&b.waiting), sum.1 + length(&b.resent)))
}

impl Admin {
    fn dlq_consumer(&self) -> PullConsumer {
        PullConsumer::new(self.cluster.clone(), name::RESEND_GROUP)
    }

    /// The offsets of a group's dead-letter queues. Empty if it has never had a dead letter.
    pub(super) async fn dlq_offsets(
        &self,
        group: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<DlqOffsets>> {
        let (topic, consumer) = (name::dlq_topic(group), self.dlq_consumer());
        let queues = match consumer.queues(&topic).await {
            Err(ClientError::NoTopic(_)) => return Ok(Vec::new()),
            queues => queues?,
        };
        let route = self.cluster.route(&topic).await?;
        for broker in route.queue_datas.iter().map(|data| &data.broker_name) {
            if !queues.iter().any(|queue| queue.broker_name == *broker) {
                warnings.push(format!("{topic} on {broker} is left out; give it read permission"));
            }
        }
        let mut backlogs = Vec::new();
        for queue in queues {
            let held = consumer.offsets(&queue).await?;
            let broker = self.cluster.broker_of(&queue).await?;
            backlogs.push(match broker.resent_dead_letters(group, queue.queue_id).await {
                Err(error) if is_unsupported(&error) => {
                    let resent = 0..consumer.committed(&queue).await?.unwrap_or(0);
                    DlqOffsets::new(queue, held, Vec::from([resent]), false)
                }
                resent => DlqOffsets::new(queue, held, resent?, true),
            });
        }
        Ok(backlogs)
    }

    /// Takes the next few dead letters out of `unread`. Empty once there are no more.
    pub(super) async fn read_dlq(
        &self,
        queue: &MessageQueue,
        unread: &mut Range<u64>,
    ) -> Result<Vec<StoredMessage>> {
        while !unread.is_empty() {
            let mut page = self.dlq_consumer().pull(queue, unread.start).await?;
            if page.next_offset <= unread.start {
                let (topic, broker, offset) = (&queue.topic, &queue.broker_name, unread.start);
                let why =
                    format!("{topic} on {broker} gives nothing at offset {offset}; try again");
                return Err(Error::Conflict(why));
            }
            unread.start = page.next_offset;
            page.messages.retain(|message| message.queue_offset < unread.end);
            if !page.messages.is_empty() {
                return Ok(page.messages);
            }
        }
        Ok(Vec::new())
    }
}
