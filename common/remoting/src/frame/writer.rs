//! Writes a frame straight into the caller's buffer, in either codec.

use ringmq_records::hex;

use super::{Codec, Head, PREFIX_BYTES};
use crate::limits::MAX_REMARK_BYTES;

/// One frame in the making: [`begin`](Self::begin), any fields, then one `finish`.
///
/// The caller keeps the frame within [`crate::limits`]; the peer refuses one that is not.
#[derive(Debug)]
#[must_use = "a frame is not valid until it is finished"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    head: Head,
    remark: &'a str,
    frame_start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    /// Starts a frame at the end of `out`. A code too large for a binary header is sent as JSON.
    #[inline(always)]
    pub fn begin(out: &'a mut Vec<u8>, mut head: Head, remark: Option<&'a str>) -> Self {
        let remark = remark.map_or("", cut_to_limit);
        let frame_start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        match (head.codec, i16::try_from(head.code), i16::try_from(head.version)) {
            (Codec::Binary, Ok(code), Ok(version)) => {
                out.extend_from_slice(&code.to_be_bytes());
                out.push(head.language.ordinal());
                out.extend_from_slice(&version.to_be_bytes());
                out.extend_from_slice(&head.opaque.to_be_bytes());
                out.extend_from_slice(&head.flag.to_be_bytes());
                out.extend_from_slice(&(remark.len() as u32).to_be_bytes());
                out.extend_from_slice(remark.as_bytes());
                out.extend_from_slice(&[0; 4]);
            }
            _ => {
                // Keys go in alphabetical order, which Java clients parse fastest.
                head.codec = Codec::Json;
                out.extend_from_slice(br#"{"code":"#);
                push_number(out, head.code);
                out.extend_from_slice(br#","extFields":{"#);
            }
        }
        Self { fields_start: out.len(), out, head, remark, frame_start }
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str, value: &str) -> &mut Self {
        self.pieces(name, |pieces| pieces.text(value))
    }

    /// Written as text, the only kind of value that every client reads.
    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl itoa::Integer) -> &mut Self {
        self.pieces(name, |pieces| pieces.number(value))
    }

    #[inline]
    pub fn boolean(&mut self, name: &str, value: bool) -> &mut Self {
        self.text(name, if value { "true" } else { "false" })
    }

    /// A field whose value `write` supplies piece by piece.
    #[inline(always)]
    pub fn pieces(&mut self, name: &str, write: impl FnOnce(&mut ValueWriter<'_>)) -> &mut Self {
        let (out, codec) = (&mut *self.out, self.head.codec);
        match codec {
            Codec::Json => {
                if out.len() > self.fields_start {
                    out.push(b',');
                }
                out.push(b'"');
                push_escaped(out, name);
                out.extend_from_slice(br#"":""#);
            }
            Codec::Binary => {
                out.extend_from_slice(&(name.len() as u16).to_be_bytes());
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(&[0; 4]);
            }
        }
        let value_start = out.len();
        write(&mut ValueWriter { out, codec });
        match codec {
            Codec::Json => out.push(b'"'),
            Codec::Binary => patch_length_before(out, value_start),
        }
        self
    }

    #[inline(always)]
    pub fn finish(&mut self, body: &[u8]) {
        self.finish_before_body(body.len());
        self.out.extend_from_slice(body);
    }

    /// Ends the header. The caller sends exactly `body_len` bytes after it.
    #[inline(always)]
    pub fn finish_before_body(&mut self, body_len: usize) {
        let (out, head) = (&mut *self.out, self.head);
        match head.codec {
            Codec::Json => {
                out.extend_from_slice(br#"},"flag":"#);
                push_number(out, head.flag);
                out.extend_from_slice(br#","language":""#);
                out.extend_from_slice(head.language.name().as_bytes());
                out.extend_from_slice(br#"","opaque":"#);
                push_number(out, head.opaque);
                if !self.remark.is_empty() {
                    out.extend_from_slice(br#","remark":""#);
                    push_escaped(out, self.remark);
                    out.push(b'"');
                }
                out.extend_from_slice(br#","version":"#);
                push_number(out, head.version);
                out.push(b'}');
            }
            Codec::Binary => patch_length_before(out, self.fields_start),
        }
        let header_len = out.len() - self.frame_start - PREFIX_BYTES;
        let prefix = &mut out[self.frame_start..][..PREFIX_BYTES];
        debug_assert_eq!(prefix, [0; PREFIX_BYTES], "a frame is finished once");
        prefix[..4].copy_from_slice(&((4 + header_len + body_len) as u32).to_be_bytes());
        prefix[4..].copy_from_slice(&(header_len as u32).to_be_bytes());
        prefix[4] = head.codec as u8;
    }
}

/// Appends to the value of one field.
#[derive(Debug)]
pub struct ValueWriter<'a> {
    out: &'a mut Vec<u8>,
    codec: Codec,
}

impl ValueWriter<'_> {
    #[inline(always)]
    pub fn text(&mut self, text: &str) {
        match self.codec {
            Codec::Json => push_escaped(self.out, text),
            Codec::Binary => self.out.extend_from_slice(text.as_bytes()),
        }
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) {
        push_number(self.out, number);
    }

    /// Text that is known to need no escape.
    #[inline(always)]
    pub(crate) fn plain(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    /// Two upper-case hexadecimal digits for each byte of some 32-bit words.
    #[inline(always)]
    pub(crate) fn hex(&mut self, bytes: &[u8]) {
        hex::push(self.out, bytes);
    }
}

fn cut_to_limit(remark: &str) -> &str {
    (0..=remark.len().min(MAX_REMARK_BYTES)).rev().find_map(|end| remark.get(..end)).unwrap_or("")
}

/// Fills the four bytes before `start` with the length of what follows it.
#[inline]
fn patch_length_before(out: &mut [u8], start: usize) {
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

#[inline(always)]
fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    // For so few bytes, a call to `memcpy` costs more than the loop.
    itoa::Buffer::new().format(number).bytes().for_each(|digit| out.push(digit));
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

#[inline(always)]
fn push_escaped(out: &mut Vec<u8>, text: &str) {
    // With no early exit this vectorises, and for a literal it is decided at compile time.
    if text.bytes().fold(false, |any, byte| any | needs_escape(byte)) {
        push_with_escapes(out, text.as_bytes());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

fn push_with_escapes(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(|&byte| needs_escape(byte)) {
        out.extend_from_slice(&text[..at]);
        let [high, low] = hex::digits(text[at]);
        out.extend_from_slice(&[b'\\', b'u', b'0', b'0', high, low]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
