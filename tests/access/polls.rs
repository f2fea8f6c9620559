//! Sharing the table of long polls.

use ringmq_remoting::code::response::SYSTEM_BUSY;

use crate::*;

const TABLE: usize = 250_000;

#[test]
fn a_tenant_that_fills_the_table_makes_room_for_another() {
    let site = Site::start(&cores(1));
    for (tenant, user) in [("shop", "ann"), ("shop", "al"), ("bank", "bob")] {
        if user != "al" {
            site.ok(&format!("tenant create {tenant}"));
            site.ok(&format!("topic create {tenant}%t --queues 1"));
        }
        site.add_user(&format!("{user} --tenant {tenant} --admin"), &[]);
    }
    let poll = |user, tenant| {
        let poll = long_poll(&format!("{tenant}%t"), 0, 0);
        by(user, poll.with("consumerGroup", format!("{tenant}%g")))
    };
    let assert_waiting = |count: usize| {
        eventually(&format!("{count} wait"), || {
            let status = site.wire().ok(&by(ROOT, Command::request(GET_BROKER_RUNTIME_INFO)));
            let status: Value = serde_json::from_slice(&status.body).unwrap();
            status["table"]["waitingPolls"] == count.to_string().as_str()
        });
    };
    let mut flood = [(); 4].map(|()| site.wire());
    for (index, wire) in flood.iter().enumerate() {
        wire.write(&poll("ann", "shop").to_bytes().repeat(TABLE / 4));
        assert_waiting((index + 1) * TABLE / 4);
    }
    site.wire().refused(SYSTEM_BUSY, "too many pulls", &poll("al", "shop"));

    let mut other = site.wire();
    other.post(&poll("bob", "bank"));
    assert_eq!(flood[0].read().head.code, SYSTEM_BUSY);
    site.wire().ok(&by("bob", send("bank%t", 0, "served")));
    assert_eq!(bodies(&other.read()), [b"served"]);

    drop(flood);
    assert_waiting(0);
}
