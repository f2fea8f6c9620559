//! A message's properties: `name 0x01 value 0x02`, repeated, with no escaping.
//!
//! The last `0x02` is optional. As in RocketMQ, a pair that lacks its name or its value is
//! ignored, and of two with one name the last counts.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use crate::{find, hex};

pub const NAME_END: u8 = 1;
pub const VALUE_END: u8 = 2;

pub const CHECK_IMMUNITY_TIME_IN_SECONDS: &[u8] = b"CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const CLUSTER: &[u8] = b"CLUSTER";
pub const DELAY: &[u8] = b"DELAY";
pub const FIRST_POP_TIME: &[u8] = b"1ST_POP_TIME";
pub const INNER_NUM: &[u8] = b"INNER_NUM";
/// The keys to look a message up by, separated by spaces.
pub const KEYS: &[u8] = b"KEYS";
pub const MSG_REGION: &[u8] = b"MSG_REGION";
pub const ORIGIN_MESSAGE_ID: &[u8] = b"ORIGIN_MESSAGE_ID";
pub const PGROUP: &[u8] = b"PGROUP";
pub const POP_CK: &[u8] = b"POP_CK";
pub const PRIORITY: &[u8] = b"_SYS_MSG_PRIORITY_";
pub const PUSH_REPLY_TIME: &[u8] = b"PUSH_REPLY_TIME";
pub const REAL_QID: &[u8] = b"REAL_QID";
pub const REAL_TOPIC: &[u8] = b"REAL_TOPIC";
pub const RECONSUME_TIME: &[u8] = b"RECONSUME_TIME";
pub const REPLY_TO_CLIENT: &[u8] = b"REPLY_TO_CLIENT";
pub const RETRY_TOPIC: &[u8] = b"RETRY_TOPIC";
pub const SHARDING_KEY: &[u8] = b"__SHARDINGKEY";
pub const TAGS: &[u8] = b"TAGS";
pub const TIMER_DELAY_MS: &[u8] = b"TIMER_DELAY_MS";
pub const TIMER_DELAY_SEC: &[u8] = b"TIMER_DELAY_SEC";
pub const TIMER_DELIVER_MS: &[u8] = b"TIMER_DELIVER_MS";
pub const TIMER_DEL_UNIQKEY: &[u8] = b"TIMER_DEL_UNIQKEY";
pub const TIMER_OUT_MS: &[u8] = b"TIMER_OUT_MS";
pub const TRACE_ON: &[u8] = b"TRACE_ON";
pub const TRANSACTION_CHECK_TIMES: &[u8] = b"TRANSACTION_CHECK_TIMES";
pub const TRANSACTION_ID: &[u8] = b"__transactionId__";
pub const TRAN_MSG: &[u8] = b"TRAN_MSG";
/// The message id that users see.
pub const UNIQ_KEY: &[u8] = b"UNIQ_KEY";
pub const WAIT: &[u8] = b"WAIT";

/// Names and values, in the order stored.
#[inline]
pub fn iter(properties: &[u8]) -> Iter<'_> {
    Iter { text: properties, at: 0 }
}

#[derive(Clone, Debug)]
pub struct Iter<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let text = self.text;
        loop {
            let start = self.at;
            let name_end = find::either(text, start, NAME_END, VALUE_END)?;
            let end = find::either(text, start, VALUE_END, VALUE_END).unwrap_or(text.len());
            self.at = end + 1;
            if start < name_end && name_end + 1 < end {
                return Some((&text[start..name_end], &text[name_end + 1..end]));
            }
        }
    }
}

#[inline]
pub fn get<'a>(properties: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    iter(properties).filter(|(found, _)| *found == name).last().map(|(_, value)| value)
}

pub fn number(properties: &[u8], name: &[u8]) -> Option<i64> {
    str::from_utf8(get(properties, name)?).ok()?.parse().ok()
}

/// A copy with all but these names, ready for [`push`].
pub fn without(properties: &[u8], names: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::with_capacity(properties.len() + 64);
    let kept = iter(properties).filter(|(name, _)| !names.contains(name));
    kept.for_each(|(name, value)| push(&mut out, name, value));
    out
}

/// Appends one pair. Both parts must pass [`is_storable`].
#[inline]
pub fn push(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.push(NAME_END);
    out.extend_from_slice(value);
    out.push(VALUE_END);
}

/// Whether `text` can be a name or a value: the format has no way to hold its own separators.
pub fn is_storable(text: &[u8]) -> bool {
    !text.is_empty() && memchr::memchr2(NAME_END, VALUE_END, text).is_none()
}

/// Java's `String.hashCode` of a tag, by which pulls are filtered. No tag hashes to 0.
#[inline]
pub fn tag_hash(tag: &[u8]) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if tag.is_ascii() {
        tag.iter().map(|&byte| byte.into()).fold(0, step)
    } else {
        String::from_utf8_lossy(tag).encode_utf16().fold(0, step)
    }
}

pub const UNIQUE_KEY_BYTES: usize = 32;

/// A new value for [`UNIQ_KEY`], in hexadecimal.
///
/// Java's tools read bytes 10 to 13 of an id as the time since the month began, and search from
/// then. They are zero here, so a search covers the whole month.
pub fn new_unique_key() -> [u8; UNIQUE_KEY_BYTES] {
    thread_local! {
        static NEXT: Cell<u128> = {
            let random = |half: u8| u128::from(RandomState::new().hash_one(half));
            Cell::new((random(0) << 64 | random(1)) >> 32)
        };
    }
    let serial = NEXT.replace(NEXT.get() + 1);
    let id = (serial >> 16) << 48 | serial & 0xFFFF;
    let mut key = [0; UNIQUE_KEY_BYTES];
    key.copy_from_slice(id.to_be_bytes().map(hex::digits).as_flattened());
    key
}

/// What a store indexes a message by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexTerms<'a> {
    pub tags: Option<&'a [u8]>,
    pub keys: Option<&'a [u8]>,
    pub unique_key: Option<&'a [u8]>,
}

impl<'a> IndexTerms<'a> {
    #[inline(always)]
    pub fn of(properties: &'a [u8]) -> Self {
        let mut terms = Self::default();
        for (name, value) in iter(properties) {
            match name {
                TAGS => terms.tags = Some(value),
                KEYS => terms.keys = Some(value),
                UNIQ_KEY => terms.unique_key = Some(value),
                _ => {}
            }
        }
        terms
    }

    #[inline]
    pub fn tag_hash(&self) -> i32 {
        self.tags.map_or(0, tag_hash)
    }

    pub fn each_key(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.unwrap_or_default().split(|&byte| byte == b' ').filter(|key| !key.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn broken_pairs_are_skipped_and_the_last_duplicate_wins() {
        let text = b"A\x011\x02\x02junk\x02\x01v\x02EMPTY\x01\x02B\x01x\x01y\x02A\x012";
        let pairs: Vec<_> = iter(text).collect();
        assert_eq!(pairs, [(&b"A"[..], &b"1"[..]), (b"B", b"x\x01y"), (b"A", b"2")]);
        assert_eq!(get(text, b"A"), Some(&b"2"[..]));
        assert_eq!(get(text, b"EMPTY"), None);
    }

    #[test]
    fn tags_hash_as_in_java() {
        assert_eq!(tag_hash(b""), 0);
        assert_eq!(tag_hash(b"TagA"), 2_598_919);
        assert_eq!(tag_hash(b"polygenelubricants"), i32::MIN);
        assert_eq!(tag_hash("订单".as_bytes()), 0x8BA2 * 31 + 0x5355);
        assert_eq!(tag_hash("😀".as_bytes()), 0xD83D * 31 + 0xDE00);
    }

    #[test]
    fn index_terms_split_keys_at_spaces() {
        let terms = IndexTerms::of(b"KEYS\x01a  b\x02TAGS\x01TagA\x02UNIQ_KEY\x01AB");
        assert_eq!(terms.each_key().collect::<Vec<_>>(), [b"a", b"b"]);
        assert_eq!((terms.tag_hash(), terms.unique_key), (2_598_919, Some(&b"AB"[..])));
    }

    #[test]
    fn unique_keys_differ_across_threads_and_past_the_short_counter() {
        let make = || (0..70_000).map(|_| new_unique_key()).collect::<Vec<_>>();
        let elsewhere = std::thread::spawn(make).join().unwrap();
        let keys: HashSet<_> = make().into_iter().chain(elsewhere).collect();
        assert_eq!(keys.len(), 140_000);
        assert!(keys.iter().all(|key| key[20..28] == *b"00000000"));
    }
}
