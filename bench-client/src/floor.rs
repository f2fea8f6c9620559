//! The floor: a server that only reads sends, appends them to a file and answers.
//!
//! It checks nothing, indexes nothing and serves no pulls, so its cost is what the kernel asks of
//! any broker that writes through the page cache. Each connection has a thread and a file. All
//! that one read brings shares one write, one sync and one answering write.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, ensure};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::{Codec, Command, Decoder, FrameWriter, Head, frame};
use rustix::fs::{FallocateFlags, fallocate};

const READ_BYTES: usize = 512 << 10;
const RESERVE_BYTES: u64 = 64 << 20;
const MAX_CONNECTIONS: usize = 1024;

/// Serves until the listener fails. It is its own name server. `on_error` hears why a connection
/// was closed.
pub fn serve_floor(
    listener: &TcpListener,
    dir: &Path,
    sync: bool,
    on_error: impl Fn(anyhow::Error) + Sync,
) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
    ensure!(fs::read_dir(dir)?.next().is_none(), "{dir:?} is not empty; name a new folder");
    let (open, on_error) = (&AtomicUsize::new(0), &on_error);
    thread::scope(|scope| {
        for (number, stream) in listener.incoming().enumerate() {
            let stream = stream.context("cannot accept a connection")?;
            if open.load(Relaxed) >= MAX_CONNECTIONS {
                continue;
            }
            open.fetch_add(1, Relaxed);
            let serve = move || {
                let path = dir.join(format!("{number}.log"));
                let mut log = Log { path: &path, file: None, sync, written: 0, reserved: 0 };
                serve_connection(stream, &mut log).unwrap_or_else(on_error);
                open.fetch_sub(1, Relaxed);
            };
            thread::Builder::new().spawn_scoped(scope, serve).context("cannot start a thread")?;
        }
        Ok(())
    })
}

struct Log<'a> {
    path: &'a Path,
    file: Option<File>,
    sync: bool,
    written: u64,
    reserved: u64,
}

impl Log<'_> {
    fn append(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create_new(self.path)?),
        };
        self.written += bytes.len() as u64;
        if self.written > self.reserved {
            // Only a saving, which not every file system offers.
            let more = self.written - self.reserved + RESERVE_BYTES;
            let _ = fallocate(&*file, FallocateFlags::empty(), self.reserved, more);
            self.reserved += more;
        }
        file.write_all(bytes)?;
        if self.sync { file.sync_data() } else { Ok(()) }
    }
}

fn serve_connection(mut stream: TcpStream, log: &mut Log<'_>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut decoder = Decoder::new();
    let (mut input, mut filled) = (vec![0; READ_BYTES], 0);
    let (mut answers, mut sends) = (Vec::new(), 0u64);
    loop {
        match stream.read(&mut input[filled..])? {
            0 => return Ok(()),
            count => filled += count,
        }
        let (mut taken, sends_before) = (0, sends);
        while let Some(length) = frame::frame_len(&input[taken..filled])? {
            let Some(bytes) = input[taken..filled].get(..length) else {
                input.resize(input.len().max(length), 0);
                break;
            };
            taken += length;
            let head = match skim_send(bytes) {
                Some(head) => head,
                None => {
                    let frame = decoder.decode(bytes)?;
                    if !is_send(frame.head.code) {
                        answer(&Command::from(&frame), &stream)?.encode(&mut answers);
                        continue;
                    }
                    frame.head
                }
            };
            FrameWriter::begin(&mut answers, head.response(response::SUCCESS), None)
                .number("queueOffset", sends)
                .finish(&[]);
            sends += 1;
        }
        if sends > sends_before {
            log.append(&input[..taken]).with_context(|| format!("cannot write {:?}", log.path))?;
        }
        stream.write_all(&answers)?;
        answers.clear();
        input.copy_within(taken..filled, 0);
        filled -= taken;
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
        _ => asked
            .response(response::REQUEST_CODE_NOT_SUPPORTED)
            .with_remark("the floor only takes sends; leave out --consumers and --backlog"),
    })
}
