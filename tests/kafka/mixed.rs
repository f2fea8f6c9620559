//! Both formats in one queue, as RocketMQ's clients read and look up Kafka's records.

use ringmq_client::{KeyQuery, Message, StoredMessage};
use ringmq_harness::{block_on, cores, eventually, queue};
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};

use crate::client::KafkaBroker;
use crate::records::*;

fn words(messages: &[StoredMessage]) -> String {
    Vec::from_iter(messages.iter().map(|it| String::from_utf8_lossy(&it.stored_body))).join(" ")
}

/// The leases last so long.
fn pop(client: &ringmq_client::Broker, group: &str, millis: i64) -> Vec<StoredMessage> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let pop = Command::request(request::POP_MESSAGE)
        .with("topic", "t")
        .with("queueId", 0)
        .with("consumerGroup", group)
        .with("maxMsgNums", 32)
        .with("invisibleTime", millis)
        .with("pollTime", 0)
        .with("bornTime", now)
        .with("initMode", 0)
        .with("order", group == "ordered");
    let answer = block_on(client.connection().request(&pop, ringmq_harness::TIMEOUT)).unwrap();
    assert!(
        [response::SUCCESS, response::POLLING_TIMEOUT].contains(&answer.head.code),
        "{answer:?}"
    );
    StoredMessage::read_all(&answer.body).unwrap()
}

#[test]
fn both_protocols_read_one_order_and_a_lease_returns_any_record() {
    const ALL: &str = "a b c d e f g h";
    for threads in [1, 3] {
        let broker = KafkaBroker::start(&cores(threads));
        let (mut kafka, rocketmq) = (broker.connect(), broker.client());
        kafka.create("t", 1);
        let send = |word: &str| {
            drop(block_on(rocketmq.send("p", &queue("t", 0), &[Message::new(word)])).unwrap())
        };
        kafka.produce("t", &batch("a b")).unwrap();
        send("c");
        kafka.produce("t", &compressed(&batch("d e f"))).unwrap();
        kafka.produce("t", &batch("g")).unwrap();
        send("h");
        (0..8).for_each(|from| assert_eq!(kafka.read("t", from as i64), ALL[2 * from..]));
        let pulled = broker.read(&queue("t", 0));
        assert_eq!(words(&pulled), ALL);

        let mut popped = Vec::<StoredMessage>::new();
        eventually("each record has been delivered twice", || {
            popped.extend(pop(&rocketmq, "g", 50));
            (0..8).all(|offset| {
                popped.iter().any(|it| (it.queue_offset, it.reconsume_times) == (offset, 1))
            })
        });
        for it in &popped {
            let original = &pulled[it.queue_offset as usize];
            assert_eq!((it.id(), &it.stored_body), (original.id(), &original.stored_body));
        }
        popped.retain(|it| it.reconsume_times == 0);
        assert_eq!(words(&popped), ALL);

        let first = words(&pop(&rocketmq, "ordered", 50));
        assert!(!first.is_empty() && ALL.starts_with(&first));
        eventually("the same come again", || {
            let again = words(&pop(&rocketmq, "ordered", 50));
            assert!(again.is_empty() || again == first);
            !again.is_empty()
        });
    }
}

#[test]
fn each_record_of_a_batch_with_more_records_than_bytes_has_its_own_id() {
    const COUNT: u64 = 20_000;
    let mut broker = KafkaBroker::start("");
    let mut kafka = broker.connect();
    kafka.create("t", 1);
    let dense = compressed(&build(None, (0..COUNT).map(|_| (1, "v"))));
    assert!(dense.len() < COUNT as usize, "{}", dense.len());
    assert_eq!(
        [&dense, &batch("last")].map(|it| kafka.produce("t", it)),
        [Ok(0), Ok(COUNT as i64)]
    );
    for _ in ["in memory", "from an index file"] {
        let client = broker.client();
        for offset in [0, COUNT - 1, COUNT] {
            let pulled = block_on(ringmq_harness::Broker::pull(&client, &queue("t", 0), offset));
            let message = pulled.unwrap().messages.remove(0);
            assert_eq!(message.queue_offset, offset);
            let by_id = block_on(client.query(KeyQuery::by_message_id("t", message.id().unwrap())));
            let by_place = block_on(client.view_message("t", message.offset_id.physical_offset));
            assert_eq!((by_id.unwrap(), by_place.unwrap()), (vec![message.clone()], message));
        }
        let by_key = block_on(client.query(KeyQuery::by_key("t", "k"))).unwrap();
        let mut offsets = Vec::from_iter(by_key.iter().map(|it| it.queue_offset));
        offsets.sort_unstable();
        assert_eq!(offsets, Vec::from_iter(COUNT - 63..=COUNT));
        let fetched = broker.connect().fetch(&fetch("t", [(0, 5)]));
        assert_eq!(Vec::from_iter(batches_of(&fetched).map(|it| it.count())), [COUNT as u32, 1]);
        broker.restart();
    }
}
