//! Asks an HTTP address server for the list of name servers.

use std::io;

use ringmq_records::Excerpt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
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

async fn get(url: &str) -> io::Result<Vec<u8>> {
    let rest = url
        .strip_prefix("http://")
        .filter(|rest| rest.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or_else(|| io::Error::other("write the URL as http://host:port/path"))?;
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let mut stream =
        TcpStream::connect(format!("{host}{}", if has_port { "" } else { ":80" })).await?;
    // HTTP/1.0 rules out a chunked answer.
    let request = format!("GET /{path} HTTP/1.0\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;

    let mut response = Vec::new();
    loop {
        let ended = stream.read_buf(&mut response).await? == 0;
        if response.len() > MAX_RESPONSE_BYTES {
            return Err(io::Error::other(format!("the answer is over {MAX_RESPONSE_BYTES} bytes")));
        }
        match whole_body(&response, ended)? {
            Some(body) => return Ok(body.to_vec()),
            None if ended => return Err(io::Error::other("the answer was cut short")),
            None => {}
        }
    }
}

fn whole_body(bytes: &[u8], ended: bool) -> io::Result<Option<&[u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(bytes).map_err(io::Error::other)? else {
        return Ok(None);
    };
    if let Some(status) = response.code.filter(|&status| status != 200) {
        let reason = Excerpt::of(response.reason.unwrap_or_default());
        return Err(io::Error::other(format!("HTTP status {status} {reason}")));
    }
    let len =
        response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Ok(match len.and_then(|len| str::from_utf8(len.value).ok()?.parse::<usize>().ok()) {
        Some(len) => bytes[start..].get(..len),
        None => ended.then(|| &bytes[start..]),
    })
}
