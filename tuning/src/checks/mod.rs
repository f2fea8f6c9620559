//! Compares a host with what a broker wants of it.

mod broker;
mod cpu;
mod memory;
mod network;
mod process;
mod raid;
mod storage;

use std::path::PathBuf;

use ringmq_config::BrokerConfig;

use crate::{Host, Item, Plan, Root};

/// What is being checked.
struct Context<'a> {
    host: &'a Host,
    root: &'a Root,
    config: &'a BrokerConfig,
    /// The placement on the cores that the broker is set to take.
    plan: &'a Plan,
}

type Check = fn(&Context<'_>) -> Vec<Item>;

/// Runs every check. It changes nothing, and needs no privilege.
pub fn check(host: &Host, config: &BrokerConfig, plan: &Plan) -> Vec<Item> {
    let cx = Context { host, root: &host.root, config, plan };
    let areas: [(_, Check); 7] = [
        ("Process", process::check),
        ("CPU", cpu::check),
        ("Memory", memory::check),
        ("Network", network::check),
        ("Storage", storage::check),
        ("RAID", raid::check),
        ("broker.conf", broker::check),
    ];
    let items =
        |(area, check): (_, Check)| check(&cx).into_iter().map(move |it| Item { area, ..it });
    areas.into_iter().flat_map(items).collect()
}

fn sysctl_path(name: &str) -> PathBuf {
    format!("/proc/sys/{}", name.replace('.', "/")).into()
}

impl Context<'_> {
    /// A sysctl whose last number must be at least this.
    fn at_least(&self, name: &str, least: u64, reason: &'static str) -> Item {
        let item = Item::new(name, format!("at least {least}"), reason);
        item.of_file(self.root, sysctl_path(name), |value| {
            let last = value.rsplit(' ').next()?;
            let others = value.strip_suffix(last)?;
            (last.parse::<u64>().ok()? < least).then(|| format!("{others}{least}"))
        })
    }

    fn at_most(&self, name: &str, most: u64, reason: &'static str) -> Item {
        let wanted = if most == 0 { "0".into() } else { format!("at most {most}") };
        Item::new(name, wanted, reason).of_file(self.root, sysctl_path(name), |value| {
            (value.parse::<u64>().ok()? > most).then(|| most.to_string())
        })
    }
}
