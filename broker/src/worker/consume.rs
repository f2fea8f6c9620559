//! Checking a consumer's request against the catalog, and putting it to its log
//! as a [`Query`].

use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::perm;
use ringmq_config::BrokerConfig;
use ringmq_records::Excerpt;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pull::PullRequest;
use ringmq_remoting::{Frame, Head};
use ringmq_store::{Limits, TimeBound};

use super::budget::Charge;
use super::dispatch::Setback;
use super::query::{Ask, Hints, Pull, write_for_absent_queue};
use super::rationing::Ration;
use super::{ConnectionId, Query, Worker};
use crate::catalog::{Catalog, Group, Place, Topic};
use crate::control::Need;
use crate::filter::{Filter, InlineFilters};
use crate::mail::Item;
use crate::rejection::Rejection;

/// How many offsets a pull examines for a match, as in RocketMQ.
pub(super) const SCANNED_OFFSETS: usize = 800;
/// Clients ask for 15 or 20 seconds. The cap bounds how long a dead client's pull stays.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(120);

impl Worker {
    pub(super) fn pull(&mut self, id: ConnectionId, frame: &Frame<'_>) -> Result<(), Setback> {
        let (config, catalog) = (&self.shared.config, self.catalog.load());
        let request = PullRequest::parse(frame)?;
        let (group, topic) =
            readable(catalog, self.permission, request.consumer_group, request.topic)?;
        let place = topic.place(request.queue_id, topic.config.read_queue_nums as usize)?;
        let commit = u64::try_from(request.commit_offset)
            .ok()
            .filter(|_| request.commits_offset() && group.id != Group::STAND_IN);
        let held_until = hold_for(&request, config).map(|hold| self.now.instant + hold);
        let names = (request.topic, request.consumer_group);
        let pull = Pull {
            offset: request.queue_offset,
            filter: filter_for(&request, group, catalog, config, &mut self.filters)?,
            limits: limits_for(&request, config)?,
            group: group.id,
            commit,
            lacks_offset: request.lacks_offset(),
            held_until,
            ration: Ration::of(&self.gate.quotas, names, self.now.instant, held_until),
            has_waited: false,
            has_skipped: false,
            hints: config.replication.slave_read_enable.then(|| Hints::of(&group.config)),
        };
        self.submit(id, frame.head, place, Ask::Pull(pull));
        Ok(())
    }

    pub(super) fn ask_about_offsets(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let (catalog, fields) = (self.catalog.load(), &frame.fields);
        let (topic, queue_id) = (fields.required("topic")?, fields.required("queueId")?);
        let ask = match frame.head.code {
            request::QUERY_CONSUMER_OFFSET => Ask::Cursor {
                group: catalog.offsets_of(fields.required("consumerGroup")?),
                has_default: fields.optional("setZeroIfNotFound")?.unwrap_or(true),
            },
            request::UPDATE_CONSUMER_OFFSET => {
                let name = fields.required("consumerGroup")?;
                let unknown = || match catalog.stand_in {
                    Some(_) => Rejection::system(
                        "a slave keeps no offsets for a group that its master has not made",
                    ),
                    None => Rejection::no_group(name),
                };
                let group = catalog.group(name).ok_or_else(unknown)?.id;
                catalog.topic(topic).ok_or_else(|| Rejection::no_topic(topic))?;
                let offset = u64::try_from(fields.required::<i64>("commitOffset")?);
                let negative = |_| Rejection::invalid("commitOffset must not be negative");
                Ask::Commit { group, offset: offset.map_err(negative)? }
            }
            request::SEARCH_OFFSET_BY_TIMESTAMP => Ask::OffsetAt {
                unix_millis: fields.required("timestamp")?,
                bound: match fields.get("boundaryType") {
                    Some(bound) if bound.eq_ignore_ascii_case("upper") => TimeBound::Upper,
                    _ => TimeBound::Lower,
                },
            },
            request::GET_MAX_OFFSET => Ask::MaxOffset,
            request::GET_MIN_OFFSET => Ask::MinOffset,
            _ => Ask::EarliestTime,
        };
        match catalog.topic(topic) {
            Some(topic) => {
                let place = topic.place(queue_id, topic.queue_count())?;
                self.submit(id, frame.head, place, ask);
            }
            // A producer's route can name a broker before the topic is created on it.
            None => {
                let caller = self.post.accept(id, frame.head, Charge::FREE);
                self.post.reply(caller, |out| write_for_absent_queue(out, caller.head, &ask));
            }
        }
        Ok(())
    }

    pub(super) fn submit(&mut self, id: ConnectionId, head: Head, place: Place, ask: Ask) {
        let caller = self.post.accept(id, head, Charge::FREE);
        let query = Query { caller, place, ask, poller: self.post.connections.poller(id) };
        match self.shared.owner(place.log) {
            owner if owner == self.index => self.answer(query),
            owner => self.post.parcel_for(owner).items.push(Item::Query(query)),
        }
    }
}

/// The group and the topic, if the one may consume the other.
#[inline]
pub(super) fn readable<'a>(
    catalog: &'a Catalog,
    permission: u32,
    group_name: &str,
    topic_name: &str,
) -> Result<(&'a Group, &'a Arc<Topic>), Setback> {
    if permission & perm::READ == 0 {
        return Err(
            Rejection::forbidden("brokerPermission forbids pulling from this broker").into()
        );
    }
    let Some(group) = catalog.group(group_name).or(catalog.stand_in.as_ref()) else {
        return Err(Setback::Needs(Need::Group(group_name.into())));
    };
    if !group.config.consume_enable {
        return Err(forbid_group(group_name, "consumeEnable").into());
    }
    let topic = catalog.topic(topic_name).ok_or_else(|| Rejection::no_topic(topic_name))?;
    if topic.config.perm & perm::READ == 0 {
        let remark = format!("the perm of the topic {} forbids pulling", Excerpt::of(topic_name));
        return Err(Rejection::forbidden(remark).into());
    }
    Ok((group, topic))
}

fn forbid_group(group: &str, setting: &str) -> Rejection {
    let group = Excerpt::of(group);
    Rejection::forbidden(format!("the consumer group {group} has {setting}=false"))
}

/// The pull's own subscription, or else the one from the group's heartbeats.
fn filter_for(
    request: &PullRequest<'_>,
    group: &Group,
    catalog: &Catalog,
    config: &BrokerConfig,
    filters: &mut InlineFilters,
) -> Result<Filter, Rejection> {
    if request.has_subscription() {
        let expression = request.subscription.unwrap_or_default();
        return filters.get(request.expression_type, expression, config);
    }
    let unknown = || {
        let remark = "no heartbeat has brought this subscription yet; if this lasts, give every \
                      member of the group the same subscriptions";
        Rejection::new(response::SUBSCRIPTION_NOT_EXIST, remark)
    };
    let subscriptions = catalog.subscriptions(request.consumer_group).ok_or_else(unknown)?;
    if subscriptions.is_broadcast && !group.config.consume_broadcast_enable {
        return Err(forbid_group(request.consumer_group, "consumeBroadcastEnable"));
    }
    let subscription = subscriptions.topics.get(request.topic).ok_or_else(unknown)?;
    if subscription.version < request.sub_version {
        let remark = "no heartbeat has brought this version of the subscription yet";
        return Err(Rejection::new(response::SUBSCRIPTION_NOT_LATEST, remark));
    }
    subscription.filter.clone()
}

fn limits_for(request: &PullRequest<'_>, config: &BrokerConfig) -> Result<Limits, Rejection> {
    let asked = usize::try_from(request.max_messages);
    let asked = asked.map_err(|_| Rejection::invalid("maxMsgNums must not be negative"))?;
    // Go's pull consumer asks for none by default, and RocketMQ always gives one.
    let messages = asked.min(config.max_transfer_count_on_message_in_memory).max(1);
    let bytes = config.max_transfer_bytes_on_message_in_memory;
    Ok(Limits { messages, bytes, scanned: messages.max(SCANNED_OFFSETS) })
}

fn hold_for(request: &PullRequest<'_>, config: &BrokerConfig) -> Option<Duration> {
    let asked = Duration::from_millis(u64::try_from(request.suspend_timeout_millis).unwrap_or(0));
    let hold = if config.long_polling_enable { asked } else { config.short_polling_time };
    request.may_suspend().then_some(hold.min(LONGEST_HOLD))
}
