//! Consumer groups in a cluster: where they are coordinated, and what a failure leaves of them.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use ringmq_client::Groups;
use ringmq_harness::{NameServer, assert_says, block_on, eventually, queue};
use serde_json::json;

use crate::client::KafkaBroker;
use crate::groups::rewind;
use crate::member::{Member, await_topic, find, list};

/// The first coordinates the catalog and has partition 0 of `t`. The second has partition 1.
struct Site {
    first: KafkaBroker,
    second: KafkaBroker,
    name_server: NameServer,
}

fn settings(name_server: &NameServer, name: &str) -> String {
    format!("{}\nbrokerName={name}\nkafkaGroupInitialRebalanceDelayMillis=0", name_server.setting())
}

impl Site {
    fn start() -> Self {
        let name_server = NameServer::start("");
        let mut partitions = 0;
        let [first, second] = ["broker-a", "broker-b"].map(|name| {
            let broker = KafkaBroker::start(&settings(&name_server, name));
            broker.create_topic("t", 1);
            partitions += 1;
            await_topic(&broker, "t", partitions);
            broker
        });
        await_topic(&first, "t", 2);
        Self { first, second, name_server }
    }

    /// Calls the first broker as a master of the second does, and returns the answer's text.
    fn call_first(&self, method: &str, (term, serial): (u64, u64), group: &str) -> String {
        let stamp = json!({ "broker": "broker-b", "term": term, "serial": serial });
        let removal = json!([{ "topic": "t", "id": 0, "queues": [[0, null]] }]);
        let call = json!({ "stamp": stamp, "group": group, "topics": removal }).to_string();
        let (first, timeout) = (self.first.client(), Duration::from_secs(60));
        let answer = block_on(first.call_method(method, None, call.into(), timeout)).unwrap();
        String::from_utf8_lossy(&answer).into()
    }

    /// The names of two groups that `broker` coordinates.
    fn groups_of(&self, broker: &KafkaBroker) -> [String; 2] {
        let mut client = self.first.connect();
        let names = (0..100).map(|n| format!("g{n}"));
        let mut own = names.filter(|name| find(&mut client, name) == broker.kafka_port.number());
        [(); 2].map(|()| own.next().expect("groups are spread"))
    }
}

#[test]
fn a_coordinator_keeps_each_offset_with_its_partition() {
    let mut site = Site::start();
    let [group, later] = site.groups_of(&site.second);
    let mut member = Member::sole(&site.second, &group);
    assert_eq!(Member::on(site.first.connect(), &group).join(9, 5), Err(NotCoordinator));
    member.commit(&[(0, 10, "far"), (1, 11, "near")]).unwrap();
    assert_eq!(member.fetch(None).unwrap(), ["0:10:far", "1:11:near"]);
    let first = site.first.client();
    assert_eq!(block_on(first.consumer_offset(&group, &queue("t", 0))).unwrap(), Some(10));
    assert_says(
        &block_on(first.call(rewind(&group))).unwrap_err().to_string(),
        &["has Kafka consumers"],
    );
    eventually("the other broker counts the member", || {
        block_on(first.group_stats(Groups::Named(&group))).unwrap()[0].members == 1
    });
    site.first.create_group(&later);
    assert_eq!(list(&mut site.first.connect()), [""; 0]);
    assert_eq!(list(&mut member.client).len(), 2);
    Member::tool(&site.second, &later).delete_group().unwrap();

    site.first.kill();
    let outcomes = member.commit_each("t", &[(0, 20, ""), (1, 21, "")]);
    assert_eq!(outcomes, [Err(CoordinatorLoadInProgress), Ok(())]);
    assert_eq!(member.fetch(Some(&[0, 1])), Err(CoordinatorLoadInProgress));
    assert_eq!(
        Member::tool(&site.second, &later).describe().error_code,
        CoordinatorLoadInProgress.code()
    );
    Member::sole(&site.second, &later).commit(&[(1, 1, "")]).unwrap();

    site.first.boot();
    eventually("the offsets can be read", || member.fetch(None).is_ok());
    assert_eq!(member.fetch(None).unwrap(), ["0:10:far", "1:21:"]);
    member.leave().unwrap();
    member.delete_group().unwrap();
    assert!(!block_on(site.first.client().groups()).unwrap().contains_key(&group));
}

#[test]
fn a_new_coordinator_has_the_commits_and_members_and_the_former_one_is_kept_out() {
    let mut site = Site::start();
    let slave =
        format!("{}\nbrokerRole=SLAVE\nbrokerId=1", settings(&site.name_server, "broker-b"));
    site.second.set("brokerRole=SYNC_MASTER\nslaveTimeout=50s").restart();
    let heir = KafkaBroker::start(&slave);
    eventually("the slave is in sync", || {
        site.second.report().replicas.iter().any(|it| it.is_in_sync)
    });
    let [group, _] = site.groups_of(&site.second);
    let mut fenced = Member::sole(&site.second, &group);
    fenced.leave().unwrap();
    let mut member = Member::sole(&site.second, &group);
    member.commit(&[(0, 10, "far"), (1, 11, "near")]).unwrap();

    site.second.kill();
    let former_term = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    eventually("the slave is promoted", || block_on(heir.client().promote(false)).is_ok());
    eventually("the routes have it", || {
        site.name_server.members("broker-b").get(&0) == Some(&heir.address())
    });
    [&mut member, &mut fenced].into_iter().for_each(|it| it.reconnect(&heir));
    assert_eq!(member.heartbeat(), Ok(()));
    assert_eq!(fenced.commit(&[(0, 1, "")]), Err(UnknownMemberId));
    assert_eq!(member.fetch(None).unwrap(), ["0:10:far", "1:11:near"]);

    // A commit of the former master arrives only now, and after a restart of its receiver.
    site.first.kill();
    site.first.boot();
    let answer = site.call_first("groups.commit", (former_term, 1), &group);
    assert_says(&answer, &["has a newer master"]);
    eventually("the new coordinator commits there", || member.commit(&[(0, 12, "")]).is_ok());
}

/// Later than any that a master has taken from its clock.
const LATER_TERM: u64 = 1 << 60;

#[test]
fn a_coordinator_that_hears_of_a_newer_one_sends_its_members_away() {
    let site = Site::start();
    let [group, other] = site.groups_of(&site.second);
    let mut member = Member::sole(&site.second, &group);
    member.commit(&[(0, 10, "")]).unwrap();

    site.call_first("groups.commit", (LATER_TERM, 1), &other);
    assert_eq!(member.commit(&[(0, 20, "")]), Err(NotCoordinator));
    assert_eq!(member.heartbeat(), Err(NotCoordinator));
    let stored = block_on(site.first.client().consumer_offset(&group, &queue("t", 0)));
    assert_eq!(stored.unwrap(), Some(10));
}

#[test]
fn a_deletion_that_a_later_call_has_overtaken_deletes_nothing() {
    let site = Site::start();
    let [group, _] = site.groups_of(&site.second);
    site.first.create_group(&group);
    let exists = || block_on(site.first.client().groups()).unwrap().contains_key(&group);

    site.call_first("groups.commit", (LATER_TERM, 2), &group);
    assert_says(&site.call_first("groups.delete", (LATER_TERM, 1), &group), &["overtaken"]);
    assert!(exists());
    site.call_first("groups.delete", (LATER_TERM, 3), &group);
    assert!(!exists());
}

#[test]
fn a_commit_that_a_sync_masters_slave_lacks_fails_however_often_it_is_repeated() {
    let broker = KafkaBroker::start("");
    broker.create_topic("t", 1);
    await_topic(&broker, "t", 1);
    let (mut tool, mut broker) = (Member::tool(&broker, "g"), broker);
    tool.commit(&[(0, 1, "")]).unwrap();
    broker.set("brokerRole=SYNC_MASTER").restart();
    tool.reconnect(&broker);
    eventually("it serves offsets without a slave", || tool.fetch(None).is_ok());
    assert_eq!([(); 2].map(|()| tool.commit(&[(0, 2, "")])), [Err(CoordinatorNotAvailable); 2]);
}
