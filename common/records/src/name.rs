//! Topic and group names: which are legal, and which are special.

use std::borrow::Cow;

use crate::Excerpt;
use crate::limits::{MAX_ALIAS_BYTES, MAX_GROUP_BYTES, MAX_TOPIC_BYTES};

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
    #[error("the {kind} name {name} has an illegal character; use {legal}")]
    IllegalCharacter { kind: &'static str, name: Excerpt, legal: &'static str },
    #[error("a {kind} cannot be named . or ..; choose another name")]
    OnlyDots { kind: &'static str },
}

/// Whether RocketMQ's clients accept this byte in a name.
#[inline]
fn is_portable(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'|')
}

/// What follows the prefix in the name of a group's retry or dead-letter topic.
#[inline]
fn after_group_prefix(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX).or_else(|| topic.strip_prefix(DLQ_PREFIX))
}

/// A group's retry and dead-letter topics may be as long as the group's name needs.
#[inline]
pub fn check_topic(topic: &str) -> Result<(), NameError> {
    let max = match after_group_prefix(topic) {
        Some(group) => topic.len() - group.len() + MAX_GROUP_BYTES,
        None => MAX_TOPIC_BYTES,
    };
    let is_legal = topic.bytes().all(|byte| is_portable(byte) || byte == b'.');
    check("topic", topic, max, is_legal, "only a-z A-Z 0-9 . _ - % |")
}

/// Any text, but for the characters that would forge a log line or steer a terminal.
pub fn check_group(group: &str) -> Result<(), NameError> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    check("group", group, MAX_GROUP_BYTES, !group.contains(is_unsafe), "no control characters")
}

/// Whether RocketMQ's clients accept the name. Only such a group has retry and dead-letter topics.
pub fn check_portable_group(group: &str) -> Result<(), NameError> {
    let legal = "only a-z A-Z 0-9 _ - % | for RocketMQ's consumers";
    check("group", group, MAX_GROUP_BYTES, group.bytes().all(is_portable), legal)
}

/// Refuses the retry or dead-letter topic of a group that can have none.
pub fn check_group_topic(topic: &str) -> Result<(), NameError> {
    let group = retrying_group(topic).or(topic.strip_prefix(DLQ_PREFIX));
    group.filter(|it| it.contains('.')).map_or(Ok(()), check_portable_group)
}

#[inline]
fn check(
    kind: &'static str,
    name: &str,
    max: usize,
    is_legal: bool,
    legal: &'static str,
) -> Result<(), NameError> {
    match name {
        "" => Err(NameError::Empty { kind }),
        _ if name.len() > max => {
            Err(NameError::TooLong { kind, name: Excerpt::of(name), len: name.len(), max })
        }
        _ if !is_legal => Err(NameError::IllegalCharacter { kind, name: Excerpt::of(name), legal }),
        // No URL can have these as a part of its path.
        "." | ".." => Err(NameError::OnlyDots { kind }),
        _ => Ok(()),
    }
}

/// Whether the name is legal, short and without dots: the common case, in one pass.
#[inline]
pub fn is_portable_topic(topic: &str) -> bool {
    (1..=MAX_ALIAS_BYTES).contains(&topic.len()) && topic.bytes().all(is_portable)
}

#[inline]
pub fn has_alias(topic: &str) -> bool {
    (topic.len() > MAX_ALIAS_BYTES || topic.contains('.')) && after_group_prefix(topic).is_none()
}

/// The name by which RocketMQ's clients know a topic: its own, if they accept that.
///
/// Routes and stored records have this name, so the rule must never change.
pub fn alias(topic: &str) -> Cow<'_, str> {
    if !has_alias(topic) {
        return topic.into();
    }
    let mut alias = topic.replace('.', "|");
    if alias.len() > MAX_ALIAS_BYTES {
        let digest = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, topic.as_bytes());
        alias = shortened(alias, MAX_ALIAS_BYTES, &format!("|{digest:016x}"));
    }
    alias.into()
}

/// False for nearly every name that is no other topic's [`alias`].
#[inline]
pub fn may_be_alias(name: &str) -> bool {
    name.contains('|')
}

/// The start of `name`, and then `end`, in at most `max` bytes.
fn shortened(mut name: String, max: usize, end: &str) -> String {
    let kept = (0..=max - end.len()).rfind(|&at| name.is_char_boundary(at));
    name.truncate(kept.unwrap_or(0));
    name + end
}

/// The group's name within a topic's. Only a [portable](check_portable_group) one stays as it is.
/// Any other gets a dot, so that it names no topic that exists.
fn in_topic(group: &str) -> String {
    group.bytes().map(|byte| if is_portable(byte) { char::from(byte) } else { '.' }).collect()
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{}", in_topic(group))
}

/// What a group pops beside `topic`. No client can send to it, since no legal name has a `+`.
pub fn pop_retry_topic(group: &str, topic: &str) -> String {
    format!("{RETRY_PREFIX}{}+{}", in_topic(group), alias(topic))
}

/// The [`alias`] of the topic that [`pop_retry_topic`] made this name from.
pub fn popped_beside(topic: &str) -> Option<&str> {
    topic.split_once('+').map(|(_, topic)| topic)
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

pub fn dlq_topic(group: &str) -> String {
    format!("{DLQ_PREFIX}{}", in_topic(group))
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
        name = shortened(name, MAX_GROUP_BYTES, &digest);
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
        assert_eq!(check_topic(&".".repeat(249)), Ok(()));
        for bad in ["", ".", "..", "../etc", "a b", "a+b", "订单", &"t".repeat(250)] {
            assert!(check_topic(bad).is_err(), "{bad:?}");
        }
        assert_eq!(check_group("shop.eu: 订单/a+b"), Ok(()));
        for bad in ["", "..", "a\nb", "\u{9b}", "\u{202e}", &"g".repeat(256)] {
            assert!(check_group(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn every_legal_topic_has_a_portable_alias() {
        assert_eq!(alias("shop%orders.eu"), "shop%orders|eu");
        for own in ["Orders", "a|b", &"t".repeat(127), &retry_topic(&"g".repeat(255))] {
            assert!(matches!(alias(own), Cow::Borrowed(same) if same == own));
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut topics = std::collections::HashMap::new();
        for len in (3..=MAX_TOPIC_BYTES).cycle().take(5000) {
            let letter = |at| if at + 20 < len { 't' } else { ['a', '.'][random.usize(..2)] };
            let topic = String::from_iter((0..len).map(letter));
            let alias = alias(&topic).into_owned();
            assert!(is_portable_topic(&alias) && (alias == topic || may_be_alias(&alias)));
            assert_eq!(*topics.entry(alias).or_insert(topic.clone()), topic);
        }
    }

    #[test]
    fn a_wide_group_names_no_other_groups_topics() {
        for group in ["a+b", "a.b", "a b", &"单".repeat(85)] {
            for topic in [retry_topic(group), dlq_topic(group)] {
                assert!(check_topic(&topic).is_ok() && check_group_topic(&topic).is_err());
                assert!(alias(&topic) == topic && popped_beside(&topic).is_none());
            }
            assert_eq!(check_group(&undo_group(group)), Ok(()));
        }
        assert_eq!(check_group_topic(&pop_retry_topic("g", "a.b")), Ok(()));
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
