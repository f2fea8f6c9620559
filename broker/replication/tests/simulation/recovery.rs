//! Once the faults stop: the group must come together, and have all that it has promised.

use std::time::Duration;

use ringmq_store::{GroupId, LogId, QueueOffset};

use crate::clients::{LONGEST_DELAY_MILLIS, QUEUES, ROW_PREFIX};
use crate::driver::Driver;
use crate::env::{Env, LOGS, millis};
use crate::process::Process;
use crate::running::{Order, leading};
use crate::tails::segments;
use crate::world::World;

/// For each step of a recovery. What was sent before the calm may arrive for some seconds yet.
const TIMEOUT: Duration = Duration::from_secs(40);
const FAILOVER: Duration = Duration::from_secs(4);
const LATE_ARRIVALS: Duration = Duration::from_secs(5);

impl World {
    pub fn recover(&mut self) {
        self.end_faults();
        self.pass(LATE_ARRIVALS);
        self.restart_the_failed();
        self.seize_if_stranded();
        self.demote_if_stranded();
        self.wait_for("every replica follows one master", Self::is_united);
        self.check_failover();
        self.request_odds = None;
        self.wait_for("the replicas are level", Self::is_level);
        self.env().histories.iter_mut().for_each(|history| history.end_excuses());
        self.check_that_it_works();
        self.wait_for("the replicas have the same files", |it| it.is_level() && it.are_identical());
        for broker in self.brokers() {
            broker.host().with(check_promises);
        }
        (0..self.slots.len()).for_each(|host| self.order(host, Order::Stop));
        for host in 0..self.slots.len() {
            self.wait_for("a broker stops", |world| {
                let never = world.env().now + 100 * TIMEOUT;
                let stopped = world.slots.iter_mut().filter(|slot| slot.running.is_none());
                stopped.for_each(|slot| slot.idle_until = never);
                world.slots[host].running.is_none()
            });
        }
    }

    fn end_faults(&mut self) {
        let mut env = self.env();
        let now = env.now;
        env.note(0, "the faults end");
        (env.is_calm, env.controller.is_erratic, env.controller.down_until) = (true, false, now);
        env.network.heal();
        for host in &mut env.hosts {
            (host.slow_until, host.ailing_until, host.disk.machine().fuse) = (now, now, None);
        }
        drop(env);
        self.slots.iter_mut().for_each(|slot| slot.idle_until = now);
    }

    fn restart_the_failed(&mut self) {
        for host in 0..self.slots.len() {
            if self.broker(host).is_some_and(|broker| broker.host().process.borrow().has_failed()) {
                self.env().count(host, "log failed");
                self.crash(host, false);
            }
        }
        self.wait_for("every broker runs", |world| world.brokers().count() == world.slots.len());
        self.pass(LATE_ARRIVALS / 2);
    }

    /// With replicas to spare, another answers sends soon after the master has frozen.
    fn check_failover(&mut self) {
        let (old, env) = (self.master().unwrap(), self.env());
        let (deadline, has_spare) = (env.now + FAILOVER, env.setup.hosts > env.setup.least);
        let is_due = env.is_controlled() && has_spare;
        drop(env);
        if is_due {
            self.slots[old].idle_until = deadline;
            self.wait_for("another takes sends", |world| {
                let master =
                    world.master().filter(|&host| host != old).and_then(|it| world.broker(it));
                let is_unfenced = |it: &Process| it.drivers[LOGS - 1].log.fence().is_none();
                master.is_some_and(|it| {
                    it.admission().is_open() && is_unfenced(&it.host().process.borrow())
                })
            });
            assert!(self.env().now < deadline, "a failover takes too long in virtual time");
            self.wait_for("the old master follows", Self::is_united);
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.env().now + time;
        while self.env().now < end {
            self.step();
        }
    }

    fn wait_for(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let end = self.env().now + TIMEOUT;
        while !holds(self) {
            assert!(self.env().now < end, "stuck: it never comes about that {what}");
            self.step();
        }
    }

    /// With a replica of the in-sync set gone for good and none whole, it takes an operator.
    fn seize_if_stranded(&mut self) {
        let Some(group) = self.env().controller.group().cloned() else {
            return;
        };
        let metadata = self.brokers().map(|it| it.metadata().clone());
        let metadata: Vec<_> = metadata.collect();
        let members: Vec<_> = metadata.iter().filter(|it| group.in_sync.contains(&it.id)).collect();
        if members.len() == group.in_sync.len() || members.iter().any(|it| it.is_whole) {
            return;
        }
        self.declare_holdings();
        let merit = |&host: &usize| {
            let has_store =
                self.broker(host).unwrap().session().is_some_and(|it| it.store_id.is_some());
            (has_store, !metadata[host].is_seeding, metadata[host].epoch)
        };
        let host = (0..metadata.len()).max_by_key(merit).unwrap();
        self.env().overrule(host, group.epoch);
        self.order(host, Order::Seize);
        self.wait_for("the operator is obeyed", |world| {
            let now = world.env().controller.group().cloned().unwrap();
            now.epoch > group.epoch && now.in_sync == [metadata[host].id].into()
        });
    }

    /// Fixed roles: a former master never finds the promoted replica if that has not copied from
    /// it, or if it first asks another slave that knows of the promotion. That takes an operator.
    fn demote_if_stranded(&mut self) {
        let master = self.env().appointed.0;
        let successor = self.broker(master).unwrap().metadata().id;
        for host in (0..self.slots.len()).filter(|&host| host != master) {
            let (broker, configured) =
                (self.broker(host).unwrap(), self.env().hosts[host].config.broker_id);
            let (metadata, problem) = (broker.metadata(), broker.report().borrow().problem.clone());
            let is_stranded = metadata.slaves.iter().all(|slave| slave.id != successor)
                || problem.is_some_and(|it| it.contains("it knows of a slave's promotion"));
            if is_stranded && metadata.broker_id(configured) == 0 && !self.env().is_controlled() {
                self.env().count(host, "former master demoted by hand");
                self.env().hosts[host].config.broker_id += 100;
                self.crash(host, false);
            }
        }
    }

    fn is_united(&mut self) -> bool {
        let Some(master) = self.master().and_then(|host| self.broker(host)) else {
            return false;
        };
        let is_whole = self.brokers().all(|broker| broker.metadata().is_whole);
        let has_order =
            self.slots.iter().flat_map(|slot| &slot.running).any(|it| it.order.is_some());
        let is_serving = master.admission().is_open() && !has_order;
        master.host().with(|process, env| {
            let is_ready = |Driver { log, links, .. }: &Driver| {
                let feeds = links.progress(log).feeds;
                let current = feeds.values().filter(|feed| feed.is_current).count();
                log.fence().is_none() && current == env.hosts.len() - 1
            };
            let is_agreed = env.controller.group().is_none_or(|group| {
                group.in_sync.len() == env.hosts.len() && Some(group.epoch) == leading(&master)
            });
            is_whole && is_agreed && is_serving && process.drivers.iter().all(is_ready)
        })
    }

    fn is_level(&mut self) -> bool {
        let ends = self.brokers().map(|broker| {
            let end = |it: &Driver| {
                let is_at_rest = it.is_idle() && it.log.confirmed() == it.log.end();
                is_at_rest.then(|| it.log.epoch_history())
            };
            broker.host().process.borrow().drivers.iter().map(end).collect::<Option<Vec<_>>>()
        });
        let ends: Vec<_> = ends.collect();
        ends.iter().all(|end| end.is_some() && *end == ends[0]) && self.is_united()
    }

    fn are_identical(&self) -> bool {
        let env = self.env();
        (0..LOGS as u16).map(LogId).all(|log| {
            let first = segments(&env.hosts[0].disk, log);
            env.hosts[1..].iter().all(|host| segments(&host.disk, log) == first)
        })
    }

    /// It takes sends, delivers what it holds, and learns of an offset committed to a slave.
    /// None of that needs the controller.
    fn check_that_it_works(&mut self) {
        let never = self.env().now + 100 * TIMEOUT;
        self.env().controller.down_until = never;
        let host = self.master().unwrap();
        let (master, slave) = (self.broker(host).unwrap(), (host + 1) % self.slots.len());
        for at in 1..LOGS {
            let id = master.host().with(|process, env| {
                let id = process.drivers[at].send(QUEUES[0], env);
                process.drivers[at].poll(env);
                id
            });
            self.wait_for("a send is answered", |it| {
                it.env().histories[at].offsets.contains_key(&id)
            });
        }
        self.broker(slave).unwrap().host().with(|process, env| {
            process.drivers[1].log.commit_offset(
                QUEUES[0],
                GroupId(1),
                QueueOffset(1),
                env.clock_of(slave),
            );
            process.drivers[1].poll(env);
        });
        self.wait_for("every transaction ends, and the slave's offset arrives", |_| {
            master.host().with(|process, env| {
                for driver in &mut process.drivers {
                    driver.decide(host, env);
                    driver.poll(env);
                }
                process.drivers.iter().all(|driver| driver.log.open_transactions() == 0)
                    && process.drivers[1].log.committed_offset(QUEUES[0], GroupId(1))
                        == Some(QueueOffset(1))
            })
        });
        self.env().hosts.iter_mut().for_each(|host| host.clock_skew += 2 * LONGEST_DELAY_MILLIS);
        self.pass(millis(1500));
        assert_eq!(self.master(), Some(host), "a healthy master was replaced");
    }
}

fn check_promises(process: &mut Process, env: &mut Env) {
    let host = process.host;
    for (at, driver) in process.drivers.iter_mut().enumerate() {
        QUEUES.into_iter().for_each(|queue| driver.consume(queue, u64::MAX, host, env));
        let (log, history) = (&driver.log, &env.histories[at]);
        history.check_whole(&log.epoch_history());
        for (&(queue, offset), (id, point)) in &history.messages {
            let bounds = log.bounds(queue);
            let is_kept = offset >= bounds.min.0 || point.end <= history.trimmed;
            assert!(is_kept && offset < bounds.next.0, "lost: message {id} on host {host}");
        }
        for id in history.rows.keys() {
            let key = format!("{ROW_PREFIX}{id}");
            assert!(log.rows(&key).next().is_some(), "lost: row {id} on host {host}");
        }
        // Retention may have taken a message before anyone read it.
        let total: u64 = QUEUES.iter().map(|&queue| log.bounds(queue).next.0).sum();
        let unread = total - history.messages.len() as u64;
        let missing = history.owed.keys().filter(|id| !history.offsets.contains_key(id)).count();
        assert!(missing as u64 <= unread, "lost: {missing} timers or commits in log {at}");
        if history.owed.len() > missing {
            env.tally("held messages delivered");
        }
    }
}
