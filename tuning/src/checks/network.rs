//! The cards' queues and interrupts, and the sockets' backlogs and buffers.

use super::Context;
use crate::cpus::{Cpus, parse_list, parse_mask, show_list, show_mask};
use crate::nic::Nic;
use crate::{Change, Item};

const SOCKET_BUFFER_BYTES: u64 = 16 << 20;

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let mut cores = cx.plan.cpus();
    let mut seen = Cpus::new();
    cores.retain(|&cpu| seen.insert(cpu));
    let mut items = Vec::new();
    if cx.host.nics.is_empty() {
        let item = Item::new(
            "network card",
            "one with a queue for each core",
            "Its queues are steered to the broker's cores.",
        );
        items.push(item.unknown(match &cx.host.interface {
            Some(name) => format!("none under {name}; name one with --nic"),
            None => "none has the broker's address; name one with --nic".into(),
        }));
    }
    // Unpinned threads have no core to steer to.
    for nic in cx.host.nics.iter().filter(|_| !cx.plan.floats) {
        let card = Card { cx, nic, cores: &cores };
        items.extend([
            card.queues(),
            card.interrupts(),
            card.receive_steering(),
            card.transmit_steering(),
        ]);
    }
    let reconnecting = "After a failover, all clients connect at once.";
    let in_flight = "A long link to a slave or a consumer needs a whole round trip in flight.";
    items.extend([
        irqbalance(cx),
        cx.at_least("net.core.somaxconn", 8192, reconnecting),
        cx.at_least("net.ipv4.tcp_max_syn_backlog", 8192, reconnecting),
        cx.at_least(
            "net.core.netdev_max_backlog",
            8192,
            "Packets that RPS hands to a busy core wait here, or are dropped.",
        ),
        cx.at_least("net.ipv4.tcp_rmem", SOCKET_BUFFER_BYTES, in_flight),
        cx.at_least("net.ipv4.tcp_wmem", SOCKET_BUFFER_BYTES, in_flight),
    ]);
    items
}

struct Card<'a> {
    cx: &'a Context<'a>,
    nic: &'a Nic,
    cores: &'a [usize],
}

impl Card<'_> {
    /// The cores that have this one of `count` queues. With more queues than cores, some have none.
    fn cores_of(&self, queue: usize, count: usize) -> Cpus {
        self.cores.iter().copied().skip(queue).step_by(count).collect()
    }

    fn queues(&self) -> Item {
        let (Nic { name, receive_queues, .. }, cores) = (self.nic, self.cores.len());
        Item::new(
            format!("{name}: queues"),
            format!("at least {cores}"),
            "With one for each core, a connection's packets stay on the core that serves it.",
        )
        .is(receive_queues)
        .advise_if(
            *receive_queues < cores,
            format!("`ethtool -L {name} combined {cores}`, if `ethtool -l {name}` shows so many"),
        )
    }

    fn interrupts(&self) -> Item {
        let item = Item::new(
            format!("{}: IRQ affinity", self.nic.name),
            format!("each queue on one of CPUs {}", show_list(self.cores.to_vec())),
            "The broker gives a connection to the core that takes its packets.",
        );
        let change = |&(irq, queue): &(usize, usize)| {
            let cpu = self.cores[queue % self.cores.len()];
            Change::of(self.cx.root, format!("/proc/irq/{irq}/smp_affinity_list"), cpu)
        };
        self.summarize(item, self.nic.irqs.iter().filter_map(change).collect(), parse_list)
    }

    fn receive_steering(&self) -> Item {
        let count = self.nic.receive_queues;
        let is_wanted = count < self.cores.len();
        let item = Item::new(
            format!("{}: RPS", self.nic.name),
            if is_wanted { "each queue spread over its cores" } else { "off" },
            "It does in software what the card has too few queues for, and otherwise only costs.",
        );
        let change = |queue| {
            let cpus = Some(self.cores_of(queue, count)).filter(|cpus| cpus.len() > 1);
            let file = self.nic.queue_file(&format!("rx-{queue}/rps_cpus"));
            Change::of(self.cx.root, file, show_mask(&cpus.unwrap_or_default()))
        };
        self.summarize(item, (0..count).filter_map(change).collect(), parse_mask)
    }

    fn transmit_steering(&self) -> Item {
        let count = self.nic.transmit_queues;
        let item = Item::new(
            format!("{}: XPS", self.nic.name),
            "each core on one queue",
            "Cores then share no queue's lock, and each frees what it has sent.",
        );
        if count < 2 {
            return item.is("one queue");
        }
        let change = |queue| {
            let file = self.nic.queue_file(&format!("tx-{queue}/xps_cpus"));
            Change::of(self.cx.root, file, show_mask(&self.cores_of(queue, count)))
        };
        self.summarize(item, (0..count).filter_map(change).collect(), parse_mask)
    }

    fn summarize(&self, item: Item, changes: Vec<Change>, parse: fn(&str) -> Cpus) -> Item {
        if changes.is_empty() {
            return item;
        }
        let cpus = show_list(changes.iter().flat_map(|change| parse(&change.undo.value)));
        let right = changes.iter().filter(|change| !change.is_needed()).count();
        item.is(format!("CPUs: {cpus}; {right} of {} as wanted", changes.len())).set(changes)
    }
}

fn irqbalance(cx: &Context<'_>) -> Item {
    let is_it = |pid| cx.root.read(format!("/proc/{pid}/comm")).as_deref() == Some("irqbalance");
    let runs = cx.root.numbered("/proc", "").into_iter().any(is_it);
    let irqs = cx.host.nics.iter().flat_map(|nic| &nic.irqs).map(|(irq, _)| *irq);
    let irqs = Vec::from_iter(irqs);
    let remedy = format!(
        "`systemctl disable --now irqbalance`, or give it --banirq= for each of {}",
        show_list(irqs.clone())
    );
    Item::new(
        "irqbalance",
        "not running",
        "It moves the card's interrupts away again within seconds.",
    )
    .is(if runs { "running" } else { "not running" })
    .advise_if(runs && !irqs.is_empty(), remedy)
}
