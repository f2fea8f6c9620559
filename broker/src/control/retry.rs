//! Messages that a consumer has failed on: retries, dead letters, and sending those again.
//!
//! Each is a copy into another queue, and the request is answered once that is stored.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_access::{Actions, Identity};
use ringmq_cluster::perm;
use ringmq_records::properties::{self, *};
use ringmq_records::{Excerpt, Record, name};
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::response;
use ringmq_remoting::{Command, body};
use ringmq_store::{GroupId, LogId};

use super::copies::{Copy, parse};
use super::lookup::demand_reading;
use super::{Answer, Control, by_log, stopping, success};
use crate::catalog::{Group, Place};
use crate::deferral::delay_by_level;
use crate::notes::resent::Resent;
use crate::rejection::Rejection;
use crate::worker::Worker;

/// A first retry waits for the third delay level, and each later one for the next.
const FIRST_RETRY_LEVEL: i64 = 3;

/// The properties for a copy that goes to a retry or dead-letter topic.
fn with_origin(record: &Record<'_>) -> Vec<u8> {
    let mut stored = properties::without(record.properties(), &[DELAY]);
    if get(&stored, RETRY_TOPIC).is_none() {
        push(&mut stored, RETRY_TOPIC, record.topic());
    }
    if get(&stored, ORIGIN_MESSAGE_ID).is_none() {
        push(&mut stored, ORIGIN_MESSAGE_ID, record.offset_id().to_string().as_bytes());
    }
    stored
}

impl Control {
    fn takes_sends(&self) -> Result<(), Rejection> {
        match perm::is_writable(self.live().broker_permission) {
            true => Ok(()),
            false => Err(Rejection::read_only()),
        }
    }

    pub(super) async fn send_back(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let (name, config) = (request.required("group")?, &self.shared.config);
        let level = i64::from(request.required::<i32>("delayLevel")?);
        let group = self.group(name).await?;
        self.takes_sends()?;
        // That is how a group asks for no retries.
        if group.config.retry_queue_nums == 0 {
            return Ok(success(request));
        }
        let _permit = self.copies.acquire().await;
        let bytes = self.queued_record(request.required("offset")?).await?;
        demand_reading(who, Actions::SUB, &bytes)?;
        let record = parse(&bytes)?;
        if let Some(tenant) = self.shared.quotas.load().tenant_of(name) {
            let now = self.shared.nanos(ringmq_store::Now::read());
            tenant.charge(
                crate::quota::IN,
                [0, record.body().len() + record.properties().len()],
                now,
            );
        }
        let times = record.reconsume_times();
        let most = request.optional("maxReconsumeTimes")?.unwrap_or(group.config.retry_max_times);
        let mut properties = with_origin(&record);
        let (topic, hold) = if times >= most || level < 0 {
            (TopicConfig::new(name::dlq_topic(name), 1), None)
        } else {
            let level = if level == 0 { FIRST_RETRY_LEVEL + i64::from(times) } else { level };
            let now = ringmq_store::Now::read().unix_millis;
            (retry_topic(&group), Some(delay_by_level(level, now, config, &mut properties)))
        };
        let reconsume_times = times.saturating_add(1);
        self.store_copy(&record, Copy { topic, hold, properties, reconsume_times }).await?;
        Ok(success(request))
    }

    pub(super) async fn resend_dead_letter(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let (name, catalog) = (request.required("group")?, self.catalog());
        let group = catalog.group(name).ok_or_else(|| Rejection::no_group(name))?;
        self.takes_sends()?;
        let _permit = self.copies.acquire().await;
        let bytes = self.queued_record(request.required("offset")?).await?;
        demand_reading(who, Actions::SUB | Actions::GET, &bytes)?;
        let record = parse(&bytes)?;
        if record.topic() != name::dlq_topic(name).as_bytes() {
            let remark =
                format!("that message is no dead letter of the group {}", Excerpt::of(name));
            return Err(Rejection::new(response::ILLEGAL_OPERATION, remark));
        }
        let (letters, offset) =
            (self.letter_queue(name, record.queue_id() as i32)?, record.queue_offset());
        let resender = self.group(name::RESEND_GROUP).await?.id;
        let _turn = self.resends.lock().await;
        let resent = self.resent_letters(letters, resender).await?;
        if request.optional("onlyIfWaiting")? == Some(true) && resent.contains(offset) {
            return Ok(success(request).with("isSent", false));
        }
        let origin = get(record.properties(), RETRY_TOPIC).unwrap_or_default();
        let origin = String::from_utf8_lossy(origin);
        let places = catalog
            .topic(&origin)
            .map(|topic| by_log(topic.by_log.iter().map(|&number| &topic.places[number as usize])));
        let (places, id) = (places.unwrap_or_default(), group.id);
        let pops = self.pops(id, places.clone()).await;
        let topic = match pops {
            true => TopicConfig::new(name::pop_retry_topic(name, &origin), 1),
            false => retry_topic(group),
        };
        let properties = properties::without(&with_origin(&record), &[RECONSUME_TIME]);
        self.store_copy(&record, Copy { topic, hold: None, properties, reconsume_times: 0 })
            .await?;
        // Pops that began to wait before the topic existed are not watching it.
        for (log, places) in places.into_iter().filter(|_| pops) {
            let ring = move |worker: &mut Worker| {
                places.into_iter().for_each(|place| worker.ring_watchers((place, id)));
            };
            drop(self.shared.with_worker(log, ring));
        }
        // After the copy, so that a crash in between repeats the letter and does not lose it.
        let mark = self.write(letters.log, move |log, now, waiter| {
            log.check_writable()?;
            resent.add(offset, log, now);
            log.after_metadata(waiter);
            Ok(())
        });
        mark.await.map(|()| success(request).with("isSent", true))
    }

    pub(super) async fn list_resent_letters(&self, request: &Command) -> Answer {
        let letters =
            self.letter_queue(request.required("group")?, request.required("queueId")?)?;
        let resender = self.catalog().offsets_of(name::RESEND_GROUP).unwrap_or(Group::STAND_IN);
        let resent = self.resent_letters(letters, resender).await?;
        Ok(success(request).with_body(body::encode(&resent.ranges())))
    }

    fn letter_queue(&self, group: &str, queue_id: i32) -> Result<Place, Rejection> {
        let (catalog, name) = (self.catalog(), name::dlq_topic(group));
        let topic = catalog.topic(&name).ok_or_else(|| Rejection::no_topic(&name))?;
        topic.place(queue_id, topic.places.len())
    }

    async fn resent_letters(&self, letters: Place, resender: GroupId) -> Result<Resent, Rejection> {
        let read = self
            .shared
            .with_log(letters.log, move |log, _| Resent::read(log, letters.queue, resender));
        read.await.map_err(|_| stopping())
    }

    /// Consumers that pop do not all read their group's retry topic. A group that has gone back
    /// to pulling still counts as popping the queues in which it has since committed nothing.
    async fn pops(&self, group: GroupId, places: BTreeMap<LogId, Vec<Place>>) -> bool {
        let mut answers = BTreeSet::new();
        for (log, places) in places {
            let ask = move |worker: &mut Worker| -> BTreeSet<bool> {
                places.into_iter().filter_map(|place| worker.pops_from(place, group)).collect()
            };
            answers.extend(self.shared.with_worker(log, ask).await.unwrap_or_default());
        }
        answers.into_iter().eq([true])
    }
}

fn retry_topic(group: &Group) -> TopicConfig {
    let (name, queues) = (&group.config.group_name, group.config.retry_queue_nums);
    TopicConfig::new(name::retry_topic(name), queues.max(1))
}
