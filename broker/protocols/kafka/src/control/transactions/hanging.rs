//! Transactions that are open in a partition, and that no coordinator will end: finding and aborting them.
//!
//! They come from a coordinator's lost store, from a repair, or from a restore of logs of different ages.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use ringmq_access::{Actions, Kind};
use ringmq_cluster::transactions::HangingTransaction;
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef};
use ringmq_store::QueueOffset;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Coordinator, now};
use crate::control::Asker;
use crate::control::coordination::TIMEOUT;
use crate::partitions;
use crate::refusal::Refusal;
use crate::transactions::{Decision, Participants, Producer};

pub(super) const OWNED: &str = "transactions.owned";
pub(super) const ABORT: &str = "transactions.abort";
/// In one answer.
const MAX_HANGING: usize = 1000;

/// A transaction in one of this broker's partitions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OpenHere {
    pub producer: Producer,
    pub topic: String,
    pub partition: i32,
    pub first: QueueOffset,
    pub since: i64,
}

impl Coordinator {
    pub(super) async fn open_here(&self) -> Result<BTreeSet<OpenHere>, Error> {
        let (control, mut all) = (&self.role.control, BTreeSet::new());
        for &log in &control.shared.message_logs {
            let index = control.shared.ask(log, LogCommand::Transactions).await?;
            for ((id, producer), open) in index.all_open() {
                let (queue, view) = (QueueRef { log, id }, control.shared.cluster.load());
                if let Some(topic) =
                    control.index.topic_of(queue).and_then(|it| view.topic(it.name()))
                    && let Some(partition) = topic.partition_of(queue)
                {
                    let (producer, topic) =
                        (Producer { id: producer, epoch: open.epoch }, topic.name.to_string());
                    all.insert(OpenHere {
                        producer,
                        topic,
                        partition,
                        first: open.first,
                        since: open.since,
                    });
                }
            }
        }
        Ok(all)
    }

    /// It fails unless all answer.
    async fn ask_coordinators<A: DeserializeOwned>(
        &self,
        method: &str,
        call: &impl Serialize,
    ) -> Result<Vec<A>, Error> {
        let view = self.role.control.shared.cluster.load_full();
        let coordinators = view.members.groups.iter().filter(|it| it.consumer_slots != 0);
        try_join_all(coordinators.map(|it| self.role.call_master(&it.name, method, call))).await
    }

    /// Those of these producers' transactions that this coordinator will end.
    pub(super) async fn owned(
        self: &Rc<Self>,
        producers: BTreeSet<i64>,
    ) -> Result<Vec<(Producer, Participants)>, Error> {
        self.load().await?;
        let (table, mut owned) = (self.table.borrow(), Vec::new());
        for transaction in table.active().iter().filter_map(|id| table.get(id)) {
            let open = transaction.open().map(|open| (transaction.producer(), open));
            let all =
                open.into_iter().chain(transaction.ending().map(|(it, open)| (it.producer, open)));
            owned.extend(
                all.filter(|it| producers.contains(&it.0.id))
                    .map(|it| (it.0, it.1.participants.clone())),
            );
        }
        Ok(owned)
    }

    /// A transaction hangs if it is open both before and after its coordinator has disowned it.
    pub(super) async fn find_hanging(&self) -> Result<Vec<HangingTransaction>, Error> {
        let mut open = self.open_here().await?;
        if open.is_empty() || self.role.control.shared.is_copy {
            return Ok(Vec::new());
        }
        let producers = BTreeSet::from_iter(open.iter().map(|it| it.producer.id));
        let owned: Vec<Vec<(Producer, Participants)>> =
            self.ask_coordinators(OWNED, &producers).await?;
        let owned = owned
            .iter()
            .flatten()
            .flat_map(|(producer, all)| all.each_partition().map(|it| (*producer, it)));
        let owned = BTreeSet::from_iter(owned);
        open.retain(|it| !owned.contains(&(it.producer, (&it.topic, it.partition))));
        let hanging = |it: &OpenHere| HangingTransaction {
            topic: it.topic.clone(),
            partition: it.partition,
            producer: it.producer.id,
            first_offset: it.first.0,
        };
        Ok(open.intersection(&self.open_here().await?).take(MAX_HANGING).map(hanging).collect())
    }

    /// Aborts the transaction of this epoch of a producer, if this coordinator has it, and awaits the markers.
    pub(super) async fn abort_by_producer(
        self: &Rc<Self>,
        producer: Producer,
    ) -> Result<(), Error> {
        self.load().await?;
        let active = self.table.borrow().active();
        for id in active {
            self.change(&id, false, |it| {
                if it.producer() == producer { it.abort(now()) } else { Ok(()) }
            });
            let is_under_way = || {
                self.table.borrow().get(&id).is_some_and(|it| {
                    it.ending().is_some_and(|it| it.0.producer == producer)
                        || it.open().is_some() && it.producer() == producer
                })
            };
            if is_under_way() {
                self.await_markers(&id).await;
            }
            if is_under_way() {
                return Err(ErrorKind::Busy
                    .because("its coordinator is still ending it; see `ringmq cluster status`"));
            }
        }
        Ok(())
    }

    /// Only an operator sends it, to abort.
    pub(in crate::control) async fn write_markers(
        &self,
        asker: &Asker,
        request: WriteTxnMarkersRequest,
    ) -> WriteTxnMarkersResponse {
        let (mut response, control) = (WriteTxnMarkersResponse::default(), &self.role.control);
        let allowed = asker.demand(
            Actions::UPDATE,
            Kind::Cluster,
            &control.shared.config.broker_cluster_name,
        );
        control.cluster.until_ready(TIMEOUT).await;
        for marker in request.markers {
            let producer = Producer { id: marker.producer_id.0, epoch: marker.producer_epoch };
            let mut result =
                WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
            for topic in marker.topics {
                let (stored, mut partitions) = (asker.stored(&topic.name).into_owned(), Vec::new());
                for partition in topic.partition_indexes {
                    let outcome = match &allowed {
                        Err(why) => Err(why.clone()),
                        Ok(()) if marker.transaction_result => Err(Refusal::new(
                            ResponseError::InvalidRequest,
                            "only its producer can commit a transaction",
                        )),
                        Ok(()) => {
                            let outcome = self.abort_in(producer, (&stored, partition)).await;
                            let detail = format!("partition {partition}, producer {}", producer.id);
                            asker.record_change(
                                Kind::Topic,
                                &stored,
                                &detail,
                                outcome.as_ref().err(),
                            );
                            outcome
                        }
                    };
                    let code =
                        outcome.err().map_or(0, |why| self.role.code_of(asker, &stored, &why));
                    partitions.push(
                        WritableTxnMarkerPartitionResult::default()
                            .with_partition_index(partition)
                            .with_error_code(code),
                    );
                }
                result.topics.push(
                    WritableTxnMarkerTopicResult::default()
                        .with_name(topic.name)
                        .with_partitions(partitions),
                );
            }
            response.markers.push(result);
        }
        response
    }

    /// A transaction that its coordinator has is aborted whole. Aborted in one partition, it could still
    /// be committed in the others.
    async fn abort_in(
        &self,
        producer: Producer,
        (name, partition): (&str, i32),
    ) -> Result<(), Refusal> {
        let (shared, view) =
            (&self.role.control.shared, self.role.control.shared.cluster.load_full());
        let topic = partitions::topic(&view, name)?;
        let queue = partitions::queue(shared, topic, partition, -1)?;
        let index = shared.ask(queue.log, LogCommand::Transactions).await?;
        let Some(open) = index.open_in(queue.id, producer.id) else { return Ok(()) };
        if open.epoch != producer.epoch {
            return Err(Refusal::new(
                ResponseError::InvalidProducerEpoch,
                format!("the transaction has the epoch {}", open.epoch),
            ));
        }
        self.ask_coordinators::<()>(ABORT, &producer).await?;
        let decision = Decision { producer, marker_epoch: producer.epoch, is_commit: false };
        let queues = Vec::from_iter(topic.locate(partition).map(|it| (name.into(), it.1)));
        Ok(self.store_markers(decision, &queues, Some(open.first)).await?)
    }
}
