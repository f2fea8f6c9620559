//! The broker where io_uring is refused, with few rights, under limits and under systemd.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use ringmq_harness::{
    AckTracker, Broker, Process, TIMEOUT, assert_says, cores, ringmq, scratch, skip,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// As Docker's default profile does.
fn refusing(call: i64, errno: i32) -> impl FnOnce(Command) -> Process {
    let filter = move || {
        let (rules, arch) = ([(call, Vec::new())].into(), std::env::consts::ARCH);
        let refuse = SeccompAction::Errno(errno as u32);
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    };
    move |command| Process::spawn_after(filter, command)
}

#[track_caller]
fn assert_serves(broker: &mut Broker) {
    broker.wait_for("boot success");
    let tracker = AckTracker::new(broker, "orders", 4);
    let load = tracker.load(broker);
    load.wait_for(2000);
    assert!(load.finish().errors.is_empty());
    tracker.verify(broker);
}

#[test]
fn without_io_uring_it_runs_on_epoll_and_says_why() {
    for (call, errno, remedy) in [
        (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::ENOMEM, "ulimit -l"),
        (libc::SYS_io_uring_register, libc::EINVAL, "Linux 5.19"),
    ] {
        let mut broker = Broker::new("ioBackend=auto");
        broker.launch_with(refusing(call, errno));
        assert_serves(&mut broker);
        assert_eq!(broker.status()["ioBackend"], "epoll");
        broker.stop();
        assert_eq!(broker.log().matches("running on epoll").count(), 1);
        assert_says(&broker.log(), &[remedy]);
    }
}

#[test]
fn a_back_end_that_is_named_is_the_one_that_is_used() {
    let mut broker = Broker::new("ioBackend=uring");
    let refusal = broker.launch_with(refusing(libc::SYS_io_uring_setup, libc::EPERM)).fails();
    assert_says(&refusal, &["refuses io_uring", "io_uring_disabled", "ioBackend=auto"]);
    assert!(!broker.store().exists());
    for (setting, used) in [("auto", "uring"), ("epoll", "epoll")] {
        broker.set(&format!("ioBackend={setting}")).boot();
        assert_eq!(broker.status()["ioBackend"], used);
        broker.stop();
        assert!(!broker.log().contains("running on epoll"));
    }
}

#[test]
fn a_user_with_64_kib_of_locked_memory_can_run_it() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root, to become a user who has no other rings");
    }
    // Where that user can reach.
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::set_permissions(home.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let (binary, config) = (home.path().join("ringmq"), home.path().join("broker.conf"));
    let built = ringmq([""; 0]).get_args().last().unwrap().to_owned();
    // A copy made here could still be open in a child that another test is starting.
    assert!(Command::new("cp").arg(built).arg(&binary).status().unwrap().success());
    // So many rings cannot all fit, where they are charged.
    for (threads, backend) in [(2, "uring"), (24, "auto")] {
        let store = format!("storePathRootDir={}/{backend}", home.path().display());
        let mut broker = Broker::new(&format!("{store}\n{}\nioBackend={backend}", cores(threads)));
        std::fs::copy(broker.config_file(), &config).unwrap();
        let user = fastrand::u32(100_000..1_000_000).to_string();
        assert!(
            Command::new("chown").args(["-R", &user]).arg(home.path()).status().unwrap().success()
        );
        let mut command = Command::new("prlimit");
        command.args(["--memlock=65536", "setpriv", "--clear-groups", "--pdeathsig", "KILL"]);
        command
            .args(["--reuid", &user, "--regid", &user])
            .arg(&binary)
            .args(["broker", "-c"])
            .arg(&config);
        broker.launch_with(|_| Process::spawn(command));
        assert_serves(&mut broker);
        broker.stop();
    }
}

/// The limits are files in a mount namespace of the broker's own.
#[test]
fn it_follows_its_cgroups_limits() {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    let cgroup = mounts
        .lines()
        .find(|line| line.contains(" - cgroup2 "))
        .and_then(|it| it.split(' ').nth(4));
    let has_cpus = ringmq_reactor::cpu::allowed().unwrap().len() > 1;
    let Some(cgroup) = cgroup.filter(|_| rustix::process::geteuid().is_root() && has_cpus) else {
        return skip("it needs root, two CPUs and cgroup2");
    };
    let mut broker = Broker::new("brokerCores=");
    broker.launch_with(|inner| {
        let script = r#"mount -t tmpfs limits "$0" && echo 150000 100000 >"$0/cpu.max" &&
            echo 268435456 >"$0/memory.max" && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, cgroup]).arg(inner.get_program());
        command.args(inner.get_args()).env_remove("NAMESRV_ADDR");
        Process::spawn(command)
    });
    assert_serves(&mut broker);
    assert_eq!((broker.counter("threads"), broker.counter("memoryBudget")), (1, 64 << 20));
    assert_says(&broker.log(), &["unpinned", "quota"]);
}

#[test]
fn auto_takes_the_cores_that_tune_shows() {
    let mut broker = Broker::start("brokerCores=auto");
    let checked =
        ringmq_harness::run(["tune", "check", "-c", broker.config_file().to_str().unwrap()])
            .succeeds();
    let plan = checked.lines().find_map(|line| line.strip_prefix("Placement: ")).unwrap();
    broker.wait_for(&format!("placement: {}", plan.trim_end_matches('.')));
    assert!(plan.starts_with(&format!("{} thread", broker.counter("threads"))), "{plan}");
}

#[test]
fn systemd_is_told_once_it_serves_and_when_it_stops() {
    let (folder, port) = (tempfile::tempdir().unwrap(), ringmq_harness::Port::claim());
    let (path, store) = (folder.path().join("notify"), scratch());
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hears = |word: &str| {
        let mut message = [0; 100];
        let len = systemd.recv(&mut message).unwrap();
        assert_eq!(message[..len].trim_ascii(), word.as_bytes());
    };
    let (broker, config) = (Broker::new(""), store.path().join("namesrv.conf"));
    let kv = store.path().join("kv.json");
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort={}\nkvConfigPath={}",
        port.number(),
        kv.display()
    );
    std::fs::write(&config, settings).unwrap();
    let name_server = ringmq(["namesrv", "-c", config.to_str().unwrap()]);
    for (mut command, address) in
        [(broker.command(), broker.address()), (name_server, port.address())]
    {
        command.env("NOTIFY_SOCKET", &path);
        let mut process = Process::spawn(command);
        hears("READY=1");
        assert!(process.stdout().contains("boot success"));
        std::net::TcpStream::connect(address).unwrap();
        process.stop();
        hears("STOPPING=1");
    }
}
