//! Finding how far a partition has been copied, from what the target holds.

use super::client::{Fault, Result};
use super::reader::Reader;
use super::shipment::Cursor;
use super::{Mirror, Partition, Route};

fn foreign(why: String) -> Fault {
    Fault::Refused(format!(
        "{why}, so the target has other records, or the source's topic was recreated; leave the \
         topic out of --topics, or delete it at the target if nothing there is needed"
    ))
}

pub async fn cursor(mirror: &Mirror, route: &Route, partition: &Partition) -> Result<Cursor> {
    let (key, name) = (&partition.key, mirror.settings.name.as_str());
    let source = Reader { client: &mirror.from, leader: &route.from, key, mirror: name };
    let target = Reader { client: &mirror.to, leader: &route.to, key, mirror: name };
    let (copies, is_exact) = (target.offsets().await?, mirror.to.takes_copies());
    let originals = source.offsets().await?;
    let last = target.last(copies.clone()).await?;
    let stamp = last.and_then(|it| it.stamp).filter(|_| !is_exact);
    let place = last.map(|it| stamp.unwrap_or(it.offset));
    let next = if is_exact { copies.end } else { place.map_or(0, |offset| offset + 1) };
    if next > originals.end {
        let end = originals.end;
        return Err(foreign(format!("the source ends at {end}, and the target at {next}")));
    }
    if let Some((last, place)) = last.zip(place).filter(|it| it.1 >= originals.start) {
        let is_copy = match source.first(place..place + 1).await? {
            // Kafka may have given a stamped record its own time.
            Some(it) => {
                it.digest == last.digest && (stamp.is_some() || it.timestamp == last.timestamp)
            }
            None => partition.topic.is_compacted.get(),
        };
        if !is_copy {
            return Err(foreign(format!(
                "the target's last record is not the source's at {place}"
            )));
        }
    }
    let reached = partition.reached.get().max(next);
    if reached > 0 && reached < originals.start {
        let ((topic, number), missed) = (key, originals.start - reached);
        tracing::warn!(
            "{missed} offsets of partition {number} of {topic} were deleted at the source before \
             they were copied; keep records there for longer"
        );
        mirror.metrics.missed(topic, missed);
    }
    Ok(Cursor { next: next.max(originals.start), end: copies.end })
}
