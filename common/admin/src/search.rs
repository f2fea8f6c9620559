//! Finding messages by id, by key, by time and by offset. A result says when there are more.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use ringmq_client::{Broker, Held, HeldId, KeyQuery, StoredMessage};
use ringmq_records::{OffsetId, name};
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::response::{SYSTEM_ERROR, TOPIC_NOT_EXIST};
use ringmq_remoting::pull::{PullRequest, flag};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::census::{Absent, Topics};
use crate::humanize::{count, grouped};
use crate::nodes::{Node, is_unsupported, named};
use crate::time::Zone;
use crate::{Admin, Error, Message, Result};

const DEFAULT_LIMIT: usize = 20;
pub(crate) const MAX_LIMIT: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;
const PAGE: u64 = 32;
/// An answer by key with so many messages, or bytes, may have been cut.
const FULL_ANSWER: (usize, usize) = (64, 1 << 20);

/// A search for messages. Without `id`, `key`, `from` and `offset`, it finds the newest.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// The id that the producer gave, or an offset id.
    pub id: Option<String>,
    pub key: Option<String>,
    /// Stored at this time or later, such as `-15m` or a date.
    pub from: Option<String>,
    /// Stored at this time or earlier. A date includes all of that day.
    pub to: Option<String>,
    /// The zone of a time that names none, such as `Asia/Shanghai`. By default the broker's.
    pub zone: Option<String>,
    pub broker: Option<String>,
    pub queue: Option<u32>,
    /// From this offset on, in each queue.
    pub offset: Option<u64>,
    /// 20 by default, and at most 10,000.
    pub limit: Option<usize>,
    /// The most bytes to show of each body.
    pub max_body: Option<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Found {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// Present if more match, and says how to get them.
    pub more: Option<String>,
    /// The brokers that are down, or did not answer.
    pub warnings: Vec<String>,
}

/// A message's time, broker, queue and offset.
type SortKey = (i64, String, u32, u64);

/// Keeps the oldest or the newest of the messages that it is offered.
#[derive(Default)]
struct TopMessages {
    kept: BTreeMap<SortKey, Message>,
    prefers_old: bool,
    limit: usize,
    max_body: Option<usize>,
    bytes: usize,
    /// The last message that has been dropped for lack of room.
    dropped: Option<SortKey>,
    /// The latest store time of the Kafka records that a search by key has not read.
    unsearched: Option<i64>,
}

fn weight(message: &Message) -> usize {
    let texts = message.properties.values().chain(&message.body).chain(&message.body_hex);
    texts.map(String::len).sum()
}

impl TopMessages {
    /// Returns false if the message is not kept, in which case none beyond it will be.
    fn offer(&mut self, broker: &str, it: &StoredMessage) -> bool {
        let key = (it.store_timestamp, broker.to_owned(), it.queue_id, it.queue_offset);
        let is_past = |dropped: &SortKey| key == *dropped || (key > *dropped) == self.prefers_old;
        if self.dropped.as_ref().is_some_and(is_past) {
            return false;
        }
        let message = Message::of(broker, it, self.max_body);
        self.bytes += weight(&message);
        self.bytes -= self.kept.insert(key.clone(), message).as_ref().map_or(0, weight);
        while self.kept.len() > self.limit || self.bytes > MAX_BYTES && self.kept.len() > 1 {
            let worst = if self.prefers_old { self.kept.pop_last() } else { self.kept.pop_first() };
            let (key, message) = worst.expect("it is not empty");
            (self.bytes, self.dropped) = (self.bytes - weight(&message), Some(key));
        }
        self.kept.contains_key(&key)
    }
}

/// One broker's part in a search.
struct BrokerSearch<'a> {
    node: &'a Node,
    broker: Broker,
    topic: &'a str,
    search: &'a Search,
    times: RangeInclusive<i64>,
    best: &'a mut TopMessages,
}

impl Admin {
    pub async fn search(&self, topic: &str, search: &Search) -> Result<Found> {
        name::check_topic(topic)?;
        let Some(mut found) = self.search_queues(topic, search).await? else {
            return Err(self.no_topic(topic).await);
        };
        let is_narrowed = search.queue.is_some()
            || search.offset.is_some()
            || [&search.broker, &search.from, &search.to].iter().any(|it| it.is_some());
        let id = search.id.as_deref().filter(|_| found.messages.is_empty() && !is_narrowed);
        if let Some(id) = id.filter(|_| found.warnings.is_empty()) {
            match self.find_held(topic, HeldId::Message(id.trim())).await {
                Ok(held) => found.messages.extend(held.map(|(broker, held)| Message {
                    is_held: true,
                    ..Message::of(&broker, &held.message, search.max_body)
                })),
                Err(why) => found.warnings.push(format!("held messages are left out: {why}")),
            }
        }
        Ok(found)
    }

    /// A timer or half message that has not joined its queue, with the name of its broker.
    pub(crate) async fn find_held(
        &self,
        topic: &str,
        id: HeldId<'_>,
    ) -> Result<Option<(String, Held)>> {
        let (nodes, mut outcome) = (self.leaders().await?, Ok(None));
        let answers =
            self.ask_each(&nodes, |it| async move { it.find_held(topic, id).await }).await;
        for (node, answer) in nodes.into_iter().zip(answers) {
            match answer {
                Ok(Some(held)) => return Ok(Some((node.name, held))),
                Err(why) if why.code() != Some(TOPIC_NOT_EXIST) && !is_unsupported(&why) => {
                    outcome = Err(why.into());
                }
                _ => {}
            }
        }
        outcome
    }

    /// Searches the topic's queues on every broker. `None` if no broker has the topic.
    pub(crate) async fn search_queues(
        &self,
        topic: &str,
        search: &Search,
    ) -> Result<Option<Found>> {
        let zone = Zone::new(search.zone.as_deref())?;
        let times = zone.range(search.from.as_deref(), search.to.as_deref())?;
        let (limit, key) =
            (search.limit.unwrap_or(DEFAULT_LIMIT), search.id.as_ref().or(search.key.as_ref()));
        let require =
            |holds: bool, why: &str| if holds { Ok(()) } else { Err(Error::Invalid(why.into())) };
        require(!times.is_empty(), "the time range ends before it begins")?;
        require((1..=MAX_LIMIT).contains(&limit), "the limit must be from 1 to 10,000")?;
        let has_both = search.id.is_some() && search.key.is_some();
        require(!has_both, "search by an id or by a key, not by both")?;
        let prefers_old = key.is_none() && (search.from.is_some() || search.offset.is_some());
        let mut best =
            TopMessages { prefers_old, limit, max_body: search.max_body, ..TopMessages::default() };
        let census = self.census(Topics::One(topic)).await?;
        let leaders = census.leaders();
        let named = named(&leaders, search.broker.as_slice())?;
        let (mut total, mut exists, mut warnings) = (0, false, Vec::new());
        for node in &leaders {
            if !named.is_empty() && !named.contains(&node) {
                continue;
            }
            let searched = async {
                let broker = self.cluster.broker_at(&node.address).await?;
                BrokerSearch { node, broker, topic, search, times: times.clone(), best: &mut best }
                    .run()
                    .await
            };
            match searched.await {
                Ok(in_range) => (total, exists) = (total + in_range, true),
                Err(why) if why.code() == Some(TOPIC_NOT_EXIST) => {}
                Err(why) => warnings.push((node, Error::from(why))),
            }
        }
        if !exists {
            return warnings.pop().map_or(Ok(None), |(_, why)| Err(why));
        }
        let (which, shown) =
            (if prefers_old { "oldest" } else { "newest" }, best.kept.len() as u64);
        let of = if key.is_some() { "more".into() } else { grouped(total) };
        let remedy = if best.kept.len() < limit {
            "they are large, so narrow the time"
        } else {
            "raise the limit, or narrow the time"
        };
        let silent = warnings.iter().map(|(node, why)| node.left_out(why));
        let absent = census.absent.iter().filter(|it| it.is_among(search.broker.as_slice()));
        let is_missed = |time: &i64| best.dropped.as_ref().is_none_or(|it| it.0 < *time);
        let unsearched = best.unsearched.filter(is_missed).map(|time| {
            format!("Kafka's keys are not indexed, and records up to {} were too many to read; search again up to the time {time}", zone.show(time))
        });
        Ok(Some(Found {
            more: best.dropped.map(|_| {
                format!("showing the {which} {} of {of}; {remedy}", count(shown, "message"))
            }),
            messages: best.kept.into_values().collect(),
            warnings: silent.chain(absent.map(Absent::warning)).chain(unsearched).collect(),
        }))
    }

    /// The topic of the message with this offset id, if it is one. Only a broker in the routes is
    /// asked, whatever address the id has in it.
    pub async fn topic_of(&self, offset_id: &str) -> Result<String> {
        if let Ok(id) = offset_id.trim().parse::<OffsetId>() {
            let (found, warnings) =
                self.ask_leaders(|broker| async move { view(&broker, "", id).await }).await?;
            if let Some(message) = found.into_iter().find_map(|(_, message)| message) {
                return self.real_name(message.topic).await;
            }
            if let Some(why) = warnings.first() {
                return Err(Error::NotFound(format!("no broker that answered has this id: {why}")));
            }
        }
        Err(Error::NotFound(
            "no message has this offset id; for an id that a producer gave, name the topic".into(),
        ))
    }
}

async fn view(
    broker: &Broker,
    topic: &str,
    id: OffsetId,
) -> ringmq_client::Result<Option<StoredMessage>> {
    match broker.view_message(topic, id.physical_offset).await {
        Err(error) if error.code() == Some(SYSTEM_ERROR) => Ok(None),
        found => Ok(Some(found?).filter(|message| message.offset_id == id)),
    }
}

impl BrokerSearch<'_> {
    /// Searches this broker. Without a key, returns how many messages are in the range.
    async fn run(mut self) -> ringmq_client::Result<u64> {
        let mut queues = self.broker.topic_stats_table(self.topic).await?.offset_table.0;
        queues.retain(|queue, _| {
            self.search.queue.is_none_or(|only| i64::from(only) == i64::from(queue.queue_id))
        });
        let queues = Vec::from_iter(
            queues.into_iter().map(|(queue, it)| (queue, it.min_offset..it.max_offset)),
        );
        let id = self.search.id.as_deref().map(|id| id.trim().to_ascii_uppercase());
        let id = id.and_then(|id| id.parse::<OffsetId>().ok());
        if let Some(id) = id.filter(|it| it.physical_offset <= i64::MAX as u64)
            && let Some(message) = view(&self.broker, self.topic, id).await?
            && message.topic == self.topic
        {
            self.take(&message, None);
            return Ok(0);
        }
        match self.search.id.as_deref().or(self.search.key.as_deref()) {
            Some(key) => self.by_key(key.trim(), &queues).await.map(|()| 0),
            None => self.by_time(self.times.clone(), None, &queues).await,
        }
    }

    fn take(&mut self, message: &StoredMessage, key: Option<&str>) -> bool {
        let has = |key| {
            message.id() == Some(key)
                || self.search.id.is_none()
                    && message.keys().chain(message.property("KEYS")).any(|it| it == key)
        };
        let is_match = key.is_none_or(has)
            && self.search.queue.is_none_or(|only| only == message.queue_id)
            && self.search.offset.is_none_or(|first| first <= message.queue_offset)
            // A range of times has been applied to all but a message that an offset id names.
            && (self.search.id.is_none() || self.times.contains(&message.store_timestamp));
        !is_match || self.best.offer(&self.node.name, message)
    }

    /// A broker gives only the newest few, so it is asked again for earlier and earlier times.
    async fn by_key(
        &mut self,
        key: &str,
        queues: &[(MessageQueue, Range<u64>)],
    ) -> ringmq_client::Result<()> {
        let (begin_timestamp, mut end_timestamp) = self.times.clone().into_inner();
        while begin_timestamp <= end_timestamp {
            let query =
                KeyQuery { begin_timestamp, end_timestamp, ..KeyQuery::by_key(self.topic, key) };
            let (found, unsearched) = self.broker.query_part(query).await?;
            self.best.unsearched = self.best.unsearched.max(unsearched);
            let unwanted = found.iter().filter(|message| !self.take(message, Some(key))).count();
            let bytes: usize = found.iter().map(|message| message.stored_body.len()).sum();
            let oldest = found.iter().map(|message| message.store_timestamp).min();
            let Some(oldest) =
                oldest.filter(|_| found.len() >= FULL_ANSWER.0 || bytes >= FULL_ANSWER.1)
            else {
                break;
            };
            // It may have been cut among the messages of one millisecond, such as a batch's.
            self.by_time(oldest..=oldest, Some(key), queues).await?;
            if unwanted > 0 {
                break;
            }
            end_timestamp = oldest.min(end_timestamp) - 1;
        }
        Ok(())
    }

    async fn by_time(
        &mut self,
        times: RangeInclusive<i64>,
        key: Option<&str>,
        queues: &[(MessageQueue, Range<u64>)],
    ) -> ringmq_client::Result<u64> {
        let mut total = 0;
        for (queue, held) in queues {
            let mut left = held.start.max(self.search.offset.unwrap_or(0))..held.end;
            if *times.start() > 0 && !left.is_empty() {
                left.start =
                    left.start.max(self.broker.search_offset(queue, *times.start()).await?);
            }
            if *times.end() < i64::MAX && !left.is_empty() {
                left.end = left.end.min(self.broker.search_offset(queue, times.end() + 1).await?);
            }
            total += left.end.saturating_sub(left.start);
            while !left.is_empty() {
                let (len, prefers_old) = (PAGE.min(left.end - left.start), self.best.prefers_old);
                let start = if prefers_old { left.start } else { left.end - len };
                let page = start..start + len;
                left = if prefers_old { page.end..left.end } else { left.start..page.start };
                if !self.read(queue, page, key).await? {
                    break;
                }
            }
        }
        Ok(total)
    }

    /// Offers a page of messages to the result. Returns false if any was not kept.
    async fn read(
        &mut self,
        queue: &MessageQueue,
        mut page: Range<u64>,
        key: Option<&str>,
    ) -> ringmq_client::Result<bool> {
        let mut is_wanted = true;
        while !page.is_empty() {
            let request = PullRequest {
                consumer_group: name::TOOLS_GROUP,
                topic: self.topic,
                queue_id: queue.queue_id,
                queue_offset: page.start as i64,
                max_messages: (page.end - page.start) as i32,
                sys_flag: flag::SUBSCRIPTION,
                subscription: Some("*"),
                ..PullRequest::default()
            };
            let pulled = self.broker.pull(&request).await?;
            for message in pulled.messages.iter().filter(|it| it.queue_offset < page.end) {
                is_wanted &= self.take(message, key);
            }
            page.start =
                if pulled.next_offset > page.start { pulled.next_offset } else { page.end };
        }
        Ok(is_wanted)
    }
}
