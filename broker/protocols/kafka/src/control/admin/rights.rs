//! A user's rights, as Kafka's operations.

use ringmq_access::{Actions, Identity, Kind};
use ringmq_control::Control;

use crate::control::Asker;
use crate::refusal::Refusal;

const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const ALTER_CONFIGS: i32 = 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;

fn sum<const N: usize>(operations: [(i32, bool); N]) -> i32 {
    operations.into_iter().filter(|it| it.1).map(|it| it.0).sum()
}

/// As with RocketMQ's requests, whoever may create a topic may change it.
pub(super) fn on_topic(who: &Identity<'_>, stored: &str) -> i32 {
    let may = |actions| who.may(actions, Kind::Topic, stored);
    sum([
        (READ, may(Actions::SUB)),
        (WRITE, may(Actions::PUB)),
        (CREATE | ALTER | ALTER_CONFIGS, may(Actions::CREATE)),
        (DELETE, may(Actions::DELETE)),
        (DESCRIBE | DESCRIBE_CONFIGS, who.sees(Kind::Topic, stored)),
    ])
}

pub(super) fn on_cluster(control: &Control, who: &Identity<'_>) -> i32 {
    let may = |actions| who.may(actions, Kind::Cluster, &control.shared.config.broker_cluster_name);
    sum([
        (CREATE, who.reaches_all()),
        (ALTER | ALTER_CONFIGS, may(Actions::UPDATE)),
        (DESCRIBE | DESCRIBE_CONFIGS, may(Actions::GET)),
        (CLUSTER_ACTION, who.is_admin()),
        (IDEMPOTENT_WRITE, true),
    ])
}

pub(super) fn demand_sight(asker: &Asker, stored: &str) -> Result<(), Refusal> {
    match asker.who.sees(Kind::Topic, stored) {
        true => Ok(()),
        false => asker.demand(Actions::GET, Kind::Topic, stored),
    }
}

pub(super) fn demand_on_cluster(
    control: &Control,
    asker: &Asker,
    actions: Actions,
) -> Result<(), Refusal> {
    asker.demand(actions, Kind::Cluster, &control.shared.config.broker_cluster_name)
}
