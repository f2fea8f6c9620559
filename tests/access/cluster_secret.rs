//! Servers that take each other only by the cluster secret.

use std::os::unix::fs::PermissionsExt;

use crate::*;

const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1";

fn knows(broker: &Broker, user: &str) -> bool {
    Wire::to(&broker.address()).call(&by(user, about(GET_MAX_OFFSET, "t", 0))).head.code
        != NO_PERMISSION
}

#[test]
fn a_broker_without_the_secret_neither_registers_nor_copies() {
    let site = Site::start("");
    site.wire().ok(&by(ROOT, send("t", 0, "private")));
    let other = secret_setting(&site.folder, "another-secret-of-some-length");
    for (secret, complaint) in
        [("", "only one of the two has a cluster secret"), (&*other, "different cluster secrets")]
    {
        let mut intruder = Broker::start(&format!(
            "brokerName=intruder\n{secret}\n{}",
            site.name_server.setting()
        ));
        intruder.wait_for("this takes the cluster secret");
        assert!(site.name_server.members("intruder").is_empty());
        let mut slave = Broker::start(&format!(
            "{SLAVE}\n{secret}\nhaMasterAddress={}",
            site.broker.ha_address()
        ));
        slave.wait_for(complaint);
        assert!(block_on(slave.client().topics()).unwrap().is_empty());
    }
    site.audit_until("REPLICATE");
}

#[test]
fn a_slave_with_a_secret_follows_no_master_without() {
    let (folder, master) = (scratch(), Broker::start(""));
    let secret = secret_setting(&folder, CLUSTER_SECRET);
    Broker::start(&format!("{SLAVE}\n{secret}\nhaMasterAddress={}", master.ha_address()))
        .wait_for("only one of the two");
}

#[test]
fn access_control_takes_no_replica_without_a_secret() {
    let guarded = format!("authorizationEnabled=true\n{FIRST_USER}");
    assert_says(
        &Broker::new(&format!("{guarded}\nbrokerRole=SYNC_MASTER")).launch().fails(),
        &["clusterSecretFile"],
    );
    let master = Broker::start(&guarded);
    Broker::start(&format!("{SLAVE}\nhaMasterAddress={}", master.ha_address()))
        .wait_for("only by a cluster secret");
}

#[test]
fn the_secret_must_be_private_and_long() {
    let folder = scratch();
    assert_says(&Broker::new(&secret_setting(&folder, "short")).launch().fails(), &["at least 16"]);
    let setting = secret_setting(&folder, CLUSTER_SECRET);
    std::fs::set_permissions(folder.path().join(CLUSTER_SECRET), PermissionsExt::from_mode(0o644))
        .unwrap();
    assert_says(&Broker::new(&setting).launch().fails(), &["chmod o="]);
}

#[test]
fn users_and_quotas_reach_a_slave_and_hold_after_its_promotion() {
    let mut site = Site::start("brokerRole=SYNC_MASTER\nslaveTimeout=50s");
    let slave = Broker::start(&format!("{}\n{SLAVE}", site.shared_settings));
    eventually("the slave is in step", || site.name_server.members("broker-a").len() == 2);
    site.add_user("ann", &["Topic:* --actions pub"]);
    site.add_user("bob", &["Topic:* --actions pub"]);
    site.ok("tenant create shop topics=1");
    eventually("the slave knows them", || knows(&slave, "bob"));
    // `mqadmin` asks slaves too.
    let deleting = Command::request(AUTH_DELETE_USER).with("username", "bob");
    Wire::to(&slave.address()).expect(NO_PERMISSION, &by("ann", deleting.clone()));
    let request = by(ROOT, deleting);
    eventually("the slave passes it on", || {
        Wire::to(&slave.address()).call(&request).head.code == SUCCESS
    });
    assert!(!knows(&site.broker, "bob"));
    eventually("the slave has forgotten him", || !knows(&slave, "bob"));

    site.broker.kill();
    let promotion = format!("cluster promote {} --force", slave.address());
    assert_says(&site.run_as("ann", &promotion).fails(), &["no permission to Update"]);
    site.ok(&promotion);
    let mut wire = Wire::to(&slave.address());
    wire.expect(response::SLAVE_NOT_AVAILABLE, &by("ann", send("shop%first", 0, "m")));
    wire.refused(response::FLOW_CONTROL, "quota topics", &by("ann", send("shop%second", 0, "m")));
    assert!(!knows(&slave, "bob"));
}

#[test]
fn a_name_server_that_has_no_broker_to_ask_shows_a_stranger_nothing() {
    let mut site = Site::start("");
    site.broker.stop();
    eventually("the broker is out", || site.name_server.members("broker-a").is_empty());
    let mut wire = Wire::to(&site.name_server.address());
    wire.refused(NO_PERMISSION, "no broker has answered", &Command::request(GET_NAMESRV_CONFIG));
}
