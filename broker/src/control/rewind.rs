//! Resetting a group's offsets, whether it is online or not.

use ringmq_remoting::Command;
use ringmq_remoting::body::{self, MessageQueue};
use ringmq_remoting::code::request;
use ringmq_store::TimeBound;
use tracing::info;

use super::lookup::REBUILD_PATIENCE;
use super::{Answer, Control, stopping, success};
use crate::catalog::Place;
use crate::rejection::Rejection;

impl Control {
    /// As in RocketMQ 5, the group learns of it from its next pull or pop.
    pub(super) async fn reset_offsets(&self, request: &Command) -> Answer {
        let (topic_name, name): (&str, &str) =
            (request.required("topic")?, request.required("group")?);
        let (catalog, time) = (self.catalog(), request.required("timestamp")?);
        let topic = catalog.topic(topic_name).ok_or_else(|| Rejection::no_topic(topic_name))?;
        let group = catalog.group(name).ok_or_else(|| Rejection::no_group(name))?.id;
        let offset = request.optional::<i64>("offset")?.filter(|&offset| offset != -1);
        let (numbers, offset) = match request.optional::<i32>("queueId")? {
            Some(number @ 0..) => (number..=number, offset),
            _ => (0..=topic.config.read_queue_nums as i32 - 1, None),
        };
        let mut targets = Vec::new();
        for queue_id in numbers {
            let place = topic.place(queue_id, topic.queue_count())?;
            targets.push((queue_id, place, self.target(place, offset, time).await?));
        }
        let reset = |&(_, place, offset): &(i32, Place, u64)| {
            self.write_with_worker(place.log, move |worker, waiter| {
                worker.reset(place, group, offset, waiter)
            })
        };
        for stored in targets.iter().map(reset).collect::<Vec<_>>() {
            stored.await?;
        }
        info!("the group {name} is reset in {} queues of the topic {topic_name}", targets.len());

        let entry = |(queue_id, _, offset)| {
            let broker_name = self.shared.config.broker_name.clone();
            (MessageQueue { broker_name, queue_id, topic: topic_name.into() }, offset)
        };
        let table = body::encode_offset_table(&targets.into_iter().map(entry).collect::<Vec<_>>());
        // Each member of a broadcast group has offsets of its own, so each must be told.
        if catalog.subscriptions(name).is_some_and(|subscriptions| subscriptions.is_broadcast) {
            let notice = Command::request(request::RESET_CONSUMER_CLIENT_OFFSET)
                .with("topic", topic_name)
                .with("group", name)
                .with("timestamp", time)
                .with("isForce", true);
            self.notify_group(name, notice.with_body(table.clone()));
        }
        Ok(success(request).with_body(table))
    }

    /// The offset that was asked for, or else the first at `time`. A negative time is the end.
    async fn target(&self, place: Place, offset: Option<i64>, time: i64) -> Result<u64, Rejection> {
        let deadline = std::time::Instant::now() + REBUILD_PATIENCE;
        while std::time::Instant::now() < deadline {
            let find = self.shared.with_log(place.log, move |log, _| {
                let bounds = log.bounds(place.queue);
                let (min, next) = (bounds.min.0, bounds.next.0);
                Ok(match offset.map(u64::try_from) {
                    Some(Ok(offset)) if (min..=next).contains(&offset) => Ok(offset),
                    Some(_) => Err(Rejection::system(format!(
                        "the offset is out of range; this queue can be reset to {min} up to {next}"
                    ))),
                    None if time < 0 => Ok(next),
                    None => Ok(log.offset_by_time(place.queue, time, TimeBound::Lower)?.0),
                })
            });
            match find.await.map_err(|_| stopping())? {
                Ok(found) => return found,
                Err(miss) => self.overcome(place.log, miss).await,
            }
        }
        Err(Rejection::system("the queue's index is being rebuilt; try again shortly"))
    }
}
