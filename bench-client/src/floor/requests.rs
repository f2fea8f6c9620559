//! Finds the requests in what the floor has read, and writes their answers.

use std::net::TcpStream;

use anyhow::Result;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::{Codec, Command, Decoder, FrameWriter, Head, frame};

pub(super) struct Requests {
    decoder: Decoder,
    sends: u64,
}

impl Requests {
    pub fn new() -> Self {
        Self { decoder: Decoder::new(), sends: 0 }
    }

    /// Answers the whole frames that `input` starts with. Gives their length, and whether a send
    /// is among them.
    pub fn take(
        &mut self,
        input: &[u8],
        stream: &TcpStream,
        answers: &mut Vec<u8>,
    ) -> Result<(usize, bool)> {
        let (mut taken, sends_before) = (0, self.sends);
        while let Some(length) = frame::frame_len(&input[taken..])?
            && let Some(bytes) = input[taken..].get(..length)
        {
            taken += length;
            let head = match skim_send(bytes) {
                Some(head) => head,
                None => {
                    let frame = self.decoder.decode(bytes)?;
                    if !is_send(frame.head.code) {
                        answer(&Command::from(&frame), stream)?.encode(answers);
                        continue;
                    }
                    frame.head
                }
            };
            FrameWriter::begin(answers, head.response(response::SUCCESS), None)
                .number("queueOffset", self.sends)
                .finish(&[]);
            self.sends += 1;
        }
        Ok((taken, self.sends > sends_before))
    }
}

fn is_send(code: i32) -> bool {
    matches!(code, request::SEND_MESSAGE | request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE)
}

/// Finds the code and the opaque of a send in a JSON header as Java writes it, reading no more.
fn skim_send(frame: &[u8]) -> Option<Head> {
    const OPAQUE: &[u8] = b",\"opaque\":";
    let number = |text: &[u8]| -> Option<i32> {
        str::from_utf8(text.split(|&byte| byte == b',').next()?).ok()?.parse().ok()
    };
    // The top byte is zero for JSON, so any other codec makes this too long.
    let length = u32::from_be_bytes(*frame.get(4..)?.first_chunk()?);
    let header = frame[8..].get(..length as usize)?;
    let code = number(header.strip_prefix(b"{\"code\":")?).filter(|&code| is_send(code))?;
    let at = header.windows(OPAQUE.len()).rposition(|window| window == OPAQUE)?;
    Some(Head::request(Codec::Json, code, number(&header[at + OPAQUE.len()..])?))
}

fn answer(asked: &Command, stream: &TcpStream) -> Result<Command> {
    Ok(match asked.head.code {
        request::GET_BROKER_CLUSTER_INFO => {
            let addresses = serde_json::json!({ "0": stream.local_addr()?.to_string() });
            let cluster = serde_json::json!({
                "brokerAddrTable": {
                    "floor": { "brokerAddrs": addresses, "brokerName": "floor", "cluster": "floor" }
                },
                "clusterAddrTable": { "floor": ["floor"] },
            });
            asked.response(response::SUCCESS).with_body(cluster.to_string())
        }
        request::UPDATE_AND_CREATE_TOPIC => asked.response(response::SUCCESS),
        _ => asked.response(response::REQUEST_CODE_NOT_SUPPORTED).with_remark(
            "the floor only takes sends and answers them; \
             leave out --consumers, --backlog, --one-way, --transactions and --client",
        ),
    })
}
