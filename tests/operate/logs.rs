//! The servers' logs.

use ringmq_remoting::body::SubscriptionGroupConfig;

use crate::*;

#[test]
fn a_clients_words_forge_no_line() {
    let site = Site::start(1, "");
    site.ok("topic create Orders");
    let _members =
        [(HOSTILE, "a"), (HOSTILE, "b")].map(|(id, tags)| site.join("g", id, "Orders", tags));
    eventually("the conflict is logged", || site.brokers[0].log().contains("forged"));
    assert_harmless(&site.brokers[0].log());
}

#[test]
fn json_has_an_object_on_each_line_and_repeats_are_counted() {
    let mut broker = Broker::new("unknownKey=1");
    let process = broker.launch_with(|mut command| {
        command.args(["--log-format", "json"]);
        Process::spawn(command)
    });
    process.wait_for("boot success");
    let client = broker.client();
    for n in 0..300 {
        block_on(client.create_group(&SubscriptionGroupConfig::new(format!("g{n}")))).unwrap();
    }
    broker.stop();

    let parse = |line| serde_json::from_str::<Value>(line).expect(line);
    let log = broker.log();
    let texts =
        Vec::from_iter(log.lines().map(parse).map(|it| it["message"].as_str().unwrap().to_owned()));
    assert!(texts.iter().any(|it| it.contains("unknownKey")));
    let shown = texts.iter().filter(|it| it.starts_with("consumer group g")).count();
    let counted =
        |it: &String| it.strip_prefix("left out ")?.split(' ').next()?.parse::<usize>().ok();
    assert!(shown < 200, "{shown}");
    assert_eq!(shown + texts.iter().filter_map(counted).sum::<usize>(), 300);
}
