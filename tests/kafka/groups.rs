//! Consumer groups and their offsets on one broker.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use ringmq_client::Groups;
use ringmq_harness::{assert_says, block_on, eventually, queue};
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{
    DELETE_SUBSCRIPTIONGROUP, HEART_BEAT, INVOKE_BROKER_TO_RESET_OFFSET,
};
use serde_json::json;

use crate::client::{KafkaBroker, text, topic_name};
use crate::member::{Member, Outcome, await_topic, group_id, list, outcome};

/// The topic `t` has four partitions.
fn start(settings: &str) -> KafkaBroker {
    let broker =
        KafkaBroker::start(&format!("kafkaGroupInitialRebalanceDelayMillis=0\n{settings}"));
    broker.create_topic("t", 4);
    await_topic(&broker, "t", 4);
    broker
}

fn delete_offset(member: &mut Member, topic: &str, partition: i32) -> Outcome {
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
    let topic = OffsetDeleteRequestTopic::default().with_name(topic_name(topic));
    let request = OffsetDeleteRequest::default().with_group_id(group_id(&member.group));
    let response =
        member.client.call(0, &request.with_topics(vec![topic.with_partitions(vec![partition])]));
    outcome(response.error_code).and_then(|()| outcome(response.topics[0].partitions[0].error_code))
}

#[test]
fn a_group_lives_and_ends_in_every_version() {
    let broker = start("");
    let topic_id = await_topic(&broker, "t", 4).id;
    for n in 0..=10_i16 {
        let mut member = Member::tool(&broker, &format!("group {n}"));
        let (id, name) = (group_id(&member.group), text(&member.group));
        let find = FindCoordinatorRequest::default();
        let port = match n {
            ..4 => member.client.call(n, &find.with_key(name)).port,
            _ => {
                member.client.call(n.min(6), &find.with_coordinator_keys(vec![name])).coordinators
                    [0]
                .port
            }
        };
        assert_eq!(port, i32::from(broker.kafka_port.number()));
        member.join(n.min(9), n.min(5)).unwrap();
        assert_eq!(member.client.call(n.min(4), &member.heartbeat_request()).error_code, 0);

        let mut commit = member.commit_request("t", &[(1, 40 + i64::from(n), "note")]);
        commit.topics[0].topic_id = topic_id;
        assert_eq!(member.client.call(n.max(2), &commit).topics[0].partitions[0].error_code, 0);
        let topic =
            OffsetFetchRequestTopics::default().with_name(topic_name("t")).with_topic_id(topic_id);
        let group = OffsetFetchRequestGroup::default().with_group_id(id.clone());
        let group = group.with_topics(Some(vec![topic.with_partition_indexes(vec![1])]));
        let fetch = OffsetFetchRequest::default().with_groups(vec![group]);
        let fetched = &member.client.call(8 + n % 3, &fetch).groups[0].topics[0].partitions[0];
        assert_eq!(fetched.committed_leader_epoch, if n >= 6 { 7 } else { -1 });
        let fetch = OffsetFetchRequest::default().with_group_id(id.clone()).with_topics(None);
        let older = &member.client.call(n.clamp(1, 7), &fetch).topics[0].partitions[0];
        assert_eq!([fetched.committed_offset, older.committed_offset], [40 + i64::from(n); 2]);
        assert_eq!(older.metadata, Some(text("note")));

        let describe =
            DescribeGroupsRequest::default().with_groups(vec![id.clone(), group_id("none")]);
        let groups = member
            .client
            .call(n.min(6), &describe.with_include_authorized_operations(n >= 3))
            .groups;
        assert_eq!(
            (&*groups[0].group_state, &*groups[0].members[0].client_host),
            ("Stable", "/127.0.0.1")
        );
        assert_eq!(
            (&*groups[1].group_state, groups[1].error_code),
            ("Dead", if n >= 6 { 69 } else { 0 })
        );
        let listed = member.client.call(n.min(5), &ListGroupsRequest::default()).groups;
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| (&it.group_id, &*it.protocol_type))),
            [(&id, "consumer")]
        );

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![id.clone()]);
        assert_eq!(
            outcome(member.client.call(n.min(3), &delete).results[0].error_code),
            Err(NonEmptyGroup)
        );
        let leave = match (n, LeaveGroupRequest::default().with_group_id(id)) {
            (..3, leave) => leave.with_member_id(text(&member.id)),
            (_, leave) => {
                leave.with_members(vec![MemberIdentity::default().with_member_id(text(&member.id))])
            }
        };
        assert_eq!(member.client.call(n.min(5), &leave).error_code, 0);
        assert_eq!(member.client.call(n.min(3), &delete).results[0].error_code, 0);
        assert_eq!((member.fetch(None), member.delete_group()), (Ok(vec![]), Err(GroupIdNotFound)));
    }
}

#[test]
fn commits_and_members_outlast_a_kill() {
    let mut broker = start("");
    let (mut classic, mut gone) = (Member::sole(&broker, "classic"), Member::sole(&broker, "gone"));
    let [mut modern, mut rival] = [(); 2].map(|()| Member::tool(&broker, "modern"));
    assert_eq!(modern.beat(&modern.beat_request("t")), Ok(4));
    modern.commit(&[(0, 9, "")]).unwrap();
    gone.commit(&[(0, 1, "a"), (1, 2, "b"), (2, -2, "c")]).unwrap();
    gone.leave().unwrap();
    delete_offset(&mut gone, "t", 0).unwrap();
    classic.commit(&[(0, 5, "old"), (1, 6, "kept"), (2, 7, "cleared"), (3, 8, "")]).unwrap();
    classic.commit(&[(0, 3, "new"), (1, 6, "kept"), (2, 7, ""), (3, -1, "")]).unwrap();
    broker.kill();
    broker.boot();

    [&mut classic, &mut gone, &mut modern, &mut rival]
        .into_iter()
        .for_each(|it| it.reconnect(&broker));
    assert_eq!(
        classic.fetch(Some(&[0, 1, 2, 3])).unwrap(),
        ["0:3:new", "1:6:kept", "2:7:", "3:-1:"]
    );
    assert_eq!(gone.fetch(None).unwrap(), ["1:2:b", "2:-2:c"]);
    assert_eq!(modern.fetch(None).unwrap(), ["0:9:"]);
    assert_eq!([classic.heartbeat(), gone.commit(&[(0, 1, "")])], [Ok(()), Err(UnknownMemberId)]);
    rival.id = "rival".into();
    assert_eq!(rival.beat(&rival.beat_request("t")), Ok(0), "the first member still has them all");
    assert_eq!(modern.beat(&modern.beat_request("t")), Ok(2));
    assert_eq!(rival.beat(&rival.beat_request("t")), Ok(2));
    assert_eq!(
        list(&mut rival.client),
        ["classic:classic:Stable", "gone:classic:Empty", "modern:consumer:Stable"]
    );
}

#[test]
fn a_pattern_follows_the_topics_and_an_empty_group_changes_its_protocol() {
    let broker = start("");
    let (mut classic, mut modern) = (Member::sole(&broker, "g"), Member::tool(&broker, "g"));
    let pattern = |member: &Member, regex: &str| {
        let request = member.beat_request("t").with_subscribed_topic_names(None);
        request.with_subscribed_topic_regex(Some(text(regex)))
    };
    assert_eq!(modern.beat(&pattern(&modern, "t")), Err(GroupIdNotFound));
    classic.leave().unwrap();
    let too_long = format!("(?x)t{}", " ".repeat(16 << 10));
    for malformed_or_costly in ["t)|(u", "(t{1000}){1000}", &too_long] {
        let refused = modern.beat(&pattern(&modern, malformed_or_costly));
        assert_eq!(refused, Err(InvalidRegularExpression));
    }
    assert_eq!(modern.beat(&pattern(&modern, r"t|new\.\d")), Ok(4));
    assert_eq!(Member::tool(&broker, "g").join(9, 5), Err(InconsistentGroupProtocol));

    broker.create_topic("new.10", 1);
    broker.create_topic("new.1", 2);
    let bare = |member: &Member| member.beat_request("t").with_subscribed_topic_names(None);
    eventually("the new topic is assigned", || modern.beat(&bare(&modern)) == Ok(6));
    for version in 0..=1 {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id("g")]);
        let group = modern.client.call(version, &request).groups.remove(0);
        let topics = group.members[0].assignment.topic_partitions.iter();
        let mut topics = Vec::from_iter(topics.map(|it| it.topic_name.as_str()));
        topics.sort_unstable();
        assert_eq!((&*group.assignor_name, topics), ("uniform", vec!["new.1", "t"]));
    }
    assert_eq!(delete_offset(&mut modern, "new.1", 0), Err(GroupSubscribedToTopic));
    assert_eq!(delete_offset(&mut modern, "new.10", 0), Ok(()));
}

#[test]
fn what_cannot_be_served_gets_kafkas_code_and_stores_nothing() {
    let broker = start("");
    let mut tool = Member::tool(&broker, "g");
    assert_eq!(tool.commit_each("none", &[(0, 1, "")]), [Err(UnknownTopicOrPartition)]);
    assert_eq!(list(&mut tool.client), [""; 0]);
    let (most, more) = ("m".repeat(4096), "m".repeat(4097));
    assert_eq!(
        tool.commit_each("t", &[(4, 1, ""), (-1, 1, ""), (0, 1, &more), (1, 1, &most)]),
        [
            Err(UnknownTopicOrPartition),
            Err(UnknownTopicOrPartition),
            Err(OffsetMetadataTooLarge),
            Ok(())
        ]
    );
    assert_eq!(tool.fetch(None).unwrap(), [format!("1:1:{most}")]);
    for name in ["", "a\nb", &"g".repeat(256)] {
        assert_eq!(Member::on(broker.connect(), name).join(9, 5), Err(InvalidGroupId));
    }
    let find = FindCoordinatorRequest::default().with_key_type(2);
    let found =
        tool.client.call(4, &find.with_coordinator_keys(vec![text("id")])).coordinators.remove(0);
    assert_eq!(outcome(found.error_code), Err(InvalidRequest));
    assert_says(&found.error_message.unwrap(), &["only groups and transactions"]);
}

#[test]
fn groups_with_nothing_in_them_make_room_for_new_ones() {
    let broker = start("maxGroups=4");
    broker.create_group("operators");
    Member::sole(&broker, "operators").leave().unwrap();
    Member::tool(&broker, "offsets").commit(&[(0, 1, "")]).unwrap();
    let mut live = Member::sole(&broker, "live");
    (0..3).for_each(|n| Member::sole(&broker, &format!("console-{n}")).leave().unwrap());
    Member::sole(&broker, "last");
    assert_eq!(Member::tool(&broker, "one-more").join(9, 5), Err(PolicyViolation));
    let names = Vec::from_iter(
        list(&mut live.client).iter().map(|it| it.split(':').next().unwrap().to_owned()),
    );
    assert_eq!(names, ["last", "live", "offsets", "operators"]);
}

pub fn rewind(group: &str) -> Command {
    let request = Command::request(INVOKE_BROKER_TO_RESET_OFFSET).with("group", group);
    request.with("topic", "t").with("timestamp", 0).with("isForce", true)
}

#[test]
fn a_group_has_one_set_of_offsets_and_members_of_one_protocol() {
    let broker = start("");
    let (client, mut member) = (broker.client(), Member::sole(&broker, "g"));
    let heartbeat = || {
        let consumers = json!([{ "groupName": "g", "subscriptionDataSet": [] }]);
        let body = json!({ "clientID": "rocket", "consumerDataSet": consumers });
        Command::request(HEART_BEAT).with_body(body.to_string())
    };
    let stats = block_on(client.group_stats(Groups::Named("g"))).unwrap().remove(0);
    assert_eq!((stats.members, stats.protocol.as_deref()), (1, Some("kafka")));
    assert!(stats.topics["t"].backlog.is_some());
    member.commit(&[(0, 5, "note")]).unwrap();
    assert_eq!(block_on(client.consumer_offset("g", &queue("t", 0))).unwrap(), Some(5));
    let delete = Command::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", "g");
    for request in [heartbeat(), rewind("g"), delete] {
        assert_says(
            &block_on(client.call(request)).unwrap_err().to_string(),
            &["has Kafka consumers"],
        );
    }

    member.leave().unwrap();
    block_on(client.call(rewind("g"))).unwrap();
    let mut tool = Member::tool(&broker, "g");
    assert_eq!(tool.fetch(Some(&[0])).unwrap(), ["0:0:"]);
    tool.commit(&[(0, 2, "")]).unwrap();
    assert_eq!(tool.fetch(Some(&[0])).unwrap(), ["0:2:"], "the rewind swallows no commit");
    tool.commit(&[(0, -2, "earliest")]).unwrap();
    assert_eq!(block_on(client.consumer_offset("g", &queue("t", 0))).unwrap(), Some(0));
    block_on(client.call(rewind("g"))).unwrap();
    assert_eq!(
        tool.fetch(Some(&[0])).unwrap(),
        ["0:0:"],
        "nothing of the commit outlasts a rewind"
    );

    block_on(client.call(heartbeat())).unwrap();
    assert_eq!(tool.commit(&[(0, 3, "")]), Err(UnknownMemberId));
    assert_eq!(
        [tool.join(9, 5), tool.delete_group()],
        [Err(InconsistentGroupProtocol), Err(NonEmptyGroup)]
    );
    assert_eq!(list(&mut tool.client), ["g:classic:Stable"]);
    assert_eq!(&*tool.describe().members[0].client_id, "rocket");
}

#[test]
fn joins_that_wait_hold_no_budget_and_are_answered_when_the_broker_stops() {
    let mut broker = start("memoryBudget=64MiB");
    let mut first = Member::sole(&broker, "g");
    let joining = Vec::from_iter((0..24).map(|_| {
        let mut member = Member { padding: 500_000, ..Member::on(broker.connect(), "g") };
        std::thread::spawn(move || member.join(0, 0))
    }));
    eventually("all joins are read", || first.describe().members.len() == 25);
    broker.stop();
    joining.into_iter().for_each(|it| assert_eq!(it.join().unwrap(), Err(NotCoordinator)));
}
