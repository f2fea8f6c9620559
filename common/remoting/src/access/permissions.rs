//! The permission that each of a broker's requests needs. One that is not here is denied.
//!
//! Some requests name a message by its offset. Its topic is checked once it has been found.

use ringmq_access::Kind::{Cluster, Group, Topic};
use ringmq_access::{Actions as A, AuthError, Identity, Rules};
use ringmq_records::name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Frame;
use crate::body::{
    self, AssignmentRequest, HeartbeatData, LockRequest, SetRequestMode, SubscriptionGroupConfig,
    TopicConfig,
};
use crate::code::request::*;
use crate::pop::BatchAcks;
use crate::send::SendRequest;

/// What a name server may do for whoever signed a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voucher {
    /// `None` from a broker without access control.
    pub user: Option<String>,
    pub tenant: Option<String>,
    pub may_update_cluster: bool,
    pub may_see_cluster: bool,
    /// About the topic that the request names.
    pub may_delete_topic: bool,
}

/// The bodies of the requests that create several at once.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lists {
    topic_config_list: Vec<TopicConfig>,
    group_config_list: Vec<SubscriptionGroupConfig>,
}

/// Whether this request names its topics and groups in its body.
#[inline]
pub fn is_decided_by_body(code: i32) -> bool {
    matches!(
        code,
        HEART_BEAT
            | LOCK_BATCH_MQ
            | UNLOCK_BATCH_MQ
            | BATCH_ACK_MESSAGE
            | QUERY_ASSIGNMENT
            | SET_MESSAGE_REQUEST_MODE
            | UPDATE_AND_CREATE_TOPIC_LIST
            | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP
            | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST
    )
}

/// Gives the name of the topic that has an alias, if there is one.
pub type Aliases<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

fn real_name<'n, 'a: 'n>(aliases: Aliases<'a>, name: &'n str) -> &'n str {
    aliases(name).unwrap_or(name)
}

pub fn authorize(
    who: &Identity<'_>,
    rules: &Rules,
    frame: &Frame<'_>,
    aliases: Aliases<'_>,
) -> Result<(), AuthError> {
    if who.is_admin() {
        // Whatever is not declared is also not served.
        return Ok(());
    }
    let field = |name| frame.fields.get(name).unwrap_or_default();
    let named = || real_name(aliases, field("topic"));
    let topic = |actions| who.demand(actions, Topic, named());
    let group = |actions, key| who.demand(actions, Group, field(key));
    let see_topic = || who.demand_sight(Topic, named());
    let see_group = |key| who.demand_sight(Group, field(key));
    let reader = |actions| demand_reading(who, actions, field("consumerGroup"), named());
    match frame.head.code {
        SEND_MESSAGE
        | SEND_MESSAGE_V2
        | SEND_BATCH_MESSAGE
        | SEND_REPLY_MESSAGE
        | SEND_REPLY_MESSAGE_V2 => match SendRequest::topic_of(frame).unwrap_or_default() {
            topic if rules.is_common_topic(topic) => Ok(()),
            topic => who.demand(A::PUB, Topic, real_name(aliases, topic)),
        },
        RECALL_MESSAGE => topic(A::PUB),

        PULL_MESSAGE | LITE_PULL_MESSAGE => reader(A::SUB),
        QUERY_CONSUMER_OFFSET => reader(A::SUB | A::GET),
        UPDATE_CONSUMER_OFFSET => reader(A::SUB | A::UPDATE),
        POP_MESSAGE | ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => {
            demand_consuming(who, field("consumerGroup"), named())
        }
        CONSUMER_SEND_MSG_BACK => group(A::SUB, "group"),
        RESEND_DEAD_LETTER => group(A::SUB | A::UPDATE, "group"),
        CONSUME_MESSAGE_DIRECTLY => group(A::SUB | A::UPDATE, "consumerGroup"),
        QUERY_MESSAGE | FIND_HELD_MESSAGE => topic(A::SUB | A::GET),
        GET_RESENT_LETTERS => {
            let dlq = name::dlq_topic(field("group"));
            demand_reading(who, A::SUB | A::GET, name::RESEND_GROUP, &dlq)
        }

        COUNT_HELD_MESSAGES if frame.fields.get("topic").is_none() => {
            who.demand(A::GET, Cluster, rules.cluster())
        }
        SEARCH_OFFSET_BY_TIMESTAMP
        | GET_MAX_OFFSET
        | GET_MIN_OFFSET
        | GET_EARLIEST_MSG_STORETIME
        | GET_TOPIC_CONFIG
        | GET_TOPIC_STATS_INFO
        | GET_TOPIC_STORAGE
        | COUNT_HELD_MESSAGES
        | QUERY_TOPIC_CONSUME_BY_WHO
        | QUERY_CONSUME_QUEUE => see_topic(),
        GET_CONSUMER_LIST_BY_GROUP | GET_CONSUMER_CONNECTION_LIST | GET_CONSUME_STATS => {
            see_group("consumerGroup")
        }
        GET_SUBSCRIPTIONGROUP_CONFIG | QUERY_TOPICS_BY_CONSUMER => see_group("group"),
        QUERY_CONSUME_TIME_SPAN
        | GET_MESSAGE_PROGRESS
        | QUERY_SUBSCRIPTION_BY_CONSUMER
        | INVOKE_BROKER_TO_GET_CONSUMER_STATUS => see_group("group").and_then(|()| see_topic()),
        GET_CONSUMER_RUNNING_INFO => group(A::GET, "consumerGroup"),

        UPDATE_AND_CREATE_TOPIC => topic(A::CREATE),
        DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_CLUSTER | PURGE_TOPIC => topic(A::DELETE),
        DELETE_SUBSCRIPTIONGROUP => group(A::DELETE, "groupName"),
        INVOKE_BROKER_TO_RESET_OFFSET => group(A::UPDATE, "group").and_then(|()| see_topic()),

        code if is_decided_by_body(code) => authorize_body(who, frame, aliases),

        // These touch nothing but the caller's own connection.
        UNREGISTER_CLIENT | CHECK_CLIENT_CONFIG => Ok(()),
        // The topic is that of the message.
        VIEW_MESSAGE_BY_ID | END_TRANSACTION => Ok(()),
        // The answer has only what the caller sees.
        GET_ALL_TOPIC_CONFIG
        | GET_ALL_SUBSCRIPTIONGROUP_CONFIG
        | GET_SYSTEM_TOPIC_LIST_FROM_BROKER
        | GET_TOPIC_FIGURES
        | GET_GROUP_FIGURES
        | GET_CLUSTER_CATALOG
        | GET_USAGE => Ok(()),

        GET_BROKER_CONFIG
        | GET_BROKER_RUNTIME_INFO
        | GET_ALL_CONSUMER_OFFSET
        | GET_ALL_MESSAGE_REQUEST_MODE
        | GET_PRODUCER_CONNECTION_LIST
        | GET_ALL_PRODUCER_INFO
        | VIEW_BROKER_STATS_DATA
        | GET_BROKER_CONSUME_STATS
        | GET_BROKER_HA_STATUS
        | GET_REPLICA_REPORT
        | GET_VITALS
        | GET_DAMAGE
        | GET_SETTINGS
        | AUTH_GET_USER
        | AUTH_LIST_USER
        | AUTH_GET_ACL
        | AUTH_LIST_ACL => who.demand(A::GET, Cluster, rules.cluster()),
        UPDATE_BROKER_CONFIG
        | DELETE_EXPIRED_COMMITLOG
        | CLEAN_EXPIRED_CONSUMEQUEUE
        | CLEAN_UNUSED_TOPIC
        | PROMOTE
        | GIVE_UP_DAMAGE
        | REPAIR_CLUSTER_CATALOG
        | HAND_OVER => who.demand(A::UPDATE, Cluster, rules.cluster()),
        // Whoever may do these can give itself any right.
        AUTH_CREATE_USER | AUTH_UPDATE_USER | AUTH_DELETE_USER | AUTH_CREATE_ACL
        | AUTH_UPDATE_ACL | AUTH_DELETE_ACL | SET_QUOTA | DELETE_TENANT | CALL_BROKER | VOUCH => {
            Err(who.forbidden("is no admin of the cluster, which this takes"))
        }
        code => Err(who.forbidden(format!("has no permission for the request type {code}"))),
    }
}

/// What a name server may do for the signer of `frame`.
pub fn voucher(
    who: &Identity<'_>,
    rules: &Rules,
    frame: &Frame<'_>,
    aliases: Aliases<'_>,
) -> Voucher {
    let topic = real_name(aliases, frame.fields.get("topic").unwrap_or_default());
    let may = |actions| rules.is_on() && who.may(actions, Cluster, rules.cluster());
    Voucher {
        user: rules.is_on().then(|| who.name().into()),
        tenant: who.tenant().map(String::from),
        may_update_cluster: may(A::UPDATE),
        may_see_cluster: may(A::GET),
        may_delete_topic: who.may(A::DELETE, Topic, topic),
    }
}

fn demand_consuming(who: &Identity<'_>, group: &str, topic: &str) -> Result<(), AuthError> {
    who.demand(A::SUB, Group, group)?;
    who.demand(A::SUB, Topic, topic)
}

/// Tools read as groups that all share, for which the right to the topic is enough.
fn demand_reading(
    who: &Identity<'_>,
    actions: A,
    group: &str,
    topic: &str,
) -> Result<(), AuthError> {
    match (group, topic.strip_prefix(name::DLQ_PREFIX)) {
        // Its offset there says which of that group's dead letters have been resent.
        (name::RESEND_GROUP, Some(owner)) => who.demand(actions, Group, owner)?,
        (name::TOOLS_GROUP | name::RESEND_GROUP, _) => {}
        _ => who.demand(actions, Group, group)?,
    }
    who.demand(actions, Topic, topic)
}

fn authorize_body(
    who: &Identity<'_>,
    frame: &Frame<'_>,
    aliases: Aliases<'_>,
) -> Result<(), AuthError> {
    match frame.head.code {
        HEART_BEAT => {
            for consumer in decode::<HeartbeatData>(who, frame)?.consumer_data_set {
                who.demand(A::SUB, Group, &consumer.group_name)?;
                // The broker drops a subscription that no topic can match.
                let topics = consumer.subscription_data_set.iter().map(|it| &it.topic);
                let mut topics = topics.filter(|it| name::check_topic(it).is_ok());
                topics
                    .try_for_each(|topic| who.demand(A::SUB, Topic, real_name(aliases, topic)))?;
            }
            Ok(())
        }
        LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => {
            let LockRequest { consumer_group, mq_set, .. } = decode(who, frame)?;
            who.demand(A::SUB, Group, &consumer_group)?;
            mq_set
                .iter()
                .try_for_each(|queue| who.demand(A::SUB, Topic, real_name(aliases, &queue.topic)))
        }
        BATCH_ACK_MESSAGE => (decode::<BatchAcks>(who, frame)?.acks.iter()).try_for_each(|ack| {
            demand_consuming(who, &ack.consumer_group, real_name(aliases, &ack.topic()))
        }),
        QUERY_ASSIGNMENT => {
            let AssignmentRequest { consumer_group, topic, .. } = decode(who, frame)?;
            demand_consuming(who, &consumer_group, real_name(aliases, &topic))
        }
        SET_MESSAGE_REQUEST_MODE => {
            let SetRequestMode { consumer_group, topic, .. } = decode(who, frame)?;
            who.demand(A::SUB | A::UPDATE, Group, &consumer_group)?;
            who.demand_sight(Topic, real_name(aliases, &topic))
        }
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => {
            let group =
                SubscriptionGroupConfig::decode(frame.body).map_err(|it| unreadable(who, it))?;
            who.demand(A::CREATE, Group, &group.group_name)
        }
        _ => {
            let Lists { topic_config_list: topics, group_config_list: groups } =
                decode(who, frame)?;
            topics.iter().try_for_each(|it| who.demand(A::CREATE, Topic, &it.topic_name))?;
            groups.iter().try_for_each(|it| who.demand(A::CREATE, Group, &it.group_name))
        }
    }
}

fn decode<T: DeserializeOwned>(who: &Identity<'_>, frame: &Frame<'_>) -> Result<T, AuthError> {
    body::decode(frame.body).map_err(|error| unreadable(who, error))
}

fn unreadable(who: &Identity<'_>, error: body::BodyError) -> AuthError {
    who.forbidden(format!("has sent a request whose resources cannot be told: {error}"))
}
