//! Kafka's transactions in the archive, under compaction, and after a backup or a restore.

use ringmq_harness::{Process, S3Server, eventually, queue, ringmq, run, scratch};

use crate::client::KafkaBroker;
use crate::transactor::Transactor;
use crate::{
    EAGER, await_uploaded, broker_on, compaction, fill, kafka_for, log_holds, set_topic,
    store_command, text,
};

fn pulled(broker: &KafkaBroker) -> String {
    Vec::from_iter(broker.read_sparse(&queue("t", 0)).iter().map(text)).join(" ")
}

fn transact(producer: &mut Transactor, transactions: &[(&str, bool)]) {
    for &(words, is_commit) in transactions {
        producer.send("t", words).unwrap();
        producer.end(is_commit).unwrap();
    }
}

#[test]
fn compaction_stops_at_an_open_transaction_and_lets_no_aborted_record_replace_one() {
    let broker = KafkaBroker::start(EAGER);
    set_topic(&broker, "t", 1, compaction::AT_ONCE);
    let mut kafka = kafka_for(&broker, "t");
    let mut producer = Transactor::new(broker.connect(), "id");
    transact(&mut producer, &[("a1 b1 c1", true), ("a2", false), ("b2", true)]);
    producer.send("t", "c2").unwrap();
    compaction::await_left(&broker, "t", "0:a1 2:c1 6:b2");
    assert_eq!(kafka.read_committed("t"), "a1 c1 b2");

    producer.end(false).unwrap();
    transact(&mut producer, &[("b3", true)]);
    compaction::await_left(&broker, "t", "0:a1 2:c1 10:b3");
    assert_eq!(kafka.read_committed("t"), "a1 c1 b3");
}

#[test]
fn aborted_records_stay_hidden_in_the_bucket_and_after_a_restore() {
    let Some(s3) = S3Server::start() else { return };
    let mut lost = broker_on(&s3, "");
    lost.boot();
    set_topic(&lost, "t", 1, "+retention.ms=-1");
    let mut kafka = kafka_for(&lost, "t");
    let mut producer = Transactor::new(lost.connect(), "id");
    transact(&mut producer, &[("aborted-1", false), ("committed", true)]);
    producer.send("t", "undecided").unwrap();
    fill(&lost, 5);
    eventually("they have left the disk", || !log_holds(&lost, "aborted-1"));
    assert_eq!(
        (kafka.read_committed("t"), pulled(&lost)),
        ("committed".into(), "committed".into())
    );
    await_uploaded(&lost);
    lost.kill();

    let mut broker = broker_on(&s3, "");
    let mut restore = ringmq(["store", "restore", "--take-over", "-c"]);
    restore.arg(broker.config_file()).envs(&broker.env);
    Process::spawn(restore).succeeds();
    store_command(&broker, "check").succeeds();
    broker.boot();
    let mut kafka = kafka_for(&broker, "t");
    transact(&mut Transactor::new(broker.connect(), "id"), &[("later", true)]);
    eventually("the next is read", || kafka.read_committed("t") == "committed later");
    assert_eq!(pulled(&broker), "committed later");
}

#[test]
fn a_backup_has_an_open_transaction_for_its_producer_to_end() {
    let (original, folder) = (KafkaBroker::start(EAGER), scratch());
    original.connect().create("t", 1);
    let mut producer = Transactor::new(original.connect(), "id");
    transact(&mut producer, &[("aborted", false)]);
    producer.send("t", "open").unwrap();
    let backup = folder.path().join("backup");
    run([
        "store",
        "backup",
        original.store().to_str().unwrap(),
        "--into",
        backup.to_str().unwrap(),
    ])
    .succeeds();

    let broker = KafkaBroker::start(&format!("{EAGER}\nstorePathRootDir={}", backup.display()));
    let mut kafka = kafka_for(&broker, "t");
    assert_eq!(kafka.read_committed("t"), "");
    producer.client = broker.connect();
    eventually("it is committed", || producer.end(true).is_ok());
    eventually("it is read", || kafka.read_committed("t") == "open");
}
