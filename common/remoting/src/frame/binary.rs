//! Reads a binary header: `i16 code, u8 language, i16 version, i32 opaque, i32 flag, i32+remark,
//! i32+{i16+name, i32+value}*`.

use ringmq_records::Reader;

use super::fields::{HeaderText, Span};
use super::{Codec, Head, Language};
use crate::DecodeError::{self, BinaryHeader};

const HEAD_BYTES: usize = 13;

/// `text` starts as a copy of `source`.
pub(super) fn scan(source: &[u8], text: &mut HeaderText) -> Result<Head, DecodeError> {
    let head = head(&mut Reader(source)).ok_or(BinaryHeader)?;
    text.bytes[..HEAD_BYTES].fill(0);
    text.remark = counted::<4>(&mut text.bytes, HEAD_BYTES)?;
    let all = counted::<4>(&mut text.bytes, text.remark.range().end)?.range();
    text.bytes.truncate(all.end);
    let mut at = all.start;
    while at < all.end {
        let name = counted::<2>(&mut text.bytes, at)?;
        let value = counted::<4>(&mut text.bytes, name.range().end)?;
        at = value.range().end;
        // This codec cannot tell an empty value from none.
        if !value.range().is_empty() {
            text.add_field(name, value)?;
        }
    }
    Ok(head)
}

fn head(reader: &mut Reader<'_>) -> Option<Head> {
    Some(Head {
        codec: Codec::Binary,
        code: reader.i16()?.into(),
        language: Language::from_ordinal(reader.u8()?.into()),
        version: reader.i16()?.into(),
        opaque: reader.i32()?,
        flag: reader.i32()?,
    })
}

/// The span that follows the `N`-byte length at `at`. Blanks the length, which is not text.
#[inline]
fn counted<const N: usize>(bytes: &mut [u8], at: usize) -> Result<Span, DecodeError> {
    let (len, rest) = bytes[at..].split_first_chunk_mut::<N>().ok_or(BinaryHeader)?;
    let len = std::mem::replace(len, [0; N]);
    let len = len.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if len > rest.len() {
        return Err(BinaryHeader);
    }
    Ok(Span::new(at + N, at + N + len))
}
