//! A small value that is replaced in place, so that a full disk does not stop it. It blocks.
//!
//! The file has two slots, which are written in turn. A torn write leaves the other.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use crate::disk::{exists, publish};
use crate::error::IoContext;
use crate::{Disk, DiskFile, FileUse, Result};

const SLOT_BYTES: usize = 8192;
/// A checksum, a serial number and a length.
const HEAD_BYTES: usize = 16;

pub struct SlotFile<D: Disk> {
    disk: D,
    path: PathBuf,
    file: Option<D::File>,
    serial: u64,
}

fn slot(serial: u64, value: &[u8]) -> Vec<u8> {
    let mut slot = vec![0; 4];
    slot.put_u64_le(serial);
    slot.put_u32_le(value.len() as u32);
    slot.put_slice(value);
    slot.resize(SLOT_BYTES, 0);
    let checksum = crc_fast::crc32_iscsi(&slot[4..]);
    slot[..4].copy_from_slice(&checksum.to_le_bytes());
    slot
}

fn parse(mut slot: &[u8]) -> Option<(u64, &[u8])> {
    let is_intact = slot.get_u32_le() == crc_fast::crc32_iscsi(slot);
    let (serial, len) = (slot.get_u64_le(), slot.get_u32_le());
    Some((serial, slot.get(..len as usize).filter(|_| is_intact)?))
}

impl<D: Disk> SlotFile<D> {
    /// With its value. There is none if the file is missing, and an empty one if it is damaged.
    /// Nothing is changed or created.
    pub fn open(disk: &D, folder: &Path, name: &str) -> Result<(Self, Option<Vec<u8>>)> {
        let path = folder.join(name);
        let mut opened = Self { disk: disk.clone(), path: path.clone(), file: None, serial: 0 };
        if !exists(disk, folder, name)? {
            return Ok((opened, None));
        }
        let file = disk.open(&path, FileUse::Other).doing("open", &path)?;
        let mut bytes = vec![0; 2 * SLOT_BYTES];
        if file.size().doing("read", &path)? == bytes.len() as u64 {
            file.read(&mut bytes, 0).doing("read", &path)?;
        }
        let (serial, value) = bytes.chunks(SLOT_BYTES).filter_map(parse).max().unwrap_or_default();
        (opened.file, opened.serial) = (Some(file), serial);
        Ok((opened, Some(value.to_vec())))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns once the value is durable.
    pub fn write(&mut self, value: &[u8]) -> Result<()> {
        if value.len() > SLOT_BYTES - HEAD_BYTES {
            return Err(std::io::ErrorKind::FileTooLarge.into()).doing("write", &self.path);
        }
        let serial = self.serial.saturating_add(1);
        let slot = slot(serial, value);
        match &self.file {
            Some(file) => (file.write(&slot, serial % 2 * SLOT_BYTES as u64))
                .and_then(|()| file.sync())
                .doing("write", &self.path)?,
            None => {
                let both = slot.repeat(2);
                let fill = |file: &D::File| file.write(&both, 0);
                let len = both.len() as u64;
                self.file = Some(publish(&self.disk, &self.path, len, FileUse::Other, fill)?);
            }
        }
        self.serial = serial;
        Ok(())
    }
}
