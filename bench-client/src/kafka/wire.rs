//! The frames of requests and responses.

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, ListOffsetsRequest,
    MetadataRequest, ProduceRequest, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

/// Above the largest fetch that is asked for, with one more batch of the largest size.
const MAX_RESPONSE_BYTES: usize = 128 << 20;
const CLIENT_ID: StrBytes = StrBytes::from_static_str("ringmq-bench");

/// A request with the one version in which it is sent, so that every broker gets the same bytes.
/// Kafka has had them all since 2.4.
pub(super) trait Api: Request {
    const VERSION: i16;
}

macro_rules! apis {
    ($($request:ident: $version:literal),*) => {
        $(impl Api for $request {
            const VERSION: i16 = $version;
        })*
        /// Each one's name, key and version.
        pub(super) const APIS: &[(&str, i16, i16)] =
            &[$((stringify!($request), $request::KEY, $version)),*];
    };
}

apis!(
    ApiVersionsRequest: 0,
    MetadataRequest: 8,
    CreateTopicsRequest: 4,
    DeleteTopicsRequest: 3,
    ListOffsetsRequest: 5,
    ProduceRequest: 8,
    FetchRequest: 11
);

pub(super) fn write<R: Api>(request: &R, id: i32, out: &mut Vec<u8>) {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(R::VERSION)
        .with_correlation_id(id)
        .with_client_id(Some(CLIENT_ID));
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    header
        .encode(out, R::header_version(R::VERSION))
        .and_then(|()| request.encode(out, R::VERSION))
        .expect("its fields are of this version, and the options' limits keep them small");
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The frame at the start of `input`, with its length, once it has all come.
pub(super) fn frame(input: &[u8]) -> Result<Option<&[u8]>> {
    let Some(length) = input.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    ensure!(length <= MAX_RESPONSE_BYTES, "the peer does not speak Kafka's protocol");
    Ok(input.get(..4 + length))
}

/// Reads a [`frame`], which has to answer the request `id`: responses come in their requests' order.
pub(super) fn read<R: Api>(frame: &[u8], id: i32) -> Result<R::Response> {
    const MALFORMED: &str = "a response is malformed";
    let mut rest = frame.get(4..).context(MALFORMED)?;
    let header = ResponseHeader::decode(&mut rest, R::Response::header_version(R::VERSION));
    let found = header.context(MALFORMED)?.correlation_id;
    ensure!(found == id, "the broker answered request {found} where {id} was due");
    R::Response::decode(&mut rest, R::VERSION).context(MALFORMED)
}

/// An error code's name, and the broker's own words if it gave any.
pub(super) fn describe(error: ResponseError, message: Option<&str>) -> String {
    message.map_or_else(|| error.to_string(), |message| format!("{error}: {message}"))
}

pub(super) fn succeeded(code: i16, message: Option<&str>) -> Result<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    bail!("refused with code {code}: {:?}", describe(error, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer to produce 7: one partition of topic `t`, stored at offset 9.
    fn answer() -> Vec<u8> {
        let body = [
            &7i32.to_be_bytes()[..],
            &[0, 0, 0, 1, 0, 1, b't', 0, 0, 0, 1],
            &[0; 6],
            &9i64.to_be_bytes(),
            &[0; 16],
            &[0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0],
        ]
        .concat();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    #[test]
    fn a_response_is_read_only_whole_and_in_its_turn() {
        let bytes = answer();
        assert!((0..bytes.len()).all(|len| frame(&bytes[..len]).unwrap().is_none()));
        assert_eq!(frame(&bytes.repeat(2)).unwrap(), Some(&bytes[..]));
        let response = read::<ProduceRequest>(&bytes, 7).unwrap();
        assert_eq!(response.responses[0].partition_responses[0].base_offset, 9);
        assert!(read::<ProduceRequest>(&bytes, 6).is_err());
        assert!(frame(b"HTTP/1.1 400").is_err());
    }

    #[test]
    fn a_damaged_response_is_no_panic() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let mut bytes = answer();
            let at = random.usize(8..bytes.len());
            bytes[at] = random.u8(..);
            assert!(read::<ProduceRequest>(&bytes[..at], 7).is_err());
            refused += usize::from(read::<ProduceRequest>(&bytes, 7).is_err());
            refused += usize::from(read::<FetchRequest>(&bytes, 7).is_err());
        }
        assert!((1..10_000).contains(&refused), "{refused}");
    }
}
