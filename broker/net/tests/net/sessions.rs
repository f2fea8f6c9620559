//! A front end's state for each connection.

use crate::server::{AMPLE, on_each_backend};
use crate::toy::{self, Session};

#[test]
fn each_connection_has_its_own_login_and_state() {
    on_each_backend(AMPLE, |server| {
        let [mut ann, mut bob, mut guest] = [(); 3].map(|()| server.connect());
        for (client, user) in [(&mut ann, "ann"), (&mut bob, "bob")] {
            server.send(client, &[&format!("login {user}")]);
            server.expect_started(&[user]);
            server.finish_login(user);
        }
        server.send(&mut ann, &["whoami", "whoami"]);
        server.send(&mut bob, &["whoami"]);
        server.send(&mut guest, &["whoami"]);
        server.expect(&mut ann, &["hello ann", "ann 1", "ann 2"]);
        server.expect(&mut bob, &["hello bob", "bob 1"]);
        server.expect(&mut guest, &["nobody 0"]);

        server.disconnect(bob);
        let sessions = server.toy.sessions.iter().map(|(id, session)| (id, session.requests));
        assert_eq!(Vec::from_iter(sessions), [(ann.id, 3), (guest.id, 1)]);
    });
}

#[test]
fn requests_behind_a_login_wait_for_it_and_other_connections_do_not() {
    on_each_backend(AMPLE, |server| {
        let (mut ann, mut guest) = (server.connect(), server.connect());
        server.send(&mut ann, &["job a 1", "login ann", "whoami"]);
        server.expect_started(&["a", "ann"]);
        server.send(&mut guest, &["whoami"]);
        server.expect(&mut guest, &["nobody 0"]);
        server.finish(&["a"]);
        server.expect(&mut ann, &["a"]);
        server.expect_nothing(&mut ann);

        server.finish_login("ann");
        server.expect(&mut ann, &["hello ann", "ann 2"]);
    });
}

#[test]
fn the_next_connection_in_a_slot_gets_nothing_that_was_meant_for_the_last() {
    on_each_backend(AMPLE, |server| {
        let mut ann = server.connect();
        let old = ann.id;
        server.send(&mut ann, &["keep-order", "job a 1", "login ann"]);
        server.expect_started(&["a", "ann"]);
        server.disconnect(ann);
        let mut next = server.connect();
        assert_eq!(next.id.to_bits() >> 32, old.to_bits() >> 32, "the slot is used again");

        server.finish(&["a"]);
        server.finish_login("ann");
        server.net.connections.push(old, toy::write("for ann"));
        assert_eq!(server.toy.sessions.remove(old), None);
        assert_eq!(server.toy.sessions.get(next.id), Some(&mut Session::default()));
        server.send(&mut next, &["whoami"]);
        server.expect(&mut next, &["nobody 0"]);
    });
}

#[test]
fn a_close_tells_the_front_end_whether_requests_are_still_open() {
    on_each_backend(AMPLE, |server| {
        let (mut busy, mut idle) = (server.connect(), server.connect());
        let expected = [(busy.id, true), (idle.id, false)];
        server.send(&mut busy, &["job a 1"]);
        server.send(&mut idle, &["whoami"]);
        server.expect_started(&["a"]);
        server.expect(&mut idle, &["nobody 0"]);
        server.disconnect(busy);
        server.disconnect(idle);
        let closed = server.toy.closed.iter().map(|(id, closed)| (*id, closed.has_unanswered));
        assert_eq!(Vec::from_iter(closed), expected);
    });
}

#[test]
fn a_connection_is_handed_off_after_its_last_response_with_what_it_has_sent_since() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1"]);
        server.expect_started(&["a", "b"]);
        server.net.hand_off_clients();
        server.send(&mut client, &["whoami"]);
        server.finish(&["b"]);
        server.expect_nothing(&mut client);
        assert!(server.net.is_handing_off());

        server.finish(&["a"]);
        server.run_until(|server| !server.net.is_handing_off());
        let mut handoff = server.toy.closed.remove(0).1.handoff.unwrap();
        handoff.replay = toy::frame("keep-order");
        server.adopt(handoff);
        server.expect(&mut client, &["a", "b", "nobody 1"]);
    });
}
