//! How stored bytes leave: long runs by `sendfile`, short ones gathered.

use std::time::Duration;

use ringmq_harness::Broker;

use crate::wire::{Wire, bodies, noise, numbered, pull, send, send_batch};
use crate::with_each_thread_count;

/// A send is counted when it completes, which may be after its bytes have arrived.
#[track_caller]
fn expect_paths(broker: &Broker, sendfile: usize, gathered: usize) {
    let counted =
        || ["pullSendfileBytes", "pullGatheredBytes"].map(|name| broker.counter(name) as usize);
    ringmq_harness::eventually("all is counted", || {
        counted().iter().sum::<usize>() >= sendfile + gathered
    });
    assert_eq!(counted(), [sendfile, gathered]);
}

#[test]
fn long_runs_go_by_sendfile_and_short_ones_are_gathered() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        for n in 0..32 {
            wire.ok(&send("t", 0, noise(n, 2000)));
        }
        let scattered = wire.call(&pull("t", 0, 0));
        assert!(bodies(&scattered).into_iter().eq((0..32).map(|n| noise(n, 2000))));
        expect_paths(broker, 0, scattered.body.len());

        wire.ok(&send_batch("t", 1, 32, &noise(1, 2000)));
        let run = wire.call(&pull("t", 1, 0));
        assert!(bodies(&run) == [&noise(1, 2000)].repeat(32));
        expect_paths(broker, run.body.len(), scattered.body.len());
    });
}

#[test]
fn a_slow_reader_gets_every_byte_by_both_paths() {
    read_slowly("commitLogWriteMode=buffered", 90);
}

#[test]
fn a_slow_reader_gets_every_byte_from_the_disk_and_from_the_tail() {
    read_slowly("tailCacheBytes=8MiB", 50);
}

/// `percent` of the long runs must go by `sendfile`.
fn read_slowly(settings: &str, percent: usize) {
    const MESSAGES: u64 = 120;
    let body = |n: u64| noise(n, [300, 200_000, 20_000, 40_000, 1, 1_500_000][n as usize % 6]);
    with_each_thread_count(settings, |broker| {
        let mut wire = Wire::to(&broker.address());
        for n in 0..MESSAGES {
            wire.ok(&send("t", 1, body(n)));
        }
        rustix::net::sockopt::set_socket_recv_buffer_size(wire.socket(), 128 << 10).unwrap();
        // Far more than the sockets hold, so that sends stop in the middle of every kind of piece.
        wire.write(&numbered((0..MESSAGES).map(|n| pull("t", 1, n))).0);
        let (mut long, mut total) = (0, 0);
        for _ in 0..MESSAGES {
            std::thread::sleep(Duration::from_millis(3));
            let answer = wire.read();
            // A pull that waits for the disk is overtaken.
            let (n, found) = (answer.head.opaque as u64, bodies(&answer));
            assert!(found.iter().zip(n..).all(|(found, n)| *found == body(n)) && !found.is_empty());
            long +=
                found.iter().map(|body| body.len()).filter(|&len| len > 32 << 10).sum::<usize>();
            total += answer.body.len();
        }
        let counted =
            || ["pullSendfileBytes", "pullGatheredBytes"].map(|name| broker.counter(name) as usize);
        ringmq_harness::eventually("every byte is counted once", || {
            counted().iter().sum::<usize>() == total
        });
        // The end of a long run is short, and may be gathered.
        assert!(counted()[0] > long * percent / 100 && counted()[1] > 0, "{:?}", counted());
    });
}
