//! Where stored records lie, and reading the little of one that says what it is.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::{Record, record};

use crate::{DamagedFrames, DiskFile, Position};

/// A shorter record is read whole, in one call.
const HEAD_BYTES: usize = 2048;
/// The topic and the properties, with their lengths.
const MAX_TAIL_BYTES: usize = MAX_PROPERTIES_BYTES + 1024;

/// Whole records, back to back in a segment.
pub struct Extent<F> {
    pub file: Arc<F>,
    pub offset: u64,
    pub len: usize,
    /// Written so lately that it is in the page cache.
    pub hot: bool,
}

/// Why a read has no answer yet.
pub enum Miss<F> {
    /// Bring these bytes into the page cache, then ask again. If they cannot be
    /// read, tell `Log::index_is_damaged` if they are of an `index`, or else `Log::read_failed`.
    Cold { file: Arc<F>, offset: u64, len: usize, index: Option<Position> },
    /// A damaged index file is being rebuilt, or a suspect frame examined.
    Rebuilding,
    /// The next message lies in these. Asking again is of no use until they are given up.
    Damaged(Arc<DamagedFrames>),
    /// It is on its way from the archive. `Log::take_released` gives the queue once it has come.
    Downloading,
    /// Why the archive cannot be read for now.
    Archive(Arc<str>),
}

impl<F: DiskFile> Extent<F> {
    /// Appends the bytes to `out`, if they are in the page cache.
    pub fn read_cached(&self, out: &mut Vec<u8>) -> Result<(), Miss<F>> {
        let start = out.len();
        out.resize(start + self.len, 0);
        let read = self.fill_cached(&mut out[start..], self.offset);
        read.inspect_err(|_| out.truncate(start))
    }

    fn fill_cached(&self, buffer: &mut [u8], offset: u64) -> Result<(), Miss<F>> {
        let len = buffer.len();
        let cold = |_| Miss::Cold { file: Arc::clone(&self.file), offset, len, index: None };
        self.file.read_cached(buffer, offset).map_err(cold)
    }

    /// Makes `scratch` this one record with its body left out, and says where in the record
    /// that lies. `None` if the bytes are no record. Blocks.
    pub fn outline<'a>(
        &self,
        scratch: &'a mut Vec<u8>,
    ) -> io::Result<Option<(Record<'a>, Range<usize>)>> {
        self.outline_with(scratch, |buffer, offset| self.file.read(buffer, offset))
    }

    /// As [`Extent::outline`], if the bytes are in the page cache.
    pub fn outline_cached<'a>(
        &self,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<Record<'a>>, Miss<F>> {
        let outline = self.outline_with(scratch, |buffer, offset| self.fill_cached(buffer, offset));
        Ok(outline?.map(|(record, _)| record))
    }

    fn outline_with<'a, E>(
        &self,
        scratch: &'a mut Vec<u8>,
        read: impl Fn(&mut [u8], u64) -> Result<(), E>,
    ) -> Result<Option<(Record<'a>, Range<usize>)>, E> {
        scratch.resize(self.len.min(HEAD_BYTES), 0);
        read(scratch, self.offset)?;
        let fits = |body: &Range<usize>| {
            self.len.checked_sub(body.end).is_some_and(|tail| tail <= MAX_TAIL_BYTES)
        };
        let Some(body) = record::body_range(scratch).filter(fits) else {
            return Ok(None);
        };
        if scratch.len() == self.len {
            scratch.drain(body.clone());
        } else {
            scratch.resize(self.len - body.len(), 0);
            read(&mut scratch[body.start..], self.offset + body.end as u64)?;
        }
        record::claim_body(scratch, 0);
        Ok(Record::parse(scratch).ok().map(|record| (record, body)))
    }
}
