//! No request is answered with stored bytes that fail their checksum.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ringmq_harness::{Broker, LoopDisk, eventually, evict};
use ringmq_reactor::{File, FileRange};
use ringmq_records::OffsetId;
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};

use crate::wire::{Wire, about, bodies, noise, property, pull, send};
use crate::{SMALL_SEGMENTS, segments};

const PAYMENT: &[u8] = b"amount=000100";

/// Queue 0 has a payment between two other messages, and several segments follow in queue 1.
/// Returns the payment's physical offset.
fn start(settings: &str) -> (Broker, Wire, u64) {
    let broker = Broker::start(&format!("{SMALL_SEGMENTS}\nlogCount=1\n{settings}"));
    broker.create_topic("t", 2);
    let mut wire = Wire::to(&broker.address());
    let padding = property("padding", &"x".repeat(1024));
    let properties = property("KEYS", "order-1") + &property("state", "paid") + &padding;
    wire.ok(&send("t", 0, "before").with("properties", &padding));
    let sent = wire.ok(&send("t", 0, PAYMENT).with("properties", properties));
    wire.ok(&send("t", 0, "after").with("properties", &padding));
    (0..40).for_each(|n| drop(wire.ok(&send("t", 1, noise(n, 64 << 10)))));
    let token = sent.get("msgId").unwrap().parse::<OffsetId>().unwrap().physical_offset;
    (broker, wire, token)
}

/// Flips the lowest bit of the first of these bytes, and returns their file.
fn flip(broker: &Broker, bytes: &[u8]) -> PathBuf {
    let path = segments(broker, 1).remove(0);
    let at = memchr::memmem::find(&std::fs::read(&path).unwrap(), bytes).expect("they are stored");
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[bytes[0] ^ 1], at as u64).unwrap();
    path
}

/// Pages that a socket has sent can stay pinned for a while.
fn await_eviction(broker: &Broker) {
    let file = std::fs::File::open(segments(broker, 1).remove(0)).unwrap();
    let page = FileRange { file: File::mapped(file).unwrap().into(), offset: 0, len: 4096 };
    eventually("the first page has left the cache", || {
        broker.status();
        evict(&broker.store());
        !page.is_cached(page.len)
    });
}

fn pop(queue: i32) -> Command {
    (about(request::POP_MESSAGE, "t", queue).with("consumerGroup", "popper"))
        .with("maxMsgNums", 32)
        .with("invisibleTime", 60_000)
        .with("pollTime", 0)
        .with("bornTime", 0)
        .with("initMode", 0)
}

#[test]
fn every_way_of_reading_stops_at_a_flipped_bit_in_a_body_or_a_property() {
    for flipped in [&b"000100"[..], b"paid"] {
        let (mut broker, _, token) = start("");
        broker.stop();
        let file = flip(&broker, flipped);
        broker.boot();
        let (mut wire, file) = (Wire::to(&broker.address()), file.to_str().unwrap());

        assert_eq!(bodies(&wire.call(&pull("t", 0, 0))), [b"before"]);
        wire.refused(response::SYSTEM_ERROR, file, &pull("t", 0, 1));
        let filtered = pull("t", 0, 1).with("expressionType", "SQL92");
        wire.refused(
            response::SYSTEM_ERROR,
            file,
            &filtered.with("subscription", "state = 'paid'"),
        );
        assert_eq!(bodies(&wire.call(&pop(0))), [b"before"]);
        wire.refused(response::SYSTEM_ERROR, file, &pop(0));
        let by_key = about(request::QUERY_MESSAGE, "t", 0).with("key", "order-1").with("maxNum", 9);
        let send_back = Command::request(request::CONSUMER_SEND_MSG_BACK).with("group", "g");
        for asked in [
            by_key.with("beginTimestamp", 0).with("endTimestamp", i64::MAX),
            Command::request(request::VIEW_MESSAGE_BY_ID).with("offset", token),
            send_back.with("offset", token).with("delayLevel", 1),
        ] {
            wire.refused(response::SYSTEM_ERROR, "damaged", &asked);
        }

        assert_eq!(bodies(&wire.call(&pull("t", 0, 2))), [b"after"]);
        for _ in 0..4 {
            assert_eq!(bodies(&wire.call(&pop(-1)))[0].len(), 64 << 10);
        }
        assert_eq!(broker.counter("damagedRanges"), 1);
    }
}

#[test]
fn a_frame_that_was_verified_is_verified_again_when_it_comes_from_the_disk() {
    // Short runs are sent from a mapping, whose pages cannot be evicted from outside.
    let (mut broker, ..) = start("sendfileMinBytes=1KiB");
    broker.restart();
    let mut wire = Wire::to(&broker.address());
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))).len(), 3);
    await_eviction(&broker);
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))).len(), 3);
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))).len(), 3);

    flip(&broker, b"000100");
    await_eviction(&broker);
    wire.post(&pull("t", 0, 0));
    assert!(wire.next().is_none(), "the response was under way, so the connection is closed");
    let mut wire = Wire::to(&broker.address());
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))), [b"before"]);
    wire.refused(response::SYSTEM_ERROR, "is damaged at byte", &pull("t", 0, 1));
}

#[test]
fn a_direct_write_is_served_from_memory_and_verified_once_it_has_left_that() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let settings = format!("commitLogWriteMode=direct\ntailCacheBytes=8MiB\n{}", disk.setting());
    let (broker, mut wire, _) = start(&settings);
    flip(&broker, b"000100");
    assert_eq!(bodies(&wire.call(&pull("t", 0, 1)))[0], PAYMENT);
    assert_eq!([broker.counter("verifiedBytes"), broker.counter("coldReads")], [0, 0]);

    (0..128).for_each(|n| drop(wire.ok(&send("t", 1, noise(n, 64 << 10)))));
    wire.refused(response::SYSTEM_ERROR, "is damaged at byte", &pull("t", 0, 1));

    flip(&broker, b"100100");
    eventually("the restored bytes are served", || wire.call(&pull("t", 0, 1)).head.code == 0);
    assert_eq!(bodies(&wire.call(&pull("t", 0, 1)))[0], PAYMENT);
    assert_eq!(broker.counter("damagedRanges"), 0);
}
