//! Alerts to a webhook.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;

use crate::*;

/// Many looks, at the tests' `alertCheckInterval`.
const A_WHILE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Hook {
    is_down: bool,
    refused: usize,
    posts: Vec<Value>,
    /// Of each of those: when it came, and its first line.
    requests: Vec<(Instant, String)>,
    /// The next answers, each from its status on. After them, it takes all.
    script: VecDeque<&'static str>,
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
                let mut line = String::new();
                let _ = reader.read_line(&mut line);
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
                    hook.posts.push(post);
                    hook.requests.push((Instant::now(), line));
                }
                let _ = match hook.script.pop_front() {
                    Some(answer) => write!(socket, "HTTP/1.1 {answer}"),
                    None => write!(socket, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"),
                };
            }
        });
        Self { hook, settings: format!("alertWebhookUrl={url}\nalertCheckInterval=100") }
    }

    /// A broker whose store has news of 40 lags and then of a disk, as release 0.1 writes it.
    fn behind_a_storm(&self, settings: &str, script: &[&'static str]) -> Broker {
        self.hook.lock().unwrap().script.extend(script);
        let news = |kind: &str, text: String| {
            let times = r#""started_millis":1,"cleared_millis":null"#;
            format!(r#"{{"kind":"{kind}","subject":"{text}","text":"{text}",{times}}}"#)
        };
        let lags = (0..40).map(|n| news("lag", format!("g{n} lags")));
        let waiting = Vec::from_iter(lags.chain([news("disk", "the disk fills".into())])).join(",");
        let mut broker = Broker::start(settings);
        broker.stop();
        let file = format!(r#"{{"active":[],"waiting":[{waiting}]}}"#);
        std::fs::write(broker.store().join("alerts"), file).unwrap();
        broker.set(&self.settings).boot();
        broker
    }

    /// Waits for so many posts, and returns each with its first line and the time since the last.
    #[track_caller]
    fn first_posts<const N: usize>(&self) -> [(Value, String, Duration); N] {
        eventually("they are posted", || self.hook.lock().unwrap().posts.len() >= N);
        let Hook { posts, requests, .. } = &*self.hook.lock().unwrap();
        std::array::from_fn(|n| {
            let (at, line) = requests[n].clone();
            (posts[n].clone(), line, at - requests[n.saturating_sub(1)].0)
        })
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

fn signature(key: &str, text: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
    base64::engine::general_purpose::STANDARD.encode(tag)
}

fn is_now(since_epoch: Duration) -> bool {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().abs_diff(since_epoch) < 2 * TIMEOUT
}

#[test]
fn the_urgent_goes_first_and_a_storm_in_one_signed_post() {
    let webhook = Webhook::start();
    let refusal = "200 OK\r\n\r\n{\"code\":19021,\"msg\":\"sign match fail for s3cret\"}";
    let broker =
        webhook.behind_a_storm("alertWebhookFormat=feishu\nalertWebhookSecret=key", &[refusal]);
    let posts = webhook.first_posts::<3>().map(|(post, ..)| post);
    for post in &posts {
        let timestamp = post["timestamp"].as_str().unwrap();
        assert!(is_now(Duration::from_secs(timestamp.parse().unwrap())));
        assert_eq!(post["sign"], signature(&format!("{timestamp}\nkey"), ""));
    }
    let [refused, disk, lags] = posts.each_ref().map(|it| it["content"]["text"].as_str().unwrap());
    assert!(refused == disk && disk.ends_with("): the disk fills"), "{disk}");
    assert!(lags.lines().skip(1).eq((0..40).map(|n| format!("- g{n} lags"))), "{lags}");
    assert_says(&broker.log(), &["code 19021", "sign match fail"]);
    assert!(!broker.log().contains("s3cret"));
}

#[test]
fn dingtalk_gets_its_signature_and_its_rate_even_in_retries() {
    let webhook = Webhook::start();
    let refusal = "200 OK\r\n\r\n{\"errcode\":-1,\"errmsg\":\"busy\"}";
    let _broker =
        webhook.behind_a_storm("alertWebhookFormat=dingtalk\nalertWebhookSecret=SEC1", &[refusal]);
    let [_, (post, line, gap)] = webhook.first_posts();
    assert_says(post["text"]["content"].as_str().unwrap(), &["the disk fills"]);
    assert!(gap > Duration::from_secs(60) / 20, "{gap:?}");
    let timestamp = line.split(['=', '&']).nth(1).unwrap();
    assert!(is_now(Duration::from_millis(timestamp.parse().unwrap())));
    let sign = signature("SEC1", &format!("{timestamp}\nSEC1"));
    let sign = sign.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
    assert_eq!(line, format!("POST /hook/s3cret?timestamp={timestamp}&sign={sign} HTTP/1.1\r\n"));
}

#[test]
fn a_service_that_asks_for_a_pause_gets_it_and_json_stays_one_alert_a_post() {
    let (plain, chat) = (Webhook::start(), Webhook::start());
    let too_fast = "200 OK\r\n\r\n{\"errcode\":45009,\"errmsg\":\"api freq out of limit\"}";
    let _brokers = [
        chat.behind_a_storm("alertWebhookFormat=wecom", &[too_fast]),
        plain.behind_a_storm("", &["429 Too Many Requests\r\nRetry-After: 4\r\n\r\n"]),
    ];
    let [_, (disk, _, pause), (lag, ..)] = plain.first_posts();
    assert!(pause >= Duration::from_secs(4), "{pause:?}");
    assert_eq!([&disk["alert"], &lag["alert"], &lag["subject"]], ["disk", "lag", "g0 lags"]);
    assert_eq!(chat.hook.lock().unwrap().posts.len(), 1);
}

#[test]
fn damage_is_named_everywhere_until_it_is_given_up() {
    use std::os::unix::fs::FileExt;
    let webhook = Webhook::start();
    let mut site = Site::start(1, &format!("{}\nlogCount=1", webhook.settings));
    site.ok("topic create Orders --queues 1");
    site.send(0, "Orders", 0, &[Message::new("amount=000100"), Message::new("same frame")]);
    site.fill(0, "Orders", 0, 3);
    site.brokers[0].stop();
    let file =
        ringmq_harness::files_in(&site.brokers[0].store().join("commitlog/log-0001")).remove(0);
    let at = memchr::memmem::find(&std::fs::read(&file).unwrap(), b"000100").unwrap();
    let writable = std::fs::File::options().write(true).open(&file).unwrap();
    writable.write_all_at(b"1", at as u64).unwrap();
    site.brokers[0].boot();
    site.crash(0);
    let pull =
        |site: &Site| block_on(Broker::pull(&site.brokers[0].client(), &queue("Orders", 0), 0));
    let file = file.to_str().unwrap();
    assert_says(&pull(&site).unwrap_err().to_string(), &[file]);

    let named = [file, "2 messages of Orders"];
    let mut doctor = site.ringmq("doctor");
    assert!(!doctor.wait().success());
    assert_says(&doctor.log(), &[named[0], named[1], "ringmq cluster give-up-damage b0"]);
    assert_says(&site.ok("cluster status"), &named);
    assert_says(&site.ok("cluster list"), &["has damage"]);
    assert_says(&site.brokers[0].log(), &["ERROR", file]);
    let metrics = site.http("GET /metrics", "").1;
    assert!(
        metrics.lines().any(|it| it.starts_with("ringmq_damaged_ranges{") && it.ends_with(" 1"))
    );
    webhook.expect("damage", &["firing"]);

    site.api(409, "DELETE /brokers/b0/damage", "");
    assert_says(&site.ok("cluster give-up-damage b0 --dry-run"), &named);
    assert!(pull(&site).is_err());
    assert_eq!(site.json("cluster give-up-damage b0 --yes")["counts"]["skipped"], 2);
    webhook.expect("damage", &["firing", "cleared"]);
    site.crash(0);
    let offsets = pull(&site).unwrap().messages.into_iter().map(|it| it.queue_offset);
    assert!(offsets.eq(2..5) && !site.ok("cluster status").contains(file));
}
