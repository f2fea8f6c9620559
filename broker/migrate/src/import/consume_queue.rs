//! RocketMQ's consume queues: for each message, its position 8, its size 4 and a tag 8.
//!
//! Only they know where a queue stands whose messages have all expired, and which records are
//! of a topic that was deleted and made again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Result;
use super::error::reading;
use super::files::{names_in, numbered_files};

const ENTRY_BYTES: u64 = 20;
/// The size in the entries that fill a file up to the queue's first offset.
const FILLER: i32 = i32::MAX;

#[derive(Clone, Copy, Default)]
struct Entry {
    position: u64,
    size: i32,
    tag: i64,
}

fn entry(file: &File, number: u64) -> io::Result<Entry> {
    let mut bytes = [0; ENTRY_BYTES as usize];
    file.read_exact_at(&mut bytes, number * ENTRY_BYTES)?;
    let long = |at: usize| i64::from_be_bytes(std::array::from_fn(|n| bytes[at + n]));
    Ok(Entry { position: long(0).max(0) as u64, size: (long(8) >> 32) as i32, tag: long(12) })
}

/// How many entries at the start of the file pass the test.
fn count(file: &File, passes: impl Fn(Entry) -> bool) -> io::Result<u64> {
    let (mut low, mut high) = (0, file.metadata()?.len() / ENTRY_BYTES);
    while low < high {
        let middle = low.midpoint(high);
        if passes(entry(file, middle)?) { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}

pub(super) struct ConsumeQueue {
    /// Where the queue's first message starts in the CommitLog.
    pub first_position: u64,
    /// Where the queue's last message ends in the CommitLog.
    pub end_position: u64,
    pub next_offset: u64,
    files: Vec<(u64, PathBuf)>,
}

/// All consume queues, by topic and then by queue id.
pub(super) type ConsumeQueues = BTreeMap<String, BTreeMap<u32, ConsumeQueue>>;

pub(super) fn read_all(root: &Path) -> Result<ConsumeQueues> {
    let (folder, mut all) = (root.join("consumequeue"), ConsumeQueues::new());
    for topic in names_in(&folder)? {
        for name in names_in(&folder.join(&topic))? {
            let queue = ConsumeQueue::open(&folder.join(&topic).join(&name))?;
            if let Some((id, queue)) = name.parse().ok().zip(queue) {
                all.entry(topic.clone()).or_default().insert(id, queue);
            }
        }
    }
    Ok(all)
}

impl ConsumeQueue {
    /// `None` if it has no entry.
    fn open(folder: &Path) -> Result<Option<Self>> {
        let mut files = numbered_files(folder)?;
        while let Some((start, path)) = files.last() {
            let last = |file: File| {
                let used = count(&file, |it| it.size > 0)?;
                used.checked_sub(1).map(|last| Ok((used, entry(&file, last)?))).transpose()
            };
            let Some((used, last)) = File::open(path).and_then(last).map_err(reading(path))? else {
                files.pop();
                continue;
            };
            let next_offset = start / ENTRY_BYTES + used;
            if last.size == FILLER {
                return Ok(Some(Self { first_position: 0, end_position: 0, next_offset, files }));
            }
            let first = |file: File| entry(&file, count(&file, |it| it.size == FILLER)?);
            let first = File::open(&files[0].1).and_then(first).map_err(reading(&files[0].1))?;
            let end_position = last.position + last.size as u64;
            return Ok(Some(Self {
                first_position: first.position,
                end_position,
                next_offset,
                files,
            }));
        }
        Ok(None)
    }

    fn entry_at(&self, offset: u64) -> Result<Option<Entry>> {
        let file = self.files.iter().rfind(|(start, _)| start / ENTRY_BYTES <= offset);
        let read = |(start, path): &(u64, PathBuf)| {
            let found =
                File::open(path).and_then(|file| entry(&file, offset - start / ENTRY_BYTES));
            found.map_err(reading(path))
        };
        file.filter(|_| offset < self.next_offset).map(read).transpose()
    }

    /// In a queue of delayed messages the tag is the time at which one is due.
    pub(super) fn tag(&self, offset: u64, position: u64) -> Result<Option<i64>> {
        Ok(self.entry_at(offset)?.filter(|it| it.is_of(position)).map(|it| it.tag))
    }

    /// The offset at which consumers get the record at this position. It tries `guess` first.
    pub(super) fn offset_of(&self, position: u64, guess: u64) -> Result<Option<u64>> {
        let (mut low, mut high, mut middle) =
            (0, self.next_offset, guess.min(self.next_offset - 1));
        while low < high {
            match self.entry_at(middle)? {
                Some(found) if found.is_of(position) => return Ok(Some(middle)),
                Some(found) if found.size != FILLER && found.position > position => high = middle,
                _ => low = middle + 1,
            }
            middle = low.midpoint(high);
        }
        Ok(None)
    }
}

impl Entry {
    fn is_of(&self, position: u64) -> bool {
        self.position == position && self.size != FILLER
    }
}
