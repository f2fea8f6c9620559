//! Alerts to a webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::*;

/// Many looks, at the tests' `alertCheckInterval`.
const A_WHILE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Hook {
    is_down: bool,
    refused: usize,
    posts: Vec<Value>,
}

struct Webhook {
    hook: Arc<Mutex<Hook>>,
    settings: String,
}

impl Webhook {
    fn start() -> Self {
        let (listener, hook) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Hook>>::default());
        let url = format!("http://{}/hook/s3cret", listener.local_addr().unwrap());
        let shared = Arc::clone(&hook);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let mut reader = BufReader::new(&socket);
                let head =
                    reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let length =
                    |it: String| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
                let length = head.filter_map(length).max().unwrap_or(0);
                let Ok(post) = serde_json::from_reader(reader.take(length)) else { continue };
                let mut hook = shared.lock().unwrap();
                let status = if hook.is_down { 503 } else { 200 };
                if hook.is_down {
                    hook.refused += 1
                } else {
                    hook.posts.push(post)
                }
                let _ = write!(socket, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
            }
        });
        Self { hook, settings: format!("alertWebhookUrl={url}\nalertCheckInterval=100") }
    }

    /// The states that have been posted for one kind of alert.
    fn states(&self, alert: &str) -> Vec<Value> {
        let posts = &self.hook.lock().unwrap().posts;
        posts.iter().filter(|it| it["alert"] == alert).map(|it| it["state"].clone()).collect()
    }

    #[track_caller]
    fn expect(&self, alert: &str, states: &[&str]) {
        eventually(&format!("{alert} is {states:?}"), || self.states(alert).len() >= states.len());
        throughout(A_WHILE, "it is told once", || self.states(alert) == states);
    }
}

#[test]
fn lag_and_dead_letters_are_told_once_each_way_across_an_outage_and_a_crash() {
    let webhook = Webhook::start();
    let mut site = Site::start(1, &format!("{}\nalertLagMessages=10", webhook.settings));
    site.ok("topic create Orders --queues 1");
    site.commit(0, "billing", "Orders", 0, 0);
    let sent = site.fill(0, "Orders", 0, 9);
    webhook.expect("lag", &[]);

    webhook.hook.lock().unwrap().is_down = true;
    site.fill(0, "Orders", 0, 1);
    site.give_up("billing", &sent);
    eventually("it tries again", || webhook.hook.lock().unwrap().refused > 2);
    webhook.hook.lock().unwrap().is_down = false;
    webhook.expect("lag", &["firing"]);
    webhook.expect("dead_letters", &["firing"]);
    assert_says(
        &site.brokers[0].log(),
        &["cannot post to alertWebhookUrl", "billing is 10 messages"],
    );
    assert!(!site.brokers[0].log().contains("s3cret"));

    site.crash(0);
    webhook.expect("lag", &["firing"]);
    site.commit(0, "billing", "Orders", 0, 10);
    site.ok("dlq resend billing");
    webhook.expect("lag", &["firing", "cleared"]);
    webhook.expect("dead_letters", &["firing", "cleared"]);
}

#[test]
fn a_filling_disk_is_told_in_a_chat_services_form() {
    let (Some(disk), webhook) = (LoopDisk::new("ext4", 512), Webhook::start()) else { return };
    let settings = format!("{}\n{}\ndiskMinFreeBytes=", disk.setting(), webhook.settings);
    let _site = Site::start(1, &format!("{settings}\nalertWebhookFormat=dingtalk"));
    for (percent, posts, phrase) in [(83, 1, "alert on b0"), (0, 2, "alert cleared on b0")] {
        disk.occupy(percent);
        eventually("it is told", || webhook.hook.lock().unwrap().posts.len() == posts);
        let post = webhook.hook.lock().unwrap().posts[posts - 1].clone();
        assert_says(post["text"]["content"].as_str().unwrap(), &[phrase, "% full"]);
    }
}

#[test]
fn a_lost_replica_and_a_failover_are_told() {
    let (of_master, of_slave) = (Webhook::start(), Webhook::start());
    let mut site = Site::start(1, &of_master.settings);
    let mut slave = Broker::start(&format!(
        "brokerName=b0\nbrokerRole=SLAVE\nbrokerId=1\n{}",
        site.name_server.setting()
    ));
    let is_whole = |site: &Site| site.name_server.members("b0").len() == 2;
    eventually("the slave is in the routes", || is_whole(&site));
    // A slow start may have been told.
    eventually("all is clear", || of_master.states("replica_lag").len().is_multiple_of(2));
    of_master.hook.lock().unwrap().posts.clear();

    slave.kill();
    of_master.expect("replica_lag", &["firing"]);
    slave.set(&of_slave.settings).boot();
    of_master.expect("replica_lag", &["firing", "cleared"]);

    site.brokers[0].kill();
    site.ok(&format!("cluster promote {} --force", slave.address()));
    of_slave.expect("failover", &["firing"]);
    site.brokers[0].boot();
    of_slave.expect("failover", &["firing", "cleared"]);
}
