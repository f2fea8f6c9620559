//! Connections that send without waiting, beside those that do not.

use std::time::Duration;

use ringmq_net::Shares;

use crate::server::{AMPLE, Client, Server, on_each_backend};

/// What each send of a flood is charged.
const SEND_BYTES: usize = 64 << 10;
const SIXTEEN_SENDS: Shares = Shares { appends: 16 * SEND_BYTES, ..AMPLE };

fn flood(server: &mut Server, client: &mut Client, names: &[&str]) {
    let padding = "x".repeat(SEND_BYTES - 256);
    names.iter().for_each(|name| server.send(client, &[&format!("flood {name} {padding}")]));
}

#[test]
fn floods_share_the_window_equally_and_a_quiet_client_passes_them() {
    on_each_backend(SIXTEEN_SENDS, |server| {
        server.net.connections.set_send_window(4 * SEND_BYTES);
        let [mut first, mut second, mut quiet] = [(); 3].map(|()| server.connect());
        flood(server, &mut first, &["a1", "a2", "a3", "a4", "a5"]);
        server.expect_started(&["a1", "a2", "a3", "a4"]);
        flood(server, &mut second, &["b1", "b2", "b3"]);
        server.expect_started(&["b1", "b2"]);
        server.send(&mut quiet, &["flood q1 x", "flood q2 x"]);
        server.expect_started(&["q1", "q2"]);
        assert_eq!(
            [first.id, quiet.id].map(|id| server.net.connections.is_light(id)),
            [false, true]
        );

        server.finish(&["a1", "a2"]);
        server.expect_started(&[]);
        server.finish(&["a3"]);
        server.expect_started(&["a5"]);
        server.finish(&["b1"]);
        server.expect_started(&["b3"]);
    });
}

#[test]
fn a_connection_is_not_light_while_a_send_is_open_that_its_next_could_overtake() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        flood(server, &mut client, &["large"]);
        server.send(&mut client, &["flood small x"]);
        server.expect_started(&["large", "small"]);
        server.finish(&["large"]);
        assert!(!server.net.connections.is_light(client.id));
        server.finish(&["small"]);
        assert!(server.net.connections.is_light(client.id));
    });
}

#[test]
fn a_connection_whose_sends_are_stuck_is_read_on_and_leaves_half_of_the_budget() {
    on_each_backend(SIXTEEN_SENDS, |server| {
        server.net.connections.set_send_window(2 * SEND_BYTES);
        let (mut stuck, mut other) = (server.connect(), server.connect());
        flood(server, &mut stuck, &["a1", "a2", "a3"]);
        server.send(&mut stuck, &["whoami"]);
        server.expect_started(&["a1", "a2"]);
        server.run_until(|server| server.counters.stalls.get() == 1);
        server.now += Duration::from_millis(100);
        server.expect(&mut stuck, &["nobody 3"]);

        flood(server, &mut stuck, &["a4", "a5", "a6", "a7", "a8", "a9"]);
        server.expect_started(&["a3", "a4", "a5", "a6", "a7", "a8"]);
        flood(server, &mut other, &["b1"]);
        server.send(&mut other, &["whoami"]);
        server.expect_started(&["b1"]);
        server.expect(&mut other, &["nobody 1"]);
    });
}

#[test]
fn a_connection_that_is_read_in_bulk_has_all_of_its_frames_served_before_its_end() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        let paddings = [1, 20_000, 300_000, 9_000].map(|len| " ".repeat(len));
        let names = Vec::from_iter((0..12).map(|n| n.to_string()));
        for (name, padding) in names.iter().zip(paddings.iter().cycle()) {
            server.send(&mut client, &[&format!("job {name} 1 {padding}")]);
        }
        server.disconnect(client);
        assert_eq!(server.toy.started, names);
    });
}
