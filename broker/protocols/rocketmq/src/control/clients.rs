//! The connected consumers and producers: their heartbeats, and requests about them.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use ringmq_access::{Identity, Kind};
use ringmq_cluster::TopicSettings;

use ringmq_control::{Control, FrontEnd, FrontEnds, OffsetReset, Shared, ThreadCommand};
use ringmq_engine::{ClientId, ErrorKind, LogCommand, QueueRef};
use ringmq_net::{ConnectionId, Push};
use ringmq_records::limits::MAX_GROUP_BYTES;
use ringmq_records::{Excerpt, TagFilter, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{
    self, CheckClientRequest, Connection, ConsumerConnections, ConsumerData, ConsumerIdList,
    HeartbeatData, MessageQueue, ProducerConnections, SubscriptionData,
};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::frame::VERSION;
use tokio::sync::Notify;
use tokio::time::timeout_at;
use tracing::warn;

use super::consumers::{Change, Consumers};
use super::notices::Notices;
use super::producers::Producers;
use super::{Answer, Asker, json, success};
use crate::rejection::Rejection;
use crate::subscription::filter_of;

/// Ids are kept for each membership and each lock.
const MAX_CLIENT_ID_BYTES: usize = 1024;

pub(super) fn check_client_id(id: &str) -> Result<(), Rejection> {
    match id.len() {
        1..=MAX_CLIENT_ID_BYTES => Ok(()),
        _ => Err(Rejection::invalid(format!("a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes"))),
    }
}

/// The body that tells a tool, or a consumer, where a reset has moved a group.
pub(super) fn offset_table(shared: &Shared, reset: &OffsetReset<'_>) -> Vec<u8> {
    let entry = |&(queue_id, offset)| {
        let broker_name = shared.config.broker_name.clone();
        (MessageQueue { broker_name, queue_id, topic: name::alias(reset.topic).into() }, offset)
    };
    body::encode_offset_table(&Vec::from_iter(reset.offsets.iter().map(entry)))
}

pub struct Clients {
    shared: Arc<Shared>,
    /// The connections that have made requests here and are still open.
    open: RefCell<HashSet<ClientId>>,
    consumers: RefCell<Consumers>,
    producers: RefCell<Producers>,
    notices: RefCell<Notices>,
    /// The next deadline of the notices may have moved.
    notices_changed: Notify,
}

impl FrontEnd for Clients {
    fn protocol(&self) -> &'static str {
        "RocketMQ"
    }

    fn clients(&self, group: &str) -> Vec<(String, String)> {
        let all = self.consumers().connections(group).into_iter().flat_map(|it| it.connection_set);
        all.map(|it| (it.client_id, it.client_addr)).collect()
    }

    fn members(&self, group: &str) -> usize {
        self.consumers().members_of(group)
    }

    fn subscribers(&self, topic: &str) -> Vec<String> {
        self.consumers().subscribers(topic).map(String::from).collect()
    }

    fn conflict(&self, group: &str) -> Option<String> {
        self.consumers().conflict(group).map(String::from)
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("brokerVersion", VERSION as u64),
            ("consumers", self.consumers().members() as u64),
            ("producers", self.producers().count() as u64),
        ]
    }

    fn announce_reset(&self, reset: &OffsetReset<'_>) {
        let notice = Command::request(request::RESET_CONSUMER_CLIENT_OFFSET)
            .with("topic", name::alias(reset.topic))
            .with("group", reset.group)
            .with("timestamp", reset.unix_millis)
            .with("isForce", true);
        self.notify_group(reset.group, notice.with_body(offset_table(&self.shared, reset)));
    }
}

impl Clients {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (open, consumers, producers, notices, notices_changed) = Default::default();
        Self { shared, open, consumers, producers, notices, notices_changed }
    }

    pub(super) fn consumers(&self) -> Ref<'_, Consumers> {
        self.consumers.borrow()
    }

    pub(super) fn producers(&self) -> Ref<'_, Producers> {
        self.producers.borrow()
    }

    pub(super) fn push(&self, client: ClientId, push: Push) {
        let connection = ConnectionId::from_bits(client.connection);
        self.shared.thread(client.shard).send(ThreadCommand::Push(connection, push));
    }

    pub(super) fn on_request(&self, client: ClientId, is_tunnelled: bool) {
        if is_tunnelled {
            self.consumers.borrow_mut().tunnelled.insert(client);
        }
        self.open.borrow_mut().insert(client);
    }

    pub(super) fn on_close(&self, client: ClientId) {
        self.open.borrow_mut().remove(&client);
        self.consumers.borrow_mut().tunnelled.remove(&client);
        self.producers.borrow_mut().remove(client);
        let groups = self.consumers().groups_of(client);
        groups.iter().for_each(|group| self.leave(client, group));
    }

    pub(super) fn expire(&self, now: Instant) {
        let timeout = self.shared.config.channel_expired_timeout;
        let silent = self.consumers().silent(timeout, now);
        silent.iter().for_each(|(client, group)| self.leave(*client, group));
        self.producers.borrow_mut().forget_silent(timeout, now);
    }

    /// The answer never claims to support the short form of heartbeats, so clients send whole ones.
    pub(super) async fn heartbeat(
        &self,
        control: &Control,
        &Asker { client, address, ref who }: &Asker,
        request: &Command,
    ) -> Answer {
        let mut heartbeat: HeartbeatData = body::decode(&request.body)?;
        let connection = Connection {
            client_addr: SocketAddr::new(address.ip().to_canonical(), address.port()).to_string(),
            client_id: heartbeat.client_id,
            language: request.head.language.name().into(),
            version: request.head.version,
        };
        let mut outcome = Ok(());
        if !heartbeat.producer_data_set.is_empty() && self.open.borrow().contains(&client) {
            check_client_id(&connection.client_id)?;
            let groups = heartbeat.producer_data_set.into_iter().map(|data| data.group_name);
            let groups = groups.filter(|group| group.len() <= MAX_GROUP_BYTES).collect();
            let (producer, now) = ((connection.clone(), who.clone()), Instant::now());
            let joined = self.producers.borrow_mut().heartbeat(client, producer, groups, now);
            outcome = joined.map_err(Rejection::system);
        }
        let known = self.shared.catalog();
        for consumer in &mut heartbeat.consumer_data_set {
            // No such topic can exist, and the consumer's others must still be served.
            consumer.subscription_data_set.retain(|sub| name::check_topic(&sub.topic).is_ok());
            for sub in &mut consumer.subscription_data_set {
                if let Some(topic) = known.behind_alias(&sub.topic) {
                    sub.topic = topic.into();
                }
            }
            // One client can hold many groups, and a bad one must not cost the others.
            outcome = outcome.and(self.join(control, client, &connection, consumer).await);
        }
        outcome.map(|()| success(request))
    }

    async fn join(
        &self,
        control: &Control,
        client: ClientId,
        connection: &Connection,
        consumer: &ConsumerData,
    ) -> Result<(), Rejection> {
        check_client_id(&connection.client_id)?;
        let (name, catalog) = (&consumer.group_name, &control.catalog);
        name::check_portable_group(name)?;
        if self.members(name) == 0 {
            control.front_ends.check_sole(name, self.protocol())?;
        }
        let retry_topic = match catalog.ensure_group(name).await {
            Ok(_) if self.shared.is_copy => Ok(()),
            Ok(group) => {
                let topic =
                    TopicSettings::new(name::retry_topic(name), group.settings.retry_queues);
                catalog.ensure_topic(topic).await
            }
            // Its master is about to make the group.
            Err(_) if self.shared.is_copy => Ok(()),
            // As in RocketMQ, it is the group's pulls that say so.
            Err(error) if error.kind == ErrorKind::UnknownGroup => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if self.open.borrow().contains(&client) {
            let (config, now) = (&self.shared.config, Instant::now());
            let change =
                self.consumers.borrow_mut().heartbeat(client, connection, consumer, config, now);
            self.announce(name, change.map_err(Rejection::system)?);
        }
        Ok(retry_topic?)
    }

    pub(super) fn unregister(&self, client: ClientId, request: &Command) -> Answer {
        if let Some(group) = request.get("consumerGroup") {
            self.leave(client, group);
        }
        if let Some(group) = request.get("producerGroup") {
            self.producers.borrow_mut().leave(client, group);
        }
        Ok(success(request))
    }

    fn leave(&self, client: ClientId, group: &str) {
        let is_last = self.members(group) == 1 && self.consumers().clients(group).eq([client]);
        if is_last {
            self.save_filters(group);
        }
        if self.consumers.borrow_mut().leave(client, group) {
            let change = Change { rebalance: !is_last, subscriptions: is_last, conflict: false };
            self.announce(group, change);
        }
    }

    /// Stores a group's filters before its last member leaves, which takes them along.
    fn save_filters(&self, name: &str) {
        let (catalog, consumers) = (self.shared.catalog(), self.consumers());
        let Some(group) = catalog.group(name).map(|group| group.id) else { return };
        for (topic, subscription) in consumers.shown_subscriptions(name).into_iter().flatten() {
            let topic = catalog.topic(topic).filter(|_| !name::is_retry_topic(topic));
            let Some(&QueueRef { log, id: queue }) = topic.and_then(|it| it.queues.first()) else {
                continue;
            };
            let filter = match subscription.sub_string.trim() {
                "" | "*" => Vec::new(),
                _ => body::encode(&SubscriptionData { sub_version: 0, ..subscription.clone() }),
            };
            self.shared.tell(log, LogCommand::SaveFilter { queue, group, filter });
        }
    }

    /// Tells the data threads, and then the group's members.
    fn announce(&self, group: &str, change: Change) {
        let consumers = self.consumers();
        if let Some(conflict) = consumers.conflict(group).filter(|_| change.conflict) {
            warn!("in the consumer group {group}, {conflict}");
        }
        if change.subscriptions {
            let subscriptions = consumers.subscriptions(group).cloned();
            self.shared.publish(|catalog| catalog.set_subscriptions(group, subscriptions));
        }
        if change.rebalance && self.wants_notices(group) {
            if self.notices.borrow_mut().on_change(group, self.members(group), Instant::now()) {
                self.ask_to_rebalance(group);
            }
            self.notices_changed.notify_one();
        }
    }

    fn wants_notices(&self, group: &str) -> bool {
        self.shared.config.notify_consumer_ids_changed_enable
            && self.shared.catalog().group(group).is_some_and(|it| it.settings.notifies_members)
            // Broadcast members share nothing out, and a notice in mid-heartbeat stalls a Java
            // client for 30 s.
            && self.consumers().subscriptions(group).is_some_and(|group| !group.is_broadcast)
    }

    /// Tells the groups of the changes that were not told at once.
    pub(super) async fn keep_notifying(self: Rc<Self>) {
        loop {
            let deadline = self.notices.borrow().next_deadline();
            match deadline {
                Some(at) => _ = timeout_at(at.into(), self.notices_changed.notified()).await,
                None => self.notices_changed.notified().await,
            }
            let due = self.notices.borrow_mut().take_due(|it| self.members(it), Instant::now());
            for group in due.iter().filter(|group| self.wants_notices(group)) {
                self.ask_to_rebalance(group);
            }
        }
    }

    fn ask_to_rebalance(&self, group: &str) {
        let notice = Command::request(request::NOTIFY_CONSUMER_IDS_CHANGED);
        self.notify_group(group, notice.with("consumerGroup", group));
    }

    fn notify_group(&self, group: &str, mut notice: Command) {
        notice.head = notice.head.oneway();
        let bytes = notice.to_bytes();
        for client in self.consumers().clients(group) {
            self.push(client, Push { bytes: bytes.clone(), stored: None, expects_response: false });
        }
    }

    pub(super) fn list_consumers(&self, request: &Command) -> Answer {
        let (group, consumers) = (request.required("consumerGroup")?, self.consumers());
        let consumer_id_list = consumers.client_ids(group);
        if consumer_id_list.is_empty() {
            let remark = format!("no consumer for this group, {}", Excerpt::of(group));
            return Err(Rejection::system(remark));
        }
        json(request, &ConsumerIdList { consumer_id_list })
    }

    pub(super) fn list_consumer_connections(
        &self,
        front_ends: &FrontEnds,
        who: &Identity<'_>,
        request: &Command,
    ) -> Answer {
        let group = request.required("consumerGroup")?;
        let of_other_protocol = || {
            let clients = front_ends.other_in(group, self.protocol())?.clients(group).into_iter();
            let connection = |(client_id, client_addr)| Connection {
                client_id,
                client_addr,
                language: "OTHER".into(),
                version: 0,
            };
            Some(ConsumerConnections {
                connection_set: clients.map(connection).collect(),
                ..Default::default()
            })
        };
        let own = self.consumers().connections(group);
        let mut connections = own.or_else(of_other_protocol).ok_or_else(|| {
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
        json(request, &answer)
    }

    pub(super) fn list_producer_connections(&self, request: &Command) -> Answer {
        let group = request.required("producerGroup")?;
        let connection_set = self.producers().connections(group);
        if connection_set.is_empty() {
            let remark = format!("the producer group {} is not online", Excerpt::of(group));
            return Err(Rejection::system(remark));
        }
        json(request, &ProducerConnections { connection_set })
    }

    pub(super) fn list_producers(&self, request: &Command) -> Answer {
        let (producers, now) = (self.producers(), ringmq_store::Now::read());
        let mut data = BTreeMap::<_, Vec<_>>::new();
        for (group, connection, heard) in producers.all() {
            data.entry(group).or_default().push(serde_json::json!({
                "clientId": connection.client_id,
                "remoteIP": format!("/{}", connection.client_addr),
                "language": connection.language,
                "version": connection.version,
                "lastUpdateTimestamp": now.unix_millis - (now.instant - heard).as_millis() as i64,
            }));
        }
        json(request, &serde_json::json!({ "data": data }))
    }

    pub(super) fn show_subscription(&self, request: &Command) -> Answer {
        let (group, topic): (&str, &str) = (request.required("group")?, request.required("topic")?);
        let consumers = self.consumers();
        let data = consumers.shown_subscriptions(group).and_then(|shown| shown.get(topic));
        json(
            request,
            &serde_json::json!({ "group": group, "topic": topic, "subscriptionData": data }),
        )
    }

    /// Lets a consumer fail at its start if the broker cannot serve its subscription.
    pub(super) fn check_subscription(&self, request: &Command) -> Answer {
        let check: CheckClientRequest = body::decode(&request.body)?;
        if let Some(subscription) = check.subscription_data {
            filter_of(&subscription, &self.shared.config)?;
        }
        Ok(success(request))
    }
}
