//! The requests of a transactional producer.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, ApiKey, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_records::name;

use super::{Coordinator, now};
use crate::control::Asker;
use crate::control::coordination::Batch;
use crate::partitions;
use crate::refusal::Refusal;
use crate::transactions::{Joining, Participants, Producer, Transaction};

/// From this version on, an EndTxn raises the epoch.
const RAISES_EPOCH: i16 = 5;
/// From this version on, an AddPartitionsToTxn has many transactions.
const BATCHES: i16 = 4;

impl Coordinator {
    fn code_of(&self, asker: &Asker, id: &str, why: &Refusal) -> i16 {
        let first_version = if asker.head.key == ApiKey::InitProducerId { 4 } else { 2 };
        match self.role.code_of(asker, id, why) {
            _ if why.error == ResponseError::ProducerFenced
                && asker.head.version < first_version =>
            {
                ResponseError::InvalidProducerEpoch.code()
            }
            code => code,
        }
    }

    pub(in crate::control) async fn init_producer(
        self: &Rc<Self>,
        asker: &Asker,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let given = match &request.transactional_id {
            None => Ok(Producer::new()),
            Some(id) => {
                self.init(asker, id, &request).await.map_err(|why| self.code_of(asker, id, &why))
            }
        };
        let response = InitProducerIdResponse::default();
        match given {
            Ok(Producer { id, epoch }) => {
                response.with_producer_id(id.into()).with_producer_epoch(epoch)
            }
            Err(code) => response.with_error_code(code).with_producer_epoch(-1),
        }
    }

    async fn init(
        self: &Rc<Self>,
        asker: &Asker,
        id: &str,
        request: &InitProducerIdRequest,
    ) -> Result<Producer, Refusal> {
        let id = self.admit(asker, id, Actions::PUB).await?;
        let (millis, most) = (
            request.transaction_timeout_ms,
            self.role.control.shared.config.kafka.transactions.max_timeout,
        );
        if millis <= 0 || millis as u128 > most.as_millis() {
            let why = "transaction.timeout.ms must be from 1 to kafkaTransactionMaxTimeoutMillis";
            return Err(Refusal::new(ResponseError::InvalidTransactionTimeout, why));
        }
        let is_new = self.table.borrow().get(&id).is_none();
        if is_new {
            self.remove_rows(self.table.borrow_mut().make_room(now()));
            if self.table.borrow().is_full() {
                let why = "a broker keeps 200,000 transactional ids, and all were used just now; use fewer";
                return Err(Refusal::new(ResponseError::CoordinatorLoadInProgress, why));
            }
            self.table.borrow_mut().insert(&id, Transaction::new(millis, now()), Batch::NONE);
            return self.request(&id, |it| Ok(it.producer())).await;
        }
        let claimed = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let claimed = Some(claimed).filter(|it| it.id >= 0);
        let producer = self.request(&id, |it| it.init(claimed, millis, now())).await?;
        // As in Kafka, the former producer's transaction is over once the new one has its epoch.
        self.await_markers(&id).await;
        Ok(producer)
    }

    pub(in crate::control) async fn add_partitions(
        self: &Rc<Self>,
        asker: &Asker,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if asker.head.version < BATCHES {
            let producer = Producer {
                id: request.v3_and_below_producer_id.0,
                epoch: request.v3_and_below_producer_epoch,
            };
            let who = (request.v3_and_below_transactional_id.as_str(), producer);
            response.results_by_topic_v3_and_below =
                self.add_topics(asker, who, &request.v3_and_below_topics, Joining::Add).await;
        }
        for it in request.transactions {
            let producer = Producer { id: it.producer_id.0, epoch: it.producer_epoch };
            let how = if it.verify_only { Joining::Verify } else { Joining::Add };
            let results =
                self.add_topics(asker, (&it.transactional_id, producer), &it.topics, how).await;
            let result =
                AddPartitionsToTxnResult::default().with_transactional_id(it.transactional_id);
            response.results_by_transaction.push(result.with_topic_results(results));
        }
        response
    }

    /// Adds all of the partitions, or none.
    async fn add_topics(
        self: &Rc<Self>,
        asker: &Asker,
        (id, producer): (&str, Producer),
        topics: &[AddPartitionsToTxnTopic],
        how: Joining,
    ) -> Vec<AddPartitionsToTxnTopicResult> {
        let (admitted, view) = (
            self.admit(asker, id, Actions::PUB).await,
            self.role.control.shared.cluster.load_full(),
        );
        let (mut participants, mut faults) = (Participants::default(), Vec::new());
        for asked in topics.iter().filter(|_| admitted.is_ok()) {
            let stored = asker.stored(&asked.name);
            let topic = asker
                .demand(Actions::PUB, Kind::Topic, &stored)
                .and_then(|()| partitions::topic(&view, &stored));
            for &partition in &asked.partitions {
                let fault = match &topic {
                    Ok(topic) => topic
                        .locate(partition)
                        .is_none()
                        .then_some(ResponseError::UnknownTopicOrPartition),
                    Err(why) => Some(why.error),
                };
                if fault.is_none() {
                    participants.add_partition(&stored, partition);
                }
                faults.push(fault);
            }
        }
        let outcome = match admitted {
            Ok(_) if faults.iter().any(Option::is_some) => {
                Err(Refusal::new(ResponseError::OperationNotAttempted, ""))
            }
            Ok(id) => self.request(&id, |it| it.join(producer, &participants, how, now())).await,
            Err(why) => Err(why),
        };
        let (code, mut faults) =
            (outcome.err().map_or(0, |why| self.code_of(asker, id, &why)), faults.into_iter());
        let results = topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&partition| {
                let code = faults.next().flatten().map_or(code, |fault| fault.code());
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(partition)
                    .with_partition_error_code(code)
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        results.collect()
    }

    pub(in crate::control) async fn add_offsets(
        self: &Rc<Self>,
        asker: &Asker,
        request: AddOffsetsToTxnRequest,
    ) -> AddOffsetsToTxnResponse {
        let add = async {
            let (id, group) = (
                self.admit(asker, &request.transactional_id, Actions::PUB).await?,
                asker.stored(&request.group_id),
            );
            asker.demand(Actions::SUB | Actions::UPDATE, Kind::Group, &group)?;
            name::check_group(&group)
                .map_err(|why| Refusal::new(ResponseError::InvalidGroupId, why))?;
            let participants =
                Participants { groups: [group.into()].into(), ..Participants::default() };
            let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
            self.request(&id, |it| it.join(producer, &participants, Joining::Add, now())).await
        };
        let code =
            add.await.err().map_or(0, |why| self.code_of(asker, &request.transactional_id, &why));
        AddOffsetsToTxnResponse::default().with_error_code(code)
    }

    /// As in Kafka, it is answered once the decision is stored. The markers follow.
    pub(in crate::control) async fn end(
        self: &Rc<Self>,
        asker: &Asker,
        request: EndTxnRequest,
    ) -> EndTxnResponse {
        let end = async {
            let id = self.admit(asker, &request.transactional_id, Actions::PUB).await?;
            let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
            let how = (request.committed, asker.head.version >= RAISES_EPOCH);
            self.request(&id, |it| it.end(producer, how, now())).await
        };
        let response = EndTxnResponse::default();
        match end.await {
            Ok(Producer { id, epoch }) => {
                response.with_producer_id(id.into()).with_producer_epoch(epoch)
            }
            Err(why) => {
                response.with_error_code(self.code_of(asker, &request.transactional_id, &why))
            }
        }
    }
}
