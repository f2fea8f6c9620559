//! One change to an archive: new objects and lists, and at last the root that links to them.

use std::collections::{BTreeMap, BTreeSet};

use super::block::Entry;
use super::error::Result;
use super::names::{Kind, Link, RootLink, Version, encode};
use super::reader::Reader;
use super::tree::{List, ListId, ListLink, Root};
use super::uploads::Uploads;
use super::writer::{ArchiveLimits, Writer};
use crate::ids::QueueId;

pub(crate) struct Edit {
    /// What it changes. [`ListId`]s are those of this, until the edit is finished.
    base: Reader,
    pub root: Root,
    pub limits: ArchiveLimits,
    uploads: Uploads,
    writer: Writer,
    replaced: BTreeMap<ListId, Vec<(ListLink, List)>>,
}

impl Edit {
    pub(crate) fn new(
        base: &Reader,
        (version, attempt): (Version, u32),
        limits: ArchiveLimits,
        index_keys: bool,
    ) -> Self {
        Self {
            root: Root::clone(&base.root),
            limits,
            uploads: Uploads::new(base.location.clone(), version, attempt),
            writer: Writer::new(limits, index_keys),
            replaced: BTreeMap::new(),
            base: base.clone(),
        }
    }

    /// Writes entries of a queue, in order, into the objects of its group.
    pub(crate) fn add<'a>(
        &mut self,
        queue: (QueueId, u8),
        entries: impl IntoIterator<Item = (Entry, &'a [u8])>,
    ) -> Result<()> {
        self.writer.add(&mut self.uploads, queue, entries)
    }

    /// Call it where one of the queue's old blocks stays between two entries that are added.
    pub(crate) fn end_block(&mut self, queue: QueueId) -> Result<()> {
        self.writer.end_block(&mut self.uploads, queue)
    }

    /// Uploads an object that is neither a list nor messages.
    pub(crate) fn put(&mut self, kind: Kind, bytes: Vec<u8>) -> Result<Link> {
        self.uploads.start_new(kind, bytes)
    }

    /// Replaces a list by `list` with all that has been added since the last call. Blocks that no
    /// longer count by [`Self::root`] are left out, so update that first.
    pub(crate) fn replace_list(&mut self, id: ListId, mut list: List) -> Result<()> {
        let mut written = self.writer.take(&mut self.uploads)?;
        list.objects.append(&mut written.objects);
        list.blocks.append(&mut written.blocks);
        let start = |queue| self.root.queues.get(&queue).map(|it| it.start_in(id));
        list.blocks.retain(|it| start(it.queue).is_some_and(|start| it.end > start));
        list.ends.retain(|&(queue, end)| start(queue).is_some_and(|start| end > start));
        list.normalize();
        // A replica that has a list takes it to have the list's objects too.
        self.uploads.wait()?;
        let mut stored = Vec::new();
        for list in self.split(id, list) {
            let link = self.uploads.start_new(Kind::List, encode(&list))?;
            let needs_merge = !self.limits.objects_to_merge(&list).is_empty();
            stored.extend(list.linked_by(link, needs_merge).map(|link| (link, list)));
        }
        self.replaced.insert(id, stored);
        Ok(())
    }

    /// A list of compacted blocks can grow anywhere, so one that is too long is cut into several.
    fn split(&self, id: ListId, list: List) -> Vec<List> {
        let most = self.limits.list_blocks;
        if matches!(id, ListId::Copied(_)) || list.blocks.len() <= most {
            return Vec::from_iter(Some(list).filter(|it| !it.blocks.is_empty()));
        }
        let pieces = list.blocks.chunks(list.blocks.len().div_ceil(list.blocks.len() / most + 1));
        let users =
            pieces.clone().flat_map(|it| BTreeSet::from_iter(it.iter().map(|it| it.object)));
        let (mut seen, mut objects) = (BTreeSet::new(), list.objects.clone());
        let shared = BTreeSet::from_iter(users.filter(|&name| !seen.insert(name)));
        objects.iter_mut().for_each(|it| it.is_shared |= shared.contains(&it.link.name));
        let piece = |blocks: &[_]| {
            let mut piece =
                List { objects: objects.clone(), blocks: blocks.into(), ends: Vec::new() };
            piece.normalize();
            piece
        };
        pieces.map(piece).collect()
    }

    /// Returns once all of it is durable. It counts when the log has the link.
    pub(crate) fn finish(self) -> Result<RootLink> {
        let Self { base, mut root, mut uploads, replaced, .. } = self;
        let mut written = Vec::new();
        for (id, lists) in replaced.into_iter().rev() {
            let (links, at) = match id {
                ListId::Copied(at) => (&mut root.copied, at),
                ListId::Compacted(at) => (&mut root.compacted, at),
            };
            links.splice(at..links.len().min(at + 1), lists.iter().map(|(link, _)| link.clone()));
            written.extend(lists.into_iter().map(|(link, list)| (link.link, list)));
        }
        uploads.wait()?;
        let object = uploads.start_new(Kind::Root, encode(&root))?;
        uploads.wait()?;
        let link = RootLink { object, is_remote: base.is_remote, bytes: root.bytes() };
        base.archive.remember((object, root), written);
        Ok(link)
    }
}

impl ArchiveLimits {
    /// The list's objects that are mostly unused, and its small ones if those are many.
    pub(crate) fn objects_to_merge(&self, list: &List) -> BTreeSet<super::names::ObjectName> {
        let mut used = BTreeMap::<_, u64>::new();
        list.blocks
            .iter()
            .for_each(|it| *used.entry(it.object).or_default() += u64::from(it.part.len));
        let (mut sparse, mut small) = (BTreeSet::new(), Vec::new());
        for object in &list.objects {
            // The blocks end where the indexes begin.
            let (name, all) = (object.link.name, u64::from(object.position_index.at));
            if used.get(&name).is_some_and(|&used| 2 * used < all) {
                sparse.insert(name);
            } else if 2 * all < self.block_bytes as u64 {
                small.push(name);
            }
        }
        sparse
            .extend(Some(small).filter(|it| it.len() >= self.small_objects).into_iter().flatten());
        sparse
    }
}
