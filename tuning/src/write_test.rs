//! Timing synced writes in a folder, made the way that a log makes them.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_reactor::{
    Arena, BLOCK_BYTES, Buffer, Completion, DirectWriter, Features, File, Ring, Waker, Write,
};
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
        let mut arena =
            if self.direct.is_some() { Arena::for_direct_writes() } else { Arena::default() };
        let mut bytes = arena.take(len + 2 * BLOCK_BYTES);
        // Bytes that no disk can compress.
        bytes.fill_with(|| fastrand::u8(..));
        let bytes = bytes.freeze();
        while times.is_empty() || began.elapsed() < time && self.end + bytes.len() as u64 <= end {
            let at = Instant::now();
            self.append(&bytes, len)?;
            times.push(at.elapsed());
        }
        Ok(times)
    }

    /// A direct write takes the whole blocks around its `len` bytes.
    fn append(&mut self, bytes: &Buffer, len: usize) -> io::Result<()> {
        let (file, offset, written) = match &mut self.direct {
            Some(direct) => {
                let file = direct.open(&self.file).ok_or(io::Error::from(Errno::MFILE))?;
                let lead = self.end as usize % BLOCK_BYTES;
                (file, self.end - lead as u64, (lead + len).next_multiple_of(BLOCK_BYTES))
            }
            None => (Arc::clone(&self.file), self.end, len),
        };
        let bytes = bytes.slice(0..written);
        self.ring.write(Write { file, offset, bytes, durable: true, wakes: false }, ());
        self.end += len as u64;
        loop {
            self.ring.wait(None, || false)?;
            if let Some(((), Completion::Written(done))) = self.ring.complete() {
                return if done? == written {
                    Ok(())
                } else {
                    Err(io::ErrorKind::WriteZero.into())
                };
            }
        }
    }
}
