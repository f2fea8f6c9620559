//! Answers each request from the tables.

use std::time::{Duration, Instant};

use ringmq_records::{Excerpt, name, record};
use ringmq_remoting::body::{self, *};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::*;
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_remoting::{Command, FieldError};
use tracing::info;

use crate::kv::KvError;
use crate::lock;
use crate::routes::{ConnectionId, Registration, RouteError};
use crate::state::State;

/// The namespace whose keys are topics, and whose values fix the order of their queues.
const ORDER_TOPICS: &str = "ORDER_TOPIC_CONFIG";
/// Version 4.9.4, from which clients are sent standard JSON.
const STANDARD_JSON_VERSION: i32 = 401;
/// Leaves room in a frame for any header that goes with a body.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - (16 << 10);

/// The bits of a topic's system flag.
const UNIT: i32 = 1;
const HAS_UNIT_SUBSCRIBER: i32 = 2;

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("a name server does not support the request code {0}")]
    Unsupported(i32),
    /// Starts with RocketMQ's words, which applications look for.
    #[error(
        "No topic route info in name server for the topic: {0}; create it, or check that its broker is running"
    )]
    NoRoute(String),
    #[error(
        "No topic route info in name server for the topic: {0}; RocketMQ's clients know such a topic as {1}"
    )]
    NeedsAlias(String, String),
    #[error("no setting of a name server can be changed remotely; edit its file, and restart it")]
    NoRemoteChanges,
    #[error("no such setting is stored")]
    NoSetting,
    #[error("the body does not match bodyCrc32")]
    Checksum,
    #[error("the answer takes {0} bytes, more than a frame holds; ask for one cluster at a time")]
    AnswerTooLarge(usize),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Route(#[from] RouteError),
    #[error(transparent)]
    Kv(#[from] KvError),
}

impl RequestError {
    fn code(&self) -> i32 {
        match self {
            Self::Unsupported(_) => REQUEST_CODE_NOT_SUPPORTED,
            Self::NoRoute(_) | Self::NeedsAlias(..) => TOPIC_NOT_EXIST,
            Self::NoSetting => QUERY_NOT_FOUND,
            Self::NoRemoteChanges => NO_PERMISSION,
            _ => SYSTEM_ERROR,
        }
    }
}

type Answer = Result<Command, RequestError>;

/// With a `tenant`, a list has only the topics of that namespace.
pub(crate) async fn answer(
    state: &State,
    connection: ConnectionId,
    request: Command,
    tenant: Option<&str>,
) -> Command {
    let answer = match request.head.code {
        GET_ROUTEINFO_BY_TOPIC => route(state, &request),
        REGISTER_BROKER => register(state, connection, &request),
        PUT_KV_CONFIG | DELETE_KV_CONFIG | GET_KV_CONFIG | GET_KVLIST_BY_NAMESPACE => {
            setting(state, &request).await
        }
        _ => other(state, &request, tenant),
    };
    answer
        .and_then(|answer| match answer.body.len() {
            ..=MAX_BODY_BYTES => Ok(answer),
            len => Err(RequestError::AnswerTooLarge(len)),
        })
        .unwrap_or_else(|refusal| request.response(refusal.code()).with_remark(refusal))
}

fn route(state: &State, request: &Command) -> Answer {
    let topic: &str = request.required("topic")?;
    let route = lock(&state.routes).route(topic);
    let mut route = route.ok_or_else(|| {
        let shown = topic.escape_debug().take(512).collect();
        match name::has_alias(topic) && name::check_topic(topic).is_ok() {
            true => RequestError::NeedsAlias(shown, name::alias(topic).into()),
            false => RequestError::NoRoute(shown),
        }
    })?;
    if state.config.order_message_enable {
        route.order_topic_conf = state.kv.get(ORDER_TOPICS, topic);
    }
    let standard = request.head.version >= STANDARD_JSON_VERSION
        || request.optional("acceptStandardJsonOnly")? == Some(true);
    let body = if standard { body::encode(&route) } else { encode_with_bare_keys(&route) };
    Ok(request.response(SUCCESS).with_body(body))
}

fn register(state: &State, connection: ConnectionId, request: &Command) -> Answer {
    let checksum: u32 = request.optional("bodyCrc32")?.unwrap_or(0);
    if checksum != 0 && checksum != record::body_crc(&request.body) {
        return Err(RequestError::Checksum);
    }
    let timeout = request.optional("heartbeatTimeoutMillis")?.map(Duration::from_millis);
    let broker = Registration {
        cluster: request.required("clusterName")?,
        name: request.required("brokerName")?,
        id: request.required("brokerId")?,
        address: request.required("brokerAddr")?,
        ha_address: request.get("haServerAddr").unwrap_or_default(),
        acts_as_master: request.optional("enableActingMaster")?,
        store_id: request.optional("storeId")?,
        timeout: timeout.unwrap_or(state.config.broker_channel_expired_time),
        connection,
        table: RegisterBrokerBody::decode(&request.body)?.topics,
    };
    let (name, is_slave) = (broker.name, broker.id != MASTER_ID);
    let mut routes = lock(&state.routes);
    routes.register(Instant::now(), broker)?;

    let mut answer = request.response(SUCCESS);
    if is_slave && let Some(master) = routes.master(name) {
        answer =
            answer.with("masterAddr", &master.address).with("haServerAddr", &master.ha_address);
    }
    Ok(match state.kv.list(ORDER_TOPICS) {
        Some(order_topics) => answer.with_body(body::encode(&order_topics)),
        None => answer,
    })
}

async fn setting(state: &State, request: &Command) -> Answer {
    let ok = request.response(SUCCESS);
    let namespace = request.required("namespace")?;
    let key = || request.required("key");
    match request.head.code {
        GET_KVLIST_BY_NAMESPACE => {
            Ok(ok
                .with_body(body::encode(&state.kv.list(namespace).ok_or(RequestError::NoSetting)?)))
        }
        GET_KV_CONFIG => {
            Ok(ok.with("value", state.kv.get(namespace, key()?).ok_or(RequestError::NoSetting)?))
        }
        code => {
            let value = if code == PUT_KV_CONFIG { Some(request.required("value")?) } else { None };
            state.kv.set(namespace, key()?, value).await?;
            Ok(ok)
        }
    }
}

fn other(state: &State, request: &Command, tenant: Option<&str>) -> Answer {
    let ok = request.response(SUCCESS);
    let text = |name| request.required::<&str>(name);
    let list = |mut topics: TopicList| {
        topics.topic_list.retain(|topic| tenant.is_none() || name::namespace(topic) == tenant);
        request.response(SUCCESS).with_body(body::encode(&topics))
    };
    let mut routes = lock(&state.routes);
    Ok(match request.head.code {
        UNREGISTER_BROKER => {
            routes.unregister(text("brokerName")?, text("brokerAddr")?);
            ok
        }
        BROKER_HEARTBEAT => {
            routes.heard_from(Instant::now(), text("brokerName")?, text("brokerAddr")?);
            ok
        }
        QUERY_DATA_VERSION => {
            let theirs: DataVersion = body::decode(&request.body)?;
            let ours = routes.heard_from(Instant::now(), text("brokerName")?, text("brokerAddr")?);
            let body = ours.as_ref().map(body::encode).unwrap_or_default();
            ok.with("changed", ours != Some(theirs)).with_body(body)
        }
        GET_BROKER_CLUSTER_INFO => ok.with_body(encode_with_bare_keys(&routes.cluster_info())),
        GET_BROKER_MEMBER_GROUP => {
            let (cluster, name) = (text("clusterName")?, text("brokerName")?);
            let broker_addrs =
                routes.broker(name).map(|broker| broker.broker_addrs).unwrap_or_default();
            let broker_member_group =
                BrokerData { broker_addrs, broker_name: name.into(), cluster: cluster.into() };
            ok.with_body(encode_with_bare_keys(&BrokerMemberGroup { broker_member_group }))
        }
        REGISTER_TOPIC_IN_NAMESRV => {
            let route: TopicRouteData = body::decode(&request.body)?;
            routes.register_topic(text("topic")?, &route.queue_datas)?;
            ok
        }
        DELETE_TOPIC_IN_NAMESRV => {
            let (topic, cluster) = (text("topic")?, request.optional("clusterName")?);
            for topic in [topic, &name::alias(topic)] {
                match request.optional("ofBroker")? {
                    Some(broker) => routes.delete_topic_of(topic, broker),
                    None => routes.delete_topic(topic, cluster),
                }
            }
            ok
        }
        code @ (WIPE_WRITE_PERM_OF_BROKER | ADD_WRITE_PERM_OF_BROKER) => {
            let (name, writable) = (text("brokerName")?, code == ADD_WRITE_PERM_OF_BROKER);
            let topics = routes.set_writable(name, writable);
            let state = if writable { "writable" } else { "read-only" };
            info!(
                "the {topics} topics of broker {} are now {state}, by request",
                Excerpt::of(name)
            );
            ok.with(if writable { "addTopicCount" } else { "wipeTopicCount" }, topics)
        }
        GET_NAMESRV_CONFIG => ok.with_body(state.config.print(false)),
        UPDATE_NAMESRV_CONFIG => return Err(RequestError::NoRemoteChanges),
        GET_ALL_TOPIC_LIST_FROM_NAMESERVER => list(routes.topics_by_flag(|_| true)),
        GET_TOPICS_BY_CLUSTER => list(routes.topics_of_cluster(text("cluster")?)),
        GET_SYSTEM_TOPIC_LIST_FROM_NS => list(routes.system_topics()),
        GET_UNIT_TOPIC_LIST => list(routes.topics_by_flag(|flag| flag & UNIT != 0)),
        GET_HAS_UNIT_SUB_TOPIC_LIST => {
            list(routes.topics_by_flag(|flag| flag & HAS_UNIT_SUBSCRIBER != 0))
        }
        GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => list(
            routes
                .topics_by_flag(|flag| flag & (UNIT | HAS_UNIT_SUBSCRIBER) == HAS_UNIT_SUBSCRIBER),
        ),
        code => return Err(RequestError::Unsupported(code)),
    })
}
