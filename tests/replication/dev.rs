//! `ringmq dev --replicas 3`.

use ringmq_client::NameServers;
use ringmq_harness::{Port, Signal, assert_says, block_on, eventually_some, ringmq, scratch};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::*;

/// From the first port of three servers to their last.
const PORTS_ABOVE: u16 = 22;

struct Site {
    name_server: Port,
    broker: Port,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        let [name_server, broker] = [PORTS_ABOVE; 2].map(Port::claim_with);
        Self { name_server, broker, folder: scratch() }
    }

    fn launch(&self) -> Process {
        let [name_server, broker] = [&self.name_server, &self.broker].map(Port::number);
        let kafka = broker + 4;
        let words = format!(
            "dev --replicas 3 --namesrv-port {name_server} --port {broker} --kafka-port {kafka}"
        );
        let mut command = ringmq(words.split(' '));
        command.args(["--dir", "my data #1"]).current_dir(self.folder.path());
        Process::spawn(command)
    }

    #[track_caller]
    fn start(&self) -> Process {
        let mut dev = self.launch();
        dev.wait_for("ringmq is ready");
        dev
    }

    fn client(&self, words: &str) -> Process {
        run(words.split(' ').chain(["-n", &self.name_server.address()]))
    }

    fn master(&self) -> Option<String> {
        let routes = block_on(NameServers::new([self.name_server.address()]).cluster_info());
        routes.unwrap().broker_addr_table.get("broker-a")?.master().map(String::from)
    }
}

/// The process ids on the lines that have `text`.
fn pids(dev: &Process, text: &str) -> Vec<i32> {
    let pid = |line: &str| line.split_once(" pid ")?.1.split(' ').next()?.parse().ok();
    dev.stdout().lines().filter(|line| line.contains(text)).filter_map(pid).collect()
}

fn is_alive(pid: &i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn the_local_cluster_fails_over_heals_stops_and_starts_again() {
    let site = Site::new();
    let mut dev = site.start();
    assert_eq!(pids(&dev, "").iter().filter(|pid| is_alive(pid)).count(), 6);
    site.client("send greetings before").succeeds();

    let former = site.master().unwrap();
    let pid = pids(&dev, &former)[0];
    assert_says(&dev.stdout(), &[&format!("kill -9 {pid} "), &format!("-USR1 {} ", dev.pid())]);
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    dev.wait_for("has ended");
    eventually_some("another leads", || site.master().filter(|master| *master != former));
    eventually("it takes sends", || site.client("send farewells after").wait().success());
    dev.signal(Signal::USR1);
    eventually("both slaves follow", || {
        site.client("cluster status").succeeds().matches("following").count() == 2
    });
    assert_says(&site.launch().fails(), &["in use"]);

    dev.signal(Signal::INT);
    dev.succeeds();
    assert!(pids(&dev, "").len() == 7 && !pids(&dev, "").iter().any(is_alive));

    let elsewhere = Site { name_server: Port::claim_with(PORTS_ABOVE), ..site };
    assert_says(&elsewhere.launch().fails(), &[&format!("-port {}", site.name_server.number())]);
    // The brokers may move, though.
    let site =
        Site { name_server: site.name_server, broker: Port::claim_with(PORTS_ABOVE), ..elsewhere };
    let mut dev = site.start();
    assert_eq!(site.client("tail greetings --count 1").succeeds(), "before\n");
    assert_eq!(site.client("tail farewells --count 1").succeeds(), "after\n");
    dev.kill();
    eventually("the servers die with it", || !pids(&dev, "").iter().any(is_alive));
}

#[test]
fn ports_that_are_taken_or_overlap_are_named() {
    let site = Site::new();
    let taken = format!("127.0.0.1:{}", site.broker.number() + 10);
    let _squatter = std::net::TcpListener::bind(&taken).unwrap();
    assert_says(&site.launch().fails(), &["broker-2 cannot start", &taken, "--port"]);
    assert!(std::net::TcpStream::connect(site.name_server.address()).is_err());

    let (port, dir) = (site.broker.number().to_string(), site.folder.path().to_str().unwrap());
    let words = ["dev", "--replicas", "3", "--dir", dir, "--port", &port, "--namesrv-port", &port];
    assert_says(&run(words).fails(), &["lie apart"]);
}
