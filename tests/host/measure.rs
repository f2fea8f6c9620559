//! `ringmq tune disk` and `sweep`. No figure is judged for its speed.

use ringmq_harness::{
    Port, Process, Signal, assert_says, eventually, files_in, ringmq, run, scratch,
};
use serde_json::Value;
use tempfile::TempDir;

fn is_empty(folder: &TempDir) -> bool {
    std::fs::read_dir(folder.path()).unwrap().next().is_none()
}

#[test]
fn the_disk_is_measured_in_four_modes() {
    let folder = scratch();
    let disk = |options: &str| {
        let words = ["tune", "disk", folder.path().to_str().unwrap(), "--duration", "100ms"];
        run(words.into_iter().chain(options.split(' ')))
    };
    let modes: Vec<Value> = serde_json::from_str(&disk("--size 8MiB --json").succeeds()).unwrap();
    assert_eq!(modes.len(), 4);
    for figures in modes.iter().map(|mode| &mode["figures"]) {
        let [p50, p99, rate] = ["p50_micros", "p99_micros", "megabytes_per_second"]
            .map(|it| figures[it].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p99 && rate > 0.0, "{figures}");
    }
    assert_says(
        &disk("--size 8MiB").succeeds(),
        &["SYNC P99", "commitLogWriteMode=direct", "MB/s"],
    );
    assert_says(&disk("--size 1TiB").fails(), &["free space", "--size"]);
    assert!(is_empty(&folder));
}

struct Sweep {
    store: TempDir,
    plots: TempDir,
    port: Port,
}

impl Sweep {
    fn new() -> Self {
        Self { store: scratch(), plots: scratch(), port: Port::claim_with(11) }
    }

    fn start(&self, options: &str) -> Process {
        let mut command = ringmq(["tune", "sweep", "--port", &self.port.number().to_string()]);
        command.arg("--dir").arg(self.store.path()).current_dir(self.plots.path());
        command.args(["--duration", "400ms", "--size", "100"]).args(options.split(' '));
        Process::spawn(command)
    }
}

#[test]
fn a_sweep_names_the_best_settings_and_what_they_risk() {
    let sweep = Sweep::new();
    let tries =
        "--try flushIntervalCommitLog=60000 --try flushDiskType=SYNC_FLUSH --try logCount=0";
    let mut process = sweep.start(&format!("--goal 1m --steps 4 --json {tries}"));
    let found: Value = serde_json::from_str(&process.succeeds()).unwrap();
    let at_risk = |n: usize| found["findings"][n]["runs"][0]["bytes_at_risk"].as_u64().unwrap();
    assert!(at_risk(0) > 0 && at_risk(1) == 0, "{found:#}");
    assert_says(found["findings"][2]["problem"].as_str().unwrap(), &["logCount=0"]);
    let chosen =
        found["findings"].as_array().unwrap().iter().find(|it| it["settings"] == found["best"]);
    assert!(chosen.unwrap()["best"]["messages_per_second"].as_f64().unwrap() > 0.0);
    let plot = std::fs::read_to_string(sweep.plots.path().join("ringmq-sweep.svg")).unwrap();
    assert_says(&plot, &["p99.9", "not yet synced", "flushDiskType=SYNC_FLUSH"]);

    let mut process = sweep.start("--goal 0ms --steps 1 --try busyPollMicros=10");
    assert_says(&process.fails(), &["no setting met the goal"]);
    assert_says(&process.stdout(), &["missed", "busyPollMicros=10"]);
    assert!(is_empty(&sweep.store));
}

#[test]
fn a_sweep_that_is_interrupted_leaves_no_store() {
    let sweep = Sweep::new();
    let mut process = sweep.start("--steps 30");
    eventually("it writes", || {
        files_in(sweep.store.path()).iter().any(|it| it.ends_with("ringmq-store"))
    });
    process.signal(Signal::INT);
    assert_says(&process.fails(), &["interrupted"]);
    assert!(is_empty(&sweep.store));
}
