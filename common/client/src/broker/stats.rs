//! A broker's stats and settings. Only ringmq knows the requests with codes from 9000.

use ringmq_cluster::settings::Setting;
use ringmq_cluster::stats::{BrokerStats, GroupStats, Page, TopicStats};
use ringmq_cluster::storage::TopicStorage;
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::body::ConsumerConnections;
use ringmq_remoting::body::stats::{ConsumeStats, TopicStatsTable};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::CONSUMER_NOT_ONLINE;
use serde::de::DeserializeOwned;

use super::{Broker, none_if};
use crate::{Error, Result};

/// Several times what the largest catalog takes.
const MAX_PAGES: usize = 20_000;

/// Which groups to ask about.
#[derive(Clone, Copy, Debug)]
pub enum Groups<'a> {
    All,
    Named(&'a str),
    Reading(&'a str),
}

impl Broker {
    pub async fn broker_stats(&self, history_seconds: u32) -> Result<BrokerStats> {
        self.own(Command::request(GET_VITALS).with("history", history_seconds)).await
    }

    /// The stats of one topic, if it exists, or of all.
    pub async fn topic_stats(&self, topic: Option<&str>) -> Result<Vec<TopicStats>> {
        let request = Command::request(GET_TOPIC_FIGURES);
        self.pages(topic.into_iter().fold(request, |it, topic| it.with("topic", topic))).await
    }

    /// The stats of the retry topics that groups pop beside this one.
    pub async fn pop_retry_stats(&self, topic: &str) -> Result<Vec<TopicStats>> {
        let request = Command::request(GET_TOPIC_FIGURES).with("poppedBeside", topic);
        let mut rows: Vec<TopicStats> = self.pages(request).await?;
        // An older broker ignores the field, and lists all topics.
        rows.retain(|row| name::popped_beside(&row.config.name) == Some(&name::alias(topic)));
        Ok(rows)
    }

    /// Measuring the bytes in the log reads each queue's index, so they are 0 unless asked for.
    pub async fn topic_storage(&self, topic: &str, with_bytes: bool) -> Result<TopicStorage> {
        let request = Command::request(GET_TOPIC_STORAGE).with("topic", topic);
        self.own(request.with("withBytes", with_bytes)).await
    }

    pub async fn group_stats(&self, groups: Groups<'_>) -> Result<Vec<GroupStats>> {
        let request = Command::request(GET_GROUP_FIGURES);
        self.pages(match groups {
            Groups::All => request,
            Groups::Named(group) => request.with("group", group),
            Groups::Reading(topic) => request.with("topic", topic),
        })
        .await
    }

    pub async fn settings(&self) -> Result<Vec<Setting>> {
        self.own(Command::request(GET_SETTINGS)).await
    }

    pub async fn topic_stats_table(&self, topic: &str) -> Result<TopicStatsTable> {
        self.decoded(Command::request(GET_TOPIC_STATS_INFO).with("topic", topic)).await
    }

    /// A group's offsets in one topic, or in all in which it has any.
    pub async fn consume_stats(&self, group: &str, topic: Option<&str>) -> Result<ConsumeStats> {
        let request = Command::request(GET_CONSUME_STATS).with("consumerGroup", group);
        self.decoded(topic.into_iter().fold(request, |it, topic| it.with("topic", topic))).await
    }

    /// `None` if the group has no member.
    pub async fn members(&self, group: &str) -> Result<Option<ConsumerConnections>> {
        let request = Command::request(GET_CONSUMER_CONNECTION_LIST).with("consumerGroup", group);
        none_if(CONSUMER_NOT_ONLINE, self.decoded(request).await)
    }

    pub(super) async fn own<T: DeserializeOwned>(&self, request: Command) -> Result<T> {
        let answer = self.call(request).await?;
        let unusable = |error: serde_json::Error| error.to_string().escape_debug().collect();
        serde_json::from_slice(&answer.body).map_err(|error| Error::BadAnswer(unusable(error)))
    }

    async fn pages<T: DeserializeOwned>(&self, request: Command) -> Result<Vec<T>> {
        let (mut rows, mut after) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let page: Page<T> = self.own(request.clone().with("after", &after)).await?;
            rows.extend(page.rows);
            match page.more_after {
                Some(name) if name > after => after = name,
                Some(_) => break,
                None => return Ok(rows),
            }
        }
        Err(Error::BadAnswer("its list has no end".into()))
    }
}
