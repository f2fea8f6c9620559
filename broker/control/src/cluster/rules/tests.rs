use std::collections::BTreeMap;

use ringmq_cluster::catalog::{RowKey, Shape, TopicMap};
use ringmq_cluster::replicas::ReplicaId;

use super::*;
use crate::cluster_view::Endpoint;

/// A catalog with the groups `a`, `b` and `c`, and the topic `t` as its subject.
struct Site {
    catalog: ClusterCatalog,
    up: Vec<Status>,
    now: i64,
}

fn master(name: &str, replica: u64, address: &str) -> Status {
    Status {
        broker_name: name.into(),
        replica: ReplicaId(replica),
        address: address.into(),
        is_master: true,
        endpoints: [Some(Endpoint { host: name.into(), port: 9092 }), None],
        ..Status::default()
    }
}

fn local(incarnation: u32, queues: u32) -> Option<LocalTopic> {
    let shape = Shape { queues, ..Shape::default() };
    Some(LocalTopic { incarnation: Incarnation(1, 1, incarnation), shape })
}

fn brokers(letters: &str) -> Vec<String> {
    letters.chars().map(String::from).collect()
}

impl Site {
    fn new() -> Self {
        let head = Some(Head { is_in_use: true, ..Head::new(Uuid::from_u128(1), 0, "a") });
        let up = ["c", "b", "a"].map(|name| master(name, 1, &format!("{name}:1"))).into();
        let mut site =
            Self { catalog: ClusterCatalog { head, ..ClusterCatalog::default() }, up, now: 0 };
        site.register();
        site
    }

    /// Each row goes by its stored form.
    fn store(&mut self, head: Head, rows: Vec<Row>) {
        for row in rows.into_iter().chain([Row::Head(head)]) {
            let (key, value) = row.encode();
            assert_eq!(Row::decode(key.as_bytes(), value.as_deref()), Some(Ok(row.clone())));
            self.catalog.apply(row);
        }
    }

    fn register(&mut self) {
        let mut head = self.catalog.head.clone().unwrap();
        let rows = register(&self.catalog, &mut head, &self.up);
        self.store(head, rows);
    }

    fn change(&mut self, change: Change) -> Result<bool, Error> {
        let mut head = self.catalog.head.clone().unwrap();
        let rows = plan(&self.catalog, &mut head, &self.up, (change, self.now))?;
        Ok(rows.map(|rows| self.store(head, rows)).is_some())
    }

    fn map(&self) -> Option<&TopicMap> {
        self.catalog.topics.get("t")
    }

    fn id(&self) -> Uuid {
        self.map().unwrap().id
    }

    fn report(&mut self, broker: &str, has: Option<LocalTopic>) {
        let listed = self.map().and_then(|map| map.placements.get(broker)?.incarnation());
        self.report_after(listed, broker, has);
    }

    fn report_after(&mut self, listed: Option<Incarnation>, broker: &str, has: Option<LocalTopic>) {
        let topics = vec![Report { topic: "t".into(), listed, has, has_deleted: false }];
        let (broker_name, address) = (broker.into(), format!("{broker}:1"));
        assert_eq!(self.change(Change::Report { broker_name, address, topics }), Ok(true));
    }

    fn create(&mut self, letters: &str) -> bool {
        let (topic, attributes) = ("t".into(), Vec::new());
        self.change(Change::Create { topic, brokers: brokers(letters), attributes }).unwrap()
    }

    fn extend(&mut self, count: u32, letters: &str) -> bool {
        let (topic, id) = ("t".into(), self.id());
        self.change(Change::Extend { topic, id, count, brokers: brokers(letters) }).unwrap()
    }

    fn delete(&mut self) -> bool {
        self.change(Change::Delete { topic: "t".into(), id: None }).unwrap()
    }

    fn stop(&mut self, broker: &str) {
        self.up.retain(|it| it.broker_name != broker);
    }

    /// Such as `a0 b0 a1`.
    fn layout(&self) -> String {
        let partitions = self.map().into_iter().flat_map(TopicMap::partitions);
        Vec::from_iter(partitions.map(|(broker, queue)| format!("{broker}{queue}"))).join(" ")
    }

    fn wanted(&self, broker: &str) -> Option<u32> {
        self.map().unwrap().placements[broker].wanted.as_ref().map(|it| it.queues)
    }

    fn node_ids(&self, broker: &str) -> Vec<i32> {
        self.catalog.groups[broker].nodes.iter().map(|it| it.id).collect()
    }
}

#[test]
fn queues_are_numbered_as_they_appear() {
    let mut site = Site::new();
    site.report("b", local(1, 2));
    let id = site.id();
    site.report("a", local(1, 1));
    site.report("b", local(1, 3));
    assert!(site.extend(4, "ca"));
    assert!(!site.extend(4, "a"), "it has six by now");
    assert_eq!((site.layout().as_str(), site.id()), ("b0 b1 a0 b2 c0 a1", id));
    assert_eq!(["a", "b", "c"].map(|it| site.wanted(it)), [Some(2), None, Some(1)]);
}

#[test]
fn an_order_stays_until_it_is_carried_out() {
    let mut site = Site::new();
    assert!(site.create("aba") && !site.create("c"));
    let id = site.id();
    site.report("a", local(1, 1));
    assert_eq!(site.wanted("a"), Some(2));
    site.report("a", local(1, 2));
    assert_eq!((site.wanted("a"), site.wanted("b"), site.id()), (None, Some(1), id));

    let attributes = vec![("message.type".into(), Some("FIFO".into()))];
    assert_eq!(site.change(Change::Configure { topic: "t".into(), id, attributes }), Ok(true));
    site.report("a", local(1, 2));
    assert_eq!(site.wanted("a"), Some(2));
    assert!(site.extend(3, "c"));
    assert!(
        site.map().unwrap().placements.values().all(|it| it.shape().unwrap().attributes.len() == 1)
    );
}

#[test]
fn a_deletion_on_one_group_keeps_the_numbers_and_a_return_changes_the_id() {
    let mut site = Site::new();
    ["a", "b"].into_iter().for_each(|broker| site.report(broker, local(1, 2)));
    let id = site.id();
    site.report("a", None);
    assert_eq!((site.layout().as_str(), site.id()), ("a0 a1 b0 b1", id));
    site.report("a", local(2, 1));
    assert_eq!(site.layout(), "a0 a1 b0 b1");
    assert_ne!(site.id(), id);
    // That was a deletion and a creation on both, which has reached the coordinator piecemeal.
    site.report("b", local(2, 1));
    assert_eq!(site.layout(), "a0 b0");
    ["a", "b"].into_iter().for_each(|broker| site.report(broker, None));
    assert_eq!(site.map(), None);
}

#[test]
fn a_late_report_undoes_nothing() {
    let mut site = Site::new();
    site.report("a", local(1, 2));
    site.report("a", local(2, 2));
    let before = site.catalog.clone();
    site.report_after(None, "a", local(1, 2));
    site.report_after(Some(Incarnation(1, 1, 1)), "a", None);
    site.up.push(Status { epoch: 2, ..master("a", 2, "a:2") });
    let topics = vec![Report {
        topic: "t".into(),
        listed: Some(Incarnation(1, 1, 2)),
        has: None,
        has_deleted: false,
    }];
    let deposed = Change::Report { broker_name: "a".into(), address: "a:1".into(), topics };
    assert!(site.change(deposed).is_err());
    assert_eq!(site.catalog, before);
}

#[test]
fn a_deleted_topic_does_not_return_with_a_group() {
    let mut site = Site::new();
    ["a", "b"].into_iter().for_each(|broker| site.report(broker, local(1, 2)));
    let id = site.id();
    assert!(site.delete() && !site.delete());
    site.report("a", None);
    assert!(site.create("aa"));
    site.report("b", local(1, 2));
    assert_eq!(site.layout(), "a0 a1");
    assert_ne!(site.id(), id);
    assert_eq!(Vec::from_iter(site.catalog.deletions["t"].keys()), ["b"]);
    // It has deleted that one, and a producer has made another there.
    site.report("b", local(2, 1));
    assert_eq!((site.layout().as_str(), site.catalog.deletions.len()), ("a0 a1 b0", 0));
}

#[test]
fn a_node_keeps_its_id_at_a_new_address_and_with_an_empty_store() {
    let mut site = Site::new();
    assert_eq!(["a", "b", "c"].map(|it| site.node_ids(it)), [[1], [2], [3]]);
    site.up = vec![master("a", 1, "a:9"), master("b", 7, "b:1"), master("b", 8, "b:2")];
    site.register();
    assert_eq!([site.node_ids("a"), site.node_ids("b")], [vec![1], vec![2, 4]]);
    assert_eq!(site.catalog.groups["a"].nodes[0].address, "a:9");

    assert!(site.change(Change::Forget("b:2".into())).is_err(), "it is up");
    site.up.pop();
    assert_eq!(site.change(Change::Forget("b:2".into())), Ok(true));
    assert!(site.change(Change::Forget("c:1".into())).is_err(), "it is the last replica");
    site.up.extend([master("b", 8, "b:2"), master("a", 1, "clone:1")]);
    site.register();
    assert_eq!(site.node_ids("b"), [2, 5]);
    assert_eq!(register(&site.catalog, &mut site.catalog.head.clone().unwrap(), &site.up), []);
}

#[test]
fn a_group_keeps_its_partitions_under_a_new_name_but_a_copy_of_it_does_not_take_them() {
    let mut site = Site::new();
    site.up[2].store_id = 7;
    site.register();
    site.create("aba");
    let (id, of_same_store) =
        (site.id(), |name: &str| Status { store_id: 7, ..master(name, 1, "a:1") });
    site.stop("a");
    site.up.push(Status { is_master: false, ..of_same_store("x") });
    site.register();
    assert!(!site.catalog.groups.contains_key("x"));
    site.up[2].is_master = true;
    site.register();
    assert_eq!((site.layout().as_str(), site.id()), ("x0 b0 x1", id));
    assert_eq!(site.catalog.head.as_ref().unwrap().coordinator, "x");

    // One replica has its new name before the other.
    site.up.push(of_same_store("y"));
    site.register();
    assert!(
        name_problem(&site.catalog, &site.up, &site.up[3]).is_some()
            && site.catalog.groups.len() == 3
    );
    site.stop("x");
    site.register();
    assert_eq!((site.layout().as_str(), site.node_ids("y")), ("y0 b0 y1", vec![1]));

    // A backup is restored while its original is down.
    site.stop("y");
    site.up.push(Status { store_id: 7, ..master("z", 9, "z:1") });
    site.register();
    assert_eq!((site.layout().as_str(), site.node_ids("z")), ("y0 b0 y1", vec![4]));
}

#[test]
fn deletions_that_are_far_apart_renumber_nothing_that_is_in_use() {
    let mut site = Site::new();
    ["b", "a"].into_iter().for_each(|broker| site.report(broker, local(1, 1)));
    site.report("a", local(2, 1));
    site.now += 3_600_000;
    site.report("b", None);
    assert_eq!(site.layout(), "b0 a0");
    site.catalog.head.as_mut().unwrap().is_in_use = false;
    site.report("a", local(2, 2));
    assert_eq!(site.layout(), "a0 a1");
}

#[test]
fn a_deletion_of_an_unreported_topic_ends_once_the_group_has_seen_it() {
    let mut site = Site::new();
    assert!(site.create("b") && site.delete());
    site.report("b", local(1, 1));
    assert_eq!(site.map(), None);
    let topics =
        vec![Report { topic: "t".into(), listed: None, has: local(2, 1), has_deleted: true }];
    site.change(Change::Report { broker_name: "b".into(), address: "b:1".into(), topics }).unwrap();
    assert_eq!((site.layout().as_str(), site.catalog.deletions.len()), ("b0", 0));
    assert!(
        site.change(Change::Extend {
            topic: "t".into(),
            id: site.id(),
            count: 1,
            brokers: brokers(&"ab".repeat(50_000))
        })
        .is_err()
    );
}

#[test]
fn the_partitions_and_slots_of_a_forgotten_group_go_to_the_others() {
    let mut site = Site::new();
    site.create("abcbb");
    site.change(Change::AssignConsumerSlots).unwrap();
    let slots =
        |site: &Site| Vec::from_iter(site.catalog.groups.values().map(|it| it.consumer_slots));
    let (before, id) = (slots(&site), site.id());
    assert_eq!(Vec::from_iter(before.iter().map(|it| it.count_ones())), [22, 21, 21]);
    site.stop("b");
    site.change(Change::Forget("b".into())).unwrap();
    assert_eq!(site.layout(), "a0 a1 c0 c1 a2");
    assert_ne!(site.id(), id);
    assert_eq!((site.wanted("a"), site.wanted("c")), (Some(3), Some(2)));
    let after = slots(&site);
    assert_eq!(
        [after[0] ^ after[1], after[0] & before[0], after[1] & before[2]],
        [u64::MAX, before[0], before[2]]
    );
}

#[test]
fn no_run_of_changes_moves_a_partition_under_one_id() {
    for seed in 0..200 {
        let (mut random, mut site) = (fastrand::Rng::with_seed(seed), Site::new());
        let mut layouts = BTreeMap::<Uuid, String>::new();
        for _ in 0..60 {
            let broker = ["a", "b", "c"][random.usize(..3)];
            match (random.u8(..12), site.map().map(TopicMap::partition_count)) {
                (0, _) => _ = site.delete(),
                (1, _) => _ = site.create(broker),
                (2 | 3, Some(count)) => assert!(site.extend(count, broker)),
                (4 | 5, _) => site.report(broker, None),
                (6, _) => {
                    site.stop(broker);
                    site.change(Change::Forget(broker.into())).unwrap();
                    site.up.push(master(broker, 1, &format!("{broker}:1")));
                    site.register();
                }
                _ => site.report(broker, local(random.u32(..2), random.u32(1..4))),
            }
            let (Some(map), layout) = (site.map(), site.layout() + " ") else { continue };
            let earlier = layouts.insert(map.id, layout.clone()).unwrap_or_default();
            assert!(layout.starts_with(&earlier), "seed {seed}: {earlier} became {layout}");
            for (broker, placement) in &map.placements {
                let mut queues =
                    Vec::from_iter(map.partitions().filter(|it| it.0 == broker).map(|it| it.1));
                queues.sort_unstable();
                assert!(queues.iter().copied().eq(0..queues.len() as u32), "seed {seed}: {layout}");
                assert!(!placement.has_queue(queues.len() as u32), "seed {seed}: {layout}");
            }
        }
    }
}

#[test]
fn every_row_follows_any_key_that_is_lower() {
    let mut site = Site::new();
    site.create("ab");
    site.delete();
    site.create("c");
    let all = Vec::from_iter(site.catalog.keys_after(&RowKey::Head));
    assert_eq!(all.len(), 5);
    for (at, key) in all.iter().enumerate() {
        assert_eq!(Vec::from_iter(site.catalog.keys_after(key)), all[at + 1..]);
        assert_eq!(RowKey::parse(&key.to_string()).as_ref(), Some(key));
    }
}

#[test]
fn a_damaged_row_is_refused_or_can_be_used() {
    let mut site = Site::new();
    site.create("abba");
    let (key, value) = site.catalog.row(&RowKey::Topic("t".into())).unwrap().encode();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let mut value = value.clone().unwrap();
        let at = random.usize(..value.len());
        let noise = ["", "x", "9", "4294967295", "\"", "[]"][random.usize(..6)];
        value.splice(at..at + 1, noise.bytes());
        match Row::decode(key.as_bytes(), Some(&value)).unwrap() {
            Ok(row) => site.catalog.apply(row),
            Err(_) => refused += 1,
        }
        let map = site.map().unwrap();
        assert!(map.partitions().all(|(broker, _)| map.placements.contains_key(broker)));
        assert_eq!(map.partitions().count(), map.partition_count() as usize);
    }
    assert!((1..5000).contains(&refused));
}
