//! Appending past the page cache, although appends end anywhere.
//!
//! `O_DIRECT` takes whole blocks. So each write repeats the start of its first block, which is
//! remembered from the write before, and is padded with the zeros that the file has there anyway.
//! A write for which that cannot be done goes through the page cache; the kernel keeps the order.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use crate::{File, Write};

const BLOCK: usize = 4096;
/// Memory beyond this is given back after a large write.
const KEPT_BYTES: usize = 4 << 20;

/// Makes one appender's writes direct. It has one write under way at most.
#[derive(Default)]
pub struct DirectWriter {
    /// The file being appended to, and the same opened for direct writes if that has worked.
    target: Option<(Arc<File>, Option<Arc<File>>)>,
    /// What lies between a block's start and `tail_end`, if that is known.
    tail: Vec<u8>,
    tail_end: Option<u64>,
    /// The caller's buffer while a direct write is under way, and otherwise ours.
    spare: Vec<u8>,
    /// The caller's bytes in the write under way and, if that is direct, how many precede them.
    under_way: (usize, Option<usize>),
}

/// Makes room for `len` bytes from an aligned address, and returns where that is.
fn align(buffer: &mut Vec<u8>, len: usize) -> usize {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES.max(len + BLOCK));
    buffer.reserve(len + BLOCK);
    let skip = buffer.as_ptr().addr().wrapping_neg() % BLOCK;
    buffer.resize(skip, 0);
    skip
}

fn reopen(file: &std::fs::File) -> io::Result<std::fs::File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    std::fs::File::options().write(true).custom_flags(libc::O_DIRECT).open(path)
}

impl DirectWriter {
    /// Tries one in `folder`. Only ext4 and XFS are known to keep cached reads right meanwhile.
    pub fn check(folder: &Path) -> io::Result<()> {
        const EXT4_AND_XFS: [u32; 2] = [0xef53, 0x5846_5342];
        if !EXT4_AND_XFS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
            return Err(io::Error::other("its file system is neither ext4 nor XFS"));
        }
        let mut options = std::fs::File::options();
        let file = options.write(true).custom_flags(libc::O_TMPFILE).open(folder)?;
        let mut buffer = Vec::new();
        let skip = align(&mut buffer, BLOCK);
        buffer.resize(skip + BLOCK, 0);
        match reopen(&file)?.write_all_at(&buffer[skip..], 0) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            written => written,
        }
    }

    /// The write to make in place of this one, in a mapped file that has only zeros after it.
    /// Its outcome must go through [`DirectWriter::finish`].
    pub fn prepare(&mut self, write: Write) -> Write {
        self.set_target(&write.file);
        let (bytes, lead) = (&write.buffer[write.skip..], write.offset as usize % BLOCK);
        let (start, len) =
            (write.offset - lead as u64, (lead + bytes.len()).next_multiple_of(BLOCK));
        let knows_lead = lead == 0 || self.tail_end == Some(write.offset);
        let fits = write.file.address(start, len).is_some();
        let direct = self.target.as_ref().and_then(|(_, direct)| direct.clone());
        let direct = direct.filter(|_| knows_lead && fits).map(|file| {
            let skip = align(&mut self.spare, len);
            self.spare.extend_from_slice(&self.tail[..lead]);
            self.spare.extend_from_slice(bytes);
            self.spare.resize(skip + len, 0);
            (file, skip)
        });
        self.remember(write.offset, bytes, knows_lead);
        self.under_way = (bytes.len(), direct.as_ref().map(|_| lead));
        let Some((file, skip)) = direct else {
            return write;
        };
        let buffer = std::mem::replace(&mut self.spare, write.buffer);
        Write { file, offset: start, buffer, skip, durable: write.durable }
    }

    /// Whether the write under way is a direct one.
    pub fn is_direct(&self) -> bool {
        self.under_way.1.is_some()
    }

    /// The caller's buffer, and how many of its bytes were written.
    pub fn finish(
        &mut self,
        mut buffer: Vec<u8>,
        mut written: io::Result<usize>,
    ) -> (Vec<u8>, io::Result<usize>) {
        let (len, lead) = std::mem::take(&mut self.under_way);
        if let Some(lead) = lead {
            std::mem::swap(&mut buffer, &mut self.spare);
            written = written.map(|written| written.saturating_sub(lead).min(len));
        }
        if written.as_ref().ok() != Some(&len) {
            self.tail_end = None;
        }
        (buffer, written)
    }

    fn set_target(&mut self, file: &Arc<File>) {
        if self.target.as_ref().is_some_and(|(target, _)| Arc::ptr_eq(target, file)) {
            return;
        }
        // Each write drops what is cached of its blocks, so reading ahead of it is wasted.
        let _ = fadvise(file.as_std(), 0, None, Advice::Random);
        let direct = reopen(file.as_std()).ok().map(|direct| Arc::new(File::unmapped(direct)));
        if let Some((former, _)) = self.target.replace((Arc::clone(file), direct)) {
            let _ = fadvise(former.as_std(), 0, None, Advice::Normal);
        }
        self.tail_end = None;
    }

    fn remember(&mut self, offset: u64, bytes: &[u8], knows_lead: bool) {
        let end = offset + bytes.len() as u64;
        let own = bytes.len().checked_sub(end as usize % BLOCK);
        if own.is_some() {
            self.tail.clear();
        }
        self.tail_end = (own.is_some() || knows_lead).then_some(end);
        if self.tail_end.is_some() {
            self.tail.extend_from_slice(&bytes[own.unwrap_or(0)..]);
        }
    }
}
