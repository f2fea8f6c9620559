//! Making changes, and taking them back.
//!
//! The old values are recorded first, in `/run`: they hold for this boot only, as the changes do.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Change, Item, Root, Setting};

const FOLDER: &str = "/run/ringmq-tune";
const RECORD: &str = "/run/ringmq-tune/undo.json";

/// What became of one setting.
#[derive(Debug)]
pub struct Outcome {
    pub setting: Setting,
    pub was: String,
    pub result: io::Result<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("cannot keep the old values in {path:?}: {cause}; run it as root, or use --dry-run")]
    Record { path: PathBuf, cause: io::Error },
    #[error(
        "the old values in {path:?} are unusable: {cause}; a reboot restores them, or delete it"
    )]
    Damaged { path: PathBuf, cause: String },
}

#[derive(Serialize, Deserialize)]
struct Entry {
    changed: PathBuf,
    undo: Setting,
}

/// The record, locked against another run.
struct Record<'a> {
    root: &'a Root,
    entries: Vec<Entry>,
    _lock: Option<std::fs::File>,
}

impl<'a> Record<'a> {
    fn open(root: &'a Root) -> Result<Self, ApplyError> {
        let folder = root.real(FOLDER);
        let lock = std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::File::create(folder.join("lock")));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock));
        let lock = lock.map_err(|cause| ApplyError::Record { path: folder, cause })?;
        Ok(Self { _lock: Some(lock), ..Self::read(root)? })
    }

    fn read(root: &'a Root) -> Result<Self, ApplyError> {
        let damaged = |cause: String| ApplyError::Damaged { path: root.real(RECORD), cause };
        let entries: Vec<Entry> = match std::fs::read(root.real(RECORD)) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|it| damaged(it.to_string()))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(damaged(error.to_string())),
        };
        match entries.iter().all(|entry| entry.undo.is_kernels()) {
            true => Ok(Self { root, entries, _lock: None }),
            false => Err(damaged("it names a file outside /sys and /proc".into())),
        }
    }

    fn save(&self) -> Result<(), ApplyError> {
        let path = self.root.real(RECORD);
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(self.root.real(FOLDER))?;
            file.as_file().set_permissions(std::fs::Permissions::from_mode(0o644))?;
            file.write_all(&serde_json::to_vec_pretty(&self.entries)?)?;
            file.persist(&path)?;
            Ok(())
        };
        save().map_err(|cause| ApplyError::Record { path: path.clone(), cause })
    }

    fn undoing(&self) -> Vec<Setting> {
        self.entries.iter().rev().map(|entry| entry.undo.clone()).collect()
    }
}

/// Reads back only after the last write, since one setting can reset another.
fn set_all(root: &Root, settings: Vec<Setting>) -> Vec<Outcome> {
    let write = |setting: Setting| {
        let was = root.value(&setting.path).unwrap_or_default();
        Outcome { result: root.write(&setting.path, &setting.value), was, setting }
    };
    let mut outcomes: Vec<_> = settings.into_iter().map(write).collect();
    for Outcome { setting, result, .. } in outcomes.iter_mut().filter(|it| it.result.is_ok()) {
        let shown = root.value(&setting.path).unwrap_or_default();
        if !setting.is_shown_as(&shown) {
            *result = Err(io::Error::other(format!("it reads back as {shown:?}")));
        }
    }
    outcomes
}

/// The items' changes, with each file once, although two file systems may share a disk.
fn changes(items: &[Item]) -> impl Iterator<Item = (&Item, &Change)> {
    let mut seen = BTreeSet::<&Path>::new();
    let all = items.iter().flat_map(|item| item.changes.iter().map(move |change| (item, change)));
    all.filter(move |(_, change)| seen.insert(&change.setting.path))
}

/// Goes on past what cannot be set. A file that was changed before keeps its first old value.
pub fn apply(root: &Root, items: &[Item]) -> Result<Vec<Outcome>, ApplyError> {
    let mut record = Record::open(root)?;
    let earlier = BTreeSet::from_iter(record.entries.iter().map(|entry| entry.changed.clone()));
    let new = changes(items).filter(|(_, change)| !earlier.contains(&change.setting.path));
    let entry =
        |(_, it): (_, &Change)| Entry { changed: it.setting.path.clone(), undo: it.undo.clone() };
    record.entries.extend(new.map(entry));
    record.save()?;
    let outcomes = set_all(root, changes(items).map(|(_, it)| it.setting.clone()).collect());
    for Outcome { setting: Setting { path, .. }, was, result } in &outcomes {
        if result.is_err()
            && !earlier.contains(path)
            && root.value(path).unwrap_or_default() == *was
        {
            record.entries.retain(|entry| entry.changed != *path);
        }
    }
    record.save().map(|()| outcomes)
}

/// What cannot be restored stays on record, unless its device has gone.
pub fn revert(root: &Root) -> Result<Vec<Outcome>, ApplyError> {
    let mut record = Record::open(root)?;
    let outcomes = set_all(root, record.undoing());
    let has_failed =
        |undo: &Setting| outcomes.iter().any(|it| it.setting == *undo && it.result.is_err());
    record.entries.retain(|entry| has_failed(&entry.undo) && root.exists(&entry.undo.path));
    record.save().map(|()| outcomes)
}

/// What [`apply`] would do with `items`, or with none [`revert`], for `sh`. It records nothing.
pub fn script(root: &Root, items: Option<&[Item]>) -> Result<String, ApplyError> {
    let steps: Vec<_> = match items {
        Some(items) => changes(items).map(|(item, it)| (Some(item), it.setting.clone())).collect(),
        None => Record::read(root)?.undoing().into_iter().map(|it| (None, it)).collect(),
    };
    let mut text = String::from(
        "#!/bin/sh\nstatus=0\nput() {\n    printf '%s\\n' \"$2\" >\"$1\" || {\n        \
         echo \"cannot set $1\" >&2\n        status=1\n    }\n}\n",
    );
    // Only a NUL cannot be quoted, and no path or value that the kernel takes has one.
    let quote =
        |word: &str| shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned();
    let mut last = None;
    for (item, Setting { path, value }) in steps {
        if let Some(item) = item.filter(|item| last.replace(&item.name) != Some(&item.name)) {
            text += &format!("\n# {}. {}\n", item.name.replace(char::is_control, " "), item.reason);
        }
        text += &format!("put {} {}\n", quote(&root.real(path).to_string_lossy()), quote(&value));
    }
    Ok(text + "\nexit $status\n")
}
