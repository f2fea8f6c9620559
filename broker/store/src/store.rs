//! Opening a whole store: finding its logs, recovering them, and adding new ones.
//!
//! Log 0 lists the others with their storage classes. A log's folder is made
//! before it is listed, so a listed log without one means a missing disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tracing::warn;

use crate::disk::{ensure_folder, exists, names_in};
use crate::log_dir::{
    ARCHIVE_FOLDER, INDEX_FOLDER, LogDir, LogOptions, REPAIR_MARKER, UNFINISHED_FOLDER,
    parse_folder_name, parse_segment_name,
};
use crate::manifest::Manifest;
use crate::markers::Marker;
use crate::recovery::{Recovered, recover};
use crate::store_format::StoreFormat;
use crate::{Damage, Disk, Flush, Log, LogId, Now, OpenMode, Position, Result, StoreError};

/// Starts the key of a row that gives a log's storage class.
pub(crate) const LOG_ROW: &str = "log/";
const SMALLEST_SEGMENT: u64 = 16 << 20;
/// The least that a log needs room for: the one being written, a spare, and an older one.
pub const SEGMENTS_IN_LOG: u64 = 3;
const CATALOG_SEGMENTS: (u64, u64) = (2 << 20, 128 << 20);

/// A named way of keeping messages. Each has logs of its own.
#[derive(Clone, Debug)]
pub struct Class {
    pub name: String,
    pub flush: Flush,
    /// The most that its logs will be allowed to hold, to size their segments by.
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct StoreOptions {
    pub root: PathBuf,
    /// New logs take turns among these.
    pub log_folders: Vec<PathBuf>,
    pub classes: Vec<Class>,
    /// A class with fewer logs gets more. Without it, only a class with none does.
    pub logs_per_class: Option<u16>,
    /// The logs that a new class gets by default, and how many are recovered at once.
    pub threads: usize,
    pub largest_segment: u64,
    /// The longest append that segments should have room for.
    pub largest_append: usize,
    pub index_keys: bool,
    /// Identifies the store if it is new. Random, and not to be guessed by clients.
    pub fresh_id: u64,
}

pub struct OpenLog<D: Disk, W> {
    pub log: Log<D, W>,
    /// The index of the log's class in [`StoreOptions::classes`].
    pub class: usize,
    /// The index of the log's folder in [`StoreOptions::log_folders`].
    pub folder: usize,
}

pub struct Store<D: Disk, W> {
    /// The store's id, the same on every replica. A copy gets it from its first `CopyPlan`.
    pub id: Option<u64>,
    /// Log 0, which is synced whatever the flush mode.
    pub catalog: Log<D, W>,
    pub catalog_folder: usize,
    /// The logs of messages, in the order of their ids.
    pub logs: Vec<OpenLog<D, W>>,
}

/// The folders of a store that exists, and the logs found in them.
pub(crate) struct Layout<'a, D> {
    pub disk: &'a D,
    pub root: &'a Path,
    pub log_folders: &'a [PathBuf],
    pub manifest: Manifest,
    format: Arc<StoreFormat>,
    /// Each log's index in `log_folders`.
    pub logs: BTreeMap<LogId, usize>,
}

impl<'a, D: Disk> Layout<'a, D> {
    pub(crate) fn scan(
        disk: &'a D,
        root: &'a Path,
        log_folders: &'a [PathBuf],
        manifest: Manifest,
    ) -> Result<Self> {
        let mut logs = BTreeMap::new();
        for (index, folder) in log_folders.iter().enumerate() {
            for log in names_in(disk, folder)?.iter().filter_map(|name| parse_folder_name(name)) {
                if let Some(other) = logs.insert(log, index) {
                    let (first, second) = (log_folders[other].clone(), folder.clone());
                    return Err(StoreError::DuplicateLog { log, first, second });
                }
            }
        }
        let format = StoreFormat::new(manifest, [&[root.to_owned()], log_folders].concat()).into();
        Ok(Self { disk, root, log_folders, manifest, format, logs })
    }

    /// Finds a store for the tools, which never create one.
    pub(crate) fn existing(
        disk: &'a D,
        root: &'a Path,
        log_folders: &'a [PathBuf],
    ) -> Result<Self> {
        let manifest = Manifest::identify(disk, root, log_folders)?;
        let manifest = manifest.ok_or_else(|| StoreError::NoStore(root.to_owned()))?;
        Self::scan(disk, root, log_folders, manifest)
    }

    pub(crate) fn missing(&self, log: LogId) -> StoreError {
        StoreError::MissingLog { log, folders: self.log_folders.to_vec() }
    }

    pub(crate) fn log_dir(&self, id: LogId, options: LogOptions) -> Result<Arc<LogDir<D>>> {
        let folder = &self.log_folders[*self.logs.get(&id).ok_or_else(|| self.missing(id))?];
        Ok(Arc::new(LogDir {
            disk: self.disk.clone(),
            id,
            salt: self.manifest.salt(),
            format: Arc::clone(&self.format),
            segment_folder: folder.join(id.folder_name()),
            index_folder: self.root.join(INDEX_FOLDER).join(id.folder_name()),
            archive_folder: self.root.join(ARCHIVE_FOLDER),
            options,
        }))
    }

    /// A log as the tools open it: they have no configuration, and take no appends.
    pub(crate) fn tool_dir(&self, id: LogId) -> Result<Arc<LogDir<D>>> {
        self.log_dir(id, tool_options(id))
    }

    /// Gives the log a folder, unless an interrupted start has already.
    pub(crate) fn assign_folder(&mut self, log: LogId) -> Result<()> {
        let index = *self.logs.entry(log).or_insert(log.index() % self.log_folders.len());
        self.manifest.label(self.disk, &self.log_folders[index])?;
        ensure_folder(self.disk, &self.log_folders[index].join(log.folder_name()))
    }

    fn segment_folder(&self, log: LogId) -> PathBuf {
        self.log_folders[self.logs[&log]].join(log.folder_name())
    }

    /// The logs that have files and yet no row. A log is listed before it is used, so log 0 has
    /// lost those rows, unless the logs are copies that have come before them.
    pub(crate) fn unlisted(&self, is_listed: impl Fn(LogId) -> bool) -> Result<Vec<LogId>> {
        let mut unlisted = Vec::new();
        for &log in self.logs.keys().filter(|&&log| log != LogId::CATALOG && !is_listed(log)) {
            let names = names_in(self.disk, &self.segment_folder(log))?;
            if names.iter().any(|name| parse_segment_name(name).is_some()) {
                unlisted.push(log);
            }
        }
        Ok(unlisted)
    }

    pub(crate) fn is_copy(&self, log: LogId) -> Result<bool> {
        Ok(Marker::all(&*self.tool_dir(log)?)?.contains(&Marker::Copy))
    }

    pub(crate) fn not_listed(&self, log: LogId) -> Damage {
        let what = "log 0 has lost the row that lists this log";
        Damage { path: self.segment_folder(log), offset: 0, log, position: Position(0), what }
    }
}

/// Whether a tool may make a store in this folder, which need not exist.
pub(crate) fn is_vacant(folder: &Path) -> Result<bool> {
    let is_leftover = |name: &String| {
        ["lost+found", UNFINISHED_FOLDER, "ringmq-store.tmp"].contains(&name.as_str())
    };
    Ok(names_in(&crate::OsDisk::ReadOnly, folder)?.iter().all(is_leftover))
}

fn catalog_options() -> LogOptions {
    let (smallest_segment, largest_segment) = CATALOG_SEGMENTS;
    LogOptions { flush: Flush::Sync, smallest_segment, largest_segment, index_keys: false }
}

/// A log's options in the tools, which have no configuration and take no appends.
pub(crate) fn tool_options(log: LogId) -> LogOptions {
    LogOptions { index_keys: log != LogId::CATALOG, ..catalog_options() }
}

/// The logs that log 0's rows list, with the names of their classes.
pub(crate) fn listed_logs<'a>(
    rows: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> BTreeMap<LogId, String> {
    let parse = |(key, class): (&[u8], &[u8])| {
        let id = str::from_utf8(key).ok()?.strip_prefix(LOG_ROW)?.parse().ok()?;
        Some((LogId(id), String::from_utf8_lossy(class).into_owned()))
    };
    rows.filter_map(parse).collect()
}

impl StoreOptions {
    pub fn smallest_segment(&self) -> u64 {
        // A quarter of a segment may be in reserve, and a frame has its headers.
        let fits_append = (self.largest_append as u64 * 4 / 3 + 4096).next_power_of_two();
        SMALLEST_SEGMENT.max(fits_append).min(self.largest_segment)
    }

    /// One log for each thread, unless the class has too little space for so many.
    fn default_logs(&self, class: &Class) -> usize {
        let room =
            class.max_bytes.unwrap_or(u64::MAX) / (SEGMENTS_IN_LOG * self.smallest_segment());
        room.clamp(1, self.threads as u64) as usize
    }

    fn log_options(&self, class: &Class, logs: usize) -> LogOptions {
        let smallest_segment = self.smallest_segment();
        // Space comes back a segment at a time, so a limit needs several in each log.
        let within_limit = class.max_bytes.map_or(u64::MAX, |max| max / logs as u64 / 8);
        let largest_segment = within_limit.clamp(smallest_segment, self.largest_segment);
        let (flush, index_keys) = (class.flush, self.index_keys);
        LogOptions { flush, smallest_segment, largest_segment, index_keys }
    }
}

impl<D: Disk, W: Default + Send> Store<D, W> {
    /// Opens the store, or creates it. The caller must hold its folders' locks.
    pub fn open(disk: &D, options: &StoreOptions, now: Now) -> Result<Self> {
        Self::open_as(disk, options, &OpenMode::Lead { epoch: 0 }, now)
    }

    pub fn open_as(disk: &D, options: &StoreOptions, mode: &OpenMode, now: Now) -> Result<Self> {
        let StoreOptions { root, log_folders, .. } = options;
        let found = Manifest::identify(disk, root, log_folders)?;
        if exists(disk, root, REPAIR_MARKER)? {
            return Err(StoreError::RepairUnfinished(root.clone()));
        }
        let manifest = found.unwrap_or(Manifest::new(options.fresh_id));
        let mut layout = Layout::scan(disk, root, log_folders, manifest)?;
        // Log 0 comes first in a new store, and its index folder right after it.
        let has_indexes = !names_in(disk, &root.join(INDEX_FOLDER))?.is_empty();
        if !layout.logs.contains_key(&LogId::CATALOG) && (has_indexes || !layout.logs.is_empty()) {
            return Err(layout.missing(LogId::CATALOG));
        }
        if found.is_none() && matches!(mode, OpenMode::Copy { .. }) {
            // Nothing is written before the master has given the store its id.
            layout.logs.insert(LogId::CATALOG, 0);
            let dir = layout.log_dir(LogId::CATALOG, catalog_options())?;
            let catalog = Log::new(Recovered::nothing(dir), mode);
            return Ok(Self { id: None, catalog, catalog_folder: 0, logs: Vec::new() });
        }
        manifest.label(disk, root)?;
        layout.assign_folder(LogId::CATALOG)?;
        let dir = layout.log_dir(LogId::CATALOG, catalog_options())?;
        let mut catalog = open_log(dir, mode)?;

        let classes = classify_logs(&mut layout, &mut catalog, options, mode, now)?;
        // Not before: an empty folder might have been the mount point of a missing disk.
        log_folders.iter().try_for_each(|folder| manifest.label(disk, folder))?;
        let dir_of = |(&id, &class): (&LogId, &usize)| {
            let logs = classes.values().filter(|&&other| other == class).count();
            Ok((layout.log_dir(id, options.log_options(&options.classes[class], logs))?, class))
        };
        let dirs = classes.iter().map(dir_of).collect::<Result<Vec<_>>>()?;
        let open = |(dir, class): (Arc<LogDir<D>>, usize)| {
            let folder = layout.logs[&dir.id];
            Ok(OpenLog { log: open_log(dir, mode)?, class, folder })
        };
        let mut logs = in_parallel(dirs, options.threads, open)?;
        logs.sort_by_key(|open| open.log.id());
        // Clients are told one epoch for all, and an idle log may have missed some.
        let epoch = logs.iter().map(|open| open.log.epoch()).fold(catalog.epoch(), u32::max);
        logs.iter_mut()
            .map(|open| &mut open.log)
            .chain([&mut catalog])
            .for_each(|log| log.raise_epoch(epoch));
        let catalog_folder = layout.logs[&LogId::CATALOG];
        Ok(Self { id: Some(manifest.id), catalog, catalog_folder, logs })
    }
}

fn open_log<D: Disk, W>(dir: Arc<LogDir<D>>, mode: &OpenMode) -> Result<Log<D, W>> {
    let recovered = recover(&dir)?;
    // All is synced now. Even a copy that syncs each write needs the marker: a write may hold
    // several frames, of which the later say that the earlier are synced.
    match mode {
        OpenMode::Copy { .. } => Marker::Copy.set(&dir)?,
        _ if Marker::all(&dir)?.contains(&Marker::Copy) => Marker::Copy.clear(&dir)?,
        _ => {}
    }
    Ok(Log::new(recovered, mode))
}

/// Each log's class, after adding the logs that a class lacks.
fn classify_logs<D: Disk, W: Default>(
    layout: &mut Layout<'_, D>,
    catalog: &mut Log<D, W>,
    options: &StoreOptions,
    mode: &OpenMode,
    now: Now,
) -> Result<BTreeMap<LogId, usize>> {
    let (mut classes, mut listed) = (BTreeMap::new(), listed_logs(catalog.rows("")));
    if let OpenMode::Copy { logs } = mode {
        listed.extend(logs.iter().filter(|(log, _)| *log != LogId::CATALOG).cloned());
    }
    for (log, class) in listed {
        if !layout.logs.contains_key(&log) {
            return Err(layout.missing(log));
        }
        // A repair lists a log whose row was lost without a class: it joins the first.
        let index =
            options.classes.iter().position(|known| class.is_empty() || known.name == class);
        classes.insert(log, index.ok_or(StoreError::UnknownClass { log, class })?);
    }
    if catalog.is_copy() {
        return Ok(classes);
    }
    let mut rows = Vec::new();
    for log in layout.unlisted(|log| classes.contains_key(&log))? {
        if !layout.is_copy(log)? {
            return Err(layout.not_listed(log).into());
        }
        warn!("log {log} was copied without its storage class, so it joins the first");
        classes.insert(log, 0);
        rows.push((format!("{LOG_ROW}{log}"), ""));
    }
    let mut ids = (1..LogId::COUNT as u16).map(LogId);
    for (index, class) in options.classes.iter().enumerate() {
        let has = classes.values().filter(|&&other| other == index).count();
        let by_default = if has == 0 { options.default_logs(class) } else { has };
        for _ in has..options.logs_per_class.map_or(by_default, usize::from) {
            let log = ids.find(|log| !classes.contains_key(log)).ok_or(StoreError::TooManyLogs)?;
            layout.assign_folder(log)?;
            classes.insert(log, index);
            rows.push((format!("{LOG_ROW}{log}"), class.name.as_str()));
        }
    }
    if !rows.is_empty() {
        catalog.put_blocking(rows, now)?;
    }
    Ok(classes)
}

/// Maps `items` on up to `threads` threads, this one among them, in no set order.
fn in_parallel<T: Send, U: Send>(
    items: Vec<T>,
    threads: usize,
    map: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let queue = Mutex::new(items.into_iter());
    let next = || queue.lock().expect("no thread panics while it holds this").next();
    let work = || std::iter::from_fn(next).map(&map).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
        let own = work();
        let theirs = helpers.into_iter().flat_map(|helper| helper.join().expect("it panicked"));
        own.into_iter().chain(theirs).collect()
    })
}
