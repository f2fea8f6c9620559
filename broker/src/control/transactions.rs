//! Asking producers about their open transactions, and giving up on those that never say.
//!
//! A check costs the log a few bytes, and the body goes to the producer from where it lies.

use std::time::Duration;

use ringmq_access::{Actions, Identity};
use ringmq_reactor::File;
use ringmq_records::properties::{self, *};
use ringmq_records::{Excerpt, name, record};
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::request;
use ringmq_remoting::{Codec, Command, FrameWriter, Head};
use ringmq_store::{CheckBack, Extent, LogId};
use tokio::task::spawn_blocking;
use tracing::{error, warn};

use super::copies::{Copy, parse};
use super::{Answer, Control, stopping, success};
use crate::catalog::Place;
use crate::deferral::name_destination;
use crate::mail::{Order, Pushed};
use crate::rejection::Rejection;
use crate::worker::Verdict;

/// A Java producer queues 2,000 checks and drops the rest. These allow 1,000 a second for each log.
const CHECKS_AT_ONCE: usize = 100;
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// A check-back, for a member of `group` who may send to `topic`.
struct Question {
    group: String,
    topic: String,
    turn: usize,
    pushed: Pushed,
}

impl Control {
    /// For a user to whom some topics are closed. The request itself need not name one.
    pub(super) async fn end_transaction(&self, who: &Identity<'_>, request: &Command) -> Answer {
        if let Some(verdict) = Verdict::parse(&request.fields())? {
            let ringmq_store::PhysicalOffset { log, position } = verdict.token;
            let queue = self.shared.with_log(log, move |log, _| log.transaction_queue(position));
            let place =
                Place { log, queue: queue.await.ok().flatten().ok_or_else(Verdict::not_open)? };
            let topic =
                self.topics_by_place().get(&place).cloned().ok_or_else(Verdict::not_open)?;
            who.demand_unnamed(Actions::PUB, &topic.config.topic_name)?;
            self.write(log, move |log, _, waiter| verdict.carry_out(log, waiter)).await?;
        }
        Ok(success(request))
    }

    pub(super) async fn check_transactions(&self) {
        let (config, logs) = (&self.shared.config, self.janitor.message_logs());
        let interval = config.transaction_check_interval;
        loop {
            let mut pause = IDLE_PAUSE.min(interval);
            for &log in &logs {
                let doubts =
                    self.shared.with_log(log, move |log, now| match log.check_writable() {
                        Ok(()) => {
                            log.due_check_backs(now, interval.as_millis() as i64, CHECKS_AT_ONCE)
                        }
                        Err(_) => Vec::new(),
                    });
                let mut doubts = doubts.await.unwrap_or_default();
                if doubts.len() == CHECKS_AT_ONCE {
                    pause = pause.min(BUSY_PAUSE);
                }
                if doubts.is_empty() || self.await_notes(log).await.is_err() {
                    continue;
                }
                let is_hopeless =
                    |doubt: &mut CheckBack<File>| doubt.checks > self.live().transaction_check_max;
                let hopeless: Vec<_> = doubts.extract_if(.., is_hopeless).collect();
                self.ask_producers(log, doubts).await;
                for doubt in hopeless {
                    if let Err(Rejection { remark, .. }) = self.give_up(log, doubt).await {
                        error!("cannot set an unanswered transaction aside: {remark}");
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn ask_producers(&self, log: LogId, doubts: Vec<CheckBack<File>>) {
        let broker_name = self.shared.config.broker_name.clone();
        let prepare = move || {
            let (mut questions, mut unreadable) = (Vec::new(), Vec::new());
            for doubt in doubts {
                match doubt.message.read() {
                    Ok(record) => {
                        questions.extend(record.and_then(|it| question(doubt, it, &broker_name)))
                    }
                    Err(_) => unreadable.push(doubt.origin),
                }
            }
            (questions, unreadable)
        };
        let (questions, unreadable) = spawn_blocking(prepare).await.unwrap_or_default();
        for origin in unreadable {
            drop(self.shared.with_log(log, move |log, _| log.check_failed(origin)));
        }
        for Question { group, topic, turn, pushed } in questions {
            if let Some(peer) = self.producers.borrow().member_of(&group, &topic, turn) {
                self.order(peer, Order::Push { connection: peer.connection, pushed });
            }
        }
    }

    /// The message is first copied to where an operator can see it, and only then rolled back.
    async fn give_up(&self, log: LogId, doubt: CheckBack<File>) -> Result<(), Rejection> {
        let CheckBack { origin, claim, checks, message, .. } = doubt;
        // A read that fails leaves it open, to be tried again at its next check.
        let read = spawn_blocking(move || message.read()).await.map_err(|_| stopping())?;
        let mut bytes = read.map_err(Rejection::system)?.unwrap_or_default();
        if record::Record::parse(&bytes).is_ok() {
            record::clear_transaction_flag(&mut bytes);
        }
        if let Ok(record) = parse(&bytes) {
            let mut properties = properties::without(record.properties(), &[]);
            name_destination(&mut properties, record.topic(), Some(record.queue_id()));
            push(&mut properties, TRANSACTION_CHECK_TIMES, (checks - 1).to_string().as_bytes());
            if properties.len() > ringmq_records::limits::MAX_PROPERTIES_BYTES {
                properties = record.properties().to_vec();
            }
            let topic = TopicConfig::new(name::UNANSWERED_TRANSACTIONS_TOPIC, 1);
            let copy =
                Copy { topic, hold: None, properties, reconsume_times: record.reconsume_times() };
            self.store_copy(&record, copy).await?;
            let text = |name| {
                Excerpt::of(&String::from_utf8_lossy(
                    get(record.properties(), name).unwrap_or_default(),
                ))
            };
            warn!(
                "the producer group {} has not decided the transaction {}; it is now in the topic {}",
                text(PGROUP),
                text(UNIQ_KEY),
                name::UNANSWERED_TRANSACTIONS_TOPIC
            );
        } else {
            error!("the half message at {origin} of log {log} is damaged, and is not delivered");
            drop(self.shared.with_log(log, move |log, _| log.suspect(origin)));
        }
        self.transactions_given_up.set(self.transactions_given_up.get() + 1);
        // If a decision has come meanwhile, it stands.
        let roll_back = move |log: &mut crate::shared::Log, _, waiter| {
            log.end_transaction(origin, &[claim], false, waiter).or_else(|waiter| {
                log.after_metadata(waiter);
                Ok(())
            })
        };
        self.write(log, roll_back).await
    }
}

/// `outline` comes as the whole record, whose body is then sent from where it lies.
fn question(doubt: CheckBack<File>, mut outline: Vec<u8>, broker_name: &str) -> Option<Question> {
    let (extent, mut frame) = (doubt.record?, Vec::new());
    let body = record::body_range(&outline)?;
    outline.drain(body.clone());
    outline.shrink_to_fit();
    record::claim_body(&mut outline, 0);
    let record = record::Record::parse(&outline).ok()?;
    let text = |name| String::from_utf8_lossy(get(record.properties(), name).unwrap_or_default());
    let (group, key) = (text(PGROUP).into_owned(), text(UNIQ_KEY));
    let topic = String::from_utf8_lossy(record.topic()).into_owned();
    let head = Head::request(Codec::Json, request::CHECK_TRANSACTION_STATE, 0).oneway();
    let mut writer = FrameWriter::begin(&mut frame, head, None);
    writer.text("topic", &topic).text("bname", broker_name);
    writer.number("tranStateTableOffset", 0).number("commitLogOffset", record.physical_offset());
    writer.text("msgId", &key).text("transactionId", &key);
    writer.text("offsetMsgId", &record.offset_id().to_string());

    let checks = doubt.checks.to_string();
    record::clear_transaction_flag(&mut outline);
    record::add_property(&mut outline, 0, TRANSACTION_CHECK_TIMES, checks.as_bytes());
    writer.finish_before_body(outline.len() + body.len());
    let body_at = record::claim_body(&mut outline, body.len());
    let rest = outline.split_off(body_at);
    frame.extend(outline);
    let body = Extent { offset: extent.offset + body.start as u64, len: body.len(), ..extent };
    let turn = doubt.claim + u64::from(doubt.checks);
    Some(Question {
        group,
        topic,
        turn: turn as usize,
        pushed: Pushed { frame, stored: Some((body, rest)) },
    })
}
