//! Refusing in RocketMQ's protocol, where a client hears only answers to its own requests.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::code::response::NO_PERMISSION;
use crate::frame::frame_len;
use crate::{Command, Decoder, Head};

/// It has room for a send with the longest properties. Bodies are not kept.
const MAX_HEADER_BYTES: u32 = 128 << 10;

/// Answers each request with `why`, but for those that are better left `unanswered`.
pub async fn refuse_requests(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    why: String,
    unanswered: fn(Head) -> bool,
) -> io::Result<()> {
    loop {
        let head = read_head(&mut stream).await?;
        if !(head.is_response() || head.is_oneway() || unanswered(head)) {
            let refusal = Command::new(head.response(NO_PERMISSION)).with_remark(&why);
            stream.write_all(&refusal.to_bytes()).await?;
            stream.flush().await?;
        }
    }
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Head> {
    let (len, layout) = (stream.read_u32().await?, stream.read_u32().await?);
    let header_len = layout & 0x00FF_FFFF;
    frame_len([len, layout].map(u32::to_be_bytes).as_flattened()).map_err(io::Error::other)?;
    if header_len > MAX_HEADER_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    // The same frame, as if it had no body.
    let mut frame = [4 + header_len, layout].map(u32::to_be_bytes).concat();
    frame.resize(frame.len() + header_len as usize, 0);
    stream.read_exact(&mut frame[8..]).await?;
    let mut body = stream.take(len.saturating_sub(4 + header_len).into());
    tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
    Decoder::new().decode(&frame).map(|frame| frame.head).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answers_to(requests: &[u8]) -> Vec<u8> {
        let mut answers = Vec::new();
        let stream = tokio::io::join(requests, &mut answers);
        refuse_requests(stream, "why".into(), |head| head.code == 36).await.unwrap_err();
        answers
    }

    #[tokio::test]
    async fn each_request_gets_the_reason_and_damaged_ones_no_more() {
        let request = |code, opaque| {
            let mut request = Command::request(code).with("topic", "t").with_body(vec![7; 100]);
            request.head.opaque = opaque;
            request
        };
        let mut oneway = request(10, 2);
        oneway.head = oneway.head.oneway();
        let requests = [request(10, 1), oneway, request(36, 3), request(105, 4)];
        let bytes = requests.each_ref().map(Command::to_bytes).concat();
        let refusal = |index: usize| requests[index].response(NO_PERMISSION).with_remark("why");
        let expected = [refusal(0).to_bytes(), refusal(3).to_bytes()].concat();
        assert_eq!(answers_to(&bytes).await, expected);

        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut damaged = bytes.clone();
            damaged[rng.usize(..bytes.len())] = rng.u8(..);
            assert!(answers_to(&damaged).await.len() < 2 * expected.len());
        }
    }
}
