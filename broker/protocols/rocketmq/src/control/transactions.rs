//! Asking producers about their open transactions, and taking their decisions.
//!
//! A check costs the log a few bytes, and the body goes to the producer from where it lies.

use std::rc::Rc;

use ringmq_access::{Actions, Identity};
use ringmq_control::Control;
use ringmq_engine::transactions::not_open;
use ringmq_engine::{LogCommand, QueueRef};
use ringmq_net::Push;
use ringmq_reactor::File;
use ringmq_records::properties::{PGROUP, TRANSACTION_CHECK_TIMES, UNIQ_KEY, get};
use ringmq_records::record;
use ringmq_remoting::code::request;
use ringmq_remoting::{Codec, Command, FrameWriter, Head};
use ringmq_store::{CheckBack, Extent, LogId, PhysicalOffset};
use tokio::task::spawn_blocking;

use super::clients::Clients;
use super::{Answer, success};
use crate::deferral::parse_decision;

/// A check-back, for a member of `group` who may send to `topic`.
struct Question {
    group: String,
    topic: String,
    turn: usize,
    push: Push,
}

/// Ends a transaction for a user to whom some topics are closed. The request need not name one.
pub(super) async fn end(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    if let Some(decision) = parse_decision(&request.fields())? {
        let PhysicalOffset { log, position } = decision.half_message;
        let id = control.shared.ask(log, |it| LogCommand::TransactionQueue(position, it)).await;
        let queue = QueueRef { log, id: id.ok().flatten().ok_or_else(not_open)? };
        let topic = control.index.topic_of(queue).ok_or_else(not_open)?;
        who.demand_unnamed(Actions::PUB, topic.name())?;
        control.shared.write(log, |done| LogCommand::EndTransaction(decision, done)).await?;
    }
    Ok(success(request))
}

pub(super) async fn keep_checking(control: Rc<Control>, clients: Rc<Clients>) {
    let ask = async |log, checks| ask_producers(&control, &clients, log, checks).await;
    control.transactions.keep_checking(ask).await;
}

async fn ask_producers(
    control: &Control,
    clients: &Clients,
    log: LogId,
    checks: Vec<CheckBack<File>>,
) {
    let broker_name = control.shared.config.broker_name.clone();
    let prepare = move || {
        let (mut questions, mut unreadable) = (Vec::new(), Vec::new());
        for check in checks {
            match check.message.read() {
                Ok(record) => {
                    questions.extend(record.and_then(|it| question(check, it, &broker_name)))
                }
                Err(_) => unreadable.push(check.origin),
            }
        }
        (questions, unreadable)
    };
    let (questions, unreadable) = spawn_blocking(prepare).await.unwrap_or_default();
    unreadable.into_iter().for_each(|it| control.shared.tell(log, LogCommand::CheckFailed(it)));
    let catalog = control.shared.catalog();
    for Question { group, topic, turn, push } in questions {
        if let Some(producer) =
            clients.producers().member_of(&group, catalog.real_name(&topic), turn)
        {
            clients.push(producer, push);
        }
    }
}

/// `outline` comes as the whole record, whose body is then sent from where it lies.
fn question(check: CheckBack<File>, mut outline: Vec<u8>, broker_name: &str) -> Option<Question> {
    let (extent, mut frame) = (check.record?, Vec::new());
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

    let checks = check.checks.to_string();
    record::clear_transaction_flag(&mut outline);
    record::add_property(&mut outline, 0, TRANSACTION_CHECK_TIMES, checks.as_bytes());
    writer.finish_before_body(outline.len() + body.len());
    let body_at = record::claim_body(&mut outline, body.len());
    let rest = outline.split_off(body_at);
    frame.extend(outline);
    let body = Extent { offset: extent.offset + body.start as u64, len: body.len(), ..extent };
    let turn = check.claim + u64::from(check.checks);
    let push = Push { bytes: frame, stored: Some((body, rest)), expects_response: false };
    Some(Question { group, topic, turn: turn as usize, push })
}
