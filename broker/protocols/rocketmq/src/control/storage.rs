//! ringmq's own requests about what a topic holds: measuring it, and purging it.

use std::collections::BTreeMap;

use ringmq_cluster::storage::{QueueStorage, TopicStorage};
use ringmq_control::Control;
use ringmq_engine::{Error, LogCommand, Probe, QueueRef, QueueStats};
use ringmq_remoting::{Command, body};
use ringmq_store::QueueOffset;
use tracing::info;

use super::{Answer, json, named_topic, success};

async fn measure(control: &Control, queues: &[QueueRef]) -> Result<Vec<QueueStats>, Error> {
    let probe = |&queue| Probe { queue, group: None, with_times: false };
    control.queues.probe(&Vec::from_iter(queues.iter().map(probe))).await
}

pub(super) async fn show(control: &Control, request: &Command) -> Answer {
    let (topic, config) = (named_topic(control, request)?, control.shared.live());
    let with_bytes = request.optional("withBytes")? == Some(true);
    let mut queues = Vec::new();
    for (&queue, stats) in topic.queues.iter().zip(measure(control, &topic.queues).await?) {
        let offsets = stats.bounds.min.0..stats.bounds.next.0;
        let log_bytes = match with_bytes && !offsets.is_empty() {
            true => control.queues.estimate_bytes(queue).await?,
            false => 0,
        };
        queues.push(QueueStorage { offsets, log_bytes, archived_bytes: stats.archived_bytes });
    }
    let class = config.class_named(&topic.class).unwrap_or(&config.storage_classes[0]);
    let class_retention_millis = class.file_reserved_time.as_millis() as u64;
    let is_archive_remote = config.archive.url.is_some();
    json(request, &TopicStorage { class_retention_millis, is_archive_remote, queues })
}

/// Nothing is deleted unless every offset is within its queue.
pub(super) async fn purge(control: &Control, request: &Command) -> Answer {
    let topic = named_topic(control, request)?;
    let ends: BTreeMap<i32, u64> = body::decode(&request.body)?;
    let queues = ends.keys().map(|&id| topic.queue(id, topic.queues.len()));
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    let mut messages = 0;
    for ((id, &end), stats) in ends.iter().zip(measure(control, &queues).await?) {
        if end > stats.bounds.next.0 {
            let (name, next) = (topic.name(), stats.bounds.next);
            let why = format!("queue {id} of {name} ends at {next}, before {end}; purge it again");
            return Err(Error::invalid(why).into());
        }
        messages += end.saturating_sub(stats.bounds.min.0);
    }
    let delete = |(QueueRef { log, id }, end)| {
        let offset = QueueOffset(end);
        control.shared.write(log, move |done| LogCommand::DeleteBefore { queue: id, offset, done })
    };
    // All are sent before any is awaited, so that they share their syncs.
    for deleted in Vec::from_iter(queues.into_iter().zip(ends.into_values()).map(delete)) {
        deleted.await?;
    }
    info!("topic {} is purged of {messages} messages", topic.name());
    Ok(success(request))
}
