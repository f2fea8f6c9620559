//! What a master needs to coordinate groups and transactions: its term, its rows and its calls.
//!
//! The cluster catalog says which broker group's master coordinates a name. No `RefCell` of a
//! coordinator stays borrowed across an `await`.

mod calls;
mod journal;
mod terms;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub(super) use calls::{END_TRANSACTION, EndTransactionCall, JOIN, JoinCall};
pub(super) use journal::{Batch, Journal, MAX_ROW_BYTES};
use kafka_protocol::ResponseError;
use ringmq_control::Control;
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(super) use terms::Stamp;
use terms::Terms;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::warn;

use super::Asker;
use crate::refusal::Refusal;

/// How long a request waits for a write or for another broker, as Kafka's commits do.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Coordination {
    pub control: Rc<Control>,
    /// For rows that a `SYNC_MASTER` stores without its slaves if it must, so that members can join.
    pub journal: Journal,
    /// For rows that count as stored only once they are replicated like a send.
    pub replicated: Journal,
    pub terms: Terms,
    has_begun: OnceCell<()>,
    /// Another broker has heard from a newer master of this broker group.
    is_superseded: Cell<bool>,
    warned_at: Cell<Option<Instant>>,
}

/// The code for a failure of the store or of another broker.
pub(super) fn refusal(Error { kind, message }: Error) -> Refusal {
    let error = match kind {
        ErrorKind::UnknownGroup => ResponseError::GroupIdNotFound,
        ErrorKind::InvalidArgument => ResponseError::InvalidGroupId,
        ErrorKind::UnknownTopic | ErrorKind::UnknownQueue => ResponseError::UnknownTopicOrPartition,
        ErrorKind::LimitReached | ErrorKind::QuotaExceeded => ResponseError::PolicyViolation,
        // Consumers of another protocol have the group, and a commit is as from a stranger.
        ErrorKind::Forbidden => ResponseError::UnknownMemberId,
        // Clients ask again without looking for another coordinator.
        ErrorKind::Busy => ResponseError::CoordinatorLoadInProgress,
        ErrorKind::Superseded => ResponseError::NotCoordinator,
        ErrorKind::StaleProducerEpoch => ResponseError::InvalidProducerEpoch,
        ErrorKind::UnknownProducer => ResponseError::InvalidProducerIdMapping,
        ErrorKind::UnknownTransaction => ResponseError::InvalidTxnState,
        _ => ResponseError::CoordinatorNotAvailable,
    };
    Refusal { error, message }
}

/// A refusal that is part of the protocol, and needs no explanation.
pub(super) fn routine(error: ResponseError) -> Refusal {
    Refusal::new(error, "")
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let why = "the store or its replicas are not keeping up; see `ringmq doctor`";
    timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(ErrorKind::Unavailable.because(why)))
}

impl Coordination {
    pub(super) fn new(control: &Rc<Control>) -> Rc<Self> {
        Rc::new(Self {
            control: Rc::clone(control),
            journal: Journal::new(&control.shared, false),
            replicated: Journal::new(&control.shared, true),
            terms: Terms::default(),
            has_begun: OnceCell::new(),
            is_superseded: Cell::new(false),
            warned_at: Cell::new(None),
        })
    }

    /// Writes rows until it is dropped.
    pub(super) async fn run(self: Rc<Self>) {
        tokio::join!(self.journal.run(), self.replicated.run());
    }

    /// Begins this master's term. It does so once.
    pub(super) async fn begin(&self) -> Result<(), Error> {
        self.has_begun.get_or_try_init(|| self.terms.begin(&self.journal)).await.map(drop)
    }

    /// Has a coordinator answer other brokers' calls of a method.
    pub(super) fn serve<C: 'static, Q: DeserializeOwned + 'static, A: Serialize>(
        &self,
        coordinator: &Rc<C>,
        method: &'static str,
        serve: impl AsyncFn(&Rc<C>, Q) -> Result<A, Error> + Copy + 'static,
    ) {
        let coordinator = Rc::clone(coordinator);
        self.control.cluster.calls.serve(method, move |call| {
            let coordinator = Rc::clone(&coordinator);
            async move { serve(&coordinator, call).await }
        });
    }

    pub(super) fn own_broker(&self) -> &str {
        &self.control.shared.config.broker_name
    }

    /// The names of the cluster's other broker groups.
    pub(super) fn other_brokers(&self) -> Vec<String> {
        let view = self.control.shared.cluster.load();
        let names = view.members.groups.iter().map(|group| group.name.clone());
        names.filter(|name| name != self.own_broker()).collect()
    }

    /// The broker group whose master coordinates a group or a transactional id.
    pub(super) fn coordinator_of(&self, name: &str) -> Result<String, Error> {
        let found =
            self.control.shared.cluster.load().group_coordinator(name).map(|it| it.name.clone());
        found.ok_or_else(|| {
            ErrorKind::Busy.because("this broker knows no coordinator yet; try again")
        })
    }

    /// Without Kafka's port a broker knows no partitions, and would take a transaction's for deleted.
    pub(super) fn check_port(&self) -> Result<(), Error> {
        let why = || {
            format!(
                "{} coordinates transactions or groups; give it its kafkaListenPort back",
                self.own_broker()
            )
        };
        if self.control.shared.config.kafka.is_on() {
            Ok(())
        } else {
            Err(ErrorKind::Unavailable.because(why()))
        }
    }

    pub(super) fn stamp(&self) -> Stamp {
        self.terms.stamp(self.own_broker())
    }

    /// Refuses the call of a former coordinator. A new one's term is stored first.
    pub(super) async fn accept(&self, stamp: &Stamp) -> Result<(), Error> {
        in_time(self.begin()).await?;
        let check = || self.terms.check(&self.journal, &stamp.broker, stamp.term);
        self.journal.stored(check()?).await?;
        check().map(drop)
    }

    /// Whatever keeps the other master from answering is an error of the kind `Busy`.
    pub(super) async fn call_master<A: DeserializeOwned>(
        &self,
        broker: &str,
        method: &str,
        call: &impl Serialize,
    ) -> Result<A, Error> {
        let answer = self.control.cluster.calls.call_master(broker, method, call, TIMEOUT).await;
        if let Err(error @ Error { kind: ErrorKind::Superseded, .. }) = &answer
            && !self.is_superseded.replace(true)
        {
            warn!("no longer coordinating groups and transactions: {error}");
        }
        answer.map_err(|error| match refusal(error.clone()).error {
            ResponseError::CoordinatorNotAvailable => ErrorKind::Busy.because(error),
            _ => error,
        })
    }

    /// Whether this broker coordinates a group or a transactional id.
    pub(super) fn coordinates(&self, name: &str) -> bool {
        let (shared, view) = (&self.control.shared, self.control.shared.cluster.load());
        let report = shared.report.borrow();
        // Cut off from controllers and replicas, it may have been replaced without hearing of it.
        let is_cut_off = report.has_controller == Some(false) && report.write_refusal().is_some();
        !shared.is_copy
            && report.is_leading
            && !is_cut_off
            && !self.is_superseded.get()
            && view.group_coordinator(name).is_some_and(|it| it.name == self.own_broker())
    }

    /// The code for a response that has no room for a message. Now and then, that is logged.
    pub(super) fn code_of(&self, asker: &Asker, name: &str, refusal: &Refusal) -> i16 {
        if !refusal.message.is_empty() && refusal.error != ResponseError::NotCoordinator {
            let (key, address, name) = (asker.head.key, asker.address, Excerpt::of(name));
            self.warn(format_args!(
                "refused {key:?} from {address} for {name}: {}",
                refusal.message
            ));
        }
        refusal.code()
    }

    /// Logs a line, unless it has just logged another.
    pub(super) fn warn(&self, line: std::fmt::Arguments<'_>) {
        if self.warned_at.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at.set(Some(Instant::now()));
            warn!("{line}");
        }
    }
}
