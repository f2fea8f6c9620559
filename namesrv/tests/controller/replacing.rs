use std::time::{Duration, Instant};

use ringmq_cluster::replicas::Change;
use ringmq_config::ControllerPeer;
use ringmq_controller::{Instruction, RaftRole};

use crate::rig::*;

/// Watches for several times as long as forming or an election takes.
async fn assert_no_leader(rig: &Rig, outsiders: &[usize]) {
    let since = Instant::now();
    eventually("it has watched for long enough", async || {
        let survey = rig.survey().await;
        assert!(survey.leader().is_none(), "{survey:?}");
        for &n in outsiders {
            assert_eq!(survey.controllers[n].role, Some(RaftRole::Outsider));
        }
        (since.elapsed() > Duration::from_secs(2)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn each_in_turn_can_be_wiped_and_rejoins_unaided() {
    let mut rig = Rig::formed(3).await;
    let group = rig.group().await;
    for n in 0..3 {
        rig.wipe(n).await;
        rig.start(n).await;
        rig.settled().await;
        group[0].propose(Change::InSync([group[0].id, group[1].id].into())).await;
    }
    rig.stop(rig.settled().await).await;
    let roster = group[0].propose(Change::HandOver(group[1].id)).await;
    assert_eq!((roster.master, roster.epoch), (group[1].id, 2));
}

#[tokio::test]
async fn a_wiped_one_does_not_help_a_stale_one_to_a_majority() {
    let mut rig = Rig::formed(3).await;
    let group = rig.group().await;
    rig.stop(2).await;
    let roster = group[0].propose(Change::HandOver(group[1].id)).await;
    rig.stop(1).await;
    rig.wipe(0).await;
    rig.start(0).await;
    rig.start(2).await;
    assert_no_leader(&rig, &[0]).await;
    rig.start(1).await;
    rig.settled().await;
    let kept = async || rig.survey().await.groups.remove("a").filter(|view| view.is_leader);
    assert_eq!(eventually("one leads", kept).await.sync_state_set, Some(roster));
}

#[tokio::test]
async fn a_wiped_majority_does_not_found_a_second_set() {
    let mut rig = Rig::formed(3).await;
    rig.stop(2).await;
    for n in 0..2 {
        rig.wipe(n).await;
    }
    for n in 0..2 {
        rig.start(n).await;
    }
    assert_no_leader(&rig, &[0, 1]).await;
    rig.start(2).await;
    assert_no_leader(&rig, &[0, 1]).await;
    rig.wipe(2).await;
    rig.start(2).await;
    rig.settled().await;
}

#[tokio::test]
async fn one_is_replaced_at_a_new_address_and_the_old_one_stays_out() {
    let mut rig = Rig::formed(3).await;
    let group = rig.group().await;
    let old = rig.settled().await;
    let name = format!("n{old}");
    let replace = Instruction::Replace { name, address: Some(rig.addresses[3].clone()) };
    assert!(rig.instruct(replace.clone()).await.unwrap_err().contains("start the new controller"));
    rig.peers[old].address = rig.addresses[3].clone();
    rig.start(3).await;
    let add = Instruction::Add { address: rig.addresses[3].clone() };
    assert!(rig.instruct(add).await.unwrap_err().contains("controller replace"));
    rig.instruct(replace).await.unwrap();
    let is_out = async || (rig.role(old).await == Some(RaftRole::Outsider)).then_some(());
    eventually("the old one is out", is_out).await;
    let add = Instruction::Add { address: rig.addresses[old].clone() };
    assert!(rig.instruct(add).await.unwrap_err().contains("delete its store"));

    rig.stop((old + 1) % 3).await;
    assert_eq!(group[0].propose(Change::HandOver(group[1].id)).await.master, group[1].id);
}

#[tokio::test]
async fn one_can_move_with_its_store() {
    let mut rig = Rig::formed(3).await;
    rig.stop(2).await;
    let from = rig.config(2).controller.store_path;
    rig.peers[2].address = rig.addresses[3].clone();
    let to = rig.config(3).controller.store_path;
    std::fs::rename(from.parent().unwrap(), to.parent().unwrap()).unwrap();
    rig.start(3).await;
    let address = Some(rig.addresses[3].clone());
    rig.instruct(Instruction::Replace { name: "n2".into(), address }).await.unwrap();
    rig.stop(0).await;
    rig.settled().await;
}

#[tokio::test]
async fn one_grows_to_three_and_none_is_removed_from_a_bare_majority() {
    let mut rig = Rig::formed(1).await;
    let group = rig.group().await;
    let remove = |name: &str| Instruction::Remove { name: name.into() };
    assert!(rig.instruct(remove("n0")).await.unwrap_err().contains("no majority"));
    for n in 1..3 {
        let address = rig.addresses[n].clone();
        rig.peers.push(ControllerPeer { id: format!("n{n}"), address: address.clone() });
        rig.start(n).await;
        rig.instruct(Instruction::Add { address }).await.unwrap();
    }
    rig.stop(0).await;
    assert_eq!(group[0].propose(Change::HandOver(group[1].id)).await.master, group[1].id);
    assert!(rig.instruct(remove("n1")).await.unwrap_err().contains("no majority"));
    assert!(rig.instruct(remove("n7")).await.unwrap_err().contains("no controller has"));
    rig.instruct(remove("n0")).await.unwrap();
    assert_eq!(
        ringmq_controller::describe_quorum(&Default::default(), &rig.addresses[1..2])
            .await
            .controllers
            .len(),
        2
    );
}
