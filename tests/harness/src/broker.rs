//! A broker in a child process, with a port and a store that outlast its restarts.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use ringmq_client::{PullStatus, Pulled, StoredMessage};
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_remoting::body::{MessageQueue, SubscriptionGroupConfig, TopicConfig};
use ringmq_remoting::pull::{PullRequest, flag};
use tempfile::TempDir;

use crate::{Port, Process, block_on, ringmq, scratch};

/// The `brokerCores` line for so many threads, on any machine.
pub fn cores(threads: usize) -> String {
    let allowed = rustix::thread::sched_getaffinity(None).expect("list the allowed CPUs");
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let cpus: Vec<_> = cpus.cycle().take(threads).map(|cpu| cpu.to_string()).collect();
    format!("brokerCores={}", cpus.join(","))
}

/// What the tests' brokers run on: `RINGMQ_IO_BACKEND`, or else `uring`.
pub fn io_backend() -> String {
    std::env::var("RINGMQ_IO_BACKEND").unwrap_or_else(|_| "uring".into())
}

/// A queue of whichever broker is asked.
pub fn queue(topic: &str, queue_id: i32) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: String::new(), queue_id }
}

/// A broker under test. It derefs to its latest [`Process`], for `stop`, `kill`, `log` and so on.
pub struct Broker {
    process: Option<Process>,
    settings: BTreeMap<String, String>,
    /// Variables for the next start.
    pub env: BTreeMap<String, String>,
    port: Port,
    folder: TempDir,
}

impl Broker {
    /// [`new`](Self::new), then [`boot`](Self::boot).
    #[track_caller]
    pub fn start(settings: &str) -> Self {
        let mut broker = Self::new(settings);
        broker.boot();
        broker
    }

    /// A broker that is not running yet. Unless `settings` say otherwise it is called
    /// `broker-a`, has two threads, no name server and no health URL, goes by free bytes, and
    /// has `ASYNC_FLUSH`, with which a test need not wait for the disk.
    pub fn new(settings: &str) -> Self {
        let (port, folder) = (Port::claim(), scratch());
        let defaults = format!(
            "brokerName=broker-a
             bindAddress=127.0.0.1
             listenPort={}
             storePathRootDir={}
             mappedFileSizeCommitLog=16MiB
             diskMinFreeBytes=64MiB
             flushDiskType=ASYNC_FLUSH
             httpListenAddress=off
             ioBackend={}
             {}",
            port.number(),
            folder.path().join("store").display(),
            io_backend(),
            cores(2),
        );
        let env = BTreeMap::new();
        let mut broker = Self { process: None, settings: BTreeMap::new(), env, port, folder };
        broker.set(&defaults).set(settings);
        broker
    }

    /// Changes settings for the next start, as `key=value` lines. An empty value is ringmq's
    /// default. Keys reach the file in alphabetical order.
    pub fn set(&mut self, settings: &str) -> &mut Self {
        for line in settings.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (key, value) = line.split_once('=').expect("a setting is key=value");
            self.settings.insert(key.into(), value.into());
        }
        self
    }

    /// Writes the settings, and returns the file's path.
    pub fn config_file(&self) -> PathBuf {
        let path = self.folder.path().join("broker.conf");
        let lines = self.settings.iter().map(|(key, value)| format!("{key}={value}\n"));
        std::fs::write(&path, lines.collect::<String>()).expect("write broker.conf");
        path
    }

    /// `ringmq broker -c FILE`.
    pub fn command(&self) -> Command {
        let mut command = ringmq(["broker", "-c"]);
        command.arg(self.config_file()).envs(&self.env);
        command
    }

    /// Starts a process, without waiting for it to serve.
    #[track_caller]
    pub fn launch(&mut self) -> &mut Process {
        self.launch_with(Process::spawn)
    }

    /// [`launch`](Self::launch), with a command that `spawn` may change.
    #[track_caller]
    pub fn launch_with(&mut self, spawn: impl FnOnce(Command) -> Process) -> &mut Process {
        assert!(!self.process.as_mut().is_some_and(Process::is_running), "it is still running");
        self.process.insert(spawn(self.command()))
    }

    /// Starts a process, and waits until it serves.
    #[track_caller]
    pub fn boot(&mut self) {
        self.launch().wait_for("boot success");
    }

    /// SIGTERM, then [`boot`](Self::boot).
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.boot();
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Where other replicas copy from, unless `haListenPort` is set.
    pub fn ha_address(&self) -> String {
        format!("127.0.0.1:{}", self.port() + 1)
    }

    pub fn store(&self) -> PathBuf {
        PathBuf::from(&self.settings["storePathRootDir"])
    }

    /// A new connection.
    #[track_caller]
    pub fn client(&self) -> ringmq_client::Broker {
        block_on(ringmq_client::Broker::connect(&self.address())).expect("connect to the broker")
    }

    /// What `ringmq status` shows.
    #[track_caller]
    pub fn status(&self) -> BTreeMap<String, String> {
        block_on(self.client().runtime_info()).expect("ask for the broker's status")
    }

    /// How the broker sees its group.
    #[track_caller]
    pub fn report(&self) -> ReplicaReport {
        block_on(self.client().replica_report()).expect("ask about the replicas")
    }

    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let status = self.status();
        let count = status.get(name).and_then(|value| value.parse().ok());
        count.unwrap_or_else(|| panic!("no counter {name} in {status:#?}"))
    }

    #[track_caller]
    pub fn create_topic(&self, name: &str, queues: u32) {
        let topic = TopicConfig::new(name, queues);
        block_on(self.client().create_topic(&topic)).expect("create a topic");
    }

    #[track_caller]
    pub fn create_group(&self, name: &str) {
        let group = SubscriptionGroupConfig::new(name);
        block_on(self.client().create_group(&group)).expect("create a group");
    }

    /// Every message that a queue holds.
    #[track_caller]
    pub fn read(&self, queue: &MessageQueue) -> Vec<StoredMessage> {
        let mut messages = Vec::new();
        self.read_each(queue, |message| messages.push(message));
        messages
    }

    /// As [`Broker::read`], for a queue in which some offsets have no message.
    #[track_caller]
    pub fn read_sparse(&self, queue: &MessageQueue) -> Vec<StoredMessage> {
        let (client, mut all) = (self.client(), Vec::new());
        let mut offset = block_on(client.min_offset(queue)).expect("ask for the first offset");
        loop {
            let pulled = block_on(Self::pull(&client, queue, offset)).expect("pull");
            if pulled.status == PullStatus::NothingNew {
                return all;
            }
            assert!(pulled.next_offset > offset, "a pull from {offset} does not advance");
            offset = pulled.next_offset;
            all.extend(pulled.messages);
        }
    }

    /// Visits a queue's messages from the first that is kept. Their offsets must have no gap.
    #[track_caller]
    pub fn read_each(&self, queue: &MessageQueue, mut visit: impl FnMut(StoredMessage)) {
        let client = self.client();
        let mut offset = block_on(client.min_offset(queue)).expect("ask for the first offset");
        loop {
            let pulled = block_on(Self::pull(&client, queue, offset)).expect("pull");
            match pulled.status {
                PullStatus::Found => {}
                PullStatus::NothingNew => return,
                _ => panic!("a pull of {queue:?} at {offset} gave {pulled:?}"),
            }
            for message in pulled.messages {
                assert_eq!(message.queue_offset, offset, "a gap in {queue:?}");
                offset += 1;
                visit(message);
            }
        }
    }

    /// One pull of everything, by the group `reader`, which neither waits nor commits.
    pub async fn pull(
        client: &ringmq_client::Broker,
        queue: &MessageQueue,
        offset: u64,
    ) -> ringmq_client::Result<Pulled> {
        let request = PullRequest {
            consumer_group: "reader",
            topic: &queue.topic,
            queue_id: queue.queue_id,
            queue_offset: offset as i64,
            max_messages: 1024,
            sys_flag: flag::SUBSCRIPTION,
            subscription: Some("*"),
            ..PullRequest::default()
        };
        client.pull(&request).await
    }
}

impl Deref for Broker {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process.as_ref().expect("the broker has been launched")
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Process {
        self.process.as_mut().expect("the broker has been launched")
    }
}
