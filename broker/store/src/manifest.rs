//! The small text file that says whose folder this is, and in which format.
//!
//! The root and every log folder hold a copy, so one lost copy is restored and a
//! folder of another store is noticed.

use std::path::Path;

use crate::disk::{ensure_folder, publish, read_text, sync_name};
use crate::error::IoContext;
use crate::format::{FIRST_FORMAT, FORMAT, Salt};
use crate::{Disk, DiskFile, FileUse, Result, StoreError};

pub(crate) const NAME: &str = "ringmq-store";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Manifest {
    pub id: u64,
    /// No frame of the store has a higher one.
    pub format: u8,
}

impl Manifest {
    pub(crate) fn new(id: u64) -> Self {
        Self { id, format: FIRST_FORMAT }
    }

    pub(crate) fn salt(self) -> Salt {
        Salt(self.id as u32)
    }

    fn text(self) -> String {
        let lines = format!("format={}\nid={:016x}\n", self.format, self.id);
        format!("{lines}checksum={:08x}\n", crc_fast::crc32_iscsi(lines.as_bytes()))
    }

    /// `None` if the folder has no copy, or a damaged one.
    pub(crate) fn read(disk: &impl Disk, folder: &Path) -> Result<Option<Self>> {
        let Some(text) = read_text(disk, folder, NAME)? else {
            return Ok(None);
        };
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let format = value("format=").and_then(|format| format.parse().ok());
        if let Some(found) = format.filter(|&found| found > u32::from(FORMAT)) {
            let (path, supported) = (folder.to_owned(), FORMAT.into());
            return Err(StoreError::Newer { path, found, supported });
        }
        let id = value("id=").and_then(|id| u64::from_str_radix(id, 16).ok());
        let manifest = id.zip(format).map(|(id, format)| Self { id, format: format as u8 });
        Ok(manifest.filter(|manifest| manifest.text() == text))
    }

    /// Gives the folder its copy. One of a lower format may stay, so that a full disk stops no start:
    /// the highest copy counts.
    pub(crate) fn label(self, disk: &impl Disk, folder: &Path) -> Result<()> {
        self.raise(disk, folder).or_else(|error| match Self::read(disk, folder)? {
            Some(own) if own.id == self.id && own.format < self.format => Ok(()),
            _ => Err(error),
        })
    }

    /// Gives the folder its copy, unless it has one of this format or a higher.
    pub(crate) fn raise(self, disk: &impl Disk, folder: &Path) -> Result<()> {
        ensure_folder(disk, folder)?;
        if Self::read(disk, folder)?
            .is_some_and(|own| own.id == self.id && own.format >= self.format)
        {
            return disk.sync_folder(folder).doing("sync", folder);
        }
        let mut named = folder.ancestors().filter(|ancestor| ancestor.file_name().is_some());
        named.try_for_each(|ancestor| sync_name(disk, ancestor))?;
        let text = self.text();
        let fill = |file: &_| DiskFile::write(file, text.as_bytes(), 0);
        publish(disk, &folder.join(NAME), text.len() as u64, FileUse::Other, fill).map(drop)
    }
}
