//! `ringmq dlq list` and `ringmq dlq resend`.

use std::collections::BTreeSet;

use ringmq_client::{Groups, Message, StoredMessage};
use ringmq_harness::{
    Broker, NameServer, Port, Process, assert_says, block_on, eventually, queue, ringmq, run,
};
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::CONSUMER_SEND_MSG_BACK;
use serde_json::{Value, json};

struct Site {
    brokers: Vec<Broker>,
    name_server: NameServer,
}

impl Site {
    /// Each broker has the topic `orders`, and only the groups `billing`, `audit` and `reader`.
    fn start(brokers: usize) -> Self {
        let name_server = NameServer::start("");
        let start = |index: usize| {
            let registers = name_server.setting();
            let broker = Broker::start(&format!(
                "brokerName=broker-{index}\n{registers}\nautoCreateSubscriptionGroup=false"
            ));
            broker.create_topic("orders", 1);
            ["billing", "audit", "reader"].iter().for_each(|group| broker.create_group(group));
            broker
        };
        let site = Self { brokers: (0..brokers).map(start).collect(), name_server };
        (0..brokers).for_each(|index| site.wait_for_route("orders", index));
        site
    }

    fn wait_for_route(&self, topic: &str, broker: usize) {
        eventually("the topic has a route", || {
            let route = block_on(self.name_server.client().route(topic)).unwrap();
            route.is_some_and(|route| route.broker(&format!("broker-{broker}")).is_some())
        });
    }

    /// Sends the messages to `orders`, and has the group give up on each. Returns their ids.
    fn fail(&self, broker: usize, group: &str, messages: &[Message]) -> Vec<String> {
        let sent = block_on(self.brokers[broker].client().send("p", &queue("orders", 0), messages));
        self.give_up(broker, group, sent.unwrap().offset_ids.iter().map(|id| id.physical_offset));
        messages.iter().map(|message| message.id().unwrap().into()).collect()
    }

    fn give_up(&self, broker: usize, group: &str, offsets: impl IntoIterator<Item = u64>) {
        let client = self.brokers[broker].client();
        for offset in offsets {
            let request = Command::request(CONSUMER_SEND_MSG_BACK).with("group", group);
            block_on(client.call(request.with("offset", offset).with("delayLevel", -1))).unwrap();
        }
        self.wait_for_route(&name::dlq_topic(group), broker);
    }

    /// Starts `ringmq dlq`, given words with spaces between.
    fn dlq(&self, words: &str) -> Process {
        let address = self.name_server.address();
        Process::spawn(ringmq(["dlq"].into_iter().chain(words.split(' ')).chain(["-n", &address])))
    }

    fn json(&self, words: &str) -> Vec<Value> {
        let lines = self.dlq(&format!("{words} --json")).succeeds();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn retries(&self, broker: usize, group: &str) -> Vec<StoredMessage> {
        let (broker, topic) = (&self.brokers[broker], name::retry_topic(group));
        let exists = block_on(broker.client().topics()).unwrap().contains_key(&topic);
        if exists { broker.read(&queue(&topic, 0)) } else { Vec::new() }
    }

    fn retried_bodies(&self, broker: usize, group: &str) -> Vec<String> {
        let body = |message: StoredMessage| String::from_utf8(message.stored_body).unwrap();
        self.retries(broker, group).into_iter().map(body).collect()
    }
}

fn messages(bodies: &str) -> Vec<Message> {
    bodies.split(' ').map(Message::new).collect()
}

fn counts(group: &str, waiting: u64, resent: u64) -> Value {
    json!({ "group": group, "waiting": waiting, "resent": resent })
}

#[test]
fn waiting_letters_are_resent_once_and_to_their_group_only() {
    let mut site = Site::start(2);
    let ids = site.fail(0, "billing", &messages("a b"));
    site.fail(1, "billing", &messages("c"));
    site.fail(1, "audit", &messages("x"));
    let table = "GROUP    WAITING  RESENT\naudit    1        0\nbilling  3        0\n";
    assert_eq!(site.dlq("list").succeeds(), table);

    let dry_run = site.dlq("resend billing --dry-run").succeeds();
    assert_eq!(dry_run, "would resend 3 dead letters to billing\n");
    assert_eq!(site.retries(0, "billing"), []);

    assert_eq!(site.dlq("resend billing").succeeds(), "resent 3 dead letters to billing\n");
    assert_eq!(site.retried_bodies(0, "billing"), ["a", "b"]);
    assert_eq!(site.retried_bodies(1, "billing"), ["c"]);
    let copy = &site.retries(0, "billing")[0];
    assert_eq!((copy.id(), copy.reconsume_times), (Some(&*ids[0]), 0));
    assert_eq!(copy.property("RETRY_TOPIC"), Some("orders"));
    assert_eq!(site.retries(1, "audit"), []);
    assert_eq!(site.brokers[0].read(&queue("orders", 0)).len(), 2);

    site.brokers[0].restart();
    site.wait_for_route("%DLQ%billing", 0);
    assert_says(&site.dlq("resend billing").succeeds(), &["nothing", "3 dead letters, already"]);
    site.fail(0, "billing", &messages("d"));
    assert_eq!(site.json("list"), [counts("audit", 1, 0), counts("billing", 1, 3)]);
    assert_eq!(site.dlq("resend %DLQ%billing").succeeds(), "resent 1 dead letter to billing\n");
    assert_eq!(site.retried_bodies(0, "billing"), ["a", "b", "d"]);
}

#[test]
fn a_list_shows_waiting_letters_first_and_says_when_it_is_cut() {
    let site = Site::start(1);
    site.fail(0, "billing", &messages("old"));
    site.dlq("resend billing").succeeds();
    let body = format!("订单\n\x1b[2J{}", "x".repeat(100));
    let ids = site.fail(0, "billing", &[Message::new(&*body).with_key("k1").with_key("k2")]);

    let mut list = site.dlq("list billing");
    let table = list.succeeds();
    let rows: Vec<&str> = table.lines().collect();
    assert_eq!((rows.len(), list.stderr()), (3, String::new()), "{table}");
    assert_says(
        rows[1],
        &[&ids[0], "waiting", "orders", "  1 ", "k1 k2", r"订单\n\u{1b}[2J", "x..."],
    );
    assert_says(rows[2], &["resent", "old"]);

    let [letter] = &site.json("list billing --limit 1")[..] else { panic!("expected one line") };
    let fields = ["id", "original_topic", "tries", "keys", "body", "resent"].map(|f| &letter[f]);
    assert_eq!(json!(fields), json!([ids[0], "orders", 1, ["k1", "k2"], body, false]));

    site.fail(0, "billing", &messages(&["m"; 110].join(" ")));
    let mut list = site.dlq("list billing");
    assert_eq!(list.succeeds().lines().count(), 101);
    assert_says(&list.stderr(), &["100 of 112", "--limit"]);
    let mut list = site.dlq("list billing --limit 112");
    assert_eq!((list.succeeds().lines().count(), list.stderr()), (113, String::new()));
}

#[test]
fn resending_by_id_never_passes_over_a_waiting_letter() {
    let site = Site::start(1);
    let ids = site.fail(0, "billing", &messages("a b c"));
    let refusal = site.dlq(&format!("resend billing {} ABC", ids[0])).fails();
    assert_says(&refusal, &["\"ABC\"", "nothing was resent"]);
    let dry_run = site.dlq(&format!("resend billing {} --dry-run", ids[0])).succeeds();
    assert_says(&dry_run, &["would resend 1 "]);
    assert_eq!(site.retries(0, "billing"), []);

    let mut resend =
        site.dlq(&format!("resend billing {0} {1} {0}", ids[2], ids[0].to_lowercase()));
    assert_says(&resend.succeeds(), &["resent 2 "]);
    assert_eq!(resend.stderr(), "");
    assert_eq!(site.retried_bodies(0, "billing"), ["a", "c"]);
    assert_eq!(site.json("list"), [counts("billing", 1, 2)]);

    // It dies again, and is still one message.
    site.give_up(0, "billing", [site.retries(0, "billing")[0].offset_id.physical_offset]);
    assert_says(&site.dlq(&format!("resend billing {}", ids[0])).succeeds(), &["resent 1 "]);
    assert_eq!(site.retried_bodies(0, "billing"), ["a", "c", "a"]);
}

#[test]
fn a_letter_that_was_resent_out_of_turn_is_not_sent_again() {
    let mut site = Site::start(1);
    let bodies = Vec::from_iter((0..130).map(|n| n.to_string()));
    let ids = site.fail(0, "billing", &messages(&bodies.join(" ")));
    let early = [1, 63, 64, 129];
    site.dlq(&format!("resend billing {}", early.map(|n| &*ids[n]).join(" "))).succeeds();
    site.brokers[0].kill();
    site.brokers[0].boot();
    site.wait_for_route("%DLQ%billing", 0);
    site.dlq(&format!("resend billing {}", ids[0])).succeeds();

    assert_eq!(site.json("list"), [counts("billing", 125, 5)]);
    let figures = block_on(site.brokers[0].client().group_stats(Groups::Named("billing")));
    assert_eq!(figures.unwrap()[0].dead_letters, 125);
    let listed = site.json("list billing --limit 130");
    let resent = listed.iter().filter(|it| it["resent"] == true).map(|it| &it["body"]);
    assert_eq!(Vec::from_iter(resent), ["0", "1", "63", "64", "129"]);

    // Nor do two runs at once send any twice.
    for mut run in [(); 2].map(|()| site.dlq("resend billing")) {
        run.succeeds();
    }
    let mut retried = site.retried_bodies(0, "billing");
    retried.sort_by_key(|body| body.parse::<u32>().unwrap());
    assert_eq!(retried, bodies);
    assert_eq!(site.json("list"), [counts("billing", 0, 130)]);
    let mut again = site.dlq(&format!("resend billing {}", ids[63]));
    assert_says(&again.succeeds(), &["resent 1 "]);
    assert_says(&again.stderr(), &["repeats an earlier resend"]);
}

#[test]
fn a_killed_run_loses_nothing_and_repeats_at_most_one() {
    const LETTERS: usize = 2000;
    let site = Site::start(1);
    let all: Vec<Message> = (0..LETTERS).map(|n| Message::new(n.to_string())).collect();
    site.fail(0, "billing", &all);

    let first = site.dlq("resend billing");
    eventually("the first run has begun", || !site.retries(0, "billing").is_empty());
    drop(first);
    site.dlq("resend billing").succeeds();
    let bodies = site.retried_bodies(0, "billing");
    assert!(bodies.len() <= LETTERS + 1, "{} copies", bodies.len());
    assert_eq!(BTreeSet::from_iter(bodies).len(), LETTERS);
}

#[test]
fn a_refused_letter_stays_waiting() {
    let site = Site::start(1);
    let (broker, letters) = (&site.brokers[0], queue("%DLQ%gone", 0));
    broker.create_topic(&letters.topic, 1);
    site.wait_for_route(&letters.topic, 0);
    block_on(broker.client().send("p", &letters, &messages("a b"))).unwrap();
    assert_says(&site.dlq("resend gone").fails(), &["stopped after 0 of 2", "code 26"]);
    assert_eq!(site.json("list"), [counts("gone", 2, 0)]);

    broker.create_group("gone");
    site.dlq("resend gone").succeeds();
    assert_eq!(site.retried_bodies(0, "gone"), ["a", "b"]);
}

#[test]
fn a_group_without_letters_is_told_from_a_misspelt_one() {
    let site = Site::start(1);
    for (words, remark) in [("list", "No group has"), ("list billing --json", "has no dead")] {
        let mut list = site.dlq(words);
        assert_eq!(list.succeeds(), "");
        assert_says(&list.stderr(), &[remark]);
    }
    assert_says(&site.dlq("resend billing").succeeds(), &["billing has no dead letters"]);
    for words in ["list biling", "resend biling"] {
        let refusal = site.dlq(words).fails();
        assert_says(&refusal, &["no consumer group", "did you mean billing?"]);
        assert_eq!(refusal.lines().count(), 1);
    }
    assert!(!block_on(site.brokers[0].client().groups()).unwrap().contains_key("biling"));

    let nobody = Port::claim();
    assert_says(&run(["dlq", "-n", &nobody.address(), "list"]).fails(), &["ringmq dev"]);
}
