//! Requests that present a handle to a message: recalls, and acknowledgements in a batch.

use ringmq_remoting::code::response;
use ringmq_remoting::pop::BatchAcks;
use ringmq_remoting::recall::RecallHandle;
use ringmq_remoting::{Command, body};
use ringmq_store::{PhysicalOffset, QueueId, TimerId};

use super::{Answer, Control, success};
use crate::catalog::Place;
use crate::rejection::Rejection;

const MAX_ACKS_IN_BATCH: usize = 65_536;

fn cannot_recall(why: impl std::fmt::Display) -> Rejection {
    Rejection::new(response::ILLEGAL_OPERATION, format!("recall failed: {why}"))
}

impl Control {
    pub(super) async fn recall(&self, request: &Command) -> Answer {
        let (catalog, config) = (self.catalog(), &self.shared.config);
        if !config.recall_message_enable {
            return Err(Rejection::forbidden("recall is off; set recallMessageEnable=true"));
        }
        let name: &str = request.required("topic")?;
        let topic = catalog.topic(name).ok_or_else(|| Rejection::no_topic(name))?;
        let handle: RecallHandle = request.required("recallHandle").map_err(cannot_recall)?;
        let place = |token: PhysicalOffset| Place { log: token.log, queue: QueueId(handle.queue) };
        let token = PhysicalOffset::unpack(handle.token as i64).filter(|&token| {
            handle.broker_name == config.broker_name && topic.places.contains(&place(token))
        });
        let token =
            token.ok_or_else(|| cannot_recall("the handle is of another topic or broker"))?;
        let (place, id) = (place(token), TimerId { due: handle.due, origin: token.position });
        let longest = config.timer_max_delay.as_millis() as i64;
        self.write(place.log, move |log, now, waiter| {
            // A recall stays in the log until its time.
            if id.due > now.unix_millis + longest + 1 {
                return Err(cannot_recall("the handle's time is beyond timerMaxDelaySec"));
            }
            let too_late = |_| cannot_recall("the message's time has come");
            log.recall(place.queue, id, waiter, now).map_err(too_late)
        })
        .await?;
        Ok(success(request).with("msgId", handle.unique_key).with("MSG_REGION", &config.region_id))
    }

    pub(super) async fn acknowledge_batch(&self, request: &Command) -> Answer {
        let (BatchAcks { acks }, catalog) = (body::decode(&request.body)?, self.catalog());
        let (mut checked, mut room, mut outcome) = (Vec::new(), MAX_ACKS_IN_BATCH, Ok(()));
        for ack in acks {
            let offsets = ack.offsets(room).ok_or_else(|| {
                Rejection::invalid(format!(
                    "a batch acknowledges at most {MAX_ACKS_IN_BATCH} messages, as bits in Base64"
                ))
            })?;
            room -= offsets.len();
            // A bad entry must not bring the others' messages back.
            match catalog.for_receipt(&ack.consumer_group, &ack.topic(), ack.queue_id) {
                Ok(_) if offsets.is_empty() => {}
                Ok((group, place)) => checked.push((place, group, ack.receipt(), offsets)),
                Err(rejection) => outcome = Err(rejection),
            }
        }
        if checked.is_empty() && outcome.is_ok() {
            return Err(Rejection::new(response::NO_MESSAGE, "the batch names no message"));
        }
        let acknowledge = |(place, group, receipt, offsets): (Place, _, _, Vec<u64>)| {
            self.write_with_worker(place.log, move |worker, waiter| {
                worker.acknowledge_leases(place, group, receipt, &offsets, waiter)
            })
        };
        for stored in checked.into_iter().map(acknowledge).collect::<Vec<_>>() {
            stored.await?;
        }
        outcome.map(|()| success(request))
    }
}
