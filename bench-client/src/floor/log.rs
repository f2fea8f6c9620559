//! A file that the floor appends to, made when the first send comes.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, fallocate};

const RESERVE_BYTES: u64 = 64 << 20;

pub(super) struct Log {
    path: PathBuf,
    file: Option<File>,
    sync: bool,
    written: u64,
    reserved: u64,
}

impl Log {
    pub fn new(path: PathBuf, sync: bool) -> Self {
        Self { path, file: None, sync, written: 0, reserved: 0 }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(bytes).with_context(|| format!("cannot write {:?}", self.path))
    }

    fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create_new(&self.path)?),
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
