//! Data threads: how many, where they run, and that a store does not depend on them.

use ringmq_harness::{AckTracker, Broker, cores, threads_named};

/// The CPUs that each data thread may use, by the thread's number.
fn pinning(broker: &Broker) -> Vec<String> {
    let threads = threads_named(broker.pid(), "data-");
    let cpus = |number| {
        let status = threads[&format!("data-{number}")].join("status");
        let status = std::fs::read_to_string(status).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"))
            .unwrap()
            .to_owned()
    };
    (0..threads.len()).map(cpus).collect()
}

fn cpus_for(threads: usize) -> Vec<String> {
    cores(threads).split(['=', ',']).skip(1).map(String::from).collect()
}

#[test]
fn threads_are_pinned_as_broker_cores_says() {
    let mut cpus = cpus_for(3);
    cpus.rotate_left(1);
    let broker = Broker::start(&format!("brokerCores={}", cpus.join(",")));
    assert_eq!(pinning(&broker), cpus);
}

#[test]
fn by_default_each_allowed_cpu_has_a_thread() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap().count();
    assert_eq!(pinning(&Broker::start("brokerCores=")), cpus_for(allowed as usize));
}

#[test]
fn a_store_opens_under_any_thread_count() {
    let mut broker = Broker::start(&cores(3));
    let tracker = AckTracker::new(&broker, "orders", 6);
    for threads in [1, 5, 2] {
        let load = tracker.load(&broker);
        load.wait_for(2000);
        let errors = load.finish().errors;
        assert!(errors.is_empty(), "{errors:?}");
        broker.set(&cores(threads)).restart();
        assert_eq!((broker.counter("threads"), broker.counter("logs")), (threads as u64, 3));
        tracker.verify(&broker);
    }
}

#[test]
fn logs_can_be_added_and_are_never_taken_away() {
    let mut broker = Broker::start(&cores(1));
    let old = AckTracker::new(&broker, "old", 4);
    old.fill(&broker, 1);
    broker.set("logCount=4").restart();
    let new = AckTracker::new(&broker, "new", 4);
    new.fill(&broker, 1);
    broker.set("logCount=2").restart();
    assert_eq!(broker.counter("logs"), 4);
    old.verify(&broker);
    new.verify(&broker);
}
