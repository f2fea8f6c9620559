//! The floor: a server that only reads sends, appends them to a file and answers.
//!
//! It checks nothing, indexes nothing and serves no pulls, so its cost is what the kernel asks of
//! any broker that writes through the page cache. The first few connections each have a thread and
//! a file, and all that one read brings shares one write, one sync and one answering write. Further
//! connections go to a [`shared`] thread, of which there is one for each CPU.

mod log;
mod requests;
mod shared;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, ensure};

use self::log::Log;
use self::requests::Requests;
use self::shared::SharedThread;
use crate::process;

const READ_BYTES: usize = 512 << 10;
const MAX_OWN_THREADS: usize = 8;

/// Serves until the listener fails. It is its own name server. `on_error` hears why a connection
/// was closed.
pub fn serve_floor(
    listener: &TcpListener,
    dir: &Path,
    sync: bool,
    on_error: impl Fn(anyhow::Error) + Send + Sync + 'static,
) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
    ensure!(fs::read_dir(dir)?.next().is_none(), "{dir:?} is not empty; name a new folder");
    process::raise_open_files_limit();
    // The longest queue that the kernel allows: a connection that finds it full waits a second.
    rustix::net::listen(listener, i32::MAX)?;
    let (own_threads, on_error) = (Arc::new(AtomicUsize::new(0)), Arc::new(on_error));
    let mut shared = Vec::new();
    for number in 0..thread::available_parallelism()?.get() {
        let log = Log::new(dir.join(format!("shared-{number}.log")), sync);
        shared.push(SharedThread::start(log, on_error.clone())?);
    }
    for (number, stream) in listener.incoming().enumerate() {
        let stream = stream.context("cannot accept a connection; check `ulimit -Hn`")?;
        stream.set_nodelay(true)?;
        if own_threads.load(Relaxed) >= MAX_OWN_THREADS {
            shared[number % shared.len()].add(stream)?;
            continue;
        }
        own_threads.fetch_add(1, Relaxed);
        let log = Log::new(dir.join(format!("{number}.log")), sync);
        let (own_threads, on_error) = (own_threads.clone(), on_error.clone());
        let serve = move || {
            serve_alone(stream, log).unwrap_or_else(&*on_error);
            own_threads.fetch_sub(1, Relaxed);
        };
        thread::Builder::new().spawn(serve).context("cannot start a thread")?;
    }
    Ok(())
}

fn serve_alone(mut stream: TcpStream, mut log: Log) -> Result<()> {
    let (mut input, mut filled) = (vec![0; READ_BYTES], 0);
    let (mut requests, mut answers) = (Requests::new(), Vec::new());
    loop {
        if filled == input.len() {
            input.resize(2 * filled, 0);
        }
        match stream.read(&mut input[filled..])? {
            0 => return Ok(()),
            count => filled += count,
        }
        let (taken, has_sends) = requests.take(&input[..filled], &stream, &mut answers)?;
        if has_sends {
            log.append(&input[..taken])?;
        }
        stream.write_all(&answers)?;
        answers.clear();
        input.copy_within(taken..filled, 0);
        filled -= taken;
    }
}
