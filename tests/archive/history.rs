//! A topic's messages from both protocols, and every way of reading them back.

use ringmq_client::{KeyQuery, SendReceipt};
use ringmq_remoting::code::response::SUCCESS;

use crate::records::build;
use crate::*;

const SENDS: usize = 60;

/// Queue 0 of a topic. Every tenth message comes from Kafka's producer.
pub struct History {
    topic: &'static str,
    bodies: Vec<String>,
    /// That of message 21.
    receipt: SendReceipt,
    /// Between messages 30 and 31.
    middle: i64,
}

impl History {
    pub fn send(broker: &KafkaBroker, topic: &'static str) -> Self {
        let bodies =
            Vec::from_iter((0..SENDS).map(|n| format!("<{topic}-{n}>{}", "x".repeat(n * 500))));
        let (client, mut kafka) = (broker.client(), kafka_for(broker, topic));
        let (mut receipt, mut middle) = (None, 0);
        for (n, body) in bodies.iter().enumerate() {
            if n == 31 {
                middle = now() + 2;
                eventually("the clock moves on", || now() > middle + 1);
            }
            if n % 10 == 0 {
                assert_eq!(kafka.produce(topic, &build(None, [(now(), body)])), Ok(n as i64));
                continue;
            }
            let message = Message::new(body.clone()).with_key(&format!("key-{}", n % 7));
            let message = message.with_property("TAGS", if n == 45 { "rare" } else { "usual" });
            let message = message.with_property("UNIQ_KEY", format!("id-{n}"));
            let sent = block_on(client.send("p", &queue(topic, 0), &[message])).unwrap();
            receipt = receipt.or(Some(sent).filter(|_| n == 21));
        }
        Self { topic, bodies, receipt: receipt.unwrap(), middle }
    }

    /// The physical offset of message 21.
    pub fn position(&self) -> u64 {
        self.receipt.offset_ids[0].physical_offset
    }

    #[track_caller]
    pub fn await_archived(&self, broker: &Broker) {
        let last = format!("<{}-{}>", self.topic, SENDS - 1);
        let first = format!("<{}-0>", self.topic);
        eventually("its segments have gone", || {
            !log_holds(broker, &first) && !log_holds(broker, &last)
        });
    }

    /// All that a slave serves too.
    #[track_caller]
    pub fn verify_pulls(&self, broker: &Broker) {
        let read = broker.read(&queue(self.topic, 0));
        assert!(read.iter().map(text).eq(self.bodies.iter().cloned()), "{} are read", read.len());
    }

    #[track_caller]
    pub fn verify(&self, broker: &KafkaBroker) {
        let (topic, client, mut kafka) =
            (self.topic, broker.client(), kafka_for(broker, self.topic));
        self.verify_pulls(broker);
        assert!(kafka.read(topic, 0) == self.bodies.join(" "), "Kafka's fetch");
        assert!(kafka.read(topic, 33) == self.bodies[33..].join(" "), "Kafka's fetch from 33");

        assert_eq!(block_on(client.search_offset(&queue(topic, 0), self.middle)).unwrap(), 31);
        assert_eq!(kafka.offset_at(topic, self.middle).unwrap().0, 31);
        let offsets = |query| {
            let found = block_on(client.query(query)).unwrap();
            let mut offsets = Vec::from_iter(found.iter().map(|it| it.queue_offset));
            offsets.sort_unstable();
            offsets
        };
        assert_eq!(offsets(KeyQuery::by_key(topic, "key-3")), [3, 17, 24, 31, 38, 45, 52, 59]);
        assert_eq!(offsets(KeyQuery::by_message_id(topic, "id-21")), [21]);
        let position = self.position();
        assert_eq!(text(&block_on(client.view_message(topic, position)).unwrap()), self.bodies[21]);

        let (mut wire, mut from) = (connect(broker), 0);
        let rare = loop {
            let answer = wire.call(&wire::pull(topic, 0, from).with("subscription", "rare"));
            if answer.head.code == SUCCESS {
                break answer;
            }
            let next = answer.required("nextBeginOffset").unwrap();
            assert!(next > from, "a filtered pull does not advance: {answer:?}");
            from = next;
        };
        assert!(wire::bodies(&rare) == [self.bodies[45].as_bytes()], "a filtered pull");
    }

    /// It can be popped once, and given back to be retried.
    #[track_caller]
    pub fn consume(&self, broker: &Broker) {
        let (mut wire, mut popped) = (connect(broker), Vec::new());
        while popped.len() < SENDS {
            popped.extend(popping::take(&mut wire, &popping::long_pop(self.topic)));
        }
        assert!(popping::texts_of(&popped) == self.bodies, "POP");
        wire.ok(&asks::send_back("g", self.position(), -1));
        assert_eq!(text(&broker.read(&queue("%DLQ%g", 0))[0]), self.bodies[21]);
    }
}
