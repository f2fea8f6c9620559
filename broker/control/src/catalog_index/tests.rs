use std::cell::Cell;

use ringmq_cluster::quota::Measure;
use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_engine::catalog::Row;
use ringmq_store::{LogId, QueueId};

use super::*;

struct Rig {
    catalog: Catalog,
    index: CatalogIndex,
    next_id: u32,
}

impl Rig {
    fn new() -> Self {
        let catalog = Catalog::default();
        Self { index: CatalogIndex::new(&catalog), catalog, next_id: 0 }
    }

    fn insert(&mut self, row: Row) {
        let (key, _) = row.encode();
        self.catalog.insert(row);
        self.index.refresh(&key, &self.catalog);
        self.next_id += 1;
    }

    /// Creates the topic with one queue, or gives it one more.
    fn grow_topic(&mut self, name: &str) {
        let mut queues = self.catalog.topic(name).map(|it| it.queues.clone()).unwrap_or_default();
        queues.push(QueueRef { log: LogId(1), id: QueueId(self.next_id) });
        let settings = TopicSettings::new(name, queues.len() as u32);
        self.insert(Row::Topic(Arc::new(Topic::new(settings, "default".into(), queues))));
    }

    fn set_group(&mut self, name: &str, is_deleted: bool) {
        let id = self.catalog.offsets_of(name).unwrap_or(GroupId(self.next_id));
        let group = Group { is_deleted, ..Group::new(id, GroupSettings::new(name)) };
        self.insert(Row::Group(Arc::new(group)));
    }

    fn remove(&mut self, kind: &str, name: &str) {
        match kind {
            TOPIC_KEY => self.catalog.remove_topic(name),
            _ => self.catalog.remove_group(name),
        }
        self.index.refresh(&format!("{kind}{name}"), &self.catalog);
    }
}

#[test]
fn after_any_changes_it_is_as_if_made_anew() {
    let plain = ["g", "shop%g", "shop%gg", "bank%g"].map(String::from);
    let groups = [plain.clone(), plain.each_ref().map(|it| name::undo_group(it))].concat();
    let own = |it: &String| {
        [name::retry_topic(it), name::dlq_topic(it), name::pop_retry_topic(it, "shop%t")]
    };
    let topics = Vec::from_iter(groups.iter().flat_map(own).chain(["t".into(), "shop%t".into()]));
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    for _ in 0..2000 {
        let (topic, group) = (random.choice(&topics).unwrap(), random.choice(&groups).unwrap());
        match random.u8(..8) {
            0..3 => rig.grow_topic(topic),
            3 => rig.remove(TOPIC_KEY, topic),
            4 => rig.remove(GROUP_KEY, group),
            step => rig.set_group(group, step == 5),
        }
        rig.index.take_deleted();
        assert_eq!(rig.index.0, CatalogIndex::new(&rig.catalog).0);
    }
}

#[test]
fn a_groups_topics_count_for_its_tenant_only_once_it_is_gone() {
    let (mut rig, group) = (Rig::new(), "shop%g");
    let popped = name::pop_retry_topic(group, "shop%t");
    rig.set_group(group, false);
    rig.set_group(&name::undo_group(group), false);
    for topic in ["shop%t", "shop%t", "t", &name::retry_topic(group), &popped] {
        rig.grow_topic(topic);
    }
    let held = |rig: &Rig| {
        let held = rig.index.holdings("shop");
        [Measure::Topics, Measure::Queues, Measure::Groups].map(|it| held[&it])
    };
    assert_eq!(held(&rig), [1, 4, 1]);
    assert_eq!(["shop%t", "shop%", "t"].map(|it| rig.index.pop_retries(it).len()), [1, 0, 0]);
    rig.set_group(group, true);
    assert_eq!(held(&rig), [3, 4, 1]);
    rig.remove(TOPIC_KEY, "t");
    assert_eq!(rig.index.take_deleted(), [Deleted::Group(GroupId(0)), Deleted::Topic("t".into())]);
}

#[test]
fn a_page_looks_at_its_own_groups_alone() {
    let (mut rig, looks) = (Rig::new(), Cell::new(0));
    (0..2000).for_each(|n| rig.set_group(&format!("g{n:04}"), false));
    let wanted = |name: &str| {
        looks.set(looks.get() + 1);
        name != "g1002"
    };
    let page = rig.index.groups_after("g1000", wanted, 2);
    assert_eq!(Vec::from_iter(page.iter().map(|it| it.name())), ["g1001", "g1003"]);
    assert_eq!(looks.get(), 3);
}
