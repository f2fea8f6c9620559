//! `ringmq store import`.

use ringmq_client::KeyQuery;
use ringmq_records::record::sys_flag::TRANSACTION_COMMIT;

use crate::old_store::OldStore;
use crate::*;

const TIMERS: &str = "rmq_sys_wheel_timer";
const HALVES: &str = "RMQ_SYS_TRANS_HALF_TOPIC";

fn bodies(broker: &Broker, topic: &str, queue_id: i32) -> Vec<String> {
    let messages = broker.read(&queue(topic, queue_id));
    messages.into_iter().map(|it| String::from_utf8(it.stored_body).unwrap()).collect()
}

#[test]
fn queues_keep_their_offsets_past_expiry_deletion_and_shrinking() {
    let mut old = OldStore::new(4000, &["Orders", "Quiet", "Again"], &["billing"]);
    (0..3).for_each(|_| _ = old.put("Quiet", 0, "expired", &[]));
    let mut first_kept = None;
    for n in 0..1100 {
        let position = old.put("Orders", 0, &format!("m{n}"), &[("KEYS", &format!("k{n}"))]);
        first_kept = first_kept.or((position >= 4000).then_some((n, old.time)));
    }
    std::fs::remove_file(old.segment(0)).unwrap();
    old.put("Orders", 5, "in a queue that it has lost", &[]);
    old.put("Gone", 0, "deleted", &[]);
    [0, 0, 1].into_iter().for_each(|id| _ = old.put("Again", id, "deleted", &[]));
    old.delete_queues("Again");
    old.put("Again", 0, "anew", &[]);
    let offsets = r#"{"offsetTable":{"Orders@billing":{0:700,1:9},"Orders@left":{0:800}}}"#;
    old.config("consumerOffset", offsets);

    let (broker, said) = old.imported();
    assert_says(&said, &["in 3 topics, 2 groups with 3 offsets", "stays behind: 4 messages"]);
    let (client, orders, (first, time)) =
        (broker.client(), queue("Orders", 0), first_kept.unwrap());
    assert_eq!(
        bodies(&broker, "Orders", 0),
        Vec::from_iter((first..1100).map(|n| format!("m{n}")))
    );
    let found =
        &block_on(client.query(KeyQuery::by_key("Orders", &format!("k{first}")))).unwrap()[0];
    let times = (found.born_timestamp, found.store_timestamp);
    assert_eq!((found.queue_offset, times, found.flag), (first, (1_700_000_000_000, time), 7));
    assert_eq!(block_on(client.search_offset(&orders, time + 500)).unwrap(), first + 500);
    let sent = block_on(client.send("p", &queue("Quiet", 0), &[Message::new("next")])).unwrap();
    assert_eq!((sent.queue_offset, bodies(&broker, "Quiet", 0).len()), (3, 1));
    assert_eq!([0, 1].map(|id| bodies(&broker, "Again", id).concat()), ["anew", ""]);

    let offset = |group, id| block_on(client.consumer_offset(group, &queue("Orders", id))).unwrap();
    assert_eq!([offset("billing", 0), offset("billing", 1)], [Some(700), Some(0)]);
    assert!(!block_on(client.groups()).unwrap().contains_key("left"));
    broker.create_group("left");
    assert_eq!(offset("left", 0), Some(800));
    assert_eq!(block_on(client.topics()).unwrap()["Orders"].read_queue_nums, 2);
    broker.create_topic("Orders", 6);
    assert_eq!(bodies(&broker, "Orders", 5).len(), 1);
}

#[test]
fn only_what_was_still_waiting_is_held_and_each_once() {
    let mut old = OldStore::new(1 << 20, &["Orders"], &[]);
    let (to, read_to) = ([("REAL_TOPIC", "Orders"), ("REAL_QID", "1")], now() - 20_000);
    let mut timer = |body, slot: i64, more: &[(&str, &str)]| {
        old.put(TIMERS, 0, body, &[&to[..], &[("TIMER_OUT_MS", &slot.to_string())], more].concat());
    };
    timer("delivered", read_to - 1000, &[]);
    timer("rolled", read_to, &[]);
    timer("recalled", read_to, &[]);
    timer("rolled", read_to, &[("TIMER_ROLL_TIMES", "1")]);
    timer("recall", read_to, &[("TIMER_DEL_UNIQKEY", "Orders+recalled")]);
    timer("distant", now() + 3_600_000, &[]);
    timer("unseen", read_to - 1000, &[]);
    old.checkpoint("config/timercheck", &[read_to, 0, 6, 6]);
    ["delivered", "delayed"]
        .into_iter()
        .for_each(|body| _ = old.put("SCHEDULE_TOPIC_XXXX", 0, body, &to));
    old.config("delayOffset", r#"{"offsetTable":{1:1}}"#);

    let mut half = |body| old.put(HALVES, 0, body, &[&to[..], &[("PGROUP", "shop")]].concat());
    let [_, committed, ..] =
        ["given up", "committed", "rolled back", "open", "rolled back", "open"].map(&mut half);
    old.put("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "2,", &[]);
    let checked_late = [("PGROUP", "shop"), ("TRANSACTION_CHECK_TIMES", "2")];
    old.put(HALVES, 0, "rolled back", &[&to[..], &checked_late].concat());
    old.put_with("Orders", 0, "committed", &[], |it| {
        (it.sys_flag, it.prepared_transaction_offset) = (TRANSACTION_COMMIT, committed);
    });
    old.config(
        "consumerOffset",
        json!({ "offsetTable": { format!("{HALVES}@CID_RMQ_SYS_TRANS"): { "0": 1 } } }),
    );

    let (broker, said) = old.imported();
    assert_says(&said, &["4 pending timers and 1 open transaction"]);
    eventually("the overdue are delivered", || bodies(&broker, "Orders", 1).len() == 3);
    assert_eq!(bodies(&broker, "Orders", 1), ["delayed", "unseen", "rolled"]);
    assert_eq!(broker.counter("transactionsOpen"), 1);
}

#[test]
fn a_torn_tail_is_cut_and_damage_is_named() {
    let mut old = OldStore::new(1000, &["Orders"], &[]);
    let positions = Vec::from_iter((0..20).map(|n| old.put("Orders", 0, &format!("m{n}"), &[])));
    let (folder, torn) = (scratch(), positions[19]);
    let into = folder.path().join("new");
    old.write_log(torn + 88, b"??");
    assert_says(
        &old.import(&into).fails(),
        &[old.segment(torn).to_str().unwrap(), "is damaged at byte"],
    );

    old.write("abort", 0, 0, b"");
    let (broker, said) = old.imported();
    assert_says(&said, &[&format!("torn at position {torn}"), "did not stop cleanly"]);
    assert_eq!(bodies(&broker, "Orders", 0).len(), 19);

    old.checkpoint("checkpoint", &[old.time, old.time]);
    assert_says(&old.import(&into).fails(), &["is damaged at byte"]);
    old.checkpoint("checkpoint", &[0, 0]);
    old.delete_queues("Orders");
    assert_says(&old.imported().1, &["torn at position"]);
    old.write_log(positions[1] + 88, b"??");
    assert_says(&old.import(&into).fails(), &[&format!("is damaged at byte {}", positions[1])]);
    std::fs::remove_file(old.segment(1000)).unwrap();
    assert_says(&old.import(&into).fails(), &["one is missing or cut short"]);
    assert!(!into.exists());
}

#[test]
fn what_cannot_be_carried_is_named_before_anything_is_made() {
    let (mut old, folder) = (OldStore::new(1000, &["Orders"], &[]), scratch());
    old.put("Orders", 0, "m", &[]);
    let into = folder.path().join("new");
    assert_says(&old.import(&old.path().join("new")).fails(), &["inside RocketMQ's store"]);
    std::fs::write(folder.path().join("notes"), "mine").unwrap();
    assert_says(&old.import(folder.path()).fails(), &["other files"]);
    let [from, to] = [folder.path(), &into].map(|path| path.to_str().unwrap());
    assert_says(&run(["store", "import", from, "--into", to]).fails(), &["no store of RocketMQ"]);
    let dry = run(["store", "import", old.path().to_str().unwrap(), "--into", to, "--dry-run"])
        .succeeds();
    assert_says(&dry, &["1 message", "nothing was made"]);

    old.write("dledger-n0/data/0", 0, 0, b"");
    old.write("config/topics/CURRENT", 0, 0, b"");
    old.config("tieredStoreMetadata", json!({ "topicMetadataTable": { "Orders": {} } }));
    assert_says(&old.import(&into).fails(), &["DLedger", "RocksDB", "tiered", "ringmq mirror"]);
    // RocketMQ keeps a compacted topic's old messages outside its CommitLog.
    let mut compacted = ringmq_remoting::body::TopicConfig::new("Orders", 2);
    compacted.attributes.insert("cleanup.policy".into(), "COMPACTION".into());
    old.config("topics", json!({ "topicConfigTable": { "Orders": compacted } }));
    assert_says(&old.import(&into).fails(), &["compacted topics (Orders)"]);
    assert!(!into.exists());
}

#[test]
fn an_interruption_leaves_no_store() {
    let mut old = OldStore::new(8 << 20, &["Orders"], &[]);
    let body = "x".repeat(100_000);
    (0..400).for_each(|_| _ = old.put("Orders", 0, &body, &[]));
    let mut broker = Broker::new("");
    let (store, draft) = (broker.store(), broker.store().join("unfinished/import"));
    let interrupt = |signal| {
        eventually("it is caught in the act", || {
            let _ = std::fs::remove_dir_all(&store);
            let mut running = old.import(&store);
            while !draft.exists() && running.is_running() {}
            running.is_running() && {
                running.signal(signal);
                !running.wait().success() && !store.join("ringmq-store").exists()
            }
        });
    };
    interrupt(Signal::INT);
    assert!(!store.exists());
    interrupt(Signal::KILL);
    assert_says(&broker.launch().fails(), &["was interrupted"]);

    assert_says(&old.import(&store).succeeds(), &["400 messages", "checksums match"]);
    broker.boot();
    assert_eq!(block_on(broker.client().max_offset(&queue("Orders", 0))).unwrap(), 400);
}

#[test]
fn what_rocketmq_itself_would_start_on_is_imported() {
    let retries = "%RETRY%order_pay_events";
    let groups = ["order", "order_pay", "CID_ONSALE", "my.group"];
    let mut old = OldStore::new(1000, &["events", "pay_events", retries], &groups);
    for n in 0..4_u64 {
        // After a refused send, 5.0 numbers its records ahead of its queue.
        let position = old.put("events", 0, &format!("m{n}"), &[]);
        old.write_log(position + 20, &(n + 1 + n / 2).to_be_bytes());
    }
    old.put(retries, 0, "again", &[]);
    let offsets =
        json!({ format!("{retries}@order_pay"): { "0": 0 }, "events@CID_ONSALE": { "0": 3 } });
    old.config("consumerOffset", json!({ "offsetTable": offsets }));
    let file = old.path().join("config/consumerOffset.json");
    std::fs::rename(&file, file.with_extension("json.bak")).unwrap();
    old.config("consumerOffset", r#"{"offsetTable":{"eve"#);

    let (broker, said) = old.imported();
    assert_says(&said, &["stay behind: my.group"]);
    let (client, events) = (broker.client(), queue("events", 0));
    assert_eq!(bodies(&broker, "events", 0), ["m0", "m1", "m2", "m3"]);
    assert_eq!(block_on(client.max_offset(&events)).unwrap(), 4);
    assert_eq!(block_on(client.consumer_offset("CID_ONSALE", &events)).unwrap(), Some(3));
    assert!(block_on(client.topics()).unwrap().contains_key("%RETRY%order_pay+events"));
}
