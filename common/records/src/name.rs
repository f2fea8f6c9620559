//! Topic and group names: which are legal, and which are special.

use crate::Excerpt;
use crate::limits::{MAX_GROUP_BYTES, MAX_TOPIC_BYTES};

/// The topic whose route producers borrow, and whose settings a topic inherits, on auto-creation.
pub const AUTO_CREATE_TOPIC: &str = "TBW102";
/// Where half messages go that have run out of checks.
pub const UNANSWERED_TRANSACTIONS_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// Where RocketMQ keeps half messages, and the group whose offset says how far it has checked them.
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const HALF_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// Where RocketMQ keeps delayed messages, in a queue for each level.
pub const DELAY_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// The group as which RocketMQ reads what it has noted about pops.
pub const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DLQ_PREFIX: &str = "%DLQ%";
/// A broker creates a group with this prefix whatever its settings.
const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// The group whose offsets say how far dead letters have been resent.
pub const RESEND_GROUP: &str = "CID_RMQ_SYS_DLQ_RESEND";
const UNDO_GROUP_PREFIX: &str = "CID_RMQ_SYS_UNDO_";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {kind} name is empty")]
    Empty { kind: &'static str },
    #[error("the {kind} name {name} has {len} bytes; use at most {max}")]
    TooLong { kind: &'static str, name: Excerpt, len: usize, max: usize },
    #[error("the {kind} name {name} has an illegal character; use only a-z A-Z 0-9 _ - % |")]
    IllegalCharacter { kind: &'static str, name: Excerpt },
}

/// A group's retry and dead-letter topics may be as long as the group's name needs.
#[inline]
pub fn check_topic(topic: &str) -> Result<(), NameError> {
    let max = match topic.strip_prefix(RETRY_PREFIX).or_else(|| topic.strip_prefix(DLQ_PREFIX)) {
        Some(group) => topic.len() - group.len() + MAX_GROUP_BYTES,
        None => MAX_TOPIC_BYTES,
    };
    check("topic", topic, max)
}

pub fn check_group(group: &str) -> Result<(), NameError> {
    check("group", group, MAX_GROUP_BYTES)
}

#[inline]
fn check(kind: &'static str, name: &str, max: usize) -> Result<(), NameError> {
    let legal =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'|');
    if name.is_empty() {
        Err(NameError::Empty { kind })
    } else if name.len() > max {
        Err(NameError::TooLong { kind, name: Excerpt::of(name), len: name.len(), max })
    } else if !name.bytes().all(legal) {
        Err(NameError::IllegalCharacter { kind, name: Excerpt::of(name) })
    } else {
        Ok(())
    }
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

/// What a group pops beside `topic`. No client can send to it, since no legal name has a `+`.
pub fn pop_retry_topic(group: &str, topic: &str) -> String {
    format!("{RETRY_PREFIX}{group}+{topic}")
}

/// The topic that [`pop_retry_topic`] made this name from.
pub fn popped_beside(topic: &str) -> Option<&str> {
    topic.split_once('+').map(|(_, topic)| topic)
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

pub fn dlq_topic(group: &str) -> String {
    format!("{DLQ_PREFIX}{group}")
}

pub fn is_retry_topic(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX)
}

pub fn is_dlq_topic(topic: &str) -> bool {
    topic.starts_with(DLQ_PREFIX)
}

/// The groups that tools use, which exist whatever the settings.
pub fn is_system_group(group: &str) -> bool {
    group == TOOLS_GROUP || group.starts_with(SYSTEM_GROUP_PREFIX)
}

/// The system groups, and the ones that RocketMQ makes for itself.
pub fn is_internal_group(group: &str) -> bool {
    is_system_group(group)
        || matches!(group, "CID_ONSAPI_PERMISSION" | "CID_ONSAPI_OWNER" | "CID_ONSAPI_PULL")
        || group == "CID_ONS-HTTP-PROXY"
        || matches!(group, "FILTERSRV_CONSUMER" | "SELF_TEST_C_GROUP" | "SCHEDULE_CONSUMER")
}

/// A mirror's own groups have this in their names.
pub const MIRROR_MARK: &str = "ringmq-mirror-";

/// The group that keeps the offsets that `group` had before its last rewind.
pub fn undo_group(group: &str) -> String {
    let mut name = format!("{UNDO_GROUP_PREFIX}{group}");
    if name.len() > MAX_GROUP_BYTES {
        let digest = format!("{:08x}", crate::record::body_crc(group.as_bytes()));
        name = name.chars().take(MAX_GROUP_BYTES - digest.len()).chain(digest.chars()).collect();
    }
    name
}

pub fn is_undo_group(group: &str) -> bool {
    group.starts_with(UNDO_GROUP_PREFIX)
}

/// The group that [`undo_group`] made this name from, unless that had to shorten it.
pub fn undone_group(group: &str) -> Option<&str> {
    group.strip_prefix(UNDO_GROUP_PREFIX)
}

/// The group whose retry topic this is, for pulling or for popping.
#[inline]
pub fn retrying_group(topic: &str) -> Option<&str> {
    let rest = topic.strip_prefix(RETRY_PREFIX)?;
    Some(rest.split_once('+').map_or(rest, |(group, _)| group))
}

/// The client namespace of a topic or a group: `shop` for `shop%Orders` and `%DLQ%shop%billing`.
pub fn namespace(name: &str) -> Option<&str> {
    let own = retrying_group(name).or(name.strip_prefix(DLQ_PREFIX)).unwrap_or(name);
    let own = undone_group(own).unwrap_or(own);
    own.split_once('%').map(|(namespace, _)| namespace).filter(|it| !it.is_empty())
}

/// Whether only the broker itself may write to this topic.
#[inline]
pub fn refuses_sends(topic: &str) -> bool {
    matches!(
        topic,
        DELAY_TOPIC
            | HALF_TOPIC
            | "RMQ_SYS_TRANS_OP_HALF_TOPIC"
            | UNANSWERED_TRANSACTIONS_TOPIC
            | "SELF_TEST_TOPIC"
            | "OFFSET_MOVED_EVENT"
    )
}

/// Whether RocketMQ keeps this name for itself, so that no request may create or delete it.
pub fn is_system_topic(topic: &str) -> bool {
    refuses_sends(topic)
        || topic.starts_with("rmq_sys_")
        || matches!(
            topic,
            AUTO_CREATE_TOPIC | "BenchmarkTest" | "RMQ_SYS_TRACE_TOPIC" | "CHECKPOINT_TOPIC"
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_to_their_alphabet_and_length() {
        assert_eq!(check_topic("ns%Orders_v-2|eu"), Ok(()));
        assert_eq!(check_topic(&"t".repeat(127)), Ok(()));
        for bad in ["", "../etc", "a b", "a.b", "订单", &"t".repeat(128)] {
            assert!(check_topic(bad).is_err(), "{bad:?}");
        }
        assert!(check_group(&"g".repeat(256)).is_err());
    }

    #[test]
    fn every_legal_group_has_legal_retry_and_dead_letter_topics() {
        let group = "g".repeat(MAX_GROUP_BYTES);
        assert_eq!(check_group(&group), Ok(()));
        assert_eq!(check_topic(&retry_topic(&group)), Ok(()));
        assert_eq!(check_topic(&dlq_topic(&group)), Ok(()));
        assert_eq!(check_group(&undo_group(&group)), Ok(()));
        assert_ne!(undo_group(&group), undo_group(&group[1..]));
        assert!(check_topic(&(retry_topic(&group) + "g")).is_err());
    }

    #[test]
    fn an_error_escapes_the_name() {
        let error = check_topic("a\n\u{1b}[2J").unwrap_err().to_string();
        assert!(error.contains(r#""a\n\u{1b}[2J""#), "{error}");
    }
}
