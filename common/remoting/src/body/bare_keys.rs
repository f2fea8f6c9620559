//! A JSON formatter that leaves the quotes off integer keys.

use std::io::{Result, Write};

use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

/// A key's opening quote is held back until the key turns out to be text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BareKeys {
    #[default]
    Quoting,
    EmptyKey,
    IntegerKey,
}

impl BareKeys {
    fn before_text<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        if std::mem::take(self) == Self::EmptyKey { out.write_all(b"\"") } else { Ok(()) }
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W, value: $type) -> Result<()> {
            if *self == Self::EmptyKey {
                *self = Self::IntegerKey;
            }
            CompactFormatter.$method(out, value)
        }
    )*};
}

impl Formatter for BareKeys {
    integers!(write_i32: i32, write_i64: i64, write_u32: u32, write_u64: u64);

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        *self = Self::EmptyKey;
        CompactFormatter.begin_object_key(out, first)
    }

    fn begin_string<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        if *self == Self::EmptyKey { Ok(()) } else { out.write_all(b"\"") }
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> Result<()> {
        self.before_text(out)?;
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> Result<()> {
        self.before_text(out)?;
        CompactFormatter.write_char_escape(out, escape)
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        match std::mem::take(self) {
            Self::Quoting => out.write_all(b"\""),
            Self::EmptyKey => out.write_all(b"\"\""),
            Self::IntegerKey => Ok(()),
        }
    }
}
