//! Connections that send without waiting, beside those that do not.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use ringmq_net::{Charge, Shares};
use ringmq_reactor::{File, Pipe};
use ringmq_store::Extent;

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

#[test]
fn a_long_row_of_stored_runs_leaves_over_several_turns() {
    const RUN_BYTES: usize = 16 << 10;
    let (mut file, text) = (tempfile::tempfile().unwrap(), "x".repeat(256 * RUN_BYTES));
    file.write_all(&text.as_bytes()[..RUN_BYTES]).unwrap();
    let file = Arc::new(File::mapped(file).unwrap());
    let run = || Extent { file: Arc::clone(&file), offset: 0, len: RUN_BYTES, hot: true };
    on_each_backend(AMPLE, |server| {
        server.net.sendfile_min_bytes = 2 * RUN_BYTES;
        let mut client = server.connect();
        server.net.connections.push(client.id, |out| {
            out.bytes(|out| out.extend((text.len() as u32).to_be_bytes()));
            out.stored(std::iter::repeat_with(run).take(256));
        });
        server.run_until(|server| server.counters.sendfile_bytes.get() > 0);
        let in_one_turn = server.counters.sendfile_bytes.get() as usize;
        assert!(in_one_turn <= (1 << 20) + Pipe::BYTES, "{in_one_turn}");
        server.expect(&mut client, &[&text]);
    });
}

#[test]
fn a_request_of_batches_counts_as_a_send_for_each_message_and_as_two_that_are_open() {
    on_each_backend(AMPLE, |server| {
        let (client, connections) = (server.connect(), &mut server.net.connections);
        let requests =
            [1, 50].map(|count| connections.open_request(client.id, Charge::for_batches(0, count)));
        assert_eq!(connections.sends(), (51, 3));
        requests.into_iter().for_each(|request| connections.respond(request, |_| {}));
        assert_eq!(connections.sends(), (51, 0));
    });
}
