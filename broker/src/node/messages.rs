//! Reading and writing the messages that begin a connection between replicas.

use ringmq_replication::{HELLO_PREFIX_BYTES, decode, encode, message_len};
use ringmq_tls::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) async fn read_message<T: DeserializeOwned>(
    stream: &mut Stream,
    max_bytes: usize,
) -> Result<T, String> {
    let mut prefix = [0; HELLO_PREFIX_BYTES];
    stream.read_exact(&mut prefix).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("TLS failed: {error}"),
        _ => "the connection was closed".into(),
    })?;
    let len = message_len(&prefix).map_err(|error| error.to_string())?.min(max_bytes);
    // It grows only as bytes come.
    let mut body = Vec::new();
    stream.take(len as u64).read_to_end(&mut body).await.map_err(|error| error.to_string())?;
    decode(&body).map_err(|error| error.to_string())
}

pub(super) async fn write_message(
    stream: &mut Stream,
    message: &impl Serialize,
) -> Result<(), String> {
    stream.write_all(&encode(message)).await.map_err(|error| error.to_string())?;
    stream.flush().await.map_err(|error| error.to_string())
}
