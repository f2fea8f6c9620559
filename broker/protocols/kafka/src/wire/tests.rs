//! Produce and Fetch in every version, on seeded random input, with `kafka-protocol` as the oracle.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fastrand::Rng;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self as theirs, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::fetch::{self, FetchHeader, FetchRequest, FetchResponse, Wanted};
use super::produce::{self, ProduceRequest, ProduceResponse};
use super::*;

fn for_heads(key: ApiKey, versions: RangeInclusive<i16>, test: impl Fn(Head, &mut Rng)) {
    for (version, seed) in versions.flat_map(|version| (0..60).map(move |seed| (version, seed))) {
        println!("version {version}, seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        test(Head { key, version, correlation: rng.i32(..) }, rng);
    }
}

fn some<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.u8(..4)).map(|_| make(rng)).collect()
}

fn text(rng: &mut Rng) -> String {
    "é".repeat(rng.usize(..100))
}

/// A version has one of the two.
fn topic(head: Head, rng: &mut Rng) -> (TopicName, Uuid) {
    match head.version {
        13.. => (TopicName::default(), Uuid::from_u128(rng.u128(..))),
        _ => (TopicName(text(rng).into()), Uuid::nil()),
    }
}

fn named(head: Head, name: &TopicName, id: Uuid) -> TopicRef<'_> {
    if head.version >= 13 { TopicRef::Id(id.as_u128()) } else { TopicRef::Name(name) }
}

fn tags(head: Head, rng: &mut Rng) -> BTreeMap<i32, Bytes> {
    let tags = some(rng, |rng| (rng.i32(100..999), text(rng).into()));
    tags.into_iter().filter(|_| head.is_flexible()).collect()
}

/// The request's frame, which must parse to its header.
fn framed(head: Head, request: &impl Encodable, rng: &mut Rng) -> Vec<u8> {
    let (client, mut out) = (rng.bool().then(|| StrBytes::from(text(rng))), vec![0; 4]);
    let header = RequestHeader::default()
        .with_request_api_key(head.key as i16)
        .with_request_api_version(head.version)
        .with_correlation_id(head.correlation)
        .with_client_id(client.clone())
        .with_unknown_tagged_fields(tags(head, rng));
    header.encode(&mut out, head.key.request_header_version(head.version)).unwrap();
    request.encode(&mut out, head.version).unwrap();
    end_response(&mut out, 0, 0);
    assert_eq!(frame_len(&out), Ok(Some(out.len())));
    let frame = Frame::parse(&out).unwrap();
    assert_eq!((frame.head, frame.client_id), (head, client.unwrap_or_default().as_bytes()));
    out
}

fn response<T: Decodable>(head: Head, bytes: Vec<u8>) -> T {
    assert_eq!(bytes[..4], (bytes.len() as u32 - 4).to_be_bytes());
    let mut bytes = Bytes::from(bytes).split_off(4);
    let header = ResponseHeader::decode(&mut bytes, head.key.response_header_version(head.version));
    assert_eq!(header.unwrap().correlation_id, head.correlation);
    let response = T::decode(&mut bytes, head.version).unwrap();
    assert_eq!(bytes.len(), 0);
    response
}

/// Gives `read` the frame with bytes changed, or cut short.
fn harm(frame: &[u8], rng: &mut Rng, read: impl Fn(Frame<'_>)) {
    for _ in 0..20 {
        let mut bytes =
            frame[..if rng.bool() { frame.len() } else { rng.usize(1..frame.len()) }].to_vec();
        let at = rng.usize(..bytes.len());
        bytes[at..].iter_mut().take(rng.usize(1..5)).for_each(|it| *it = rng.u8(..) | 0x7F);
        Frame::parse(&bytes).into_iter().for_each(&read);
    }
}

#[test]
fn a_produce_is_read_and_answered() {
    for_heads(ApiKey::Produce, 3..=13, |head, rng| {
        let topics = some(rng, |rng| {
            let (name, id) = topic(head, rng);
            let partitions = some(rng, |rng| {
                PartitionProduceData::default()
                    .with_index(rng.i32(..))
                    .with_records(rng.bool().then(|| text(rng).into()))
                    .with_unknown_tagged_fields(tags(head, rng))
            });
            let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
            topic.with_partition_data(partitions).with_unknown_tagged_fields(tags(head, rng))
        });
        let sent = theirs::ProduceRequest::default().with_acks(rng.i16(..)).with_topic_data(topics);
        let frame = framed(head, &sent, rng);
        let body = Frame::parse(&frame).unwrap().body;
        let request = ProduceRequest::parse(head, body).unwrap();
        assert_eq!(request.acks, sent.acks);
        assert!(ProduceRequest::parse(head, &body[..rng.usize(..body.len())]).is_err());

        let (mut own, mut places, mut read) = (ProduceResponse::default(), Vec::new(), Vec::new());
        own.begin(head, request.topic_count);
        request.for_each(|item| match item {
            produce::Item::Topic { topic, partitions } => own.begin_topic(topic, partitions),
            produce::Item::Partition { partition, records } => {
                let has_time = rng.bool();
                let error = rng.bool().then(|| (rng.i16(1..), text(rng)));
                places.push((own.add_partition(partition, has_time), has_time, error));
                read.push(records);
            }
            produce::Item::TopicEnd => own.end_topic(),
        });
        // Results come in any order.
        for (place, _, error) in places.iter().rev() {
            match error {
                Some((code, message)) => own.set_error(*place, *code, message),
                None => own.set_stored(*place, place.0.into(), 77),
            }
        }
        let mut out = Vec::new();
        own.write(head, 9, &mut out);
        let answer: theirs::ProduceResponse = response(head, out);
        assert_eq!((answer.throttle_time_ms, answer.responses.len()), (9, sent.topic_data.len()));
        let mut results = places.into_iter().zip(read);
        for (got, asked) in answer.responses.iter().zip(&sent.topic_data) {
            assert_eq!((&got.name, got.topic_id), (&asked.name, asked.topic_id));
            for (got, asked) in got.partition_responses.iter().zip(&asked.partition_data) {
                let ((place, has_time, error), records) = results.next().unwrap();
                assert_eq!(
                    (got.index, records),
                    (asked.index, asked.records.as_deref().unwrap_or(b""))
                );
                let expected = match error {
                    Some((code, text)) => (code, -1, -1, (head.version >= 8).then(|| text.into())),
                    None => (0, place.0.into(), if has_time { 77 } else { -1 }, None),
                };
                let message = got.error_message.clone();
                assert_eq!(
                    (got.error_code, got.base_offset, got.log_append_time_ms, message),
                    expected
                );
            }
        }
        assert!(results.next().is_none());
        harm(&frame, rng, |it| {
            ProduceRequest::parse(it.head, it.body).iter().for_each(|it| it.for_each(drop));
        });
    });
}

#[test]
fn a_fetch_is_read() {
    for_heads(ApiKey::Fetch, 4..=17, |head, rng| {
        let mut sent = theirs::FetchRequest::default()
            .with_max_wait_ms(rng.i32(..))
            .with_min_bytes(rng.i32(..))
            .with_max_bytes(rng.i32(..));
        sent.topics = some(rng, |rng| {
            let (name, id) = topic(head, rng);
            let partitions = some(rng, |rng| {
                FetchPartition::default()
                    .with_partition(rng.i32(..))
                    .with_current_leader_epoch(if head.version >= 9 { rng.i32(..) } else { -1 })
                    .with_fetch_offset(rng.i64(..))
                    .with_partition_max_bytes(rng.i32(..))
                    .with_unknown_tagged_fields(tags(head, rng))
            });
            let topic = FetchTopic::default().with_topic(name).with_topic_id(id);
            topic.with_partitions(partitions).with_unknown_tagged_fields(tags(head, rng))
        });
        if head.version >= 7 {
            (sent.session_id, sent.session_epoch) = (rng.i32(..), rng.i32(..));
            sent.forgotten_topics_data = some(rng, |rng| {
                let ((name, id), numbers) = (topic(head, rng), some(rng, |rng| rng.i32(..)));
                ForgottenTopic::default()
                    .with_topic(name)
                    .with_topic_id(id)
                    .with_partitions(numbers)
            });
        }
        let mut expected = Vec::new();
        for topic in &sent.topics {
            expected.push(fetch::Item::Topic(named(head, &topic.topic, topic.topic_id)));
            expected.extend(topic.partitions.iter().map(|it| {
                let (leader_epoch, offset) = (it.current_leader_epoch, it.fetch_offset);
                let wanted = Wanted { leader_epoch, offset, max_bytes: it.partition_max_bytes };
                fetch::Item::Partition(it.partition, wanted)
            }));
        }
        for topic in &sent.forgotten_topics_data {
            expected.push(fetch::Item::Topic(named(head, &topic.topic, topic.topic_id)));
            expected.extend(topic.partitions.iter().copied().map(fetch::Item::Forgotten));
        }
        let (frame, mut items) = (framed(head, &sent, rng), Vec::new());
        let it = FetchRequest::parse(head, Frame::parse(&frame).unwrap().body).unwrap();
        it.for_each(|item| items.push(item)).unwrap();
        assert_eq!(items, expected);
        assert_eq!(
            [it.max_wait_millis, it.min_bytes, it.max_bytes, it.session_id, it.session_epoch],
            [sent.max_wait_ms, sent.min_bytes, sent.max_bytes, sent.session_id, sent.session_epoch],
        );
        harm(&frame, rng, |it| {
            _ = FetchRequest::parse(it.head, it.body).and_then(|it| it.for_each(drop));
        });
    });
}

#[test]
fn a_fetch_is_answered_around_its_records() {
    for_heads(ApiKey::Fetch, 4..=17, |head, rng| {
        let partition = |rng: &mut Rng| {
            let start = if head.version >= 5 { rng.i64(..) } else { -1 };
            ((rng.i32(..), rng.i16(..)), (start, rng.i64(..)), Bytes::from(text(rng)))
        };
        let topics = some(rng, |rng| (topic(head, rng), some(rng, partition)));
        let header =
            FetchHeader { throttle_millis: 1, error: 2, session_id: 3, topics: topics.len() };
        let (mut out, mut places) = (Vec::new(), Vec::new());
        let mut own = FetchResponse::begin(head, header, &mut out);
        for ((name, id), partitions) in &topics {
            own.begin_topic(named(head, name, *id), partitions.len());
            for (numbers, (start, end), records) in partitions {
                let bounds = [*start, end / 2, *end];
                places.push((own.add_partition(*numbers, bounds, &[], records.len()), records));
            }
            own.end_topic();
        }
        own.finish();
        for (place, records) in places.into_iter().rev() {
            out.splice(place..place, records.iter().copied());
        }
        let answer: theirs::FetchResponse = response(head, out);
        let session = if head.version >= 7 { (2, 3) } else { (0, 0) };
        assert_eq!((answer.throttle_time_ms, (answer.error_code, answer.session_id)), (1, session));
        let got = answer.responses.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|it| {
                assert_eq!(
                    (it.last_stable_offset, it.preferred_read_replica.0),
                    (it.high_watermark / 2, -1)
                );
                let bounds = (it.log_start_offset, it.high_watermark);
                ((it.partition_index, it.error_code), bounds, it.records.unwrap())
            });
            ((topic.topic, topic.topic_id), Vec::from_iter(partitions))
        });
        assert_eq!(Vec::from_iter(got), topics);
    });
}

#[test]
fn only_a_produce_may_be_large() {
    let start = |len: usize, key: u8| [&(len as u32).to_be_bytes()[..], &[0, key]].concat();
    for (key, limit) in [(0, MAX_FRAME_BYTES), (1, MAX_DECODED_BYTES)] {
        assert_eq!(frame_len(&start(limit, key)), Ok(Some(limit + 4)));
        assert!(frame_len(&start(limit + 1, key)).is_err());
    }
    assert!(frame_len(&[0xFF; 4]).is_err() && frame_len(&[0xFF; 3]) == Ok(None));
}
