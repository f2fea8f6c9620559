//! Masters, slaves, the number of copies, and the controllers.

use ringmq_cluster::replicas::ReplicationMode;

use super::brokers::is_loopback;
use super::{Diagnosis, Severity};
use crate::humanize::{size, some};
use crate::replicas::{Group, Replica, Replicas, Role, State};
use crate::{Admin, BrokerOverview, Result};

const BEHIND_BYTES: u64 = 64 << 20;
const SEE_STATUS: &str = "`ringmq cluster status` and that broker's log say more.";

impl Admin {
    pub(super) async fn check_replicas(
        &self,
        diagnosis: &mut Diagnosis,
        routed: &[BrokerOverview],
    ) -> Result<()> {
        let status = self.replicas(&[], &[]).await?;
        for group in &status.groups {
            let name = &group.broker_name;
            let is_down = routed.iter().any(|broker| broker.name == *name && broker.is_down);
            if is_down && group.replicas.iter().all(|it| it.state == State::Unreachable) {
                let remedy =
                    format!("Start it. If it is gone for good, `ringmq cluster forget {name}`.");
                let problem =
                    format!("{name} is down, so it has no master and its messages cannot be read.");
                diagnosis.add(Severity::Error, "no_master", problem, &remedy);
                continue;
            }
            if !routed.iter().any(|broker| broker.name == *name && broker.is_master) {
                let remedy = "Start it, or `ringmq cluster promote` a slave. Under a controller, `ringmq cluster status` says what it waits for.";
                let problem = format!("{name} has no master, so it takes no sends.");
                diagnosis.add(Severity::Error, "no_master", problem, remedy);
            }
            for replica in &group.replicas {
                check_damage(diagnosis, group, replica);
                if let Some(why) = &replica.kafka_refusal {
                    let (cause, remedy) = why.split_once("; ").unwrap_or((why, "see its log"));
                    let problem = format!("{name} refuses Kafka's records: {cause}.");
                    diagnosis.add(
                        Severity::Error,
                        "upgrade",
                        problem,
                        &format!("To mend it, {remedy}."),
                    );
                }
                let overview = routed.iter().find(|broker| broker.address == replica.address);
                let told = overview.and_then(|it| it.stats.as_ref()?.refusal.as_ref());
                if told.is_none()
                    || told != replica.problem.as_ref()
                    || replica.state != State::RefusingWrites
                {
                    check_replica(diagnosis, group, replica);
                }
            }
            check_copies(diagnosis, group);
        }
        check_controllers(diagnosis, &status);
        Ok(())
    }
}

fn check_damage(diagnosis: &mut Diagnosis, group: &Group, replica: &Replica) {
    let name = &group.broker_name;
    let give_up = format!("`ringmq cluster give-up-damage {name}` lets consumers pass over them");
    let remedy = match (replica.role, group.replicas.len()) {
        (Some(Role::Slave), _) => {
            "Stop it, empty its store and start it, so that it copies the master's.".into()
        }
        (_, 1) => format!(
            "Check the disk, and restore those bytes from a backup. Failing that, {give_up}."
        ),
        _ => format!(
            "Make another replica the master, and empty this one's store. If none has those bytes, {give_up}."
        ),
    };
    for damage in &replica.damage {
        let problem = format!("{name} at {} has {damage}. Consumers stop there.", replica.address);
        diagnosis.add(Severity::Error, "damage", problem, &remedy);
    }
}

fn check_replica(diagnosis: &mut Diagnosis, group: &Group, replica: &Replica) {
    let who = format!("{} at {}", group.broker_name, replica.address);
    let lag = replica.lag_bytes.unwrap_or(0);
    let why = replica.problem.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    if replica.has_hung_disk {
        let remedy = "It carries on by itself once the disk does. With fixed roles, `ringmq cluster promote --force` makes a slave the master.";
        let problem = format!("{who} stores nothing{why}.");
        diagnosis.add(Severity::Error, "disk_hung", problem, remedy);
        return;
    }
    let (severity, problem) = match replica.state {
        State::RefusingWrites => {
            (Severity::Error, format!("The master {who} refuses writes{why}."))
        }
        State::CatchingUp => (
            Severity::Warning,
            format!("The replica {who} is out of sync, {} behind{why}.", size(lag)),
        ),
        State::Following if lag > BEHIND_BYTES => {
            (Severity::Warning, format!("The replica {who} is {} behind.", size(lag)))
        }
        State::NotCopying => (Severity::Warning, format!("The replica {who} is not copying{why}.")),
        State::Unreachable if group.replicas.len() > 1 => {
            (Severity::Warning, format!("The replica {who} is down, and falls behind."))
        }
        _ => return,
    };
    diagnosis.add(severity, "replica", problem, SEE_STATUS);
}

fn check_copies(diagnosis: &mut Diagnosis, group: &Group) {
    let in_sync = Vec::from_iter(group.replicas.iter().filter(|it| it.is_in_sync == Some(true)));
    let [only] = in_sync[..] else { return };
    let is_meant_to_be_alone =
        group.replicas.len() == 1 && group.mode == Some(ReplicationMode::Async);
    let severity = match is_meant_to_be_alone {
        // Such a broker is for development.
        true if is_loopback(&only.address) => return,
        true => Severity::Warning,
        false => Severity::Error,
    };
    let problem = format!(
        "{} has one copy of its newest messages, at {}. They are lost if that disk is.",
        group.broker_name, only.address
    );
    let remedy =
        "Start the replicas that `ringmq cluster status` misses, or add one with an empty store.";
    diagnosis.add(severity, "one_copy", problem, remedy);
}

fn check_controllers(diagnosis: &mut Diagnosis, Replicas { groups, controllers, .. }: &Replicas) {
    for controller in controllers.iter().filter(|it| it.role.is_none()) {
        let problem = format!("The controller at {} does not answer.", controller.address);
        let remedy = "Start it. Failover needs most of the controllers.";
        diagnosis.add(Severity::Warning, "controller", problem, remedy);
    }
    let replicas = || groups.iter().flat_map(|group| &group.replicas);
    let cut_off =
        some(replicas().filter(|it| it.has_controller == Some(false)).map(|it| &it.address));
    // The leader may be out of reach from here alone.
    let has_leader =
        controllers.iter().any(|it| it.role == Some(ringmq_controller::RaftRole::Leader))
            || replicas().any(|it| it.has_controller == Some(true));
    if !controllers.is_empty() && !has_leader {
        let answering = controllers.iter().filter(|it| it.role.is_some()).count();
        let problem = format!(
            "The controllers have no majority: {answering} of {} answer, and none leads. No group can fail over, or go on without a replica.",
            controllers.len()
        );
        let remedy = "Start the others. `ringmq controller status` shows them.";
        diagnosis.add(Severity::Error, "no_controller", problem, remedy);
    } else if !cut_off.is_empty() {
        let problem = format!(
            "The controller that leads is not heard by {cut_off}, which therefore cannot lead."
        );
        let remedy = "Check controllerAddr and the network. The broker's log has the cause.";
        diagnosis.add(Severity::Error, "no_controller", problem, remedy);
    }
}
