//! Kafka's frames and headers. Produce and Fetch are read and written here, in place. Every other
//! body goes through `kafka-protocol`.

pub mod fetch;
mod fields;
pub mod produce;
pub mod share;
mod subscription;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use fields::FieldReader;
pub use fields::TopicRef;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable};
pub use subscription::subscribed_topics;

/// As Kafka's `socket.request.max.bytes`, up to which some clients fill a produce.
pub const MAX_FRAME_BYTES: usize = 100 << 20;
/// Any other request takes many times its size once it is decoded.
pub const MAX_DECODED_BYTES: usize = 4 << 20;

/// Bytes that are no request. As in Kafka, they close the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a request claims {0} bytes, and the limit is {1}")]
    Length(i32, usize),
    #[error(
        "version {version} of the request with the key {key} is not served; use a client that negotiates versions"
    )]
    Unsupported { key: i16, version: i16 },
    #[error("a request's header is malformed")]
    Header,
    #[error("a {0:?} request is malformed: {1}")]
    Body(ApiKey, String),
}

/// The length of the frame that `buffered` starts with, once that can be told.
#[inline]
pub fn frame_len(buffered: &[u8]) -> Result<Option<usize>, DecodeError> {
    let Some((len, rest)) = buffered.split_first_chunk() else { return Ok(None) };
    let claimed = i32::from_be_bytes(*len);
    let is_other = rest.first_chunk().is_some_and(|key| *key != [0, ApiKey::Produce as u8]);
    let limit = if is_other { MAX_DECODED_BYTES } else { MAX_FRAME_BYTES };
    let len = usize::try_from(claimed).ok().filter(|&len| len <= limit);
    len.map(|len| Some(len + 4)).ok_or(DecodeError::Length(claimed, limit))
}

/// What a response needs of its request's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub key: ApiKey,
    pub version: i16,
    pub correlation: i32,
}

pub struct Frame<'a> {
    pub head: Head,
    pub client_id: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a whole frame. The version may be one that is not served.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = FieldReader::new(frame, false);
        let mut numbers = || Some((fields.i32()?, fields.i16()?, fields.i16()?, fields.i32()?));
        let (_, key, version, correlation) = numbers().ok_or(DecodeError::Header)?;
        let key = ApiKey::try_from(key).map_err(|()| DecodeError::Unsupported { key, version })?;
        let head = Head { key, version, correlation };
        let client_id = fields.nullable_text().ok_or(DecodeError::Header)?.unwrap_or_default();
        let mut fields = FieldReader::new(fields.rest(), head.is_flexible());
        fields.skip_tags().ok_or(DecodeError::Header)?;
        Ok(Self { head, client_id, body: fields.rest() })
    }
}

impl Head {
    /// Whether lengths are varints, and structures end with tagged fields.
    #[inline]
    pub fn is_flexible(self) -> bool {
        self.key.request_header_version(self.version) >= 2
    }

    /// Whether a Produce or a Fetch names topics by their ids.
    #[inline]
    pub fn has_topic_ids(self) -> bool {
        self.version >= 13
    }

    #[cold]
    fn malformed(self) -> DecodeError {
        DecodeError::Body(self.key, "a length runs past its end".into())
    }

    pub fn decode<T: Decodable>(self, mut body: Bytes) -> Result<T, DecodeError> {
        T::decode(&mut body, self.version)
            .map_err(|why| DecodeError::Body(self.key, why.to_string()))
    }

    /// Appends a whole response. A field that this version lacks may make that fail.
    pub fn encode(self, body: &impl Encodable, out: &mut Vec<u8>) -> Result<(), String> {
        let start = self.begin_response(out);
        let encoded = body.encode(out, self.version);
        end_response(out, start, 0);
        encoded.map_err(|why| {
            out.truncate(start);
            format!("cannot encode version {} of a {:?} response: {why}", self.version, self.key)
        })
    }

    /// Appends a response's header, and returns where it starts.
    #[inline]
    pub(crate) fn begin_response(self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.extend_from_slice([0, self.correlation].map(i32::to_be_bytes).as_flattened());
        if self.key.response_header_version(self.version) > 0 {
            out.push(0);
        }
        start
    }
}

/// Sets the length of the response at `start`, which also has `stored` bytes that are not in `out`.
#[inline]
pub(crate) fn end_response(out: &mut [u8], start: usize, stored: usize) {
    let len = (out.len() - start - 4 + stored) as u32;
    out[start..start + 4].copy_from_slice(&len.to_be_bytes());
}
