//! A whole run: set-up, one phase of load (two for a backlog), and the report.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, ensure};

use crate::check::{Faults, Ledger, Receipts};
use crate::clock::{Nanos, nanos};
use crate::consumer::Consumer;
use crate::payload::Payloads;
use crate::phase::{Phase, Progress, Usage};
use crate::producer::Producer;
use crate::remoting::{Cluster, Link};
use crate::tally::{Delays, Tally};
use crate::worker::{self, Job};
use crate::{Options, Report, process};

/// What the connections have handed in.
#[derive(Default)]
pub(crate) struct Totals {
    pub sent: Tally,
    pub lateness: Delays,
    pub unsent: u64,
    pub consumed: Tally,
    pub faults: Faults,
    ledger: Ledger,
    producers_finished: usize,
}

struct Run<'a> {
    options: &'a Options,
    cluster: Cluster,
    cores: Vec<usize>,
    payloads: Payloads,
    totals: Mutex<Totals>,
    ledger: OnceLock<Ledger>,
}

/// Creates the topics, applies the load and reports on it.
///
/// An error means that nothing was measured. A broker that lost messages gives a
/// report with [`Report::failures`].
pub fn run(options: &Options, mut on_progress: impl FnMut(Progress)) -> Result<Report> {
    options.check()?;
    let cores = worker::cores(options.cores.as_deref())?;
    options.broker_pid.map(process::cpu_time).transpose()?;
    let cluster = Cluster::prepare(options)?;

    let checked_queues = cluster.start_offsets.len();
    let totals = Totals {
        ledger: vec![vec![Receipts::default(); options.producers]; checked_queues],
        ..Totals::default()
    };
    let run = Run {
        options,
        cluster,
        cores,
        payloads: Payloads::new(fastrand::u32(..), options.size),
        totals: Mutex::new(totals),
        ledger: OnceLock::new(),
    };
    let window = nanos(options.warm_up)..nanos(options.warm_up + options.duration);
    let usage = if options.backlog.is_some() {
        run.phase(0..0, options.producers, 0, &mut on_progress)?;
        run.phase(window, 0, options.consumers, &mut on_progress)?
    } else {
        run.phase(window, options.producers, options.consumers, &mut on_progress)?
    };
    Ok(Report::new(options, run.cluster.broker_names(), &run.totals(), &usage))
}

impl Run<'_> {
    fn phase(
        &self,
        window: Range<Nanos>,
        producers: usize,
        consumers: usize,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Usage> {
        // Connecting comes first, so that it takes nothing from the timetable.
        let producer_links = self.links(producers)?;
        let consumer_links = self.links(consumers)?;
        let phase = Phase::start(window);
        let lanes = producer_links.len() as u64;
        let producing = (0..)
            .zip(producer_links)
            .map(|(lane, (id, link))| self.producer(id, link, (lane, lanes), &phase));
        let consuming =
            consumer_links.into_iter().map(|(id, link)| self.consumer(id, link, &phase));
        let jobs = producing.chain(consuming).collect();
        phase.run(jobs, &self.cores, self.options.broker_pid, on_progress)
    }

    /// A connection to each broker for each of `clients`, with the client's number.
    fn links(&self, clients: usize) -> Result<Vec<(usize, Link<'_>)>> {
        let brokers = self.cluster.broker_count();
        ensure!(
            clients * brokers <= 8192,
            "that takes more than 8192 connections; lower --producers or --consumers"
        );
        (0..clients * brokers)
            .map(|n| Ok((n / brokers, self.cluster.connect(n % brokers)?)))
            .collect()
    }

    fn producer<'a>(
        &'a self,
        id: usize,
        link: Link<'a>,
        lane: (u64, u64),
        phase: &'a Phase,
    ) -> Job<'a> {
        let window = phase.window.clone();
        let mut producer = Producer::new(self.options, id as u32, link.queues(), lane, window);
        Box::new(move || {
            Box::pin(async move {
                link.produce(&mut producer, &self.payloads, self.options, phase).await?;
                self.hand_in(producer, lane.1 as usize);
                Ok(())
            })
        })
    }

    fn hand_in(&self, producer: Producer, lanes: usize) {
        let mut totals = self.totals();
        totals.sent.add(&producer.tally);
        totals.lateness.add(&producer.lateness);
        totals.unsent = totals.unsent.saturating_add(producer.unsent());
        for (queue, receipts) in producer.queues.zip(producer.receipts) {
            totals.ledger[queue as usize][producer.id as usize] = receipts;
        }
        totals.producers_finished += 1;
        if totals.producers_finished == lanes {
            self.ledger.get_or_init(|| std::mem::take(&mut totals.ledger));
        }
    }

    fn consumer<'a>(&'a self, id: usize, link: Link<'a>, phase: &'a Phase) -> Job<'a> {
        let share = link.queues().skip(id).step_by(self.options.consumers);
        let share = share.map(|queue| (queue, self.cluster.start_offsets[queue as usize]));
        let window = phase.window.clone();
        let mut consumer = Consumer::new(self.options, share, &self.payloads, &self.ledger, window);
        Box::new(move || {
            Box::pin(async move {
                link.consume(&mut consumer, self.options, phase).await?;
                let mut totals = self.totals();
                totals.consumed.add(&consumer.tally);
                totals.faults = totals.faults.plus(consumer.faults());
                Ok(())
            })
        })
    }

    fn totals(&self) -> std::sync::MutexGuard<'_, Totals> {
        self.totals.lock().expect("nothing panics while adding up")
    }
}
