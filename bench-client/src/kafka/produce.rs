//! Sends with `acks=all` and no compression: one request for each of the producer's batches.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context, Result};
use foldhash::HashMap;
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, Message};
use tokio::sync::{Notify, mpsc};

use super::{Cluster, statistics};
use crate::clock::{Alarm, TICK};
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::{Answer, Batch, Next, Producer};

/// The outcome of one message. No more can wait in the channel than are in flight.
struct Delivery {
    request: usize,
    offset: Result<i64, RDKafkaErrorCode>,
    at: Instant,
}

struct Callbacks {
    deliveries: mpsc::UnboundedSender<Delivery>,
    statistics: statistics::Latest,
}

impl ClientContext for Callbacks {
    fn stats_raw(&self, json: &[u8]) {
        self.statistics.set(json);
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, request: usize) {
        let offset = match result {
            Ok(message) => Ok(message.offset()),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown)),
        };
        // The run may have ended.
        let _ = self.deliveries.send(Delivery { request, offset, at: Instant::now() });
    }
}

pub(crate) struct Sender {
    client: ThreadedProducer<Callbacks>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

struct Pending {
    batch: Batch,
    answered: u64,
    error: Option<RDKafkaErrorCode>,
}

impl Sender {
    pub(super) fn new(cluster: &Cluster<'_>) -> Result<Self> {
        let options = cluster.options;
        let in_flight = options.in_flight.min(1_000_000);
        // A full batch leaves at once. Lingering keeps one from leaving while it is being filled,
        // and so does making only one request at a time.
        let (linger, made_at_once) = if options.batch == 1 { (0, in_flight) } else { (200, 1) };
        let period = statistics::period(cluster.queue_count()).as_millis() as usize;
        let mut config = cluster.config();
        config.set("acks", "all").set("compression.type", "none");
        config.set("enable.idempotence", "false");
        for (key, value) in [
            ("linger.ms", linger),
            ("queue.buffering.backpressure.threshold", made_at_once),
            ("batch.num.messages", options.batch),
            ("batch.size", 32 << 20),
            ("message.max.bytes", 32 << 20),
            ("max.in.flight.requests.per.connection", in_flight),
            ("queue.buffering.max.messages", 0),
            ("queue.buffering.max.kbytes", i32::MAX as usize),
            ("retries", 0),
            ("statistics.interval.ms", period),
        ] {
            config.set(key, value.to_string());
        }
        let (sender, deliveries) = mpsc::unbounded_channel();
        let callbacks = Callbacks { deliveries: sender, statistics: Default::default() };
        let client: ThreadedProducer<_> = config.create_with_context(callbacks)?;
        for topic in &cluster.topics {
            client.client().fetch_metadata(Some(topic), cluster.timeout())?;
        }
        Ok(Self { client, deliveries })
    }

    pub(super) async fn drive(
        self,
        cluster: &Cluster<'_>,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()> {
        let Self { client, mut deliveries } = self;
        let clock = phase.clock;
        let producer = RefCell::new(producer);
        let pending = RefCell::new(HashMap::<usize, Pending>::default());
        let may_send = Notify::new();

        let send = async {
            let (mut alarm, mut body) = (Alarm::new()?, Vec::new());
            for request in 0.. {
                let next = producer.borrow_mut().next(clock.now());
                match next {
                    Next::Send(batch) => {
                        let (topic, partition) = cluster.locate(batch.first.queue);
                        let entry = Pending { batch, answered: 0, error: None };
                        pending.borrow_mut().insert(request, entry);
                        for stamp in batch.stamps() {
                            body.clear();
                            payloads.write(stamp, &mut body);
                            let record = BaseRecord::<(), _, _>::with_opaque_to(topic, request);
                            let record = record.partition(partition).payload(&body);
                            client.send(record).map_err(|(error, _)| error)?;
                        }
                    }
                    Next::At(time) => alarm = alarm.sleep(clock.until(time)).await?,
                    Next::Wait => may_send.notified().await,
                }
            }
            anyhow::Ok(())
        };
        let receive = async {
            let mut arrived = Vec::new();
            while deliveries.recv_many(&mut arrived, 4096).await > 0 {
                for delivery in arrived.drain(..) {
                    settle(delivery, &mut pending.borrow_mut(), &mut producer.borrow_mut(), phase)?;
                }
                may_send.notify_one();
            }
            anyhow::Ok(())
        };
        let tick = async {
            while !phase.is_aborted() && !producer.borrow_mut().tick(phase)? {
                tokio::time::sleep(TICK).await;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            result = receive => result?,
            result = send => result?,
            result = tick => result?,
        }

        // The next statistics cover the whole run.
        let producer = producer.into_inner();
        let deadline = Instant::now() + 2 * statistics::period(cluster.queue_count());
        loop {
            producer.tally.traffic = client.context().statistics.produced();
            if producer.tally.traffic.messages >= producer.tally.total || Instant::now() > deadline
            {
                break;
            }
            tokio::time::sleep(5 * TICK).await;
        }
        // Closing waits for librdkafka's threads, which would hold up this worker's consumers.
        Ok(tokio::task::spawn_blocking(move || drop(client)).await?)
    }
}

fn settle(
    delivery: Delivery,
    pending: &mut HashMap<usize, Pending>,
    producer: &mut Producer,
    phase: &Phase,
) -> Result<()> {
    let entry = pending.get_mut(&delivery.request).context("a send was answered twice")?;
    entry.answered += 1;
    entry.error = entry.error.or(delivery.offset.err());
    let Pending { batch, answered, error } = *entry;
    if answered < batch.count {
        return Ok(());
    }
    pending.remove(&delivery.request);
    let remark = error.map(|code| code.to_string()).unwrap_or_default();
    let answer = match error {
        // An error does not say whether the messages were stored.
        Some(code) => Answer::Refused { code: code as i32, remark: &remark, stored: true },
        None => {
            let end = delivery.offset.map_or(0, |last| last.max(0) as u64 + 1);
            Answer::Acknowledged { first_offset: end.saturating_sub(batch.count) }
        }
    };
    producer.on_answer(batch, answer, phase.clock.at(delivery.at))
}
