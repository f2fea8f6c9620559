//! Timing synced writes in a folder, made the way that a log makes them.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_reactor::{Completion, DirectWriter, Features, File, Ring, Waker, Write};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde::Serialize;

/// A commit of one message, and a full one.
const SMALL: usize = 1300;
const LARGE: usize = 1 << 20;
/// The size of each write of zeros, as when a log pre-zeroes a segment.
const ZEROS: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WriteTest {
    /// `commitLogWriteMode=direct`.
    pub direct: bool,
    /// `warmMapedFileEnable=true`.
    #[serde(rename = "warmed")]
    pub pre_zeroed: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WriteStats {
    pub syncs: usize,
    pub p50_micros: f64,
    pub p99_micros: f64,
    /// Millions of bytes a second, with each MiB synced before the next is written.
    pub megabytes_per_second: f64,
}

struct Appender {
    ring: Ring<()>,
    direct: Option<DirectWriter>,
    file: Arc<File>,
    end: u64,
}

impl WriteTest {
    /// Runs the test in `bytes` of space, in a file with no name, for about `time`.
    pub fn run(self, folder: &Path, bytes: u64, time: Duration) -> io::Result<WriteStats> {
        if self.direct {
            DirectWriter::check(folder)?;
        }
        let space = rustix::fs::statvfs(folder)?;
        // A failing `fallocate` first takes every free block, from other programs too.
        if space.f_bavail.saturating_mul(space.f_frsize) / 2 < bytes {
            return Err(io::Error::other(
                "it would take over half of the free space; lower --size",
            ));
        }
        let file = tempfile::tempfile_in(folder)?;
        match fallocate(&file, FallocateFlags::empty(), 0, bytes) {
            Err(Errno::OPNOTSUPP) => file.set_len(bytes)?,
            allocated => allocated?,
        }
        for offset in (0..bytes).step_by(ZEROS).filter(|_| self.pre_zeroed) {
            file.write_all_at(&[0; ZEROS], offset)?;
        }
        file.sync_all()?;
        let waker = Arc::new(Waker::new()?);
        let ring =
            Ring::uring(Arc::clone(&waker), 1, Features::ALL).or_else(|_| Ring::epoll(waker))?;
        let (file, direct) =
            (Arc::new(File::mapped(file)?), self.direct.then(DirectWriter::default));
        let mut appender = Appender { ring, direct, file, end: 0 };

        let mut small = appender.append_until(SMALL, bytes / 4, time / 2)?;
        let large = appender.append_until(LARGE, bytes, time / 2)?;
        small.sort_unstable();
        let micros = |percent: usize| small[(small.len() - 1) * percent / 100].as_secs_f64() * 1e6;
        let seconds = large.iter().sum::<Duration>().as_secs_f64();
        Ok(WriteStats {
            syncs: small.len(),
            p50_micros: micros(50),
            p99_micros: micros(99),
            megabytes_per_second: (large.len() * LARGE) as f64 / 1e6 / seconds,
        })
    }
}

impl Appender {
    /// How long each took. There is at least one.
    fn append_until(&mut self, len: usize, end: u64, time: Duration) -> io::Result<Vec<Duration>> {
        let (began, mut times) = (Instant::now(), Vec::new());
        // Bytes that no disk can compress.
        let mut buffer = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(len));
        while times.is_empty() || began.elapsed() < time && self.end + len as u64 <= end {
            let at = Instant::now();
            buffer = self.append(buffer)?;
            times.push(at.elapsed());
        }
        Ok(times)
    }

    fn append(&mut self, buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        let (file, len) = (Arc::clone(&self.file), buffer.len());
        let write = Write { file, offset: self.end, buffer, skip: 0, durable: true };
        let write = match &mut self.direct {
            Some(direct) => direct.prepare(write),
            None => write,
        };
        self.ring.write(write, ());
        let (buffer, written) = loop {
            self.ring.wait(None, || false)?;
            if let Some(((), Completion::Written { buffer, written })) = self.ring.complete() {
                break match &mut self.direct {
                    Some(direct) => direct.finish(buffer, written),
                    None => (buffer, written),
                };
            }
        };
        self.end += len as u64;
        if written? == len { Ok(buffer) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}
