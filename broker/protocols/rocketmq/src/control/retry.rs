//! Messages that a consumer has failed on: retries, dead letters, and sending those again.
//!
//! Each is a copy into another queue, and the request is answered once that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use ringmq_access::{Actions, Identity};
use ringmq_cluster::{TopicSettings, perm};
use ringmq_control::Control;
use ringmq_control::copies::{Copy, parse_intact};
use ringmq_engine::catalog::Group;
use ringmq_engine::group_state::Resent;
use ringmq_engine::{Error, LogCommand, QueueRef, by_log, quota};
use ringmq_records::properties::{self, *};
use ringmq_records::{Excerpt, Record, name};
use ringmq_remoting::Command;
use ringmq_remoting::code::response;
use ringmq_store::{GroupId, LogId, Now, QueueId, QueueOffset};
use tokio::sync::{Mutex, Semaphore};

use super::lookup::demand_reading;
use super::{Answer, json, offsets_of, success};
use crate::deferral::delay_by_level;
use crate::rejection::Rejection;

/// Each holds a whole message until its copy is stored.
const CONCURRENT_COPIES: usize = 16;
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

pub(super) struct Retries {
    control: Rc<Control>,
    permits: Semaphore,
    /// Held from asking whether a dead letter was resent until it is marked so.
    resending: Mutex<()>,
}

impl Retries {
    pub(super) fn new(control: &Rc<Control>) -> Self {
        let permits = Semaphore::new(CONCURRENT_COPIES);
        Self { control: Rc::clone(control), permits, resending: Mutex::default() }
    }

    fn takes_sends(&self) -> Result<(), Rejection> {
        match perm::is_writable(self.control.shared.live().broker_permission) {
            true => Ok(()),
            false => Err(Rejection::read_only()),
        }
    }

    pub(super) async fn send_back(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let (control, name) = (&self.control, request.required("group")?);
        name::check_portable_group(name)?;
        let level = i64::from(request.required::<i32>("delayLevel")?);
        let group = control.catalog.ensure_group(name).await?;
        self.takes_sends()?;
        // That is how a group asks for no retries.
        if group.settings.retry_queues == 0 {
            return Ok(success(request));
        }
        let _permit = self.permits.acquire().await;
        let bytes = control.lookups.queued_record(request.required("offset")?).await?;
        demand_reading(control, who, Actions::SUB, &bytes)?;
        let record = parse_intact(&bytes)?;
        if let Some(tenant) = control.shared.quotas.load().tenant_of(name) {
            let bytes = record.body().len() + record.properties().len();
            tenant.charge(quota::IN, [0, bytes], Instant::now());
        }
        let times = record.reconsume_times();
        let most = request.optional("maxReconsumeTimes")?.unwrap_or(group.settings.max_retries);
        let mut properties = with_origin(&record);
        let (topic, hold) = if times >= most || level < 0 {
            (TopicSettings::new(name::dlq_topic(name), 1), None)
        } else {
            let level = if level == 0 { FIRST_RETRY_LEVEL + i64::from(times) } else { level };
            let now = Now::read().unix_millis;
            (
                retry_topic(&group),
                Some(delay_by_level(level, now, &control.shared.config, &mut properties)),
            )
        };
        let reconsume_times = times.saturating_add(1);
        control.copies.store(&record, Copy { topic, hold, properties, reconsume_times }).await?;
        Ok(success(request))
    }

    pub(super) async fn resend_dead_letter(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let (control, name) = (&self.control, request.required("group")?);
        let catalog = control.shared.catalog();
        let group = catalog.require_group(name)?;
        self.takes_sends()?;
        let _permit = self.permits.acquire().await;
        let bytes = control.lookups.queued_record(request.required("offset")?).await?;
        demand_reading(control, who, Actions::SUB | Actions::GET, &bytes)?;
        let record = parse_intact(&bytes)?;
        if record.topic() != name::dlq_topic(name).as_bytes() {
            let remark =
                format!("that message is no dead letter of the group {}", Excerpt::of(name));
            return Err(Rejection::new(response::ILLEGAL_OPERATION, remark));
        }
        let dlq = dlq_queue(control, name, record.queue_id() as i32)?;
        let offset = QueueOffset(record.queue_offset());
        let resender = control.catalog.ensure_group(name::RESEND_GROUP).await?.id;
        let _turn = self.resending.lock().await;
        let resent = resent(control, dlq, resender).await?;
        if request.optional("onlyIfWaiting")? == Some(true) && resent.contains(offset) {
            return Ok(success(request).with("isSent", false));
        }
        let origin = get(record.properties(), RETRY_TOPIC).unwrap_or_default();
        let origin = String::from_utf8_lossy(origin);
        let queues = catalog
            .topic_known_as(&origin)
            .map(|it| by_log(it.readable_queues()))
            .unwrap_or_default();
        let pops = pops(control, group.id, queues.clone()).await;
        let topic = match pops {
            true => TopicSettings::new(name::pop_retry_topic(name, &origin), 1),
            false => retry_topic(group),
        };
        let properties = properties::without(&with_origin(&record), &[RECONSUME_TIME]);
        control
            .copies
            .store(&record, Copy { topic, hold: None, properties, reconsume_times: 0 })
            .await?;
        // Pops that began to wait before the topic existed are not watching it.
        for (log, queues) in queues.into_iter().filter(|_| pops) {
            control.shared.tell(log, LogCommand::WakeLeaseRequests { queues, group: group.id });
        }
        // After the copy, so that a crash in between repeats the message and does not lose it.
        let mark = |done| LogCommand::MarkResent { queue: dlq.id, group: resender, offset, done };
        control.shared.write(dlq.log, mark).await?;
        Ok(success(request).with("isSent", true))
    }
}

pub(super) async fn list_resent(control: &Control, request: &Command) -> Answer {
    let dlq = dlq_queue(control, request.required("group")?, request.required("queueId")?)?;
    json(request, &resent(control, dlq, offsets_of(control, name::RESEND_GROUP)).await?.ranges())
}

fn dlq_queue(control: &Control, group: &str, queue_id: i32) -> Result<QueueRef, Error> {
    let catalog = control.shared.catalog();
    let topic = catalog.require_topic(&name::dlq_topic(group))?;
    topic.queue(queue_id, topic.queues.len())
}

async fn resent(control: &Control, dlq: QueueRef, group: GroupId) -> Result<Resent, Error> {
    control.shared.ask(dlq.log, |reply| LogCommand::Resent { queue: dlq.id, group, reply }).await
}

/// Consumers that pop do not all read their group's retry topic. A group that has gone back to
/// pulling still counts as popping the queues in which it has since committed nothing.
async fn pops(control: &Control, group: GroupId, queues: BTreeMap<LogId, Vec<QueueId>>) -> bool {
    let mut answers = BTreeSet::new();
    for (log, queues) in queues {
        let asked =
            control.shared.ask(log, |reply| LogCommand::UsesLeases { queues, group, reply });
        answers.extend(asked.await.unwrap_or_default());
    }
    answers.into_iter().eq([true])
}

fn retry_topic(group: &Group) -> TopicSettings {
    let (name, queues) = (group.name(), group.settings.retry_queues);
    TopicSettings::new(name::retry_topic(name), queues.max(1))
}
