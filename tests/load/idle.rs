//! An idle broker sleeps.

use std::time::Duration;

use ringmq_harness::{Broker, NameServer};

use crate::probe::{Threads, bystander, cpu_ticks};
use crate::wire::{Wire, long_poll};

#[test]
fn an_idle_broker_uses_no_measurable_cpu() {
    const SECONDS: u64 = 5;
    let name_server = NameServer::start("");
    let broker = Broker::start(&name_server.setting());
    bystander(&broker.address(), 100, 1024);
    let polls: Vec<_> = (0..100).map(|_| Wire::to(&broker.address())).collect();
    polls.iter().for_each(|wire| wire.post(&long_poll("bystander", 1, 25)));
    // The last sync, and the note of it.
    std::thread::sleep(Duration::from_secs(2));

    let data = Threads::named(broker.pid(), "data-");
    let before = (cpu_ticks(broker.pid()), data.sleeps());
    std::thread::sleep(Duration::from_secs(SECONDS));
    let (ticks, wake_ups) = (cpu_ticks(broker.pid()) - before.0, data.sleeps() - before.1);
    println!("in {SECONDS} s: {} ms of CPU, and {wake_ups} wake-ups of data threads", ticks * 10);
    // Retention looks at each log once a second.
    assert!(ticks <= SECONDS && wake_ups <= 10 * SECONDS);
}
