//! How a consumer's requests name a filter and a queue.

use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::{Error, ErrorKind, Filter, FilterKind, GroupQueue};
use ringmq_remoting::body::SubscriptionData;
use ringmq_remoting::code::response;

use crate::rejection::Rejection;

#[inline]
pub(crate) fn filter_kind(
    expression_type: Option<&str>,
    config: &BrokerConfig,
) -> Result<FilterKind, Error> {
    match expression_type {
        None | Some("" | "TAG") => Ok(FilterKind::Tags),
        Some("SQL92") if config.enable_property_filter => Ok(FilterKind::Sql),
        // RocketMQ's own answer when SQL92 is off, which clients report as it is.
        Some(other) => Err(ErrorKind::Other.because(format!(
            "The broker does not support consumer to filter message by {}; subscribe by tags, or \
             by SQL92 with enablePropertyFilter=true",
            other.escape_debug().take(64).collect::<String>()
        ))),
    }
}

pub(crate) fn filter_of(data: &SubscriptionData, config: &BrokerConfig) -> Result<Filter, Error> {
    Filter::parse(filter_kind(Some(&data.expression_type), config)?, &data.sub_string)
}

/// The group and the queue that an acknowledgement names.
pub(crate) fn queue_for_receipt(
    catalog: &Catalog,
    group: &str,
    topic: &str,
    queue_id: i32,
) -> Result<GroupQueue, Rejection> {
    let topic = catalog.require_topic_known_as(topic)?;
    let illegal = |error: Error| Rejection { code: response::MESSAGE_ILLEGAL, ..error.into() };
    let queue = topic.queue(queue_id, topic.queues.len()).map_err(illegal)?;
    Ok(GroupQueue { queue, group: catalog.require_group(group)?.id })
}
