//! Request and reply: a consumer's reply goes straight to the producer that waits for it.

use std::net::SocketAddr;
use std::time::Duration;

use ringmq_control::Control;
use ringmq_records::Excerpt;
use ringmq_records::properties::{self, PUSH_REPLY_TIME, REPLY_TO_CLIENT};
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::send::{SendContext, SendRequest, SendResponse};
use ringmq_store::Now;

use super::relay::Relays;
use super::{Answer, Asker};
use crate::rejection::Rejection;

/// The replier's own send gives up after this, by default.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn relay(
    control: &Control,
    relays: &Relays,
    context: &SendContext,
    asker: &Asker,
    request: &Command,
) -> Answer {
    let frame = request.as_frame();
    let send = SendRequest::parse(&frame)?;
    let plan = send.plan(context, asker.address)?;
    if send.batch || plan.needs.is_some() {
        let remark = "a reply cannot be a batch, delayed or transactional";
        return Err(Rejection::new(response::MESSAGE_ILLEGAL, remark));
    }
    if control.shared.catalog().topic(send.topic).is_none() {
        let (template, queues) = (send.default_topic, send.default_queue_count);
        control.catalog.auto_create_topic(send.topic, template, queues).await?;
    }
    let (catalog, queue_id) = (control.shared.catalog(), send.queue_id.max(0));
    let topic = catalog.require_topic(send.topic)?;
    let queue = topic.queue(queue_id, topic.queue_count())?;

    let pushed = push(relays, context, asker, &send).await;
    if control.shared.config.store_reply_message_enable {
        let mut record = Vec::new();
        send.encode(&plan, context, queue_id as u32, &mut record);
        // As in RocketMQ, the answer is about the push alone.
        let _ = control.shared.append(queue, None, record).await;
    }
    pushed?;
    Ok(SendResponse::to_reply(request, queue_id as u32, context))
}

async fn push(
    relays: &Relays,
    context: &SendContext,
    asker: &Asker,
    send: &SendRequest<'_>,
) -> Result<(), Rejection> {
    let client = properties::get(send.properties.as_bytes(), REPLY_TO_CLIENT);
    let client = client.map(String::from_utf8_lossy).ok_or_else(|| {
        Rejection::system("the reply lacks REPLY_TO_CLIENT; build it from the request message")
    })?;
    let failure =
        |what| Rejection::system(format!("the requester {} {what}", Excerpt::of(&client)));
    let requester = relays.clients.producers().with_id(&client, asker.who.tenant());
    let requester = requester.ok_or_else(|| failure("is not connected to this broker"))?;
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
        .with("storeHost", host_of(context.store_host))
        .with("storeTimestamp", now)
        .with_body(send.body);
    match relays.call(requester, push, TIMEOUT).await.map(|answer| answer.head.code) {
        Some(response::SUCCESS) => Ok(()),
        Some(_) => Err(failure("could not take the reply; see its log")),
        None => Err(failure("has not confirmed the reply")),
    }
}

/// An address for Java clients, which split it at its last colon and take no brackets.
fn host_of(address: SocketAddr) -> String {
    format!("{}:{}", address.ip().to_canonical(), address.port())
}
