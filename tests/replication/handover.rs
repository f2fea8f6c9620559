//! Moving the lead on purpose, under clients that keep their old route.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;

use ringmq_harness::assert_says;
use ringmq_remoting::code::response::SUCCESS;

use crate::asks::keyed;
use crate::controlled::{Controlled, others};
use crate::wire::{bodies, long_poll, send};
use crate::*;

const IN_FLIGHT: u64 = 64;

/// Pipelines numbered messages to one queue of `t`, on one connection. Every send must succeed.
struct Sender {
    queue_id: i32,
    own_address: SocketAddr,
    answered: Arc<AtomicU64>,
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Sender {
    fn start(broker: &Broker, queue_id: i32) -> Self {
        let mut wire = connect(broker);
        let own_address = wire.socket().local_addr().unwrap();
        let (answered, is_stopping) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (count, stop) = (Arc::clone(&answered), Arc::clone(&is_stopping));
        let thread = std::thread::spawn(move || {
            let mut sent = 0;
            loop {
                while !stop.load(Relaxed) && sent < count.load(Relaxed) + IN_FLIGHT {
                    let mut request = send("t", queue_id, sent.to_string());
                    request.head.opaque = sent as i32;
                    wire.post(&request);
                    sent += 1;
                }
                if count.load(Relaxed) == sent {
                    return;
                }
                let answer = wire.read();
                assert_eq!(answer.head.code, SUCCESS, "{answer:?}");
                assert_eq!(answer.required::<i32>("queueOffset").unwrap(), answer.head.opaque);
                count.fetch_add(1, Relaxed);
            }
        });
        let sender = Self { queue_id, own_address, answered, is_stopping, thread };
        sender.await_progress();
        sender
    }

    #[track_caller]
    fn await_progress(&self) {
        let goal = self.answered.load(Relaxed) + 4 * IN_FLIGHT;
        eventually("sends are answered", || {
            assert!(!self.thread.is_finished(), "a send has failed");
            self.answered.load(Relaxed) > goal
        });
    }

    /// The master must have each message once, in order, and from the client's own address.
    #[track_caller]
    fn finish(self, master: &Broker) {
        self.await_progress();
        self.is_stopping.store(true, Relaxed);
        self.thread.join().expect("every send succeeds");
        let mut stored = 0;
        master.read_each(&queue("t", self.queue_id), |message| {
            assert_eq!((text(&message), message.born_host), (stored.to_string(), self.own_address));
            stored += 1;
        });
        assert_eq!(stored, self.answered.load(Relaxed));
    }
}

#[test]
fn old_and_new_connections_to_the_former_master_lose_no_send_and_keep_their_order() {
    let group = Controlled::start("");
    let first = group.await_whole();
    let (former, master) = (&group.brokers[first], &group.brokers[others(first)[1]]);
    let mut waiter = connect(former);
    waiter.post(&long_poll("t", 3, 0));
    let old = [0, 1].map(|queue_id| Sender::start(former, queue_id));

    let said = group.command(&format!("handover broker-a --to {}", master.address())).succeeds();
    assert_says(&said, &[&format!("{} is the master", master.address()), "running for"]);
    assert!(takes_writes(master) && !takes_writes(former));
    assert!(former.report().tunnel_seconds > 30);
    let new = Sender::start(former, 2);
    old.into_iter().chain([new]).for_each(|sender| sender.finish(master));

    // A pull that was waiting is served, or sent round again as after any empty wait.
    connect(master).ok(&keyed("t", 3, "news"));
    let answer = match waiter.read() {
        answer if answer.head.code == SUCCESS => answer,
        answer => {
            assert_eq!(answer.get("nextBeginOffset"), Some("0"), "{answer:?}");
            waiter.call(&long_poll("t", 3, 0))
        }
    };
    assert_eq!(bodies(&answer), [b"news"]);
    group.await_whole();
}

#[test]
fn the_lead_goes_round_but_no_connection_takes_a_second_hop() {
    let group = Controlled::start("");
    let first = group.await_whole();
    let (mut master, mut tunnelled) = (&group.brokers[first], None::<Wire>);
    for (queue_id, next) in (0..).zip(others(first).into_iter().chain([first])) {
        let (sender, mut idle) = (Sender::start(master, queue_id), connect(master));
        master = &group.brokers[next];
        let mut handover = group.command(&format!("handover broker-a --to {}", master.address()));
        handover.succeeds();
        sender.finish(master);
        assert_eq!(handover.stderr().contains("still passes clients on"), tunnelled.is_some());
        if let Some(mut wire) = tunnelled {
            wire.post(&keyed("t", 3, "through two hops"));
            assert!(wire.next().is_none());
        }
        idle.ok(&keyed("t", 3, "through one hop"));
        tunnelled = Some(idle);
        group.await_whole();
    }
}

#[test]
fn the_lead_goes_only_to_a_replica_that_is_in_sync() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    let [dead, alive] = others(master);
    group.brokers[dead].kill();
    connect(&group.brokers[master]).ok(&keyed("t", 0, "without it"));
    let to = |address: &str| group.command(&format!("handover broker-a --to {address}"));
    for address in [group.brokers[dead].address(), group.name_servers[0].address()] {
        assert_says(&to(&address).fails(), &[&address, "in sync"]);
    }
    assert_says(&to(&group.brokers[master].address()).succeeds(), &["already the master"]);
    assert_says(&group.command("handover broker-z").fails(), &["broker-z", "know broker-a"]);
    connect(&group.brokers[master]).ok(&keyed("t", 0, "still here"));

    group.command("handover broker-a").succeeds();
    assert!(takes_writes(&group.brokers[alive]));
}
