//! Makes one picture of each group from what its replicas, the controllers and the routes say.

use std::collections::BTreeMap;

use ringmq_client::Error;
use ringmq_cluster::damage::DamageReport;
use ringmq_cluster::replicas::{ReplicaReport, ReplicaStatus, ReplicationMode, SyncStateSet};
use ringmq_remoting::code::response::REQUEST_CODE_NOT_SUPPORTED;
use serde::Serialize;
use utoipa::ToSchema;

use super::discovery::Discovery;

#[derive(Serialize, ToSchema)]
#[schema(as = ReplicaGroup)]
pub struct Group {
    pub broker_name: String,
    /// Its master makes the changes to the cluster catalog.
    pub is_coordinator: bool,
    pub mode: Option<ReplicationMode>,
    pub epoch: Option<u32>,
    /// The controllers' record.
    #[serde(rename = "roster")]
    pub sync_set: Option<SyncState>,
    pub replicas: Vec<Replica>,
}

/// A group's master and in-sync set, by client address.
#[derive(Serialize, ToSchema)]
#[schema(as = Record)]
pub struct SyncState {
    pub epoch: u32,
    pub master: Option<String>,
    pub in_sync: Vec<String>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Replica {
    pub address: String,
    pub role: Option<Role>,
    pub broker_id: Option<u64>,
    pub epoch: Option<u32>,
    pub is_in_routes: bool,
    pub is_in_sync: Option<bool>,
    pub lag_bytes: Option<u64>,
    pub state: State,
    pub problem: Option<String>,
    /// Why a master takes RocketMQ's messages, and none of Kafka's.
    pub kafka_refusal: Option<String>,
    /// A disk of its store completes no writes. `problem` names it.
    pub has_hung_disk: bool,
    /// Whether it hears a controller that has a majority. Null with fixed roles.
    pub has_controller: Option<bool>,
    pub set_aside: Vec<String>,
    /// The parts of its store at which readers stop.
    pub damage: Vec<DamageReport>,
    pub tunnel_seconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Master,
    Slave,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReplicaState)]
pub enum State {
    TakingWrites,
    RefusingWrites,
    Following,
    CatchingUp,
    NotCopying,
    #[default]
    Unreachable,
    /// The broker does not know ringmq's request.
    Foreign,
}

pub(super) fn groups(discovery: &Discovery) -> Vec<Group> {
    let mut addresses: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, address) in discovery.members() {
        addresses.entry(name).or_default().push(address);
    }
    addresses.into_iter().map(|(name, addresses)| group(discovery, name, &addresses)).collect()
}

fn group(discovery: &Discovery, name: &str, addresses: &[&str]) -> Group {
    let reports = || discovery.answers().filter(|report| report.broker_name == name);
    let newest = reports().max_by_key(|report| (report.epoch, report.is_leading));
    let sync_set = discovery.control.groups.get(name).and_then(|view| view.sync_state_set.as_ref());
    let views = PeerViews {
        master: newest.filter(|report| report.is_leading),
        source: newest.and_then(|report| report.source.as_ref()),
        routes: discovery.routes.broker_addr_table.get(name).map(|group| &group.broker_addrs),
        record: sync_set.map(record),
        sync_set,
    };
    let replica = |address: &&str| {
        let replica = views.about(address);
        match discovery.reports.get(*address) {
            Some(Ok(report)) if report.broker_name == name => {
                // A store that was emptied is a new replica at the address of the old one.
                let is_newcomer =
                    sync_set.zip(report.id).is_some_and(|(it, id)| !it.in_sync.contains(&id));
                replica.with_own_report(report, is_newcomer || report.hung_disk.is_some())
            }
            Some(Ok(report)) => replica.with_problem(format!("{} is there", report.broker_name)),
            Some(Err(error)) => replica.with_error(error),
            None => replica.with_problem("it was not asked".into()),
        }
    };
    let mut replicas: Vec<Replica> = addresses.iter().map(replica).collect();
    replicas.sort_by_key(|it| (it.role != Some(Role::Master), it.broker_id.unwrap_or(u64::MAX)));
    // A slave with a fixed role does not say what its master waits for.
    let mode = views.master.map(|report| report.mode);
    Group {
        broker_name: name.into(),
        is_coordinator: false,
        mode: sync_set.map(|_| ReplicationMode::Controller).or(mode),
        epoch: newest.map(|report| report.epoch).max(sync_set.map(|sync_set| sync_set.epoch)),
        sync_set: views.record,
        replicas,
    }
}

fn record(sync_set: &SyncStateSet) -> SyncState {
    let address = |id| sync_set.members.get(id).map(|member| member.address.clone());
    let mut in_sync: Vec<String> = sync_set.in_sync.iter().filter_map(address).collect();
    in_sync.sort();
    SyncState { epoch: sync_set.epoch, master: address(&sync_set.master), in_sync }
}

/// What others say of a group's replicas, which covers one that does not answer.
struct PeerViews<'a> {
    master: Option<&'a ReplicaReport>,
    /// The master as a slave knows it.
    source: Option<&'a ReplicaStatus>,
    routes: Option<&'a BTreeMap<u64, String>>,
    sync_set: Option<&'a SyncStateSet>,
    record: Option<SyncState>,
}

impl PeerViews<'_> {
    fn about(&self, address: &str) -> Replica {
        let status = self.master.and_then(|it| it.replicas.iter().find(|c| c.address == address));
        let routed = self.routes.into_iter().flatten().find(|(_, listed)| *listed == address);
        let is_master = match (&self.record, self.master) {
            (Some(record), _) => record.master.as_deref() == Some(address),
            (None, Some(master)) => master.address == address,
            (None, None) => self.source.is_some_and(|source| source.address == address),
        };
        let mut members = self.sync_set.into_iter().flat_map(|sync_set| sync_set.members.values());
        let broker_id = (is_master.then_some(0))
            .or(members.find(|member| member.address == address).map(|member| member.broker_id))
            .or(status.map(|status| status.broker_id))
            .or(routed.map(|(id, _)| *id));
        let is_in_sync = match (&self.record, self.master) {
            (Some(record), _) => {
                let is_listed = record.in_sync.iter().any(|member| member == address);
                Some(is_listed && status.is_none_or(|status| status.is_in_sync))
            }
            (None, Some(_)) => Some(is_master || status.is_some_and(|status| status.is_in_sync)),
            (None, None) => None,
        };
        Replica {
            address: address.into(),
            role: broker_id.map(|id| if id == 0 { Role::Master } else { Role::Slave }),
            broker_id,
            is_in_routes: routed.is_some(),
            is_in_sync,
            lag_bytes: status.and_then(|status| status.lag_bytes),
            ..Replica::default()
        }
    }
}

impl Replica {
    fn with_own_report(self, report: &ReplicaReport, is_out_of_sync: bool) -> Self {
        let source = report.source.as_ref().filter(|source| source.is_linked);
        let is_in_sync = is_out_of_sync
            .then_some(false)
            .or(self.is_in_sync)
            .or(source.map(|source| source.is_in_sync));
        let (state, problem) = match source {
            _ if report.is_leading || report.broker_id == Some(0) => {
                match report.write_refusal().or(report.store_refusal.as_ref()) {
                    None => (State::TakingWrites, None),
                    Some(refusal) => (State::RefusingWrites, Some(refusal)),
                }
            }
            _ if report.hung_disk.is_some() => (State::NotCopying, report.hung_disk.as_ref()),
            None => (State::NotCopying, report.problem.as_ref()),
            Some(_) if is_in_sync == Some(true) => (State::Following, report.problem.as_ref()),
            Some(_) => {
                (State::CatchingUp, report.problem.as_ref().or(report.store_refusal.as_ref()))
            }
        };
        let is_master = matches!(state, State::TakingWrites | State::RefusingWrites);
        Self {
            role: Some(if is_master { Role::Master } else { Role::Slave }),
            broker_id: report.broker_id,
            epoch: Some(report.epoch),
            is_in_sync,
            lag_bytes: self.lag_bytes.or(source.and_then(|source| source.lag_bytes)),
            state,
            problem: problem.cloned(),
            kafka_refusal: report.batch_refusal.clone(),
            has_hung_disk: report.hung_disk.is_some(),
            has_controller: report.has_controller,
            set_aside: report.set_aside.clone(),
            tunnel_seconds: report.tunnel_seconds,
            ..self
        }
    }

    fn with_error(self, error: &Error) -> Self {
        match error.code() {
            Some(REQUEST_CODE_NOT_SUPPORTED) => Self { state: State::Foreign, ..self },
            _ => self.with_problem(error.to_string()),
        }
    }

    fn with_problem(self, problem: String) -> Self {
        // Others still count a replica that has just died, or one that they cannot do without.
        Self { problem: Some(problem), is_in_sync: Some(false), ..self }
    }
}
