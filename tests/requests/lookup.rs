//! Finding messages by key, by unique id and by offset id, and not finding forgeries.

use ringmq_client::{KeyQuery, Message, SendReceipt};
use ringmq_harness::{Broker, block_on, queue};
use ringmq_records::{Record, record};
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{QUERY_MESSAGE, VIEW_MESSAGE_BY_ID};
use ringmq_remoting::code::response::{QUERY_NOT_FOUND, SYSTEM_ERROR};

use crate::wire::{Wire, bodies, noise, pull, send};
use crate::with_each_thread_count;

fn store(client: &ringmq_client::Broker, topic: &str, id: i32, message: &Message) -> SendReceipt {
    block_on(client.send("p", &queue(topic, id), std::slice::from_ref(message))).unwrap()
}

fn found(client: &ringmq_client::Broker, query: KeyQuery<'_>) -> Vec<Vec<u8>> {
    let messages = block_on(client.query(query)).unwrap().into_iter();
    let mut bodies: Vec<_> = messages.map(|message| message.stored_body).collect();
    bodies.sort();
    bodies
}

fn view(token: i64) -> Command {
    Command::request(VIEW_MESSAGE_BY_ID).with("offset", token)
}

#[test]
fn messages_are_found_across_index_files() {
    with_each_thread_count("", |broker| {
        let mut sent = Vec::new();
        // Each stop ends an index file. The last round is indexed in memory.
        for round in 0..3 {
            if round > 0 {
                broker.restart();
            }
            let client = broker.client();
            for n in round * 20..round * 20 + 20 {
                let message = Message::new(format!("{n:02}")).with_key(&format!("own-{n}"));
                let message = message.with_key("shared");
                store(
                    &client,
                    "neighbour",
                    0,
                    &Message { body: b"other".into(), ..message.clone() },
                );
                sent.push((store(&client, "t", n % 4, &message), message));
            }
        }
        let check = |broker: &Broker| {
            let client = broker.client();
            for (n, (receipt, message)) in sent.iter().enumerate() {
                let only = [message.body.clone()];
                assert_eq!(found(&client, KeyQuery::by_key("t", &format!("own-{n}"))), only);
                assert_eq!(
                    found(&client, KeyQuery::by_message_id("t", message.id().unwrap())),
                    only
                );
                let viewed =
                    block_on(client.view_message("t", receipt.offset_ids[0].physical_offset));
                assert_eq!(viewed.unwrap().stored_body, message.body);
            }
            let shared = KeyQuery::by_key("t", "shared");
            assert!(
                found(&client, shared).iter().eq(sent.iter().map(|(_, message)| &message.body))
            );
            assert_eq!(found(&client, KeyQuery { max_messages: 5, ..shared }).len(), 5);
            let (key, topic) = ("share", "absent");
            let (early, late) = (KeyQuery { end_timestamp: 1, ..shared }, i64::MAX - 1);
            let late = KeyQuery { begin_timestamp: late, ..shared };
            for miss in [KeyQuery { key, ..shared }, KeyQuery { topic, ..shared }, early, late] {
                assert!(found(&client, miss).is_empty(), "{miss:?}");
            }
        };
        check(broker);
        broker.kill();
        broker.boot();
        check(broker);
    });
}

#[test]
fn without_the_key_index_only_offset_ids_are_found() {
    with_each_thread_count("messageIndexEnable=false", |broker| {
        let message = Message::new("body").with_key("k");
        let token = store(&broker.client(), "t", 1, &message).offset_ids[0].physical_offset;
        for _ in ["in memory", "in a file"] {
            let mut wire = Wire::to(&broker.address());
            for key in ["k", message.id().unwrap()] {
                let query = Command::request(QUERY_MESSAGE).with("topic", "t").with("key", key);
                let query = query.with("maxNum", 8).with("beginTimestamp", 0);
                let query = query.with("endTimestamp", i64::MAX);
                wire.refused(QUERY_NOT_FOUND, "messageIndexEnable", &query);
            }
            assert_eq!(bodies(&wire.call(&view(token as i64))), [b"body"]);
            broker.restart();
        }
    });
}

#[test]
fn forged_offset_ids_find_nothing() {
    with_each_thread_count("flushDiskType=SYNC_FLUSH", |broker| {
        let mut wire = Wire::to(&broker.address());
        wire.ok(&send("t", 0, noise(0, 40)));
        let model = wire.ok(&pull("t", 0, 0)).body;
        let real = Record::parse(&model).unwrap();
        let (first, stored_at) = (real.physical_offset(), real.store_timestamp());
        // The next body holds many perfect records of this queue. Each carries the token of
        // its own place, on one guess at how many empty frames come before it.
        const BODY_AT: u64 = 88;
        let guesses =
            (0..8).map(|empty_frames| first + model.len() as u64 + 60 + 48 * empty_frames);
        let (mut imitations, mut tokens) = (Vec::new(), Vec::new());
        for (start, claimed_offset) in guesses.flat_map(|start| [0, 1, 2].map(|n| (start, n))) {
            let (mut copy, token) = (model.clone(), start + BODY_AT + imitations.len() as u64);
            record::stamp(&mut copy, claimed_offset, token, stored_at);
            tokens.push((start, token as i64));
            imitations.extend(copy);
        }
        wire.ok(&send("t", 0, &imitations[..]));
        let carrier = wire.ok(&pull("t", 0, 1)).body;
        assert!(carrier[BODY_AT as usize..].starts_with(&imitations));
        let second = Record::parse(&carrier).unwrap().physical_offset();
        assert!(tokens.iter().any(|&(start, _)| start == second), "no imitation is in its place");

        let (first, second) = (first as i64, second as i64);
        let nearby = (first - 70..second + 200).filter(|&token| token != first && token != second);
        let other_logs =
            [0, 2, 3, 4, 1023].map(|log| (first & ((1 << 53) - 1)) ^ (first >> 53 ^ log ^ 1) << 53);
        let other_logs = other_logs.into_iter().filter(|&token| token != first);
        let extremes = [0, 60, -1, -first, first | i64::MIN, i64::MAX, first + (1 << 32)];
        let imitated = tokens.iter().map(|&(_, token)| token);
        let forged: Vec<_> = nearby.chain(other_logs).chain(extremes).chain(imitated).collect();
        for _ in ["in memory", "in a file"] {
            let mut wire = Wire::to(&broker.address());
            for &token in &forged {
                wire.refused(SYSTEM_ERROR, "can not find", &view(token));
            }
            assert_eq!(wire.ok(&view(first)).body, model);
            assert_eq!(wire.ok(&view(second)).body, carrier);
            assert!(!broker.log().contains("damaged"));
            broker.restart();
        }
    });
}
