//! A whole run: set-up, one phase of load (two for a backlog), and the report.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::check::{ReceiptTable, Receipts};
use crate::clock::{Nanos, nanos, unix_seconds};
use crate::consumer::Consumer;
use crate::cost::CostMeter;
use crate::driver::Driver;
use crate::mixed::Mixed;
use crate::options::WEEK;
use crate::payload::Payloads;
use crate::phase::{Phase, Progress, Usage};
use crate::producer::Producer;
use crate::tally::Totals;
use crate::worker::{self, Job};
use crate::{Options, Report, Side, client, kafka, process, remoting};

struct Run<'a, D> {
    options: &'a Options,
    cluster: &'a D,
    cores: &'a [usize],
    payloads: Payloads,
    totals: Mutex<Totals>,
    table: OnceLock<ReceiptTable>,
}

struct Link<T> {
    client: usize,
    index: usize,
    queues: Range<u32>,
    connection: T,
}

/// Creates the topics, applies the load and reports on it.
///
/// An error means that nothing was measured. A broker that lost messages gives a
/// report with [`Report::failures`].
pub fn run(options: &Options, mut on_progress: impl FnMut(Progress)) -> Result<Report> {
    options.check()?;
    let cores = worker::cores(options.cores.as_deref())?;
    options.broker_pid.map(process::cpu_time).transpose()?;
    process::cpu_time_of_all(&options.replica_pids)?;
    match &options.kafka {
        None => {
            if let Some(command) = &options.client {
                return client::measure(options, command);
            }
            let cluster = remoting::Cluster::prepare(options)?;
            let (mut totals, usage) = load(options, &cluster, &cores, &mut on_progress)?;
            if options.counts_stored() {
                totals.stored = Some(cluster.count_stored(Some(totals.sent.total))?);
            }
            Ok(Report::new(options, cluster.broker_names(), &totals, usage))
        }
        Some(addresses) => {
            let cluster = kafka::Cluster::prepare(options, addresses)?;
            let (totals, usage) = match options.remoting {
                None => load(options, &cluster, &cores, &mut on_progress)?,
                Some(side) => {
                    let (kafka, remoting) = (&cluster, &remoting::Cluster::prepare(options)?);
                    let shown = &mut on_progress;
                    match side {
                        Side::Producers => {
                            load(options, &Mixed::new(remoting, kafka)?, &cores, shown)?
                        }
                        Side::Consumers => {
                            load(options, &Mixed::new(kafka, remoting)?, &cores, shown)?
                        }
                    }
                }
            };
            if options.delete_topics {
                cluster.delete_topics()?;
            }
            Ok(Report::new(options, cluster.broker_names(), &totals, usage))
        }
    }
}

fn load(
    options: &Options,
    cluster: &impl Driver,
    cores: &[usize],
    on_progress: &mut dyn FnMut(Progress),
) -> Result<(Totals, Usage)> {
    check_open_files(options, cluster.links().len())?;
    let checked_queues = if options.consumers > 0 { cluster.start_offsets().len() } else { 0 };
    let totals = Totals {
        table: vec![vec![Receipts::default(); options.producers]; checked_queues],
        ..Totals::default()
    };
    let run = Run {
        options,
        cluster,
        cores,
        payloads: Payloads::new(fastrand::u32(..), options.size),
        totals: Mutex::new(totals),
        table: OnceLock::new(),
    };
    let window = match options.reads_backlog_once() {
        true => 0..nanos(WEEK),
        false => nanos(options.warm_up)..nanos(options.warm_up + options.duration),
    };
    let usage = if options.backlog.is_some() {
        run.phase(0..0, options.producers, 0, on_progress)?;
        run.phase(window, 0, options.consumers, on_progress)?
    } else {
        run.phase(window, options.producers, options.consumers, on_progress)?
    };
    Ok((std::mem::take(&mut run.totals()), usage))
}

fn check_open_files(options: &Options, links: usize) -> Result<()> {
    const SPARE: usize = 256;
    // Direct writes take a second handle to a socket, and a timetable two to its timer.
    let handles = 1 + usize::from(options.writes_directly());
    let sockets = handles * (options.producers + options.consumers);
    let timers = options.rate.map_or(0, |_| 2 * options.producers);
    let needed = (links * (sockets + timers) + SPARE) as u64;
    let limit = process::raise_open_files_limit();
    ensure!(
        needed <= limit,
        "that takes {needed} open files, and the limit is {limit}; \
         lower --producers or --consumers, or raise `ulimit -Hn`"
    );
    Ok(())
}

fn wait_for_start(start_at: u64) -> Result<()> {
    let left = start_at as f64 - unix_seconds();
    ensure!(
        left >= 0.0,
        "--start-at had passed {:.1} s before all was ready; allow more time",
        -left
    );
    ensure!(left <= 86_400.0, "--start-at is over a day away; give seconds since 1970");
    std::thread::sleep(Duration::from_secs_f64(left));
    Ok(())
}

impl<D: Driver> Run<'_, D> {
    fn phase(
        &self,
        window: Range<Nanos>,
        producers: usize,
        consumers: usize,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Usage> {
        // Connecting comes first, so that it takes nothing from the timetable.
        let producer_links = self.links(producers, D::sender)?;
        let receivers = self.links(consumers, D::receiver)?;
        let mut meter = None;
        if !window.is_empty() {
            let watched = self.options.broker_pid;
            meter = watched.map(|pid| CostMeter::open(pid, self.options)).transpose()?;
            self.options.start_at.map(wait_for_start).transpose()?;
        }
        let phase = Phase::start(window);
        let senders = producer_links.len() as u64;
        let producing = (0..)
            .zip(producer_links)
            .map(|(sender, link)| self.producer(link, (sender, senders), &phase));
        let consuming = receivers.into_iter().map(|link| self.consumer(link, &phase));
        let jobs = producing.chain(consuming).collect();
        let usage = phase.run(jobs, self.cores, self.options, on_progress)?;
        let broker = meter.map(|meter| meter.close(usage.broker_peak_anonymous_bytes));
        Ok(Usage { broker: broker.transpose()?, ..usage })
    }

    /// Every link of each of `clients`.
    fn links<T>(&self, clients: usize, open: fn(&D, usize) -> Result<T>) -> Result<Vec<Link<T>>> {
        let ranges = self.cluster.links();
        let mut links = Vec::new();
        for client in 0..clients {
            for (index, queues) in ranges.iter().cloned().enumerate() {
                links.push(Link { client, index, queues, connection: open(self.cluster, index)? });
            }
        }
        Ok(links)
    }

    fn producer<'a>(
        &'a self,
        link: Link<D::Sender>,
        sender: (u64, u64),
        phase: &'a Phase,
    ) -> Job<'a> {
        let window = phase.window.clone();
        let mut producer =
            Producer::new(self.options, link.client as u32, link.queues, sender, window);
        if let Some(topic) = self.options.timed_topic {
            producer.timed_queues = self.cluster.queues_of_topic(link.index, topic);
        }
        Box::new(move || {
            Box::pin(async move {
                self.cluster.produce(link.connection, &mut producer, &self.payloads, phase).await?;
                self.add_producer(producer, sender.1 as usize);
                Ok(())
            })
        })
    }

    fn add_producer(&self, producer: Producer, senders: usize) {
        let mut totals = self.totals();
        totals.sent.add(&producer.tally);
        totals.lateness.add(&producer.lateness);
        totals.unsent = totals.unsent.saturating_add(producer.unsent());
        for (queue, receipts) in producer.queues.zip(producer.receipts) {
            totals.table[queue as usize][producer.id as usize] = receipts;
        }
        totals.producers_finished += 1;
        if totals.producers_finished == senders {
            self.table.get_or_init(|| std::mem::take(&mut totals.table));
        }
    }

    fn consumer<'a>(&'a self, link: Link<D::Receiver>, phase: &'a Phase) -> Job<'a> {
        let share = link.queues.skip(link.client).step_by(self.options.consumers);
        let share = share.map(|queue| (queue, self.cluster.start_offsets()[queue as usize]));
        let window = phase.window.clone();
        let mut consumer = Consumer::new(self.options, share, &self.payloads, &self.table, window);
        Box::new(move || {
            Box::pin(async move {
                self.cluster.consume(link.connection, &mut consumer, phase).await?;
                let mut totals = self.totals();
                totals.consumed.add(&consumer.tally);
                totals.faults = totals.faults.plus(consumer.faults());
                if self.options.reads_backlog_once() {
                    let took = Duration::from_nanos(consumer.last_delivery);
                    totals.took = totals.took.max(Some(took));
                }
                Ok(())
            })
        })
    }

    fn totals(&self) -> std::sync::MutexGuard<'_, Totals> {
        self.totals.lock().expect("nothing panics while adding up")
    }
}
