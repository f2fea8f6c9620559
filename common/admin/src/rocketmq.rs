//! What a broker of Apache RocketMQ says about itself, in the form of ringmq's stats.

use std::collections::BTreeMap;

use ringmq_client::{Broker, Error, Groups, Result};
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, MessageQueue};
use ringmq_remoting::code::request::{GET_ALL_CONSUMER_OFFSET, GET_BROKER_CONFIG};
use ringmq_remoting::code::response::TOPIC_NOT_EXIST;
use serde::Deserialize;

async fn setting(broker: &Broker, key: &str) -> Result<String> {
    let settings = broker.call(Command::request(GET_BROKER_CONFIG)).await?.body;
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim().to_owned());
    let found = String::from_utf8_lossy(&settings).lines().find_map(value);
    found.ok_or_else(|| Error::BadAnswer(format!("its settings have no {key}")))
}

pub(crate) async fn permission(broker: &Broker) -> Result<u32> {
    let permission = setting(broker, "brokerPermission").await?.parse();
    permission.map_err(|_| Error::BadAnswer("its brokerPermission is no number".into()))
}

fn queue(topic: &str, queue_id: i32) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: String::new(), queue_id }
}

/// The unread messages by group, and then by topic. RocketMQ's own counts include those that
/// have expired, and leave out a topic to which no present member subscribes.
pub(crate) async fn backlogs(
    broker: &Broker,
    which: Groups<'_>,
) -> Result<BTreeMap<String, BTreeMap<String, u64>>> {
    #[derive(Deserialize)]
    struct Offsets {
        /// The committed offsets by `topic@group`, and then by queue.
        #[serde(default, rename = "offsetTable")]
        table: BTreeMap<String, BTreeMap<i32, i64>>,
    }
    let answer = broker.call(Command::request(GET_ALL_CONSUMER_OFFSET)).await?;
    let (mut all, mut by_topic) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::new());
    for (key, offsets) in body::decode::<Offsets>(&answer.body)?.table {
        let (topic, group) = key.split_once('@').unwrap_or_default();
        let is_wanted = match which {
            Groups::All => true,
            Groups::Named(wanted) => wanted == group,
            Groups::Reading(wanted) => wanted == topic,
        };
        if !is_wanted {
            continue;
        }
        if !by_topic.contains_key(topic) {
            let stats = match broker.topic_stats_table(topic).await {
                Err(error) if error.code() == Some(TOPIC_NOT_EXIST) => continue,
                stats => stats?,
            };
            by_topic.insert(topic.to_owned(), stats.offset_table.0);
        }
        let unread = by_topic[topic].iter().map(|(queue, held)| {
            let committed = offsets.get(&queue.queue_id).map_or(0, |&it| it.max(0) as u64);
            held.max_offset.saturating_sub(committed.max(held.min_offset))
        });
        all.entry(group.to_owned()).or_default().insert(topic.to_owned(), unread.sum());
    }
    Ok(all)
}

/// What a broker still holds outside its queues, and where its log ends.
pub(crate) struct Pending {
    /// Receipts of pops count among the timers.
    pub timers: u64,
    pub open_transactions: u64,
    pub log_end: u64,
}

pub(crate) async fn pending(broker: &Broker) -> Result<Pending> {
    let stats = broker.runtime_info().await?;
    let number =
        |key: &str| stats.get(key).and_then(|it| it.split(',').next()?.parse::<u64>().ok());
    let mut timers = ["timerCongestNum", "timerOffsetBehind"].into_iter().filter_map(number).sum();
    for level in 1..=setting(broker, "messageDelayLevel").await?.split(' ').count() as i32 {
        // RocketMQ 4 lists a level only once it has delivered from it.
        let delivered = number(&format!("scheduleMessageOffset_{level}")).unwrap_or(0);
        let stored = broker.max_offset(&queue(name::DELAY_TOPIC, level - 1)).await?;
        timers += stored.saturating_sub(delivered);
    }
    let halves = queue(name::HALF_TOPIC, 0);
    let mut open_transactions = broker.max_offset(&halves).await?;
    if open_transactions > 0 {
        // Those that are decided count too, until its next check passes them.
        let checked = broker.consumer_offset(name::HALF_GROUP, &halves).await?;
        open_transactions = open_transactions.saturating_sub(checked.unwrap_or(0));
    }
    let log_end = number("commitLogMaxOffset");
    let log_end = log_end.ok_or(Error::BadAnswer("it has no commitLogMaxOffset".into()))?;
    Ok(Pending { timers, open_transactions, log_end })
}
