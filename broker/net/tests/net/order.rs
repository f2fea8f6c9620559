//! The order of responses and pushes, and requests of many parts.

use std::io::Write;
use std::sync::Arc;

use ringmq_reactor::File;
use ringmq_store::Extent;

use crate::server::{AMPLE, on_each_backend};

#[test]
fn by_default_responses_go_out_as_they_finish() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["job a 1", "job b 1", "job c 1"]);
        server.expect_started(&["a", "b", "c"]);
        server.finish(&["c", "a", "b"]);
        server.expect(&mut client, &["c", "a", "b"]);
    });
}

#[test]
fn ordered_responses_go_out_as_soon_as_all_earlier_ones_have() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1", "whoami", "job c 1"]);
        server.send(&mut client, &["job d 1"]);
        server.expect_started(&["a", "b", "c", "d"]);
        server.finish(&["d", "b"]);
        server.expect_nothing(&mut client);

        server.finish(&["a"]);
        server.expect(&mut client, &["a", "b", "nobody 3"]);
        server.expect_nothing(&mut client);
        assert!(!server.net.connections.are_settled());

        server.finish(&["c"]);
        server.expect(&mut client, &["c", "d"]);
        server.run_until(|server| server.net.connections.are_settled());
    });
}

#[test]
fn ordered_responses_keep_their_order_in_whichever_they_finish() {
    on_each_backend(AMPLE, |server| {
        let (mut client, jobs) = (server.connect(), ["a", "b", "c", "d"]);
        server.send(&mut client, &["keep-order"]);
        for permutation in 0..24 {
            server.send(&mut client, &["job a 1", "job b 1", "job c 1", "job d 1"]);
            server.expect_started(&jobs);
            let (mut left, mut choices) = (jobs.to_vec(), permutation);
            for count in (1..=jobs.len()).rev() {
                server.finish(&[left.remove(choices % count)]);
                choices /= count;
                server.turn();
            }
            server.expect(&mut client, &jobs);
        }
    });
}

#[test]
fn the_order_binds_neither_earlier_requests_nor_other_connections() {
    on_each_backend(AMPLE, |server| {
        let (mut first, mut second) = (server.connect(), server.connect());
        server.send(&mut first, &["job early 1", "keep-order", "job a 1", "job b 1"]);
        server.expect_started(&["early", "a", "b"]);
        server.send(&mut second, &["keep-order", "whoami"]);
        server.expect(&mut second, &["nobody 1"]);
        server.finish(&["b", "a", "early"]);
        server.expect(&mut first, &["a", "b", "early"]);
    });
}

#[test]
fn a_response_with_no_bytes_gives_up_its_turn() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1", "job c 1"]);
        server.expect_started(&["a", "b", "c"]);
        server.finish(&["c"]);
        for job in ["b", "a"] {
            server.net.connections.respond(server.toy.take(job), |_| {});
        }
        server.expect(&mut client, &["c"]);
        server.run_until(|server| server.net.connections.are_settled());
    });
}

#[test]
fn a_response_that_has_waited_for_its_turn_keeps_its_stored_bytes_in_place() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"0123456789").unwrap();
    let file = Arc::new(File::mapped(file).unwrap());
    let extent = |offset, len| [Extent { file: Arc::clone(&file), offset, len, hot: true }];
    for (sendfile_min_bytes, gathered_and_by_sendfile) in [(usize::MAX, (5, 0)), (3, (2, 3))] {
        on_each_backend(AMPLE, |server| {
            server.net.sendfile_min_bytes = sendfile_min_bytes;
            let mut client = server.connect();
            server.send(&mut client, &["keep-order", "job a 1", "job b 1", "job c 1"]);
            server.expect_started(&["a", "b", "c"]);
            server.net.connections.respond(server.toy.take("b"), |out| {
                out.bytes(|out| out.extend(b"\0\0\0\x08<"));
                out.stored(extent(7, 3));
                out.bytes(|out| out.push(b'|'));
                out.stored(extent(1, 2));
                out.bytes(|out| out.push(b'>'));
            });
            server.finish(&["c", "a"]);
            server.expect(&mut client, &["a", "<789|12>", "c"]);

            server.run_until(|server| server.net.connections.are_settled());
            let sent = (server.counters.gathered_bytes.get(), server.counters.sendfile_bytes.get());
            assert_eq!(sent, gathered_and_by_sendfile);
        });
    }
}

#[test]
fn a_request_of_many_parts_is_answered_once_when_the_last_is_in() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 3", "job b 2"]);
        server.expect_started(&["a", "b"]);
        for (job, part) in [("a", 2), ("b", 1), ("a", 0), ("b", 0)] {
            server.finish_part(job, part, &format!("{job}{part}"));
            server.expect_nothing(&mut client);
        }
        server.finish_part("a", 1, "a1");
        server.expect(&mut client, &["a0 a1 a2", "b0 b1"]);
        server.expect_nothing(&mut client);
    });
}

#[test]
fn a_request_keeps_its_id_after_a_close_until_its_last_part_is_in() {
    on_each_backend(AMPLE, |server| {
        let mut gone = server.connect();
        server.send(&mut gone, &["job a 2"]);
        server.expect_started(&["a"]);
        server.finish_part("a", 0, "a0");
        server.disconnect(gone);

        let mut next = server.connect();
        server.send(&mut next, &["job b 2"]);
        server.expect_started(&["b"]);
        server.finish_part("b", 0, "b0");
        server.finish_part("a", 1, "a1");
        server.expect_nothing(&mut next);
        server.finish_part("b", 1, "b1");
        server.expect(&mut next, &["b0 b1"]);
    });
}

#[test]
fn a_push_goes_behind_the_responses_that_are_due_and_ahead_of_those_that_wait() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.push(&client, "greeting");
        server.expect(&mut client, &["greeting"]);
        server.send(&mut client, &["keep-order", "job a 1", "job b 1", "job c 1"]);
        server.expect_started(&["a", "b", "c"]);
        server.finish(&["c", "a"]);
        server.push(&client, "one");
        server.finish(&["b"]);
        server.push(&client, "two");
        server.expect(&mut client, &["a", "one", "b", "c", "two"]);
    });
}

#[test]
fn a_push_does_not_cut_into_a_response_that_the_socket_takes_in_pieces() {
    let long = "x".repeat(16 << 20);
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1"]);
        server.expect_started(&["a", "b"]);
        server.finish_part("a", 0, &long);
        (0..10).for_each(|_| server.turn());
        server.push(&client, "push");
        server.finish(&["b"]);
        server.expect(&mut client, &[&long, "push", "b"]);
    });
}
