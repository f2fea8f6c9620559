//! Asks an HTTP address server for the list of name servers.

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST};
use hyper::{Request, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{Error, Result, SHORT_TIMEOUT, parse_addresses};

const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Fetches an `http://` URL whose first line is a list such as `10.0.0.1:9876;10.0.0.2:9876`.
///
/// Follows no redirect, so that it contacts only the host that the user named.
pub async fn discover(url: &str) -> Result<Vec<String>> {
    let failed = |cause: String| Error::Discovery { url: url.escape_debug().to_string(), cause };
    let body = match timeout(SHORT_TIMEOUT, get(url)).await {
        Ok(body) => body.map_err(|error| failed(error.to_string()))?,
        Err(_) => return Err(failed(format!("no answer within {SHORT_TIMEOUT:?}"))),
    };
    let body = String::from_utf8_lossy(&body);
    parse_addresses(body.trim().lines().next().unwrap_or_default())
        .map_err(|error| failed(error.to_string()))
}

async fn get(url: &str) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let rest = url
        .strip_prefix("http://")
        .filter(|rest| rest.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or("write the URL as http://host:port/path")?;
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let stream = TcpStream::connect(format!("{host}{}", if has_port { "" } else { ":80" })).await?;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_RESPONSE_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    let request = Request::get(format!("/{path}")).version(Version::HTTP_10);
    let request = request.header(HOST, host).header(CONNECTION, "close").body(String::new())?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        if response.status() != StatusCode::OK {
            return Err(format!("HTTP status {}", response.status()).into());
        }
        match Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(format!("the answer is over {MAX_RESPONSE_BYTES} bytes").into())
            }
            Err(_) => Err("the answer was cut short".into()),
        }
    };
    // The connection ends with the exchange, and reports its errors through it.
    tokio::join!(exchange, connection).0
}
