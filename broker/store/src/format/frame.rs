//! A commit frame, or just "frame" here, is one group commit: a header, then runs of records.

use bytes::{Buf, BufMut};

use super::held::Item;
use super::{FIRST_FORMAT, FORMAT, Malformed, Salt, take};
use crate::{LogId, Position, QueueId};
use ringmq_records::batch::Batch;

pub(crate) const MAGIC: [u8; 4] = *b"\xa7rng";
pub(crate) const HEADER_BYTES: usize = 48;
pub(crate) const RUN_HEADER_BYTES: usize = 12;
/// No frame is longer, so a damaged length cannot ask for much memory.
pub(crate) const MAX_FRAME_BYTES: usize = 64 << 20;
/// The magic and the checksum; the checksum covers all that follows.
pub(crate) const UNCHECKED_BYTES: usize = 8;
const FLAG_GAP: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// The store's format when the frame was made.
    pub format: u8,
    pub log: LogId,
    /// A gap frame covers damage. It has no runs, and the chain of checksums restarts after it.
    pub gap: bool,
    pub epoch: u32,
    /// The checksum of the frame before.
    pub previous: u32,
    pub position: Position,
    /// Everything below this was durable when the frame was made.
    pub synced: Position,
    pub unix_millis: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub header: Header,
    pub checksum: u32,
    pub bytes: &'a [u8],
}

/// The last frame of a log, or of the part of one that has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tip {
    pub start: Position,
    pub end: Position,
    /// What the next frame must name as its predecessor, if that is known.
    pub checksum: Option<u32>,
    pub epoch: u32,
}

impl Tip {
    /// The tip of a log that has no frame yet, and expects its first at `start`.
    pub(crate) fn at(start: Position) -> Self {
        Self { start, end: start, ..Self::default() }
    }

    pub(crate) fn of(frame: &Frame<'_>) -> Self {
        let Header { gap, position, epoch, .. } = frame.header;
        Self {
            start: position,
            end: frame.end(),
            checksum: (!gap).then_some(frame.checksum),
            epoch,
        }
    }
}

impl Header {
    /// Fills in the header of `frame`, whose runs are in place.
    pub(crate) fn seal(&self, frame: &mut [u8], salt: Salt) {
        assert!(frame.len() <= MAX_FRAME_BYTES);
        let len = frame.len() as u32;
        let mut out = &mut frame[UNCHECKED_BYTES..HEADER_BYTES];
        out.put_u8(self.format);
        out.put_u8(if self.gap { FLAG_GAP } else { 0 });
        out.put_u16_le(self.log.0);
        out.put_u32_le(len);
        out.put_u32_le(self.epoch);
        out.put_u32_le(self.previous);
        out.put_u64_le(self.position.0);
        out.put_u64_le(self.synced.0);
        out.put_i64_le(self.unix_millis);
        let checksum = salt.checksum(&frame[UNCHECKED_BYTES..]);
        let mut out = &mut frame[..UNCHECKED_BYTES];
        out.put_slice(&MAGIC);
        out.put_u32_le(checksum);
    }

    /// Reads a header, with its frame's length and checksum. Nothing is verified yet.
    pub(crate) fn peek(bytes: &[u8]) -> Option<(Self, usize, u32)> {
        let mut bytes = bytes.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        let checksum = bytes.get_u32_le();
        let (format, flags) = (bytes.get_u8(), bytes.get_u8());
        let log = LogId(bytes.get_u16_le());
        let len = bytes.get_u32_le() as usize;
        let header = Self {
            format,
            log,
            gap: flags == FLAG_GAP,
            epoch: bytes.get_u32_le(),
            previous: bytes.get_u32_le(),
            position: Position(bytes.get_u64_le()),
            synced: Position(bytes.get_u64_le()),
            unix_millis: bytes.get_i64_le(),
        };
        let plausible = (FIRST_FORMAT..=FORMAT).contains(&format)
            && (HEADER_BYTES..=MAX_FRAME_BYTES).contains(&len);
        (plausible && header.synced <= Position::LIMIT).then_some((header, len, checksum))
    }
}

impl<'a> Frame<'a> {
    /// Views a frame that this process has sealed or verified.
    pub(crate) fn trusted(bytes: &'a [u8]) -> Self {
        let (header, len, checksum) = Header::peek(bytes).expect("a sealed frame has a header");
        Self { header, checksum, bytes: &bytes[..len] }
    }

    pub(crate) fn is_intact(&self, salt: Salt) -> bool {
        salt.checksum(&self.bytes[UNCHECKED_BYTES..]) == self.checksum
    }

    pub(crate) fn end(&self) -> Position {
        self.header.position + self.bytes.len() as u64
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Result<Run<'a>, Malformed>> + use<'a> {
        let end = self.end();
        let mut rest = if self.header.gap { &[] } else { &self.bytes[HEADER_BYTES..] };
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| Run::take(&mut rest, end).inspect_err(|_| rest = &[]))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunKind {
    /// Records as clients read them, with consecutive offsets in one queue.
    Messages(QueueId),
    Metadata,
    /// Messages that join this queue later, and recalls of them.
    Held(QueueId),
    /// Kafka's record batches as clients read them, with consecutive offsets in one queue.
    Batches(QueueId),
}

pub(crate) struct Run<'a> {
    pub kind: RunKind,
    pub position: Position,
    pub bytes: &'a [u8],
}

impl<'a> Run<'a> {
    fn take(rest: &mut &'a [u8], frame_end: Position) -> Result<Self, Malformed> {
        let kind = match (rest.try_get_u32_le()?, rest.try_get_u32_le()?) {
            (1, queue) => RunKind::Messages(QueueId(queue)),
            (2, _) => RunKind::Metadata,
            (3, queue) => RunKind::Held(QueueId(queue)),
            (4, queue) => RunKind::Batches(QueueId(queue)),
            _ => return Err(Malformed("a run is of an unknown kind")),
        };
        let len = rest.try_get_u32_le()? as usize;
        let position = Position(frame_end.0 - rest.len() as u64);
        Ok(Self { kind, position, bytes: take(rest, len)? })
    }

    /// The items of a held run, each with its position.
    pub(crate) fn items(&self) -> impl Iterator<Item = Result<(Position, Item<'a>), Malformed>> {
        let (mut rest, end) = (self.bytes, self.position + self.bytes.len() as u64);
        std::iter::from_fn(move || {
            let position = Position(end.0 - rest.len() as u64);
            let item = (!rest.is_empty()).then(|| Item::take(&mut rest))?;
            Some(item.inspect_err(|_| rest = &[]).map(|item| (position, item)))
        })
    }

    /// The batches of a run of those, each with its position.
    #[inline]
    pub(crate) fn batches(
        &self,
    ) -> impl Iterator<Item = Result<(Position, Batch<'a>), Malformed>> + use<'a> {
        let (mut rest, end) = (self.bytes, self.position + self.bytes.len() as u64);
        std::iter::from_fn(move || {
            let position = Position(end.0 - rest.len() as u64);
            let batch = (!rest.is_empty()).then(|| Batch::parse(rest))?;
            let batch = batch.ok().filter(|batch| batch.footprint() <= rest.len());
            rest = batch.map_or(&[], |batch| &rest[batch.footprint()..]);
            Some(batch.map(|batch| (position, batch)).ok_or(Malformed("a batch cannot be read")))
        })
    }

    /// What precedes a run's `len` bytes.
    pub(crate) fn header(kind: RunKind, len: usize) -> [u8; RUN_HEADER_BYTES] {
        let (code, queue) = match kind {
            RunKind::Messages(queue) => (1, queue.0),
            RunKind::Metadata => (2, 0),
            RunKind::Held(queue) => (3, queue.0),
            RunKind::Batches(queue) => (4, queue.0),
        };
        let words = [code, queue, len as u32].map(u32::to_le_bytes);
        words.as_flattened().try_into().expect("it has three words")
    }

    /// Appends a run of whatever `fill` appends.
    pub(crate) fn write(frame: &mut Vec<u8>, kind: RunKind, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = frame.len() + RUN_HEADER_BYTES;
        frame.resize(start, 0);
        fill(frame);
        let header = Self::header(kind, frame.len() - start);
        frame[start - RUN_HEADER_BYTES..start].copy_from_slice(&header);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_other_salt_is_noticed() {
        let header = Header {
            format: FORMAT,
            log: LogId(3),
            gap: false,
            epoch: 2,
            previous: 99,
            position: Position(4096),
            synced: Position(100),
            unix_millis: 5,
        };
        let mut bytes = vec![0; HEADER_BYTES];
        Run::write(&mut bytes, RunKind::Messages(QueueId(7)), |out| out.extend(b"records"));
        header.seal(&mut bytes, Salt(1));

        let frame = Frame::trusted(&bytes);
        assert_eq!(frame.header, header);
        assert!(frame.is_intact(Salt(1)) && !frame.is_intact(Salt(2)));
        let run = frame.runs().next().unwrap().unwrap();
        assert_eq!((run.position, run.bytes), (Position(4096 + 60), &b"records"[..]));

        for bit in 0..bytes.len() * 8 {
            let mut bad = bytes.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            let fits = Header::peek(&bad).is_some_and(|(_, len, _)| len <= bad.len());
            assert!(!fits || !Frame::trusted(&bad).is_intact(Salt(1)), "bit {bit}");
        }
    }
}
