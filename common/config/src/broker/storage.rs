//! Storage classes: named sets of flush mode and retention.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::BrokerConfig;
use crate::load::{self, Applied};
use crate::properties::Entry;
use crate::report::{Report, excerpt};
use crate::table::Key;
use crate::value::{self, HOUR, MIB, Parsed, TIB, words};

/// Including `default`.
pub const MAX_STORAGE_CLASSES: usize = 16;

pub(super) const DEFAULT_FORCIBLY_RATIO: u32 = 85;
pub(super) const CLASS_PREFIX: &str = "storageClass.";
pub(super) const DISK_BYTES: RangeInclusive<u64> = MIB..=(1 << 20) * TIB;

words! {
    /// What an acknowledgement waits for.
    FlushDiskType {
        /// The write has reached the kernel.
        Async = "ASYNC_FLUSH",
        /// The write has been synced.
        Sync = "SYNC_FLUSH",
    }
}

/// The hours of the local day in which expired segments are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeleteWhen {
    hour_bits: u32,
}

impl DeleteWhen {
    pub const ANY_HOUR: Self = Self { hour_bits: (1 << 24) - 1 };
    pub(super) const AT_FOUR: Self = Self { hour_bits: 1 << 4 };

    pub fn contains(&self, hour: u8) -> bool {
        hour < 24 && self.hour_bits >> hour & 1 == 1
    }
}

impl FromStr for DeleteWhen {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        if text == "*" {
            return Ok(Self::ANY_HOUR);
        }
        let hours = value::list(text, &[';', ','], |hour| value::number(hour, 0..=23u32))
            .map_err(|_| "expected hours from 00 to 23, such as 04 or 04;16, or * for any hour")?;
        let hour_bits = hours.iter().fold(0, |bits, hour| bits | 1 << hour);
        Ok(Self { hour_bits })
    }
}

impl fmt::Display for DeleteWhen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ANY_HOUR {
            return f.write_str("*");
        }
        let hours = (0..24).filter(|&hour| self.contains(hour));
        f.write_str(&value::show_list(hours.map(|h| format!("{h:02}")), ";"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageClass {
    /// 1 to 32 letters, digits, `-` and `_`.
    pub name: String,
    pub flush_disk_type: FlushDiskType,
    pub file_reserved_time: Duration,
    pub delete_when: DeleteWhen,
    pub max_bytes: Option<u64>,
    /// Topic names, in which `*` stands for any run of characters.
    pub topics: Vec<String>,
}

pub(crate) static CLASS_KEYS: [Key<StorageClass, StorageClass>; 5] = [
    Key::new(
        "flushDiskType",
        "`ASYNC_FLUSH` or `SYNC_FLUSH`.",
        |class: &mut StorageClass, text| text.parse().map(|mode| class.flush_disk_type = mode),
        |class: &StorageClass| class.flush_disk_type.to_string(),
    )
    .default_note("`flushDiskType`"),
    Key::new(
        "fileReservedTime",
        "How long messages are kept, in hours.",
        |class: &mut StorageClass, text| {
            value::duration(text, HOUR, Duration::ZERO).map(|span| class.file_reserved_time = span)
        },
        |class: &StorageClass| value::show_duration(class.file_reserved_time, HOUR),
    )
    .default_note("`fileReservedTime`"),
    Key::new(
        "deleteWhen",
        "The hours in which expired segments are deleted.",
        |class: &mut StorageClass, text| text.parse().map(|hours| class.delete_when = hours),
        |class: &StorageClass| class.delete_when.to_string(),
    )
    .default_note("`*`"),
    Key::new(
        "maxBytes",
        "Like `maxStoreBytes`, for this class alone.",
        |class: &mut StorageClass, text| {
            value::size(text, DISK_BYTES).map(|bytes| class.max_bytes = Some(bytes))
        },
        |class: &StorageClass| value::show_optional(class.max_bytes.map(value::show_size)),
    )
    .default_note("`maxStoreBytes`"),
    Key::new(
        "topics",
        "Topic names with commas between; `*` stands for any run of characters.",
        |class: &mut StorageClass, text| {
            value::list(text, &[',', ';'], name_pattern).map(|list| class.topics = list)
        },
        |class: &StorageClass| class.topics.join(","),
    )
    .default_note("none"),
];

impl StorageClass {
    pub(super) fn default_of(config: &BrokerConfig) -> Self {
        Self {
            name: "default".into(),
            flush_disk_type: config.flush_disk_type,
            file_reserved_time: config.file_reserved_time,
            delete_when: config.delete_when,
            max_bytes: config.max_store_bytes,
            topics: Vec::new(),
        }
    }

    pub(super) fn claims(&self, topic: &str) -> bool {
        self.topics.iter().any(|pattern| matches_pattern(pattern, topic))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (String, String)> {
        let name = |key: &str| format!("{CLASS_PREFIX}{}.{key}", self.name);
        CLASS_KEYS.iter().map(move |key| (name(key.name), (key.get)(self)))
    }
}

pub fn name_pattern(text: &str) -> Parsed<String> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b".%|_-*".contains(&b);
    if text.len() > 255 || !text.bytes().all(allowed) {
        let text = excerpt(text);
        return Err(format!(
            "no name can match \"{text}\"; use letters, digits, . % | _ - and * for any run of them"
        ));
    }
    // As a regular expression it would match all, and here it matches next to nothing.
    if text.starts_with(".*") {
        return Err("a pattern is no regular expression; write * in place of .*".into());
    }
    Ok(text.to_owned())
}

/// `*` stands for any run of characters.
pub fn matches_pattern(pattern: &str, topic: &str) -> bool {
    let Some((head, starred)) = pattern.split_once('*') else {
        return pattern == topic;
    };
    let (middle, tail) = starred.rsplit_once('*').unwrap_or(("", starred));
    let between = topic.strip_prefix(head).and_then(|t| t.strip_suffix(tail));
    between.is_some_and(|between| {
        let after = |rest, part| str::split_once(rest, part).map(|(_, after)| after);
        middle.split('*').try_fold(between, after).is_some()
    })
}

/// `default`, then the classes of the `storageClass.` entries in order of first mention.
pub(super) fn classes(
    config: &BrokerConfig,
    entries: &[Entry],
    report: &mut Report,
) -> Vec<StorageClass> {
    let mut classes = vec![StorageClass::default_of(config)];
    for entry in entries {
        if let Err(reason) = apply(&mut classes, entry) {
            load::bad_value(entry, &reason, report);
        }
    }
    classes
}

/// Warns of keys that RocketMQ's defaults give an effect, and ringmq's do not.
pub(super) fn check(config: &BrokerConfig, applied: &Applied, report: &mut Report) {
    let line = applied.line("diskSpaceCleanForciblyRatio");
    // A printed configuration has every key, with its default.
    let is_changed = config.disk_space_clean_forcibly_ratio != DEFAULT_FORCIBLY_RATIO;
    if is_changed && config.clean_file_forcibly_enable.is_none() {
        let text = "diskSpaceCleanForciblyRatio deletes nothing without \
                    cleanFileForciblyEnable=true; it only says when refused sends resume";
        report.warn(line, text.into());
    }
    let is_synced = |class: &StorageClass| class.flush_disk_type == FlushDiskType::Sync;
    if applied.line("flushDiskType").is_some() || !config.storage_classes.iter().all(is_synced) {
        return;
    }
    for key in
        ["flushIntervalCommitLog", "flushCommitLogLeastPages", "flushCommitLogThoroughInterval"]
    {
        if let line @ Some(_) = applied.line(key) {
            report.warn(line, format!("{key} has no effect without flushDiskType=ASYNC_FLUSH"));
        }
    }
}

/// A misspelt key is an error here: no RocketMQ file has these, and the slip could
/// cost a class its sync or its retention.
fn apply(classes: &mut Vec<StorageClass>, entry: &Entry) -> Parsed<()> {
    let rest = entry.key.strip_prefix(CLASS_PREFIX).unwrap_or("");
    let (name, setting) = rest.rsplit_once('.').unwrap_or((rest, ""));
    let Some(key) = CLASS_KEYS.iter().find(|key| key.name == setting) else {
        let known = value::show_list(CLASS_KEYS.iter().map(|key| key.name), ", ");
        return Err(format!("expected {CLASS_PREFIX}NAME.KEY, where KEY is one of {known}"));
    };
    let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
    if !(1..=32).contains(&name.len()) || !name.bytes().all(plain) {
        return Err("a class name is 1 to 32 letters, digits, - and _".into());
    }
    let same = |class: &StorageClass| class.name.eq_ignore_ascii_case(name);
    let index = match classes.iter().position(same) {
        Some(0) => return Err("the class default is set by the top-level keys".into()),
        Some(index) if classes[index].name == name => index,
        Some(index) => return Err(format!("the class is spelt {} above", classes[index].name)),
        None if classes.len() == MAX_STORAGE_CLASSES => {
            return Err(format!(
                "there can be at most {MAX_STORAGE_CLASSES} classes, default included"
            ));
        }
        None => {
            classes.push(StorageClass {
                name: name.to_owned(),
                delete_when: DeleteWhen::ANY_HOUR,
                ..classes[0].clone()
            });
            classes.len() - 1
        }
    };
    match load::without_comment(&entry.value) {
        "" => Ok(()),
        text => (key.set)(&mut classes[index], text),
    }
}

#[cfg(test)]
mod tests {
    use super::matches_pattern;

    #[test]
    fn patterns() {
        for (pattern, topic, expected) in [
            ("orders", "orders", true),
            ("orders", "orders2", false),
            ("*", "x", true),
            ("log-*", "log-", true),
            ("log-*", "blog-a", false),
            ("*-eu", "pay-eu", true),
            ("a*a", "a", false),
            ("a*b*c*d", "a-c-b-c-d", true),
            ("a*b*c*d", "a-c-b-d", false),
            ("**x**", "axb", true),
        ] {
            assert_eq!(matches_pattern(pattern, topic), expected, "{pattern} on {topic}");
        }
    }
}
