//! The fields of a body, in the classic layout or the flexible one.

use ringmq_records::{Reader, put_varint};

/// How a request names a topic, which depends on its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(u128),
}

/// Each method gives `None` for bytes that are malformed or too few.
#[derive(Clone)]
pub(crate) struct FieldReader<'a> {
    bytes: Reader<'a>,
    is_flexible: bool,
}

impl<'a> FieldReader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8], is_flexible: bool) -> Self {
        Self { bytes: Reader(bytes), is_flexible }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.bytes.0
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.bytes.u8()
    }

    #[inline]
    pub(crate) fn i16(&mut self) -> Option<i16> {
        self.bytes.i16()
    }

    #[inline]
    pub(crate) fn i32(&mut self) -> Option<i32> {
        self.bytes.i32()
    }

    #[inline]
    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.bytes.i64()
    }

    #[inline]
    pub(crate) fn topic(&mut self, has_id: bool) -> Option<TopicRef<'a>> {
        match has_id {
            true => self.bytes.array().map(u128::from_be_bytes).map(TopicRef::Id),
            false => str::from_utf8(self.nullable_text()??).ok().map(TopicRef::Name),
        }
    }

    /// A length or a count, or null. Neither can exceed the bytes that are left.
    #[inline]
    fn length(&mut self, classic: impl FnOnce(&mut Self) -> Option<i32>) -> Option<Option<usize>> {
        let len = match self.is_flexible {
            true => i64::try_from(self.bytes.varint()?).ok()? - 1,
            false => classic(self)?.into(),
        };
        match len {
            -1 => Some(None),
            _ => usize::try_from(len).ok().filter(|&len| len <= self.rest().len()).map(Some),
        }
    }

    /// The number of an array's elements. Null has none.
    #[inline]
    pub(crate) fn count(&mut self) -> Option<usize> {
        self.length(Self::i32).map(Option::unwrap_or_default)
    }

    /// Null is empty.
    #[inline]
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.count()?;
        self.bytes.take(len)
    }

    #[inline]
    pub(crate) fn nullable_text(&mut self) -> Option<Option<&'a [u8]>> {
        let len = self.length(|fields| fields.i16().map(i32::from))?;
        Some(len.and_then(|len| self.bytes.take(len)))
    }

    #[inline]
    pub(crate) fn skip_tags(&mut self) -> Option<()> {
        self.each_tag(drop)
    }

    /// Passes over the tagged fields that end a structure, and tells their tags.
    #[inline]
    pub(crate) fn each_tag(&mut self, mut visit: impl FnMut(u64)) -> Option<()> {
        for _ in 0..if self.is_flexible { self.bytes.varint()? } else { 0 } {
            visit(self.bytes.varint()?);
            let len = self.bytes.varint()?;
            self.bytes.take(len.try_into().ok()?)?;
        }
        Some(())
    }
}

pub(crate) struct FieldWriter<'a> {
    pub out: &'a mut Vec<u8>,
    pub is_flexible: bool,
}

impl FieldWriter<'_> {
    #[inline]
    pub(crate) fn i16(&mut self, number: i16) {
        self.out.extend_from_slice(&number.to_be_bytes());
    }

    #[inline]
    pub(crate) fn i32(&mut self, number: i32) {
        self.out.extend_from_slice(&number.to_be_bytes());
    }

    #[inline]
    pub(crate) fn i64(&mut self, number: i64) {
        self.out.extend_from_slice(&number.to_be_bytes());
    }

    #[inline]
    pub(crate) fn topic(&mut self, topic: TopicRef<'_>) {
        match topic {
            TopicRef::Name(name) => self.text(Some(name)),
            TopicRef::Id(id) => self.out.extend_from_slice(&id.to_be_bytes()),
        }
    }

    /// The number of an array's elements, or of some bytes.
    #[inline]
    pub(crate) fn count(&mut self, count: usize) {
        match self.is_flexible {
            true => put_varint(self.out, count as u64 + 1),
            false => self.i32(count as i32),
        }
    }

    /// It must be shorter than 32 KiB, unless the layout is flexible.
    #[inline]
    pub(crate) fn text(&mut self, text: Option<&str>) {
        match self.is_flexible {
            true => put_varint(self.out, text.map_or(0, |text| text.len() as u64 + 1)),
            false => self.i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    /// Ends a structure, with no tagged field.
    #[inline]
    pub(crate) fn end(&mut self) {
        if self.is_flexible {
            self.out.push(0);
        }
    }
}
