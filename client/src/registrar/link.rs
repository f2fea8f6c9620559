//! The registration with one name server.
//!
//! RocketMQ's name servers set the rules:
//! - A registration adds and updates topics, and removes none, so a table can go in pages.
//! - Version 4 ignores the topics of one whose data version it has already, so each page of news
//!   needs a new version. Version 5 takes from it the topics that it lacks.
//! - A new version undoes an operator's `wipeWritePerm`, so the periodic refresh keeps the old one.
//! - Version 5 refuses a first registration that holds exactly one topic.

use std::convert::Infallible;
use std::time::Duration;

use ringmq_protocol::body::{self, DataVersion, RegisterBrokerBody, TopicConfig, TopicConfigTable};
use ringmq_protocol::code::request;
use ringmq_protocol::{Command, record};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::topics::Revision;
use super::{PATIENCE, Source};
use crate::{Connection, Result, unix_millis};

/// Under 4 MiB with the longest names.
const TOPICS_PER_PAGE: usize = 5000;
const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Starting,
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
    connection: Option<Connection>,
    /// The last one sent.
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
        if let Some(connection) = &self.connection {
            // If this fails, closing the connection has the same effect.
            connection.call(&self.request(request::UNREGISTER_BROKER), PATIENCE).await.ok();
        }
    }

    async fn keep_trying(&mut self) -> Infallible {
        let mut pause = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let Err(error) = self.stay_registered().await;
            self.connection = None;
            self.progress.send_replace(Progress::Behind);
            if self.is_up.replace(false) != Some(false) {
                warn!(
                    "not registered with the name server {}, and will keep trying: {error}",
                    self.address
                );
            }
            pause = if began.elapsed() > SLOWEST_RETRY {
                FIRST_RETRY
            } else {
                SLOWEST_RETRY.min(pause * 2)
            };
            sleep(pause).await;
        }
    }

    async fn stay_registered(&mut self) -> Result<Infallible> {
        let connection = self.connection.insert(Connection::connect(&self.address).await?).clone();
        let mut changes = self.source.topics.subscribe();
        let mut registered = None;
        let mut refresh_at = Instant::now() + self.source.period;
        loop {
            let latest = changes.borrow_and_update().revision();
            match registered {
                Some(registered) if self.is_known(&connection).await? => {
                    self.send_news(&connection, registered, latest).await?;
                }
                _ => self.send_all(&connection, latest).await?,
            }
            registered = Some(latest);
            self.progress.send_replace(Progress::Has(latest));
            if self.is_up.replace(true) != Some(true) {
                info!("registered with the name server {}", self.address);
            }
            if Instant::now() >= refresh_at {
                self.refresh(&connection, latest).await?;
                refresh_at = Instant::now() + self.source.period;
            }
            tokio::select! {
                error = connection.closed() => return Err(error),
                _ = changes.changed() => {}
                () = sleep_until(refresh_at) => {}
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

    fn page(&self, after: Revision, upto: Revision) -> (Vec<TopicConfig>, Revision) {
        self.source.topics.borrow().page(after, upto, TOPICS_PER_PAGE)
    }

    fn next_version(&mut self) {
        self.version.counter += 1;
        self.version.timestamp = unix_millis();
    }

    async fn register(&self, connection: &Connection, topics: Vec<TopicConfig>) -> Result<()> {
        let body = body::encode(&RegisterBrokerBody {
            topics: TopicConfigTable::new(self.version, topics),
        });
        let request = self
            .request(request::REGISTER_BROKER)
            .with("haServerAddr", &self.source.identity.ha_address)
            .with("compressed", false)
            .with("bodyCrc32", record::body_crc(&body))
            .with_body(body);
        connection.call(&request, TIMEOUT).await.map(drop)
    }

    fn request(&self, code: i32) -> Command {
        let identity = &self.source.identity;
        Command::request(code)
            .with("clusterName", &identity.cluster)
            .with("brokerName", &identity.broker_name)
            .with("brokerId", identity.broker_id)
            .with("brokerAddr", &identity.address)
    }
}
