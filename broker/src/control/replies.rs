//! Request and reply: a consumer's reply goes straight to the producer that waits for it.

use std::net::SocketAddr;
use std::time::Duration;

use ringmq_records::Excerpt;
use ringmq_records::properties::{self, PUSH_REPLY_TIME, REPLY_TO_CLIENT};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::send::{SendRequest, SendResponse};
use ringmq_remoting::{Command, Decoder};
use ringmq_store::Now;

use super::guarding::Asker;
use super::{Answer, Control, Need};
use crate::rejection::Rejection;

/// The replier's own send gives up after this, by default.
const PATIENCE: Duration = Duration::from_secs(3);

impl Control {
    pub(super) async fn relay_reply(&self, asker: &Asker, request: &Command) -> Answer {
        let (context, frame) = (&self.shared.send_context, request.as_frame());
        let send = SendRequest::parse(&frame)?;
        let plan = send.plan(context, asker.address)?;
        if send.batch || plan.needs.is_some() {
            let remark = "a reply cannot be a batch, delayed or transactional";
            return Err(Rejection::new(response::MESSAGE_ILLEGAL, remark));
        }
        if self.catalog().topic(send.topic).is_none() {
            let (name, template) = (send.topic.into(), send.default_topic.into());
            self.provide(Need::Topic { name, template, queues: send.default_queue_count }).await?;
        }
        let (catalog, queue_id) = (self.catalog(), send.queue_id.max(0));
        let topic = catalog.topic(send.topic).ok_or_else(|| Rejection::no_topic(send.topic))?;
        let place = topic.place(queue_id, topic.queue_count())?;

        let pushed = self.push_reply(asker, &send).await;
        if self.shared.config.store_reply_message_enable {
            let mut record = Vec::new();
            send.encode(&plan, context, queue_id as u32, &mut record);
            // As in RocketMQ, the answer is about the push alone.
            let _ = self.store(place, None, record).await;
        }
        pushed?;
        let answer = SendResponse {
            offset_ids: "0",
            queue_id: queue_id as u32,
            queue_offset: 0,
            transaction_id: None,
        };
        let mut frame = Vec::new();
        answer.write(&mut frame, request.head.response(response::SUCCESS), context, None);
        Decoder::new().decode(&frame).map(|frame| Command::from(&frame)).map_err(Rejection::system)
    }

    async fn push_reply(&self, asker: &Asker, send: &SendRequest<'_>) -> Result<(), Rejection> {
        let client = properties::get(send.properties.as_bytes(), REPLY_TO_CLIENT);
        let client = client.map(String::from_utf8_lossy).ok_or_else(|| {
            Rejection::system("the reply lacks REPLY_TO_CLIENT; build it from the request message")
        })?;
        let failure =
            |what| Rejection::system(format!("the requester {} {what}", Excerpt::of(&client)));
        let peer = self.producers.borrow().with_id(&client, asker.who.tenant());
        let peer = peer.ok_or_else(|| failure("is not connected to this broker"))?;
        let now = Now::read().unix_millis;
        let mut stamped = properties::without(send.properties.as_bytes(), &[]);
        properties::push(&mut stamped, PUSH_REPLY_TIME, now.to_string().as_bytes());
        let push = Command::request(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
            .with("producerGroup", send.producer_group)
            .with("topic", send.topic)
            .with("defaultTopic", send.default_topic)
            .with("defaultTopicQueueNums", send.default_queue_count)
            .with("queueId", send.queue_id)
            .with("sysFlag", send.sys_flag)
            .with("bornTimestamp", send.born_timestamp)
            .with("flag", send.flag)
            .with("properties", String::from_utf8_lossy(&stamped))
            .with("reconsumeTimes", send.reconsume_times)
            .with("unitMode", send.unit_mode)
            .with("bornHost", host_of(asker.address))
            .with("storeHost", host_of(self.shared.send_context.store_host))
            .with("storeTimestamp", now)
            .with_body(send.body);
        match self.call_client(peer, push, PATIENCE).await.map(|answer| answer.head.code) {
            Some(response::SUCCESS) => Ok(()),
            Some(_) => Err(failure("could not take the reply; see its log")),
            None => Err(failure("has not confirmed the reply")),
        }
    }
}

/// Java clients split it at its last colon, and take no brackets.
fn host_of(address: SocketAddr) -> String {
    format!("{}:{}", address.ip().to_canonical(), address.port())
}
