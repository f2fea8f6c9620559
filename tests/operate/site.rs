//! A name server with some masters, and what the tests do to them.

use ringmq_client::SendReceipt;
use ringmq_remoting::pull::{PullRequest, flag};

use crate::*;

/// It would forge a line, clear a terminal, end a label and run a script.
pub const HOSTILE: &str = "a\nERROR forged\x1b[2J\"}<script>";

pub struct Site {
    /// Called `b0`, `b1` and so on.
    pub brokers: Vec<Broker>,
    pub name_server: NameServer,
    http_ports: Vec<Port>,
}

impl Site {
    pub fn start(brokers: usize, settings: &str) -> Self {
        let name_server = NameServer::start("");
        let mut site = Self { brokers: Vec::new(), name_server, http_ports: Vec::new() };
        (0..brokers).for_each(|_| site.add(settings));
        site
    }

    pub fn add(&mut self, settings: &str) {
        let (number, port) = (self.brokers.len(), Port::claim());
        self.brokers.push(Broker::start(&format!(
            "brokerName=b{number}\n{}\nhttpListenAddress={}\n{settings}",
            self.name_server.setting(),
            port.address()
        )));
        self.http_ports.push(port);
        self.await_registration(number);
    }

    /// After `kill -9`.
    pub fn crash(&mut self, number: usize) {
        self.kill(number);
        self.boot(number);
    }

    pub fn kill(&mut self, number: usize) {
        self.brokers[number].kill();
        eventually("it is out", || self.name_server.members(&format!("b{number}")).is_empty());
    }

    pub fn boot(&mut self, number: usize) {
        self.brokers[number].boot();
        self.await_registration(number);
    }

    fn await_registration(&self, number: usize) {
        eventually("it registers", || !self.name_server.members(&format!("b{number}")).is_empty());
    }

    /// Starts `ringmq`, given words with spaces between.
    pub fn ringmq(&self, words: &str) -> Process {
        let mut command = ringmq(words.split(' '));
        command.env("NAMESRV_ADDR", self.name_server.address());
        Process::spawn(command)
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.ringmq(words).succeeds()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{words} --json"))).unwrap()
    }

    /// It exits with 1, after one line.
    #[track_caller]
    pub fn refuses(&self, words: &str, phrases: &[&str]) {
        let said = self.ringmq(words).fails();
        assert_says(&said, phrases);
        assert_eq!(said.lines().count(), 1, "{said}");
    }

    /// At the first broker.
    #[track_caller]
    pub fn http(&self, request: &str, body: &str) -> (u16, String) {
        http(&self.http_ports[0].address(), request, body.as_bytes())
    }

    /// `request` has its path from after `/api/v1`.
    #[track_caller]
    pub fn api(&self, status: u16, request: &str, body: &str) -> Value {
        let (found, answer) = self.http(&request.replacen(' ', " /api/v1", 1), body);
        assert_eq!(found, status, "{request}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    #[track_caller]
    pub fn send(
        &self,
        broker: usize,
        topic: &str,
        queue_id: i32,
        messages: &[Message],
    ) -> SendReceipt {
        block_on(self.brokers[broker].client().send("p", &queue(topic, queue_id), messages))
            .unwrap()
    }

    #[track_caller]
    pub fn fill(&self, broker: usize, topic: &str, queue_id: i32, count: usize) -> SendReceipt {
        let messages = Vec::from_iter((0..count).map(|n| Message::new(format!("m{n}"))));
        self.send(broker, topic, queue_id, &messages)
    }

    /// Creates the group if it must.
    #[track_caller]
    pub fn commit(&self, broker: usize, group: &str, topic: &str, queue_id: i32, offset: u64) {
        self.brokers[broker].create_group(group);
        let client = self.brokers[broker].client();
        block_on(client.commit_offset(group, &queue(topic, queue_id), offset)).unwrap();
    }

    pub fn offset(&self, broker: usize, group: &str, topic: &str, queue_id: i32) -> Option<u64> {
        block_on(self.brokers[broker].client().consumer_offset(group, &queue(topic, queue_id)))
            .unwrap()
    }

    /// From the first broker's queue 0. It commits nothing.
    #[track_caller]
    pub fn pull(&self, group: &str, topic: &str, offset: i64, count: i32) -> usize {
        let request = PullRequest {
            consumer_group: group,
            topic,
            queue_offset: offset,
            max_messages: count,
            sys_flag: flag::SUBSCRIPTION,
            subscription: Some("*"),
            ..PullRequest::default()
        };
        block_on(self.brokers[0].client().pull(&request)).unwrap().messages.len()
    }

    /// A member at the first broker, for as long as the result is kept.
    #[track_caller]
    pub fn join(&self, group: &str, id: &str, topic: &str, tags: &str) -> ringmq_client::Broker {
        let heartbeat = json!({ "clientID": id, "consumerDataSet": [{
            "groupName": group,
            "consumeType": "CONSUME_PASSIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet": [{ "topic": topic, "subString": tags, "subVersion": 1 }],
        }]});
        let client = self.brokers[0].client();
        block_on(client.call(Command::request(HEART_BEAT).with_body(heartbeat.to_string())))
            .unwrap();
        client
    }

    /// The first message of a send to the first broker becomes a dead letter.
    #[track_caller]
    pub fn give_up(&self, group: &str, sent: &SendReceipt) {
        let request = Command::request(CONSUMER_SEND_MSG_BACK).with("group", group);
        let request = request.with("offset", sent.offset_ids[0].physical_offset);
        block_on(self.brokers[0].client().call(request.with("delayLevel", -1))).unwrap();
        let topic = format!("%DLQ%{group}");
        eventually("it has a route", || !self.name_server.brokers_of(&topic).is_empty());
    }
}

/// One field of each object in an array.
#[track_caller]
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Some fields of an object, by their JSON pointers without the first slash.
pub fn fields(object: &Value, pointers: &str) -> Value {
    let field = |it| object.pointer(&format!("/{it}")).cloned().unwrap_or_default();
    pointers.split(' ').map(field).collect()
}

pub fn now() -> i64 {
    ringmq_admin::time::now()
}

/// Later than all that has been stored, and earlier than all that will be.
pub fn a_moment() -> i64 {
    let at = now() + 2;
    eventually("the clock moves on", || now() > at + 1);
    at
}

#[track_caller]
pub fn assert_harmless(text: &str) {
    assert!(!text.contains('\x1b') && !text.contains("\nERROR forged"), "{text}");
    assert_says(text, &["forged"]);
}
