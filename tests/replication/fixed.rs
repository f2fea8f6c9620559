//! A master and its slaves, each with its role in its file.

use ringmq_harness::{Broker, NameServer, Process, eventually};

use crate::asks::keyed;
use crate::*;

pub const ASYNC: &str = "brokerRole=ASYNC_MASTER";
pub const SYNC: &str = "brokerRole=SYNC_MASTER\nslaveTimeout=50s";

pub struct Fixed {
    pub master: Broker,
    pub slaves: Vec<Broker>,
    pub name_server: NameServer,
    settings: String,
}

impl Fixed {
    /// The slaves get `settings` too, but for the role and the store. The topic `t` has four
    /// queues, the [`GROUPS`] exist, and every slave is in sync.
    #[track_caller]
    pub fn start(settings: &str, slaves: usize) -> Self {
        let name_server = NameServer::start("");
        let settings = format!("{}\n{settings}", name_server.setting());
        let master = Broker::start(&settings);
        master.create_topic("t", 4);
        GROUPS.iter().for_each(|group| master.create_group(group));
        let mut group = Self { master, slaves: Vec::new(), name_server, settings };
        (0..slaves).for_each(|_| group.add_slave(""));
        group
    }

    /// One with the next id, which is not running yet.
    pub fn new_slave(&self, settings: &str) -> Broker {
        let shared = self.settings.lines().filter(|line| !line.starts_with("storePath"));
        let shared = Vec::from_iter(shared).join("\n");
        Broker::new(&format!("{shared}\n{}\n{settings}", slave(self.slaves.len() + 1)))
    }

    #[track_caller]
    pub fn add_slave(&mut self, settings: &str) {
        let mut slave = self.new_slave(settings);
        slave.boot();
        await_in_sync(&self.master, &slave);
        self.slaves.push(slave);
    }

    /// Waits until the routes have these brokers, with ids from 0, and no others.
    #[track_caller]
    pub fn await_routes(&self, brokers: &[&Broker]) {
        let expected = (0..).zip(brokers.iter().map(|broker| broker.address())).collect();
        eventually("the routes are right", || self.name_server.members("broker-a") == expected);
    }

    #[track_caller]
    pub fn command(&self, words: &str) -> Process {
        cluster_command(&self.name_server.address(), words)
    }

    /// Stops the master, promotes the first slave, which is stopped, and sends it `text`.
    #[track_caller]
    pub fn replace_master_with_stopped_slave(&mut self, text: &str) {
        self.master.stop();
        self.slaves[0].boot();
        self.promote_first_slave();
        connect(&self.slaves[0]).ok(&keyed("t", 0, text));
    }

    /// Once the first slave has noticed that its master is gone.
    #[track_caller]
    pub fn promote_first_slave(&self) {
        await_orphaned(&self.slaves[0]);
        self.command(&format!("promote {}", self.slaves[0].address())).succeeds();
    }
}

pub fn slave(id: usize) -> String {
    format!("brokerRole=SLAVE\nbrokerId={id}")
}
