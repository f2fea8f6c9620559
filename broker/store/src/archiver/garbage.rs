//! Deleting the objects that no root links to any more, or ever has.
//!
//! An object is dead if it is no newer than a durable root which does not link to it, since no later
//! root can. Comparing two roots finds most of those. A sweep, which lists all objects, finds what a
//! crash or a former master has left.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::archive::{
    Archive, ArchiveLimits, Kind, Link, Location, ObjectName, Result, Root, RootLink, Version,
};
use crate::archive_view::ArchiveView;
use crate::disk::DiskFile;
use crate::ids::Position;

const SWEEP_EVERY: Duration = Duration::from_secs(86_400);
/// S3 deletes so many with one request.
const DELETED_AT_ONCE: usize = 1000;
/// With more, the rest are left to a sweep.
const MAX_ROOTS: usize = 64;
const MAX_DEAD: usize = 200_000;

#[derive(Default)]
pub(super) struct Collector {
    /// Roots whose objects are here, and may be dead under a later one.
    roots: Vec<RootLink>,
    /// A link that the log has been seen with, and the log's end then.
    seen: Option<(RootLink, Position)>,
    durable: Option<RootLink>,
    /// When each may go. They are where `durable` is.
    dead: BTreeMap<(Kind, String), Instant>,
    /// A sweep is due once a root of this version is durable.
    orphans_from: Option<Version>,
    /// The last name that the sweep under way has listed.
    sweep: Option<String>,
    next_sweep: Option<Instant>,
    has_swept: bool,
    has_cleared_folder: bool,
}

impl Collector {
    pub(super) fn add_root(&mut self, root: RootLink) {
        if self.roots.len() >= MAX_ROOTS {
            self.expect_orphans(root.version());
        } else if !self.roots.contains(&root) {
            self.roots.push(root);
        }
    }

    /// Objects of this version or an earlier one may have been left behind.
    pub(super) fn expect_orphans(&mut self, version: Version) {
        self.orphans_from = self.orphans_from.max(Some(version));
    }

    /// Call it with each view, before anything is stored.
    pub(super) fn observe<F: DiskFile>(&mut self, view: &ArchiveView<F>) {
        for _ in 0..2 {
            if let Some((root, _)) = self.seen.take_if(|&mut (_, end)| end <= view.durable) {
                if self.durable.is_some_and(|it| it.is_remote != root.is_remote) {
                    (self.dead, self.sweep) = Default::default();
                }
                self.durable = Some(root);
            }
            if let Some(root) =
                view.root.filter(|_| self.seen.is_none() && view.root != self.durable)
            {
                self.seen = Some((root, view.tip.end));
                self.add_root(root);
            }
        }
    }

    pub(super) fn durable_root(&self) -> Option<RootLink> {
        self.durable
    }

    pub(super) fn has_due(&self, now: Instant) -> bool {
        self.dead.values().any(|&at| at <= now)
    }

    pub(super) fn has_more(&self, now: Instant) -> bool {
        self.sweep.is_some() && self.dead.len() < MAX_DEAD || self.has_due(now)
    }

    /// Finds dead objects, which may go at `due`.
    pub(super) fn find(
        &mut self,
        archive: &Archive,
        limits: &ArchiveLimits,
        due: Instant,
    ) -> Result<()> {
        let Some(link) = self.durable else { return Ok(()) };
        if link.is_remote {
            self.clear_folder(archive, limits)?;
        }
        let (location, root) = (archive.location(link.is_remote)?, archive.root(link)?);
        let is_former = |it: &RootLink| *it != link && it.version() <= link.version();
        while let Some(at) = self.roots.iter().position(is_former) {
            let former = self.roots[at];
            // Roots in the folder have gone with all of it.
            let found = match former.is_remote == link.is_remote {
                true => self.compare(&location, former, &root, due),
                false => Ok(()),
            };
            match found {
                Err(error) if !error.is_loss() => return Err(error),
                Err(_) => self.expect_orphans(link.version()),
                Ok(()) => {}
            }
            self.roots.swap_remove(at);
        }
        // There may have been no room for it.
        self.add_root(link);
        let has_orphans = self.orphans_from.is_some_and(|it| it <= link.version());
        if self.sweep.is_none() && (has_orphans || self.next_sweep.is_some_and(|at| at <= due)) {
            self.orphans_from.take_if(|_| has_orphans);
            (self.sweep, self.next_sweep) = (Some(String::new()), Some(due + SWEEP_EVERY));
        }
        self.sweep_some(&location, (link, &root), limits, due)
    }

    fn add_dead(&mut self, name: ObjectName, due: Instant) {
        match self.dead.len() < MAX_DEAD {
            true => _ = self.dead.entry((name.kind, name.to_string())).or_insert(due),
            false => self.expect_orphans(name.version),
        }
    }

    /// Adds what `former` links to and `root` does not, from the lists in which they differ.
    fn compare(
        &mut self,
        location: &Location,
        former: RootLink,
        root: &Root,
        due: Instant,
    ) -> Result<()> {
        let old: Root = location.decode(former.object)?;
        let children = |root: &Root| {
            BTreeMap::from_iter(
                root.lists().map(|it| it.1.link).chain(root.leaves()).map(|it| (it.name, it)),
            )
        };
        let (before, after) = (children(&old), children(root));
        let only_in = |one: &BTreeMap<_, Link>, other: &BTreeMap<_, _>| {
            Vec::from_iter(one.values().copied().filter(|it| !other.contains_key(&it.name)))
        };
        let (gone, is_list) = (only_in(&before, &after), |it: &&Link| it.name.kind == Kind::List);
        let mut objects = BTreeMap::new();
        for &list in gone.iter().filter(is_list) {
            objects.extend(
                location.read_list(list)?.objects.iter().map(|it| (it.link.name, it.is_shared)),
            );
        }
        for &list in only_in(&after, &before).iter().filter(is_list).filter(|_| !gone.is_empty()) {
            location
                .read_list(list)?
                .objects
                .iter()
                .for_each(|it| _ = objects.remove(&it.link.name));
        }
        for (name, is_shared) in objects {
            if is_shared { self.expect_orphans(name.version) } else { self.add_dead(name, due) }
        }
        gone.iter().chain([&former.object]).for_each(|link| self.add_dead(link.name, due));
        Ok(())
    }

    /// Goes through the next names, and every list for each such part.
    fn sweep_some(
        &mut self,
        location: &Location,
        (link, root): (RootLink, &Root),
        limits: &ArchiveLimits,
        due: Instant,
    ) -> Result<()> {
        let Some(after) = self.sweep.as_ref().filter(|_| self.dead.len() < MAX_DEAD) else {
            return Ok(());
        };
        let names = location.list(after, limits.listed_names)?;
        let unused = location.unlinked(&names, Some((link.object, root)))?;
        for (text, name) in unused {
            if name.version <= link.version() {
                self.dead.entry((name.kind, text)).or_insert(due);
            } else if !self.has_swept {
                // It may be from before the start. A busy log always has some that are not.
                self.expect_orphans(name.version);
            }
        }
        self.sweep = names.last().filter(|_| names.len() >= limits.listed_names).cloned();
        self.has_swept |= self.sweep.is_none();
        Ok(())
    }

    /// Parents go first, so that one which is there has all of its children.
    pub(super) fn delete_due(&mut self, archive: &Archive, now: Instant) -> Result<()> {
        let Some(root) = self.durable else { return Ok(()) };
        let due = self.dead.iter().filter(|&(_, &at)| at <= now).map(|(key, _)| key.clone());
        let due = Vec::from_iter(due.take(DELETED_AT_ONCE));
        archive.location(root.is_remote)?.delete(due.iter().map(|(_, name)| name))?;
        due.iter().for_each(|key| _ = self.dead.remove(key));
        Ok(())
    }

    /// A copy deletes only from its own folder.
    pub(super) fn collect_on_copy<F: DiskFile>(
        &mut self,
        view: &ArchiveView<F>,
        limits: &ArchiveLimits,
        grace: Duration,
        now: Instant,
    ) -> Result<()> {
        self.observe(view);
        let Some(root) = self.durable else { return Ok(()) };
        if root.is_remote {
            self.roots.clear();
            return self.clear_folder(&view.archive, limits);
        }
        // While it catches up, it may have only a later root.
        if !view.archive.folder.has(root.object)? {
            return Ok(());
        }
        if self.next_sweep.is_none() {
            self.expect_orphans(root.version());
        }
        self.find(&view.archive, limits, now + grace)?;
        self.delete_due(&view.archive, now)
    }

    /// Once the archive has moved to the bucket.
    fn clear_folder(&mut self, archive: &Archive, limits: &ArchiveLimits) -> Result<()> {
        if !self.has_cleared_folder {
            let names = archive.folder.list("", limits.listed_names)?;
            let objects =
                Vec::from_iter(names.iter().filter(|name| ObjectName::of_file(name).is_some()));
            archive.folder.delete(&objects)?;
            self.has_cleared_folder = objects.is_empty();
        }
        Ok(())
    }
}
