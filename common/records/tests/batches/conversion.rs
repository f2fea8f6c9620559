//! From Kafka's records to RocketMQ's, and back.

use std::net::SocketAddr;

use ringmq_records::batch::{self, Batch, HEADER_BYTES};
use ringmq_records::compression::{Codec, Inflater};
use ringmq_records::convert::{BatchPlace, Converted, Source, to_batches};
use ringmq_records::properties::{self, UNIQ_KEY};
use ringmq_records::record::{self, NewRecord, Record, sys_flag};

use crate::codecs::compress;
use crate::{Owned, build, bytes, for_seeds, mutate, read, records};

const PLACE: BatchPlace<'_> = BatchPlace {
    topic: "t",
    queue_id: 3,
    base_offset: 40,
    physical_offset: 0x0102_0304_FFFE,
    stored_at: 99,
};

fn host() -> SocketAddr {
    ([127, 0, 0, 1], 1).into()
}

fn to_rocketmq(records: &[Owned]) -> Vec<u8> {
    let (built, source) = (build(records, None), Source::new("a", host()));
    let (mut properties, mut out) = (Vec::new(), Vec::new());
    for record in Batch::parse(&built).unwrap().records(&built[HEADER_BYTES..]) {
        let record = record.unwrap();
        source.properties(&PLACE, &record, &mut properties);
        source.encode(&PLACE, &record, &properties, &mut out);
    }
    out
}

/// The records with their offsets, and the size of their batches.
fn to_kafka(records: &[u8], max_bytes: usize) -> (Vec<(u64, Owned)>, usize) {
    let (mut out, mut all) = (Vec::new(), Vec::new());
    let converted = to_batches(records, max_bytes, |_| 5, &mut Inflater::default(), &mut out);
    for batch in batch::iter(&out).map(Result::unwrap) {
        assert!(batch.crc_matches() && batch.has_append_time() && batch.leader_epoch() == 5);
        let records = read(batch).into_iter().zip(0..);
        all.extend(records.map(|(it, delta)| (batch.base_offset().wrapping_add(delta), it)));
    }
    let next = all.last().map(|last| last.0.wrapping_add(1));
    assert_eq!(converted, next.map(|next| Converted { messages: all.len(), next }));
    (all, out.len())
}

fn message(body: &[u8], sys_flag: i32, (offset, time): (u64, i64)) -> Vec<u8> {
    let mut out = Vec::new();
    NewRecord {
        topic: "t",
        queue_id: 0,
        flag: 0,
        sys_flag,
        born_timestamp: 0,
        born_host: host(),
        store_host: host(),
        reconsume_times: 0,
        prepared_transaction_offset: 0,
        body,
    }
    .encode(b"TAGS\x01a\x02KEYS\x01k l\x02", &mut out);
    record::stamp(&mut out, offset, 0, time);
    out
}

#[test]
fn any_key_value_and_headers_come_back_as_they_were() {
    let source = Source::new("a", host());
    for_seeds(1000, |rng| {
        let sent = records(rng);
        let converted = to_rocketmq(&sent);
        for ((record, own), number) in record::iter(&converted).zip(&sent).zip(0..) {
            let (record, physical) = (record.unwrap(), PLACE.physical_offset + number);
            assert!(record.body_crc_matches() && record.born_timestamp() == own.timestamp);
            assert_eq!((record.queue_offset(), record.physical_offset()), (40 + number, physical));
            // No header steers the broker, or takes the place of the id.
            assert_eq!(properties::get(record.properties(), properties::DELAY), None);
            let id =
                str::from_utf8(properties::get(record.properties(), UNIQ_KEY).unwrap()).unwrap();
            assert_eq!(source.physical_offset_of(id), Some(physical));
            assert_eq!(Source::new("b", host()).physical_offset_of(id), None);
        }
        let back = to_kafka(&converted, usize::MAX).0.into_iter().map(|(_, mut it)| {
            assert_eq!(it.headers.remove(0).0, UNIQ_KEY);
            it
        });
        let sent = sent.into_iter().map(|it| Owned { timestamp: PLACE.stored_at, ..it });
        assert_eq!(Vec::from_iter(back), Vec::from_iter(sent));
    });
}

#[test]
fn headers_that_have_no_room_are_counted_and_the_rest_keep_their_order() {
    for_seeds(50, |rng| {
        let header = |n: u8| (vec![b'a' + n], Some(vec![rng.u8(..4); rng.usize(..12_000)]));
        let sent = Owned { headers: (0..12).map(header).collect(), ..Owned::default() };
        let converted = to_rocketmq(std::slice::from_ref(&sent));
        let stored = Record::parse(&converted).unwrap().properties();
        let omitted = properties::number(stored, b"KAFKA_OMITTED_HEADERS").unwrap() as usize;
        let back = to_kafka(&converted, 0).0.remove(0).1.headers;
        let kept = &back[1..back.len() - 1];
        assert_eq!(kept.len() + omitted, sent.headers.len());
        assert!(kept.is_sorted() && kept.iter().all(|it| sent.headers.contains(it)));
    });
}

#[test]
fn messages_keep_their_offsets_and_times_within_any_limit() {
    let codecs = [
        (Codec::Zlib, 0),
        (Codec::Zlib, sys_flag::COMPRESSION_ZLIB),
        (Codec::Lz4, sys_flag::COMPRESSION_LZ4),
        (Codec::Zstd, sys_flag::COMPRESSION_ZSTD),
    ];
    for_seeds(100, |rng| {
        let (mut stored, mut expected, mut at) = (Vec::new(), Vec::new(), (0, 0));
        for _ in 0..10 {
            at = (at.0 + 1 + rng.u64(..4) / 3, at.1 + rng.i64(0..2));
            let (body, mut headers) = (bytes(rng), vec![(b"TAGS".into(), Some(b"a".into()))]);
            stored.extend(match codecs.get(rng.usize(..8)) {
                Some(&(codec, flag)) => {
                    message(&compress(codec, &body, rng), sys_flag::COMPRESSED | flag, at)
                }
                None if rng.bool() => message(&body, 0, at),
                None => {
                    headers.push((b"ROCKETMQ_COMPRESSED".into(), Some(b"true".into())));
                    message(&body, sys_flag::COMPRESSED | sys_flag::COMPRESSION_LZ4, at)
                }
            });
            let (key, value) = (Some(b"k l".into()), Some(body));
            expected.push((at.0, Owned { timestamp: at.1, key, value, headers }));
        }
        assert_eq!(to_kafka(&stored, usize::MAX).0, expected);
        let limit = rng.usize(..1500);
        let (some, size) = to_kafka(&stored, limit);
        assert!(!some.is_empty() && expected.starts_with(&some));
        assert!(size <= limit || some.len() == 1);

        mutate(&mut stored, rng);
        to_kafka(&stored, limit);
    });
}

#[test]
fn bodies_that_inflate_without_end_are_converted_one_at_a_time() {
    // A frame of zeros, over and over.
    let bomb = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(65);
    let flags = sys_flag::COMPRESSED | sys_flag::COMPRESSION_ZSTD;
    let stored = [message(&bomb, flags, (0, 0)), message(b"next", 0, (1, 0))].concat();
    let values = to_kafka(&stored, 1 << 20).0.into_iter().map(|it| it.1.value);
    assert_eq!(Vec::from_iter(values), [Some(bomb)]);
}
