//! The protocol, through its public interface.
//!
//! The files in `samples/` were written by RocketMQ 5.5.0's Java classes (`heartbeat.json` through
//! fastjson 1, which emits references). Random tests are seeded, and name the seed when they fail.

mod bodies;
mod frames;
mod random;
mod sends;

use std::net::SocketAddr;

use ringmq_remoting::send::SendContext;

const SEND_JSON: &[u8] = include_bytes!("samples/send-json.bin");
const SEND_BINARY: &[u8] = include_bytes!("samples/send-binary.bin");
const BATCH: &[u8] = include_bytes!("samples/batch.bin");
const RECORD: &[u8] = include_bytes!("samples/record.bin");
const HEARTBEAT: &[u8] = include_bytes!("samples/heartbeat.json");
const REGISTER: &[u8] = include_bytes!("samples/register.json");
const REGISTER_COMPRESSED: &[u8] = include_bytes!("samples/register-compressed.bin");

fn host(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn context() -> SendContext {
    SendContext::new("east", "DefaultRegion", true, host("10.0.0.1:10911"), 4 << 20)
}

/// A frame with this JSON header and no body.
fn json_frame(header: impl AsRef<[u8]>) -> Vec<u8> {
    let len = header.as_ref().len() as u32;
    [&(len + 4).to_be_bytes(), &len.to_be_bytes(), header.as_ref()].concat()
}
