//! Telling every controller that this broker lives, and hearing of its group.
//!
//! It has a thread of its own, so that recovering the store is not taken for death.

use std::time::{Duration, Instant};

use ringmq_client::{Connection, Dialer};
use ringmq_cluster::replicas::{Condition, HeartbeatResponse, ReplicaId, ReplicaReport};
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use ringmq_replication::{HeartbeatChannel, Host, Replica};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::process::Process;
use crate::StartError;
use crate::disk_watch::DiskState;

/// Well within a heartbeat's timeout, so that a dead connection is replaced in time.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(900);
/// A replica that expects an election asks this many times as often.
const EAGERNESS: u32 = 4;

/// Sends heartbeats to one controller.
#[derive(Clone)]
struct Sender {
    channel: HeartbeatChannel,
    report: watch::Sender<ReplicaReport>,
    disk: watch::Receiver<DiskState>,
    interval: Duration,
    dialer: Dialer,
}

/// Does nothing with fixed roles.
pub(super) fn start(replica: &Replica<Process>) -> Result<(), StartError> {
    let Some(channel) = replica.heartbeat_channel() else {
        return Ok(());
    };
    let (settings, handles) = (&replica.host().config().replication, &replica.host().handles);
    let mut sender = Sender {
        channel,
        report: replica.report().clone(),
        disk: handles.disks.state.clone(),
        interval: settings.heartbeat_interval,
        dialer: handles.security.dialer.clone(),
    };
    let controllers = settings.controller_addr.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(StartError::system("start a runtime"))?;
    let beat = async move {
        sender.channel.until_started().await;
        let senders = controllers.into_iter().map(|address| sender.clone().run(address));
        senders.collect::<JoinSet<_>>().join_all().await;
    };
    let thread = std::thread::Builder::new().name("pulse".into());
    thread.spawn(move || runtime.block_on(beat)).map_err(StartError::system("start a thread"))?;
    Ok(())
}

impl Sender {
    /// Ends with the broker.
    async fn run(mut self, address: String) {
        // The controller takes the close of a broker's last connection for its death.
        let (mut last_problem, mut last_answered) = (None, None);
        while self.channel.heartbeat.has_changed().is_ok() {
            let problem = match timeout(ANSWER_TIMEOUT, self.dialer.connect(&address)).await {
                Ok(Ok(connection)) => {
                    self.beat(&connection, &mut last_problem, &mut last_answered).await
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("{address} does not answer"),
            };
            let is_first = last_problem.replace(problem.clone()).is_none();
            if self.channel.heartbeat.has_changed().is_ok() && is_first {
                warn!("no answer from a controller, and will keep trying: {problem}");
            }
            self.channel.view.send_modify(|view| view.problem = Some(problem));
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
            let mut heartbeat = self.channel.heartbeat.borrow_and_update().clone();
            if self.has_unfit_disk(heartbeat.id) {
                heartbeat.condition = Condition::Unfit;
            }
            let request = Command::request(request::PULSE).with_body(body::encode(&heartbeat));
            let view = match connection.call(&request, ANSWER_TIMEOUT).await {
                Ok(answer) => {
                    body::decode::<HeartbeatResponse>(&answer.body).map_err(|e| e.to_string())
                }
                Err(error) => Err(error.to_string()),
            };
            match view {
                Ok(view) => self.channel.hear(view, Instant::now()),
                Err(problem) => return problem,
            }
            self.report_leader();
            *last_answered = Some(connection.clone());
            if last_problem.take().is_some() {
                info!("the controller {} answers again", connection.address());
            }
            let is_eager =
                heartbeat.condition == Condition::Orphaned || heartbeat.proposal.is_some();
            let pause = if is_eager { self.interval / EAGERNESS } else { self.interval };
            if let Ok(Err(_)) = timeout(pause, self.channel.heartbeat.changed()).await {
                return "the broker has stopped".into();
            }
        }
    }

    /// A slave calls its disk unfit sooner and for longer than a master. If storage that all replicas share
    /// stalls, there is then nobody to elect, and the lead stays where it is.
    fn has_unfit_disk(&self, id: ReplicaId) -> bool {
        let is_master = self.channel.view.borrow().group.as_ref().is_some_and(|it| it.master == id);
        *self.disk.borrow() >= if is_master { DiskState::Hung } else { DiskState::Slow }
    }

    fn report_leader(&self) {
        let has_leader = Some(self.channel.view.borrow().has_leader(Instant::now()));
        self.report.send_if_modified(|report| {
            std::mem::replace(&mut report.has_controller, has_leader) != has_leader
        });
    }
}
