//! Reads big-endian values from a slice, and gives `None` at the end.

#[derive(Clone, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// Bytes that follow their length as an `i16`.
    #[inline]
    pub fn short_bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.i16()?;
        self.take(len.try_into().ok()?)
    }

    /// Bytes that follow their length as an `i32`.
    #[inline]
    pub fn long_bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.i32()?;
        self.take(len.try_into().ok()?)
    }
}
