//! Messages that join their queue at a set time.

use std::time::Duration;

use ringmq_engine::ReadOutcome::Found;
use ringmq_engine::timers::{self, Timers};
use ringmq_engine::{ErrorKind, LogCommand, Op, Read, ReplyTo};
use ringmq_store::{Hold, PhysicalOffset, Position, TimerId};

use crate::broker::{Broker, FAR_QUEUE, Options, QUEUE, START, read_from, record};

fn submit(broker: &mut Broker, body: &str, due: i64) -> ReplyTo {
    broker.append(QUEUE, &record(QUEUE, body), |it| it.hold = Some(Hold::Timer { due }))
}

fn set_timer(broker: &mut Broker, body: &str, due: i64) -> TimerId {
    let append = submit(broker, body, due);
    let held_at = broker.answer(append).placed()[0].physical_offset;
    TimerId { due, origin: PhysicalOffset::unpack(held_at as i64).unwrap().position }
}

fn recall(broker: &mut Broker, timer: TimerId) -> Result<(), ErrorKind> {
    broker.command(QUEUE, |done| LogCommand::Recall { queue: QUEUE.id, timer, done })
}

#[test]
fn a_timer_is_delivered_when_it_is_due_and_wakes_a_waiting_read() {
    let mut broker = Broker::with_two_shards();
    let hold = Some(Hold::Timer { due: START + 3000 });
    broker.append(FAR_QUEUE, &record(FAR_QUEUE, "a"), |it| it.hold = hold);
    let wait_until = Some(broker.in_millis(10_000));
    let read = broker.submit(FAR_QUEUE, Op::Read(Read { wait_until, ..read_from(0) }));
    broker.advance(2999);
    assert!(broker.is_waiting(read));
    broker.advance(1);
    let answer = broker.answer(read);
    assert_eq!(answer.read(), (Found, 1));
    assert_eq!(answer.bodies(), ["a"]);
}

#[test]
fn timers_are_delivered_by_time_and_then_as_they_were_sent() {
    let mut broker = Broker::new();
    for (body, delay) in [("late", 200), ("early", 100), ("late too", 200)] {
        set_timer(&mut broker, body, START + delay);
    }
    broker.send(QUEUE, &["plain"]);
    broker.advance(200);
    assert_eq!(broker.contents(QUEUE), ["plain", "early", "late", "late too"]);
}

#[test]
fn a_timer_whose_time_has_come_joins_its_queue_at_once() {
    let mut broker = Broker::new();
    set_timer(&mut broker, "later", START + 1);
    let append = submit(&mut broker, "now", START);
    assert_eq!(broker.answer(append).appended(), 0);
}

#[test]
fn a_timer_whose_time_has_come_does_not_overtake_an_earlier_one() {
    let mut broker = Broker::new();
    broker.is_disk_stalled = true;
    submit(&mut broker, "first", START + 100);
    broker.advance(300);
    let append = submit(&mut broker, "second", START + 200);
    broker.is_disk_stalled = false;
    assert_eq!(broker.answer(append).placed().len(), 1);
    assert_eq!(broker.contents(QUEUE), ["first", "second"]);
}

#[test]
fn a_timer_can_be_recalled_until_it_is_due() {
    let mut broker = Broker::new();
    let [recalled, kept] = ["recalled", "kept"].map(|it| set_timer(&mut broker, it, START + 1000));
    broker.advance(999);
    assert_eq!(recall(&mut broker, recalled), Ok(()));
    broker.advance(1);
    assert_eq!(recall(&mut broker, kept), Err(ErrorKind::NotRecallable));
    assert_eq!(broker.contents(QUEUE), ["kept"]);
}

#[test]
fn across_a_power_cut_each_timer_is_delivered_once() {
    let mut broker = Broker::new();
    set_timer(&mut broker, "before", START + 100);
    set_timer(&mut broker, "after", START + 200);
    broker.advance(100);
    broker.cut_power_and_restart();
    assert_eq!(broker.contents(QUEUE), ["before"]);
    broker.advance(100);
    assert_eq!(broker.contents(QUEUE), ["before", "after"]);
}

#[test]
fn a_delay_is_rounded_up_and_cannot_overflow() {
    assert_eq!(timers::after(START, 1000), START + 1001);
    assert_eq!(timers::after(START, i64::MAX), i64::MAX);
}

#[test]
fn a_timer_or_a_recall_beyond_the_longest_delay_is_refused() {
    let mut settings = Options::default().settings;
    settings.timer_max_delay = Duration::from_secs(60);
    let timers = Timers::new(&settings);
    let check = |due| {
        let recall = timers.check_recall(TimerId { due, origin: Position(0) }, START);
        [timers.check_due(due, START), recall].map(|it| it.err().map(|error| error.kind))
    };
    assert_eq!(check(0), [None, None]);
    assert_eq!(check(timers::after(START, 60_000)), [None, None]);
    let refusals = [Some(ErrorKind::InvalidMessage), Some(ErrorKind::NotRecallable)];
    assert_eq!(check(timers::after(START, 60_001)), refusals);
}
