//! The name server over real sockets, and the client's registrar against it.

mod registrar;
mod requests;

use std::path::Path;
use std::time::Duration;

use ringmq_client::{Connection, Dialer, NameServers};
use ringmq_cluster::TopicSettings;
use ringmq_config::NamesrvConfig;
use ringmq_namesrv::NameServer;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, DataVersion, RegisterBrokerBody, TopicConfigTable};
use ringmq_remoting::code::request;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const TIMEOUT: Duration = Duration::from_secs(30);

struct Running {
    address: String,
    /// Starts it again on the same port.
    config: NamesrvConfig,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// For a server that never saves a setting.
fn config() -> NamesrvConfig {
    NamesrvConfig::dev(Path::new("/nonexistent"), 0)
}

impl Running {
    async fn start(mut config: NamesrvConfig) -> Self {
        let server = NameServer::bind(&config).await.unwrap();
        config.listen_port = server.local_addr().port();
        let (stop, stopped) = oneshot::channel();
        let address = server.local_addr().to_string();
        let task = tokio::spawn(server.run(async { stopped.await.unwrap_or_default() }));
        Self { address, config, stop, task }
    }

    async fn stop(self) -> NamesrvConfig {
        drop(self.stop);
        self.task.await.unwrap();
        self.config
    }

    async fn connect(&self) -> Connection {
        Dialer::default().connect(&self.address).await.unwrap()
    }

    async fn ask(&self, request: Command) -> Command {
        self.connect().await.request(&request, TIMEOUT).await.unwrap()
    }

    fn client(&self) -> NameServers {
        NameServers::new([&self.address])
    }

    /// The topic's permission on its first broker, if it has a route.
    async fn perm(&self, topic: &str) -> Option<u32> {
        self.client().route(topic).await.unwrap().map(|route| route.queue_datas[0].perm)
    }

    /// Registers a broker, which stays for as long as the connection is kept.
    async fn register(
        &self,
        name: &str,
        id: u64,
        topics: Vec<TopicSettings>,
    ) -> (Connection, Command) {
        let body = RegisterBrokerBody {
            topics: TopicConfigTable::new(
                DataVersion::default(),
                topics.into_iter().map(Into::into),
            ),
        };
        let request = as_broker(request::REGISTER_BROKER, name, id).with_body(body::encode(&body));
        let connection = self.connect().await;
        let answer = connection.call(&request, TIMEOUT).await.unwrap();
        (connection, answer)
    }
}

fn as_broker(code: i32, name: &str, id: u64) -> Command {
    Command::request(code)
        .with("clusterName", "east")
        .with("brokerName", name)
        .with("brokerId", id)
        .with("brokerAddr", format!("{name}{id}.invalid:10911"))
        .with("haServerAddr", format!("{name}{id}.invalid:10912"))
}

fn topics(names: &[&str]) -> Vec<TopicSettings> {
    names.iter().map(|&name| TopicSettings::new(name, 4)).collect()
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(tokio::time::timeout(TIMEOUT, poll).await.is_ok(), "gave up waiting until {what}");
}
