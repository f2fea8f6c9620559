//! Descriptors for writing past the page cache.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use crate::{Arena, BLOCK_BYTES, File};

/// Keeps the file that one appender writes to open with `O_DIRECT` too.
#[derive(Default)]
pub struct DirectWriter {
    /// The file, and the same opened for direct writes if that has worked.
    target: Option<(Arc<File>, Option<Arc<File>>)>,
}

fn reopen(file: &std::fs::File) -> io::Result<std::fs::File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    std::fs::File::options().write(true).custom_flags(libc::O_DIRECT).open(path)
}

impl DirectWriter {
    /// Tries a write in `folder`. Only ext4 and XFS are known to keep cached reads right meanwhile.
    pub fn check(folder: &Path) -> io::Result<()> {
        const EXT4_AND_XFS: [u32; 2] = [0xef53, 0x5846_5342];
        if !EXT4_AND_XFS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
            return Err(io::Error::other("its file system is neither ext4 nor XFS"));
        }
        let mut options = std::fs::File::options();
        let file = options.write(true).custom_flags(libc::O_TMPFILE).open(folder)?;
        match reopen(&file)?.write_all_at(&Arena::default().take(BLOCK_BYTES), 0) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            written => written,
        }
    }

    /// What to write whole blocks of `file` to. `None` without a descriptor to spare.
    pub fn open(&mut self, file: &Arc<File>) -> Option<Arc<File>> {
        if !self.target.as_ref().is_some_and(|(target, _)| Arc::ptr_eq(target, file)) {
            self.close();
            // Each write drops what is cached of its blocks, so reading ahead of it is wasted.
            let _ = fadvise(file.as_std(), 0, None, Advice::Random);
            let direct = reopen(file.as_std()).ok().map(|direct| Arc::new(File::direct(direct)));
            self.target = Some((Arc::clone(file), direct));
        }
        self.target.as_ref()?.1.clone()
    }

    /// Call it when writes go through the page cache again.
    pub fn close(&mut self) {
        if let Some((file, _)) = self.target.take() {
            let _ = fadvise(file.as_std(), 0, None, Advice::Normal);
        }
    }
}
