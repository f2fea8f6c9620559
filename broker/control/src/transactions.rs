//! Finding the open transactions that are due for a check-back, and giving up on those whose
//! producers never decide.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::TopicSettings;
use ringmq_engine::transactions::Decision;
use ringmq_engine::{Error, ErrorKind, LogCommand};
use ringmq_reactor::File;
use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::name::UNANSWERED_TRANSACTIONS_TOPIC;
use ringmq_records::properties::{self, *};
use ringmq_records::{Excerpt, Record, record};
use ringmq_store::{CheckBack, LogId, PhysicalOffset};
use tracing::{error, warn};

use crate::copies::{Copies, Copy, parse_intact};
use crate::shared::{Shared, blocking};

/// A Java producer queues 2,000 checks and drops the rest. With [`BUSY_PAUSE`], this allows 1,000
/// a second for each log.
const CHECKS_AT_ONCE: usize = 100;
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);

pub struct Transactions {
    shared: Arc<Shared>,
    copies: Rc<Copies>,
    given_up: Cell<u64>,
}

impl Transactions {
    pub(crate) fn new(shared: &Arc<Shared>, copies: &Rc<Copies>) -> Self {
        Self { shared: shared.clone(), copies: copies.clone(), given_up: Cell::new(0) }
    }

    pub(crate) fn given_up(&self) -> u64 {
        self.given_up.get()
    }

    /// Passes each log's check-backs to `ask_producers` as they come due, for ever.
    pub async fn keep_checking(&self, ask_producers: impl AsyncFn(LogId, Vec<CheckBack<File>>)) {
        let (shared, interval) = (&self.shared, self.shared.config.transaction_check_interval);
        let (interval_millis, limit) = (interval.as_millis() as i64, CHECKS_AT_ONCE);
        loop {
            let mut pause = IDLE_PAUSE.min(interval);
            for &log in &shared.message_logs {
                let command = |reply| LogCommand::DueCheckBacks { interval_millis, limit, reply };
                let mut due = shared.ask(log, command).await.unwrap_or_default();
                if due.len() == limit {
                    pause = pause.min(BUSY_PAUSE);
                }
                if due.is_empty() || shared.write(log, LogCommand::AwaitMetadata).await.is_err() {
                    continue;
                }
                let most = shared.live().transaction_check_max;
                let unanswered = Vec::from_iter(due.extract_if(.., |it| it.checks > most));
                ask_producers(log, due).await;
                for check in unanswered {
                    if let Err(why) = self.give_up(log, check).await {
                        error!("cannot set an unanswered transaction aside: {why}");
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// The message is first copied to where an operator can see it, and only then rolled back.
    async fn give_up(&self, log: LogId, check: CheckBack<File>) -> Result<(), Error> {
        let CheckBack { origin, claim, checks, message, .. } = check;
        // A read that fails leaves it open, to be tried again at its next check.
        let read = blocking(move || message.read()).await?;
        let mut bytes = read.map_err(|why| ErrorKind::Other.because(why))?.unwrap_or_default();
        if Record::parse(&bytes).is_ok() {
            record::clear_transaction_flag(&mut bytes);
        }
        if let Ok(record) = parse_intact(&bytes) {
            self.set_aside(&record, checks - 1).await?;
        } else {
            error!("the half message at {origin} of log {log} is damaged, and is not delivered");
            self.shared.tell(log, LogCommand::SuspectFrame(origin));
        }
        self.given_up.set(self.given_up.get() + 1);
        let half_message = PhysicalOffset { log, position: origin };
        let rollback = Decision { half_message, claims: [claim; 2], commits: false };
        match self.shared.write(log, |done| LogCommand::EndTransaction(rollback, done)).await {
            // A decision that has come meanwhile stands.
            Err(Error { kind: ErrorKind::UnknownTransaction, .. }) => {
                self.shared.write(log, LogCommand::AwaitMetadata).await
            }
            outcome => outcome,
        }
    }

    async fn set_aside(&self, record: &Record<'_>, checks: u32) -> Result<(), Error> {
        let mut properties = properties::without(record.properties(), &[]);
        push(&mut properties, REAL_TOPIC, record.topic());
        push(&mut properties, REAL_QID, record.queue_id().to_string().as_bytes());
        push(&mut properties, TRANSACTION_CHECK_TIMES, checks.to_string().as_bytes());
        if properties.len() > MAX_PROPERTIES_BYTES {
            properties = record.properties().to_vec();
        }
        let topic = TopicSettings::new(UNANSWERED_TRANSACTIONS_TOPIC, 1);
        let reconsume_times = record.reconsume_times();
        self.copies.store(record, Copy { topic, hold: None, properties, reconsume_times }).await?;
        let [group, key] = [PGROUP, UNIQ_KEY].map(|name| {
            Excerpt::of(&String::from_utf8_lossy(
                get(record.properties(), name).unwrap_or_default(),
            ))
        });
        warn!(
            "the producer group {group} has not decided the transaction {key}; it is now in the \
             topic {UNANSWERED_TRANSACTIONS_TOPIC}"
        );
        Ok(())
    }
}
