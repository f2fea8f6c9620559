//! Every feature at once, while the broker is killed at random moments.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ringmq_remoting::Command;
use ringmq_remoting::code::response::*;

use crate::asks::*;
use crate::history::{Fate, History};
use crate::link::Link;
use crate::popping::{Popped, pop};
use crate::*;

const LONGEST_DELAY: i64 = 800;
const SETTINGS: &str = "messageDelayLevel=20ms 400ms\ntransactionCheckMax=1000000";

/// One client's step. `None` if the connection broke.
type Step = fn(&Run, &mut Link) -> Option<()>;

#[derive(Default)]
struct Run {
    history: Mutex<History>,
    serial: AtomicU64,
    is_over: AtomicBool,
    /// Transactions that wait for their decision, or for its answer.
    halves: Mutex<Vec<(String, u64, i32)>>,
    /// Sends to the topic with a window, for others to repeat.
    repeatable: Mutex<Vec<(String, Command)>>,
}

fn succeed(link: &mut Link, request: &Command) -> Option<Command> {
    link.call(request).inspect(|answer| assert_eq!(answer.head.code, SUCCESS, "{answer:?}"))
}

fn any_queue() -> i32 {
    fastrand::i32(0..4)
}

impl Run {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn new_key(&self, kind: &str, fate: Fate) -> String {
        let key = format!("{kind}-{}", self.serial.fetch_add(1, Relaxed));
        self.settle(&key, fate);
        key
    }

    fn settle(&self, key: &str, fate: Fate) {
        self.history().fates.insert(key.into(), fate);
    }

    fn set_timer(&self, link: &mut Link) -> Option<()> {
        let key = self.new_key("timer", Fate::AtMostOnce);
        let due = now() + fastrand::i64(1..LONGEST_DELAY);
        self.history().dues.insert(key.clone(), due);
        let sent = succeed(link, &timer("t", any_queue(), &key, due))?;
        let recalls = fastrand::u8(..4) == 0 && sent.get("recallHandle").is_some();
        let is_recalled = recalls && link.call(&recall("t", &sent))?.head.code == SUCCESS;
        self.settle(&key, if is_recalled { Fate::Never } else { Fate::Once });
        Some(())
    }

    fn transact(&self, link: &mut Link) -> Option<()> {
        let key = self.new_key("half", Fate::Never);
        let token = token(&succeed(link, &half("t", any_queue(), &key))?);
        let mut halves = self.halves.lock().unwrap();
        halves.push((key, token, if fastrand::bool() { COMMIT } else { ROLLBACK }));
        while halves.len() > 20 {
            self.decide(link, &mut halves)?;
        }
        Some(())
    }

    /// Whether or not its first end was answered, a transaction has one outcome once it is refused.
    fn decide(&self, link: &mut Link, halves: &mut Vec<(String, u64, i32)>) -> Option<()> {
        let chosen = fastrand::usize(..halves.len());
        let (key, token, decision) = halves[chosen].clone();
        link.call(&end(token, &key, decision))?;
        halves.swap_remove(chosen);
        self.settle(&key, if decision == COMMIT { Fate::Once } else { Fate::Never });
        let second =
            link.call(&end(token, &key, if fastrand::bool() { COMMIT } else { ROLLBACK }))?;
        assert_eq!(second.head.code, SYSTEM_ERROR, "{key} was decided twice");
        Some(())
    }

    fn send_back(&self, link: &mut Link) -> Option<()> {
        let key = self.new_key("retried", Fate::AtMostOnce);
        let token = token(&succeed(link, &keyed("t", any_queue(), &key))?);
        self.settle(&key, Fate::Once);
        self.history().send_backs.insert(key.clone(), (0, 1));
        succeed(link, &send_back("retrying", token, fastrand::i32(-1..3)))?;
        self.history().send_backs.insert(key, (1, 1));
        Some(())
    }

    fn repeat(&self, link: &mut Link) -> Option<()> {
        let mut repeatable = self.repeatable.lock().unwrap();
        if repeatable.is_empty() || fastrand::bool() {
            let key = self.new_key("unique", Fate::AtMostOnce);
            let delay = fastrand::i64(-LONGEST_DELAY..LONGEST_DELAY);
            repeatable.push((key.clone(), keyed("d", 0, &key).and("TIMER_DELAY_MS", delay)));
        }
        let reach = [1, 3, 100, usize::MAX][fastrand::usize(..4)].min(repeatable.len());
        let (key, send) = repeatable[repeatable.len() - 1 - fastrand::usize(..reach)].clone();
        drop(repeatable);
        let answer = succeed(link, &send.with("queueId", any_queue()))?;
        self.settle(&key, Fate::Once);
        let (id, mut history) = (answer.get("msgId").unwrap(), self.history());
        assert_eq!(history.first_answers.entry(key.clone()).or_insert(id.into()), id, "{key}");
        Some(())
    }

    fn consume(&self, link: &mut Link) -> Option<()> {
        self.pop_some(link).map(drop)
    }

    fn pop_some(&self, link: &mut Link) -> Option<usize> {
        let invisible = fastrand::i64(20..400);
        let pop = pop("t").with("invisibleTime", invisible).with("pollTime", 50);
        let popped = Popped::all_in(&link.call(&pop.with("maxMsgNums", fastrand::u8(1..=32)))?);
        for popped in &popped {
            self.history()
                .pops
                .entry(popped.text())
                .or_default()
                .push((popped.pop_time, invisible));
        }
        for popped in popped.iter().filter(|_| self.is_over.load(Relaxed) || fastrand::u8(..5) > 0)
        {
            self.history().acks.insert(popped.text());
            succeed(link, &popped.ack())?;
            self.history().confirmed_acks.entry(popped.text()).or_insert(now());
        }
        Some(popped.len())
    }

    fn keep_on(&self, address: &str, step: Step) {
        let mut link = None;
        while !self.is_over.load(Relaxed) {
            link = link.or_else(|| Link::to(address));
            link.take_if(|link| step(self, link).is_none());
            std::thread::sleep(Duration::from_millis(if link.is_some() { 1 } else { 10 }));
        }
    }
}

/// Ends the clients even if the killer panics.
struct Ending<'a>(&'a Run);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

fn survive(flush: &str, kills: usize) {
    let (mut broker, mut wire) =
        start(3, &format!("{SMALL_SEGMENTS}\n{SETTINGS}\nflushDiskType={flush}"));
    wire.ok(&set_topic("d", 4, "+dedup.window=86400"));
    broker.set("transactionTimeOut=100\ntransactionCheckInterval=300");
    let (run, address) = (&Run::default(), &broker.address());
    let steps: [Step; 8] = [
        Run::set_timer,
        Run::transact,
        Run::send_back,
        Run::repeat,
        Run::repeat,
        Run::consume,
        Run::consume,
        Run::consume,
    ];
    std::thread::scope(|scope| {
        let _ending = Ending(run);
        steps.into_iter().for_each(|step| _ = scope.spawn(move || run.keep_on(address, step)));
        for _ in 0..kills {
            let serial = run.serial.load(Relaxed);
            eventually("the clients are at work", || run.serial.load(Relaxed) > serial + 100);
            std::thread::sleep(Duration::from_millis(fastrand::u64(..500)));
            broker.kill();
            broker.set(&cores(fastrand::usize(1..=3))).boot();
        }
    });

    let (mut link, mut wire) = (Link::to(address).unwrap(), connect(&broker));
    let mut halves = run.halves.lock().unwrap();
    while !halves.is_empty() {
        run.decide(&mut link, &mut halves).unwrap();
    }
    // Each of the three logs has delivered every other timer by the time it delivers its last.
    broker.create_topic("last", 3);
    all_ok(&mut wire, (0..3).map(|id| timer("last", id, "last", now() + LONGEST_DELAY + 2)));
    (0..3).for_each(|id| _ = await_messages(&broker, "last", id, 1));
    eventually("all is acknowledged", || {
        while run.pop_some(&mut link).unwrap() > 0 {}
        (0..4).all(|id| stored_offset(&mut wire, "t", id) == Some(wire.max_offset("t", id)))
    });

    let all_of = |topic| [0, 1, 2, 3].map(|id| broker.read(&queue(topic, id))).concat();
    let retries = ["%RETRY%retrying", "%DLQ%retrying"].map(|topic| broker.read(&queue(topic, 0)));
    let (popped, mut history) = (all_of("t"), run.history());
    history.check_pops(&popped);
    history.check_retries(&retries.concat());
    history.check_messages(&[popped, all_of("d")].concat());
    println!("{flush}: {} keys over {kills} kills", history.fates.len());
    broker.stop();
    ringmq_harness::run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
}

#[test]
fn every_promise_holds_across_kills() {
    survive("ASYNC_FLUSH", 4);
    survive("SYNC_FLUSH", 4);
}

#[test]
#[ignore = "takes minutes"]
fn every_promise_holds_across_a_hundred_kills() {
    survive("ASYNC_FLUSH", 50);
    survive("SYNC_FLUSH", 50);
}
