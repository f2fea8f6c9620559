//! Groups that are stuck, offline, in conflict, or losing messages.

use std::time::Duration;

use super::{Diagnosis, Severity};
use crate::humanize::{count, quoted, span};
use crate::metadata::ClusterMetadata;

pub(super) fn check_groups(
    diagnosis: &mut Diagnosis,
    metadata: &ClusterMetadata,
    stuck_after: Duration,
) {
    let (mut rows, readers) = (metadata.group_rows(), metadata.users_readers());
    rows.retain(|row| !row.is_internal);
    diagnosis.checked.push(count(rows.len() as u64, "consumer group"));
    for row in &rows {
        let (name, word) = (&row.name, quoted(&row.name));
        let mut add = |severity, check, topic: Option<&String>, problem, remedy: String| {
            let finding = diagnosis.add(severity, check, problem, &remedy);
            (finding.group, finding.topic) = (Some(name.clone()), topic.cloned());
        };
        if let Some(conflict) = &row.conflict {
            let problem = format!("In {name}, {conflict}.");
            let remedy = format!("`ringmq group show {word}` lists its members.");
            add(Severity::Error, "conflict", None, problem, remedy);
        }
        if row.deleted_unread > 0 {
            let problem = format!(
                "Retention has deleted {} before {name} read them.",
                count(row.deleted_unread, "message")
            );
            let remedy = "Raise the topic's retention (`ringmq topic update --retention`, or `--until-consumed`) or fileReservedTime, add disk space, or delete the group if it is retired.";
            add(Severity::Error, "deleted_unread", None, problem, remedy.into());
        }
        if row.dead_letters > 0 {
            let problem = format!("{name} has {}.", count(row.dead_letters, "waiting dead letter"));
            let remedy = format!(
                "`ringmq dlq list {word}` shows them, `ringmq dlq resend {word}` delivers them again, and `ringmq dlq purge {word}` deletes them."
            );
            add(Severity::Warning, "dead_letters", None, problem, remedy);
        }
        let first = readers.partition_point(|reader| reader.group < *name);
        for reader in readers[first..].iter().take_while(|reader| reader.group == *name) {
            let is_old = |millis| u128::from(millis) >= stuck_after.as_millis();
            let Some(lag) = reader.lag.filter(|it| it.messages > 0 && is_old(it.millis)) else {
                continue;
            };
            let (unread, age) = (count(lag.messages, "message"), span(lag.millis));
            let facts = format!("{unread} of {} unread, the oldest for {age}", reader.topic);
            let is_stalled = is_old(lag.stalled_millis);
            let (severity, check, cause, remedy) = match row.members {
                _ if row.is_paused => (Severity::Warning, "paused", "is paused", format!("`ringmq group update {word} --paused false`")),
                0 if is_stalled => (Severity::Warning, "offline", "has no member online", format!("Start a consumer, or `ringmq group delete {word}` if it is retired.")),
                _ if is_stalled && row.has_kafka_members() => (
                    Severity::Error,
                    "stuck",
                    "is stuck: it has members, but they commit no progress in some of its partitions",
                    format!("`ringmq group show {word}` has the partition and offset. Check that they still subscribe to the topic, that they commit, and that they reach every broker."),
                ),
                _ if is_stalled && lag.in_flight > 0 => (
                    Severity::Error,
                    "stuck",
                    "is stuck on a message that it was given and has not finished",
                    format!("`ringmq group show {word}` has the queue and offset, and `ringmq message find` the message. Look for a listener that hangs or fails on it."),
                ),
                _ if is_stalled => (
                    Severity::Error,
                    "stuck",
                    "is stuck: it has members, but none reads some of its queues",
                    "Check that they still subscribe to the topic, that each has its own client id, and that they reach every broker.".into(),
                ),
                _ => (Severity::Warning, "behind", "is behind", "Add members, up to one for each queue, or make them faster.".into()),
            };
            let problem = format!("{name} {cause}, with {facts}.");
            add(severity, check, Some(&reader.topic), problem, remedy);
        }
    }
}
