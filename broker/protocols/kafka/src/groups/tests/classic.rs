use ResponseError::*;

use super::*;

fn code(error: ResponseError) -> i16 {
    error.code()
}

impl Site {
    fn new_id(&mut self, protocols: &[&str]) -> String {
        let asked = self.join(&join_request("", None, protocols)).try_recv().unwrap();
        assert_eq!(asked.error_code, code(MemberIdRequired));
        asked.member_id.to_string()
    }

    /// Each is static if it has an instance, and is assigned its number. The first leads.
    fn settle(&mut self, instances: &[Option<&str>]) -> Vec<JoinGroupResponse> {
        let mut join = |&instance: &Option<&str>| {
            let id = if instance.is_some() { String::new() } else { self.new_id(&["p"]) };
            self.join(&join_request(&id, instance, &["p"]))
        };
        let joins = Vec::from_iter(instances.iter().map(&mut join));
        self.pass(SECOND);
        let joined = Vec::from_iter(joins.into_iter().map(|mut it| it.try_recv().unwrap()));
        joined.iter().for_each(|it| _ = self.sync(it, |number| vec![number as u8]).unwrap());
        assert_eq!(self.state(), "Stable");
        joined
    }
}

#[test]
fn members_that_start_together_share_the_first_generation() {
    let mut site = Site::new(&[]);
    let offers: [&[&str]; 3] = [&["own", "a", "b"], &["b", "a"], &["b", "a", "b"]];
    let mut joins = offers.map(|protocols| {
        site.pass(TIMEOUTS.initial_delay / 2);
        let id = site.new_id(protocols);
        site.join(&join_request(&id, None, protocols))
    });
    let stranger = site.join(&join_request("", None, &["own"])).try_recv().unwrap();
    assert_eq!(stranger.error_code, code(InconsistentGroupProtocol));
    assert!(joins[0].try_recv().is_err());
    site.pass(TIMEOUTS.initial_delay);
    let [leader, second, _] = joins.map(|mut it| it.try_recv().unwrap());
    assert_eq!((leader.generation_id, leader.protocol_name.as_deref()), (1, Some("b")));
    assert_eq!(
        (leader.members.len(), second.members.len(), &second.leader),
        (3, 0, &leader.member_id)
    );

    let mut waiting = site.sync(&second, |_| unreachable!()).unwrap();
    assert!(waiting.try_recv().is_err());
    assert_eq!(site.commit(&second.member_id, 1, partition(0)), Err(RebalanceInProgress));
    site.sync(&leader, |number| leader.members[number].member_id.as_bytes().into()).unwrap();
    assert_eq!(waiting.try_recv().unwrap().assignment, second.member_id.as_bytes());
}

#[test]
fn only_a_member_of_this_generation_commits() {
    let mut site = Site::new(&[]);
    assert_eq!(site.commit("", -1, partition(0)), Ok(()));
    let id = site.settle(&[None])[0].member_id.clone();
    let outcomes = [(&*id, 1), (&id, 0), ("other", 1), ("", -1)];
    assert_eq!(
        outcomes.map(|(id, generation)| site.commit(id, generation, partition(0))),
        [Ok(()), Err(IllegalGeneration), Err(UnknownMemberId), Err(UnknownMemberId)]
    );
    site.group.leave(&id, None, site.now).unwrap();
    assert_eq!((site.state(), site.group.bytes()), ("Empty", 0));
    site.store(|| true);
    assert_eq!(site.stored.len(), 1);
}

#[test]
fn a_member_that_does_not_join_again_or_never_syncs_is_removed_in_time() {
    let mut site = Site::new(&[]);
    let [leader, slow] = site.settle(&[None, None]).try_into().unwrap();
    let mut join = site.join(&join_request(&leader.member_id, None, &["p"]));
    for _ in 1..REBALANCE.as_secs() {
        assert_eq!(site.heartbeat(&slow.member_id, 1), Err(RebalanceInProgress));
        assert!(site.pass(SECOND).is_empty());
    }
    assert_eq!(site.commit(&slow.member_id, 1, partition(0)), Ok(()));
    assert_eq!(site.pass(SECOND), [&*slow.member_id]);
    assert_eq!(join.try_recv().unwrap().members.len(), 1);
    for _ in 1..REBALANCE.as_secs() {
        assert_eq!(site.heartbeat(&leader.member_id, 2), Ok(()));
        site.pass(SECOND);
    }
    assert_eq!(site.pass(SECOND), [&*leader.member_id]);
    assert_eq!(site.state(), "Empty");
}

#[test]
fn an_unused_id_holds_up_a_rebalance_only_for_its_session() {
    let mut site = Site::new(&[]);
    let leader = site.settle(&[None]).remove(0);
    site.new_id(&["p"]);
    let mut join = site.join(&join_request(&leader.member_id, None, &["p"]));
    assert!(join.try_recv().is_err());
    site.pass(TIMEOUTS.session);
    assert_eq!(join.try_recv().unwrap().generation_id, 2);
}

#[test]
fn a_static_member_is_replaced_without_a_rebalance() {
    for version in [5, 9] {
        let mut site = Site { version, ..Site::new(&[]) };
        let former = site.settle(&[Some("a"), Some("b")]).remove(0);
        let new = site.join(&join_request("", Some("a"), &["p"])).try_recv().unwrap();
        assert_eq!((new.generation_id, new.skip_assignment), (1, version == 9));
        assert_eq!(new.leader == new.member_id, version == 9);
        site.crash(|| true);
        let mut synced = site.sync(&new, |_| vec![9]).unwrap();
        assert_eq!(synced.try_recv().unwrap().assignment, [0][..]);
        let fenced = site.join(&join_request(&former.member_id, Some("a"), &["p"])).try_recv();
        assert_eq!((fenced.unwrap().error_code, site.state()), (code(FencedInstanceId), "Stable"));
        site.group.leave("", Some("b"), site.now).unwrap();
        assert_eq!(site.state(), "PreparingRebalance");
    }
}

#[test]
fn a_restored_group_goes_on_unless_a_member_had_left() {
    let mut site = Site::new(&[]);
    let [stays, leaves] = site.settle(&[None, None]).try_into().unwrap();
    site.pass(TIMEOUTS.session / 2);
    site.crash(|| true);
    assert!(site.pass(TIMEOUTS.session - SECOND).is_empty());
    assert_eq!(site.heartbeat(&stays.member_id, 1), Ok(()));
    site.group.leave(&leaves.member_id, None, site.now).unwrap();
    site.crash(|| true);
    assert_eq!(site.heartbeat(&stays.member_id, 1), Err(RebalanceInProgress));
    assert_eq!(site.commit(&leaves.member_id, 1, partition(0)), Err(UnknownMemberId));
}

#[test]
fn ids_and_assignments_are_bounded() {
    let mut site = Site::new(&[]);
    let leader = site.settle(&[None]).remove(0);
    let joined = site.join(&join_request(&leader.member_id, None, &["p"])).try_recv().unwrap();
    assert_eq!(site.sync(&joined, |_| vec![0; MAX_MEMBER_BYTES + 1]).err(), Some(MessageTooLarge));
    let refusal =
        |site: &mut Site| site.join(&join_request("", None, &["p"])).try_recv().unwrap().error_code;
    site.room = MEMBER_OVERHEAD - 1;
    assert_eq!(refusal(&mut site), code(GroupMaxSizeReached));
    site.room = usize::MAX;
    (1..MAX_MEMBERS).for_each(|_| _ = site.new_id(&["p"]));
    assert_eq!(refusal(&mut site), code(GroupMaxSizeReached));
    site.pass(REBALANCE);
    assert_eq!(site.group.bytes(), 0);
}
