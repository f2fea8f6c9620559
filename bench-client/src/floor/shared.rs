//! A thread of the floor that serves many connections. Those that are readable together share one
//! buffer, one write and one sync.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::retry_on_intr;

use super::READ_BYTES;
use super::log::Log;
use super::requests::Requests;

/// A write is started once this much has been read.
const WRITE_BYTES: usize = 1 << 20;

type OnError = Arc<dyn Fn(anyhow::Error) + Send + Sync>;

pub(super) struct SharedThread {
    epoll: Arc<OwnedFd>,
    arrivals: mpsc::Sender<Arc<TcpStream>>,
}

impl SharedThread {
    pub fn start(log: Log, on_error: OnError) -> Result<Self> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let (arrivals, arrived) = mpsc::channel();
        let watched = epoll.clone();
        let run = move || serve(&watched, &arrived, log, &on_error).unwrap_or_else(&*on_error);
        thread::Builder::new().spawn(run).context("cannot start a thread")?;
        Ok(Self { epoll, arrivals })
    }

    pub fn add(&self, stream: TcpStream) -> Result<()> {
        // The thread must be able to find the connection before its first event.
        let stream = Arc::new(stream);
        self.arrivals.send(stream.clone()).map_err(|_| anyhow!("a thread has failed"))?;
        Ok(epoll::add(&self.epoll, &stream, EventData::new_u64(key(&stream)), EventFlags::IN)?)
    }
}

fn key(stream: &TcpStream) -> u64 {
    stream.as_raw_fd() as u64
}

struct Connection {
    stream: Arc<TcpStream>,
    /// The start of a request whose end has not come yet.
    partial: Vec<u8>,
    answers: Vec<u8>,
}

/// The sends that the next write takes are `bytes[..filled]`.
#[derive(Default)]
struct Input {
    bytes: Vec<u8>,
    filled: usize,
}

impl Connection {
    /// Says whether the connection is still open.
    fn read(&mut self, input: &mut Input, requests: &mut Requests) -> Result<bool> {
        let kept = self.partial.len();
        input.bytes.resize(input.bytes.len().max(input.filled + kept + READ_BYTES), 0);
        let room = &mut input.bytes[input.filled..];
        room[..kept].copy_from_slice(&self.partial);
        let count = (&*self.stream).read(&mut room[kept..])?;
        let read = &room[..kept + count];
        let (taken, has_sends) = requests.take(read, &self.stream, &mut self.answers)?;
        read[taken..].clone_into(&mut self.partial);
        input.filled += if has_sends { taken } else { 0 };
        Ok(count > 0)
    }

    fn answer(&mut self) -> Result<bool> {
        (&*self.stream).write_all(&self.answers)?;
        self.answers.clear();
        Ok(true)
    }
}

fn serve(
    epoll: &OwnedFd,
    arrived: &mpsc::Receiver<Arc<TcpStream>>,
    mut log: Log,
    on_error: &OnError,
) -> Result<()> {
    let mut connections = HashMap::default();
    let (mut events, mut unanswered) = (Vec::with_capacity(4096), Vec::new());
    let (mut input, mut requests) = (Input::default(), Requests::new());
    loop {
        retry_on_intr(|| epoll::wait(epoll, spare_capacity(&mut events), None))?;
        connections.extend(arrived.try_iter().map(|stream| {
            (key(&stream), Connection { stream, partial: Vec::new(), answers: Vec::new() })
        }));
        let mut step = |key, act: &mut dyn FnMut(&mut Connection) -> Result<bool>| {
            match connections.get_mut(&key).map(act) {
                None | Some(Ok(true)) => return,
                Some(outcome) => outcome.map(drop).unwrap_or_else(&**on_error),
            }
            connections.remove(&key);
        };
        while let Some(event) = events.pop() {
            let key = event.data.u64();
            step(key, &mut |connection| connection.read(&mut input, &mut requests));
            unanswered.push(key);
            if events.is_empty() || input.filled >= WRITE_BYTES {
                if input.filled > 0 {
                    log.append(&input.bytes[..std::mem::take(&mut input.filled)])?;
                }
                unanswered.drain(..).for_each(|key| step(key, &mut Connection::answer));
            }
        }
    }
}
