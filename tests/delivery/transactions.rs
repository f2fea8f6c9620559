//! Half messages, their ends, and check-backs.

use ringmq_client::StoredMessage;
use ringmq_records::name::UNANSWERED_TRANSACTIONS_TOPIC;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::CHECK_TRANSACTION_STATE;
use ringmq_remoting::code::response::*;

use crate::asks::*;
use crate::link::Link;
use crate::wire::{bodies, long_poll, noise, send};
use crate::*;

const EAGER: &str = "transactionTimeOut=50\ntransactionCheckInterval=50";

/// The request, its message, and which check it is.
fn next_check(producer: &mut Link) -> (Command, StoredMessage, u32) {
    let check = producer.next_request(CHECK_TRANSACTION_STATE);
    let message = StoredMessage::read_all(&check.body).unwrap().remove(0);
    let times = message.property("TRANSACTION_CHECK_TIMES").map_or(0, |n| n.parse().unwrap());
    (check, message, times)
}

fn answer_to(check: &Command, decision: i32) -> Command {
    end(check.required("commitLogOffset").unwrap(), check.get("msgId").unwrap(), decision)
}

#[test]
fn the_first_decision_wins_in_every_order() {
    with_each_thread_count("", |broker, wire| {
        let (mut committed, mut decided) = (Vec::new(), Vec::new());
        for n in 0..54 {
            let key = n.to_string();
            let token = token(&wire.ok(&half("t", 1, &key)));
            let decisions = [1, 3, 9].map(|digit| [0, COMMIT, ROLLBACK][n / digit % 3]);
            let ends = decisions.map(|decision| end(token, &key, decision));
            let answers = match n < 27 {
                true => ends.iter().map(|end| wire.call(end)).collect(),
                false => wire.pipeline(ends),
            };
            let first = decisions.iter().position(|&decision| decision != 0);
            for (turn, answer) in answers.iter().enumerate() {
                let counts = decisions[turn] == 0 || Some(turn) == first;
                assert_eq!(answer.head.code == SUCCESS, counts, "{decisions:?}: {answer:?}");
            }
            decided.extend(first.map(|_| end(token, &key, COMMIT)));
            committed.extend(first.filter(|&turn| decisions[turn] == COMMIT).map(|_| key));
        }
        crash(broker, wire);
        decided.iter().for_each(|end| wire.refused(SYSTEM_ERROR, "no open transaction", end));
        assert_eq!(texts(broker, "t", 1), committed);
        assert_eq!(broker.counter("transactionsOpen"), 2);
    });
}

#[test]
fn of_connections_that_race_to_decide_one_wins() {
    let (broker, mut wire) = start(3, "");
    let sent = all_ok(&mut wire, (0..500).map(|n| half("t", n % 4, &n.to_string())));
    let ends =
        |decision| (0..).zip(&sent).map(move |(n, s)| end(token(s), &format!("{n}"), decision));
    let answers = std::thread::scope(|scope| {
        let racers = [COMMIT, ROLLBACK, COMMIT].map(|decision| (connect(&broker), ends(decision)));
        let racers = racers.map(|(mut wire, ends)| scope.spawn(move || wire.pipeline(ends)));
        racers.map(|racer| racer.join().unwrap())
    });
    let delivered: Vec<_> = (0..4).flat_map(|id| texts(&broker, "t", id)).collect();
    for n in 0..500 {
        let won = answers.each_ref().map(|answers| usize::from(answers[n].head.code == SUCCESS));
        assert_eq!(won.iter().sum::<usize>(), 1);
        assert_eq!(delivered.iter().filter(|key| **key == n.to_string()).count(), 1 - won[1]);
    }
}

#[test]
fn an_end_needs_its_own_group_key_and_token() {
    with_each_thread_count("", |broker, wire| {
        let [mine, other] = ["mine", "other"].map(|key| token(&wire.ok(&half("t", 2, key))));
        let plain = token(&wire.ok(&keyed("t", 3, "mine")));
        let timed = token(&wire.ok(&timer("t", 2, "mine", now() + HOUR)));
        let commit = || end(mine, "mine", COMMIT);
        let tokens = [other, plain, timed, mine + 1, mine ^ 1 << 60, 0, i64::MAX as u64];
        let wrong = tokens.map(|token| end(token, "mine", COMMIT)).into_iter().chain([
            commit().with("producerGroup", "q"),
            commit().with("msgId", "other"),
            commit().with("msgId", ""),
            commit().with("commitLogOffset", -1),
        ]);
        wrong.for_each(|end| wire.refused(SYSTEM_ERROR, "no open transaction", &end));
        wire.expect(INVALID_PARAMETER, &end(mine, "mine", 4));
        wire.expect(SYSTEM_ERROR, &send_back("g", mine, 1));
        assert_eq!(wire.max_offset("t", 2), 0);

        let mut consumer = connect(broker);
        consumer.post(&long_poll("t", 2, 0));
        let mut commit = commit().with("msgId", "an offset id").with("transactionId", "mine");
        commit.head = commit.head.oneway();
        wire.post(&commit);
        assert_eq!(bodies(&consumer.read()), [b"mine"]);
    });
}

#[test]
fn a_half_that_cannot_be_served_is_refused() {
    let (mut broker, mut wire) = start(1, "");
    wire.refused(MESSAGE_ILLEGAL, "PGROUP", &send("t", 0, "body").and("TRAN_MSG", true));
    for delay in ["DELAY", "TIMER_DELAY_MS"] {
        wire.refused(MESSAGE_ILLEGAL, "delayed", &half("t", 0, "key").and(delay, 1));
    }
    let open = wire.ok(&half("t", 0, "open").and("CHECK_IMMUNITY_TIME_IN_SECONDS", i64::MAX));
    broker.set("rejectTransactionMessage=true");
    restart(&mut broker, &mut wire);
    wire.refused(NO_PERMISSION, "rejectTransactionMessage", &half("t", 0, "key"));
    wire.ok(&end(token(&open), "open", COMMIT));
    assert_eq!(texts(&broker, "t", 0), ["open"]);
}

#[test]
fn check_backs_are_paced_and_whole_and_cost_the_log_no_body() {
    with_each_thread_count(&format!("{EAGER}\ntransactionCheckMax=9999"), |broker, wire| {
        let (mut producer, body, before) = (Link::producer(broker, "a"), noise(1, 1 << 20), now());
        wire.ok(&half("t", 1, "immune").and("CHECK_IMMUNITY_TIME_IN_SECONDS", 3600));
        wire.ok(&half("t", 1, "key").with_body(&body[..]));
        let head = token(&wire.ok(&send("t", 1, "before")));
        for turn in 1..=6 {
            let (check, message, times) = next_check(&mut producer);
            assert!(now() >= before + 50 * i64::from(turn), "check {turn} came early");
            assert_eq!((check.get("msgId"), times), (Some("key"), turn));
            assert_eq!((&*message.topic, message.queue_id), ("t", 1));
            assert!(check.head.is_oneway() && message.stored_body == body);
        }
        let grown = token(&wire.ok(&send("t", 1, "after"))) - head;
        assert!(grown < body.len() as u64 / 10, "the log has grown by {grown} bytes");

        crash(broker, wire);
        let (check, _, times) = next_check(&mut Link::producer(broker, "a"));
        assert!(times > 6);
        wire.ok(&answer_to(&check, COMMIT));
        assert!(broker.read(&queue("t", 1))[2].stored_body == body);
    });
}

#[test]
fn check_backs_take_turns_among_the_producers() {
    let (broker, mut wire) = start(3, &format!("{EAGER}\ntransactionCheckMax=9999"));
    let producers = ["a", "b", "c"].map(|id| Link::producer(&broker, id));
    let sent = wire.ok(&half("t", 0, "key").and("A", "a".repeat(32_500)));
    for mut producer in producers {
        let (check, ..) = next_check(&mut producer);
        assert_eq!(check.required("commitLogOffset"), Ok(token(&sent)));
    }
}

#[test]
fn one_that_runs_out_of_checks_is_set_aside() {
    with_each_thread_count(&format!("{EAGER}\ntransactionCheckMax=2"), |broker, wire| {
        let mut producer = Link::producer(broker, "a");
        let sent = wire.ok(&half("t", 3, "key"));
        assert_eq!([(); 2].map(|()| next_check(&mut producer).2), [1, 2]);
        eventually("it is given up", || broker.counter("transactionsOpen") == 0);
        assert_eq!(broker.counter("transactionsGivenUp"), 1);
        producer.call(&view(0));
        assert!(producer.requests.is_empty());

        crash(broker, wire);
        wire.expect(SYSTEM_ERROR, &end(token(&sent), "key", COMMIT));
        let [aside] = &broker.read(&queue(UNANSWERED_TRANSACTIONS_TOPIC, 0))[..] else { panic!() };
        let properties = ["UNIQ_KEY", "REAL_TOPIC", "REAL_QID", "TRANSACTION_CHECK_TIMES"];
        assert_eq!(properties.map(|name| aside.property(name).unwrap()), ["key", "t", "3", "2"]);
        assert_eq!(wire.max_offset("t", 3), 0);
    });
}

#[test]
fn an_open_transaction_outlives_retention() {
    let settings = format!("{SMALL_SEGMENTS}\nfileReservedTime=300ms\ndeleteWhen=*");
    let (mut broker, mut wire) = start(1, &settings);
    let sent = wire.ok(&half("t", 0, "key").and("CHECK_IMMUNITY_TIME_IN_SECONDS", 3600));
    eventually("it has moved twice", || {
        wire.ok(&send("filler", 0, noise(0, 300_000)));
        broker.counter("heldMoved") >= 2
    });
    broker.set("fileReservedTime=");
    crash(&mut broker, &mut wire);
    wire.ok(&end(token(&sent), "key", COMMIT));
    assert_eq!(texts(&broker, "t", 0), ["key"]);
}

#[test]
fn the_commit_of_a_damaged_half_is_refused() {
    let (broker, mut wire) = start(1, SMALL_SEGMENTS);
    let sent = all_ok(&mut wire, ["the damaged one", "whole"].map(|key| half("t", 0, key)));
    damage(&broker, b"the damaged one");
    let ends =
        [end(token(&sent[0]), "the damaged one", COMMIT), end(token(&sent[1]), "whole", COMMIT)];
    let codes: Vec<_> = wire.pipeline(ends).iter().map(|answer| answer.head.code).collect();
    assert_eq!(codes, [SYSTEM_ERROR, SUCCESS]);
    assert_eq!(texts(&broker, "t", 0), ["whole"]);
}
