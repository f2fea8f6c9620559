//! The body of a batch: `i32 size, i32 0, i32 0, i32 flag, i32+body, i16+properties`, repeated.

use ringmq_records::Reader;
use ringmq_records::limits::MAX_PROPERTIES_BYTES;

use super::SendRefusal;

/// The bytes of an entry besides its body and properties.
pub const ENTRY_OVERHEAD: usize = 22;

/// One message of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Appends the entry to a batch.
    ///
    /// # Panics
    /// If the properties exceed [`MAX_PROPERTIES_BYTES`].
    pub fn write(&self, out: &mut Vec<u8>) {
        assert!(self.properties.len() <= MAX_PROPERTIES_BYTES, "the caller checks properties");
        let size = ENTRY_OVERHEAD + self.body.len() + self.properties.len();
        out.extend_from_slice(&(size as u32).to_be_bytes());
        out.extend_from_slice(&[0; 8]);
        out.extend_from_slice(&self.flag.to_be_bytes());
        out.extend_from_slice(&(self.body.len() as u32).to_be_bytes());
        out.extend_from_slice(self.body);
        out.extend_from_slice(&(self.properties.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties);
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        // RocketMQ never reads the stated size, so a client may have it wrong.
        reader.take(12)?;
        Some(Self {
            flag: reader.i32()?,
            body: reader.long_bytes()?,
            properties: reader.short_bytes()?,
        })
    }
}

/// The entries of a batch. Ends after the first error.
#[inline]
pub fn entries(batch: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, SendRefusal>> {
    let mut reader = Reader(batch);
    std::iter::from_fn(move || {
        let left = reader.0.len();
        (left > 0).then(|| {
            Entry::read(&mut reader).ok_or_else(|| {
                reader = Reader(&[]);
                SendRefusal::MalformedBatch { at: batch.len() - left }
            })
        })
    })
}
