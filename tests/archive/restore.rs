//! `ringmq store restore`.

use crate::bucket::archived;
use crate::*;

fn restore(broker: &Broker, flags: &[&str]) -> Process {
    let mut command = ringmq(["store", "restore", "-c"]);
    command.arg(broker.config_file()).args(flags).envs(&broker.env);
    Process::spawn(command)
}

#[test]
fn a_broker_whose_disk_is_gone_comes_back_with_its_topics_offsets_and_timers() {
    let Some(s3) = S3Server::start() else { return };
    let (mut lost, history) = archived(&s3, "");
    set_topic(&lost, "prices", 1, compaction::AT_ONCE);
    compaction::send(&lost, "prices", "a1 b1 a2");
    lost.create_group("billing");
    block_on(lost.client().commit_offset("billing", &queue("orders", 0), 17)).unwrap();
    lost.create_topic("later", 1);
    let timer = connect(&lost).ok(&asks::timer("later", 0, "k", now() + 3_600_000));
    compaction::await_left(&lost, "prices", "1:b1 2:a2");
    await_uploaded(&lost);
    lost.kill();

    assert_says(&restore(&broker_on(&s3, "brokerName=b"), &[]).fails(), &["brokerName"]);
    assert_says(&restore(&lost, &["--take-over"]).fails(), &["empty"]);
    let mut broker = broker_on(&s3, "");
    assert_says(&restore(&broker, &["--take-over"]).succeeds(), &["1 held message"]);
    store_command(&broker, "check").succeeds();
    broker.boot();
    history.verify(&broker);
    let offset = block_on(broker.client().consumer_offset("billing", &queue("orders", 0)));
    assert_eq!(offset.unwrap(), Some(17));
    connect(&broker).ok(&asks::recall("later", &timer));
    compaction::send(&broker, "prices", "b2");
    compaction::await_left(&broker, "prices", "2:a2 3:b2");

    lost.boot();
    await_failure(&lost, "another copy of this store");
}

#[test]
fn nothing_is_called_uploaded_before_a_restore_would_find_it() {
    let Some(mut s3) = S3Server::start() else { return };
    let (mut lost, _) = archived(&s3, "flushDiskType=ASYNC_FLUSH");
    lost.create_group("billing");
    await_uploaded(&lost);
    let is_pending = || lost.status()["archivePendingBytes"] != "0";

    s3.process.pause();
    block_on(lost.client().commit_offset("billing", &queue("orders", 0), 17)).unwrap();
    throughout(MOMENT, "the offset is pending, written or not", is_pending);
    s3.process.resume();
    eventually("it is uploaded", || !is_pending());
    lost.kill();

    let mut broker = broker_on(&s3, "");
    restore(&broker, &["--take-over"]).succeeds();
    broker.boot();
    let offset = block_on(broker.client().consumer_offset("billing", &queue("orders", 0)));
    assert_eq!(offset.unwrap(), Some(17));
}

#[test]
fn a_trial_restore_leaves_the_bucket_to_the_original_until_it_is_told() {
    let Some(s3) = S3Server::start() else { return };
    let (mut original, history) = archived(&s3, "");
    await_uploaded(&original);
    original.stop();
    let name_server = NameServer::start("");
    let (mut trial, before) = (broker_on(&s3, &name_server.setting()), s3.keys(""));
    restore(&trial, &[]).succeeds();
    trial.boot();
    history.verify(&trial);
    connect(&trial).ok(&asks::delete_topic("filler"));
    let said = await_failure(&trial, "a restored copy");
    throughout(3 * MOMENT, "the bucket is as it was", || s3.keys("") == before);

    let (_, rest) = said.split_once("config set ").unwrap();
    let setting = rest.split('`').next().unwrap();
    run(["config", "set", setting, "-n", &name_server.address()]).succeeds();
    await_uploaded(&trial);
    history.verify(&trial);
}
