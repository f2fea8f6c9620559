use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use ringmq_records::{Record, properties, record};
use ringmq_remoting::body::{self, HeartbeatData, RegisterBrokerBody};
use ringmq_remoting::pull::PullRequest;
use ringmq_remoting::send::{SendEcho, SendRequest, batch};
use ringmq_remoting::*;
use serde_json::{Value, json};

use crate::*;

fn for_seeds(count: u64, mut test: impl FnMut(&mut Rng)) {
    for seed in 0..count {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "failed with seed {seed}");
    }
}

fn text(rng: &mut Rng) -> String {
    let pieces = [
        "a", "queueId", "0", "\"", "\\", "/", "\u{1}", "\u{2}", "\0", "\n", "}", ",", " ", "é",
        "订", "😀", "\\u0001",
    ];
    (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => rng.i64(..).into(),
        1 => rng.bool().into(),
        2..5 => text(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}

/// The value as one of several writers might put it.
fn spell(rng: &mut Rng, value: &Value) -> String {
    let json = if rng.bool() { value.to_string() } else { format!("{value:#}") };
    if rng.bool() {
        return json;
    }
    let ascii = |unit: u16| match unit {
        0x2F => "\\/".to_owned(),
        ..0x80 => char::from(unit as u8).into(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(ascii).collect()
}

fn mutate(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..5) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = rng.choice(*b"\"\\{}[],:u-0\0\x01\x02\x7f\x80\xff").unwrap(),
            2 => bytes.insert(at, sample[rng.usize(..sample.len())]),
            3 if bytes.len() > 1 => drop(bytes.remove(at)),
            _ => bytes.truncate(at + 1),
        }
    }
    bytes
}

#[test]
fn frames_round_trip_in_both_codecs() {
    let mut decoder = Decoder::new();
    for_seeds(3000, |rng| {
        let codec = if rng.bool() { Codec::Json } else { Codec::Binary };
        let head =
            Head { flag: rng.i32(..), ..Head::request(codec, rng.i16(..).into(), rng.i32(..)) };
        let mut sent = Command::new(head).with_remark(text(rng) + ".").with_body(text(rng));
        for _ in 0..rng.u8(..6) {
            sent = sent.with(&text(rng), text(rng).repeat(rng.usize(..20)) + ".");
        }
        let bytes = sent.to_bytes();
        let got = decoder.decode(&bytes).unwrap();
        assert_eq!(
            (got.head, got.remark, got.body),
            (head, sent.remark.as_deref(), &sent.body[..])
        );
        assert_eq!(Vec::from_iter(got.fields.iter()), Vec::from_iter(sent.fields().iter()));
    });
}

#[test]
fn the_header_scanner_agrees_with_serde_json() {
    let mut decoder = Decoder::new();
    for_seeds(5000, |rng| {
        let fields: BTreeMap<_, _> = (0..rng.u8(..8)).map(|_| (text(rng), value(rng, 2))).collect();
        let (opaque, remark) = (rng.i32(..), text(rng));
        let header = json!({"opaque": opaque, "remark": remark, "extFields": fields, "other": value(rng, 3)});
        let spelled = spell(rng, &header);
        assert_eq!(serde_json::from_str::<Value>(&spelled).unwrap(), header);

        let bytes = json_frame(spelled);
        let frame = decoder.decode(&bytes).unwrap();
        assert_eq!(
            (frame.head.opaque, frame.remark.unwrap_or_default()),
            (opaque, remark.as_str())
        );
        let scalars = fields.iter().filter_map(|(name, value)| match value {
            Value::Array(_) | Value::Object(_) => None,
            Value::String(text) => Some((name.as_str(), text.clone())),
            other => Some((name.as_str(), other.to_string())),
        });
        let scanned = frame.fields.iter().map(|(name, value)| (name, value.to_owned()));
        assert_eq!(Vec::from_iter(scanned), Vec::from_iter(scalars));
    });
}

#[test]
fn the_body_reader_agrees_with_serde_json() {
    for_seeds(3000, |rng| {
        let value = value(rng, 4);
        assert_eq!(body::decode(spell(rng, &value).as_bytes()).as_ref(), Ok(&value));
        assert_eq!(body::decode(&body::encode_with_bare_keys(&value)), Ok(value));
    });
}

/// Whether the send was accepted. If so, it must give the records that were planned.
fn store(request: SendRequest<'_>, born_host: &str) -> bool {
    let ctx = context();
    let Ok(plan) = request.plan(&ctx, host(born_host)) else {
        return false;
    };
    let (mut records, mut response) = (vec![0xEE], Vec::new());
    request.encode(&plan, &ctx, 0, &mut records);
    let stored: Vec<_> = record::iter(&records[1..]).map(Result::unwrap).collect();
    assert_eq!((stored.len(), records.len() - 1), (plan.count, plan.bytes));
    for record in stored {
        let get = |name| properties::get(record.properties(), name);
        assert!(record.body_crc_matches() && get(properties::UNIQ_KEY).is_some());
        assert_eq!((get(properties::CLUSTER), get(properties::POP_CK)), (Some(&b"east"[..]), None));
    }
    let mut echo = SendEcho::default();
    echo.fill(&records[1..]);
    let head = Head::request(Codec::Json, 310, 1).response(0);
    echo.write((&mut response, head), &ctx, (0, echo.physical_offsets(0)), None);
    Decoder::new().decode(&response).unwrap();
    true
}

#[test]
fn any_properties_are_stored_as_planned() {
    let properties = |rng: &mut Rng| -> String {
        let pieces =
            ["\u{1}", "\u{2}", "UNIQ_KEY\u{1}", "POP_CK\u{1}", "CLUSTER\u{1}", "a", "\"订\u{2}"];
        (0..rng.u8(..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
    };
    for_seeds(10_000, |rng| {
        let mut body = Vec::new();
        for _ in 0..rng.u8(1..4) {
            batch::Entry {
                flag: 0,
                body: text(rng).as_bytes(),
                properties: properties(rng).as_bytes(),
            }
            .write(&mut body);
        }
        let request = SendRequest {
            batch: rng.bool(),
            properties: &properties(rng),
            ..SendRequest::new("g", "T", 0, &body)
        };
        assert!(store(request, if rng.bool() { "10.0.0.2:1" } else { "[::1]:1" }));
    });
}

#[test]
fn damaged_input_is_read_or_refused_without_a_panic() {
    let mut decoder = Decoder::new();
    let mut accepted = [0; 6];
    const SEEDS: u64 = 20_000;
    for_seeds(SEEDS, |rng| {
        let mut serve = |bytes: Vec<u8>| {
            frame::frame_len(&bytes).ok();
            decoder.decode(&bytes).is_ok_and(|frame| {
                PullRequest::parse(&frame).ok();
                SendRequest::parse(&frame).is_ok_and(|request| store(request, "10.0.0.2:1"))
            })
        };
        let header = mutate(rng, &SEND_JSON[8..SEND_JSON.len() - 5]);
        let mut json = json_frame(header);
        json.push(b'x');
        let len = json.len() as u32 - 4;
        json[..4].copy_from_slice(&len.to_be_bytes());
        let registration = if rng.bool() { REGISTER } else { REGISTER_COMPRESSED };
        let outcomes = [
            serve(json),
            serve(mutate(rng, SEND_BINARY)),
            store(
                SendRequest { batch: true, ..SendRequest::new("g", "T", 0, &mutate(rng, BATCH)) },
                "10.0.0.2:1",
            ),
            Record::parse(&mutate(rng, RECORD))
                .map(|r| (r.offset_id(), r.born_host(), r.prepared_transaction_offset()))
                .is_ok(),
            body::decode::<HeartbeatData>(&mutate(rng, HEARTBEAT)).is_ok(),
            RegisterBrokerBody::decode(&mutate(rng, registration)).is_ok(),
        ];
        accepted.iter_mut().zip(outcomes).for_each(|(count, ok)| *count += u64::from(ok));
    });
    // Every decoder was driven both to its end and into its errors.
    assert!(accepted.iter().all(|count| (100..SEEDS - 100).contains(count)), "{accepted:?}");
}

#[test]
fn two_changes_to_different_settings_give_the_same_in_either_order() {
    let changes: [fn(&mut body::TopicConfig, u32); 4] = [
        |topic, n| topic.order = n % 2 == 0,
        |topic, n| topic.perm = n % 8,
        |topic, n| (topic.read_queue_nums, topic.write_queue_nums) = (n, n / 2),
        |topic, n| _ = topic.attributes.insert("a".into(), n.to_string()),
    ];
    let apply = |request: &Command, current: &body::TopicConfig| {
        let asked = body::TopicConfig::from_header(&request.fields(), Some(current)).unwrap();
        asked.merged(request, Some(current))
    };
    for_seeds(2000, |rng| {
        let mut before = body::TopicConfig::new("T", 1);
        changes.iter().for_each(|change| change(&mut before, rng.u32(..9)));
        let (mut both, first) = (before.clone(), rng.usize(..4));
        let [one, other] = [first, (first + rng.usize(1..4)) % 4].map(|which| {
            let (mut after, n) = (before.clone(), rng.u32(..9));
            [&mut after, &mut both].into_iter().for_each(|topic| changes[which](topic, n));
            body::TopicConfig::change(Some(&before.settings()), &after.settings())
        });
        assert_eq!(apply(&other, &apply(&one, &before).unwrap()), Ok(both));

        let damaged = mutate(rng, one.get("settingsBefore").unwrap().as_bytes());
        let damaged = one.with("settingsBefore", String::from_utf8_lossy(&damaged));
        assert!(apply(&damaged, &before).ok().is_none_or(|topic| topic.topic_name == "T"));
    });
}
