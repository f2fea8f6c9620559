//! Which part of the control plane serves each request.

use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response;
use ringmq_remoting::{Command, body};

use super::guarding::Asker;
use super::{Answer, Control, success};
use crate::rejection::Rejection;

impl Control {
    pub(super) async fn serve(&self, asker: &Asker, command: &Command) -> Answer {
        let Asker { peer, address, ref who } = *asker;
        match command.head.code {
            HEART_BEAT => self.heartbeat(asker, command).await,
            UNREGISTER_CLIENT => self.unregister_client(peer, command),
            GET_CONSUMER_LIST_BY_GROUP => self.list_consumers(command),
            CHECK_CLIENT_CONFIG => self.check_subscription(command),
            GET_CONSUMER_CONNECTION_LIST => self.list_consumer_connections(who, command),
            GET_PRODUCER_CONNECTION_LIST => self.list_producer_connections(command),
            CONSUMER_SEND_MSG_BACK => self.send_back(who, command).await,
            RESEND_DEAD_LETTER => self.resend_dead_letter(who, command).await,
            GET_RESENT_LETTERS => self.list_resent_letters(command).await,
            GET_MESSAGE_PROGRESS => self.message_progress(command).await,
            COUNT_HELD_MESSAGES => self.count_held(command).await,
            FIND_HELD_MESSAGE => self.find_held(command).await,
            END_TRANSACTION => self.end_transaction(who, command).await,
            RECALL_MESSAGE => self.recall(command).await,
            BATCH_ACK_MESSAGE => self.acknowledge_batch(command).await,
            QUERY_ASSIGNMENT => self.assign(command).await,
            SET_MESSAGE_REQUEST_MODE => self.set_request_mode(command).await,
            GET_ALL_MESSAGE_REQUEST_MODE => self.list_request_modes(command),
            INVOKE_BROKER_TO_RESET_OFFSET => self.reset_offsets(command).await,
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => self.relay_reply(asker, command).await,
            DELETE_TOPIC_IN_BROKER => self.delete_topic(command).await,
            LOCK_BATCH_MQ => self.lock_queues(command).await,
            UNLOCK_BATCH_MQ => self.unlock_queues(command),
            UPDATE_AND_CREATE_TOPIC => self.update_topic(command).await,
            GET_TOPIC_CONFIG => self.show_topic(command),
            GET_ALL_TOPIC_CONFIG => self.list_topics(who, command),
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => self.update_group(command).await,
            GET_SUBSCRIPTIONGROUP_CONFIG => self.show_group(who, command).await,
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG => self.list_groups(who, command),
            GET_BROKER_RUNTIME_INFO => self.status(command).await,
            QUERY_MESSAGE => self.find_by_key(command).await,
            VIEW_MESSAGE_BY_ID => self.find_by_token(who, command).await,
            UPDATE_AND_CREATE_TOPIC_LIST => self.update_topics(command).await,
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => self.update_groups(command).await,
            DELETE_SUBSCRIPTIONGROUP => self.delete_group(command).await,
            GET_SYSTEM_TOPIC_LIST_FROM_BROKER => self.list_system_topics(who, command),
            GET_ALL_PRODUCER_INFO => self.list_producers(command),
            QUERY_SUBSCRIPTION_BY_CONSUMER => self.show_subscription(command),
            GET_CONSUMER_RUNNING_INFO | CONSUME_MESSAGE_DIRECTLY => self.relay(who, command).await,
            INVOKE_BROKER_TO_GET_CONSUMER_STATUS => self.ask_consumers_offsets(command).await,
            GET_TOPIC_STATS_INFO => self.topic_stats(command).await,
            GET_CONSUME_STATS => self.consume_stats(who, command).await,
            GET_BROKER_CONSUME_STATS => self.all_consume_stats(command).await,
            GET_ALL_CONSUMER_OFFSET => self.all_offsets(command).await,
            QUERY_TOPIC_CONSUME_BY_WHO => self.groups_of_topic(who, command).await,
            QUERY_TOPICS_BY_CONSUMER => self.topics_of_group(who, command).await,
            QUERY_CONSUME_TIME_SPAN => self.time_spans(command).await,
            QUERY_CONSUME_QUEUE => self.index_entries(command).await,
            VIEW_BROKER_STATS_DATA => self.traffic_stats(command).await,
            GET_BROKER_HA_STATUS => self.ha_status(command).await,
            GET_DAMAGE => Ok(success(command).with_body(body::encode(&self.damage().await?))),
            GIVE_UP_DAMAGE => self.give_up_damage(command).await,
            GET_VITALS => self.show_vitals(command).await,
            GET_TOPIC_FIGURES => self.show_topic_figures(who, command).await,
            GET_GROUP_FIGURES => self.show_group_figures(who, command).await,
            GET_BROKER_CONFIG => Ok(self.show_config(command)),
            GET_SETTINGS => Ok(success(command).with_body(body::encode(&self.settings.list()))),
            UPDATE_BROKER_CONFIG => self.change_config(address, command).await,
            AUTH_CREATE_USER | AUTH_UPDATE_USER | AUTH_DELETE_USER | AUTH_CREATE_ACL
            | AUTH_UPDATE_ACL | AUTH_DELETE_ACL => self.change_user(asker, command).await,
            AUTH_GET_USER | AUTH_LIST_USER | AUTH_GET_ACL | AUTH_LIST_ACL => {
                self.show_users(command)
            }
            SET_QUOTA => self.set_quota(asker, command).await,
            DELETE_TENANT => self.delete_tenant(asker, command).await,
            GET_USAGE => self.show_usage(who, command),
            VOUCH => self.vouch(command),
            DELETE_EXPIRED_COMMITLOG => {
                self.janitor.delete_expired();
                Ok(success(command))
            }
            // Indexes go with their segments and topics, so none is ever left to clean.
            CLEAN_EXPIRED_CONSUMEQUEUE | CLEAN_UNUSED_TOPIC => Ok(success(command)),
            code => {
                let remark = format!("request type {code} not supported");
                Err(Rejection::new(response::REQUEST_CODE_NOT_SUPPORTED, remark))
            }
        }
    }
}
