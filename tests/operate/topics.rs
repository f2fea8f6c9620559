//! `ringmq topic`, and what all commands have in common.

use crate::*;

#[test]
fn a_topic_is_created_everywhere_and_shown_with_its_figures() {
    let site = Site::start(2, "");
    assert_says(&site.ok("topic create Orders --dry-run"), &["create Orders on b1", "dry run"]);
    assert!(site.name_server.brokers_of("Orders").is_empty());
    site.ok("topic create Orders --queues 2");
    assert_eq!(site.name_server.brokers_of("Orders"), ["b0", "b1"]);
    assert_says(&site.ok("topic create Orders --queues 2"), &["nothing to change"]);
    site.refuses("topic create Orders --queues 3", &["already", "topic update"]);

    site.fill(0, "Orders", 1, 1200);
    site.fill(1, "Orders", 0, 5);
    site.commit(0, "billing", "Orders", 1, 100);
    let shown = site.json("topic show Orders");
    assert_eq!(column(&shown["queues"], "max_offset"), json!([0, 1200, 5, 0]));
    assert_eq!(
        fields(&shown["topic"], "read_queues messages groups lag"),
        json!([4, 1205, 1, 1100])
    );

    let table = site.ok("topic list");
    let [titles, row] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert_eq!(titles.find("MESSAGES").unwrap() + 8, row.find("1,205").unwrap() + 5, "{table}");
    assert_says(&site.ok("topic list --all"), &["TBW102"]);
    assert_says(&site.ok("top"), &["b0", "b1", "CORES", "Orders", "billing", "lag 1,100"]);
    assert_eq!(column(&site.json("cluster list"), "name"), json!(["b0", "b1"]));
}

#[test]
fn a_mistake_gets_one_line_with_the_nearest_name() {
    let site = Site::start(1, "");
    site.ok("topic create Orders");
    site.ok("group create billing");
    for words in ["topic show Ordres", "topic delete Ordres -y", "message find Ordres"] {
        site.refuses(words, &["did you mean Orders?"]);
    }
    for words in ["group show biling", "group rewind biling -1m -y", "group delete biling -y"] {
        site.refuses(words, &["did you mean billing?"]);
    }
    site.refuses("topic create X --broker b00", &["did you mean b0?"]);
    site.refuses("topic create a/b", &["a/b"]);
    site.refuses("topic create X --queues 0", &["1 to 65536"]);
    site.refuses("topic update Orders --attribute storage.class=none", &["storage class"]);
    site.refuses("topic delete TBW102 -y", &["own topics"]);
    let nobody = Port::claim();
    site.refuses(&format!("topic list -n {}", nobody.address()), &["NAMESRV_ADDR"]);
    assert_eq!(column(&site.json("group list")["rows"], "name"), json!(["billing"]));
}

#[test]
fn shrinking_and_deleting_count_what_is_unread_and_ask_first() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 4");
    site.fill(0, "Orders", 2, 10);
    site.commit(0, "billing", "Orders", 2, 3);

    let plan = site.json("topic update Orders --queues 2 --dry-run");
    assert_eq!(fields(&plan, "counts/stranded asks_first is_applied"), json!([7, true, false]));
    site.refuses("topic update Orders --queues 2", &["nothing was changed", "--yes"]);
    assert_eq!(site.json("topic show Orders")["topic"]["read_queues"], 4);
    site.ok("topic update Orders --write-queues 2");
    site.commit(0, "billing", "Orders", 2, 10);
    site.ok("topic update Orders --queues 2");

    site.fill(0, "Orders", 0, 4);
    let plan = site.json("topic delete Orders --dry-run");
    assert_eq!(fields(&plan["counts"], "deleted unread"), json!([14, 4]));
    site.refuses("topic delete Orders", &["--yes"]);
    assert_eq!(site.name_server.brokers_of("Orders"), ["b0"]);
    site.ok("topic delete Orders --yes");
    assert!(site.name_server.brokers_of("Orders").is_empty());
    assert!(!block_on(site.brokers[0].client().topics()).unwrap().contains_key("Orders"));
}

#[test]
fn an_export_is_compared_and_applied_to_another_cluster() {
    let (first, second, folder) = (Site::start(1, ""), Site::start(1, ""), scratch());
    first.ok("topic create Orders --queues 3 --attribute message.type=FIFO --access read-only");
    first.ok("group create billing --max-retries 5 --paused");
    let (exported, path) = (first.ok("cluster export"), folder.path().join("cluster.json"));
    std::fs::write(&path, format!("\u{feff}{exported}")).unwrap();
    let file = path.display();

    first.ok(&format!("cluster diff {file}"));
    second.refuses(&format!("cluster diff {file}"), &["2 differences"]);
    second.ok(&format!("topic apply {file}"));
    second.refuses(&format!("cluster diff {file}"), &["1 difference"]);
    second.ok(&format!("cluster apply {file}"));
    assert_eq!(second.ok("cluster export"), exported);

    second.ok("topic create Extra");
    assert_says(&second.ok(&format!("cluster apply {file}")), &["left as they are", "Extra"]);
    std::fs::write(&path, r#"{"topics": {"Orders": {"*": {"qeues": 1}}}}"#).unwrap();
    second.refuses(&format!("cluster apply {file}"), &["qeues", "line 1"]);
}
