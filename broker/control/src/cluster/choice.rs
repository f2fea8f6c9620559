//! Which cluster catalog a master follows, and when it begins one. No I/O.
//!
//! The first master begins the catalog, and coordinates it. Two catalogs can still come about, if
//! brokers first start out of each other's reach. One that Kafka's clients cannot have used then
//! gives way by itself. Otherwise an operator must choose, since partitions would be renumbered.

use std::cmp::Reverse;

use ringmq_cluster::catalog::{Head, Uuid};

use super::peers::Status;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Stay,
    /// Copy this catalog from the master of this group.
    Copy(String, Uuid),
    Create,
}

/// The masters of other groups that have a catalog.
fn sources<'a>(own: &'a Status, up: &'a [Status]) -> impl Iterator<Item = (&'a Status, &'a Head)> {
    let masters = up.iter().filter(|it| it.is_master && it.broker_name != own.broker_name);
    masters.filter_map(|it| Some((it, it.head.as_ref()?)))
}

fn rank(head: &Head) -> impl Ord + use<> {
    (head.is_in_use, Reverse(head.created_millis), head.id, head.version)
}

/// `has_heard_all` says that no broker which is not `up` is expected to answer.
pub(super) fn choose(own: &Status, up: &[Status], has_heard_all: bool) -> Choice {
    let is_better = |theirs: &Head| match &own.head {
        None => true,
        Some(own) if own.id == theirs.id => theirs.version > own.version,
        Some(own) => !own.is_in_use && rank(theirs) > rank(own),
    };
    // Its own catalog goes first, since a newer version may show that it is in use.
    let is_own = |head: &Head| own.head.as_ref().is_some_and(|own| own.id == head.id);
    let better = sources(own, up).filter(|it| is_better(it.1));
    if let Some((source, head)) = better.max_by_key(|it| (is_own(it.1), rank(it.1))) {
        return Choice::Copy(source.broker_name.clone(), head.id);
    }
    let goes_first = |it: &Status| {
        it.broker_name != own.broker_name
            && (it.head.is_some()
                || it.is_master && it.can_write && it.broker_name < own.broker_name)
    };
    match own.head.is_none() && has_heard_all && !up.iter().any(goes_first) {
        true => Choice::Create,
        false => Choice::Stay,
    }
}

/// A master with another catalog, if both are in use.
pub(super) fn rival<'a>(own: &'a Status, up: &'a [Status]) -> Option<(&'a Status, &'a Head)> {
    let head = own.head.as_ref().filter(|head| head.is_in_use)?;
    sources(own, up).filter(|it| it.1.id != head.id && it.1.is_in_use).max_by_key(|it| rank(it.1))
}

pub(super) fn conflict(own: &Status, up: &[Status]) -> Option<String> {
    let (own_name, other) = (&own.broker_name, rival(own, up)?.0.broker_name.escape_debug());
    Some(format!(
        "{own_name} and {other} have different cluster catalogs, so Kafka's clients see two \
         clusters; stop the Kafka clients of one side and run `ringmq cluster join` for each broker \
         of that side, which renumbers its partitions"
    ))
}

#[cfg(test)]
mod tests {
    use ringmq_cluster::catalog::Version;

    use super::*;

    fn master(name: &str, head: Option<Head>) -> Status {
        Status {
            broker_name: name.into(),
            is_master: true,
            can_write: true,
            head,
            ..Status::default()
        }
    }

    /// The lower its `id`, the older it is.
    fn head(id: u128, change: u64, is_in_use: bool) -> Option<Head> {
        let version = Version { change, ..Version::default() };
        Some(Head { version, is_in_use, ..Head::new(Uuid::from_u128(id), id as i64, "a") })
    }

    fn choices(up: &[Status]) -> Vec<Choice> {
        up.iter().map(|own| choose(own, up, true)).collect()
    }

    fn copy(from: &str, id: u128) -> Choice {
        Choice::Copy(from.into(), Uuid::from_u128(id))
    }

    #[test]
    fn one_of_the_masters_that_start_together_begins_the_catalog() {
        let mut up = [master("b", None), master("a", None), master("c", None)];
        assert_eq!(choices(&up), [Choice::Stay, Choice::Create, Choice::Stay]);
        assert_eq!(choose(&up[1], &up, false), Choice::Stay);
        up[1].can_write = false;
        assert_eq!(choose(&up[0], &up, true), Choice::Create);
    }

    #[test]
    fn a_newcomer_takes_the_newest_copy_and_waits_if_only_a_slave_has_one() {
        let up =
            [master("a", None), master("b", head(1, 4, false)), master("c", head(1, 5, false))];
        assert_eq!(choices(&up), [copy("c", 1), copy("c", 1), Choice::Stay]);
        let up = [master("a", None), Status { is_master: false, ..master("b", head(1, 4, false)) }];
        assert_eq!(choose(&up[0], &up, true), Choice::Stay);
    }

    #[test]
    fn a_catalog_gives_way_only_if_it_is_not_in_use() {
        let meet = |a, b| [master("a", head(1, 1, a)), master("b", head(2, 9, b))];
        assert_eq!(choices(&meet(false, false)), [Choice::Stay, copy("a", 1)]);
        assert_eq!(choices(&meet(false, true)), [copy("b", 2), Choice::Stay]);
        let up = meet(true, false);
        assert_eq!(conflict(&up[0], &up), None);
        let up = meet(true, true);
        assert_eq!(choices(&up), [Choice::Stay, Choice::Stay]);
        assert!(conflict(&up[1], &up).unwrap().starts_with("b and a have different"));
    }
}
