//! Making a store out of messages that another kind of store has held. It blocks.
//!
//! The store is made in folders called `unfinished`, inside the ones that it is meant for, and
//! moved up when it is whole. No broker starts while the root has such a folder.

use std::fs;
use std::path::{Path, PathBuf};

use ringmq_records::{Record, record};

use crate::disk::{ensure_folder, names_in};
use crate::error::IoContext;
use crate::format::frame::RunKind;
use crate::log_dir::{INDEX_FOLDER, UNFINISHED_FOLDER, parse_folder_name};
use crate::manifest::{self, Manifest};
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::state::State;
use crate::store::{Layout, is_vacant};
use crate::{Disk, GroupId, LogId, OsDisk, QueueId, QueueOffset, Result, StoreError, lock_folders};

/// Marks the root's `unfinished` folder as an import's. A backup's is not to be cleared.
const OWN_MARKER: &str = "import";

/// Dropping it removes all that it has made, unless it has been published.
pub struct Draft {
    /// The root comes last.
    folders: Vec<PathBuf>,
    made: Vec<PathBuf>,
    is_published: bool,
    _locks: Vec<fs::File>,
}

/// What a draft holds.
pub enum Content<'a> {
    Message(Record<'a>),
    Held(Record<'a>),
    /// The offset that its next message will get.
    Queue {
        queue: QueueId,
        next: QueueOffset,
    },
    Offset {
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
    },
}

impl Draft {
    /// Fails unless the folders are free, or have only what an interrupted draft has left.
    pub fn check(root: &Path, log_folders: &[PathBuf]) -> Result<()> {
        if root.join(UNFINISHED_FOLDER).join(OWN_MARKER).exists() {
            // Only a draft that was being moved up has anything to clear in the log folders.
            let draft = root.join(UNFINISHED_FOLDER);
            let own = Manifest::read(&OsDisk::ReadOnly, &draft)?;
            let own = own.or(Manifest::read(&OsDisk::ReadOnly, root)?);
            for folder in log_folders {
                if Manifest::read(&OsDisk::ReadOnly, folder)?.is_some_and(|it| Some(it) != own) {
                    return Err(StoreError::Taken { path: folder.clone(), what: "another store" });
                }
            }
            return Ok(());
        }
        let is_log_folder = |path: &Path| log_folders.iter().any(|it| it.starts_with(path));
        let names = names_in(&OsDisk::ReadOnly, root)?;
        let is_free = |name: &String| {
            ["lost+found", UNFINISHED_FOLDER].contains(&&**name) || is_log_folder(&root.join(name))
        };
        let taken = |path: &Path| StoreError::Taken { path: path.to_owned(), what: "other files" };
        if !names.iter().all(is_free) {
            return Err(taken(root));
        }
        let mut others = log_folders.iter().filter(|folder| *folder != root);
        others.try_for_each(|folder| is_vacant(folder)?.then_some(()).ok_or_else(|| taken(folder)))
    }

    pub fn begin(root: &Path, log_folders: &[PathBuf]) -> Result<Self> {
        let folders = Vec::from_iter(log_folders.iter().cloned().chain([root.to_owned()]));
        let made = folders.iter().filter(|folder| !folder.exists()).cloned().collect();
        let _locks = lock_folders(folders.iter().rev().map(PathBuf::as_path))?;
        Self::check(root, log_folders)?;
        let draft = Self { folders, made, is_published: false, _locks };
        draft.clear()?;
        ensure_folder(&OsDisk::ReadWrite, &draft.root().join(OWN_MARKER))?;
        draft.log_folders().iter().try_for_each(|it| ensure_folder(&OsDisk::ReadWrite, it))?;
        Ok(draft)
    }

    /// Where the store is to be opened until it is published.
    pub fn root(&self) -> PathBuf {
        self.folders[self.folders.len() - 1].join(UNFINISHED_FOLDER)
    }

    pub fn log_folders(&self) -> Vec<PathBuf> {
        let logs = &self.folders[..self.folders.len() - 1];
        logs.iter().map(|folder| folder.join(UNFINISHED_FOLDER)).collect()
    }

    /// Replays the closed store from its files, which verifies every frame.
    pub fn read_back<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(LogId, Content<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (root, log_folders) = (self.root(), self.log_folders());
        let layout = Layout::existing(&OsDisk::ReadOnly, &root, &log_folders)?;
        for &log in layout.logs.keys() {
            let dir = layout.tool_dir(log)?;
            let segments = Segment::open_all(&dir)?;
            let (mut scanner, mut state) = (Scanner::new(&dir, &segments), State::default());
            while let Some(frame) = scanner.frame_after(&state.tip)? {
                // What cannot be read is not visited, and so is found missing.
                if state.apply(&frame).is_err() {
                    break;
                }
                for run in frame.runs().flatten() {
                    match run.kind {
                        RunKind::Messages(_) => (record::iter(run.bytes).flatten())
                            .try_for_each(|record| visit(log, Content::Message(record)))?,
                        RunKind::Held(_) => (run.items().flatten())
                            .filter_map(|(_, item)| Record::parse(item.record).ok())
                            .try_for_each(|record| visit(log, Content::Held(record)))?,
                        RunKind::Metadata | RunKind::Batches(_) => {}
                    }
                }
                if state.span.is_full(state.tip.end) {
                    state.checkpoint().into_iter().for_each(|ended| state.release(ended.into()));
                }
            }
            for (&queue, held) in &state.queues {
                visit(log, Content::Queue { queue, next: held.next })?;
            }
            for (&(queue, group), &offset) in &state.offsets {
                visit(log, Content::Offset { queue, group, offset })?;
            }
        }
        Ok(())
    }

    pub fn publish(mut self) -> Result<()> {
        let disk = OsDisk::ReadWrite;
        for folder in &self.folders {
            let draft = folder.join(UNFINISHED_FOLDER);
            for name in names_in(&disk, &draft)?.iter().filter(|name| *name != OWN_MARKER) {
                disk.rename(&draft.join(name), &folder.join(name)).doing("move", &draft)?;
            }
            disk.sync_folder(folder).doing("sync", folder)?;
        }
        for folder in &self.folders {
            remove(&folder.join(UNFINISHED_FOLDER))?;
            disk.sync_folder(folder).doing("sync", folder)?;
        }
        self.is_published = true;
        Ok(())
    }

    /// Removes a draft, and whatever of it had been moved up.
    fn clear(&self) -> Result<()> {
        let is_moved = |name: &&String| {
            [manifest::NAME, INDEX_FOLDER].contains(&name.as_str())
                || parse_folder_name(name).is_some()
        };
        for folder in &self.folders {
            let names = names_in(&OsDisk::ReadOnly, folder)?;
            names.iter().filter(is_moved).try_for_each(|name| remove(&folder.join(name)))?;
            remove(&folder.join(UNFINISHED_FOLDER))?;
        }
        Ok(())
    }
}

fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", path),
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What cannot be removed stays marked as unfinished.
        if !self.is_published && self.clear().is_ok() {
            self.made.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        }
    }
}
