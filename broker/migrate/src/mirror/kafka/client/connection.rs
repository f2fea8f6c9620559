//! One connection to a broker's Kafka port, with one request at a time.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use ringmq_client::Dialer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Fault, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_RESPONSE_BYTES: u32 = 128 << 20;
/// The feature by which ringmq says that it stores a batch at the offset that it is given.
const COPY_FEATURE: &str = "ringmq.copy";

/// The versions that the mirror speaks. Kafka 2.6 has one of each.
const SPOKEN: &[(ApiKey, i16, i16)] = &[
    (ApiKey::Produce, 8, 9),
    (ApiKey::Fetch, 11, 12),
    (ApiKey::ListOffsets, 5, 6),
    (ApiKey::Metadata, 9, 12),
    (ApiKey::OffsetCommit, 8, 8),
    (ApiKey::OffsetFetch, 7, 7),
    (ApiKey::FindCoordinator, 3, 3),
    (ApiKey::ListGroups, 4, 5),
    (ApiKey::SaslHandshake, 1, 1),
    (ApiKey::SaslAuthenticate, 2, 2),
    (ApiKey::CreateTopics, 5, 7),
    (ApiKey::CreatePartitions, 2, 3),
    (ApiKey::DescribeConfigs, 2, 4),
    (ApiKey::IncrementalAlterConfigs, 1, 1),
];

pub struct Connection {
    stream: ringmq_tls::Stream,
    address: String,
    served: ApiVersionsResponse,
    correlation: i32,
}

impl Connection {
    pub async fn open(dialer: &Dialer, address: &str) -> Result<Self> {
        let open = async {
            let socket = TcpStream::connect(address).await?;
            // A socket that has reached itself would keep the broker from its port.
            if socket.local_addr()? == socket.peer_addr()? {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            socket.set_nodelay(true)?;
            dialer.secure(address, socket).await
        };
        let stream = within(CONNECT_TIMEOUT, open).await.map_err(|why| {
            Fault::Unreachable(format!(
                "cannot connect to {address}: {why}; check the address and the TLS options"
            ))
        })?;
        let mut connection =
            Self { stream, address: address.into(), served: Default::default(), correlation: 0 };
        let hello = ApiVersionsRequest::default()
            .with_client_software_name("ringmq-mirror".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        connection.served = connection.call_in(3, &hello).await?;
        Ok(connection)
    }

    pub fn takes_copies(&self) -> bool {
        self.served.supported_features.iter().any(|it| it.name.as_str() == COPY_FEATURE)
    }

    /// After an error the connection is of no further use.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let served = self.served.api_keys.iter().find(|it| it.api_key == R::KEY);
        let spoken = SPOKEN.iter().find(|it| it.0 as i16 == R::KEY);
        let version = served.zip(spoken).and_then(|(served, &(_, min, max))| {
            Some(max.min(served.max_version)).filter(|&it| it >= min.max(served.min_version))
        });
        let version = version.ok_or_else(|| self.not_understood())?;
        self.call_in(version, request).await
    }

    fn not_understood(&self) -> Fault {
        let address = &self.address;
        Fault::Refused(format!(
            "{address} does not answer as Kafka 2.6 or later does; give a broker's Kafka port"
        ))
    }

    async fn call_in<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.correlation = self.correlation.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation)
            .with_client_id(Some("ringmq-mirror".into()));
        let mut frame = BytesMut::zeroed(4);
        header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|why| Fault::Refused(format!("cannot encode a request: {why}")))?;
        let len = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&len.to_be_bytes());

        let mut body = within(CALL_TIMEOUT, self.exchange(&frame)).await.map_err(|why| {
            Fault::Unreachable(format!(
                "no answer from {}: {why}; check that it runs, that this is its Kafka port, and \
                 whether that needs TLS or credentials",
                self.address
            ))
        })?;
        ResponseHeader::decode(&mut body, R::Response::header_version(version))
            .ok()
            .filter(|header| header.correlation_id == self.correlation)
            .and_then(|_| R::Response::decode(&mut body, version).ok())
            .ok_or_else(|| self.not_understood())
    }

    async fn exchange(&mut self, frame: &[u8]) -> io::Result<Bytes> {
        self.stream.write_all(frame).await?;
        self.stream.flush().await?;
        let len = self.stream.read_u32().await?;
        if len > MAX_RESPONSE_BYTES {
            return Err(io::Error::other(format!("its response claims {len} bytes")));
        }
        let mut body = vec![0; len as usize];
        self.stream.read_exact(&mut body).await?;
        Ok(body.into())
    }
}

async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(time, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
