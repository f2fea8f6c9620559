//! The format of an open store, which its logs share. It rises just before the first frame needs it,
//! so an earlier release opens a store for as long as that has had no batch and no archive.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::disk::Disk;
use crate::error::Result;
use crate::format::FORMAT;
use crate::manifest::Manifest;

pub(crate) struct StoreFormat {
    current: AtomicU8,
    id: u64,
    /// Each has a copy of the manifest. One log at a time writes them.
    folders: Mutex<Vec<PathBuf>>,
}

impl StoreFormat {
    pub(crate) fn new(Manifest { id, format }: Manifest, folders: Vec<PathBuf>) -> Self {
        Self { current: format.into(), id, folders: folders.into() }
    }

    pub(crate) fn store_id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn current(&self) -> u8 {
        self.current.load(Ordering::Relaxed)
    }

    /// Makes every manifest durably say [`FORMAT`]. Blocks.
    pub(crate) fn raise(&self, disk: &impl Disk) -> Result<()> {
        let folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        if self.current() < FORMAT {
            let manifest = Manifest { id: self.id, format: FORMAT };
            folders.iter().try_for_each(|folder| manifest.raise(disk, folder))?;
            self.current.store(FORMAT, Ordering::Relaxed);
            tracing::info!(
                "the store now has format {FORMAT}, which the first release cannot open"
            );
        }
        Ok(())
    }
}
