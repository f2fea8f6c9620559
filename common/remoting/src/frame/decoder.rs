//! Turns the bytes of one frame into a [`Frame`].
//!
//! The header is copied once. Its codec then unescapes values within the copy and blanks whatever
//! is not text, so one UTF-8 check covers every name and value, and each is a slice of the copy.

use super::fields::{FieldSpan, HeaderText, Span};
use super::{Codec, Fields, Frame, PREFIX_BYTES, binary, header_layout, json};
use crate::DecodeError;

/// Scratch space beyond this is given back after the rare header that needed it.
const RETAINED_BYTES: usize = 256 << 10;

/// Reusable scratch space; one serves any number of connections.
#[derive(Debug, Default)]
pub struct Decoder {
    header: HeaderText,
    repaired: String,
}

impl Decoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads exactly one frame, length prefix included, as measured by [`super::frame_len`].
    pub fn decode<'a>(&'a mut self, frame: &'a [u8]) -> Result<Frame<'a>, DecodeError> {
        let Some((&[a, b, c, d, word @ ..], rest)) = frame.split_first_chunk::<PREFIX_BYTES>()
        else {
            return Err(DecodeError::FrameLength(frame.len() as i64));
        };
        let claimed = i64::from(i32::from_be_bytes([a, b, c, d])) + 4;
        if claimed != frame.len() as i64 {
            return Err(DecodeError::FrameLength(claimed));
        }
        let (codec, header_len) = header_layout(word, frame.len())?;
        let (source, body) = rest.split_at(header_len);

        if self.header.bytes.capacity() > RETAINED_BYTES {
            *self = Self::default();
        }
        let header = &mut self.header;
        header.bytes.clear();
        header.bytes.extend_from_slice(source);
        header.fields.clear();
        header.remark = Span::default();
        let head = match codec {
            Codec::Json => json::scan(source, header)?,
            Codec::Binary => binary::scan(source, header)?,
        };

        let HeaderText { bytes, remark, fields } = header;
        let text = match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => text,
            Err(_) => repair(bytes, remark, fields, &mut self.repaired),
        };
        let remark = Some(&text[remark.range()]).filter(|remark| !remark.is_empty());
        Ok(Frame { head, remark, fields: Fields { text, spans: fields }, body })
    }
}

/// Replaces what is not UTF-8, as Java does: C++ clients pass on text in any local encoding.
#[cold]
fn repair<'a>(
    bytes: &[u8],
    remark: &mut Span,
    fields: &mut [FieldSpan],
    text: &'a mut String,
) -> &'a str {
    text.clear();
    let spans = fields.iter_mut().flat_map(|field| [&mut field.name, &mut field.value]);
    for span in spans.chain([remark]) {
        *span = Span::append(text, &String::from_utf8_lossy(&bytes[span.range()]));
    }
    text
}
