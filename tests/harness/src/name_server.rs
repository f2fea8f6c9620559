//! A name server in a child process.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use ringmq_client::NameServers;
use tempfile::TempDir;

use crate::{Port, Process, block_on, ringmq, scratch};

/// A name server under test. It derefs to its latest [`Process`], for `stop`, `log` and so on.
pub struct NameServer {
    process: Process,
    port: Port,
    folder: TempDir,
}

impl NameServer {
    /// `settings` are lines for its configuration file.
    #[track_caller]
    pub fn start(settings: &str) -> Self {
        let (port, folder) = (Port::claim(), scratch());
        let file = format!(
            "bindAddress=127.0.0.1\nlistenPort={}\nkvConfigPath={}\ncontrollerStorePath={}\n\
             {settings}\n",
            port.number(),
            folder.path().join("kv.json").display(),
            folder.path().join("controller").display(),
        );
        std::fs::write(folder.path().join("namesrv.conf"), file).expect("write namesrv.conf");
        Self { process: Self::launch(&folder), port, folder }
    }

    /// Starts it again on the same port, once it has been stopped or killed.
    #[track_caller]
    pub fn boot(&mut self) {
        self.process = Self::launch(&self.folder);
    }

    #[track_caller]
    fn launch(folder: &TempDir) -> Process {
        let mut command = ringmq(["namesrv", "-c"]);
        command.arg(folder.path().join("namesrv.conf"));
        let mut process = Process::spawn(command);
        process.wait_for("boot success");
        process
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn controller_store(&self) -> std::path::PathBuf {
        self.folder.path().join("controller")
    }

    /// The line that makes a broker register here.
    pub fn setting(&self) -> String {
        format!("namesrvAddr={}", self.address())
    }

    pub fn client(&self) -> NameServers {
        NameServers::new([self.address()])
    }

    /// The addresses in one group's routes, by broker id.
    #[track_caller]
    pub fn members(&self, broker_name: &str) -> BTreeMap<u64, String> {
        let mut known = block_on(self.client().cluster_info()).expect("ask for the brokers");
        known.broker_addr_table.remove(broker_name).map(|g| g.broker_addrs).unwrap_or_default()
    }

    /// The names of the brokers in a topic's route, sorted.
    #[track_caller]
    pub fn brokers_of(&self, topic: &str) -> Vec<String> {
        let route = block_on(self.client().route(topic)).expect("ask for a route");
        let brokers = route.into_iter().flat_map(|route| route.broker_datas);
        let mut names: Vec<_> = brokers.map(|broker| broker.broker_name).collect();
        names.sort();
        names
    }
}

impl Deref for NameServer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for NameServer {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
