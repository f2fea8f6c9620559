//! Where the copying of a queue goes on.
//!
//! The newest copy at the target is the best evidence: it is exact, also after either side has lost
//! a tail. The mirror's offset at the source stands in when that copy is gone or buried.

use ringmq_client::{Error, StoredMessage};

use super::side::Page;
use super::stamp::Stamp;
use super::{Link, Mirror};

/// How far back the target's queue is searched.
const LOOK_BACK: u64 = 4096;
const STEP: u64 = 32;

/// What is kept of a copy while its original is looked for.
struct StampedCopy {
    offset: u64,
    id: Option<String>,
    body: u32,
}

fn body_of(message: &StoredMessage) -> u32 {
    ringmq_records::record::body_crc(&message.stored_body)
}

pub(super) async fn next_offset(
    mirror: &Mirror,
    link: &Link,
    committed: Option<u64>,
) -> Result<u64, Error> {
    let (held, copies) = (mirror.from.bounds(&link.from).await?, mirror.to.bounds(&link.to).await?);
    let (mut end, mut is_contradicted) = (copies.end, false);
    let floor = copies.start.max(copies.end.saturating_sub(LOOK_BACK));
    while end > floor {
        let start = floor.max(end.saturating_sub(STEP));
        for copy in copies_in(mirror, link, start..end).await?.into_iter().rev() {
            if copy.offset < held.start {
                // The messages after it that have expired may have needed no copy.
                return Ok((copy.offset + 1).max(committed.unwrap_or(0).min(held.start)));
            }
            if copy.offset < held.end && is_original(mirror, link, &copy).await? {
                return Ok(copy.offset + 1);
            }
            is_contradicted = true;
        }
        end = start;
    }
    // If the target's whole past has been searched, it never had a copy or has lost them all.
    let is_believed = floor > 0 && !is_contradicted;
    Ok(committed.filter(|&committed| is_believed && committed <= held.end).unwrap_or(held.start))
}

async fn copies_in(
    mirror: &Mirror,
    link: &Link,
    mut offsets: std::ops::Range<u64>,
) -> Result<Vec<StampedCopy>, Error> {
    let (mut found, group) = (Vec::new(), mirror.target_group());
    while !offsets.is_empty() {
        let page = Page::at(&group, offsets.start, (offsets.end - offsets.start) as i32);
        let pulled = mirror.to.pull(&link.to, page).await?;
        for copy in &pulled.messages {
            let is_own =
                |it: &Stamp<'_>| it.mirror == mirror.settings.name && it.is_from(&link.from);
            found.extend(Stamp::of(copy).filter(is_own).map(|stamp| StampedCopy {
                offset: stamp.offset,
                id: copy.id().map(Into::into),
                body: body_of(copy),
            }));
        }
        offsets.start = pulled.next_offset.max(offsets.start + 1);
    }
    Ok(found)
}

/// A source that has lost its tail, or whose topic was made again, gives an offset to another.
async fn is_original(mirror: &Mirror, link: &Link, copy: &StampedCopy) -> Result<bool, Error> {
    let pulled = mirror.from.pull(&link.from, Page::at(&link.group, copy.offset, 1)).await?;
    // Compaction has removed the message, so nothing contradicts the copy.
    if pulled.messages.first().map_or(pulled.next_offset, |it| it.queue_offset) > copy.offset {
        return Ok(true);
    }
    // A target gives an id to a message that has none.
    Ok(pulled.messages.first().is_some_and(|original| {
        body_of(original) == copy.body
            && original.id().is_none_or(|id| Some(id) == copy.id.as_deref())
    }))
}
