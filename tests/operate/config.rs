//! `ringmq config`, and remote changes.

use crate::*;

fn setting(site: &Site, broker: usize, key: &str) -> Value {
    let all = site.json(&format!("config show {key}"))["brokers"][broker]["settings"].clone();
    all.as_array().unwrap().iter().find(|it| it["key"] == key).unwrap().clone()
}

#[test]
fn a_change_is_applied_or_waits_and_outlasts_a_crash() {
    let mut site = Site::start(2, "maxTopics=500");
    assert_says(setting(&site, 0, "maxTopics")["source"].as_str().unwrap(), &["broker.conf:"]);
    assert_eq!(site.json("config diff")["differing"], json!([]));
    site.ok("config set maxTopics=7 --dry-run");
    assert_eq!(setting(&site, 0, "maxTopics")["value"], "500");

    let changed = site.json("config set maxTopics=1 maxMessageSize=2048 --broker b0");
    assert_eq!(column(&changed["outcomes"], "key"), json!(["maxMessageSize", "maxTopics"]));
    assert_eq!(column(&changed["outcomes"], "needs_restart"), json!([true, false]));
    site.refuses("topic create Orders --broker b0", &["maxTopics"]);
    assert_eq!(site.json("config diff")["differing"], json!(["maxTopics"]));
    assert_says(&site.ok("doctor"), &["wait for a restart: maxMessageSize"]);

    site.crash(0);
    assert_says(&site.brokers[0].log(), &["the remote change maxTopics=1 overrides this"]);
    let pointers = "value source after_restart";
    assert_eq!(
        fields(&setting(&site, 0, "maxMessageSize"), pointers),
        json!(["2048", "remote", null])
    );
    site.ok("config unset maxTopics");
    assert_eq!(setting(&site, 0, "maxTopics")["value"], "500");
    site.ok("topic create Orders");
    site.refuses("config set fileReservedTime=1 --json --broker b9", &["did you mean b0?"]);
    assert_says(&site.ringmq("config set fileReservedTime=1").fails(), &["deleted", "--yes"]);
}

#[test]
fn the_broker_itself_refuses_paths_addresses_and_bad_values_whole() {
    let site =
        Site::start(1, "alertWebhookUrl=http://127.0.0.1:1/hook/s3cret\nalertCheckInterval=1h");
    let client = site.brokers[0].client();
    for (line, phrase) in [
        ("storePathRootDir=/tmp", "cannot be changed remotely"),
        ("namesrvAddr=127.0.0.1:1", "cannot be changed remotely"),
        ("alertWebhookUrl=http://127.0.0.1:2/", "cannot be changed remotely"),
        ("brokerConfigPath=/tmp/x", "no effect"),
        ("maxTopcs=5", "did you mean maxTopics?"),
        ("maxTopics=many", "maxTopics=many"),
    ] {
        let change =
            Command::request(UPDATE_BROKER_CONFIG).with_body(format!("maxGroups=5\n{line}"));
        assert_says(&block_on(client.call(change)).unwrap_err().to_string(), &[phrase]);
    }
    assert_eq!(setting(&site, 0, "maxGroups")["source"], "default");

    let dump = block_on(client.call(Command::request(GET_BROKER_CONFIG))).unwrap().body;
    for text in [
        String::from_utf8_lossy(&dump).into(),
        site.ok("config show --all"),
        site.brokers[0].log(),
        format!("{:?}", site.brokers[0].status()),
    ] {
        assert!(!text.contains("s3cret"), "{text}");
    }
}
