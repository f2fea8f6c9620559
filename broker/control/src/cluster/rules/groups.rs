//! The changes to the broker groups and their nodes.

use std::collections::BTreeMap;

use ringmq_cluster::catalog::{
    BrokerGroup, CONSUMER_SLOTS, ClusterCatalog, Head, Node, Row, TopicMap,
};
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;

use super::super::peers::{Status, master_among};
use super::topics;
use crate::cluster_view::new_id;

/// The name under which the catalog has this broker's store, if that is another and not in use.
/// The default broker name is the host's, which a container may change at every start.
///
/// A restored backup has a new replica id. Beside other groups it joins as a new one, since its
/// original may only be restarting.
pub(in super::super) fn former_name<'a>(
    catalog: &'a ClusterCatalog,
    up: &[Status],
    status: &Status,
) -> Option<&'a str> {
    let own = catalog.groups.get(&status.broker_name);
    let is_former = |(name, group): &(&String, &BrokerGroup)| {
        status.store_id != 0
            && group.store_id == status.store_id
            && (has_replica(group, status) || catalog.groups.len() == 1)
            && own.is_none_or(|own| own.number == group.number)
            && up.iter().all(|it| it.broker_name != **name)
    };
    catalog.groups.iter().find(is_former).map(|it| it.0.as_str())
}

fn has_replica(group: &BrokerGroup, status: &Status) -> bool {
    group.nodes.iter().any(|node| node.replica == status.replica)
}

/// The group of this broker's store, if the broker must not be listed apart from that.
fn owner<'a>(catalog: &'a ClusterCatalog, status: &Status) -> Option<&'a String> {
    let mut alike =
        catalog.groups.iter().filter(|it| status.store_id != 0 && it.1.store_id == status.store_id);
    let owner = alike.find(|it| !status.is_master || has_replica(it.1, status))?;
    (!catalog.groups.contains_key(&status.broker_name)).then_some(owner.0)
}

/// Why a broker with a new name is not listed.
pub(in super::super) fn name_problem(
    catalog: &ClusterCatalog,
    up: &[Status],
    status: &Status,
) -> Option<String> {
    let owner = owner(catalog, status)
        .filter(|owner| status.is_master && up.iter().any(|it| it.broker_name == **owner))?;
    Some(format!(
        "this store is that of {owner}, which is up under that name too; give all of its replicas \
 the same brokerName, or start a new group with an empty store"
    ))
}

/// The former group's row goes last, so that this is repeated after a crash.
fn rename(catalog: &ClusterCatalog, head: &mut Head, former: &str, name: &str) -> Vec<Row> {
    fn renamed<V: Clone>(
        map: &BTreeMap<String, V>,
        former: &str,
        name: &str,
    ) -> Option<BTreeMap<String, V>> {
        let mut map = map.contains_key(former).then(|| map.clone())?;
        let value = map.remove(former)?;
        map.insert(name.into(), value);
        Some(map)
    }
    let mut rows = Vec::new();
    for (topic, map) in &catalog.topics {
        if let Some(placements) = renamed(&map.placements, former, name) {
            let mut map = TopicMap { id: map.id, runs: map.runs.clone(), placements };
            map.runs
                .iter_mut()
                .filter(|run| run.broker == former)
                .for_each(|run| run.broker = name.into());
            rows.push(Row::Topic(topic.clone(), Some(map)));
        }
    }
    for (topic, deletion) in &catalog.deletions {
        rows.extend(
            renamed(deletion, former, name).map(|it| Row::Deletion(topic.clone(), Some(it))),
        );
    }
    if head.coordinator == former {
        head.coordinator = name.into();
    }
    rows.extend([
        Row::Group(name.into(), catalog.groups.get(former).cloned()),
        Row::Group(former.into(), None),
    ]);
    rows
}

/// Lists the brokers that are up, each with a node id. A new broker name is a change of its own.
pub(in super::super) fn register(
    catalog: &ClusterCatalog,
    head: &mut Head,
    up: &[Status],
) -> Vec<Row> {
    let mut masters = up.iter().filter(|it| it.is_master);
    if let Some((former, master)) = masters.find_map(|it| Some((former_name(catalog, up, it)?, it)))
    {
        return rename(catalog, head, former, &master.broker_name);
    }
    let mut groups = BTreeMap::<&str, BrokerGroup>::new();
    // The coordinator is the last that is up, and should get the first id.
    for status in up.iter().rev().filter(|it| owner(catalog, it).is_none()) {
        let name = status.broker_name.as_str();
        let group = groups.entry(name).or_insert_with(|| {
            catalog.groups.get(name).cloned().unwrap_or_else(|| {
                head.next_group_number = head.next_group_number.saturating_add(1);
                BrokerGroup { number: head.next_group_number - 1, ..BrokerGroup::default() }
            })
        });
        if master_among(up, name) == Some(status) {
            group.store_id = status.store_id;
        }
        let (replica, address) = (status.replica, status.address.clone());
        let node = |id| Node { id, replica, address, serves_kafka: status.serves_kafka() };
        match group.node_of(replica, &status.address).cloned() {
            // A store that has been cloned does not take the node from its original.
            Some(known) if known.address != status.address && is_up(up, &known) => {}
            Some(known) => {
                group.nodes.retain(|it| it.id != known.id);
                group.nodes.push(node(known.id));
                group.nodes.sort_by_key(|it| it.id);
            }
            None => {
                group.nodes.push(node(head.next_node_id));
                head.next_node_id = head.next_node_id.saturating_add(1);
            }
        }
    }
    groups.retain(|name, group| catalog.groups.get(*name) != Some(group));
    groups.into_iter().map(|(name, group)| Row::Group(name.into(), Some(group))).collect()
}

fn is_up(up: &[Status], node: &Node) -> bool {
    up.iter().any(|it| it.replica == node.replica && it.address == node.address)
}

pub(super) fn require<'a>(
    catalog: &'a ClusterCatalog,
    name: &str,
) -> Result<&'a BrokerGroup, Error> {
    catalog.groups.get(name).ok_or_else(|| {
        let known = Vec::from_iter(catalog.groups.keys().map(String::as_str)).join(", ");
        Error::invalid(format!("the cluster catalog has no {}; it has {known}", Excerpt::of(name)))
    })
}

/// A master that has been replaced has old news.
pub(super) fn check_master(
    catalog: &ClusterCatalog,
    up: &[Status],
    name: &str,
    address: &str,
) -> Result<(), Error> {
    if catalog.groups.contains_key(name)
        && master_among(up, name).is_some_and(|it| it.address == address)
    {
        return Ok(());
    }
    let (address, name) = (Excerpt::of(address), Excerpt::of(name));
    Err(ErrorKind::Fenced.because(format!("{address} is not known as the master of {name}")))
}

/// Deals the free slots, with those of a group that is `gone`, to the groups that serve Kafka.
pub(super) fn assign_consumer_slots(catalog: &ClusterCatalog, gone: Option<&str>) -> Vec<Row> {
    let groups = catalog.groups.iter().filter(|(name, _)| Some(name.as_str()) != gone);
    let taken = groups.clone().fold(0, |taken, (_, group)| taken | group.consumer_slots);
    let mut heirs =
        Vec::from_iter(groups.filter(|it| it.1.serves_kafka()).map(|it| (it.0, it.1.clone())));
    for slot in (0..CONSUMER_SLOTS).filter(|slot| taken & 1 << slot == 0) {
        let heir = heirs.iter_mut().min_by_key(|it| it.1.consumer_slots.count_ones());
        heir.into_iter().for_each(|heir| heir.1.consumer_slots |= 1 << slot);
    }
    heirs.retain(|(name, group)| catalog.groups[*name] != *group);
    heirs.into_iter().map(|(name, group)| Row::Group(name.clone(), Some(group))).collect()
}

/// `name` is a broker name, or the address of one replica. The group's row goes last, so that this
/// can be repeated after a crash.
pub(super) fn forget(
    catalog: &ClusterCatalog,
    up: &[Status],
    name: &str,
) -> Result<Vec<Row>, Error> {
    if let Some(status) = up.iter().find(|it| it.broker_name == name || it.address == name) {
        let address = status.address.escape_debug();
        return Err(Error::invalid(format!("{address} is up; stop it for good first")));
    }
    let has_address = |group: &BrokerGroup| group.nodes.iter().any(|it| it.address == name);
    if let Some((owner, group)) = catalog.groups.iter().find(|it| has_address(it.1)) {
        let mut group = group.clone();
        group.nodes.retain(|node| node.address != name);
        if group.nodes.is_empty() {
            let why = format!("that is the last replica of {owner}; forget {owner} by its name");
            return Err(Error::invalid(why));
        }
        return Ok(vec![Row::Group(owner.clone(), Some(group))]);
    }
    let has_slots = require(catalog, name)?.consumer_slots != 0;
    let mut rows = Vec::new();
    for (topic, map) in catalog.topics.iter().filter(|it| it.1.placements.contains_key(name)) {
        let holders = map.placements.iter().filter(|it| it.0 != name && it.1.shape().is_some());
        let mut heirs = Vec::from_iter(holders.map(|it| it.0.as_str()));
        let is_drained = |heir: &&str| master_among(up, heir).is_some_and(|it| it.is_drained);
        if !heirs.iter().all(is_drained) {
            heirs.retain(|heir| !is_drained(heir));
        }
        let moved =
            (!heirs.is_empty()).then(|| topics::move_partitions(map, name, &heirs, new_id()));
        rows.push(Row::Topic(topic.clone(), moved));
    }
    for (topic, deletion) in catalog.deletions.iter().filter(|it| it.1.contains_key(name)) {
        let mut deletion = deletion.clone();
        deletion.remove(name);
        rows.push(Row::Deletion(topic.clone(), Some(deletion).filter(|it| !it.is_empty())));
    }
    if has_slots {
        rows.extend(assign_consumer_slots(catalog, Some(name)));
    }
    rows.push(Row::Group(name.into(), None));
    Ok(rows)
}
