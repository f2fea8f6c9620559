//! Clients' requests about themselves: heartbeats, group membership and locks.

use std::time::Instant;

use ringmq_protocol::body::{
    self, CheckClientRequest, ConsumerData, ConsumerIdList, HeartbeatData, LockRequest,
    LockResponse, MessageQueue, TopicConfig,
};
use ringmq_protocol::code::{request, response};
use ringmq_protocol::{Command, Excerpt, name};

use super::consumers::Change;
use super::{Answer, Control, success};
use crate::catalog::{Catalog, Place, parse_filter};
use crate::mail::{Order, Peer};
use crate::rejection::Rejection;

/// Ids are kept for each membership and each lock.
const MAX_CLIENT_ID_BYTES: usize = 1024;

fn check_client_id(id: &str) -> Result<(), Rejection> {
    match id.len() {
        1..=MAX_CLIENT_ID_BYTES => Ok(()),
        _ => Err(Rejection::invalid(format!("a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes"))),
    }
}

impl Control {
    /// It never claims to support the short form of heartbeats, so clients send whole ones.
    pub(super) async fn heartbeat(&self, peer: Peer, request: &Command) -> Answer {
        let mut heartbeat: HeartbeatData = body::decode(&request.body)?;
        let mut outcome = Ok(());
        for consumer in &mut heartbeat.consumer_data_set {
            // No such topic can exist, and the consumer's others must still be served.
            consumer.subscription_data_set.retain(|sub| name::check_topic(&sub.topic).is_ok());
            // One client can hold many groups, and a bad one must not cost the others.
            outcome = outcome.and(self.join(peer, &heartbeat.client_id, consumer).await);
        }
        outcome.map(|()| success(request))
    }

    async fn join(
        &self,
        peer: Peer,
        client_id: &str,
        consumer: &ConsumerData,
    ) -> Result<(), Rejection> {
        check_client_id(client_id)?;
        let name = &consumer.group_name;
        match self.ensure_group(name).await {
            // As in RocketMQ, it is the group's pulls that say so.
            Err(refusal) if refusal.code == response::SUBSCRIPTION_GROUP_NOT_EXIST => return Ok(()),
            ensured => ensured?,
        }
        let retry_queues =
            self.catalog().group(name).map_or(1, |group| group.config.retry_queue_nums);
        let retry_topic =
            self.ensure_topic(TopicConfig::new(name::retry_topic(name), retry_queues)).await;
        if self.peers.borrow().contains(&peer) {
            let change =
                self.consumers.borrow_mut().heartbeat(peer, client_id, consumer, Instant::now());
            self.announce(name, change.map_err(Rejection::system)?);
        }
        retry_topic
    }

    pub(super) fn unregister_client(&self, peer: Peer, request: &Command) -> Answer {
        if let Some(group) = request.get("consumerGroup") {
            self.leave(peer, group);
        }
        Ok(success(request))
    }

    pub(super) fn client_gone(&self, peer: Peer) {
        let groups = self.consumers.borrow().groups_of(peer);
        groups.iter().for_each(|group| self.leave(peer, group));
    }

    pub(super) fn expire_clients(&self) {
        let now = Instant::now();
        let silent =
            self.consumers.borrow().silent(self.shared.config.channel_expired_timeout, now);
        silent.iter().for_each(|(peer, group)| self.leave(*peer, group));
        self.locks.borrow_mut().forget_expired(now);
    }

    fn leave(&self, peer: Peer, group: &str) {
        if self.consumers.borrow_mut().leave(peer, group) {
            self.announce(group, Change { rebalance: true, subscriptions: true });
        }
    }

    /// Tells the data threads, and then the group's members.
    fn announce(&self, group: &str, change: Change) {
        let consumers = self.consumers.borrow();
        if change.subscriptions {
            let subscriptions = consumers.subscriptions(group).cloned();
            self.publish(|catalog| catalog.set_subscriptions(group, subscriptions));
        }
        let wants_notices = self.shared.config.notify_consumer_ids_changed_enable
            && self
                .catalog()
                .group(group)
                .is_some_and(|g| g.config.notify_consumer_ids_changed_enable);
        if change.rebalance && wants_notices {
            let mut notice =
                Command::request(request::NOTIFY_CONSUMER_IDS_CHANGED).with("consumerGroup", group);
            notice.head = notice.head.oneway();
            for peer in consumers.peers(group) {
                self.order(
                    peer,
                    Order::Push { connection: peer.connection, frame: notice.to_bytes() },
                );
            }
        }
    }

    pub(super) fn list_consumers(&self, request: &Command) -> Answer {
        let group = request.required("consumerGroup")?;
        let consumer_id_list: Vec<_> =
            self.consumers.borrow().client_ids(group).into_iter().collect();
        if consumer_id_list.is_empty() {
            return Err(Rejection::system(format!(
                "no consumer for this group, {}",
                Excerpt::of(group)
            )));
        }
        Ok(success(request).with_body(body::encode(&ConsumerIdList { consumer_id_list })))
    }

    /// Queues that this broker does not have are left out of the answer.
    pub(super) async fn lock_queues(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        check_client_id(&client_id)?;
        self.ensure_group(&consumer_group).await?;
        let (catalog, now, mut locks) = (self.catalog(), Instant::now(), self.locks.borrow_mut());
        let group =
            catalog.group(&consumer_group).ok_or_else(|| Rejection::no_group(&consumer_group))?;
        let is_granted = |queue: &MessageQueue| {
            place_of(&catalog, queue)
                .is_some_and(|place| locks.lock(group.id, place, &client_id, now))
        };
        let locked = mq_set.into_iter().filter(is_granted).collect();
        Ok(success(request).with_body(body::encode(&LockResponse { locked })))
    }

    pub(super) fn unlock_queues(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        let catalog = self.catalog();
        if let Some(group) = catalog.group(&consumer_group) {
            for place in mq_set.iter().filter_map(|queue| place_of(&catalog, queue)) {
                self.locks.borrow_mut().unlock(group.id, place, &client_id);
            }
        }
        Ok(success(request))
    }
}

fn place_of(catalog: &Catalog, queue: &MessageQueue) -> Option<Place> {
    let topic = catalog.topic(&queue.topic)?;
    topic.places.get(usize::try_from(queue.queue_id).ok()?).copied()
}

/// Lets a consumer fail at its start if the broker cannot serve its subscription.
pub(super) fn check_subscription(request: &Command) -> Answer {
    let check: CheckClientRequest = body::decode(&request.body)?;
    if let Some(subscription) = check.subscription_data {
        parse_filter(Some(&subscription.expression_type), &subscription.sub_string)?;
    }
    Ok(success(request))
}
