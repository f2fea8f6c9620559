//! Carrying a consumer group's offsets to the target.

use kafka_protocol::ResponseError::UnknownMemberId;

use super::client::{Commit, Fault, Result};
use super::reader::Reader;
use super::shipment::Cursor;
use super::{Mirror, Partition, Partitions};

/// What was found for one group.
#[derive(Default)]
pub struct Carried {
    /// Its offsets at the source, in the partitions that are copied.
    pub offsets: Vec<u64>,
    /// Why one of them is not carried yet.
    pub waiting: Option<String>,
}

pub async fn carry(mirror: &Mirror, partitions: &Partitions, group: &str) -> Result<Carried> {
    let (mut carried, mut due) = (Carried::default(), Vec::new());
    let coordinator = mirror.from.coordinator(group).await?;
    for (key, commit) in mirror.from.commits(&coordinator, group).await? {
        let (topic, number) = &key;
        let Some(partition) = partitions.get(&key) else {
            if mirror.settings.topics.include(topic)
                && mirror.from.layout().topics.contains_key(topic)
            {
                carried.waiting = Some(format!("the target lacks partition {number} of {topic}"));
            }
            continue;
        };
        let commit = match commit {
            Ok(commit) => commit,
            Err(fault) => {
                carried.waiting = Some(format!("for partition {number} of {topic}, {fault}"));
                continue;
            }
        };
        let offset = commit.offset;
        carried.offsets.push(offset);
        if partition.carried.borrow().get(group) == Some(&offset) {
            continue;
        }
        match partition.cursor.get().filter(|cursor| offset <= copied(mirror, *cursor)) {
            Some(cursor) => due.push((partition, cursor, commit)),
            None => {
                let why =
                    format!("the target lacks offset {offset} of partition {number} of {topic}");
                carried.waiting = Some(why);
            }
        }
    }
    if due.is_empty() {
        return Ok(carried);
    }

    let coordinator = mirror.to.coordinator(group).await?;
    let (mut held, mut commits) = (mirror.to.commits(&coordinator, group).await?, Vec::new());
    for (partition, cursor, commit) in &due {
        let offset = translate(mirror, partition, *cursor, commit.offset).await?;
        if held.remove(&partition.key).transpose()?.is_none_or(|held| held.offset < offset) {
            commits.push((&partition.key, Commit { offset, metadata: commit.metadata.clone() }));
        }
    }
    if !commits.is_empty() {
        mirror.to.commit(&coordinator, group, commits).await.map_err(|fault| {
            let advice = "it has members at the target, and has got further at the source; run \
                          it on one side only";
            if fault.is(&[UnknownMemberId]) { Fault::Refused(advice.into()) } else { fault }
        })?;
    }
    for (partition, _, commit) in due {
        partition.carried.borrow_mut().insert(group.into(), commit.offset);
    }
    Ok(carried)
}

/// The source's offset up to which the target has everything.
pub fn copied(mirror: &Mirror, cursor: Cursor) -> u64 {
    if mirror.to.takes_copies() { cursor.end } else { cursor.next }
}

async fn translate(
    mirror: &Mirror,
    partition: &Partition,
    cursor: Cursor,
    offset: u64,
) -> Result<u64> {
    if mirror.to.takes_copies() {
        return Ok(offset);
    }
    if offset == cursor.next {
        return Ok(cursor.end);
    }
    let (key, route) = (&partition.key, partition.route.borrow().clone());
    let route = route.ok_or_else(|| Fault::Unreachable(format!("{} lacks a leader", key.0)))?;
    let reader =
        Reader { client: &mirror.to, leader: &route.to, key, mirror: &mirror.settings.name };
    reader.translate(offset, cursor.end).await
}
