//! The archive in a group of replicas.

use crate::compaction::{AT_ONCE, await_left, batch, pull_all, send};
use crate::*;

const SLAVE: &str = "brokerId=1\nbrokerRole=SLAVE\nslaveReadEnable=true";

#[track_caller]
fn await_in_sync(master: &Broker) {
    eventually("the slave is in sync", || {
        master.report().replicas.iter().any(|it| it.is_linked && it.is_in_sync)
    });
}

/// Sends to `prices` until the slave has that, and so all that came before.
#[track_caller]
fn await_copied(master: &Broker, slave: &Broker, word: &str) {
    await_in_sync(master);
    send(master, "prices", word);
    eventually("the slave has it", || {
        block_on(slave.client().min_offset(&queue("prices", 0))).is_ok()
            && pull_all(slave, "prices").last().is_some_and(|it| it.ends_with(word))
    });
}

fn promote(master: &mut Broker, slave: &mut Broker, name_server: &NameServer) {
    master.stop();
    eventually("the slave is promoted", || {
        let address = name_server.address();
        run(["cluster", "-n", &address, "promote", &slave.address()]).wait().success()
    });
    eventually("it takes writes", || slave.report().refusal.is_none());
}

/// A slave joins late, follows, and takes over. `new` makes a broker with more settings.
fn fail_over(new: impl Fn(&str) -> KafkaBroker) -> KafkaBroker {
    let name_server = NameServer::start("");
    let mut master = new(&name_server.setting());
    master.boot();
    master.create_group("reader");
    set_topic(&master, "kept", 1, "+retention.ms=-1");
    set_topic(&master, "prices", 1, &format!("{AT_ONCE},+delete.retention.ms=1"));
    let history = History::send(&master, "kept");
    send(&master, "prices", "a1 b1");
    fill(&master, 20);
    history.await_archived(&master);

    let mut slave = new(&format!("{}\n{SLAVE}", name_server.setting()));
    slave.boot();
    await_copied(&master, &slave, "c1");
    assert!(!log_holds(&slave, "<kept-0>"));
    history.verify_pulls(&slave);

    kafka_for(&master, "prices").produce("prices", &batch("a b2")).unwrap();
    await_left(&master, "prices", "2:c1 4:b2");
    await_copied(&master, &slave, "d1");
    promote(&mut master, &mut slave, &name_server);
    assert_eq!(pull_all(&slave, "prices").join(" "), "2:c1 4:b2 5:d1");
    history.verify(&slave);
    send(&slave, "prices", "c2");
    await_left(&slave, "prices", "4:b2 5:d1 6:c2");
    slave.stop();
    store_command(&slave, "check").succeeds();
    slave
}

#[test]
fn a_replica_gets_the_folder_and_a_failover_brings_no_key_back() {
    let slave =
        fail_over(|more| KafkaBroker::new(&format!("{EAGER}\n{}\n{more}", retention::SHORT_CLASS)));
    assert!(bytes_in(&slave.store().join("archive")) > MIB / 2);
}

#[test]
fn with_a_bucket_a_new_replica_copies_only_the_tail() {
    let Some(s3) = S3Server::start() else { return };
    let slave = fail_over(|more| broker_on(&s3, more));
    assert_eq!(bytes_in(&slave.store().join("archive")), 0);
    assert!(bytes_in(&slave.store().join("commitlog")) < 14 * MIB);
}
