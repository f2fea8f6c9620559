//! Setting and showing a topic's retention.

use ringmq_remoting::code::response::MESSAGE_ILLEGAL;

use crate::attributes::attributes;
use crate::previews::refused;
use crate::*;

#[test]
fn a_retention_is_typed_shown_and_removed() {
    let site = Site::start(2, "fileReservedTime=48");
    site.ok("topic create Orders --queues 1");
    let shows = |words: &[&str]| assert_says(&site.ok("topic show Orders"), words);
    shows(&["keeps messages for 2d (the storage class's time)", "0 B local and 0 B remote"]);

    site.ok("topic update Orders --retention 7d --retention-bytes 10GiB --until-consumed --cleanup-policy compact,delete");
    let set = json!({
        "cleanup.policy": "compact,delete",
        "retention.bytes": "10737418240",
        "retention.ms": "604800000",
        "retention.until.consumed": "true",
    });
    site.brokers.iter().for_each(|broker| assert_eq!(attributes(broker, "Orders"), set));
    shows(&["each key for 7d, up to 10.0 GiB in each queue, and always until every group"]);

    let folder = scratch();
    let file = folder.path().join("topics.json");
    std::fs::write(&file, site.ok("topic export")).unwrap();
    site.ok("topic update Orders --retention default --retention-bytes none --until-consumed false --attribute cleanup.policy=");
    assert_eq!(attributes(&site.brokers[0], "Orders"), json!({}));
    site.ok(&format!("topic apply {}", file.display()));
    assert_eq!(attributes(&site.brokers[0], "Orders"), set);

    site.api(200, "PATCH /topics/Orders", r#"{"retention": "forever", "brokers": ["b1"]}"#);
    shows(&["On b0 it keeps", "for 7d", "On b1 it keeps", "for ever"]);
    site.send(0, "Orders", 0, &[Message::new(vec![b'x'; 1000]).with_key("k")]);
    let detail = site.api(200, "GET /topics/Orders", "");
    assert!((1000..1500).contains(&detail["local_bytes"].as_u64().unwrap()), "{detail}");
    assert_eq!(
        fields(&detail, "retention remote_bytes placements/1/local_bytes"),
        json!([null, 0, 0])
    );
}

#[test]
fn a_mistaken_retention_is_refused_and_one_without_effect_is_named() {
    let site = Site::start(1, "");
    for (words, phrase) in [
        ("t --retention 7", "such as 7d"),
        ("t --retention 1.5d", "such as 7d"),
        ("t --retention-bytes lots", "not a size"),
        ("t --cleanup-policy shred", "compact,delete"),
        ("t --cleanup-policy ,", "retention.ms=-1"),
        ("t --retention 1d --attribute retention.ms=5", "twice"),
        ("t --attribute min.compaction.lag.ms=2 --attribute max.compaction.lag.ms=1", "conflict"),
        ("%DLQ%billing --cleanup-policy compact", "dead letters"),
    ] {
        site.refuses(&format!("topic create {words} --dry-run"), &[phrase]);
    }
    refused(&site, 400, "PUT /topics/t", r#"{"retention": "soon"}"#, "not a retention");
    for (words, phrase) in [
        ("--cleanup-policy COMPACTION --retention 1d", "retention.ms has no effect"),
        ("--attribute delete.retention.ms=5", "delete.retention.ms has no effect"),
        ("--retention forever --until-consumed", "no time or size limits it"),
    ] {
        assert_says(&site.ok(&format!("topic create t {words} --dry-run")), &[phrase]);
    }
}

#[test]
fn a_change_that_keeps_less_asks_first() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 2 --retention 2d --until-consumed");
    let plan = |words: &str| {
        let plan = site.json(&format!("topic update Orders {words} --dry-run"));
        fields(&plan, "asks_first counts/expired")
    };
    assert_eq!(plan("--retention 1d"), json!([false, null]), "it is empty");
    site.fill(0, "Orders", 0, 8);
    site.fill(0, "Orders", 1, 2);
    a_moment();
    let half_of_first = site.json("topic show Orders")["local_bytes"].as_u64().unwrap() * 4 / 10;
    for (words, expected) in [
        ("--retention 3d", json!([false, null])),
        ("--retention default", json!([false, null])),
        ("--retention forever --until-consumed false", json!([false, null])),
        ("--retention 1d", json!([true, 0])),
        ("--retention 1ms", json!([true, 10])),
        (&format!("--retention-bytes {half_of_first}"), json!([true, 4])),
        ("--until-consumed false", json!([true, 0])),
        ("--cleanup-policy compact", json!([true, null])),
    ] {
        assert_eq!(plan(words), expected, "{words}");
    }
    let mut unconfirmed = site.ringmq("topic update Orders --retention 1ms");
    assert_says(&unconfirmed.fails(), &["--yes"]);
    assert_says(&unconfirmed.log(), &["about 10 of its 10 messages"]);
    refused(&site, 409, "PATCH /topics/Orders", r#"{"retention": "1d"}"#, "confirm=true");
    site.ok("topic update Orders --retention 1d --yes");
    assert_eq!(attributes(&site.brokers[0], "Orders")["retention.ms"], "86400000");
}

#[test]
fn a_compacted_topic_takes_only_messages_with_keys() {
    let site = Site::start(1, "");
    site.ok("topic create Prices --queues 1 --attribute cleanup.policy=COMPACTION");
    let (keyed, plain) = (Message::new("m").with_key("k"), Message::new("m"));
    let blank = plain.clone().with_property("KEYS", " ");
    let timer = plain.clone().with_property("TIMER_DELAY_SEC", "3600");
    for messages in
        [vec![plain.clone()], vec![blank], vec![timer], vec![keyed.clone(), plain.clone()]]
    {
        let client = site.brokers[0].client();
        let refusal = block_on(client.send("p", &queue("Prices", 0), &messages)).unwrap_err();
        assert_eq!(refusal.code(), Some(MESSAGE_ILLEGAL));
        assert_says(&refusal.to_string(), &["Required message key is missing"]);
    }
    assert_eq!(site.send(0, "Prices", 0, &[keyed.clone(), keyed]).queue_offset, 0);
    site.ok("topic update Prices --cleanup-policy delete --yes");
    assert_eq!(site.send(0, "Prices", 0, &[plain]).queue_offset, 2);
}

#[test]
fn a_takeover_carries_the_retention_and_says_what_stays_behind() {
    let mut site = Site::start(1, "");
    site.ok("topic create Prices --cleanup-policy compact,delete --retention forever");
    site.add("");
    let said = site.ok("cluster takeover b0 --to b1 -y --no-wait");
    assert_says(&said, &["lost once it is retired: Prices"]);
    assert_eq!(attributes(&site.brokers[1], "Prices"), attributes(&site.brokers[0], "Prices"));
}
