//! Asking a client something, and passing a tool's question on to a consumer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use ringmq_access::{Actions, Identity};
use ringmq_control::Control;
use ringmq_engine::ClientId;
use ringmq_net::Push;
use ringmq_records::{Excerpt, OffsetId, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, QueueTable};
use ringmq_remoting::code::{request, response};
use serde::Deserialize;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::clients::Clients;
use super::lookup::demand_reading;
use super::{Answer, success};
use crate::rejection::Rejection;

/// How long a consumer has to answer, as in RocketMQ.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Each relay holds a consumer's answer, and perhaps a message.
const CONCURRENT_RELAYS: usize = 8;

pub(super) struct Relays {
    control: Rc<Control>,
    pub clients: Rc<Clients>,
    /// The broker's requests that wait for a response, by connection and `opaque`.
    calls: RefCell<HashMap<(ClientId, i32), oneshot::Sender<Command>>>,
    next_opaque: Cell<i32>,
    permits: Semaphore,
}

impl Relays {
    pub(super) fn new(control: &Rc<Control>, clients: &Rc<Clients>) -> Self {
        let (calls, next_opaque) = Default::default();
        let permits = Semaphore::new(CONCURRENT_RELAYS);
        Self { control: control.clone(), clients: clients.clone(), calls, next_opaque, permits }
    }

    pub(super) fn on_response(&self, client: ClientId, response: Command) {
        if let Some(caller) = self.calls.borrow_mut().remove(&(client, response.head.opaque)) {
            let _ = caller.send(response);
        }
    }

    /// The client's response, unless it takes too long.
    pub(super) async fn call(
        &self,
        client: ClientId,
        mut request: Command,
        timeout: Duration,
    ) -> Option<Command> {
        request.head.opaque = self.next_opaque.replace(self.next_opaque.get().wrapping_add(1));
        let (key, (sender, response)) = ((client, request.head.opaque), oneshot::channel());
        self.calls.borrow_mut().insert(key, sender);
        self.clients
            .push(client, Push { bytes: request.to_bytes(), stored: None, expects_response: true });
        drop(request);
        let response = tokio::time::timeout(timeout, response).await;
        self.calls.borrow_mut().remove(&key);
        response.ok()?.ok()
    }

    /// A consumer describes itself, or consumes one message out of turn.
    pub(super) async fn ask_consumer(&self, who: &Identity<'_>, asked: &Command) -> Answer {
        let (group, id) = (asked.required("consumerGroup")?, asked.required("clientId")?);
        let consumer = format!("the consumer {} of {}", Excerpt::of(id), Excerpt::of(group));
        let client = self.clients.consumers().with_id(group, id);
        let client =
            client.ok_or_else(|| Rejection::system(format!("{consumer} is not online")))?;
        let _permit = self.permits.acquire().await;
        let mut question = Command::request(asked.head.code)
            .with("consumerGroup", group)
            .with("clientId", id)
            .with("jstackEnable", asked.optional("jstackEnable")?.unwrap_or(false));
        if asked.head.code == request::CONSUME_MESSAGE_DIRECTLY {
            let message = asked.required::<&str>("msgId")?;
            let at = message.parse::<OffsetId>().map_err(Rejection::invalid)?.physical_offset;
            let record = self.control.lookups.queued_record(at as i64).await?;
            demand_reading(&self.control, who, Actions::SUB | Actions::GET, &record)?;
            question = (question.with("msgId", message))
                .with("brokerName", &self.control.shared.config.broker_name)
                .with_body(record);
        }
        let mut answer = self.call(client, question, TIMEOUT).await.ok_or_else(|| {
            let remark = format!("{consumer} has not answered within {TIMEOUT:?}");
            Rejection::new(response::CONSUME_MSG_TIMEOUT, remark)
        })?;
        answer.head = asked.head.response(answer.head.code);
        Ok(answer)
    }

    /// The offsets that each member has in its memory. One that does not answer is left out.
    pub(super) async fn ask_offsets(&self, asked: &Command) -> Answer {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            message_queue_table: QueueTable<i64>,
        }
        let (group, topic): (&str, &str) = (asked.required("group")?, asked.required("topic")?);
        let mut ids = Vec::from_iter(
            self.clients.consumers().client_ids(group).into_iter().map(String::from),
        );
        if ids.is_empty() {
            let remark = format!("the consumer group {} is not online", Excerpt::of(group));
            return Err(Rejection::system(remark));
        }
        ids.retain(|id| asked.get("clientAddr").is_none_or(|it| it.is_empty() || it == id));
        let question = Command::request(request::GET_CONSUMER_STATUS_FROM_CLIENT)
            .with("topic", name::alias(topic))
            .with("group", group);
        let _permit = self.permits.acquire().await;
        let (until, mut tables) = (Instant::now() + TIMEOUT, BTreeMap::new());
        for id in ids.into_iter().take_while(|_| Instant::now() < until) {
            let Some(client) = self.clients.consumers().with_id(group, &id) else { continue };
            let answer = self.call(client, question.clone(), TIMEOUT / 4).await;
            let status = answer.and_then(|answer| body::decode::<Status>(&answer.body).ok());
            tables.extend(status.map(|status| (id, status.message_queue_table)));
        }
        let answer = BTreeMap::from([("consumerTable", tables)]);
        Ok(success(asked).with_body(body::encode_with_queue_keys(&answer)))
    }
}
