//! Producers that write as fast as their sockets take it, whatever the broker has answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ringmq_harness::{block_on, spawn};
use ringmq_remoting::Decoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::task::JoinHandle;

use crate::wire::{noise, send};

const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub connections: usize,
    /// On each connection.
    pub sends: usize,
    pub body_bytes: usize,
}

impl Shape {
    pub fn total(self) -> u64 {
        (self.connections * self.sends) as u64
    }
}

/// It sends to the four queues of the topic `t`.
pub struct Flood {
    written: Arc<AtomicU64>,
    readers: Vec<JoinHandle<Vec<i32>>>,
}

impl Flood {
    pub fn start(address: &str, shape: Shape) -> Self {
        let frames = [0, 1, 2, 3].map(|id| send("t", id, noise(0, shape.body_bytes)).to_bytes());
        let (frames, written) = (Arc::new(frames), Arc::new(AtomicU64::new(0)));
        let connect = |_| block_on(TcpStream::connect(address)).expect("connect").into_split();
        let sockets: Vec<_> = (0..shape.connections).map(connect).collect();
        let mut readers = Vec::new();
        for (first, (reader, mut writer)) in sockets.into_iter().enumerate() {
            let (frames, written) = (Arc::clone(&frames), Arc::clone(&written));
            spawn(async move {
                for frame in frames.iter().cycle().skip(first % 4).take(shape.sends) {
                    for part in frame.chunks(64 << 10) {
                        writer.write_all(part).await.expect("the broker keeps the connection");
                        written.fetch_add(part.len() as u64, Ordering::Relaxed);
                    }
                }
                writer.forget();
            });
            readers.push(spawn(read_codes(reader, shape.sends)));
        }
        Self { written, readers }
    }

    /// Returns once the sockets have taken nothing more for a while.
    pub fn wait_until_held_back(&self) {
        let mut before = 0;
        ringmq_harness::eventually("the producers are held back", || {
            std::thread::sleep(Duration::from_millis(500));
            let now = self.written.load(Ordering::Relaxed);
            std::mem::replace(&mut before, now) == now && now > 0
        });
    }

    /// How many sends got each response code.
    pub fn finish(self) -> BTreeMap<i32, u64> {
        let mut counts = BTreeMap::new();
        for reader in self.readers {
            let codes = block_on(async { tokio::time::timeout(DEADLINE, reader).await });
            for code in codes.expect("every send is answered").unwrap() {
                *counts.entry(code).or_default() += 1;
            }
        }
        counts
    }
}

async fn read_codes(socket: OwnedReadHalf, count: usize) -> Vec<i32> {
    let (mut socket, mut decoder, mut codes) = (BufReader::new(socket), Decoder::new(), Vec::new());
    while codes.len() < count {
        let len = socket.read_u32().await.expect("the broker keeps the connection");
        let mut frame = len.to_be_bytes().to_vec();
        frame.resize(4 + len as usize, 0);
        socket.read_exact(&mut frame[4..]).await.unwrap();
        codes.push(decoder.decode(&frame).unwrap().head.code);
    }
    codes
}
