//! Reading held messages back, to deliver them or to move them. It blocks.

use std::io;
use std::ops::Range;

use ringmq_records::{Record, record};

use crate::format::Salt;
use crate::format::held::{self, ENVELOPE_BYTES, Item};
use crate::log_dir::LogDir;
use crate::segment::Segment;
use crate::{DiskFile, Hold, PhysicalOffset, Position, QueueId, TimerId};

pub(crate) struct FetchItem<F> {
    /// `None` if a repair found it missing.
    pub segment: Option<Segment<F>>,
    pub position: Position,
    pub size: usize,
    /// The index knows all of a recall, so damage to one need not undo it.
    pub recall: Option<(QueueId, TimerId)>,
}

/// Why there is no copy of an item. Each has a sentence for the log and the client.
pub(crate) enum Failure {
    /// The item was read, and fails its checksum.
    Damaged(String),
    /// The read has failed, which says nothing about the item.
    Unreadable(String),
}

#[derive(Default)]
pub(crate) struct HeldCopies {
    pub bytes: Vec<u8>,
    /// Where each item that was asked for lies in `bytes`.
    pub ranges: Vec<Result<Range<usize>, Failure>>,
}

/// Whole items if they are to be moved, and otherwise their records, which name their origins.
pub(crate) fn fetch<D, F: DiskFile>(
    dir: &LogDir<D>,
    wanted: &[FetchItem<F>],
    moved: bool,
) -> HeldCopies {
    let mut bytes = vec![0; wanted.iter().map(|wanted| wanted.size).sum()];
    let (mut ranges, mut start) = (Vec::with_capacity(wanted.len()), 0);
    let is_adjacent = |a: &FetchItem<F>, b: &FetchItem<F>| {
        a.position + a.size as u64 == b.position
            && a.segment.as_ref().is_some_and(|segment| b.position < segment.end)
    };
    for run in wanted.chunk_by(is_adjacent) {
        let len: usize = run.iter().map(|wanted| wanted.size).sum();
        // After a failure, each item fails its checksum and is read again by itself.
        let _ = run[0].read(&mut bytes[start..start + len]);
        for wanted in run {
            let item = &mut bytes[start..start + wanted.size];
            if let Some((queue, TimerId { due, origin })) = wanted.recall {
                let mut recall = Vec::new();
                Item::begin(&mut recall, queue, Hold::Timer { due }, origin, 0);
                held::seal(&mut recall, wanted.position, dir.salt);
                item.copy_from_slice(&recall);
            }
            ranges.push(match wanted.verify(item, dir.salt, !moved) {
                Ok(Some(_)) if moved => Ok(start..start + wanted.size),
                Ok(Some(position)) => {
                    let physical = PhysicalOffset { log: dir.id, position }.pack();
                    record::set_prepared_offset(&mut item[ENVELOPE_BYTES..], physical);
                    Ok(start + ENVELOPE_BYTES..start + wanted.size)
                }
                Ok(None) => Err(Failure::Damaged(wanted.loss(dir))),
                Err(cause) => Err(Failure::Unreadable(format!(
                    "cannot read a delayed or transactional message at position {} of log {}: \
                     {cause}; check the disk and the kernel's log",
                    wanted.position, dir.id
                ))),
            });
            start += wanted.size;
        }
    }
    HeldCopies { bytes, ranges }
}

impl<F: DiskFile> FetchItem<F> {
    fn read(&self, buffer: &mut [u8]) -> io::Result<()> {
        let segment = self.segment.as_ref();
        segment.map_or(Ok(()), |segment| segment.file.read(buffer, self.position - segment.start))
    }

    /// The origin of `item`, which is read again from the disk itself if it is not intact.
    fn verify(
        &self,
        item: &mut [u8],
        salt: Salt,
        has_record: bool,
    ) -> io::Result<Option<Position>> {
        let origin = |bytes: &[u8]| {
            let item = Item::verified(bytes, salt)?;
            let is_whole = |record: Record<'_>| record.size() == item.record.len();
            (!has_record || Record::parse(item.record).is_ok_and(is_whole)).then_some(item.origin)
        };
        if let found @ Some(_) = origin(item) {
            return Ok(found);
        }
        if let Some(segment) = &self.segment {
            segment.evict(self.position..self.position + self.size as u64);
        }
        self.read(item).map(|()| origin(item))
    }

    fn loss<D>(&self, dir: &LogDir<D>) -> String {
        let what = "a delayed or transactional message is unreadable, and is not delivered";
        match &self.segment {
            Some(segment) => {
                format!("{}; run `ringmq store check`", segment.damage(dir, self.position, what))
            }
            None => format!("log {} lacks position {}: {what}", dir.id, self.position),
        }
    }
}

/// The message of an open transaction.
pub struct HalfMessage<F> {
    pub(crate) item: FetchItem<F>,
    pub(crate) salt: Salt,
}

impl<F: DiskFile> HalfMessage<F> {
    /// The message's record, or `None` if that fails its checksum. Blocks.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; self.item.size];
        self.item.read(&mut bytes)?;
        let origin = self.item.verify(&mut bytes, self.salt, true)?;
        Ok(origin.map(|_| bytes.split_off(ENVELOPE_BYTES)))
    }
}
