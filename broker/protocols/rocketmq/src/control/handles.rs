//! Requests that present a handle to a message: recalls, and acknowledgements in a batch.

use ringmq_control::Control;
use ringmq_engine::timers::Timers;
use ringmq_engine::{ErrorKind, GroupQueue, LogCommand, QueueRef, Receipt};
use ringmq_remoting::code::response;
use ringmq_remoting::pop::{self, BatchAcks};
use ringmq_remoting::recall::RecallHandle;
use ringmq_remoting::{Command, body};
use ringmq_store::{Now, PhysicalOffset, QueueId, QueueOffset, TimerId};

use super::{Answer, named_topic, success};
use crate::rejection::Rejection;
use crate::subscription::queue_for_receipt;

const MAX_ACKS_IN_BATCH: usize = 65_536;

pub(super) async fn recall(control: &Control, request: &Command) -> Answer {
    let config = &control.shared.config;
    if !config.recall_message_enable {
        return Err(Rejection::forbidden("recall is off; set recallMessageEnable=true"));
    }
    let topic = named_topic(control, request)?;
    let handle = request.required::<RecallHandle>("recallHandle");
    let handle = handle.map_err(|why| ErrorKind::NotRecallable.because(why))?;
    let queue = QueueId(handle.queue);
    let origin = PhysicalOffset::unpack(handle.physical_offset as i64).filter(|origin| {
        handle.broker_name == config.broker_name
            && topic.queues.contains(&QueueRef { log: origin.log, id: queue })
    });
    let origin = origin.ok_or_else(|| {
        ErrorKind::NotRecallable.because("the handle is of another topic or broker")
    })?;
    let timer = TimerId { due: handle.due, origin: origin.position };
    Timers::new(config).check_recall(timer, Now::read().unix_millis)?;
    control.shared.write(origin.log, |done| LogCommand::Recall { queue, timer, done }).await?;
    Ok(success(request).with("msgId", handle.unique_key).with("MSG_REGION", &config.region_id))
}

pub(super) async fn acknowledge_batch(control: &Control, request: &Command) -> Answer {
    let (BatchAcks { acks }, catalog) = (body::decode(&request.body)?, control.shared.catalog());
    let (mut checked, mut room, mut outcome) = (Vec::new(), MAX_ACKS_IN_BATCH, Ok(()));
    for ack in acks {
        let offsets = ack.offsets(room).ok_or_else(|| {
            Rejection::invalid(format!(
                "a batch acknowledges at most {MAX_ACKS_IN_BATCH} messages, as bits in Base64"
            ))
        })?;
        room -= offsets.len();
        // A bad entry must not bring the others' messages back.
        match queue_for_receipt(&catalog, &ack.consumer_group, &ack.topic(), ack.queue_id) {
            Ok(_) if offsets.is_empty() => {}
            Ok(key) => {
                let pop::Receipt { pop_time, is_ordered } = ack.receipt();
                checked.push((key, Receipt { leased_at: pop_time, is_ordered }, offsets));
            }
            Err(rejection) => outcome = Err(rejection),
        }
    }
    if checked.is_empty() && outcome.is_ok() {
        return Err(Rejection::new(response::NO_MESSAGE, "the batch names no message"));
    }
    let acknowledge = |(GroupQueue { queue, group }, receipt, offsets): (_, _, Vec<u64>)| {
        let offsets = offsets.into_iter().map(QueueOffset).collect();
        let command =
            move |done| LogCommand::Ack { queue: queue.id, group, receipt, offsets, done };
        control.shared.write(queue.log, command)
    };
    for stored in Vec::from_iter(checked.into_iter().map(acknowledge)) {
        stored.await?;
    }
    outcome.map(|()| success(request))
}
