//! The configs of a group, all of which are for share groups.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidGroupId};
use ringmq_access::{Actions, Kind};
use ringmq_cluster::attributes;
use ringmq_cluster::share::ShareSettings;
use ringmq_control::Control;
use ringmq_records::{Excerpt, name};

use super::table::{Config, DEFAULT, Operation, Type};
use crate::control::Asker;
use crate::control::admin::refusal_of;
use crate::control::groups::{Changes, attributes_of, configure};
use crate::refusal::Refusal;

const SET_FOR_GROUP: i8 = 8;

pub(super) async fn describe(
    control: &Control,
    asker: &Asker,
    group: &str,
) -> Result<Vec<Config>, Refusal> {
    let stored = asker.stored(group);
    asker.demand(Actions::SUB | Actions::GET, Kind::Group, &stored)?;
    let own =
        attributes_of(control, &stored).await.map_err(|error| refusal_of(error, InvalidConfig))?;
    let config = |(name, default): (&'static str, &str)| {
        let value = own.iter().find(|it| it.0 == name).and_then(|it| it.1.clone());
        let source = if value.is_some() { SET_FOR_GROUP } else { DEFAULT };
        let kind = if default.parse::<u32>().is_ok() { Type::Int } else { Type::Text };
        Config {
            name,
            value: value.unwrap_or(default.into()),
            kind,
            source,
            is_read_only: false,
            help: "As in Kafka.",
        }
    };
    Ok(ShareSettings::ATTRIBUTES.map(config).into())
}

fn change_of(
    (name, operation): (&str, Operation<'_>),
) -> Result<(String, Option<String>), Refusal> {
    if !ShareSettings::has(name) {
        let (name, known) =
            (Excerpt::of(name), ShareSettings::ATTRIBUTES.map(|it| it.0).join(", "));
        return Err(Refusal::new(
            InvalidConfig,
            format!("ringmq has no group config {name}; leave it out. It has: {known}"),
        ));
    }
    match operation {
        Operation::Delete => Ok((name.into(), None)),
        Operation::Set(value) => match attributes::check_for_group(name, value) {
            Ok(()) => Ok((name.into(), Some(value.trim().into()))),
            Err(why) => Err(Refusal::new(InvalidConfig, why)),
        },
        _ => Err(Refusal::new(InvalidConfig, format!("{name} is no list; set it instead"))),
    }
}

/// `detail` is for the audit log.
pub(super) async fn alter(
    control: &Control,
    asker: &Asker,
    group: &str,
    (is_trial, detail): (bool, String),
    operations: Result<Vec<(&str, Operation<'_>)>, Refusal>,
) -> Result<(), Refusal> {
    let stored = asker.stored(group);
    asker.demand(Actions::CREATE | Actions::UPDATE, Kind::Group, &stored)?;
    name::check_group(group)
        .and(name::check_group(&stored))
        .map_err(|why| Refusal::new(InvalidGroupId, why))?;
    let changes = operations?.into_iter().map(change_of).collect::<Result<Changes, _>>()?;
    if is_trial {
        return Ok(());
    }
    let outcome = configure(control, &stored, &changes)
        .await
        .map_err(|error| refusal_of(error, InvalidConfig));
    asker.record_change(Kind::Group, &stored, &detail, outcome.as_ref().err());
    outcome
}
