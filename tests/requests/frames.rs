//! Framing: bad frames, and good ones cut in any way.

use std::net::Shutdown;
use std::time::Duration;

use ringmq_harness::{eventually, queue};
use ringmq_remoting::code::response::*;
use ringmq_remoting::limits::{MAX_FIELDS, MAX_FRAME_BYTES, MAX_HEADER_BYTES, MAX_NESTING};
use ringmq_remoting::{Codec, Command};

use crate::wire::{Wire, noise, numbered, send};
use crate::with_each_thread_count;

fn prefix(frame_bytes: usize, codec: u8, header_bytes: usize) -> Vec<u8> {
    let second = u32::from(codec) << 24 | header_bytes as u32;
    [(frame_bytes as u32 - 4).to_be_bytes(), second.to_be_bytes()].concat()
}

fn frame(codec: u8, header: &[u8]) -> Vec<u8> {
    [&prefix(8 + header.len(), codec, header.len()), header].concat()
}

fn nested(depth: usize) -> Vec<u8> {
    let (open, close) = ("[".repeat(depth), "]".repeat(depth));
    frame(0, format!(r#"{{"code":9999,"opaque":1,"x":{open}{close}}}"#).as_bytes())
}

fn with_fields(count: usize, codec: Codec) -> Vec<u8> {
    let mut request = (0..count).fold(Command::request(9999), |r, n| r.with(&format!("f{n}"), n));
    request.head.codec = codec;
    request.to_bytes()
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
    // The first seven stop at the prefix: the broker must not wait for the rest.
    let malformed = [
        ("over the frame limit", prefix(MAX_FRAME_BYTES + 1, 0, 2)[..4].to_vec()),
        ("a negative length", vec![0xFF; 4]),
        ("no length", vec![0; 4]),
        ("HTTP", b"GET ".to_vec()),
        ("over the header limit", prefix(MAX_FRAME_BYTES, 0, MAX_HEADER_BYTES + 1)),
        ("a header longer than its frame", prefix(100, 0, 93)),
        ("an unknown codec", prefix(100, 2, 10)),
        ("no header", frame(0, b"")),
        ("JSON that is cut short", frame(0, br#"{"code":10,"extFields":{"a":"#)),
        ("a binary header that is cut short", frame(1, &[0; 12])),
        ("a negative length in a binary header", frame(1, &[&[0; 13][..], &[0xFF; 8]].concat())),
        ("too deep", nested(MAX_NESTING + 1)),
        ("far too deep", nested(1_000_000)),
        ("too many JSON fields", with_fields(MAX_FIELDS + 1, Codec::Json)),
        ("too many binary fields", with_fields(MAX_FIELDS + 1, Codec::Binary)),
    ];
    with_each_thread_count("", |broker| {
        let mut bystander = Wire::to(&broker.address());
        for (what, bytes) in &malformed {
            for cut in [0, bytes.len() - 1] {
                println!("{what}, cut at {cut}");
                let mut wire = Wire::to(&broker.address());
                wire.write(&bytes[..cut]);
                bystander.ok(&send("t", 0, "fine"));
                wire.write(&bytes[cut..]);
                assert!(wire.next().is_none());
            }
        }
        assert_eq!(broker.counter("malformedFrames"), 2 * malformed.len() as u64);
        let fields = [Codec::Json, Codec::Binary].map(|codec| with_fields(MAX_FIELDS, codec));
        for within_limits in fields.iter().chain([&nested(MAX_NESTING - 1)]) {
            bystander.write(within_limits);
            assert_eq!(bystander.read().head.code, REQUEST_CODE_NOT_SUPPORTED);
        }
    });
}

#[test]
fn the_longest_frame_is_answered() {
    with_each_thread_count("memoryBudget=32MiB", |broker| {
        let room = MAX_FRAME_BYTES - send("t", 0, "").to_bytes().len();
        let mut wire = Wire::to(&broker.address());
        wire.refused(MESSAGE_ILLEGAL, "maxMessageSize", &send("t", 0, vec![1; room]));
        assert_eq!(wire.max_offset("t", 0), 0);
    });
}

#[test]
fn frames_may_be_split_at_every_byte() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let mut binary = send("t", 1, "second");
        binary.head.codec = Codec::Binary;
        let (bytes, _) = numbered([send("t", 1, "first"), binary]);
        let single_bytes = bytes.chunks(1).collect::<Vec<_>>();
        let halves = (1..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
        for parts in halves.chain([single_bytes]) {
            for part in parts {
                wire.write(part);
                // Lets the broker take this part by itself.
                std::thread::sleep(Duration::from_micros(200));
            }
            let heads = wire.read_numbered(2).into_iter().map(|a| (a.head.code, a.head.codec));
            assert!(heads.eq([(SUCCESS, Codec::Json), (SUCCESS, Codec::Binary)]));
        }
        let stored = broker.read(&queue("t", 1)).into_iter().map(|message| message.stored_body);
        assert!(stored.eq([&b"first"[..], b"second"].repeat(bytes.len())));
    });
}

#[test]
fn many_frames_of_any_size_may_share_a_packet() {
    let body =
        |n: u64| noise(n, 1 + [n % 50, n * 7 % 3000, 70_000][(n % 64 / 31) as usize] as usize);
    with_each_thread_count("", |broker| {
        Wire::to(&broker.address()).pipeline((0..3000).map(|n| send("t", 2, body(n))));
        let stored = broker.read(&queue("t", 2)).into_iter().map(|message| message.stored_body);
        assert!(stored.eq((0..3000).map(body)));
    });
}

#[test]
fn a_frame_that_is_never_finished_is_not_stored() {
    with_each_thread_count("", |broker| {
        for len in [10, 100_000] {
            let (mut wire, bytes) = (Wire::to(&broker.address()), send("t", 0, noise(0, len)));
            wire.write(bytes.to_bytes().split_last().unwrap().1);
            wire.socket().shutdown(Shutdown::Write).unwrap();
            assert!(wire.next().is_none());
        }
        eventually("only the asker is connected", || broker.counter("connections") == 1);
        assert_eq!(broker.counter("msgPutTotalTodayNow"), 0);
    });
}

#[test]
fn one_way_requests_and_stray_responses_get_no_answer() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        for mut request in [send("t", 0, "kept"), send("t", 99, "refused"), Command::request(9999)]
        {
            request.head = request.head.oneway();
            wire.post(&request);
        }
        let mut stray = send("t", 0, "ignored");
        stray.head = stray.head.response(stray.head.code);
        wire.post(&stray);
        assert_eq!(wire.ok(&send("t", 0, "next")).get("queueOffset"), Some("1"));
        assert_eq!(wire.max_offset("t", 0), 2);
    });
}
