//! One value, kept in two files that are overwritten in place, one after the other.
//!
//! A crash can tear only the one being written, and at rest either can repair the other.
//! Invariant: the first file, if intact, is at least as new as the second.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::StoreError;

const MAGIC: &[u8; 8] = b"RMQCTRL\n";
const VERSION: u32 = 1;
/// A sync that leaves the file's size alone does not wait for the file system's journal.
const GROWTH_BYTES: usize = 64 << 10;
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(super) struct Mirror {
    copies: [Copy; 2],
}

#[derive(Debug)]
struct Copy {
    path: PathBuf,
    file: File,
}

impl Mirror {
    /// Returns the value too, unless none was ever saved.
    pub fn open<T: DeserializeOwned>(
        folder: &Path,
        name: &str,
    ) -> Result<(Self, Option<T>), StoreError> {
        let (first, first_bytes) = Copy::open(folder.join(format!("{name}.1")))?;
        let (second, second_bytes) = Copy::open(folder.join(format!("{name}.2")))?;
        let (source, target, (version, json)) = match (unseal(&first_bytes), unseal(&second_bytes))
        {
            (Some(content), _) => (&first, &second, content),
            (None, Some(content)) => (&second, &first, content),
            (None, None) if second_bytes.is_empty() => {
                return Ok((Self { copies: [first, second] }, None));
            }
            (None, None) => {
                return Err(StoreError::damaged(folder, format!("both {name} files are corrupt")));
            }
        };
        if version != VERSION {
            return Err(StoreError::Version { path: source.path.clone(), version });
        }
        let value = serde_json::from_slice(json).map_err(|e| StoreError::damaged(folder, e))?;
        if unseal(&first_bytes).is_none() || unseal(&second_bytes).is_none() {
            warn!("{:?} is torn or corrupt; restoring it from {:?}", target.path, source.path);
        }
        // What a killed process wrote may be only in memory.
        source.file.sync_data().map_err(StoreError::at(&source.path))?;
        target.write(&seal(json))?;
        Ok((Self { copies: [first, second] }, Some(value)))
    }

    /// Calls `durable` as soon as a crash would keep the value.
    pub fn save(&self, value: &impl Serialize, durable: impl FnOnce()) -> Result<(), StoreError> {
        let sealed = seal(&ringmq_remoting::body::encode(value));
        self.copies[0].write(&sealed)?;
        durable();
        self.copies[1].write(&sealed)
    }
}

impl Copy {
    fn open(path: PathBuf) -> Result<(Self, Vec<u8>), StoreError> {
        let mut bytes = Vec::new();
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(StoreError::at(&path))?;
        (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(StoreError::at(&path))?;
        Ok((Self { path, file }, bytes))
    }

    fn write(&self, sealed: &[u8]) -> Result<(), StoreError> {
        let write = || -> io::Result<()> {
            self.file.write_all_at(sealed, 0)?;
            if self.file.metadata()?.len() <= sealed.len() as u64 {
                self.file.write_all_at(&vec![0; GROWTH_BYTES], sealed.len() as u64)?;
            }
            self.file.sync_data()
        };
        write().map_err(StoreError::at(&self.path))
    }
}

fn seal(json: &[u8]) -> Vec<u8> {
    let checked = [&VERSION.to_le_bytes(), &(json.len() as u32).to_le_bytes(), json].concat();
    [MAGIC, &crc32fast::hash(&checked).to_le_bytes()[..], &checked].concat()
}

/// The version and the JSON.
fn unseal(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (checksum, checked) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (version, rest) = checked.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let json = rest.get(..u32::from_le_bytes(*len) as usize)?;
    let checked = &checked[..checked.len() - rest.len() + json.len()];
    (crc32fast::hash(checked) == u32::from_le_bytes(*checksum))
        .then_some((u32::from_le_bytes(*version), json))
}
