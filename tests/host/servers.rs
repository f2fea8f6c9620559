//! Three kinds of server, as they are after a plain installation.

use crate::tree::Tree;

pub const MD: &str = "sys/devices/virtual/block/md0";

fn names(count: usize, name: impl Fn(usize) -> String, others: &str) -> Vec<String> {
    [others.to_owned()].into_iter().chain((0..count).map(name)).collect()
}

/// 2 × 16 cores with two threads each. Clients come through a VLAN on a bond of two ports on
/// node 1, where the store's NVMe disk is too. The default route is another card's.
pub fn two_sockets() -> Tree {
    let tree = Tree::new(2, 16, 2, 256);
    tree.governor("powersave");
    tree.put("proc/812/comm", "irqbalance");
    let onboard = tree.pci("04:00.0", 0);
    tree.nic("eno1", &onboard, &onboard, 4, (40, names(4, |n| format!("eno1-TxRx-{n}"), "eno1")));
    for (port, first_irq) in [(0, 100), (1, 200)] {
        let pci = tree.pci(&format!("d8:00.{port}"), 1);
        let at = format!("@pci:0000:d8:00.{port}");
        let irqs = names(32, |n| format!("mlx5_comp{n}{at}"), &format!("mlx5_async0{at}"));
        tree.nic(&format!("ens1f{port}"), &pci, &pci, 32, (first_irq, irqs));
    }
    tree.stacked_interface("bond0", &["ens1f0", "ens1f1"]);
    tree.stacked_interface("bond0.20", &["bond0"]);
    tree.route("eno1", [0; 4], [0; 4]);
    tree.route("bond0.20", [10, 20, 0, 0], [255, 255, 0, 0]);
    tree.add_line("broker.conf", "brokerIP1=10.20.3.4");

    let sata = tree.pci("00:17.0", 0) + "/ata1/host0/target0:0:0/0:0:0:0/block/sda";
    let system = tree.partition(&tree.disk(&sata, 0, 1, "[mq-deadline] none"), "sda2", 4096);
    tree.mount(&system, "/", "ext4 /dev/sda2 rw,errors=remount-ro");
    tree.disk(&(tree.pci("86:00.0", 1) + "/nvme/nvme0/nvme0c0n1"), 0, 32, "[none] mq-deadline");
    let namespace = tree.block("sys/devices/virtual/nvme-subsystem/nvme-subsys0/nvme0n1", &[]);
    tree.partition(&namespace, "nvme0n1p1", 2048);
    let volume = tree.volume("data-store", "nvme0n1p1");
    tree.mount(&volume, "/var/lib/ringmq", "xfs /dev/mapper/data-store rw,attr2,inode64,noquota");
    tree
}

/// 8 cores, a card with 4 queues, and ext4 on LVM on a RAID10 of eight spinning disks.
pub fn raid10() -> Tree {
    let tree = Tree::new(1, 8, 1, 64);
    tree.governor("ondemand");
    tree.clock("hpet", "tsc hpet acpi_pm ");
    let pci = tree.pci("02:00.0", -1);
    tree.nic("eth0", &pci, &pci, 4, (30, names(4, |n| format!("eth0-TxRx-{n}"), "eth0")));
    tree.route("eth0", [0; 4], [0; 4]);
    let members = Vec::from_iter(('b'..='i').map(|letter| format!("sd{letter}1")));
    for (n, member) in members.iter().enumerate() {
        let scsi = format!("{}/host0/target0:0:{n}/0:0:{n}:0", tree.pci("01:00.0", -1));
        tree.files(&scsi, &format!("vendor=ATA     |scsi_disk/0:0:{n}:0/cache_type=write back"));
        let disk =
            tree.disk(&format!("{scsi}/block/{}", &member[..3]), 1, 1, "mq-deadline [bfq] none");
        tree.link(&format!("{disk}/device"), &scsi);
        tree.partition(&disk, member, 2048);
        tree.put(format!("{MD}/md/dev-{member}/state"), "in_sync");
    }
    tree.block(MD, &Vec::from_iter(members.iter().map(String::as_str)));
    tree.files(
        &format!("{MD}/md"),
        "level=raid10|raid_disks=8|layout=258|chunk_size=524288|degraded=0|\
        sync_action=idle|sync_completed=none|array_state=clean",
    );
    tree.mount(&tree.volume("vg-store", "md0"), "/var/lib/ringmq", "ext4 /dev/mapper/vg-store rw");
    tree.put("proc/fs/ext4/dm-0/options", "rw\nbarrier\nstripe=512\ndata=ordered");
    tree
}

/// 2 CPUs and 2 GiB, with virtio devices that have one queue each.
pub fn small_vm() -> Tree {
    let tree = Tree::new(1, 2, 1, 2);
    tree.clock("kvm-clock", "kvm-clock acpi_pm ");
    let pci = tree.pci("00:03.0", -1);
    let irqs = ["config", "input.0", "output.0"].map(|name| format!("virtio0-{name}"));
    tree.nic("ens3", &pci, &format!("{pci}/virtio0"), 1, (24, irqs.into()));
    tree.route("ens3", [0; 4], [0; 4]);
    let disk =
        tree.disk(&(tree.pci("00:04.0", -1) + "/virtio1/block/vda"), 1, 1, "none [mq-deadline]");
    tree.mount(&tree.partition(&disk, "vda1", 2048), "/", "ext4 /dev/vda1 rw,discard");
    tree
}
