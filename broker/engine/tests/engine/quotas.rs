//! Holding senders, consumers and connections to their quotas.

use std::time::{Duration, Instant};

use ringmq_cluster::quota::EntityKind::{self, Group, Tenant, Topic};
use ringmq_cluster::quota::Measure::{
    self, Backlog, BytesIn, Connections, MessagesIn, MessagesOut,
};
use ringmq_cluster::quota::{Amounts, QuotaEntity};
use ringmq_engine::quota::{ClientQuota, FetchQuota, Quotas, Readers, Turn};
use ringmq_engine::{Error, ErrorKind, Op, Read, ReplyTo};

use crate::broker::{Broker, QUEUE, read_from, record, start_instant};

type Limit = (EntityKind, &'static str, Measure, u64);

fn entity((kind, name, ..): Limit) -> QuotaEntity {
    QuotaEntity { kind, name: name.into() }
}

fn renewed(quotas: &Quotas, limits: &[Limit]) -> Quotas {
    let rows = Vec::from_iter(limits.iter().map(|it| (entity(*it), Amounts::from([(it.2, it.3)]))));
    quotas.renewed(rows.iter().map(|(entity, amounts)| (entity, amounts)))
}

fn quotas(limits: &[Limit]) -> Quotas {
    renewed(&Quotas::default(), limits)
}

fn refusal<T>(limit: Limit) -> Result<T, Error> {
    Err(Error::quota_exceeded(&entity(limit), limit.2, limit.3))
}

/// One connection that sends messages of 1000 bytes to the topic `orders`, unless told otherwise.
struct Sender {
    quotas: Quotas,
    client: ClientQuota,
    topic: &'static str,
    tenant: Option<&'static str>,
    now: Instant,
}

impl Sender {
    fn new(limits: &[Limit]) -> Self {
        let (quotas, client) = (quotas(limits), ClientQuota::default());
        Self { quotas, client, topic: "orders", tenant: None, now: start_instant() }
    }

    /// Asks about the same request as before.
    fn retry(&mut self, may_wait: bool) -> Result<Option<Turn>, Error> {
        let (payers, clock) = ((self.topic, self.tenant), (self.now, may_wait));
        self.client.admit_send(&self.quotas, payers, || [1, 1000], clock)?;
        Ok(self.client.take_turn())
    }

    fn turn(&mut self) -> Result<Option<Turn>, Error> {
        self.client.end_request();
        self.retry(true)
    }

    /// How many milliseconds a new send waits before it asks again.
    fn send(&mut self) -> Result<u128, Error> {
        let until = self.turn()?.map_or(Ok(None), |turn| turn.poll(self.now))?;
        Ok(until.map_or(0, |until| (until - self.now).as_millis()))
    }
}

#[test]
fn sends_over_a_rate_take_turns_until_the_next_is_half_a_second_away() {
    for limit in [(Topic, "orders", MessagesIn, 10), (Topic, "orders", BytesIn, 10_000)] {
        let mut sender = Sender::new(&[limit]);
        assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(0)]);
        for millis in [100, 200, 300, 400, 500] {
            assert_eq!(sender.send(), Ok(millis));
        }
        assert_eq!(sender.send(), refusal(limit));
        let usage = sender.quotas.get(Topic, "orders").unwrap().usage(sender.now);
        assert_eq!((usage.slowed, usage.refused), (5, 1));

        // The refused send has cost nothing.
        sender.now += Duration::from_millis(600);
        assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(100)]);
    }
}

#[test]
fn a_send_that_is_served_again_is_not_charged_again() {
    let mut sender = Sender::new(&[(Topic, "orders", MessagesIn, 5)]);
    assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(100)]);
    assert!(sender.retry(true).is_ok());
    assert_eq!(sender.send(), Ok(300));
}

#[test]
fn a_send_that_has_no_memory_to_wait_in_is_refused_for_nothing() {
    let limit = (Topic, "orders", MessagesIn, 5);
    let mut sender = Sender::new(&[limit]);
    assert_eq!(sender.send(), Ok(0));
    sender.client.end_request();
    assert_eq!(sender.retry(false).map(drop), refusal(limit));
    assert_eq!(sender.send(), Ok(100));
}

#[test]
fn an_append_waits_for_its_turn_and_holds_up_only_its_clients_later_ones_to_that_queue() {
    let (mut broker, mut sender) =
        (Broker::new(), Sender::new(&[(Topic, "orders", MessagesIn, 5)]));
    sender.now = broker.now.instant;
    assert_eq!(sender.send(), Ok(0));
    let first = broker.append_later(QUEUE, record(QUEUE, "b"), sender.turn().unwrap());
    let second = broker.append_later(QUEUE, record(QUEUE, "c"), None);
    broker.send(QUEUE, &["a"]);
    broker.advance(99);
    assert!(broker.is_waiting(first) && broker.is_waiting(second));
    broker.advance(1);
    assert!(!broker.is_waiting(first) && !broker.is_waiting(second));
    assert_eq!(broker.contents(QUEUE).concat(), "abc");
}

#[test]
fn a_topics_tenant_pays_and_the_users_tenant_only_for_a_topic_that_has_none() {
    let mut sender =
        Sender::new(&[(Tenant, "red", MessagesIn, 5), (Tenant, "blue", MessagesIn, 4)]);
    assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(0)]);
    (sender.topic, sender.tenant) = ("red%orders", Some("blue"));
    assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(100)]);
    sender.topic = "orders";
    assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(150)]);
}

#[test]
fn a_renewal_keeps_the_debt_of_a_rate_unless_its_limit_changes() {
    let limit = (Topic, "orders", MessagesIn, 5);
    let mut sender = Sender::new(&[limit]);
    assert_eq!(sender.send(), Ok(0));
    sender.quotas = renewed(&sender.quotas, &[limit, (Topic, "other", MessagesIn, 1)]);
    assert_eq!(sender.send(), Ok(100));
    sender.quotas = renewed(&sender.quotas, &[(Topic, "orders", MessagesIn, 4)]);
    assert_eq!([sender.send(), sender.send()], [Ok(0), Ok(150)]);
}

#[test]
fn a_readers_full_backlog_holds_sends_back_and_then_refuses_them_until_it_shrinks() {
    let limit = (Group, "billing", Backlog, 2);
    let mut sender = Sender::new(&[limit]);
    let reader = sender.quotas.get(Group, "billing").unwrap().clone();
    let readers = Readers::from_iter([("orders".into(), vec![reader.clone()])]);
    sender.quotas = sender.quotas.with_readers(readers);
    assert_eq!([sender.send(), sender.send(), sender.send()], [Ok(0), Ok(0), Ok(100)]);
    let turn = sender.turn().unwrap().unwrap();
    sender.now += Duration::from_millis(500);
    assert_eq!(turn.poll(sender.now), refusal(limit));
    assert_eq!(sender.send(), refusal(limit));

    // One of the two was let in while the backlog was being measured.
    reader.correct_backlog(1, 0);
    assert_eq!([sender.send(), sender.send()], [Ok(0), refusal(limit)]);
}

#[test]
fn a_connection_counts_once_towards_a_quota_and_until_it_is_dropped() {
    let limit = (Group, "billing", Connections, 1);
    let quotas = quotas(&[limit]);
    let admit = |client: &mut ClientQuota| client.admit_consumer(&quotas, "orders", "billing");
    let (mut first, mut second) = Default::default();
    assert_eq!([admit(&mut first), admit(&mut first)], [Ok(()), Ok(())]);
    assert_eq!(admit(&mut second), refusal(limit));
    drop(first);
    assert_eq!(admit(&mut second), Ok(()));
}

/// The group has just been given five messages, and asks for them again.
fn read_in_debt(messages_a_second: u64) -> (Broker, Quotas, ReplyTo) {
    let (mut broker, quotas) =
        (Broker::new(), quotas(&[(Group, "billing", MessagesOut, messages_a_second)]));
    broker.send(QUEUE, &["a", "b", "c", "d", "e"]);
    let [first, second] = [(); 2].map(|()| {
        let quota = FetchQuota::new(&quotas, ("orders", "billing"), broker.now.instant, None);
        broker.submit(QUEUE, Op::Read(Read { quota, ..read_from(0) }))
    });
    assert_eq!(broker.answer(first).bodies().concat(), "abcde");
    (broker, quotas, second)
}

#[test]
fn a_read_waits_until_earlier_deliveries_are_paid_for() {
    let (mut broker, _, read) = read_in_debt(10);
    broker.advance(399);
    assert!(broker.is_waiting(read));
    // It wakes up to 20 ms late, at random.
    broker.advance(21);
    assert_eq!(broker.answer(read).bodies().concat(), "abcde");
}

#[test]
fn a_read_that_a_quota_has_held_for_a_second_is_refused() {
    let (mut broker, _, read) = read_in_debt(1);
    broker.advance(999);
    assert!(broker.is_waiting(read));
    broker.advance(1);
    assert_eq!(broker.answer(read).error(), ErrorKind::QuotaExceeded);
}

#[test]
fn a_held_read_goes_on_soon_after_its_quota_is_removed() {
    let (mut broker, quotas, read) = read_in_debt(1);
    assert!(broker.is_waiting(read));
    renewed(&quotas, &[]);
    broker.advance(220);
    assert_eq!(broker.answer(read).bodies().concat(), "abcde");
}
