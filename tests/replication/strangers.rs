//! Peers on `haListenPort` that are no replicas of this group.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ringmq_harness::{Port, TIMEOUT, assert_says, eventually_some, fingerprint};
use ringmq_remoting::code::response::{SLAVE_NOT_AVAILABLE, SUCCESS};

use crate::asks::keyed;
use crate::fixed::{Fixed, SYNC, slave};
use crate::wire::noise;
use crate::*;

/// To a RocketMQ master, these eight bytes from anyone acknowledge all that it has.
const FAR_OFFSET: [u8; 8] = (1_u64 << 40).to_be_bytes();

fn handshake(version: u32, len: u32, body: &[u8]) -> Vec<u8> {
    [b"ringmqHA", &version.to_le_bytes()[..], &len.to_le_bytes(), body].concat()
}

/// What the broker answers before it hangs up.
fn exchange(broker: &Broker, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(broker.ha_address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (_, mut answer) = (socket.write_all(bytes), Vec::new());
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the broker does not hang up");
    }
    String::from_utf8_lossy(&answer).into()
}

#[track_caller]
fn await_problem(slave: &Broker, words: &str) -> String {
    eventually_some(&format!("the slave says {words:?}"), || {
        slave.report().problem.filter(|problem| problem.contains(words))
    })
}

#[test]
fn stray_bytes_are_hung_up_on_and_acknowledge_nothing() {
    let mut group = Fixed::start(SYNC, 1);
    let _silent = TcpStream::connect(group.master.ha_address()).unwrap();
    group.slaves[0].pause();
    let mut sender = connect(&group.master);
    sender.post(&keyed("t", 0, "waiting"));
    eventually("the master has written it", || has_stored(&group.master, "waiting"));
    for bytes in [
        FAR_OFFSET.repeat(8),
        noise(1, 100_000),
        keyed("t", 0, "on the wrong port").to_bytes(),
        handshake(1, 2, b"{}"),
        handshake(1, u32::MAX, b""),
        handshake(2, 2, b"{}"),
    ] {
        exchange(&group.master, &bytes);
    }
    assert!(!acknowledgements::has_answer(&sender));
    assert_eq!(group.master.report().replicas.len(), 1);
    group.slaves[0].resume();
    assert_eq!(sender.read().head.code, SUCCESS);
    await_texts(&group.slaves[0], "t", &["waiting"]);
}

/// Passes bytes on. While `garbles` is set, it passes as many of its own instead.
fn relay(mut from: TcpStream, mut to: TcpStream, garbles: Arc<AtomicBool>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if garbles.load(Relaxed) {
                buffer[..len].iter_mut().zip(FAR_OFFSET.iter().cycle()).for_each(|(b, f)| *b = *f);
            }
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[test]
fn stray_bytes_inside_a_link_close_it_and_acknowledge_nothing() {
    let mut group = Fixed::start(&format!("{SYNC}\nbrokerIP2=127.0.0.2"), 0);
    let (target, garbles) = (group.master.ha_address(), Arc::<AtomicBool>::default());
    let listener = TcpListener::bind(target.replace("127.0.0.1", "127.0.0.2")).unwrap();
    let flag = Arc::clone(&garbles);
    std::thread::spawn(move || {
        for slave in listener.incoming().flatten() {
            let Ok(master) = TcpStream::connect(&target) else { return };
            relay(master.try_clone().unwrap(), slave.try_clone().unwrap(), Arc::default());
            relay(slave, master, Arc::clone(&flag));
        }
    });
    group.add_slave("brokerIP2=");
    let mut wire = connect(&group.master);
    wire.ok(&keyed("t", 0, "before"));
    garbles.store(true, Relaxed);
    wire.expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "during"));
    garbles.store(false, Relaxed);
    await_texts(&group.slaves[0], "t", &["before", "during"]);
}

#[test]
fn another_version_is_named_on_both_sides() {
    let master = Broker::start(SYNC);
    let answer = exchange(&master, &handshake(77, 2, b"{}"));
    // The answer carries this side's version, so that the peer can name both too.
    assert!(answer.starts_with("ringmqHA\u{1}\0\0\0"), "{answer:?}");
    eventually("the log names the version", || master.log().contains("version 77"));

    let port = Port::claim();
    let listener = TcpListener::bind(port.address()).unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = socket.write_all(&handshake(77, 2, b"{}"));
            let _ = socket.read_to_end(&mut Vec::new());
        }
    });
    let slave = Broker::start(&format!("{}\nhaMasterAddress={}", slave(1), port.address()));
    assert_says(&await_problem(&slave, "version 77"), &["upgrade"]);
}

#[test]
fn a_slave_of_another_group_is_refused() {
    let master = Broker::start(SYNC);
    master.create_topic("t", 1);
    let settings = format!("{}\nbrokerName=b\nhaMasterAddress={}", slave(1), master.ha_address());
    await_problem(&Broker::start(&settings), "brokerName");
    connect(&master).expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "alone"));
}

#[test]
fn a_slave_with_another_store_is_refused_and_left_untouched() {
    let mut stranger = Broker::start("");
    stranger.create_topic("t", 1);
    connect(&stranger).ok(&keyed("t", 0, "precious"));
    stranger.stop();
    let logs = stranger.store().join("commitlog");
    let before = fingerprint(&logs);

    let group = Fixed::start(SYNC, 0);
    stranger.set(&slave(1)).set(&group.name_server.setting()).boot();
    let problem = await_problem(&stranger, "untouched");
    connect(&group.master).expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "alone"));
    // Its messages would pass for the group's.
    assert_eq!(group.name_server.members("broker-a").len(), 1);
    stranger.stop();
    let after = fingerprint(&logs);
    assert!(before.iter().all(|file| after.contains(file)), "{before:?} became {after:?}");

    stranger.set("brokerRole=\nbrokerId=\nnamesrvAddr=").boot();
    assert_eq!(texts(&stranger, "t"), ["precious"]);
    assert_says(&problem, &[&group.master.address()]);
}

#[test]
fn a_master_that_has_lost_its_disk_does_not_empty_its_slave() {
    let mut group = Fixed::start(SYNC, 1);
    connect(&group.master).ok(&keyed("t", 0, "precious"));
    group.master.stop();
    std::fs::remove_dir_all(group.master.store()).unwrap();
    group.master.boot();
    await_problem(&group.slaves[0], "untouched");
    assert_eq!(texts(&group.slaves[0], "t"), ["precious"]);
}
