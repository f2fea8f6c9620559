//! Seeded damage to valid requests of every code. `SEED=n` replays or varies it.

use std::io::Write;

use fastrand::Rng;
use ringmq_harness::{Broker, queue, run};
use ringmq_remoting::body::{self, *};
use ringmq_remoting::code::request::*;
use ringmq_remoting::frame::frame_len;
use ringmq_remoting::recall::RecallHandle;
use ringmq_remoting::send::SendRequest;
use ringmq_remoting::{Codec, Command, Decoder, Head};

use crate::numbers::EXTREMES;
use crate::wire::{Wire, about, noise, property, pull, send, send_batch};
use crate::with_each_thread_count;

const ROUNDS: usize = 10_000;
const FIRST_TOKEN: u64 = 1 << 53 | 60;

/// One request for each code that the broker serves, about the topic `t`. Messages that
/// must wait go to another.
pub fn valid_requests() -> Vec<Command> {
    let with_body = |code, body: Vec<u8>| Command::request(code).with_body(body);
    let lettered = |code, body: &[u8], batch| {
        let mut bytes = Vec::new();
        let request = SendRequest { batch, ..SendRequest::new("p", "t", 1, body) };
        request.write(&mut bytes, Head::request(Codec::Json, code, 0));
        Command::from(&Decoder::new().decode(&bytes).unwrap())
    };
    let subscription = SubscriptionData::by_tags("t", "a || b", 1);
    let consumer = ConsumerData {
        group_name: "g".into(),
        subscription_data_set: vec![subscription.clone()],
        ..ConsumerData::default()
    };
    let heartbeat = HeartbeatData {
        client_id: "c".into(),
        consumer_data_set: vec![consumer],
        ..HeartbeatData::default()
    };
    let (client_id, group) = (String::from("c"), String::from("g"));
    let locks = LockRequest {
        client_id: client_id.clone(),
        consumer_group: group.clone(),
        mq_set: vec![queue("t", 0)],
    };
    let check = CheckClientRequest { client_id, group, subscription_data: Some(subscription) };
    let mut lite_pull = pull("t", 1, 0).with("maxMsgBytes", 1000);
    lite_pull.head.code = LITE_PULL_MESSAGE;
    let query = Command::request(QUERY_MESSAGE).with("topic", "t").with("key", "k");
    let asking = |properties: &[(&str, &str)]| {
        let properties = properties.iter().map(|(name, value)| property(name, value));
        send("later", 0, "body").with("properties", properties.collect::<String>())
    };
    let of_group = |code| Command::request(code).with("group", "g").with("offset", FIRST_TOKEN);
    let receipt = |code| about(code, "t", 0).with("offset", 0).with("extraInfo", "0 1 1 0 0 b 0 0");
    let pop = about(POP_MESSAGE, "t", -1).with("maxMsgNums", 4).with("initMode", 0);
    let pop = pop.with("invisibleTime", 1).with("pollTime", 0);
    let sql = |request: Command, kind, text| {
        request.with(kind, "SQL92").with(text, "a > 1 OR b IN ('c')")
    };
    let acks = br#"{"acks":[{"b":"Aw==","c":"g","pt":1,"q":0,"r":"0","rq":0,"so":0,"t":"t"}]}"#;
    let mode =
        br#"{"clientId":"c","consumerGroup":"g","mode":"POP","strategyName":"AVG","topic":"t"}"#;
    let (topic, broker_name, unique_key) = ("t".into(), "broker-a".into(), "k".into());
    let handle = RecallHandle {
        topic,
        broker_name,
        due: 1 << 50,
        unique_key,
        queue: 9,
        physical_offset: FIRST_TOKEN,
    };
    let end = Command::request(END_TRANSACTION).with("producerGroup", "p").with("msgId", "k");
    let mut reply = asking(&[("REPLY_TO_CLIENT", "nobody")]);
    reply.head.code = SEND_REPLY_MESSAGE;
    let later = vec![
        asking(&[("DELAY", "1")]),
        asking(&[("TIMER_DELAY_SEC", "1")]),
        asking(&[("TIMER_DELIVER_MS", "1"), ("_SYS_MSG_PRIORITY_", "2")]),
        asking(&[("TRAN_MSG", "true"), ("PGROUP", "p"), ("CHECK_IMMUNITY_TIME_IN_SECONDS", "0")]),
        send("%RETRY%g", 0, "body").with("reconsumeTimes", 1).with("maxReconsumeTimes", 1),
        reply,
        end.with("commitLogOffset", FIRST_TOKEN).with("commitOrRollback", 8),
        of_group(CONSUMER_SEND_MSG_BACK).with("delayLevel", 0).with("maxReconsumeTimes", 1),
        of_group(RESEND_DEAD_LETTER),
        of_group(INVOKE_BROKER_TO_RESET_OFFSET)
            .with("topic", "t")
            .with("queueId", 2)
            .with("timestamp", 0),
        Command::request(RECALL_MESSAGE).with("topic", "t").with("recallHandle", handle),
        sql(pull("t", 0, 0), "expressionType", "subscription"),
        sql(pop.clone(), "expType", "exp"),
        pop.clone().with("order", true).with("attemptId", "a"),
        pop,
        receipt(ACK_MESSAGE),
        receipt(CHANGE_MESSAGE_INVISIBLETIME).with("invisibleTime", 1),
        with_body(BATCH_ACK_MESSAGE, acks.into()),
        with_body(SET_MESSAGE_REQUEST_MODE, mode.into()),
        with_body(QUERY_ASSIGNMENT, mode.into()),
        Command::request(GET_CONSUMER_CONNECTION_LIST).with("consumerGroup", "g"),
        Command::request(GET_PRODUCER_CONNECTION_LIST).with("producerGroup", "p"),
        Command::request(DELETE_TOPIC_IN_BROKER).with("topic", "other"),
    ];
    let plain = vec![
        send("t", 0, "body").with("properties", property("KEYS", "k") + &property("TAGS", "a")),
        lettered(SEND_MESSAGE_V2, b"body", false),
        lettered(SEND_BATCH_MESSAGE, &send_batch("t", 1, 3, b"body").body, true),
        pull("t", 0, 0),
        lite_pull,
        about(QUERY_CONSUMER_OFFSET, "t", 0),
        about(UPDATE_CONSUMER_OFFSET, "t", 0).with("commitOffset", 1),
        about(SEARCH_OFFSET_BY_TIMESTAMP, "t", 0).with("timestamp", 1),
        about(GET_MAX_OFFSET, "t", 0),
        about(GET_MIN_OFFSET, "t", 0),
        about(GET_EARLIEST_MSG_STORETIME, "t", 0),
        with_body(HEART_BEAT, body::encode(&heartbeat)),
        Command::request(GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", "g"),
        with_body(CHECK_CLIENT_CONFIG, body::encode(&check)),
        with_body(LOCK_BATCH_MQ, body::encode(&locks)),
        with_body(UNLOCK_BATCH_MQ, body::encode(&locks)),
        Command::request(UNREGISTER_CLIENT).with("clientID", "c").with("consumerGroup", "g"),
        TopicConfig::new("other", 2).to_request(),
        Command::request(GET_TOPIC_CONFIG).with("topic", "t"),
        Command::request(GET_ALL_TOPIC_CONFIG),
        with_body(
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
            body::encode(&SubscriptionGroupConfig::new("h")),
        ),
        Command::request(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", "g"),
        Command::request(GET_ALL_SUBSCRIPTIONGROUP_CONFIG),
        Command::request(GET_BROKER_RUNTIME_INFO),
        query.with("maxNum", 8).with("beginTimestamp", 0).with("endTimestamp", i64::MAX),
        Command::request(VIEW_MESSAGE_BY_ID).with("offset", FIRST_TOKEN),
    ];
    [plain, later].concat()
}

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let end = rng.usize(at..=bytes.len().min(at + 8));
    match rng.u8(..4) {
        0 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        1 => bytes[at..end].fill(rng.choice([0, 0x7F, 0xFF, b'"', b'{', b'9']).unwrap()),
        2 => drop(bytes.splice(at..end, rng.choice(EXTREMES).unwrap().bytes())),
        _ => drop(bytes.drain(at..end)),
    }
}

fn mutated(valid: &Command, rng: &mut Rng) -> Vec<u8> {
    let mut request = Command::new(valid.head).with_body(&valid.body[..]);
    request.head.codec = rng.choice([Codec::Json, Codec::Binary]).unwrap();
    for (name, value) in valid.fields().iter() {
        let mut value = value.as_bytes().to_vec();
        match rng.u8(..24) {
            0 => continue,
            1 => value = rng.choice(EXTREMES).unwrap().into(),
            2 => damage(&mut value, rng),
            _ => {}
        }
        request = request.with(name, String::from_utf8_lossy(&value));
    }
    match rng.u8(..12) {
        0 => request.head.code = rng.i32(-1..1000),
        1 => (request.head.flag, request.head.version) = (rng.i32(..), rng.i32(..)),
        2..6 => damage(&mut request.body, rng),
        _ => {}
    }
    let mut bytes = request.to_bytes();
    if rng.u8(..6) == 0 {
        damage(&mut bytes, rng);
    }
    bytes
}

/// Whether the broker owes these bytes an answer straight away.
fn is_owed_an_answer(bytes: &[u8]) -> Option<bool> {
    frame_len(bytes).ok()?;
    let mut decoder = Decoder::new();
    let frame = decoder.decode(bytes).ok()?;
    let may_wait = ["suspendTimeoutMillis", "pollTime"]
        .iter()
        .any(|name| frame.fields.get(name).is_some_and(|time| time != "0"));
    (!may_wait).then_some(!frame.head.is_oneway() && !frame.head.is_response())
}

fn storm(broker: &Broker, rng: &mut Rng) {
    let (valid, mut wire) = (valid_requests(), Wire::to(&broker.address()));
    for round in 0..ROUNDS {
        let bytes = mutated(&valid[round % valid.len()], rng);
        match is_owed_an_answer(&bytes) {
            Some(is_owed) => {
                wire.write(&bytes);
                assert!(!is_owed || wire.next().is_some(), "{}", bytes.escape_ascii());
            }
            None => drop(Wire::to(&broker.address()).socket().write_all(&bytes)),
        }
    }
}

#[test]
fn the_broker_and_its_store_outlast_a_storm() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
    with_each_thread_count("maxQueues=2000", |broker| {
        let kept = |numbers: std::ops::Range<u64>| numbers.map(|n| noise(n, 500));
        Wire::to(&broker.address()).pipeline(kept(0..50).map(|body| send("bystander", 0, body)));
        storm(broker, &mut Rng::with_seed(seed));
        Wire::to(&broker.address()).pipeline(kept(50..99).map(|body| send("bystander", 0, body)));
        assert!(broker.counter("malformedFrames") > 100);
        let before = [0, 1].map(|id| broker.read(&queue("t", id)));
        assert!(before.iter().all(|messages| messages.len() > 50));

        broker.kill();
        broker.boot();
        let after = [0, 1].map(|id| broker.read(&queue("t", id)));
        assert!(after.iter().zip(&before).all(|(after, before)| after.starts_with(before)));
        let bystander = broker.read(&queue("bystander", 0));
        assert!(bystander.into_iter().map(|message| message.stored_body).eq(kept(0..99)));
        broker.stop();
        run(["store".as_ref(), "check".as_ref(), broker.store().as_os_str()]).succeeds();
        broker.boot();
    });
}
