//! Clients' requests about themselves: heartbeats and group membership.

use std::net::SocketAddr;
use std::time::Instant;

use ringmq_access::{Identity, Kind};
use ringmq_records::limits::MAX_GROUP_BYTES;
use ringmq_records::{Excerpt, TagFilter, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{
    self, CheckClientRequest, Connection, ConsumerData, ConsumerIdList, HeartbeatData,
    ProducerConnections, TopicConfig,
};
use ringmq_remoting::code::{request, response};
use tracing::warn;

use super::consumers::Change;
use super::guarding::Asker;
use super::{Answer, Control, success};
use crate::filter::Filter;
use crate::mail::{Order, Peer, Pushed};
use crate::rejection::Rejection;

/// Ids are kept for each membership and each lock.
const MAX_CLIENT_ID_BYTES: usize = 1024;

pub(super) fn check_client_id(id: &str) -> Result<(), Rejection> {
    match id.len() {
        1..=MAX_CLIENT_ID_BYTES => Ok(()),
        _ => Err(Rejection::invalid(format!("a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes"))),
    }
}

impl Control {
    /// It never claims to support the short form of heartbeats, so clients send whole ones.
    pub(super) async fn heartbeat(&self, asker: &Asker, request: &Command) -> Answer {
        let Asker { peer, address, ref who } = *asker;
        let mut heartbeat: HeartbeatData = body::decode(&request.body)?;
        let connection = Connection {
            client_addr: SocketAddr::new(address.ip().to_canonical(), address.port()).to_string(),
            client_id: heartbeat.client_id,
            language: request.head.language.name().into(),
            version: request.head.version,
        };
        let mut outcome = Ok(());
        if !heartbeat.producer_data_set.is_empty() && self.peers.borrow().contains(&peer) {
            check_client_id(&connection.client_id)?;
            let groups = heartbeat.producer_data_set.into_iter().map(|data| data.group_name);
            let groups = groups.filter(|group| group.len() <= MAX_GROUP_BYTES).collect();
            let mut producers = self.producers.borrow_mut();
            let joined = producers.heartbeat(
                peer,
                (connection.clone(), who.clone()),
                groups,
                Instant::now(),
            );
            outcome = joined.map_err(Rejection::system);
        }
        for consumer in &mut heartbeat.consumer_data_set {
            // No such topic can exist, and the consumer's others must still be served.
            consumer.subscription_data_set.retain(|sub| name::check_topic(&sub.topic).is_ok());
            // One client can hold many groups, and a bad one must not cost the others.
            outcome = outcome.and(self.join(peer, &connection, consumer).await);
        }
        outcome.map(|()| success(request))
    }

    async fn join(
        &self,
        peer: Peer,
        connection: &Connection,
        consumer: &ConsumerData,
    ) -> Result<(), Rejection> {
        check_client_id(&connection.client_id)?;
        let name = &consumer.group_name;
        match self.ensure_group(name).await {
            // Its master is about to make the group.
            Err(_) if self.shared.is_copy => name::check_group(name)?,
            // As in RocketMQ, it is the group's pulls that say so.
            Err(refusal) if refusal.code == response::SUBSCRIPTION_GROUP_NOT_EXIST => return Ok(()),
            ensured => ensured?,
        }
        let retry_queues =
            self.catalog().group(name).map_or(1, |group| group.config.retry_queue_nums);
        let retry_topic = match self.shared.is_copy {
            true => Ok(()),
            false => {
                self.ensure_topic(TopicConfig::new(name::retry_topic(name), retry_queues)).await
            }
        };
        if self.peers.borrow().contains(&peer) {
            let change = self.consumers.borrow_mut().heartbeat(
                peer,
                connection,
                consumer,
                &self.shared.config,
                Instant::now(),
            );
            self.announce(name, change.map_err(Rejection::system)?);
        }
        retry_topic
    }

    pub(super) fn unregister_client(&self, peer: Peer, request: &Command) -> Answer {
        if let Some(group) = request.get("consumerGroup") {
            self.leave(peer, group);
        }
        if let Some(group) = request.get("producerGroup") {
            self.producers.borrow_mut().leave(peer, group);
        }
        Ok(success(request))
    }

    pub(super) fn client_gone(&self, peer: Peer) {
        self.producers.borrow_mut().remove(peer);
        let groups = self.consumers.borrow().groups_of(peer);
        groups.iter().for_each(|group| self.leave(peer, group));
    }

    pub(super) fn expire_clients(&self) {
        let now = Instant::now();
        let silent =
            self.consumers.borrow().silent(self.shared.config.channel_expired_timeout, now);
        silent.iter().for_each(|(peer, group)| self.leave(*peer, group));
        self.producers.borrow_mut().forget_silent(self.shared.config.channel_expired_timeout, now);
        self.expire_locks(now);
    }

    fn leave(&self, peer: Peer, group: &str) {
        if self.consumers.borrow().peers(group).eq([peer]) {
            self.note_subscriptions(group);
        }
        if self.consumers.borrow_mut().leave(peer, group) {
            self.announce(group, Change { rebalance: true, subscriptions: true, conflict: false });
        }
    }

    /// Tells the data threads, and then the group's members.
    fn announce(&self, group: &str, change: Change) {
        let consumers = self.consumers.borrow();
        if let Some(conflict) = consumers.conflict(group).filter(|_| change.conflict) {
            warn!("in the consumer group {group}, {conflict}");
        }
        if change.subscriptions {
            let subscriptions = consumers.subscriptions(group).cloned();
            self.publish(|catalog| catalog.set_subscriptions(group, subscriptions));
        }
        let wants_notices = self.shared.config.notify_consumer_ids_changed_enable
            && self
                .catalog()
                .group(group)
                .is_some_and(|g| g.config.notify_consumer_ids_changed_enable);
        // They share nothing out. And a notice in mid-heartbeat stalls a Java client for 30 s.
        let is_broadcast = consumers.subscriptions(group).is_some_and(|group| group.is_broadcast);
        if change.rebalance && wants_notices && !is_broadcast {
            let notice = Command::request(request::NOTIFY_CONSUMER_IDS_CHANGED);
            self.notify_group(group, notice.with("consumerGroup", group));
        }
    }

    pub(super) fn notify_group(&self, group: &str, mut notice: Command) {
        notice.head = notice.head.oneway();
        for peer in self.consumers.borrow().peers(group) {
            let pushed = Pushed { frame: notice.to_bytes(), stored: None };
            self.order(peer, Order::Push { connection: peer.connection, pushed });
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

    pub(super) fn list_consumer_connections(
        &self,
        who: &Identity<'_>,
        request: &Command,
    ) -> Answer {
        let group = request.required("consumerGroup")?;
        let mut connections = self.consumers.borrow().connections(group).ok_or_else(|| {
            let remark = format!("the consumer group {} is not online", Excerpt::of(group));
            Rejection::new(response::CONSUMER_NOT_ONLINE, remark)
        })?;
        connections.subscription_table.retain(|topic, _| who.sees(Kind::Topic, topic));
        // Tools tell from `tagsSet` whether a message was filtered out.
        let mut answer = serde_json::json!(connections);
        for (topic, sub) in connections.subscription_table.iter().filter(|it| it.1.filters_by_tag())
        {
            let tags = TagFilter::tags(&sub.sub_string).filter(|&tag| tag != "*");
            answer["subscriptionTable"][topic]["tagsSet"] = tags.collect();
        }
        Ok(success(request).with_body(body::encode(&answer)))
    }

    pub(super) fn list_producer_connections(&self, request: &Command) -> Answer {
        let group = request.required("producerGroup")?;
        let connection_set = self.producers.borrow().connections(group);
        if connection_set.is_empty() {
            let remark = format!("the producer group {} is not online", Excerpt::of(group));
            return Err(Rejection::system(remark));
        }
        Ok(success(request).with_body(body::encode(&ProducerConnections { connection_set })))
    }

    pub(super) fn list_producers(&self, request: &Command) -> Answer {
        let (producers, now) = (self.producers.borrow(), ringmq_store::Now::read());
        let mut data = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (group, connection, heard) in producers.all() {
            data.entry(group).or_default().push(serde_json::json!({
                "clientId": connection.client_id,
                "remoteIP": format!("/{}", connection.client_addr),
                "language": connection.language,
                "version": connection.version,
                "lastUpdateTimestamp": now.unix_millis - (now.instant - heard).as_millis() as i64,
            }));
        }
        Ok(success(request).with_body(body::encode(&serde_json::json!({ "data": data }))))
    }

    pub(super) fn show_subscription(&self, request: &Command) -> Answer {
        let (group, topic): (&str, &str) = (request.required("group")?, request.required("topic")?);
        let shown = self.consumers.borrow().connections(group);
        let data = shown.and_then(|mut shown| shown.subscription_table.remove(topic));
        let answer =
            serde_json::json!({ "group": group, "topic": topic, "subscriptionData": data });
        Ok(success(request).with_body(body::encode(&answer)))
    }

    /// Lets a consumer fail at its start if the broker cannot serve its subscription.
    pub(super) fn check_subscription(&self, request: &Command) -> Answer {
        let check: CheckClientRequest = body::decode(&request.body)?;
        if let Some(sub) = check.subscription_data {
            Filter::parse(Some(&sub.expression_type), &sub.sub_string, &self.shared.config)?;
        }
        Ok(success(request))
    }
}
