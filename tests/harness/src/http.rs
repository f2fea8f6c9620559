//! One HTTP request, exactly as it is given.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::TIMEOUT;

/// `request` is a method and a path, and any header lines after that. Returns the status and the
/// body. Unless it has a `Host`, that is the address.
#[track_caller]
pub fn http(address: &str, request: &str, body: &[u8]) -> (u16, String) {
    let (line, headers) = request.split_once('\n').unwrap_or((request, ""));
    let mut head = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    let host = (!headers.contains("Host:")).then(|| format!("Host: {address}"));
    headers.lines().chain(host.as_deref()).for_each(|it| head += &format!("{}\r\n", it.trim()));

    let (mut socket, mut answer) = (TcpStream::connect(address).expect("connect"), String::new());
    socket.set_read_timeout(Some(TIMEOUT)).expect("set a timeout");
    socket.write_all(&[head.as_bytes(), b"\r\n", body].concat()).expect("send the request");
    socket.read_to_string(&mut answer).expect("read the answer");
    let (head, body) = answer.split_once("\r\n\r\n").expect("an answer has a head");
    (head[9..12].parse().expect("a status"), body.into())
}
