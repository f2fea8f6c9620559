//! The records of a batch, once they are not compressed. Numbers are zigzag varints.

use super::BatchError;
use crate::Reader;

#[derive(Clone, Debug)]
pub struct BatchRecord<'a> {
    /// Its offset less the batch's.
    pub delta: i64,
    /// In Unix milliseconds, or -1 for none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers in order, each with a name and perhaps a value. Names may repeat.
#[derive(Clone, Debug)]
pub struct Headers<'a>(Reader<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((nullable(&mut self.0)??, nullable(&mut self.0)?))
    }
}

/// Ends after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: Reader<'a>,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn new(plain: &'a [u8], base_timestamp: i64, append_time: Option<i64>) -> Self {
        Self { rest: Reader(plain), base_timestamp, append_time }
    }

    /// How many bytes have yet to be read.
    pub fn remaining_bytes(&self) -> usize {
        self.rest.0.len()
    }

    #[inline(always)]
    fn take(&mut self) -> Option<BatchRecord<'a>> {
        let mut record = Reader(nullable(&mut self.rest)??);
        let _attributes = record.u8()?;
        let timestamp = self.base_timestamp.wrapping_add(record.zigzag()?);
        let delta = int(&mut record)?;
        let (key, value) = (nullable(&mut record)?, nullable(&mut record)?);
        let count = u64::try_from(int(&mut record)?).ok()?;
        let headers = Headers(record);
        let mut checked = headers.clone();
        (0..count).try_for_each(|_| checked.next().map(drop))?;
        let timestamp = self.append_time.unwrap_or(timestamp);
        checked.0.0.is_empty().then_some(BatchRecord { delta, timestamp, key, value, headers })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<BatchRecord<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.0.is_empty() {
            return None;
        }
        Some(self.take().ok_or_else(|| {
            self.rest.0 = &[];
            BatchError::Invalid("the parts of a record do not add up to its length")
        }))
    }
}

/// Bytes that follow their length, which is -1 for null.
#[inline(always)]
fn nullable<'a>(reader: &mut Reader<'a>) -> Option<Option<&'a [u8]>> {
    match int(reader)? {
        -1 => Some(None),
        len => reader.take(len.try_into().ok()?).map(Some),
    }
}

/// Java's client fails on a 32-bit number that is padded to more than five bytes.
#[inline(always)]
fn int(reader: &mut Reader<'_>) -> Option<i64> {
    let before = reader.0.len();
    reader.zigzag().filter(|_| before - reader.0.len() <= 5)
}
