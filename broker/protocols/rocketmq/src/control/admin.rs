//! Operators' requests about topics, groups, offsets and the broker's settings.

use std::net::SocketAddr;

use ringmq_access::{Actions, Identity, Kind};
use ringmq_cluster::damage::DamagedRange;
use ringmq_config::{parse_changes, print_changes};
use ringmq_control::catalog::is_built_in;
use ringmq_control::{Control, ResetTarget};
use ringmq_engine::Error;
use ringmq_remoting::Command;
use ringmq_remoting::body::{
    self, DataVersion, SubscriptionGroupConfig, SubscriptionGroupTable, TopicConfig,
    TopicConfigTable, TopicList,
};
use tracing::info;

use super::clients::offset_table;
use super::{Answer, json, named_topic, success};
use crate::rejection::Rejection;

pub(super) async fn update_topic(control: &Control, request: &Command) -> Answer {
    let change = |current: Option<&_>| {
        let current = current.cloned().map(TopicConfig::from);
        let asked = TopicConfig::from_header(&request.fields(), current.as_ref());
        let merged = asked.map_err(Error::invalid)?.merged(request, current.as_ref());
        Ok(merged.map_err(Error::invalid)?.into())
    };
    control.catalog.update_topic(request.required("topic")?, change).await?;
    Ok(success(request))
}

/// The topics before one that is refused are made.
pub(super) async fn update_topics(control: &Control, request: &Command) -> Answer {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct List {
        topic_config_list: Vec<TopicConfig>,
    }
    for mut topic in body::decode::<List>(&request.body)?.topic_config_list {
        // Here the names of attributes carry their signs.
        let change = |(name, value): (String, String)| match value.is_empty() {
            true => name,
            false if name.starts_with('+') => format!("{name}={value}"),
            false => format!("+{name}={value}"),
        };
        let changes = Vec::from_iter(std::mem::take(&mut topic.attributes).into_iter().map(change));
        update_topic(control, &topic.request_with(&changes.join(","))).await?;
    }
    Ok(success(request))
}

pub(super) async fn delete_topic(control: &Control, request: &Command) -> Answer {
    control.catalog.delete_topic(request.required("topic")?).await?;
    Ok(success(request))
}

pub(super) fn show_topic(control: &Control, request: &Command) -> Answer {
    json(request, &TopicConfig::from(named_topic(control, request)?.settings.clone()))
}

pub(super) fn list_topics(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let catalog = control.shared.catalog();
    let seen = catalog.topics().filter(|it| who.sees(Kind::Topic, it.name()));
    let topics = seen.map(|topic| topic.settings.clone().into());
    json(request, &TopicConfigTable::new(data_version(control, catalog.version), topics))
}

pub(super) fn list_system_topics(
    control: &Control,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let catalog = control.shared.catalog();
    let seen = catalog.topics().map(|it| it.name()).filter(|name| who.sees(Kind::Topic, name));
    let built_in = seen.filter(|name| is_built_in(name, &control.shared.config));
    json(
        request,
        &TopicList { topic_list: built_in.map(String::from).collect(), broker_addr: None },
    )
}

pub(super) async fn update_group(control: &Control, request: &Command) -> Answer {
    let asked = SubscriptionGroupConfig::decode(&request.body)?;
    let name = asked.group_name.clone();
    let change = |current: Option<&_>| {
        let current = current.cloned().map(SubscriptionGroupConfig::from);
        Ok(asked.merged(request, current.as_ref()).map_err(Error::invalid)?.into())
    };
    control.catalog.update_group(&name, change).await?;
    Ok(success(request))
}

pub(super) async fn update_groups(control: &Control, request: &Command) -> Answer {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct List {
        group_config_list: Vec<SubscriptionGroupConfig>,
    }
    for group in body::decode::<List>(&request.body)?.group_config_list {
        update_group(control, &Command::new(request.head).with_body(body::encode(&group))).await?;
    }
    Ok(success(request))
}

/// As in RocketMQ, the caller deletes the group's retry and dead-letter topics.
pub(super) async fn delete_group(control: &Control, request: &Command) -> Answer {
    let name = request.required("groupName")?;
    control.front_ends.check_idle(name).await?;
    // The second is the field's name in 4.9.
    match request.optional("cleanOffset")?.or(request.optional("removeOffset")?) {
        Some(true) => control.catalog.delete_group_with_offsets(name).await?,
        _ => control.catalog.delete_group(name).await?,
    }
    Ok(success(request))
}

/// As in RocketMQ, asking about a group creates it if groups are created on first use.
pub(super) async fn show_group(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let name = request.required("group")?;
    let group = match who.may(Actions::SUB | Actions::CREATE, Kind::Group, name) {
        true => control.catalog.ensure_group(name).await?,
        false => control.shared.catalog().require_group(name)?.clone(),
    };
    json(request, &SubscriptionGroupConfig::from(group.settings.clone()))
}

pub(super) fn list_groups(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let catalog = control.shared.catalog();
    let seen = catalog.groups().filter(|it| who.sees(Kind::Group, it.name()));
    let table = SubscriptionGroupTable {
        data_version: data_version(control, catalog.version),
        subscription_group_table: seen
            .map(|it| (it.name().into(), it.settings.clone().into()))
            .collect(),
    };
    json(request, &table)
}

fn data_version(control: &Control, counter: i64) -> DataVersion {
    DataVersion { counter, state_version: 0, timestamp: control.shared.started.unix_millis }
}

pub(super) async fn reset_offsets(control: &Control, request: &Command) -> Answer {
    let (topic, group) = (request.required("topic")?, request.required("group")?);
    let (catalog, unix_millis) = (control.shared.catalog(), request.required("timestamp")?);
    let (topic, group) = (catalog.require_topic(topic)?, catalog.require_group(group)?);
    let offset = request.optional::<i64>("offset")?.filter(|&offset| offset != -1);
    let queue = request.optional::<i32>("queueId")?.filter(|&number| number >= 0);
    let target = ResetTarget { queue, offset: queue.and(offset), unix_millis };
    let reset = control.offsets.reset(topic, group, target).await?;
    Ok(success(request).with_body(offset_table(&control.shared, &reset)))
}

pub(super) async fn give_up_damage(control: &Control, request: &Command) -> Answer {
    control.damage.give_up(&body::decode::<Vec<DamagedRange>>(&request.body)?).await?;
    Ok(success(request))
}

pub(super) fn show_config(control: &Control, request: &Command) -> Answer {
    let mut values = control.shared.live().values();
    // Tools tell a master by this, also under a controller.
    let broker_id = control.shared.report.borrow().broker_id;
    values.extend(broker_id.map(|id| ("brokerId".into(), id.to_string())));
    let version = String::from_utf8_lossy(&body::encode(&data_version(control, 0))).into_owned();
    Ok(success(request).with("version", version).with_body(print_changes(&values)))
}

/// The answer has each of the changed keys as it then stands.
pub(super) async fn change_config(
    control: &Control,
    from: SocketAddr,
    request: &Command,
) -> Answer {
    let changes = parse_changes(&request.body).map_err(Rejection::invalid)?;
    if changes.is_empty() {
        return Err(Rejection::invalid("the change names no key; send lines of key=value"));
    }
    control.settings.change(&changes).await?;
    info!("{from} has changed {}", Vec::from_iter(changes.keys().cloned()).join(", "));
    control.apply_settings().await;
    let mut settings = control.settings.list();
    settings.retain(|setting| changes.contains_key(&setting.key));
    let outcomes = settings.iter().map(|setting| match setting.after_restart {
        Some(_) => format!("{} needs a restart", setting.key),
        None => format!("{} is applied", setting.key),
    });
    Ok(json(request, &settings)?.with_remark(Vec::from_iter(outcomes).join("; ")))
}
