//! Copying an archive from one place to another: to a replica, a backup or a bucket.
//!
//! Children are written before their parents, so a list or a root that is there needs no looking into.

use bytes::Bytes;

use super::round::Round;
use crate::archive::{ArchiveError, Link, List, Location, Result, Root, RootLink};
use crate::disk::DiskFile;

/// Copies what `to` lacks of all that is under `root`. False if it has stopped after `max_bytes`.
pub(crate) fn copy_tree(
    root: Link,
    to: &Location,
    mut fetch: impl FnMut(Link) -> Result<Bytes>,
    max_bytes: u64,
) -> Result<bool> {
    let damaged = |link: Link| ArchiveError::Damaged(format!("the source's {}", link.name));
    let mut fetch_missing = |link: Link| match to.has(link)? {
        true => Ok(None),
        false => Some(fetch(link)?)
            .filter(|it| link.whole().matches(it))
            .map(Some)
            .ok_or_else(|| damaged(link)),
    };
    let Some(root_bytes) = fetch_missing(root)? else { return Ok(true) };
    let decoded: Root = postcard::from_bytes(&root_bytes).map_err(|_| damaged(root))?;
    let mut copied = 0;
    for link in decoded.lists().map(|(_, it)| it.link) {
        let Some(list_bytes) = fetch_missing(link)? else { continue };
        let list: List = postcard::from_bytes(&list_bytes).map_err(|_| damaged(link))?;
        for object in list.objects {
            if copied >= max_bytes {
                return Ok(false);
            } else if let Some(bytes) = fetch_missing(object.link)? {
                copied += bytes.len() as u64;
                to.put(object.link.name, bytes)?;
            }
        }
        to.put(link.name, list_bytes)?;
    }
    for link in decoded.leaves() {
        fetch_missing(link)?.map_or(Ok(()), |bytes| to.put(link.name, bytes))?;
    }
    to.put(root.name, root_bytes).map(|()| true)
}

/// Uploads some of an archive that is in the folder, if the store has been given a bucket since.
pub(super) fn move_to_bucket<F: DiskFile>(round: &mut Round<'_, F>) -> Result<()> {
    let Some(root) = round.view.root.filter(|_| round.is_moving()) else { return Ok(()) };
    round.check_ownership()?;
    let (archive, owner) = (&round.view.archive, &*round.owner);
    let fetch = |link| owner.check_running().and_then(|()| archive.folder.read_whole(link));
    let is_whole =
        copy_tree(root.object, &archive.location(true)?, fetch, 4 * round.limits().step_bytes)?;
    round.report.has_more = true;
    if is_whole {
        round.store_link(RootLink { is_remote: true, ..root }, Vec::new())
    } else {
        Ok(())
    }
}
