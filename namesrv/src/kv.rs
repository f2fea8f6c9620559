//! Settings that operators store by namespace and key, in the file format that RocketMQ uses.
//!
//! A change is visible, and acknowledged, only once it is on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ringmq_remoting::body::{self, KvTable};
use serde::{Deserialize, Serialize};

use crate::lock;

/// Small enough for any namespace to go in one response.
const MAX_FILE_BYTES: usize = 4 << 20;
/// A namespace, key and value together. Small enough for a header, however it must be escaped.
const MAX_ENTRY_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum KvError {
    #[error("a namespace, key and value may take {MAX_ENTRY_BYTES} bytes together")]
    EntryTooLarge,
    #[error("the settings would take over {MAX_FILE_BYTES} bytes; delete some first")]
    Full,
    #[error("cannot save {path:?}: {cause}; make its folder writable, or change kvConfigPath")]
    Save { path: PathBuf, cause: io::Error },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    config_table: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Debug)]
pub(crate) struct KvStore {
    saved: Arc<Mutex<Settings>>,
    /// Held for the whole of a change.
    path: Arc<tokio::sync::Mutex<PathBuf>>,
}

impl KvStore {
    /// Creates nothing until the first change.
    pub fn open(path: &Path) -> io::Result<Self> {
        let saved = match File::open(path) {
            Ok(file) => load(file)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Settings::default(),
            Err(error) => return Err(error),
        };
        let path = std::path::absolute(path)?;
        Ok(Self { saved: Arc::new(saved.into()), path: Arc::new(path.into()) })
    }

    pub fn get(&self, namespace: &str, key: &str) -> Option<String> {
        lock(&self.saved).config_table.get(namespace)?.get(key).cloned()
    }

    pub fn list(&self, namespace: &str) -> Option<KvTable> {
        lock(&self.saved).config_table.get(namespace).map(|table| KvTable { table: table.clone() })
    }

    /// Sets a key, or with `None` deletes it.
    pub async fn set(
        &self,
        namespace: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), KvError> {
        if namespace.len() + key.len() + value.map_or(0, str::len) > MAX_ENTRY_BYTES {
            return Err(KvError::EntryTooLarge);
        }
        let path = self.path.clone().lock_owned().await;
        let mut next = lock(&self.saved).clone();
        let table = next.config_table.entry(namespace.into()).or_default();
        match value {
            Some(value) => table.insert(key.into(), value.into()),
            None => table.remove(key),
        };
        next.config_table.retain(|_, table| !table.is_empty());
        let bytes = body::encode(&next);
        if bytes.len() > MAX_FILE_BYTES {
            return Err(KvError::Full);
        }
        // This runs to its end even if the caller goes away, so memory follows the file.
        let (saved, failed_path) = (self.saved.clone(), path.clone());
        let save = move || replace_file(&path, &bytes).map(|()| *lock(&saved) = next);
        let outcome =
            tokio::task::spawn_blocking(save).await.unwrap_or_else(|error| Err(error.into()));
        outcome.map_err(|cause| KvError::Save { path: failed_path, cause })
    }
}

fn load(file: File) -> io::Result<Settings> {
    let mut bytes = Vec::new();
    match file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? {
        0 => Ok(Settings::default()),
        1..=MAX_FILE_BYTES => body::decode(&bytes).map_err(io::Error::other),
        _ => Err(io::Error::other(format!("it has over {MAX_FILE_BYTES} bytes"))),
    }
}

/// After a crash, the file holds either its old bytes or the new ones.
fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let missing_folders = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    let mut draft = path.as_os_str().to_owned();
    draft.push(".tmp");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    folder
        .ancestors()
        .take(missing_folders + 1)
        .try_for_each(|folder| File::open(folder)?.sync_all())
}
