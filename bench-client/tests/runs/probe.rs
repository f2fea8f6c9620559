//! The probe counts only an acknowledgement, and no silent master holds it up.

use std::net::TcpListener;
use std::time::Duration;

use ringmq_bench::{Probe, probe};

use super::fake::{Fake, Fault};

fn of(fake: &Fake, in_sync: Option<usize>, seconds: u64) -> Probe {
    let name_servers = vec![fake.address.to_string()];
    Probe {
        name_servers,
        dialer: Default::default(),
        kafka: None,
        in_sync,
        timeout: Duration::from_secs(seconds),
    }
}

#[test]
fn it_follows_the_route_while_the_old_master_is_silent() {
    let fake = Fake::start(Fault::None);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    fake.state.lock().unwrap().routed_master = Some(silent.local_addr().unwrap());
    let wanted = of(&fake, None, 60);
    let probing = std::thread::spawn(move || probe(&wanted));
    let _unanswered = silent.accept().unwrap();
    fake.state.lock().unwrap().routed_master = None;
    assert_eq!(probing.join().unwrap().unwrap().master, fake.address.to_string());
}

#[test]
fn a_refusal_is_no_acknowledgement() {
    let error = probe(&of(&Fake::start(Fault::RefuseAll), None, 2)).unwrap_err();
    assert!(format!("{error:#}").contains("refused with code 2"), "{error:#}");
}

#[test]
fn it_waits_for_replicas_to_be_in_sync() {
    let fake = Fake::start(Fault::None);
    probe(&of(&fake, Some(2), 60)).unwrap();
    let error = probe(&of(&fake, Some(3), 2)).unwrap_err();
    assert!(format!("{error:#}").contains("only 2 of 3 replicas"), "{error:#}");
}
