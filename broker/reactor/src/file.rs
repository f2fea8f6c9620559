//! Files whose cached bytes can be sent to a socket with no copy in user space.
//!
//! The mapping is only ever an address to give to the kernel. This process never
//! reads through it, so a failing disk is an error from `sendmsg`, not a SIGBUS.

use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, ReadWriteFlags};

use crate::Buffer;
use crate::overlay::Overlay;

/// Pages checked by one call to `mincore`.
const PAGES_PER_CHECK: usize = 256;
/// The kernel cuts a longer request to read ahead down to the device's limit, which is this or more.
const READ_AHEAD_BYTES: u64 = 128 << 10;

pub struct File {
    /// `None` if all of it is in the overlay.
    file: Option<std::fs::File>,
    mapping: Option<MmapRaw>,
    overlay: Overlay,
    is_direct: bool,
}

impl File {
    /// Maps the whole of `file`, read-only, at its present length.
    pub fn mapped(file: std::fs::File) -> io::Result<Self> {
        let mapping = MmapOptions::new().map_raw_read_only(&file)?;
        // Otherwise a fault near the end of the log reads ahead into space that
        // holds nothing yet.
        mapping.advise(Advice::Random)?;
        Ok(Self { mapping: Some(mapping), ..Self::unmapped(file) })
    }

    pub fn unmapped(file: std::fs::File) -> Self {
        // Recording the time of a read can wait for the journal. Only the file's
        // owner may turn it off.
        let _ = fcntl_getfl(&file).and_then(|flags| fcntl_setfl(&file, flags | OFlags::NOATIME));
        Self { file: Some(file), mapping: None, overlay: Overlay::new(), is_direct: false }
    }

    /// One that is on no disk and takes no descriptor. It can only be read and sent.
    pub fn of_bytes(bytes: Buffer) -> Self {
        let file = Self { file: None, mapping: None, overlay: Overlay::new(), is_direct: false };
        file.keep_in_memory(0, bytes);
        file
    }

    /// `file` has been opened with `O_DIRECT`.
    pub(crate) fn direct(file: std::fs::File) -> Self {
        Self { is_direct: true, ..Self::unmapped(file) }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn as_std(&self) -> &std::fs::File {
        self.file.as_ref().expect("only a file on a disk is asked for what is not in memory")
    }

    /// Has readers find these bytes in memory. They must lie after all that is kept already.
    pub fn keep_in_memory(&self, offset: u64, bytes: Buffer) {
        self.overlay.push(offset, bytes);
    }

    /// Ends the [`File::keep_in_memory`] with this offset.
    pub fn forget(&self, offset: u64) {
        self.overlay.remove(offset);
    }

    /// The bytes, if they lie within what one call has kept in memory.
    #[inline]
    pub fn in_memory(&self, offset: u64, len: usize) -> Option<Buffer> {
        self.overlay.get(offset, len)
    }

    /// Fills `buffer` from memory or the page cache, or fails with `WouldBlock`.
    pub fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if let Some(bytes) = self.in_memory(offset, buffer.len()) {
            buffer.copy_from_slice(&bytes);
            return Ok(());
        }
        let wanted = buffer.len();
        let slices = &mut [IoSliceMut::new(buffer)];
        match rustix::io::preadv2(self.as_std(), slices, offset, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == wanted => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            // Some file systems, tmpfs for one, cannot promise not to wait.
            Err(Errno::OPNOTSUPP) if self.is_cached(offset, wanted) => {
                self.as_std().read_exact_at(buffer, offset)
            }
            Err(Errno::OPNOTSUPP) => Err(io::ErrorKind::WouldBlock.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Has the kernel begin to write the range's dirty pages. It promises nothing, and leaves any
    /// error for the next sync to report.
    pub fn start_write_back(&self, range: Range<u64>) {
        let (offset, len) = (range.start as _, (range.end - range.start) as _);
        // SAFETY: the call takes only numbers.
        unsafe {
            libc::sync_file_range(
                self.as_std().as_raw_fd(),
                offset,
                len,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }

    /// Has the kernel begin to read the range into the page cache. It ignores errors, and may block.
    pub fn start_reading(&self, range: Range<u64>) {
        for at in range.clone().step_by(READ_AHEAD_BYTES as usize) {
            let len = NonZeroU64::new(READ_AHEAD_BYTES.min(range.end - at));
            let _ = rustix::fs::fadvise(self.as_std(), at, len, rustix::fs::Advice::WillNeed);
        }
    }

    /// Drops the range's clean pages from the page cache.
    pub fn evict(&self, range: Range<u64>) {
        let Some(len) = NonZeroU64::new(range.end - range.start) else {
            return;
        };
        // The kernel keeps the pages that are mapped, as those of gathered sends are.
        if let Some(mapping) = self.mapping.as_ref().filter(|it| range.end <= it.len() as u64) {
            let (offset, len) = (range.start as usize, len.get() as usize);
            // SAFETY: the range lies in a shared, read-only mapping, which loses no bytes by this.
            let _ =
                unsafe { mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, len) };
        }
        let _ = rustix::fs::fadvise(
            self.as_std(),
            range.start,
            Some(len),
            rustix::fs::Advice::DontNeed,
        );
    }

    /// Where the range is mapped, if all of it is.
    pub(crate) fn address(&self, offset: u64, len: usize) -> Option<*const u8> {
        let mapping = self.mapping.as_ref()?;
        let start = usize::try_from(offset).ok()?;
        (start.checked_add(len)? <= mapping.len()).then(|| mapping.as_ptr().wrapping_add(start))
    }

    /// Whether the whole range is in the page cache.
    fn is_cached(&self, offset: u64, len: usize) -> bool {
        let mut is_cached = true;
        self.find_missing(offset, len, |_| is_cached = false);
        is_cached
    }

    /// Gives the offset of each of the range's pages that is not in the page cache, in order. Where
    /// that cannot be told it gives none, since waiting would not change it.
    pub(crate) fn find_missing(&self, offset: u64, len: usize, mut on_missing: impl FnMut(u64)) {
        let Some(start) = self.address(offset, len) else { return };
        let page = rustix::param::page_size();
        let (end, mut offset) = (start.addr() + len, offset - offset % page as u64);
        let mut at = start.map_addr(|address| address & !(page - 1));
        let mut resident = [0u8; PAGES_PER_CHECK];
        while at.addr() < end {
            let pages = (end - at.addr()).div_ceil(page).min(PAGES_PER_CHECK);
            // SAFETY: `at` is page-aligned, the pages lie in the mapping, and
            // `resident` has a byte for each.
            let status =
                unsafe { libc::mincore(at.cast_mut().cast(), pages * page, resident.as_mut_ptr()) };
            for state in &resident[..pages] {
                if status == 0 && state & 1 == 0 {
                    on_missing(offset);
                }
                offset += page as u64;
            }
            at = at.wrapping_add(pages * page);
        }
    }
}

/// Bytes of a file that will never change.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<File>,
    pub offset: u64,
    pub len: usize,
}

impl FileRange {
    /// Whether sending the first `limit` bytes would not wait for the disk.
    pub fn is_cached(&self, limit: usize) -> bool {
        self.file.is_cached(self.offset, self.len.min(limit))
    }

    /// Gives as much as fits to a non-blocking socket, with `sendfile`.
    pub fn send_to(&self, socket: impl AsFd) -> io::Result<usize> {
        let mut offset = self.offset;
        Ok(rustix::fs::sendfile(socket, self.file.as_std(), Some(&mut offset), self.len)?)
    }
}
