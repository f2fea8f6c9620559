//! Carrying out a decision: a marker for each partition, and for each group its offsets.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use ringmq_engine::{Ending, Error, ErrorKind, LogCommand, by_log};
use ringmq_records::Excerpt;
use ringmq_records::batch::Marker;
use ringmq_store::QueueOffset;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Coordinator;
use crate::control::coordination::{
    Batch, END_TRANSACTION, EndTransactionCall, RETRY_AFTER, Stamp, in_time,
};
use crate::transactions::{Decision, Open, Participants};

pub(super) const END: &str = "transactions.end";

/// Queues of one broker group, each by its topic and its number.
type Queues = Vec<(String, u32)>;

#[derive(Serialize, Deserialize)]
pub(super) struct EndCall {
    stamp: Stamp,
    decision: Decision,
    queues: Queues,
}

enum Recipient {
    Broker(String, Queues),
    Group(String),
}

impl Coordinator {
    /// Tries until every participant has stored the decision, whose row is in `batch`.
    pub(super) async fn carry_out(
        self: Rc<Self>,
        id: Rc<str>,
        (decision, open): (Decision, Open),
        batch: Batch,
    ) {
        while self.role.replicated.stored(batch).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
        let deliver = async |recipient| {
            while let Err(error) = self.deliver(&recipient, decision).await {
                self.role.warn(format_args!(
                    "the transaction of {} cannot end yet: {error}",
                    Excerpt::of(&id)
                ));
                sleep(RETRY_AFTER).await;
            }
        };
        join_all(self.recipients(open.participants).map(deliver)).await;
        let finished = self.table.borrow_mut().get_mut(&id).and_then(|it| it.finished.take());
        self.change(&id, false, |it| it.finish());
        finished.into_iter().for_each(|it| it.notify_waiters());
    }

    /// A deleted topic needs no marker.
    fn recipients(&self, participants: Participants) -> impl Iterator<Item = Recipient> {
        let (view, mut by_broker) =
            (self.role.control.shared.cluster.load(), BTreeMap::<String, Queues>::new());
        for (topic, partition) in participants.each_partition() {
            if let Some((broker, queue)) = view.topic(topic).and_then(|it| it.locate(partition)) {
                by_broker.entry(broker.into()).or_default().push((topic.into(), queue));
            }
        }
        let brokers =
            by_broker.into_iter().map(|(broker, queues)| Recipient::Broker(broker, queues));
        brokers.chain(participants.groups.into_iter().map(Recipient::Group))
    }

    async fn deliver(&self, recipient: &Recipient, decision: Decision) -> Result<(), Error> {
        let role = &self.role;
        match recipient {
            Recipient::Broker(broker, queues) if broker == role.own_broker() => {
                self.store_markers(decision, queues, None).await
            }
            // `ringmq cluster forget` has given its messages up.
            Recipient::Broker(broker, _)
                if role.control.shared.cluster.load().group(broker).is_none() =>
            {
                Ok(())
            }
            Recipient::Broker(broker, queues) => {
                role.call_master(
                    broker,
                    END,
                    &EndCall { stamp: role.stamp(), decision, queues: queues.clone() },
                )
                .await
            }
            Recipient::Group(group) => {
                let call =
                    EndTransactionCall { stamp: role.stamp(), group: group.clone(), decision };
                role.call_master(&role.coordinator_of(group)?, END_TRANSACTION, &call).await
            }
        }
    }

    pub(super) async fn end_for_peer(
        &self,
        EndCall { stamp, decision, queues }: EndCall,
    ) -> Result<(), Error> {
        self.role.accept(&stamp).await?;
        // Within one epoch, only its order tells a late copy of this call from that for the next transaction.
        let Decision { producer, marker_epoch, .. } = decision;
        if marker_epoch == producer.epoch
            && !self.role.terms.is_in_order(&format!("\t{}", producer.id), &stamp)
        {
            return Err(ErrorKind::Busy.because("a later request has overtaken it"));
        }
        self.store_markers(decision, &queues, None).await
    }

    /// See [`Ending::only_from`].
    pub(super) async fn store_markers(
        &self,
        Decision { producer, marker_epoch, is_commit }: Decision,
        queues: &[(String, u32)],
        only_from: Option<QueueOffset>,
    ) -> Result<(), Error> {
        let (shared, catalog) = (&self.role.control.shared, self.role.control.shared.catalog());
        let marker = Marker { producer: producer.id, epoch: marker_epoch, is_commit };
        let ending = Ending { marker, epoch: producer.epoch, only_from };
        let queues = queues
            .iter()
            .filter_map(|(topic, number)| catalog.topic(topic)?.queues.get(*number as usize));
        let write = |(log, queues)| {
            shared.write(log, move |done| LogCommand::EndInQueues { ending, queues, done })
        };
        let stored = join_all(by_log(queues).into_iter().map(write));
        in_time(async { stored.await.into_iter().collect() }).await
    }
}
