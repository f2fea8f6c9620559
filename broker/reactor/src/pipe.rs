//! Sending many ranges of files to a socket together, without a copy.
//!
//! A `sendfile` for each would push a short packet for each. A pipe collects their pages first.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::FileRange;

/// One thread's pipe. Its connections share it, so no bytes stay in it from one send to the next.
pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    /// `/dev/null`, for what a socket does not take.
    null: std::fs::File,
    held: usize,
}

impl Pipe {
    /// About the most that one send takes. By default a user may have 256 pipes of this size.
    pub const BYTES: usize = 256 << 10;

    pub fn new() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A smaller pipe only takes more calls.
        let _ = fcntl_setpipe_size(&writer, Self::BYTES);
        let null = std::fs::File::options().write(true).open("/dev/null")?;
        Ok(Self { reader, writer, null, held: 0 })
    }

    /// Gives a non-blocking socket as much of the ranges as fits, and returns how much that is.
    pub fn send<'a>(
        &mut self,
        ranges: impl IntoIterator<Item = &'a FileRange>,
        socket: impl AsFd,
    ) -> io::Result<usize> {
        self.clear()?;
        for FileRange { file, offset, len } in ranges {
            let mut offset = *offset;
            let flags = SpliceFlags::NONBLOCK;
            let taken =
                match splice(file.as_std(), Some(&mut offset), &self.writer, None, *len, flags) {
                    Err(error) if self.held == 0 => return Err(error.into()),
                    // The pipe is full, or the next send will meet the error again.
                    taken => taken.unwrap_or(0),
                };
            self.held += taken;
            if taken < *len {
                break;
            }
        }
        let sent = self.pass_to(socket);
        self.clear().and(sent)
    }

    fn pass_to(&mut self, out: impl AsFd) -> io::Result<usize> {
        let passed = splice(&self.reader, None, out, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= passed;
        Ok(passed)
    }

    fn clear(&mut self) -> io::Result<()> {
        while self.held > 0 {
            self.held -=
                splice(&self.reader, None, &self.null, None, self.held, SpliceFlags::NONBLOCK)?;
        }
        Ok(())
    }
}
