//! `ringmq tune apply` and `revert`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use ringmq_harness::{assert_says, scratch};

use crate::check::real_files;
use crate::servers::{raid10, small_vm, two_sockets};
use crate::tree::Tree;

/// What each of the kernel's files is set to. A plain file forgets the choices that it had listed.
fn values(tree: &Tree) -> BTreeMap<PathBuf, String> {
    let value = |path: PathBuf| {
        let text = tree.get(&path);
        let chosen = text.split(['[', ']']).nth(1).unwrap_or(&text).replace('\t', " ");
        (path.strip_prefix(tree.path("")).unwrap().to_owned(), chosen)
    };
    real_files(tree).into_iter().map(value).filter(|(path, _)| !path.starts_with("run")).collect()
}

#[test]
fn two_sockets_are_steered_to_the_brokers_cores() {
    let tree = two_sockets();
    assert_says(&tree.tune("apply").succeeds(), &["Left for you", "irqbalance", "from powersave"]);
    assert!(tree.check().all("change").is_empty());
    for (path, value) in [
        ("proc/irq/100/smp_affinity_list", "0-63"),
        ("proc/irq/101/smp_affinity_list", "18"),
        ("proc/irq/214/smp_affinity_list", "31"),
        ("proc/irq/215/smp_affinity_list", "18"),
        ("proc/irq/41/smp_affinity_list", "0-63"),
        ("sys/class/net/ens1f0/queues/tx-13/xps_cpus", "80000000"),
        ("sys/class/net/ens1f0/queues/tx-14/xps_cpus", "00000000,00000000"),
        ("sys/devices/system/cpu/cpufreq/policy18/scaling_governor", "performance"),
        ("sys/devices/system/cpu/cpufreq/policy17/scaling_governor", "powersave"),
        ("sys/class/block/nvme0c0n1/queue/rq_affinity", "2"),
        ("sys/class/block/sda/queue/rq_affinity", "1"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096 131072 16777216"),
        ("proc/sys/vm/dirty_background_bytes", "268435456"),
    ] {
        assert_eq!(tree.get(path), value, "{path}");
    }
    assert_says(&tree.tune("apply").succeeds(), &["Nothing was changed"]);
}

#[test]
fn revert_restores_the_first_values_however_often_they_were_changed() {
    let tree = raid10();
    let before = values(&tree);
    tree.tune("apply").succeeds();
    assert_eq!(tree.get("sys/class/net/eth0/queues/rx-1/rps_cpus"), "44");
    assert_eq!(tree.get("sys/class/block/dm-0/queue/read_ahead_kb"), "4096");
    tree.add_line("broker.conf", "brokerCores=4-7");
    tree.tune("apply").succeeds();
    assert_eq!(tree.get("proc/irq/31/smp_affinity_list"), "4");

    // The kernel clears each of this pair when the other is set.
    tree.put("proc/sys/vm/dirty_background_ratio", 0);
    tree.tune("revert").succeeds();
    tree.put("proc/sys/vm/dirty_background_bytes", 0);
    tree.put("broker.conf", &before[&PathBuf::from("broker.conf")]);
    assert_eq!(values(&tree), before);
    assert_says(&tree.tune("revert").succeeds(), &["Nothing was changed"]);
}

#[test]
fn a_dry_run_changes_nothing_and_its_script_does_what_apply_does() {
    let (by_script, by_apply) = (raid10(), raid10());
    for tree in [&by_script, &by_apply] {
        tree.put("proc/sys/vm/dirty_background_bytes", 1 << 30);
        tree.put("sys/class/block/sdb/queue/scheduler", "mq-deadline [it's $(odd)]");
    }
    let before = values(&by_script);
    let run = |script: String| {
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success())
    };
    let script = by_script.tune("apply --dry-run").succeeds();
    by_script.check();
    assert!(values(&by_script) == before && !by_script.path("run").exists());
    run(script);
    by_apply.tune("apply").succeeds();
    assert_eq!(values(&by_script), values(&by_apply));
    run(by_apply.tune("revert --dry-run").succeeds());
    assert_eq!(values(&by_apply), before);
}

#[test]
fn what_cannot_be_set_is_reported_and_the_rest_goes_on() {
    let (tree, outside) = (small_vm(), scratch());
    let (swappiness, backlog) = ("proc/sys/vm/swappiness", "proc/sys/net/core/somaxconn");
    std::fs::write(outside.path().join("file"), "4096").unwrap();
    std::fs::remove_file(tree.path(backlog)).unwrap();
    std::os::unix::fs::symlink(outside.path().join("file"), tree.path(backlog)).unwrap();
    // One file under two names stands for a setting that another resets.
    std::fs::remove_file(tree.path(swappiness)).unwrap();
    let resetting = tree.path("proc/sys/net/core/netdev_max_backlog");
    std::fs::hard_link(resetting, tree.path(swappiness)).unwrap();

    let mut apply = tree.tune("apply");
    assert_says(&apply.fails(), &["2 of "]);
    let failures =
        ["somaxconn to 8192: it leads out of --root", "swappiness to 1: it reads back as \"8192\""];
    assert_says(&apply.stdout(), &failures);
    assert_eq!(tree.get(backlog), "4096");
    assert_eq!(tree.get("sys/class/block/vda/queue/scheduler"), "none");
    assert!(!tree.tune("revert").succeeds().contains("somaxconn"));
    assert_eq!(tree.get(swappiness), "1000");
}

#[test]
fn nothing_is_changed_without_a_sound_record() {
    let tree = small_vm();
    let before = values(&tree);
    let foreign =
        r#"[{"changed": "/sys/a", "undo": {"path": "/sys/../broker.conf", "value": "x"}}]"#;
    for record in ["{", foreign] {
        tree.put("run/ringmq-tune/undo.json", record);
        assert_says(&tree.tune("apply").fails(), &["undo.json", "unusable"]);
        assert_says(&tree.tune("revert").fails(), &["undo.json", "unusable"]);
    }
    std::fs::remove_dir_all(tree.path("run")).unwrap();
    tree.put("run", "not a folder");
    assert_says(&tree.tune("apply").fails(), &["cannot keep the old values", "--dry-run"]);
    assert_eq!(values(&tree), before);
}
