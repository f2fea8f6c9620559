//! The registration with one name server.
//!
//! RocketMQ's name servers set the rules:
//! - A registration adds and updates topics, and removes none, so a table can go in pages.
//! - Version 4 ignores the topics of one whose data version it has already, so each page of news
//!   needs a new version. Version 5 takes from it the topics that it lacks.
//! - A new version undoes an operator's `wipeWritePerm`, so the periodic refresh keeps the old one.
//! - Version 5 refuses a first registration that holds exactly one topic.
//! - A broker leaves the routes when the connection that it last registered on closes.

use std::convert::Infallible;
use std::time::Duration;

use ringmq_cluster::TopicSettings;
use ringmq_records::record;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, DataVersion, RegisterBrokerBody, TopicConfigTable};
use ringmq_remoting::code::request;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::topics::Revision;
use super::{Role, Source, WAIT_TIMEOUT};
use crate::{Connection, Error, Result, unix_millis};

/// A page stays under 4 MiB with the longest names.
const TOPICS_PER_PAGE: usize = 5000;
/// For a request without topics. After a partition, a new connection beats TCP's back-off.
const TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT_PER_TOPIC: Duration = Duration::from_millis(2);
/// How often it checks that the name server still has the broker.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Starting,
    /// The name server has taken this revision, or refused it.
    Has(Revision),
    /// Down or slow, so not worth waiting for.
    Behind,
}

/// A handle on the task, which unregisters and ends when this is dropped.
#[derive(Debug)]
pub(super) struct Link {
    pub progress: watch::Sender<Progress>,
    task: JoinHandle<()>,
    _stop: oneshot::Sender<()>,
}

impl Link {
    pub fn start(address: &str, source: Source) -> Self {
        let progress = watch::Sender::new(Progress::Starting);
        let (_stop, stopped) = oneshot::channel();
        let session = Session {
            address: address.into(),
            source,
            progress: progress.clone(),
            connection: None,
            role: None,
            version: DataVersion::default(),
            is_up: None,
        };
        Self { progress, task: tokio::spawn(session.run(stopped)), _stop }
    }

    pub fn stop(self) -> JoinHandle<()> {
        self.task
    }
}

struct Session {
    address: String,
    source: Source,
    progress: watch::Sender<Progress>,
    /// The connection last registered on. It stays open until another has taken over.
    connection: Option<Connection>,
    /// The role that the name server may have.
    role: Option<Role>,
    /// The data version last sent.
    version: DataVersion,
    /// What was last logged, so that an outage takes one line.
    is_up: Option<bool>,
}

impl Session {
    async fn run(mut self, stopped: oneshot::Receiver<()>) {
        tokio::select! {
            _ = self.keep_trying() => {}
            _ = stopped => {}
        }
        self.progress.send_replace(Progress::Behind);
        if let Some(connection) = &self.connection
            && self.role.is_some()
        {
            // If this fails, closing the connection has the same effect.
            connection.call(&self.request(request::UNREGISTER_BROKER), WAIT_TIMEOUT).await.ok();
        }
    }

    async fn keep_trying(&mut self) -> Infallible {
        let mut pause = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let Err(error) = self.stay_registered().await;
            self.progress.send_replace(Progress::Behind);
            self.note_failure(&error);
            pause = if began.elapsed() > SLOWEST_RETRY {
                FIRST_RETRY
            } else {
                SLOWEST_RETRY.min(pause * 2)
            };
            sleep(pause).await;
        }
    }

    fn note_failure(&mut self, error: &Error) {
        if self.is_up.replace(false) != Some(false) {
            warn!(
                "not registered with the name server {}, and will keep trying: {error}",
                self.address
            );
        }
    }

    async fn stay_registered(&mut self) -> Result<Infallible> {
        let connection = self.source.dialer.connect(&self.address).await?;
        let mut changes = self.source.topics.subscribe();
        let mut registered: Option<Revision> = None;
        let mut refresh_at = Instant::now() + self.source.period;
        loop {
            let (role, latest) = {
                let topics = changes.borrow_and_update();
                (topics.role(), topics.revision())
            };
            let mut outcome = self.update(&connection, role, registered.take(), latest).await;
            if outcome.is_ok() {
                self.connection = Some(connection.clone());
                registered = Some(latest);
                if role.is_some() && self.is_up.replace(true) != Some(true) {
                    info!("registered with the name server {}", self.address);
                }
            }
            if matches!(outcome, Ok(()) | Err(Error::Refused { .. })) {
                self.progress.send_replace(Progress::Has(latest));
            }
            if Instant::now() >= refresh_at {
                if outcome.is_ok() && role.is_some() {
                    outcome = self.refresh(&connection, latest).await;
                }
                refresh_at = Instant::now() + self.source.period;
            }
            match outcome {
                // Closing would also end the registration that it had before the refusal.
                Err(refusal @ Error::Refused { .. }) => {
                    registered = None;
                    self.note_failure(&refusal);
                }
                outcome => outcome?,
            }
            tokio::select! {
                error = connection.closed() => return Err(error),
                _ = changes.changed() => {}
                () = sleep_until(refresh_at.min(Instant::now() + PROBE_INTERVAL)) => {}
            }
        }
    }

    /// `registered` is what the name server has taken over this connection.
    async fn update(
        &mut self,
        connection: &Connection,
        role: Option<Role>,
        registered: Option<Revision>,
        latest: Revision,
    ) -> Result<()> {
        let Some(Role { epoch, .. }) = role else {
            if self.role.is_some() {
                connection.call(&self.request(request::UNREGISTER_BROKER), TIMEOUT).await?;
                self.role = None;
            }
            return Ok(());
        };
        // Asking first also finds a dead connection sooner than a long registration would.
        let is_known = self.is_known(connection).await?;
        match registered {
            Some(registered) if is_known && self.role == role => {
                self.send_news(connection, registered, latest).await
            }
            _ => {
                self.role = role;
                self.version.state_version = epoch.into();
                self.send_all(connection, latest).await
            }
        }
    }

    /// Whether the name server still has what was last sent. Asking also counts as a heartbeat.
    async fn is_known(&self, connection: &Connection) -> Result<bool> {
        let request =
            self.request(request::QUERY_DATA_VERSION).with_body(body::encode(&self.version));
        Ok(!connection.call(&request, TIMEOUT).await?.required::<bool>("changed")?)
    }

    async fn send_all(&mut self, connection: &Connection, upto: Revision) -> Result<()> {
        let (first, end) = self.page(Revision::default(), upto);
        if first.len() == 1 {
            self.register(connection, Vec::new()).await?;
        }
        self.next_version();
        self.register(connection, first).await?;
        self.send_news(connection, end, upto).await
    }

    async fn send_news(
        &mut self,
        connection: &Connection,
        mut after: Revision,
        upto: Revision,
    ) -> Result<()> {
        while after < upto {
            let page;
            (page, after) = self.page(after, upto);
            self.next_version();
            self.register(connection, page).await?;
        }
        Ok(())
    }

    /// Brings back any topic that was deleted at the name server alone.
    async fn refresh(&self, connection: &Connection, upto: Revision) -> Result<()> {
        let mut after = Revision::default();
        while after < upto {
            let page;
            (page, after) = self.page(after, upto);
            self.register(connection, page).await?;
        }
        Ok(())
    }

    fn page(&self, after: Revision, upto: Revision) -> (Vec<TopicSettings>, Revision) {
        self.source.topics.borrow().page(after, upto, TOPICS_PER_PAGE)
    }

    fn next_version(&mut self) {
        self.version.counter += 1;
        self.version.timestamp = unix_millis();
    }

    async fn register(&self, connection: &Connection, topics: Vec<TopicSettings>) -> Result<()> {
        let limit = TIMEOUT + TIMEOUT_PER_TOPIC * topics.len() as u32;
        let body = body::encode(&RegisterBrokerBody {
            topics: TopicConfigTable::new(self.version, topics.into_iter().map(Into::into)),
        });
        let request = self
            .request(request::REGISTER_BROKER)
            .with("haServerAddr", &self.source.identity.ha_address)
            .with("storeId", self.role.unwrap_or_default().store_id)
            // With this field, the first slave of a group without a master may register topics.
            .with("enableActingMaster", false)
            .with("compressed", false)
            .with("bodyCrc32", record::body_crc(&body))
            .with_body(body);
        connection.call(&request, limit).await.map(drop)
    }

    fn request(&self, code: i32) -> Command {
        let identity = &self.source.identity;
        Command::request(code)
            .with("clusterName", &identity.cluster)
            .with("brokerName", &identity.broker_name)
            .with("brokerId", self.role.unwrap_or_default().broker_id)
            .with("brokerAddr", &identity.address)
    }
}
