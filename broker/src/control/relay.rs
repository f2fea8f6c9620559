//! Asking a client something, and passing a tool's question on to a consumer.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_access::{Actions, Identity};
use ringmq_records::{Excerpt, OffsetId};
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, QueueTable};
use ringmq_remoting::code::{request, response};
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::lookup::demand_reading;
use super::{Answer, Control, success};
use crate::mail::{Order, Peer};
use crate::rejection::Rejection;

/// As in RocketMQ.
const PATIENCE: Duration = Duration::from_secs(10);

impl Control {
    /// The client's response, unless it takes too long.
    pub(super) async fn call_client(
        &self,
        peer: Peer,
        mut request: Command,
        patience: Duration,
    ) -> Option<Command> {
        request.head.opaque = self.next_opaque.replace(self.next_opaque.get().wrapping_add(1));
        let (key, (sender, response)) = ((peer, request.head.opaque), oneshot::channel());
        self.calls.borrow_mut().insert(key, sender);
        self.order(peer, Order::Call { connection: peer.connection, frame: request.to_bytes() });
        drop(request);
        let response = tokio::time::timeout(patience, response).await;
        self.calls.borrow_mut().remove(&key);
        response.ok()?.ok()
    }

    /// A consumer describes itself, or consumes one message out of turn.
    pub(super) async fn relay(&self, who: &Identity<'_>, asked: &Command) -> Answer {
        let (group, id) = (asked.required("consumerGroup")?, asked.required("clientId")?);
        let consumer = format!("the consumer {} of {}", Excerpt::of(id), Excerpt::of(group));
        let peer = self.consumers.borrow().with_id(group, id);
        let peer = peer.ok_or_else(|| Rejection::system(format!("{consumer} is not online")))?;
        let _permit = self.relays.acquire().await;
        let mut question = Command::request(asked.head.code)
            .with("consumerGroup", group)
            .with("clientId", id)
            .with("jstackEnable", asked.optional("jstackEnable")?.unwrap_or(false));
        if asked.head.code == request::CONSUME_MESSAGE_DIRECTLY {
            let message = asked.required::<&str>("msgId")?;
            let at = message.parse::<OffsetId>().map_err(Rejection::invalid)?.physical_offset;
            let record = self.queued_record(at as i64).await?;
            demand_reading(who, Actions::SUB | Actions::GET, &record)?;
            question = (question.with("msgId", message))
                .with("brokerName", &self.shared.config.broker_name)
                .with_body(record);
        }
        let mut answer = self.call_client(peer, question, PATIENCE).await.ok_or_else(|| {
            let remark = format!("{consumer} has not answered within {PATIENCE:?}");
            Rejection::new(response::CONSUME_MSG_TIMEOUT, remark)
        })?;
        answer.head = asked.head.response(answer.head.code);
        Ok(answer)
    }

    /// The offsets that each member has in its memory. One that does not answer is left out.
    pub(super) async fn ask_consumers_offsets(&self, asked: &Command) -> Answer {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            message_queue_table: QueueTable<i64>,
        }
        let (group, topic): (&str, &str) = (asked.required("group")?, asked.required("topic")?);
        let mut ids = self.consumers.borrow().client_ids(group);
        if ids.is_empty() {
            let remark = format!("the consumer group {} is not online", Excerpt::of(group));
            return Err(Rejection::system(remark));
        }
        ids.retain(|id| asked.get("clientAddr").is_none_or(|it| it.is_empty() || it == id));
        let question = Command::request(request::GET_CONSUMER_STATUS_FROM_CLIENT)
            .with("topic", topic)
            .with("group", group);
        let _permit = self.relays.acquire().await;
        let (until, mut tables) = (Instant::now() + PATIENCE, BTreeMap::new());
        for id in ids.into_iter().take_while(|_| Instant::now() < until) {
            let Some(peer) = self.consumers.borrow().with_id(group, &id) else { continue };
            let answer = self.call_client(peer, question.clone(), PATIENCE / 4).await;
            let status = answer.and_then(|answer| body::decode::<Status>(&answer.body).ok());
            tables.extend(status.map(|status| (id, status.message_queue_table)));
        }
        let answer = BTreeMap::from([("consumerTable", tables)]);
        Ok(success(asked).with_body(body::encode_with_queue_keys(&answer)))
    }
}
