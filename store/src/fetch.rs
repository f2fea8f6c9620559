//! Reading held messages back, to deliver them or to move them. It blocks.

use std::ops::Range;

use ringmq_protocol::{Record, record};

use crate::format::held::{self, ENVELOPE_BYTES, Item};
use crate::home::Home;
use crate::segment::Segment;
use crate::{DiskFile, Hold, Position, QueueId, TimerId, Token};

/// An item that stays unreadable is given up, so that it holds no other back.
const READ_ATTEMPTS: usize = 3;

pub(crate) struct Wanted<F> {
    /// `None` if a repair found it missing.
    pub segment: Option<Segment<F>>,
    pub position: Position,
    pub size: usize,
    /// The index knows all of a recall, so damage to one need not undo it.
    pub recall: Option<(QueueId, TimerId)>,
}

#[derive(Default)]
pub(crate) struct Copies {
    pub bytes: Vec<u8>,
    /// For each that was wanted, its place in `bytes`, or why it is lost.
    pub places: Vec<Result<Range<usize>, String>>,
}

/// Whole items if they are to be moved, and otherwise their records, which name their origins.
pub(crate) fn fetch<D, F: DiskFile>(home: &Home<D>, wanted: &[Wanted<F>], moved: bool) -> Copies {
    let mut bytes = vec![0; wanted.iter().map(|wanted| wanted.size).sum()];
    let (mut places, mut start) = (Vec::with_capacity(wanted.len()), 0);
    let is_adjacent = |a: &Wanted<F>, b: &Wanted<F>| {
        a.position + a.size as u64 == b.position
            && a.segment.as_ref().is_some_and(|segment| b.position < segment.end)
    };
    for run in wanted.chunk_by(is_adjacent) {
        let len: usize = run.iter().map(|wanted| wanted.size).sum();
        run[0].read(&mut bytes[start..start + len]);
        for wanted in run {
            let item = &mut bytes[start..start + wanted.size];
            if let Some((queue, TimerId { due, origin })) = wanted.recall {
                let mut recall = Vec::new();
                Item::begin(&mut recall, queue, Hold::Timer { due }, origin, 0);
                held::seal(&mut recall, wanted.position, home.salt);
                item.copy_from_slice(&recall);
            }
            let origin = (0..=READ_ATTEMPTS).find_map(|attempt| {
                if attempt > 0 {
                    wanted.read(item);
                }
                let item = Item::verified(item, home.salt)?;
                let is_whole = |record: Record<'_>| record.size() == item.record.len();
                (moved || Record::parse(item.record).is_ok_and(is_whole)).then_some(item.origin)
            });
            places.push(match origin {
                Some(_) if moved => Ok(start..start + wanted.size),
                Some(position) => {
                    let token = Token { log: home.id, position }.pack();
                    record::set_prepared_offset(&mut item[ENVELOPE_BYTES..], token);
                    Ok(start + ENVELOPE_BYTES..start + wanted.size)
                }
                None => Err(wanted.loss(home)),
            });
            start += wanted.size;
        }
    }
    Copies { bytes, places }
}

impl<F: DiskFile> Wanted<F> {
    /// A failure shows in the checksum.
    fn read(&self, buffer: &mut [u8]) {
        if let Some(segment) = &self.segment {
            let _ = segment.file.read(buffer, self.position - segment.start);
        }
    }

    fn loss<D>(&self, home: &Home<D>) -> String {
        let what = "a delayed or transactional message is unreadable, and is not delivered";
        match &self.segment {
            Some(segment) => {
                format!("{}; run `ringmq store check`", segment.damage(home, self.position, what))
            }
            None => format!("log {} lacks position {}: {what}", home.id, self.position),
        }
    }
}
