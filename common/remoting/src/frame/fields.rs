//! A header's named fields (RocketMQ's `extFields`), and their conversion to types.

use std::fmt;
use std::ops::Range;

use ringmq_records::Excerpt;

use crate::limits::MAX_FIELDS;
use crate::{DecodeError, FieldError};

/// Where a name or a value lies in the text of a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// Appends `piece` to `text`, and says where it went.
    pub fn append(text: &mut String, piece: &str) -> Self {
        text.push_str(piece);
        Self::new(text.len() - piece.len(), text.len())
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FieldSpan {
    pub name: Span,
    pub value: Span,
}

/// A copy of a header, and where its texts lie.
#[derive(Debug, Default)]
pub(super) struct HeaderText {
    pub bytes: Vec<u8>,
    pub remark: Span,
    pub fields: Vec<FieldSpan>,
}

impl HeaderText {
    #[inline]
    pub fn add_field(&mut self, name: Span, value: Span) -> Result<(), DecodeError> {
        if self.fields.len() == MAX_FIELDS {
            return Err(DecodeError::TooManyFields);
        }
        self.fields.push(FieldSpan { name, value });
        Ok(())
    }
}

/// The fields of one header. Every value is text; of two with one name, the last counts.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    pub(super) text: &'a str,
    pub(super) spans: &'a [FieldSpan],
}

impl<'a> Fields<'a> {
    /// Names and values, in the order sent.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&'a str, &'a str)> + use<'a> {
        let text = self.text;
        self.spans.iter().map(move |field| (&text[field.name.range()], &text[field.value.range()]))
    }

    /// Gives the names as bytes, which spares the checks that slicing text needs.
    #[inline]
    pub(crate) fn iter_with_raw_names(&self) -> impl Iterator<Item = (&'a [u8], &'a str)> {
        let text = self.text;
        self.spans
            .iter()
            .map(move |it| (&text.as_bytes()[it.name.range()], &text[it.value.range()]))
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let named =
            |field: &&FieldSpan| self.text.as_bytes()[field.name.range()] == *name.as_bytes();
        self.spans.iter().rfind(named).map(|field| &self.text[field.value.range()])
    }

    pub fn required<T: FromField<'a>>(&self, name: &'static str) -> Result<T, FieldError> {
        required(name, self.get(name))
    }

    /// An empty value counts as absent, as it does in a binary header.
    pub fn optional<T: FromField<'a>>(&self, name: &'static str) -> Result<Option<T>, FieldError> {
        optional(name, self.get(name))
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[inline(always)]
pub(crate) fn required<'a, T: FromField<'a>>(
    name: &'static str,
    value: Option<&'a str>,
) -> Result<T, FieldError> {
    let Some(value) = value else {
        return Err(FieldError::Missing { name });
    };
    T::from_field(value).ok_or_else(|| FieldError::Invalid {
        name,
        expected: T::EXPECTED,
        value: Excerpt::of(value),
    })
}

#[inline(always)]
pub(crate) fn optional<'a, T: FromField<'a>>(
    name: &'static str,
    value: Option<&'a str>,
) -> Result<Option<T>, FieldError> {
    match value {
        None | Some("") => Ok(None),
        some => required(name, some).map(Some),
    }
}

/// A type that a field can hold.
pub trait FromField<'a>: Sized {
    /// Completes "the field must be ...".
    const EXPECTED: &'static str;

    fn from_field(value: &'a str) -> Option<Self>;
}

impl<'a> FromField<'a> for &'a str {
    const EXPECTED: &'static str = "text";

    #[inline]
    fn from_field(value: &'a str) -> Option<Self> {
        Some(value)
    }
}

impl FromField<'_> for bool {
    const EXPECTED: &'static str = "true or false";

    /// As in Java, everything but "true" is false.
    #[inline]
    fn from_field(value: &str) -> Option<Self> {
        Some(value.eq_ignore_ascii_case("true"))
    }
}

macro_rules! parsed_fields {
    ($($type:ty: $expected:literal,)*) => {$(
        impl FromField<'_> for $type {
            const EXPECTED: &'static str = $expected;

            #[inline]
            fn from_field(value: &str) -> Option<Self> {
                value.parse().ok()
            }
        }
    )*};
}

parsed_fields! {
    String: "text",
    i32: "a 32-bit integer",
    i64: "a 64-bit integer",
    u32: "a 32-bit integer that is not negative",
    u64: "a 64-bit integer that is not negative",
    usize: "an integer that is not negative",
}
