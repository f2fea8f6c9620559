//! Taking the data threads' events: which part serves each request, and what is audited.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_client::NameServers;
use ringmq_cluster::TopicSettings;
use ringmq_control::{Control, ThreadCommand};
use ringmq_engine::quota::Turn;
use ringmq_engine::{Cause, Error};
use ringmq_net::ConnectionId;
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response;
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_remoting::send::SendContext;
use ringmq_remoting::{Command, Head, access};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::assignment::{self, Assigner};
use super::clients::Clients;
use super::cluster;
use super::locking::Locking;
use super::locks::Locks;
use super::relay::Relays;
use super::retry::{self, Retries};
use super::{
    Answer, Asker, Event, Need, admin, handles, json, legacy_status, lookup, own_stats, quotas,
    replies, stats, status, storage, success, transactions, users,
};
use crate::rejection::{Rejection, would_mistake_a_refusal};

const EXPIRE_EVERY: Duration = Duration::from_secs(10);

async fn await_turn(turn: Option<Turn>) -> Result<(), Error> {
    let Some(turn) = turn else { return Ok(()) };
    while let Some(at) = turn.poll(Instant::now())? {
        tokio::time::sleep_until(at.into()).await;
    }
    Ok(())
}

pub struct Service {
    control: Rc<Control>,
    clients: Rc<Clients>,
    locking: Locking,
    assigner: Assigner,
    retries: Retries,
    relays: Relays,
    send_context: SendContext,
}

impl Service {
    pub fn new(
        control: Rc<Control>,
        clients: Rc<Clients>,
        locks: Locks,
        name_servers: NameServers,
        send_context: SendContext,
    ) -> Self {
        Self {
            locking: Locking::new(&control, locks),
            assigner: Assigner::new(&control, &clients, name_servers),
            retries: Retries::new(&control),
            relays: Relays::new(&control, &clients),
            control,
            clients,
            send_context,
        }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub async fn run(self, mut events: mpsc::UnboundedReceiver<Event>) {
        let service = Rc::new(self);
        spawn_local(transactions::keep_checking(service.control.clone(), service.clients.clone()));
        spawn_local(service.clients.clone().keep_notifying());
        let mut expiry = tokio::time::interval(EXPIRE_EVERY);
        loop {
            tokio::select! {
                Some(event) = events.recv() => Rc::clone(&service).handle(event),
                _ = expiry.tick() => {
                    service.clients.expire(Instant::now());
                    service.locking.expire(Instant::now());
                }
            }
        }
    }

    fn handle(self: Rc<Self>, event: Event) {
        match event {
            Event::Request { request, client, address, is_tunnelled, who, command, turn } => {
                self.clients.on_request(client, is_tunnelled);
                spawn_local(async move {
                    let asker = Asker { client, address, who };
                    let answer = match await_turn(turn).await {
                        Ok(()) => self.authorize_and_serve(&asker, &command).await,
                        Err(error) => Err(error.into()),
                    };
                    self.audit(&asker, &command, &answer);
                    let respond = ThreadCommand::Respond(request, encode(answer, command.head));
                    self.control.shared.thread(client.shard).send(respond);
                });
            }
            Event::Response { client, response } => self.relays.on_response(client, response),
            Event::Need { client, need } => {
                spawn_local(async move {
                    let (connection, error) = (
                        ConnectionId::from_bits(client.connection),
                        self.provide(need).await.err(),
                    );
                    let resume = ThreadCommand::Resume(connection, error);
                    self.control.shared.thread(client.shard).send(resume);
                });
            }
            Event::Closed(client) => self.clients.on_close(client),
        }
    }

    async fn provide(&self, need: Need) -> Result<(), Error> {
        let catalog = &self.control.catalog;
        match need {
            Need::Group(name) => catalog.ensure_group(&name).await.map(drop),
            Need::DeadLetters(name) => catalog.ensure_topic(TopicSettings::new(name, 1)).await,
            Need::Topic { name, template, queues } => {
                catalog.auto_create_topic(&name, &template, queues).await
            }
        }
    }

    /// The data thread has checked the request's rights, unless they depend on its body.
    async fn authorize_and_serve(&self, asker: &Asker, request: &Command) -> Answer {
        if access::is_decided_by_body(request.head.code) {
            let rules = self.control.shared.security.rules.load();
            let catalog = self.control.shared.catalog();
            let behind_alias = |alias: &str| catalog.behind_alias(alias);
            access::authorize(&asker.who, &rules, &request.as_frame(), &behind_alias)?;
        }
        if shows_logs(request.head.code) {
            self.control.queues.await_established().await?;
        }
        self.serve(asker, request).await
    }

    fn audit(&self, Asker { address, who, .. }: &Asker, request: &Command, answer: &Answer) {
        let (audit, user) = (&self.control.shared.security.audit, Some(who.name()));
        let event = || access::audit_event(&request.as_frame(), *address);
        match answer {
            Err(Rejection { cause: Cause::Denied, remark, .. }) => {
                audit.refusal_for(event, user, remark)
            }
            _ if access::is_change(request.head.code) && audit.takes_change_by(who) => {
                audit.change(event(), user, answer.as_ref().err().map(|it| &*it.remark));
            }
            _ => {}
        }
    }

    async fn serve(&self, asker: &Asker, request: &Command) -> Answer {
        let Self { control, clients, locking, assigner, retries, relays, send_context } = self;
        let who = &asker.who;
        match request.head.code {
            HEART_BEAT => clients.heartbeat(control, asker, request).await,
            UNREGISTER_CLIENT => clients.unregister(asker.client, request),
            GET_CONSUMER_LIST_BY_GROUP => clients.list_consumers(request),
            CHECK_CLIENT_CONFIG => clients.check_subscription(request),
            GET_CONSUMER_CONNECTION_LIST => {
                clients.list_consumer_connections(&control.front_ends, who, request)
            }
            GET_PRODUCER_CONNECTION_LIST => clients.list_producer_connections(request),
            GET_ALL_PRODUCER_INFO => clients.list_producers(request),
            QUERY_SUBSCRIPTION_BY_CONSUMER => clients.show_subscription(request),
            LOCK_BATCH_MQ => locking.lock(request).await,
            UNLOCK_BATCH_MQ => locking.unlock(request),
            QUERY_ASSIGNMENT => assigner.assign(request).await,
            SET_MESSAGE_REQUEST_MODE => assignment::set_mode(control, request).await,
            GET_ALL_MESSAGE_REQUEST_MODE => assignment::list_modes(control, request),

            CONSUMER_SEND_MSG_BACK => retries.send_back(who, request).await,
            RESEND_DEAD_LETTER => retries.resend_dead_letter(who, request).await,
            GET_RESENT_LETTERS => retry::list_resent(control, request).await,
            END_TRANSACTION => transactions::end(control, who, request).await,
            RECALL_MESSAGE => handles::recall(control, request).await,
            BATCH_ACK_MESSAGE => handles::acknowledge_batch(control, request).await,
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => {
                replies::relay(control, relays, send_context, asker, request).await
            }
            GET_CONSUMER_RUNNING_INFO | CONSUME_MESSAGE_DIRECTLY => {
                relays.ask_consumer(who, request).await
            }
            INVOKE_BROKER_TO_GET_CONSUMER_STATUS => relays.ask_offsets(request).await,

            QUERY_MESSAGE => lookup::by_key(control, request).await,
            VIEW_MESSAGE_BY_ID => lookup::by_offset(control, who, request).await,
            GET_MESSAGE_PROGRESS => lookup::progress(control, clients, request).await,
            COUNT_HELD_MESSAGES => lookup::count_held(control, request).await,
            FIND_HELD_MESSAGE => lookup::find_held(control, request).await,

            UPDATE_AND_CREATE_TOPIC => admin::update_topic(control, request).await,
            UPDATE_AND_CREATE_TOPIC_LIST => admin::update_topics(control, request).await,
            DELETE_TOPIC_IN_BROKER => admin::delete_topic(control, request).await,
            DELETE_TOPIC_IN_CLUSTER => cluster::delete_topic(control, request).await,
            GET_TOPIC_STORAGE => storage::show(control, request).await,
            PURGE_TOPIC => storage::purge(control, request).await,
            GET_CLUSTER_CATALOG => cluster::show_catalog(control, who, request).await,
            REPAIR_CLUSTER_CATALOG => cluster::repair_catalog(control, request).await,
            CALL_BROKER => cluster::answer_call(control, request).await,
            GET_TOPIC_CONFIG => admin::show_topic(control, request),
            GET_ALL_TOPIC_CONFIG => admin::list_topics(control, who, request),
            GET_SYSTEM_TOPIC_LIST_FROM_BROKER => admin::list_system_topics(control, who, request),
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => admin::update_group(control, request).await,
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => {
                admin::update_groups(control, request).await
            }
            DELETE_SUBSCRIPTIONGROUP => admin::delete_group(control, request).await,
            GET_SUBSCRIPTIONGROUP_CONFIG => admin::show_group(control, who, request).await,
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG => admin::list_groups(control, who, request),
            INVOKE_BROKER_TO_RESET_OFFSET => admin::reset_offsets(control, request).await,
            GET_BROKER_CONFIG => admin::show_config(control, request),
            UPDATE_BROKER_CONFIG => admin::change_config(control, asker.address, request).await,
            GET_SETTINGS => json(request, &control.settings.list()),
            GET_DAMAGE => json(request, &control.damage.list().await?),
            GIVE_UP_DAMAGE => admin::give_up_damage(control, request).await,
            DELETE_EXPIRED_COMMITLOG => {
                control.retention.delete_expired();
                Ok(success(request))
            }
            // Indexes go with their segments and topics, so none is ever left to clean.
            CLEAN_EXPIRED_CONSUMEQUEUE | CLEAN_UNUSED_TOPIC => Ok(success(request)),

            GET_TOPIC_STATS_INFO => stats::topic(control, request).await,
            GET_CONSUME_STATS => stats::consumption(control, who, request).await,
            GET_BROKER_CONSUME_STATS => stats::all_consumption(control, request).await,
            GET_ALL_CONSUMER_OFFSET => stats::all_offsets(control, request).await,
            QUERY_TOPIC_CONSUME_BY_WHO => stats::groups_of_topic(control, who, request).await,
            QUERY_TOPICS_BY_CONSUMER => stats::topics_of_group(control, who, request).await,
            QUERY_CONSUME_TIME_SPAN => stats::time_spans(control, request).await,
            QUERY_CONSUME_QUEUE => stats::index_entries(control, request).await,
            VIEW_BROKER_STATS_DATA => stats::traffic(control, request).await,
            GET_BROKER_RUNTIME_INFO => status::show(control, clients, request).await,
            GET_BROKER_HA_STATUS => legacy_status::replication(control, request).await,
            GET_VITALS => own_stats::broker(control, request).await,
            GET_TOPIC_FIGURES => own_stats::topics(control, who, request).await,
            GET_GROUP_FIGURES => own_stats::groups(control, clients, who, request).await,

            AUTH_CREATE_USER | AUTH_UPDATE_USER | AUTH_DELETE_USER | AUTH_CREATE_ACL
            | AUTH_UPDATE_ACL | AUTH_DELETE_ACL => {
                users::change(control, asker.client, request).await
            }
            AUTH_GET_USER | AUTH_LIST_USER | AUTH_GET_ACL | AUTH_LIST_ACL => {
                users::show(control, request)
            }
            VOUCH => users::vouch(control, request),
            SET_QUOTA => quotas::set(control, asker.client, request).await,
            DELETE_TENANT => quotas::delete_tenant(control, asker.client, request).await,
            GET_USAGE => quotas::show_usage(control, who, request),
            code => {
                let remark = format!("request type {code} not supported");
                Err(Rejection::new(response::REQUEST_CODE_NOT_SUPPORTED, remark))
            }
        }
    }
}

/// Whether the request shows messages or offsets, which a cut of a log's tail could take back.
fn shows_logs(code: i32) -> bool {
    matches!(
        code,
        QUERY_MESSAGE
            | VIEW_MESSAGE_BY_ID
            | QUERY_CONSUME_QUEUE
            | QUERY_CONSUME_TIME_SPAN
            | GET_TOPIC_STATS_INFO
            | GET_TOPIC_STORAGE
            | GET_CONSUME_STATS
            | GET_BROKER_CONSUME_STATS
            | GET_ALL_CONSUMER_OFFSET
    )
}

/// The bytes of the response, of which a request that gets none has none.
fn encode(answer: Answer, request: Head) -> Vec<u8> {
    let mut bytes = Vec::new();
    match answer.map(|response| response.to_bytes()) {
        _ if request.is_oneway() => {}
        Ok(response) if response.len() <= MAX_FRAME_BYTES => return response,
        Ok(response) => Rejection::system(format!(
            "the answer takes {} bytes, more than a client accepts; ask for less at a time",
            response.len()
        ))
        .write(&mut bytes, request),
        Err(_) if would_mistake_a_refusal(request) => {}
        Err(rejection) => rejection.write(&mut bytes, request),
    }
    bytes
}
