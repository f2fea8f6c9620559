//! RocketMQ's CommitLog: files of one size that hold records back to back, each ended by a blank.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ringmq_records::{Record, record};

use super::error::reading;
use super::files::numbered_files;
use super::{ImportError, Result};

/// The magic of the blank record that fills the unused rest of a file.
const BLANK_MAGIC: u32 = 0xCBD4_3194;
const HEAD_BYTES: usize = 8;
const READ_BYTES: usize = 1 << 20;
/// No frame of ringmq's holds more, so a damaged size cannot ask for much memory.
const MAX_RECORD_BYTES: u64 = 64 << 20;

struct Part {
    start: u64,
    len: u64,
    path: PathBuf,
}

pub(super) struct CommitLog {
    parts: Vec<Part>,
}

/// Where a record lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub position: u64,
    pub size: u32,
}

impl Location {
    pub(super) fn of(record: &Record<'_>) -> Self {
        Self { position: record.physical_offset(), size: record.size() as u32 }
    }
}

/// Where a scan has found no more records.
pub(super) struct End {
    pub position: u64,
    /// Something other than zeros follows.
    pub is_torn: bool,
    /// A later file starts with a record.
    pub goes_on: bool,
}

enum Next<'a> {
    Record(Record<'a>),
    Blank,
    Zeros,
    Garbage,
}

fn intact(bytes: &[u8], position: u64) -> Option<Record<'_>> {
    let record = Record::parse(bytes).ok()?;
    (record.physical_offset() == position && record.body_crc_matches()).then_some(record)
}

/// `left` is what remains of the file.
fn next<'a>(
    reader: &mut impl Read,
    buffer: &'a mut Vec<u8>,
    position: u64,
    left: u64,
) -> io::Result<Next<'a>> {
    if left < HEAD_BYTES as u64 {
        return Ok(Next::Garbage);
    }
    let mut head = [[0; 4]; 2];
    reader.read_exact(head.as_flattened_mut())?;
    let size = match head.map(u32::from_be_bytes) {
        [_, BLANK_MAGIC] => return Ok(Next::Blank),
        [0, 0] => return Ok(Next::Zeros),
        [size, _] => u64::from(size),
    };
    if !(record::MIN_BYTES as u64..=left.min(MAX_RECORD_BYTES)).contains(&size) {
        return Ok(Next::Garbage);
    }
    buffer.resize(size as usize, 0);
    buffer[..HEAD_BYTES].copy_from_slice(head.as_flattened());
    reader.read_exact(&mut buffer[HEAD_BYTES..])?;
    Ok(intact(buffer, position).map_or(Next::Garbage, Next::Record))
}

impl CommitLog {
    pub(super) fn open(folders: &[PathBuf]) -> Result<Self> {
        let mut parts = Vec::new();
        for folder in folders {
            for (start, path) in numbered_files(folder)? {
                let len = path.metadata().map_err(reading(&path))?.len();
                parts.push(Part { start, len, path });
            }
        }
        parts.sort_by_key(|part| part.start);
        // A crash may leave the newest file without its length.
        parts.pop_if(|last| last.len == 0);
        if let Some([before, after]) =
            parts.windows(2).find(|it| it[0].start + it[0].len != it[1].start)
        {
            let what = format!(
                "the next file is {:?}, so one is missing or cut short (--commit-log takes several \
                 folders)",
                after.path
            );
            return Err(ImportError::Damaged {
                path: before.path.clone(),
                offset: before.len,
                what,
            });
        }
        Ok(Self { parts })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn start(&self) -> u64 {
        self.parts.first().map_or(0, |first| first.start)
    }

    /// Visits the intact records in order, up to the first place that has none.
    pub(super) fn scan(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<End> {
        let (mut buffer, mut position) = (Vec::new(), self.start());
        for (place, part) in self.parts.iter().enumerate() {
            let file = File::open(&part.path).map_err(reading(&part.path))?;
            let (mut reader, end) =
                (BufReader::with_capacity(READ_BYTES, file), part.start + part.len);
            while position < end {
                let found = next(&mut reader, &mut buffer, position, end - position);
                match found.map_err(reading(&part.path))? {
                    Next::Record(record) => {
                        position += record.size() as u64;
                        visit(record)?;
                    }
                    Next::Blank => position = end,
                    other => {
                        let is_torn = matches!(other, Next::Garbage);
                        return Ok(End {
                            position,
                            is_torn,
                            goes_on: self.has_records(place + 1)?,
                        });
                    }
                }
            }
        }
        Ok(End { position, is_torn: false, goes_on: false })
    }

    fn has_records(&self, from: usize) -> Result<bool> {
        let mut buffer = Vec::new();
        for Part { start, len, path } in &self.parts[from..] {
            let first =
                File::open(path).and_then(|mut file| next(&mut file, &mut buffer, *start, *len));
            if matches!(first.map_err(reading(path))?, Next::Record(_)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn part_at(&self, position: u64) -> &Part {
        &self.parts[self.parts.partition_point(|part| part.start <= position).saturating_sub(1)]
    }

    /// Reads again a record that a scan has found.
    pub(super) fn read<'a>(&self, at: Location, buffer: &'a mut Vec<u8>) -> Result<Record<'a>> {
        let Part { start, path, .. } = self.part_at(at.position);
        buffer.resize(at.size as usize, 0);
        let read =
            File::open(path).and_then(|file| file.read_exact_at(buffer, at.position - start));
        read.map_err(reading(path))?;
        intact(buffer, at.position)
            .ok_or_else(|| self.damage(at.position, "it has changed meanwhile"))
    }

    /// The log must not be empty.
    pub(super) fn damage(&self, position: u64, what: impl Into<String>) -> ImportError {
        let Part { start, path, .. } = self.part_at(position);
        ImportError::Damaged { path: path.clone(), offset: position - start, what: what.into() }
    }
}
