//! Stalling connections when memory is used up, and getting all of it back.

use ringmq_net::{Budget, Shares, Stall};

use crate::server::{AMPLE, Server, on_each_backend};
use crate::toy::JOB_COST;

/// A second job fits by one byte, so it does not if one byte has not been given back.
const TWO_JOBS: Shares = Shares { appends: JOB_COST + 1, ..AMPLE };
/// With this share, a bulky request has to wait while one byte of output is counted.
const NO_OUTPUT: Shares = Shares { output: 0, ..AMPLE };

/// Checks that a new connection can start two jobs and no more.
#[track_caller]
fn expect_whole_budget(server: &mut Server) {
    let mut client = server.connect();
    server.send(&mut client, &["job x 1", "job y 1", "job z 1"]);
    server.expect_started(&["x", "y"]);
}

fn holds_output(server: &mut Server) -> bool {
    server.net.connections.check_budget(Budget::Bulky) == Err(Stall::Budget(Budget::Bulky))
}

fn await_stalls(server: &mut Server, count: u64) {
    server.run_until(|server| server.counters.stalls.get() >= count);
    assert_eq!(server.counters.stalls.get(), count);
}

#[test]
fn a_full_budget_stalls_a_connection_and_each_response_lets_one_more_request_in() {
    on_each_backend(TWO_JOBS, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["job a 1", "job b 1", "job c 1", "job d 1"]);
        server.expect_started(&["a", "b"]);
        server.send(&mut client, &["whoami"]);
        server.expect_nothing(&mut client);

        server.finish(&["b"]);
        server.expect_started(&["c"]);
        server.finish(&["a"]);
        server.expect_started(&["d"]);
        server.expect(&mut client, &["b", "a", "nobody 4"]);
        server.finish(&["c", "d"]);
        expect_whole_budget(server);
    });
}

#[test]
fn stalled_connections_take_turns_and_requests_of_other_kinds_go_on() {
    on_each_backend(TWO_JOBS, |server| {
        let [mut first, mut second, mut other] = [(); 3].map(|()| server.connect());
        server.send(&mut first, &["job a 1", "job b 1", "job c 1", "job e 1"]);
        server.expect_started(&["a", "b"]);
        server.send(&mut second, &["job d 1"]);
        await_stalls(server, 2);
        server.send(&mut other, &["whoami", "login ann"]);
        server.expect(&mut other, &["nobody 0"]);
        server.expect_started(&["ann"]);

        for (finished, started) in [("a", "c"), ("b", "d"), ("c", "e")] {
            server.finish(&[finished]);
            // What has been freed is not for a newcomer.
            let admitted = server.net.connections.check_budget(Budget::Appends);
            assert_eq!(admitted, Err(Stall::Budget(Budget::Appends)));
            server.expect_started(&[started]);
        }
    });
}

#[test]
fn a_response_that_waits_for_its_turn_has_given_its_charge_back() {
    on_each_backend(TWO_JOBS, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1", "job c 1"]);
        server.expect_started(&["a", "b"]);
        server.finish(&["b"]);
        server.expect_started(&["c"]);
        server.finish(&["c", "a"]);
        server.expect(&mut client, &["a", "b", "c"]);
        expect_whole_budget(server);
    });
}

#[test]
fn a_closed_connections_requests_hold_their_charges_until_they_finish() {
    on_each_backend(TWO_JOBS, |server| {
        let (mut gone, mut waiting) = (server.connect(), server.connect());
        server.send(&mut gone, &["keep-order", "job a 1", "job b 2"]);
        server.expect_started(&["a", "b"]);
        server.disconnect(gone);
        server.send(&mut waiting, &["job c 1"]);
        await_stalls(server, 1);
        server.finish_part("b", 0, "b0");
        server.expect_started(&[]);

        server.finish_part("b", 1, "b1");
        server.expect_started(&["c"]);
        server.finish(&["a", "c"]);
        server.expect(&mut waiting, &["c"]);
        expect_whole_budget(server);
    });
}

#[test]
fn a_connection_that_is_closed_while_it_is_stalled_holds_up_no_other() {
    on_each_backend(TWO_JOBS, |server| {
        let (mut closing, mut waiting) = (server.connect(), server.connect());
        server.send(&mut closing, &["job a 1", "job b 1", "job never 1"]);
        server.expect_started(&["a", "b"]);
        server.send(&mut waiting, &["job c 1"]);
        await_stalls(server, 2);
        server.net.close(&mut server.toy, closing.id);
        server.expect_end(&mut closing);

        server.finish(&["a"]);
        server.expect_started(&["c"]);
        server.finish(&["b", "c"]);
        expect_whole_budget(server);
    });
}

#[test]
fn a_response_that_waits_for_its_turn_counts_as_output_until_it_is_sent() {
    on_each_backend(NO_OUTPUT, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1"]);
        server.expect_started(&["a", "b"]);
        assert!(!holds_output(server));
        server.finish(&["b"]);
        server.turn();
        assert!(holds_output(server));

        server.finish(&["a"]);
        server.expect(&mut client, &["a", "b"]);
        server.run_until(|server| server.net.connections.are_settled());
        assert!(!holds_output(server));
    });
}

#[test]
fn a_close_gives_back_the_output_that_is_being_sent_queued_or_waiting_for_its_turn() {
    on_each_backend(NO_OUTPUT, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1", "job c 1", "job d 1"]);
        server.expect_started(&["a", "b", "c", "d"]);
        server.finish_part("a", 0, &"x".repeat(16 << 20));
        server.turn();
        server.finish(&["b", "d"]);
        assert!(holds_output(server));

        server.disconnect(client);
        assert!(!holds_output(server));
        server.finish(&["c"]);
        assert!(!holds_output(server));
    });
}

#[test]
fn a_connection_is_not_served_while_a_megabyte_of_its_responses_waits_for_its_turn() {
    let long = "x".repeat(1 << 20);
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.send(&mut client, &["keep-order", "job a 1", "job b 1"]);
        server.expect_started(&["a", "b"]);
        server.finish_part("b", 0, &long);
        server.send(&mut client, &["job c 1"]);
        server.expect_nothing(&mut client);
        server.expect_started(&[]);

        server.finish(&["a"]);
        server.expect(&mut client, &["a", &long]);
        server.expect_started(&["c"]);
    });
}
