//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.
//!
//! What is reported is what the broker does. A change is either honoured or refused.

mod group;
mod table;

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use ringmq_access::{Actions, Kind};
use ringmq_cluster::share::ShareSettings;
use ringmq_control::Control;
use ringmq_control::cluster::AttributeChanges;
pub(super) use table::TopicConfigs;
use table::{Config, Operation};

use super::{
    check_name, code_and_text, distinct, find_topic, refusal_of, rights, text, unknown_topic,
};
use crate::control::Asker;
use crate::refusal::Refusal;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

fn other_resource() -> Refusal {
    Refusal::new(
        InvalidRequest,
        "only topics, brokers and groups have configs, and a group's are changed incrementally",
    )
}

/// For the audit log. A name that is not known might be that of a secret.
pub(super) fn listed<'a>(configs: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let show = |(name, value): (&str, Option<&str>)| match value
        .filter(|_| table::is_settable(name) || ShareSettings::has(name))
    {
        Some(value) => format!("{name}={value}"),
        None => name.into(),
    };
    Vec::from_iter(configs.map(show)).join(" ")
}

async fn configs_of(
    control: &Control,
    asker: &Asker,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Config>, Refusal> {
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC => {
            let stored = asker.stored(name);
            rights::demand_sight(asker, &stored)?;
            check_name(name, &stored)?;
            Ok(TopicConfigs::of(control, &*find_topic(control, &stored).await?).all())
        }
        BROKER => {
            rights::demand_on_cluster(control, asker, Actions::GET)?;
            let own = control.shared.cluster.load().members.own_node.unwrap_or(-1);
            match name {
                // The defaults that have been set for all brokers.
                "" => Ok(Vec::new()),
                _ if name.parse() == Ok(own) => Ok(table::of_broker(control, own)),
                _ => Err(Refusal::new(
                    InvalidRequest,
                    format!("this is the broker {own}; ask that broker itself"),
                )),
            }
        }
        GROUP => group::describe(control, asker, name).await,
        _ => Err(other_resource()),
    }
}

pub(in crate::control) async fn describe(
    control: &Control,
    asker: &Asker,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let describe = |config: Config| {
        let (name, value) = (text(config.name), Some(text(config.value)));
        let synonym =
            DescribeConfigsSynonym::default().with_name(name.clone()).with_value(value.clone());
        DescribeConfigsResourceResult::default()
            .with_name(name)
            .with_value(value)
            .with_read_only(config.is_read_only)
            .with_config_source(config.source)
            .with_config_type(config.kind as i8)
            .with_synonyms(Vec::from_iter(
                request.include_synonyms.then(|| synonym.with_source(config.source)),
            ))
            .with_documentation(request.include_documentation.then(|| text(config.help)))
    };
    let mut results = Vec::new();
    for (resource, _) in
        distinct(request.resources, |it| (it.resource_type, it.resource_name.clone()))
    {
        let outcome = configs_of(control, asker, &resource).await;
        let (code, message) = code_and_text(&outcome);
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_asked =
            |config: &Config| keys.is_empty() || keys.iter().any(|key| key == config.name);
        results.push(
            DescribeConfigsResult::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(
                    outcome.into_iter().flatten().filter(is_asked).map(describe).collect(),
                ),
        );
    }
    DescribeConfigsResponse::default().with_results(results)
}

/// Makes the changes that `plan` finds for a topic's configs. `detail` is for the audit log.
async fn change(
    control: &Control,
    asker: &Asker,
    (kind, name): (i8, &str),
    (is_trial, detail): (bool, String),
    plan: impl FnOnce(TopicConfigs) -> Result<AttributeChanges, Refusal>,
) -> Result<(), Refusal> {
    if kind == BROKER {
        rights::demand_on_cluster(control, asker, Actions::UPDATE)?;
        let why = "a broker's settings have names of ringmq's own; use `ringmq config set`";
        return Err(Refusal::new(InvalidConfig, why));
    } else if kind != TOPIC {
        return Err(other_resource());
    }
    let stored = asker.stored(name);
    asker.demand(Actions::CREATE, Kind::Topic, &stored)?;
    let outcome = async {
        let topic = find_topic(control, &stored).await?;
        let changes = plan(TopicConfigs::of(control, &topic))?;
        let changed = control.cluster.configure_topic(&stored, &topic.map, changes, is_trial).await;
        let exists = changed.map_err(|error| refusal_of(error, InvalidConfig))?;
        if exists { Ok(()) } else { Err(unknown_topic(&stored)) }
    };
    let outcome = outcome.await;
    if !is_trial {
        asker.record_change(Kind::Topic, &stored, &detail, outcome.as_ref().err());
    }
    outcome
}

/// Each config of Kafka's own that the request leaves out goes back to its default.
pub(in crate::control) async fn replace(
    control: &Control,
    asker: &Asker,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let mut results = Vec::new();
    for (resource, is_single) in
        distinct(request.resources, |it| (it.resource_type, it.resource_name.clone()))
    {
        let set = || resource.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
        let (target, how) = (
            (resource.resource_type, &*resource.resource_name),
            (request.validate_only, listed(set())),
        );
        let outcome = match is_single {
            Ok(()) => {
                change(control, asker, target, how, |configs| configs.plan_replacement(set())).await
            }
            repeated => repeated,
        };
        let (code, message) = code_and_text(&outcome);
        results.push(
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    AlterConfigsResponse::default().with_responses(results)
}

pub(in crate::control) async fn alter(
    control: &Control,
    asker: &Asker,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut results = Vec::new();
    for (resource, is_single) in
        distinct(request.resources, |it| (it.resource_type, it.resource_name.clone()))
    {
        let named = resource.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
        let (target, how) = (
            (resource.resource_type, &*resource.resource_name),
            (request.validate_only, listed(named)),
        );
        let operations = resource.configs.iter().map(|it| {
            Ok((it.name.as_str(), Operation::new(it.config_operation, it.value.as_deref())?))
        });
        let operations = operations.collect::<Result<_, Refusal>>();
        let outcome = match is_single {
            Ok(()) if target.0 == GROUP => {
                group::alter(control, asker, target.1, how, operations).await
            }
            Ok(()) => {
                change(control, asker, target, how, |configs| configs.plan(operations?)).await
            }
            repeated => repeated,
        };
        let (code, message) = code_and_text(&outcome);
        results.push(
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(results)
}
