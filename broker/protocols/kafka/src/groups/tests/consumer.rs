use ResponseError::*;

use super::*;

fn joining(id: &str) -> ConsumerGroupHeartbeatRequest {
    whole(owning(id, 0, &BTreeSet::new()), &["t0"])
}

fn partitions<const N: usize>(indexes: [i32; N]) -> Option<BTreeSet<Partition>> {
    Some(indexes.map(partition).into())
}

impl Site {
    fn step(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> (i32, Option<BTreeSet<Partition>>) {
        let response = self.beat(request).unwrap();
        (response.member_epoch, assigned(&response))
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut site = Site::new(&[2]);
    assert_eq!(site.step(&joining("a")), (1, partitions([0, 1])));
    assert_eq!(site.step(&joining("b")), (2, partitions([])));
    assert_eq!(site.step(&bare("a", 1)), (1, partitions([0])));
    assert_eq!(site.step(&bare("a", 1)), (1, None));
    assert_eq!((site.step(&bare("b", 2)), site.state()), ((2, None), "Reconciling"));
    assert_eq!(site.commit("a", 1, partition(1)), Ok(()));

    let released = owning("a", 1, &partitions([0]).unwrap());
    assert_eq!(site.step(&released).0, 2);
    assert_eq!(site.step(&released), (2, partitions([0])), "it has missed the response");
    assert_eq!((site.step(&bare("b", 2)), site.state()), ((2, partitions([1])), "Stable"));
    assert_eq!(
        [0, 1].map(|it| site.commit("a", 1, partition(it))),
        [Ok(()), Err(StaleMemberEpoch)]
    );
    let still_owns = owning("a", 1, &partitions([0, 1]).unwrap());
    assert_eq!(
        [still_owns, bare("a", 3)].map(|it| site.beat(&it).err()),
        [Some(FencedMemberEpoch); 2]
    );
    assert_eq!(site.group.check_fetch(Some("a"), 1), Err(StaleMemberEpoch));
}

#[test]
fn a_member_that_keeps_a_partition_past_its_rebalance_timeout_is_removed() {
    let mut site = Site::new(&[2]);
    site.step(&joining("a"));
    site.step(&joining("b"));
    let mut late = Vec::new();
    for _ in 0..REBALANCE.as_secs() {
        site.step(&bare("a", 1));
        site.step(&bare("b", 2));
        late.extend(site.pass(SECOND));
    }
    assert_eq!(late, ["a"]);
    assert_eq!(site.step(&bare("b", 2)), (3, partitions([0, 1])));
    assert_eq!(site.commit("a", 1, partition(0)), Err(UnknownMemberId));
}

#[test]
fn a_static_members_partitions_wait_for_its_successor() {
    let mut site = Site::new(&[1]);
    let fixed = |request: ConsumerGroupHeartbeatRequest| request.with_instance_id(Some(text("i")));
    site.step(&fixed(joining("a")));
    site.step(&joining("b"));
    assert_eq!(site.beat(&fixed(joining("c"))).err(), Some(UnreleasedInstanceId));
    assert_eq!(site.step(&fixed(bare("a", -2))).0, -2);
    assert_eq!(site.step(&bare("b", 2)), (2, None));
    assert_eq!(site.step(&fixed(joining("c"))), (2, partitions([0])));
    assert_eq!(site.beat(&fixed(bare("a", 1))).err(), Some(FencedInstanceId));
    site.store(|| true);
    assert_eq!(site.stored.len(), 3);
}

#[test]
fn a_new_topic_is_shared_out_among_all_whose_pattern_matches_it() {
    let mut site = Site::new(&[0]);
    for id in ["a", "b"] {
        let request = joining(id).with_subscribed_topic_names(None);
        site.step(&request.with_subscribed_topic_regex(Some(text("t"))));
    }
    site.topics = Sizes(vec![2, 4]);
    let shares = [bare("a", 1), bare("b", 2)].map(|it| site.step(&it));
    assert_eq!(shares.map(|(epoch, share)| (epoch, share.unwrap().len())), [(3, 3); 2]);
    assert_eq!(site.group.topics(), Some(["t0", "t1"].into()));
}

#[test]
fn a_crowd_that_joins_a_large_group_shares_its_new_targets() {
    let mut site = Site::new(&[10_000]);
    let ids = Vec::from_iter((0..1000).map(|n| n.to_string()));
    assert!(ids.iter().all(|id| site.step(&joining(id)).0 == 1));
    assert_eq!(site.state(), "Assigning");
    site.pass(SECOND);
    for id in &ids {
        let (epoch, share) = site.step(&owning(id, 1, &BTreeSet::new()));
        assert_eq!((epoch, share.unwrap().len()), (2, 10));
    }
}

#[test]
fn a_group_changes_its_protocol_only_while_it_is_empty() {
    let mut site = Site::new(&[1]);
    site.step(&joining("a"));
    site.store(|| true);
    assert!(site.group.make_classic().is_none());
    site.step(&bare("a", -1));
    assert_eq!(site.group.bytes(), 0);
    let _join = site.join(&join_request("", Some("i"), &["p"]));
    assert!(site.group.make_consumer().is_none());
    site.crash(|| true);
    assert_eq!((site.group.listing().0, site.stored.len()), ("classic", 1));
}

#[test]
fn a_malformed_heartbeat_is_refused() {
    let mut site = Site::new(&[1]);
    let refused = [
        joining(""),
        joining("a").with_topic_partitions(None),
        joining("a").with_subscribed_topic_names(None),
        bare("a", -2),
        bare("a", i32::MIN),
        whole(joining("a"), &[&"t".repeat(MAX_MEMBER_BYTES)]),
    ];
    assert_eq!(refused.map(|it| site.beat(&it).err()), [Some(InvalidRequest); 6]);
    let request = joining("a").with_server_assignor(Some(text("sticky")));
    assert_eq!(site.beat(&request).err(), Some(UnsupportedAssignor));
    site.room = 0;
    assert_eq!(site.beat(&joining("a")).err(), Some(GroupMaxSizeReached));
}
