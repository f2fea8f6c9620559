//! A topic's retention as people type it and read it, and what a change of it deletes.

use ringmq_cluster::TopicSettings;
use ringmq_cluster::retention::*;
use ringmq_config::parse;
use ringmq_records::Excerpt;
use ringmq_remoting::body::MessageQueue;

use crate::humanize::{count, exact_span, grouped, size};
use crate::nodes::{Node, if_supported};
use crate::{Admin, Error, Plan, Result, time};

/// The value of `retention.ms` for `7d`, `forever` or `default`. It is empty for the last.
pub(crate) fn parse_time(text: &str) -> Result<String> {
    let millis = match text.trim().to_ascii_lowercase().as_str() {
        "default" => return Ok(String::new()),
        "forever" | "-1" => return Ok("-1".into()),
        "0" => Some(0),
        // A bare number could be of any unit.
        bare if bare.ends_with(|c: char| c.is_ascii_digit()) => None,
        span => parse::duration(span).ok().map(|it| it.as_millis()),
    };
    millis.map(|it| it.to_string()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} is not a retention; write a time in d, h, m, s or ms, such as 7d, or forever, or default for the storage class's",
            Excerpt::of(text)
        ))
    })
}

/// The value of `retention.bytes` for `10GiB` or `none`. It is empty for the last.
pub(crate) fn parse_bytes(text: &str) -> Result<String> {
    let bytes = match text.trim().to_ascii_lowercase().as_str() {
        "none" | "-1" => return Ok(String::new()),
        size => size.parse().ok().or_else(|| parse::size(size).ok()),
    };
    bytes.map(|it| it.to_string()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} is not a size; write a whole number of KiB, MiB or GiB up to 1TiB, any number of bytes, or none",
            Excerpt::of(text)
        ))
    })
}

/// The age in milliseconds and the size of a queue past which messages are deleted. `u64::MAX` is
/// no limit.
fn limits(retention: &TopicRetention, class_millis: u64) -> (u64, u64) {
    let millis = match retention.time {
        RetentionTime::OfClass => class_millis,
        RetentionTime::For(time) => time.as_millis() as u64,
        RetentionTime::Forever => u64::MAX,
    };
    if retention.deletes { (millis, retention.bytes.unwrap_or(u64::MAX)) } else { NO_LIMITS }
}

const NO_LIMITS: (u64, u64) = (u64::MAX, u64::MAX);

/// What a topic keeps, as words that can follow "keeps".
pub(crate) fn describe(retention: &TopicRetention, class_millis: u64) -> String {
    let (millis, bytes) = limits(retention, class_millis);
    let mut words = String::from(match retention.compacts {
        true => "the latest message of each key",
        false => "messages",
    });
    let waits = retention.until_consumed && (millis, bytes) != NO_LIMITS;
    match millis {
        0 if waits => return words + " until every group has consumed them",
        u64::MAX => words += " for ever",
        _ => words += &format!(" for {}", exact_span(millis)),
    }
    if retention.deletes && retention.time == RetentionTime::OfClass {
        words += " (the storage class's time)";
    }
    if bytes != u64::MAX {
        words += &format!(", up to {} in each queue", size(bytes));
    }
    if waits {
        words += ", and always until every group has consumed them";
    }
    words
}

/// Names the attributes of retention that the topic's others leave without effect.
pub(crate) fn caution_without_effect(plan: &mut Plan, topic: &TopicSettings) {
    let retention = TopicRetention::of(&topic.attributes);
    let mut caution = |holds: bool, names: &[&str], why: &str| {
        for name in names.iter().filter(|it| holds && topic.attributes.contains_key(**it)) {
            plan.caution(format!("{name} has no effect on {} while {why}", topic.name));
        }
    };
    let of_deletion = [RETENTION_MS, RETENTION_BYTES, UNTIL_CONSUMED];
    caution(!retention.deletes, &of_deletion, "its cleanup.policy lacks delete");
    let of_compaction = [MIN_COMPACTION_LAG, MAX_COMPACTION_LAG, DELETE_RETENTION, MIN_DIRTY_RATIO];
    caution(!retention.compacts, &of_compaction, "its cleanup.policy lacks compact");
    let keeps_all = retention.deletes && limits(&retention, 0) == NO_LIMITS;
    caution(keeps_all, &[UNTIL_CONSUMED], "no time or size limits it");
}

impl Admin {
    /// Makes the plan ask first if the topic has messages on `node` that it will keep less long.
    pub(crate) async fn count_expired(
        &self,
        plan: &mut Plan,
        node: &Node,
        current: &TopicSettings,
        wanted: &TopicSettings,
    ) -> Result<()> {
        let [old, new] = [current, wanted].map(|it| TopicRetention::of(&it.attributes));
        let (topic, broker, on) = (&wanted.name, self.broker(node).await?, &node.name);
        let storage = if_supported(broker.topic_storage(topic, new.bytes.is_some()).await)?;
        let Some(storage) = storage.filter(|it| it.messages() > 0) else { return Ok(()) };
        if new.compacts && !old.compacts {
            plan.asks_first = true;
            plan.caution(format!(
                "compaction will delete all but the latest message of each key in {topic}, and sends without a key will be refused"
            ));
        }
        let class_millis = storage.class_retention_millis;
        let (before, (millis, bytes)) = (limits(&old, class_millis), limits(&new, class_millis));
        let stops_waiting =
            old.until_consumed && !new.until_consumed && (millis, bytes) != NO_LIMITS;
        if millis >= before.0 && bytes >= before.1 && !stops_waiting {
            return Ok(());
        }
        let oldest_kept = time::now().saturating_sub_unsigned(millis);
        let mut expired = 0;
        for (queue_id, held) in (0..current.queue_count() as i32).zip(&storage.queues) {
            let (messages, held_bytes) = (held.messages(), storage.bytes_of(held));
            let excess = u128::from(held_bytes.saturating_sub(bytes));
            let by_size = (excess * u128::from(messages) / u128::from(held_bytes.max(1))) as u64;
            let queue = MessageQueue { broker_name: on.clone(), queue_id, topic: topic.clone() };
            let first_kept = match messages > 0 && oldest_kept > 0 {
                true => broker.search_offset(&queue, oldest_kept).await?,
                false => 0,
            };
            expired += by_size.max(first_kept.saturating_sub(held.offsets.start)).min(messages);
        }
        plan.asks_first = true;
        plan.count("expired", expired);
        plan.caution(format!(
            "{topic} on {on} will keep {}; that deletes about {} of its {} now{}",
            describe(&new, class_millis),
            grouped(expired),
            count(storage.messages(), "message"),
            if new.until_consumed { ", or once they are consumed" } else { "" }
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_reads_well() {
        for (attributes, words) in [
            ("", "messages for 3d (the storage class's time)"),
            ("retention.ms=-1 retention.until.consumed=true", "messages for ever"),
            (
                "retention.ms=-1 retention.bytes=2048",
                "messages for ever, up to 2.0 KiB in each queue",
            ),
            (
                "retention.ms=0 retention.until.consumed=true",
                "messages until every group has consumed them",
            ),
            (
                "retention.ms=5400000 retention.until.consumed=true",
                "messages for 1h 30m, and always until every group has consumed them",
            ),
            ("cleanup.policy=COMPACTION retention.ms=5", "the latest message of each key for ever"),
            (
                "cleanup.policy=compact,delete retention.ms=5",
                "the latest message of each key for 5ms",
            ),
        ] {
            let mut retention = TopicRetention::default();
            for (name, value) in attributes.split(' ').filter_map(|it| it.split_once('=')) {
                retention.set(name, value).unwrap();
            }
            assert_eq!(describe(&retention, 259_200_000), words);
        }
    }
}
