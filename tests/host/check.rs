//! `ringmq tune check`.

use ringmq_harness::{assert_says, files_in, run, scratch};

use crate::servers::{MD, raid10, small_vm, two_sockets};
use crate::tree::Tree;

#[test]
fn two_sockets_put_the_broker_beside_its_card_and_disk() {
    let checked = two_sockets().check();
    assert_eq!(checked.seats("cpu"), Vec::from_iter(18..32));
    assert_eq!(checked.seats("nic_queue"), Vec::from_iter(0..14));
    assert_eq!(checked.seats("disk_queue"), Vec::from_iter(18..32));
    assert_eq!((&checked.0["plan"]["node"], &checked.0["plan"]["logs"]), (&1.into(), &14.into()));
    checked.assert("NUMA", "ok", &["cores on 1, card on 1, disks on 1"]);
    checked.assert(
        "/var/lib/ringmq: devices",
        "ok",
        &["data-store on nvme0n1p1 on nvme0n1; solid"],
    );
    checked.assert("/var/lib/ringmq: disk queues", "ok", &["14 for 14 cores"]);
    checked.assert("/var/lib/ringmq: scheduler", "ok", &["none"]);
    checked.assert("CPU governor", "change", &["powersave"]);
    checked.assert("ens1f1: IRQ affinity", "change", &["0-63; 0 of 32"]);
    checked.assert("ens1f0: RPS", "ok", &[]);
    checked.assert("irqbalance", "manual", &["101-132,201-232"]);
    checked.assert("dirty pages before write-back", "change", &["10% of memory"]);
    assert_eq!(checked.all("manual"), ["irqbalance"]);
    assert_eq!(checked.all("unknown"), ["io_uring's optional features"]);
    assert!(checked.all("warning").is_empty());
}

#[test]
fn the_plan_follows_the_card_and_the_settings() {
    let tree = two_sockets();
    tree.add_line("broker.conf", "brokerIP1=192.0.2.1");
    assert_eq!(tree.check().seats("cpu"), Vec::from_iter(2..16));
    tree.check().assert("NUMA", "manual", &["card on 0, disks on 1", "one socket"]);
    assert_says(
        &tree.tune("check --nic bond0").succeeds(),
        &["14 threads on CPUs 18-31 of NUMA node 1"],
    );
    assert_says(&tree.tune("check --nic eth9").fails(), &["eth9", "bond0, bond0.20, eno1"]);

    tree.add_line("broker.conf", "brokerIP1=10.20.0.1\nbrokerCores=");
    let checked = tree.check();
    checked.assert("brokerCores", "manual", &["0-63", "brokerCores=auto"]);
    checked.assert("NUMA", "manual", &["cores on 0-1"]);
    checked.assert("ens1f0: queues", "manual", &["ethtool -L ens1f0 combined 64"]);
    checked.assert("locked memory", "manual", &["8MiB"]);
    tree.add_line("broker.conf", "brokerCores=16,70");
    tree.check().assert("brokerCores", "warning", &["CPUs 70 are not available"]);
}

#[test]
fn spinning_disks_get_few_logs_and_long_reads() {
    let tree = raid10();
    let checked = tree.check();
    assert_eq!(checked.seats("nic_queue"), [0, 1, 2, 3, 0, 1, 2]);
    assert_eq!(checked.0["plan"]["logs"], 2);
    checked.assert("md0: level", "ok", &["raid10 of 8 disks, near=2, 512KiB chunks"]);
    checked.assert("md0: health", "ok", &[]);
    checked.assert("/var/lib/ringmq: alignment", "ok", &["2MiB"]);
    checked.assert(
        "/var/lib/ringmq: devices",
        "ok",
        &["vg-store on md0 on sdb1, sdc1", "spinning"],
    );
    checked.assert("/var/lib/ringmq: scheduler", "change", &["bfq"]);
    checked.assert("/var/lib/ringmq: read_ahead_kb of dm-0", "change", &["128"]);
    checked.assert("/var/lib/ringmq: write cache", "ok", &["write back"]);
    checked.assert("readAheadBytes", "manual", &["readAheadBytes=2048KiB"]);
    checked.assert("clock source", "change", &["hpet"]);
    checked.assert("logCount", "ok", &["2"]);
    tree.add_line("broker.conf", "brokerCores=1-7");
    tree.check().assert("logCount", "manual", &["7", "logCount=2"]);
}

#[test]
fn what_ails_an_array_is_warned_of() {
    let (alignment, md) = ("/var/lib/ringmq: alignment", format!("{MD}/md"));
    let ailments: [(&str, &str, &str, &[&str]); 7] = [
        (
            &md,
            "degraded=1|dev-sdd1/state=faulty",
            "md0: health",
            &["1 of 8", "faulty: sdd1", "mdadm"],
        ),
        (&md, "sync_action=resync|sync_completed=250 / 1000", "md0: health", &["resync, 25% done"]),
        (&md, "array_state=broken", "md0: health", &["broken"]),
        (&md, "level=raid6|layout=2", "md0: level", &["raid6 of 8", "RAID10"]),
        (
            &md,
            "chunk_size=1048576",
            alignment,
            &["stride=256,stripe_width=1024 /dev/mapper/vg-store"],
        ),
        (
            "proc/fs/ext4/dm-0",
            "options=rw\nstripe=0",
            alignment,
            &["no stripe", "stripe_width=512"],
        ),
        (
            "sys/class/block/sdc/queue",
            "write_cache=write through",
            "/var/lib/ringmq: write cache",
            &["never flushed"],
        ),
    ];
    for (folder, files, name, phrases) in ailments {
        let tree = raid10();
        tree.files(folder, files);
        tree.check().assert(name, "warning", phrases);
    }
    let tree = raid10();
    tree.put(format!("{md}/layout"), 0x201);
    tree.check().assert("md0: level", "manual", &["far=2"]);
}

#[test]
fn a_hardware_array_is_known_by_its_geometry() {
    for (start, options, verdict, phrase) in [
        (2048, "sunit=512,swidth=3072", "ok", "1.5MiB"),
        (63, "sunit=512,swidth=3072", "warning", "sdb1 begins in mid-chunk"),
        (2048, "noquota", "warning", "sunit=512,swidth=3072"),
    ] {
        let tree = small_vm();
        let disk = tree.disk(&(tree.pci("18:00.0", 0) + "/host0/block/sdb"), 1, 1, "[mq-deadline]");
        tree.files(&format!("{disk}/queue"), "minimum_io_size=262144|optimal_io_size=1572864");
        let partition = tree.partition(&disk, "sdb1", start);
        tree.mount(&partition, "/mnt/big\\040disk", &format!("xfs /dev/sdb1 rw,{options}"));
        tree.add_line("broker.conf", "storePathCommitLog=/mnt/big disk/log");
        let checked = tree.check();
        checked.assert("sdb: stripe", "ok", &["6 data disks, 256KiB chunks"]);
        checked.assert("/mnt/big disk: alignment", verdict, &[phrase]);
        checked.assert("/: file system", "ok", &["ext4"]);
    }
}

#[test]
fn a_small_vm_keeps_one_cpu_for_the_system() {
    let tree = small_vm();
    let checked = tree.check();
    assert_eq!(checked.seats("cpu"), [1]);
    checked.assert("/: devices", "ok", &["vda1 on vda; solid or virtual"]);
    checked.assert("/: scheduler", "change", &["mq-deadline"]);
    checked.assert("/: mount options", "manual", &["without discard"]);
    checked.assert("CPU governor", "unknown", &["hypervisor"]);
    checked.assert("clock source", "ok", &["kvm-clock"]);
    checked.assert("ens3: IRQ affinity", "change", &["0 of 2"]);
    checked.assert("dirty pages before write-back", "ok", &[]);

    tree.put("proc/sys/kernel/io_uring_disabled", 2);
    tree.add_line("proc/self/mountinfo", "40 1 0:50 / /var rw - overlay overlay rw,nobarrier");
    let checked = tree.check();
    checked.assert("io_uring", "manual", &["io_uring_disabled=2"]);
    checked.assert("/var: file system", "warning", &["overlay"]);
    checked.assert("/var: mount options", "warning", &["nobarrier"]);
}

#[test]
fn the_tightest_limit_of_a_cgroup_counts_in_either_version() {
    let tree = raid10();
    tree.put("proc/self/cgroup", "0::/pods/mine");
    tree.files(
        "sys/fs/cgroup/pods",
        "cpu.max=250000 100000|memory.max=max|memory.high=max|\
        mine/cpu.max=max 100000|mine/memory.max=1073741824",
    );
    let checked = tree.check();
    checked.assert("cgroup limits", "manual", &["2.50 CPUs, 1GiB"]);
    assert_eq!((checked.seats("cpu").len(), &checked.0["plan"]["floats"]), (2, &true.into()));

    tree.put("proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc");
    for (name, options) in [("cpu", "cpu,cpuacct"), ("memory", "memory")] {
        let line = format!("50 1 0:60 /docker/abc /cgroup/{name} ro - cgroup cgroup rw,{options}");
        tree.add_line("proc/self/mountinfo", line);
    }
    tree.files(
        "cgroup",
        "cpu/cpu.cfs_quota_us=50000|cpu/cpu.cfs_period_us=100000|\
        memory/memory.limit_in_bytes=9223372036854771712",
    );
    tree.check().assert("cgroup limits", "manual", &["0.50 CPUs, no memory limit"]);
}

#[test]
fn nonsense_in_any_file_is_survived_and_stays_text() {
    let nonsense = ["", "18446744073709551615", "0", "-1 / 0 \u{1b}[2J [", "0-99999999999"];
    for round in 0..20 {
        let (tree, mut rng) = (raid10(), fastrand::Rng::with_seed(round));
        let is_kernels = |path: &std::path::PathBuf| !path.ends_with("broker.conf");
        for file in real_files(&tree).into_iter().filter(is_kernels) {
            if rng.u8(..4) == 0 {
                std::fs::write(file, rng.choice(nonsense).unwrap()).unwrap();
            }
        }
        let mut check = tree.tune("check");
        let is_blind = check.stderr().contains("which CPUs");
        assert!(check.wait().success() || is_blind, "round {round}");
        assert!(!check.log().contains('\u{1b}'));
    }
}

/// Without following links, which go round in circles.
pub fn real_files(tree: &Tree) -> Vec<std::path::PathBuf> {
    let found = std::process::Command::new("find").arg(tree.path("")).args(["-type", "f"]).output();
    let mut files =
        Vec::from_iter(String::from_utf8(found.unwrap().stdout).unwrap().lines().map(Into::into));
    files.sort();
    files
}

#[test]
fn this_machine_is_read_and_a_folder_that_is_none_is_refused() {
    let text = run(["tune", "check"]).succeeds();
    assert_says(&text, &["io_uring: allowed", "Wanted:", "file system", "Placement: "]);
    let empty = scratch();
    let mut refused = run(["tune", "apply", "--root", empty.path().to_str().unwrap()]);
    assert_says(&refused.fails(), &["--root", "sys and proc"]);
    assert!(files_in(empty.path()).is_empty());
}
