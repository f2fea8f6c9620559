//! What the audit log records of a request.

use std::net::SocketAddr;

use ringmq_access::Event;
use ringmq_access::info::UserInfo;

use crate::code::request::{self, *};
use crate::{Frame, body};

/// The header fields that are recorded. Any other might hold a message's properties or a secret.
const FIELDS: &str = "topic b consumerGroup group groupName queueId offset timestamp readQueueNums \
    writeQueueNums perm attributes cleanOffset username subject resource policyType tenant create \
    force to brokerName brokerAddr clusterName namespace key ofBroker";

/// Whether the audit log records this request even when it is allowed.
pub fn is_change(code: i32) -> bool {
    matches!(
        code,
        UPDATE_AND_CREATE_TOPIC
            | UPDATE_AND_CREATE_TOPIC_LIST
            | DELETE_TOPIC_IN_BROKER
            | DELETE_TOPIC_IN_CLUSTER
            | PURGE_TOPIC
            | REPAIR_CLUSTER_CATALOG
            | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP
            | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST
            | DELETE_SUBSCRIPTIONGROUP
            | SET_MESSAGE_REQUEST_MODE
            | INVOKE_BROKER_TO_RESET_OFFSET
            | CONSUME_MESSAGE_DIRECTLY
            | RESEND_DEAD_LETTER
            | UPDATE_BROKER_CONFIG
            | DELETE_EXPIRED_COMMITLOG
            | PROMOTE
            | HAND_OVER
            | GIVE_UP_DAMAGE
            | AUTH_CREATE_USER
            | AUTH_UPDATE_USER
            | AUTH_DELETE_USER
            | AUTH_CREATE_ACL
            | AUTH_UPDATE_ACL
            | AUTH_DELETE_ACL
            | SET_QUOTA
            | DELETE_TENANT
    )
}

pub fn audit_event(frame: &Frame<'_>, address: SocketAddr) -> Event {
    let code = frame.head.code;
    let field = |name| Some((if name == "b" { "topic" } else { name }, frame.fields.get(name)?));
    let len = frame.body.len().min(4 * Event::MAX_DETAIL_CHARS);
    let body = String::from_utf8_lossy(&frame.body[..len]);
    let detail = match code {
        AUTH_CREATE_USER | AUTH_UPDATE_USER => {
            let mut user: UserInfo = body::decode(body.as_bytes()).unwrap_or_default();
            user.password = user.password.map(|_| "(hidden)".into());
            serde_json::to_string(&user).unwrap_or_default()
        }
        UPDATE_BROKER_CONFIG => {
            let mut changes = ringmq_config::parse_changes(frame.body).unwrap_or_default();
            changes.retain(|key, _| ringmq_config::BrokerConfig::check_remote_key(key).is_ok());
            ringmq_config::print_changes(&changes)
        }
        code if is_change(code) || code == INSTRUCT_CONTROLLER => body.into(),
        _ => String::new(),
    };
    let name = request::name(code).map_or_else(|| code.to_string(), String::from);
    Event::named(&name, Some(address)).with(FIELDS.split(' ').filter_map(field), &detail)
}
