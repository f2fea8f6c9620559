//! ListTransactions and DescribeTransactions.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, TopicName, TransactionalId, list_transactions_response,
};
use ringmq_access::{Actions, Kind};

use super::{Coordinator, now};
use crate::control::Asker;
use crate::control::coordination::{refusal, routine};
use crate::control::pattern::whole_match;
use crate::groups::text;
use crate::transactions::{Open, Transaction};

const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

fn under_way(transaction: &Transaction) -> Option<&Open> {
    transaction.ending().map(|it| &it.1).or(transaction.open())
}

impl Coordinator {
    /// Each master lists the ids that it coordinates, and clients ask them all.
    pub(in crate::control) async fn list(
        self: &Rc<Self>,
        asker: &Asker,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let mut response = ListTransactionsResponse::default();
        if self.role.control.shared.is_copy {
            return response;
        } else if let Err(error) = self.load().await {
            return response.with_error_code(refusal(error).code());
        }
        let states = BTreeSet::from_iter(request.state_filters.iter().map(|it| it.as_str()));
        let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|it| it.0));
        response.unknown_state_filters =
            states.iter().filter(|it| !STATES.contains(it)).map(|it| text(it)).collect();
        let now = now();
        let is_old = |it: &Open| now.saturating_sub(it.started_at) > request.duration_filter;
        for (id, transaction) in self.table.borrow().iter() {
            if (states.is_empty() || states.contains(transaction.state()))
                && (producers.is_empty() || producers.contains(&transaction.producer().id))
                && (request.duration_filter < 0 || under_way(transaction).is_some_and(is_old))
                && let Some(shown) = asker.shown(id).filter(|_| asker.who.sees(Kind::Group, id))
            {
                let listed = list_transactions_response::TransactionState::default()
                    .with_transactional_id(TransactionalId(text(&shown)))
                    .with_producer_id(transaction.producer().id.into());
                response
                    .transaction_states
                    .push(listed.with_transaction_state(transaction.state().into()));
            }
        }
        let Some(pattern) = request.transactional_id_pattern.filter(|it| !it.is_empty()) else {
            return response;
        };
        // A client's expression can take seconds.
        let matching = tokio::task::spawn_blocking(move || {
            let regex = whole_match(&pattern).ok()?;
            response.transaction_states.retain(|it| regex.is_match(&it.transactional_id));
            Some(response)
        });
        let invalid = || {
            ListTransactionsResponse::default()
                .with_error_code(ResponseError::InvalidRegularExpression.code())
        };
        matching.await.ok().flatten().unwrap_or_else(invalid)
    }

    pub(in crate::control) async fn describe(
        self: &Rc<Self>,
        asker: &Asker,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let mut response = DescribeTransactionsResponse::default();
        for id in BTreeSet::from_iter(request.transactional_ids) {
            let described =
                self.admit(asker, &id, Actions::PUB | Actions::GET).await.and_then(|id| {
                    let described = self.table.borrow().get(&id).map(|it| describe(asker, it));
                    described.ok_or_else(|| routine(ResponseError::TransactionalIdNotFound))
                });
            let described = described
                .unwrap_or_else(|why| TransactionState::default().with_error_code(why.code()));
            response.transaction_states.push(described.with_transactional_id(id));
        }
        response
    }
}

fn describe(asker: &Asker, transaction: &Transaction) -> TransactionState {
    let open = under_way(transaction);
    let topics =
        open.iter().flat_map(|it| &it.participants.partitions).filter_map(|(topic, partitions)| {
            let shown = asker.shown(topic).filter(|_| asker.who.sees(Kind::Topic, topic))?;
            Some(
                TopicData::default()
                    .with_topic(TopicName(text(&shown)))
                    .with_partitions(partitions.iter().copied().collect()),
            )
        });
    TransactionState::default()
        .with_transaction_state(transaction.state().into())
        .with_transaction_timeout_ms(transaction.timeout_millis())
        .with_transaction_start_time_ms(open.map_or(-1, |it| it.started_at))
        .with_producer_id(transaction.producer().id.into())
        .with_producer_epoch(transaction.producer().epoch)
        .with_topics(topics.collect())
}
