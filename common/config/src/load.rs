//! Applies a file to a draft, giving each key the treatment that its table names.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::properties::{self, Entry};
use crate::report::{Report, excerpt};
use crate::table::{Class, Table};
use crate::value::{MIB, Parsed, show_list};

const MAX_FILE_BYTES: u64 = MIB;
/// Several times the number of known keys. Bounds the search for suggestions.
const MAX_ENTRIES: usize = 4096;

/// What the caller needs for the rules that span several keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct Applied {
    lines: HashMap<&'static str, usize>,
    /// Entries under one of the table's open prefixes, in file order.
    pub open: Vec<Entry>,
}

impl Applied {
    /// The line on which the file gave `key` a value.
    pub fn line(&self, key: &str) -> Option<usize> {
        self.lines.get(key).copied()
    }
}

pub(crate) fn apply<C, D>(
    table: &Table<C, D>,
    file: Option<&Path>,
    draft: &mut D,
    report: &mut Report,
) -> Applied {
    let mut applied = Applied::default();
    let Some(file) = file else { return applied };
    let classes: HashMap<_, _> = table.classes().collect();
    let mut ignored = Vec::new();
    let entries = read(file, report);
    for entry in last_of_each_key(entries, table.aliases, report) {
        let line = Some(entry.line);
        let value = without_comment(&entry.value);
        let outcome = match classes.get(entry.key.as_str()) {
            Some(Class::Ignored) => {
                ignored.push(entry.key);
                continue;
            }
            Some(_) if value.is_empty() => Ok(()),
            Some(Class::Used(key)) => {
                let value = if key.free_text { &entry.value } else { value };
                applied.lines.insert(key.name, entry.line);
                decoded(value).and_then(|value| (key.set)(draft, value))
            }
            Some(Class::Refused(key)) => match (key.asks)(value) {
                Ok(true) => Err(key.reason.to_owned()),
                other => other.map(drop),
            },
            Some(Class::Missing { feature, defaults }) => {
                // The value is left out: some of these keys hold passwords.
                if !defaults.split('|').any(|d| d.eq_ignore_ascii_case(value)) {
                    let key = &entry.key;
                    report.warn(line, format!("{key} has no effect: ringmq lacks {feature}"));
                }
                Ok(())
            }
            None if table.open_prefixes.iter().any(|p| entry.key.starts_with(p)) => {
                applied.open.push(entry);
                continue;
            }
            None => {
                unknown(&entry, table.classes().map(|(name, _)| name), report);
                Ok(())
            }
        };
        match (outcome, classes.get(entry.key.as_str())) {
            (Ok(()), _) => {}
            (Err(reason), Some(Class::Used(key))) if key.secret || has_login(&entry.value) => {
                report.error(line, format!("{}: {reason}", key.name));
            }
            // Refused whatever it is, and it may be a password.
            (Err(reason), Some(Class::Refused(key))) if key.when == "set" => {
                report.error(line, format!("{}: {reason}", key.name));
            }
            (Err(reason), _) => bad_value(&entry, &reason, report),
        }
    }
    note_ignored(&ignored, report);
    applied
}

/// Whether it looks like a URL with a password or a signature in it.
fn has_login(value: &str) -> bool {
    value.contains("://") && value.contains(['@', '?'])
}

pub(crate) fn bad_value(entry: &Entry, reason: &str, report: &mut Report) {
    let (key, value) = (excerpt(&entry.key), excerpt(&entry.value));
    report.error(Some(entry.line), format!("{key}={value}: {reason}"));
}

/// For values that cannot hold a `#`, where a comment needs no space before it.
pub(crate) fn without_comment(value: &str) -> &str {
    value.split('#').next().unwrap_or(value).trim()
}

fn decoded(value: &str) -> Parsed<&str> {
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the value is not UTF-8; save the file as UTF-8".into());
    }
    Ok(value)
}

fn read(file: &Path, report: &mut Report) -> Vec<Entry> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let problem = match read {
        Err(error) => format!("cannot read the file: {error}"),
        Ok(length) if length as u64 > MAX_FILE_BYTES => "the file is larger than 1 MiB".into(),
        Ok(_) => {
            let entries = properties::parse(&bytes, report);
            if entries.len() <= MAX_ENTRIES {
                return entries;
            }
            format!("the file has more than {MAX_ENTRIES} settings")
        }
    };
    report.error(None, format!("{problem}; check the path given to -c"));
    Vec::new()
}

/// As in Java, the last line for a key wins, and the earlier ones are not even checked.
fn last_of_each_key(
    entries: Vec<Entry>,
    aliases: &[(&str, &str)],
    report: &mut Report,
) -> Vec<Entry> {
    let mut kept: Vec<Entry> = Vec::new();
    let mut places = HashMap::new();
    for mut entry in entries {
        if let Some((_, name)) = aliases.iter().find(|alias| alias.0 == entry.key) {
            entry.key = (*name).to_owned();
        }
        let place = *places.entry(entry.key.clone()).or_insert(kept.len());
        match kept.get_mut(place) {
            None => kept.push(entry),
            Some(earlier) => {
                if earlier.value != entry.value {
                    let (key, line) = (excerpt(&entry.key), earlier.line);
                    let text = format!("{key} replaces the different value on line {line}");
                    report.warn(Some(entry.line), text);
                }
                *earlier = entry;
            }
        }
    }
    kept
}

pub(crate) fn unknown(
    entry: &Entry,
    known: impl Iterator<Item = impl AsRef<str>>,
    report: &mut Report,
) {
    let line = Some(entry.line);
    // A Chinese input method types these, and the line then looks right but sets nothing.
    if let Some((key, _)) = entry.key.split_once(['＝', '：'])
        && key.is_ascii()
        && !key.is_empty()
    {
        let key = excerpt(key);
        let text = format!("{key} is followed by a full-width sign; write a plain =");
        return report.error(line, text);
    }
    let key = excerpt(&entry.key);
    let hint = nearest(&key, known).map(|name| format!("; did you mean {name}?"));
    report.warn(line, format!("unknown key \"{key}\" is ignored{}", hint.unwrap_or_default()));
}

/// The known name that `name` is most likely a slip for.
pub fn nearest(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let lower = name.to_lowercase();
    let allowed = (lower.len() / 3).max(1);
    let distances = (known.into_iter())
        .filter(|name| name.as_ref().len().abs_diff(lower.len()) <= allowed)
        .map(|name| (strsim::osa_distance(&lower, &name.as_ref().to_lowercase()), name));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= allowed).then(|| name.as_ref().to_owned())
}

fn note_ignored(keys: &[String], report: &mut Report) {
    const NAMED: usize = 12;
    if keys.is_empty() {
        return;
    }
    let mut names = show_list(keys.iter().take(NAMED), ", ");
    if keys.len() > NAMED {
        names += &format!(" and {} more", keys.len() - NAMED);
    }
    let text = format!("not needed, as they tune the JVM or RocketMQ's internals: {names}");
    report.warn(None, text);
}
