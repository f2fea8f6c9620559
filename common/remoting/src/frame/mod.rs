//! Remoting frames: `i32 length of the rest | u8 codec | u24 header length | header | body`.
//!
//! [`frame_len`] finds where a frame ends, a [`Decoder`] reads it and a [`FrameWriter`] writes one.
//! [`Command`] is the owned form, for everything off the data path.

mod binary;
mod command;
mod decoder;
mod fields;
mod head;
mod json;
mod writer;

pub use command::Command;
pub use decoder::Decoder;
pub use fields::{Fields, FromField};
pub(crate) use fields::{optional, required};
pub use head::{Codec, Head, Language, VERSION};
pub use writer::{FrameWriter, ValueWriter};

use crate::DecodeError;
use crate::limits::{MAX_FRAME_BYTES, MAX_HEADER_BYTES};

/// The frame's length, the codec and the header's length.
const PREFIX_BYTES: usize = 8;

/// A request or response, borrowed from the bytes received and from the [`Decoder`].
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub head: Head,
    pub remark: Option<&'a str>,
    pub fields: Fields<'a>,
    pub body: &'a [u8],
}

/// The whole length of the frame that `buffered` starts with, or `None` until that is known.
///
/// An impossible prefix is refused at once, before anything is buffered for it.
#[inline]
pub fn frame_len(buffered: &[u8]) -> Result<Option<usize>, DecodeError> {
    let Some((len, rest)) = buffered.split_first_chunk() else {
        return Ok(None);
    };
    let len = i64::from(i32::from_be_bytes(*len)) + 4;
    if !(PREFIX_BYTES as i64..=MAX_FRAME_BYTES as i64).contains(&len) {
        return Err(DecodeError::FrameLength(len));
    }
    if let Some(word) = rest.first_chunk() {
        header_layout(*word, len as usize)?;
    }
    Ok(Some(len as usize))
}

/// The header's codec and length, from the second word of a frame of `frame_len` bytes.
#[inline]
fn header_layout(word: [u8; 4], frame_len: usize) -> Result<(Codec, usize), DecodeError> {
    let codec = match word[0] {
        0 => Codec::Json,
        1 => Codec::Binary,
        other => return Err(DecodeError::UnknownCodec(other)),
    };
    let len = (u32::from_be_bytes(word) & 0x00FF_FFFF) as usize;
    if len > MAX_HEADER_BYTES || PREFIX_BYTES + len > frame_len {
        return Err(DecodeError::HeaderLength(len));
    }
    Ok((codec, len))
}
