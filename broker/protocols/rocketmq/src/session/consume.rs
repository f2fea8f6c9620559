//! Pulls, pops and their receipts: checked against the catalog, and put as the engine's operations.

use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::perm;
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::{Group, Topic};
use ringmq_engine::quota::FetchQuota;
use ringmq_engine::{Filter, GroupQueue, LeaseRequest, LeaseScan, MAX_WAIT, Op, Read, Receipt};
use ringmq_records::{Excerpt, name};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pop::{self, MAX_MESSAGES, PopRequest};
use ringmq_remoting::pull::PullRequest;
use ringmq_store::{Limits, QueueOffset};

use super::request::{Halt, Request};
use super::response::{BrokerHints, Echo};
use crate::control::Need;
use crate::rejection::Rejection;
use crate::subscription::{filter_kind, queue_for_receipt};

const MAX_INVISIBLE_MILLIS: i64 = 366 * 86_400_000;

impl<'a> Request<'a> {
    pub(super) fn pull(&mut self) -> Result<(), Halt> {
        let pull = PullRequest::parse(self.frame)?;
        let (group, topic) = self.readable(pull.consumer_group, pull.topic)?;
        let queue = topic.queue(pull.queue_id, topic.settings.read_queues as usize)?;
        let filter = match pull.has_subscription() {
            true => self.filter(pull.expression_type, pull.subscription)?,
            false => self.subscribed_filter(&pull, group, topic)?,
        };
        let (now, config) = (self.shard.now().instant, &self.state.context.shared.config);
        let wait_until = wait_of(&pull, config).map(|wait| now + wait);
        let commit = offset(pull.commit_offset).filter(|_| pull.commits_offset());
        let hints = config.replication.slave_read_enable.then(|| BrokerHints::of(&group.settings));
        let names = (topic.name(), pull.consumer_group);
        let read = Read {
            group: group.id,
            topic: (Arc::clone(topic), pull.queue_id as u32),
            from: offset(pull.queue_offset),
            limits: limits_of(&pull, config)?,
            filter,
            commit: commit.filter(|_| group.id != Group::STAND_IN),
            // The C++ client starts at the end after any error or timeout of its query for the
            // offset, Java 4 after any error code, and Go up to 2.1.0 after any failure.
            checks_start: pull.lacks_offset(),
            wait_until,
            quota: FetchQuota::new(&self.state.policy.quotas, names, now, wait_until),
            reports_lag: hints.is_some(),
        };
        self.submit(queue, Op::Read(read), Echo::Pull(hints));
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Result<(), Halt> {
        let pop = PopRequest::parse(self.frame)?;
        let (group, topic) = self.readable(pop.consumer_group, pop.topic)?;
        let max_messages = usize::try_from(pop.max_messages).unwrap_or(0);
        if !(1..=MAX_MESSAGES).contains(&max_messages) {
            return Err(
                Rejection::invalid(format!("maxMsgNums must be from 1 to {MAX_MESSAGES}")).into()
            );
        }
        let queue = topic.queue(pop.queue_id.max(0), topic.readable_queues().len())?;
        let now = self.shard.now().instant;
        let wait_until = now + millis(pop.poll_millis).min(MAX_WAIT);
        let names = (topic.name(), pop.consumer_group);
        let request = LeaseRequest {
            group: group.id,
            topic: Arc::clone(topic),
            queue: pop.queue_id.try_into().ok(),
            highest_first: self.state.context.shared.config.priority_order_asc,
            resent_topic: name::pop_retry_topic(pop.consumer_group, pop.topic),
            filter: self.filter(pop.expression.and(pop.expression_type), pop.expression)?,
            max_messages,
            lease_millis: checked_invisible_time(pop.invisible_millis)?,
            is_ordered: pop.is_ordered,
            attempt: pop.attempt_id.filter(|id| !id.is_empty()).map_or(0, LeaseRequest::attempt_of),
            starts_at_first: pop.starts_at_first || name::is_retry_topic(pop.topic),
            wait_until,
            quota: FetchQuota::new(&self.state.policy.quotas, names, now, Some(wait_until)),
        };
        let echo = Echo::Pop { is_ordered: pop.is_ordered, invisible_millis: pop.invisible_millis };
        self.submit(queue, Op::Lease(LeaseScan::new(request)), echo);
        Ok(())
    }

    /// Acknowledges a popped message, or changes its invisible time.
    pub(super) fn answer_receipt(&mut self) -> Result<(), Halt> {
        let fields = &self.frame.fields;
        let (group, topic) = (fields.required("consumerGroup")?, fields.required("topic")?);
        let GroupQueue { queue, group } =
            queue_for_receipt(self.catalog, group, topic, fields.required("queueId")?)?;
        let extension = match self.frame.head.code {
            request::ACK_MESSAGE => None,
            _ => Some((
                checked_invisible_time(fields.required("invisibleTime")?)?,
                fields.optional("suspend")?.unwrap_or(false),
            )),
        };
        let offset = offset(fields.required("offset")?).unwrap_or(QueueOffset(u64::MAX));
        let pop::Receipt { pop_time, is_ordered } = fields.required("extraInfo")?;
        let receipt = Receipt { leased_at: pop_time, is_ordered };
        let op = match extension {
            None => Op::Ack { group, offset, receipt },
            Some((millis, is_excused)) => Op::Extend { group, offset, receipt, millis, is_excused },
        };
        self.submit(queue, op, Echo::Pop { is_ordered, invisible_millis: 0 });
        Ok(())
    }

    /// The group and the topic, if the one may consume the other.
    #[inline]
    fn readable(
        &self,
        group_name: &str,
        topic_name: &str,
    ) -> Result<(&'a Group, &'a Arc<Topic>), Halt> {
        if !perm::is_readable(self.state.permission) {
            return Err(
                Rejection::forbidden("brokerPermission forbids pulling from this broker").into()
            );
        }
        let Some(group) = self.catalog.group(group_name).or(self.catalog.stand_in.as_ref()) else {
            return Err(self.wait_for(Need::Group(group_name.into())));
        };
        if !group.settings.allows_consuming {
            return Err(forbid_group(group_name, "consumeEnable").into());
        }
        let topic = self.catalog.require_topic_known_as(topic_name)?;
        if !perm::is_readable(topic.settings.perm) {
            let remark =
                format!("the perm of the topic {} forbids pulling", Excerpt::of(topic_name));
            return Err(Rejection::forbidden(remark).into());
        }
        Ok((group, topic))
    }

    /// The filter that has come with the request.
    #[inline]
    fn filter(
        &mut self,
        kind: Option<&str>,
        expression: Option<&str>,
    ) -> Result<Filter, Rejection> {
        let kind = filter_kind(kind, &self.state.context.shared.config)?;
        Ok(self.state.filters.get(kind, expression.unwrap_or_default())?)
    }

    /// The filter from the group's heartbeats.
    fn subscribed_filter(
        &self,
        pull: &PullRequest<'_>,
        group: &Group,
        topic: &Topic,
    ) -> Result<Filter, Rejection> {
        let unknown = || {
            let remark = "no heartbeat has brought this subscription yet; if this lasts, give every \
                          member of the group the same subscriptions";
            Rejection::new(response::SUBSCRIPTION_NOT_EXIST, remark)
        };
        let subscriptions = self.catalog.subscriptions(pull.consumer_group).ok_or_else(unknown)?;
        if subscriptions.is_broadcast && !group.settings.allows_broadcast {
            return Err(forbid_group(pull.consumer_group, "consumeBroadcastEnable"));
        }
        // A heartbeat from before the topic was made has left the alias there.
        let subscription = subscriptions.topics.get(topic.name());
        let subscription =
            subscription.or_else(|| subscriptions.topics.get(pull.topic)).ok_or_else(unknown)?;
        if subscription.version < pull.sub_version {
            let remark = "no heartbeat has brought this version of the subscription yet";
            return Err(Rejection::new(response::SUBSCRIPTION_NOT_LATEST, remark));
        }
        Ok(subscription.filter.clone()?)
    }
}

/// `None` if it is negative.
pub(super) fn offset(number: i64) -> Option<QueueOffset> {
    number.try_into().ok().map(QueueOffset)
}

fn millis(number: i64) -> Duration {
    Duration::from_millis(number.try_into().unwrap_or(0))
}

fn forbid_group(group: &str, setting: &str) -> Rejection {
    Rejection::forbidden(format!("the consumer group {} has {setting}=false", Excerpt::of(group)))
}

fn limits_of(pull: &PullRequest<'_>, config: &BrokerConfig) -> Result<Limits, Rejection> {
    let asked = usize::try_from(pull.max_messages);
    let asked = asked.map_err(|_| Rejection::invalid("maxMsgNums must not be negative"))?;
    // Go's pull consumer asks for none by default, and RocketMQ always gives one.
    let messages = asked.min(config.max_transfer_count_on_message_in_memory).max(1);
    let bytes = config.max_transfer_bytes_on_message_in_memory;
    Ok(Limits { messages, bytes, scanned: messages.max(Filter::SCANNED_OFFSETS) })
}

fn wait_of(pull: &PullRequest<'_>, config: &BrokerConfig) -> Option<Duration> {
    let asked = millis(pull.suspend_timeout_millis);
    let wait = if config.long_polling_enable { asked } else { config.short_polling_time };
    pull.may_suspend().then_some(wait.min(MAX_WAIT))
}

fn checked_invisible_time(millis: i64) -> Result<i64, Rejection> {
    match millis {
        0..=MAX_INVISIBLE_MILLIS => Ok(millis),
        _ => Err(Rejection::invalid("invisibleTime must be from 0 ms to 366 days")),
    }
}
