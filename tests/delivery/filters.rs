//! SQL92 on the broker, for pulls and for pops.

use ringmq_remoting::Command;
use ringmq_remoting::code::response::*;

use crate::asks::{WithProperty, all_ok, stored_offset};
use crate::popping::{long_pop, pop, take, texts_of, waiter, woken};
use crate::wire::{Wire, bodies, long_poll, noise, pull, send, send_batch};
use crate::*;

fn pulling(pull: Command, sql: &str) -> Command {
    pull.with("expressionType", "SQL92").with("subscription", sql)
}

fn popping(pop: Command, sql: &str) -> Command {
    pop.with("expType", "SQL92").with("exp", sql)
}

/// The bodies that match in queue 1, and how many pulls found none.
fn scan(wire: &mut Wire, sql: &str) -> (Vec<Vec<u8>>, usize) {
    let (mut offset, mut found, mut misses) = (0, Vec::new(), 0);
    loop {
        let answer = wire.call(&pulling(pull("t", 1, offset), sql));
        match answer.head.code {
            PULL_NOT_FOUND => return (found, misses),
            PULL_RETRY_IMMEDIATELY => misses += 1,
            _ => found.extend(bodies(&answer).into_iter().map(<[u8]>::to_vec)),
        }
        let next = answer.required("nextBeginOffset").unwrap();
        assert!((offset + 1..=offset + 800).contains(&next), "from {offset} to {next}");
        offset = next;
    }
}

#[test]
fn a_filter_that_matches_little_advances_in_bounded_steps() {
    with_each_thread_count("", |broker, wire| {
        for body in ["first", "second"] {
            all_ok(wire, (0..100).map(|_| send_batch("t", 1, 100, b"other").and("n", 1)));
            wire.ok(&send("t", 1, body).and("n", 7));
        }
        let (found, misses) = scan(wire, "n BETWEEN 5 AND 9");
        assert_eq!(found, [&b"first"[..], b"second"]);
        assert!(misses >= 20);

        let pop = popping(long_pop("t").with("maxMsgNums", 1), "n = 7");
        let popped = [take(wire, &pop), take(wire, &pop)].concat();
        assert_eq!(texts_of(&popped), ["first", "second"]);
        all_ok(wire, popped.iter().map(|popped| popped.ack()));
        assert_eq!(stored_offset(wire, "t", 1), Some(20_002));
        assert_eq!(broker.counter("msgGetTotalTodayNow"), 4);
    });
}

#[test]
fn a_filter_reads_cold_and_large_messages() {
    let (mut broker, mut wire) = start(3, "");
    let body = |n: u64| noise(n, [100, 5000, 300_000][n as usize % 3]);
    let padding = |n: u64| "a".repeat(1 + n as usize % 4 * 10_000);
    all_ok(&mut wire, (0..240).map(|n| send("t", 1, body(n)).and("A", padding(n)).and("n", n)));
    let (sql, expected) = ("n = 119 OR n > 237", [119, 238, 239].map(body));
    restart(&mut broker, &mut wire);
    ringmq_harness::evict(&broker.store());
    assert!(scan(&mut wire, sql).0 == expected);
    if broker.counter("coldReads") == 0 {
        return ringmq_harness::skip("this file system keeps its files in memory");
    }

    restart(&mut broker, &mut wire);
    ringmq_harness::evict(&broker.store());
    let pop = popping(long_pop("t").with("maxMsgNums", 1), sql);
    let first = expected.each_ref().map(|_| take(&mut wire, &pop).remove(0));
    all_ok(&mut wire, first.iter().map(|popped| popped.hide_for(0)));
    restart(&mut broker, &mut wire);
    ringmq_harness::evict(&broker.store());
    let again = expected.each_ref().map(|_| take(&mut wire, &pop).remove(0));
    assert!(
        [first, again].map(|all| all.map(|p| p.message.stored_body))
            == [expected.clone(), expected]
    );
}

#[test]
fn those_who_wait_are_woken_only_by_a_match() {
    with_each_thread_count("", |broker, wire| {
        let by_sql = waiter(broker, &popping(long_pop("t"), "TAGS = 'b' AND n > 1"));
        let by_tag = long_pop("t").with("consumerGroup", "tags").with("exp", "b || c");
        let (by_tag, mut puller) = (waiter(broker, &by_tag), connect(broker));
        puller.post(&pulling(long_poll("t", 2, 0), "n > 1"));
        puller.max_offset("t", 2);
        all_ok(wire, (0..4).map(|id| send("t", id, "other").and("TAGS", "a").and("n", "x")));
        wire.ok(&send("t", 2, "match").and("TAGS", "b").and("n", 2));
        assert_eq!(texts_of(&woken(by_sql)), ["match"]);
        assert_eq!(texts_of(&woken(by_tag)), ["match"]);
        assert_eq!(bodies(&puller.read()), [b"match"]);
    });
}

#[test]
fn a_bad_huge_or_nested_expression_is_refused() {
    let (mut broker, mut wire) = start(1, "");
    wire.ok(&send("t", 1, "body").and("a", 1));
    for (sql, words) in [
        ("a =".into(), "ends too soon"),
        ("a LIKE 'x'".into(), "no LIKE"),
        ("a = '\u{1b}".into(), "never ends"),
        (format!("a = '{}'", "x".repeat(1 << 20)), "longer than"),
        (["a=1"; 3000].join(" OR "), "terms"),
        ("(".repeat(30_000), "nested"),
        ("NOT ".repeat(8000) + "a", "nested"),
    ] {
        wire.refused(SUBSCRIPTION_PARSE_FAILED, words, &pulling(pull("t", 1, 0), &sql));
        wire.refused(SUBSCRIPTION_PARSE_FAILED, words, &popping(pop("t"), &sql));
    }
    wire.expect(SYSTEM_ERROR, &popping(pop("t"), "a = 1").with("expType", "XPATH"));
    assert_eq!(scan(&mut wire, &(["a=2"; 2000].join(" OR ") + " OR a=1")).0, [b"body"]);

    broker.set("enablePropertyFilter=false");
    restart(&mut broker, &mut wire);
    wire.refused(SYSTEM_ERROR, "enablePropertyFilter", &pulling(pull("t", 1, 0), "a = 1"));
    wire.refused(SYSTEM_ERROR, "enablePropertyFilter", &popping(pop("t"), "a = 1"));
}
