use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::record::{self, NewRecord, sys_flag};
use ringmq_records::{Record, TagFilter, properties};
use ringmq_remoting::limits::*;
use ringmq_remoting::send::*;
use ringmq_remoting::*;

use crate::*;

const PRODUCER: &str = "10.0.0.2:50000";
const SUFFIX: &str = "MSG_REGION=DefaultRegion;TRACE_ON=true;CLUSTER=east;";

/// Lets properties be written as `name=value;`.
fn wire(properties: &str) -> String {
    properties.replace('=', "\u{1}").replace(';', "\u{2}")
}

fn plan(request: SendRequest<'_>) -> Result<SendPlan, SendRefusal> {
    request.plan(&context(), host(PRODUCER))
}

fn encode(request: SendRequest<'_>) -> Vec<u8> {
    let mut records = Vec::new();
    request.encode(&plan(request).unwrap(), &context(), 3, &mut records);
    records
}

fn single(properties: &str) -> SendRequest<'_> {
    SendRequest { properties, ..SendRequest::new("g", "Orders", 0, b"x") }
}

fn batch_of(body: &[u8]) -> SendRequest<'_> {
    SendRequest { batch: true, ..SendRequest::new("g", "Orders", 0, body) }
}

fn entries(count: usize, properties: &str) -> Vec<u8> {
    let mut entry = Vec::new();
    batch::Entry { flag: 0, body: b"x", properties: wire(properties).as_bytes() }.write(&mut entry);
    entry.repeat(count)
}

#[test]
fn a_java_send_reads_the_same_in_both_codecs_and_under_both_namings() {
    let (mut decoder, mut other) = (Decoder::new(), Decoder::new());
    let request = SendRequest::parse(&decoder.decode(SEND_JSON).unwrap()).unwrap();
    let expected = SendRequest {
        born_timestamp: 1_700_000_000_000,
        flag: 7,
        properties: &wire(
            "note=a\"b\\c\n😀;KEYS=k1 k2;UNIQ_KEY=7F00000100010000000100000001000A;WAIT=true;TAGS=订单;",
        ),
        ..SendRequest::new("shop", "Orders", 3, b"hello")
    };
    assert_eq!(request, expected);
    assert_eq!(SendRequest::parse(&other.decode(SEND_BINARY).unwrap()), Ok(expected));

    let full = SendRequest {
        max_reconsume_times: Some(5),
        broker_name: Some("a"),
        batch: true,
        ..expected
    };
    for (code, topic_field) in [(10, "topic"), (310, "b")] {
        let mut bytes = Vec::new();
        full.write(&mut bytes, Head::request(Codec::Json, code, 1));
        let frame = other.decode(&bytes).unwrap();
        assert_eq!(
            (frame.fields.get(topic_field), SendRequest::parse(&frame)),
            (Some("Orders"), Ok(full))
        );
    }
}

fn sample_record() -> NewRecord<'static> {
    NewRecord {
        topic: "Orders",
        queue_id: 3,
        flag: 7,
        sys_flag: 0,
        born_timestamp: 1_700_000_000_000,
        born_host: host(PRODUCER),
        store_host: host("10.0.0.1:10911"),
        reconsume_times: 2,
        prepared_transaction_offset: 9,
        body: b"hello",
    }
}

#[test]
fn a_record_has_the_bytes_that_java_writes() {
    // Neither a client's host bits nor a dual-stack socket may change the layout.
    let born_host = host("[::ffff:10.0.0.2]:50000");
    let mut bytes = Vec::new();
    NewRecord { born_host, sys_flag: sys_flag::HOSTS_MASK, ..sample_record() }
        .encode(wire("TAGS=TagA;").as_bytes(), &mut bytes);
    assert_eq!(record::stamp(&mut bytes, 41, 1 << 56 | 4096, 1_700_000_000_005), RECORD.len());
    assert_eq!(bytes, RECORD);
    assert!(Record::parse(RECORD).unwrap().body_crc_matches());
    bytes[90] ^= 1;
    assert!(!Record::parse(&bytes).unwrap().body_crc_matches());
}

#[test]
fn every_layout_of_a_record_reads_back() {
    let (v4, v6) = (host(PRODUCER), host("[2001:db8::1]:9"));
    for (born_host, store_host, topic_len) in
        [(v4, v4, 127), (v6, v4, 128), (v4, v6, 1), (v6, v6, 262)]
    {
        let new =
            NewRecord { born_host, store_host, topic: &"t".repeat(topic_len), ..sample_record() };
        let mut bytes = Vec::new();
        new.encode(b"p", &mut bytes);
        assert_eq!(record::stamp(&mut bytes, 4, 5, 6), new.size_without_properties() + 1);
        assert_eq!(bytes[7], if topic_len > 127 { 0xAB } else { 0xA7 });
        let r = Record::parse(&bytes).unwrap();
        assert_eq!((r.queue_id(), r.flag(), r.queue_offset(), r.physical_offset()), (3, 7, 4, 5));
        assert_eq!((r.born_timestamp(), r.store_timestamp()), (new.born_timestamp, 6));
        assert_eq!((r.born_host(), r.store_host()), (born_host, store_host));
        assert_eq!((r.reconsume_times(), r.prepared_transaction_offset()), (2, 9));
        assert_eq!(
            (r.body(), r.topic(), r.properties()),
            (new.body, new.topic.as_bytes(), &b"p"[..])
        );
        assert!((0..bytes.len()).all(|len| Record::parse(&bytes[..len]).is_err()));
    }
}

#[test]
fn the_broker_adds_its_properties_and_drops_stale_ones() {
    for (sent, stored) in [
        ("UNIQ_KEY=1;WAIT=true", "UNIQ_KEY=1;WAIT=true;"),
        ("POP_CK=0 1;UNIQ_KEY=1;CLUSTER=west;TRACE_ON=false;KEYS=;;a=b;", "UNIQ_KEY=1;a=b;"),
    ] {
        let bytes = encode(single(&wire(sent)));
        assert_eq!(
            Record::parse(&bytes).unwrap().properties(),
            wire(&format!("{stored}{SUFFIX}")).as_bytes()
        );
    }
    let bytes = encode(single(""));
    assert_eq!(
        properties::get(Record::parse(&bytes).unwrap().properties(), b"UNIQ_KEY").unwrap().len(),
        32
    );
}

#[test]
fn a_java_batch_becomes_records_with_their_own_ids_and_one_response() {
    let mut bytes =
        encode(SendRequest { properties: &wire("UNIQ_KEY=BATCH;shared=1"), ..batch_of(BATCH) });
    let first_size = record::stamp(&mut bytes, 10, 0xA0, 1);
    record::stamp(&mut bytes[first_size..], 11, 0xB0, 1);
    let records: Vec<_> = record::iter(&bytes).map(Result::unwrap).collect();
    assert_eq!(records.iter().map(Record::body).collect::<Vec<_>>(), [&b"hello"[..], b"second"]);
    assert!(records.iter().all(|r| r.properties().ends_with(wire(SUFFIX).as_bytes())));
    assert!(records.iter().all(|r| properties::get(r.properties(), b"shared").is_none()));
    let id = |index: usize| properties::get(records[index].properties(), b"UNIQ_KEY").unwrap();
    assert_eq!(id(0), b"7F00000100010000000100000001000A");
    assert!(id(1).len() == 32 && id(1) != id(0));

    for codec in [Codec::Json, Codec::Binary] {
        let (mut out, mut decoder) = (Vec::new(), Decoder::new());
        let mut echo = SendEcho::default();
        echo.fill(&bytes);
        assert!(echo.physical_offsets(7).eq([7, 7 + first_size as u64]));
        let head = Head::request(codec, 320, 5).response(0);
        echo.write((&mut out, head), &context(), (10, [0xA0, 0xB0]), None);
        let frame = decoder.decode(&out).unwrap();
        let expected = SendResponse {
            offset_ids: "0A00000100002A9F00000000000000A0,0A00000100002A9F00000000000000B0",
            queue_id: 3,
            queue_offset: 10,
            transaction_id: Some("7F00000100010000000100000001000A"),
        };
        assert_eq!(SendResponse::parse(&frame), Ok(expected));
        assert_eq!(
            (frame.fields.get("MSG_REGION"), frame.fields.get("TRACE_ON")),
            (Some("DefaultRegion"), Some("true"))
        );
    }
}

#[test]
fn properties_ask_for_features_in_rocketmqs_order() {
    use Feature::*;
    for (properties, reconsume_times, needs) in [
        ("DELAY=0;TRAN_MSG=false", 0, None),
        ("DELAY=3;DELAY=-1", 0, None),
        ("DELAY=3;TIMER_DELAY_MS=5", 0, Some(Delay)),
        ("DELAY=0;TIMER_DELAY_SEC=5", 0, Some(Timer)),
        ("TIMER_DELIVER_MS=5;TIMER_OUT_MS=5", 0, None),
        ("TRAN_MSG=TRUE;DELAY=3", 0, Some(Transaction)),
        ("TRAN_MSG=true;DELAY=3", 1, Some(Delay)),
    ] {
        let planned = plan(SendRequest { reconsume_times, ..single(&wire(properties)) });
        assert_eq!(planned.unwrap().needs, needs, "{properties}");
    }
    assert!(plan(single("")).unwrap().waits_for_replicas);
    assert!(!plan(single(&wire("WAIT=false"))).unwrap().waits_for_replicas);
}

#[test]
fn what_cannot_be_stored_and_delivered_is_refused() {
    use SendRefusal::*;
    let refusal = |request: SendRequest<'_>| plan(request).unwrap_err();
    assert_eq!(refusal(SendRequest { topic: "../x", ..single("") }).code(), 29);
    assert_eq!(refusal(SendRequest { topic: "SCHEDULE_TOPIC_XXXX", ..single("") }).code(), 16);
    assert_eq!(refusal(SendRequest { body: b"", ..single("") }), EmptyBody);
    let large = vec![0; (4 << 20) + 1];
    assert!(plan(SendRequest { body: &large[1..], ..single("") }).is_ok());
    assert_eq!(refusal(SendRequest { body: &large, ..single("") }).code(), 13);
    assert_eq!(refusal(single(&wire("DELAY=soon"))), InvalidDelayLevel);
    assert_eq!(refusal(single(&wire("INNER_NUM=2"))), ReservedProperty);
    for sys_flag in [4, 12, 64, 128, 1 | 4 << 8, 1 << 11, -1] {
        assert_eq!(refusal(SendRequest { sys_flag, ..single("") }), ReservedSysFlag(sys_flag));
    }

    let key_of = |len| wire(&format!("UNIQ_KEY={}", "k".repeat(len)));
    let room = MAX_PROPERTIES_BYTES - SUFFIX.len() - "UNIQ_KEY=;".len();
    assert_eq!(
        Record::parse(&encode(single(&key_of(room)))).unwrap().properties().len(),
        MAX_PROPERTIES_BYTES
    );
    assert_eq!(refusal(single(&key_of(room + 1))), PropertiesTooLarge(MAX_PROPERTIES_BYTES + 1));

    assert_eq!(refusal(batch_of(&entries(2, "")[..45])), MalformedBatch { at: 23 });
    assert_eq!(refusal(SendRequest { topic: "%RETRY%g", ..batch_of(BATCH) }), BatchToRetryTopic);
    assert_eq!(refusal(batch_of(&entries(2, "TIMER_DELAY_MS=9"))), FeatureInBatch(Feature::Timer));
    assert!(matches!(refusal(batch_of(&entries(60_000, ""))), BatchTooLarge { .. }));
}

#[test]
fn the_messages_of_a_batch_get_none_of_its_properties() {
    let own = "KEYS=mine;TAGS=own;UNIQ_KEY=id;";
    let header = wire(&format!("KEYS={};TAGS=batch;WAIT=false;a=b", "key ".repeat(10_000)));
    let body = entries(900, own);
    let request = SendRequest { properties: &header, ..batch_of(&body) };
    assert!(!plan(request).unwrap().waits_for_replicas);
    let bytes = encode(request);
    let stored = Vec::from_iter(record::iter(&bytes).map(|it| it.unwrap().properties().to_vec()));
    assert_eq!(stored, vec![wire(&format!("{own}{SUFFIX}")).into_bytes(); 900]);
}

#[test]
fn the_answer_to_the_largest_batch_can_be_read() {
    let ctx = SendContext::new("c", "r", true, host("[2001:db8::1]:9"), 12 << 20);
    let body = entries(MAX_BATCH_ENTRIES + 1, "");
    assert_eq!(
        batch_of(&body).plan(&ctx, host(PRODUCER)).unwrap_err(),
        SendRefusal::TooManyEntries
    );
    let (request, mut records, mut out) = (batch_of(&body[23..]), Vec::new(), Vec::new());
    request.encode(&request.plan(&ctx, host(PRODUCER)).unwrap(), &ctx, 0, &mut records);
    let mut echo = SendEcho::default();
    echo.fill(&records);
    let head = Head::request(Codec::Json, 320, 1).response(0);
    echo.write((&mut out, head), &ctx, (0, echo.physical_offsets(0)), None);
    let ids = SendResponse::parse(&Decoder::new().decode(&out).unwrap())
        .unwrap()
        .offset_ids
        .split(',')
        .count();
    assert_eq!(ids, MAX_BATCH_ENTRIES);
}

#[test]
fn a_send_allocates_nothing_once_the_buffers_have_grown() {
    let (ctx, producer) = (context(), host(PRODUCER));
    let mut batch = Vec::new();
    batch_of(BATCH).write(&mut batch, Head::request(Codec::Json, 320, 1));
    let (mut decoder, mut records, mut out) = (Decoder::new(), Vec::new(), Vec::new());
    let mut echo = SendEcho::default();
    let mut serve_all = || {
        for bytes in [SEND_JSON, SEND_BINARY, &batch] {
            records.clear();
            out.clear();
            let frame = decoder.decode(bytes).unwrap();
            let request = SendRequest::parse(&frame).unwrap();
            request.encode(&request.plan(&ctx, producer).unwrap(), &ctx, 0, &mut records);
            record::stamp(&mut records, 1, 2, 3);
            let terms = properties::IndexTerms::of(Record::parse(&records).unwrap().properties());
            assert!(TagFilter::parse("a || 订单").unwrap().matches(terms.tag_hash()));
            echo.fill(&records);
            echo.write(
                (&mut out, frame.head.response(0)),
                &ctx,
                (1, echo.physical_offsets(2)),
                None,
            );
        }
    };
    assert_ne!(allocation_counter::measure(&mut serve_all).count_total, 0);
    assert_eq!(allocation_counter::measure(&mut serve_all).count_total, 0);
}
