//! An index file's bytes, cut into small pages that each end in a checksum.
//!
//! Start-up cannot afford to read every index, so each page is verified when it
//! is used. Offsets here count the content alone, without the checksums.

use std::io;
use std::ops::Range;

use crate::format::Salt;
use crate::{DiskFile, Position};

pub(super) const PAGE_BYTES: usize = 1024;
pub(super) const CONTENT_BYTES: usize = PAGE_BYTES - 4;
const PAGES_PER_WRITE: usize = 256;

/// Whether a read may wait for the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Allowed,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexError {
    /// These bytes of the file are not in the page cache.
    Cold { offset: u64, len: usize },
    /// The file cannot be read, or is wrong. It has to be rebuilt from the log.
    Damaged,
}

/// Ties a page's checksum to its store, its file and its number in the file.
#[derive(Clone, Copy)]
pub(crate) struct PageSalt {
    pub salt: Salt,
    pub start: Position,
}

impl PageSalt {
    fn checksum(self, page: u64, content: &[u8]) -> [u8; 4] {
        let mixed = (self.start.0.rotate_left(24) ^ page).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (self.salt.checksum(content) ^ (mixed >> 32) as u32).to_le_bytes()
    }
}

pub(crate) fn file_size(content_bytes: u64) -> u64 {
    content_bytes.div_ceil(CONTENT_BYTES as u64) * PAGE_BYTES as u64
}

/// A reusable buffer to read pages through.
pub(crate) struct Pages {
    buffer: Vec<u8>,
    /// The start of the file whose verified content `buffer` has, and which part of it that is.
    held: Option<(Position, Range<u64>)>,
    wait: Wait,
}

impl Pages {
    pub(crate) fn new(wait: Wait) -> Self {
        Self { buffer: Vec::new(), held: None, wait }
    }

    /// Call it whenever a file may have been replaced since the last read.
    pub(crate) fn forget(&mut self) {
        self.held = None;
    }

    pub(super) fn read(
        &mut self,
        file: &impl DiskFile,
        salt: PageSalt,
        at: u64,
        len: usize,
    ) -> Result<&[u8], IndexError> {
        // The last steps of a binary search fall in one page.
        if let Some((file, held)) = &self.held
            && *file == salt.start
            && held.start <= at
            && at + len as u64 <= held.end
        {
            return Ok(&self.buffer[(at - held.start) as usize..][..len]);
        }
        self.forget();
        let first_page = at / CONTENT_BYTES as u64;
        let skip = (at % CONTENT_BYTES as u64) as usize;
        let pages = (skip + len).div_ceil(CONTENT_BYTES);
        let offset = first_page * PAGE_BYTES as u64;
        self.buffer.resize(pages * PAGE_BYTES, 0);
        match self.wait {
            Wait::Allowed => file.read(&mut self.buffer, offset),
            Wait::Never => file.read_cached(&mut self.buffer, offset),
        }
        .map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => IndexError::Cold { offset, len: pages * PAGE_BYTES },
            _ => IndexError::Damaged,
        })?;
        for page in 0..pages {
            let start = page * PAGE_BYTES;
            let (content, checksum) = self.buffer[start..][..PAGE_BYTES].split_at(CONTENT_BYTES);
            if checksum != salt.checksum(first_page + page as u64, content) {
                return Err(IndexError::Damaged);
            }
            self.buffer.copy_within(start..start + CONTENT_BYTES, page * CONTENT_BYTES);
        }
        let start = at - skip as u64;
        self.held = Some((salt.start, start..start + (pages * CONTENT_BYTES) as u64));
        Ok(&self.buffer[skip..skip + len])
    }
}

/// Writes content to a file from its start, a bounded amount at a time.
pub(super) struct PageWriter<'a, F> {
    file: &'a F,
    salt: PageSalt,
    content: Vec<u8>,
    pages: Vec<u8>,
    pages_written: u64,
}

impl<'a, F: DiskFile> PageWriter<'a, F> {
    pub(super) fn new(file: &'a F, salt: PageSalt) -> Self {
        Self { file, salt, content: Vec::new(), pages: Vec::new(), pages_written: 0 }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        encode(&mut self.content);
        if self.content.len() >= PAGES_PER_WRITE * CONTENT_BYTES {
            self.write_whole_pages()?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.content.resize(self.content.len().next_multiple_of(CONTENT_BYTES), 0);
        self.write_whole_pages()
    }

    fn write_whole_pages(&mut self) -> io::Result<()> {
        let offset = self.pages_written * PAGE_BYTES as u64;
        self.pages.clear();
        for content in self.content.chunks_exact(CONTENT_BYTES) {
            self.pages.extend_from_slice(content);
            self.pages.extend_from_slice(&self.salt.checksum(self.pages_written, content));
            self.pages_written += 1;
        }
        self.content.drain(..self.pages.len() / PAGE_BYTES * CONTENT_BYTES);
        self.file.write(&self.pages, offset)
    }
}
