//! Telling every controller that this broker lives, and hearing of its group.
//!
//! It has a thread of its own, so that recovering the store is not taken for death.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ringmq_client::{Connection, Dialer};
use ringmq_cluster::replicas::{
    Condition, HeartbeatResponse, ReplicaHeartbeat, ReplicaId, ReplicaReport, Room, SyncStateSet,
};
use ringmq_config::BrokerConfig;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::random;
use crate::StartError;
use crate::disk_watch::DiskState;

/// Well within a pulse's timeout, so that a dead connection is replaced in time.
const ANSWER_WITHIN: Duration = Duration::from_millis(900);
const LEADER_LASTS: Duration = Duration::from_secs(2);
const FAREWELL_WITHIN: Duration = Duration::from_millis(500);
/// A replica that expects an election asks this many times as often.
const EAGERNESS: u32 = 4;

#[derive(Clone, Default)]
pub(super) struct Heard {
    /// The newest from any controller.
    pub roster: Option<SyncStateSet>,
    pub dead: BTreeSet<ReplicaId>,
    pub room: BTreeMap<ReplicaId, Room>,
    pub problem: Option<String>,
    leader_at: Option<Instant>,
}

impl Heard {
    pub(super) fn has_leader(&self, now: Instant) -> bool {
        self.leader_at.is_some_and(|at| now.saturating_duration_since(at) < LEADER_LASTS)
    }
}

pub(super) struct Pulses {
    pub incarnation: u64,
    pulse: watch::Sender<ReplicaHeartbeat>,
    heard: watch::Receiver<Heard>,
}

#[derive(Clone)]
struct Line {
    pulse: watch::Receiver<ReplicaHeartbeat>,
    heard: watch::Sender<Heard>,
    news: watch::Sender<()>,
    report: watch::Sender<ReplicaReport>,
    disk: watch::Receiver<DiskState>,
    interval: Duration,
    dialer: Dialer,
}

impl Pulses {
    /// `None` with fixed roles. The first pulse goes once the broker has told of its store.
    pub(super) fn start(
        config: &BrokerConfig,
        id: ReplicaId,
        news: watch::Sender<()>,
        report: watch::Sender<ReplicaReport>,
        disk: watch::Receiver<DiskState>,
        dialer: &Dialer,
    ) -> Result<Option<Self>, StartError> {
        let settings = &config.replication;
        if !settings.controller_mode {
            return Ok(None);
        }
        let incarnation = random();
        let (pulse, pulses) = watch::channel(ReplicaHeartbeat {
            cluster: config.broker_cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            id,
            incarnation,
            address: config.advertised_addr(),
            ha_address: config.ha_address(),
            condition: Condition::Unfit,
            min_in_sync: settings.min_in_sync_replicas.unwrap_or(2),
            timeout_millis: settings.heartbeat_timeout.as_millis() as u64,
            ..ReplicaHeartbeat::default()
        });
        let (heard_sender, heard) = watch::channel(Heard::default());
        let interval = settings.heartbeat_interval;
        let mut line = Line {
            pulse: pulses,
            heard: heard_sender,
            news,
            report,
            disk,
            interval,
            dialer: dialer.clone(),
        };
        let controllers = settings.controller_addr.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(StartError::system("start a runtime"))?;
        let beat = async move {
            let _ = line.pulse.wait_for(|pulse| pulse.condition != Condition::Unfit).await;
            let lines = controllers.into_iter().map(|address| line.clone().run(address));
            lines.collect::<JoinSet<_>>().join_all().await;
        };
        let thread = std::thread::Builder::new().name("pulse".into());
        thread
            .spawn(move || runtime.block_on(beat))
            .map_err(StartError::system("start a thread"))?;
        Ok(Some(Self { incarnation, pulse, heard }))
    }

    pub(super) fn heard(&self) -> Heard {
        self.heard.borrow().clone()
    }

    pub(super) async fn await_leader(&self) {
        let _ = self.heard.clone().wait_for(|heard| heard.has_leader(Instant::now())).await;
    }

    /// A change goes out at once.
    pub(super) fn tell(&self, change: impl FnOnce(&mut ReplicaHeartbeat)) {
        self.pulse.send_if_modified(|pulse| {
            let before = pulse.clone();
            change(pulse);
            *pulse != before
        });
    }

    /// Spares the group the wait for a timeout.
    pub(super) async fn take_leave(&self) {
        self.tell(|pulse| (pulse.condition, pulse.proposal) = (Condition::Unfit, None));
        let (id, mut heard) = (self.pulse.borrow().id, self.heard.clone());
        let _ = timeout(FAREWELL_WITHIN, heard.wait_for(|heard| heard.dead.contains(&id))).await;
    }
}

impl Line {
    /// Ends with the broker.
    async fn run(mut self, address: String) {
        // The controller takes the close of a broker's last connection for its death.
        let (mut last_problem, mut last_answered) = (None, None);
        while self.pulse.has_changed().is_ok() {
            let problem = match timeout(ANSWER_WITHIN, self.dialer.connect(&address)).await {
                Ok(Ok(connection)) => {
                    self.beat(&connection, &mut last_problem, &mut last_answered).await
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("{address} does not answer"),
            };
            let is_first = last_problem.replace(problem.clone()).is_none();
            if self.pulse.has_changed().is_ok() && is_first {
                warn!("no answer from a controller, and will keep trying: {problem}");
            }
            self.heard.send_modify(|heard| heard.problem = Some(problem));
            self.report_leader();
            if !is_first {
                sleep(self.interval).await;
            }
        }
    }

    /// Returns what has gone wrong.
    async fn beat(
        &mut self,
        connection: &Connection,
        last_problem: &mut Option<String>,
        last_answered: &mut Option<Connection>,
    ) -> String {
        loop {
            let mut pulse = self.pulse.borrow_and_update().clone();
            if self.has_unfit_disk(pulse.id) {
                pulse.condition = Condition::Unfit;
            }
            let request = Command::request(request::PULSE).with_body(body::encode(&pulse));
            let view = match connection.call(&request, ANSWER_WITHIN).await {
                Ok(answer) => {
                    body::decode::<HeartbeatResponse>(&answer.body).map_err(|e| e.to_string())
                }
                Err(error) => Err(error.to_string()),
            };
            match view {
                Ok(view) => self.hear(view),
                Err(problem) => return problem,
            }
            *last_answered = Some(connection.clone());
            if last_problem.take().is_some() {
                info!("the controller {} answers again", connection.address());
            }
            let is_eager = pulse.condition == Condition::Orphaned || pulse.proposal.is_some();
            let pause = if is_eager { self.interval / EAGERNESS } else { self.interval };
            if let Ok(Err(_)) = timeout(pause, self.pulse.changed()).await {
                return "the broker has stopped".into();
            }
        }
    }

    /// A slave says so sooner and for longer than a master. If storage that all replicas share
    /// stalls, there is then nobody to elect, and the lead stays where it is.
    fn has_unfit_disk(&self, id: ReplicaId) -> bool {
        let is_master = self.heard.borrow().roster.as_ref().is_some_and(|it| it.master == id);
        *self.disk.borrow() >= if is_master { DiskState::Hung } else { DiskState::Slow }
    }

    fn report_leader(&self) {
        let has_leader = Some(self.heard.borrow().has_leader(Instant::now()));
        self.report.send_if_modified(|report| {
            std::mem::replace(&mut report.has_controller, has_leader) != has_leader
        });
    }

    fn hear(
        &self,
        HeartbeatResponse { sync_state_set: roster, dead, is_leader, room }: HeartbeatResponse,
    ) {
        let rank = |roster: &Option<SyncStateSet>| roster.as_ref().map(|r| (r.epoch, r.version));
        let is_news = rank(&roster) > rank(&self.heard.borrow().roster);
        self.heard.send_modify(|heard| {
            if is_news {
                heard.roster = roster;
            }
            if is_leader {
                (heard.dead, heard.leader_at, heard.problem) = (dead, Some(Instant::now()), None);
                heard.room = room;
            }
        });
        self.report_leader();
        if is_news {
            self.news.send_replace(());
        }
    }
}
