//! Reads assigned partitions, without joining a group or committing offsets.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::{Cluster, statistics};
use crate::clock::{TICK, nanos};
use crate::consumer::Consumer;
use crate::phase::Phase;

/// Messages to take before the worker's other connections get a turn.
const TURN: usize = 256;

#[derive(Default)]
struct Callbacks(statistics::Latest);

impl ClientContext for Callbacks {
    fn stats_raw(&self, json: &[u8]) {
        self.0.set(json);
    }
}

impl ConsumerContext for Callbacks {}

pub(crate) struct Receiver {
    client: BaseConsumer<Callbacks>,
    arrived: Arc<Notify>,
}

impl Receiver {
    pub(super) fn new(cluster: &Cluster<'_>) -> Result<Self> {
        let options = cluster.options;
        let period = statistics::period(cluster.queue_count());
        let mut config = cluster.config();
        config
            .set("group.id", &options.prefix)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "earliest")
            .set("fetch.queue.backoff.ms", "1")
            .set("statistics.interval.ms", period.as_millis().to_string());
        if options.backlog.is_some() {
            // As much as a Remoting pull brings. Kafka rounds up to one whole stored batch.
            let bytes = (options.pull_batch * options.size).clamp(1000, 64 << 20).to_string();
            for key in ["fetch.max.bytes", "max.partition.fetch.bytes", "message.max.bytes"] {
                config.set(key, &bytes);
            }
            // At the end of a partition, a long wait delays the next pass, and a short one makes
            // the broker answer many empty fetches.
            config.set("fetch.wait.max.ms", "100");
        }
        let mut client: BaseConsumer<_> = config.create_with_context(Callbacks::default())?;
        let arrived = Arc::new(Notify::new());
        let wake = arrived.clone();
        client.set_nonempty_callback(move || wake.notify_one());
        for topic in &cluster.topics {
            client.fetch_metadata(Some(topic), cluster.timeout())?;
        }
        Ok(Self { client, arrived })
    }

    pub(super) async fn drive(
        self,
        cluster: &Cluster<'_>,
        consumer: &mut Consumer<'_>,
        phase: &Phase,
    ) -> Result<()> {
        let Self { client, arrived } = self;
        let mut slots = foldhash::HashMap::default();
        let mut positions = vec![0; consumer.queue_count()];
        let mut assignment = TopicPartitionList::new();
        while let Some(pull) = consumer.next_pull() {
            let (topic, partition) = cluster.locate(pull.queue);
            assignment.add_partition_offset(
                topic,
                partition,
                Offset::Offset(pull.offset as i64),
            )?;
            slots.insert(pull.queue as usize, pull.slot);
            positions[pull.slot] = pull.offset;
        }
        client.assign(&assignment)?;

        let mut next_tick = 0;
        while !phase.is_aborted() {
            let mut taken = 0;
            while taken < TURN
                && let Some(polled) = client.poll(Duration::ZERO)
            {
                taken += 1;
                let message = match polled {
                    Ok(message) => message,
                    Err(error) => {
                        let code = error.rdkafka_error_code().map_or(-1, |code| code as i32);
                        consumer.tally.refuse(code, 1, &error.to_string());
                        continue;
                    }
                };
                let queue = cluster.queue(message.topic(), message.partition());
                let slot = *queue.and_then(|queue| slots.get(&queue)).context("a stray message")?;
                let now = phase.clock.now();
                consumer.on_message(slot, message.payload().unwrap_or_default(), now)?;
                positions[slot] = message.offset().max(0) as u64 + 1;
                consumer.on_pulled(slot, positions[slot], now);
                // librdkafka reads on by itself, and has to be told only of a new pass.
                while let Some(pull) = consumer.next_pull() {
                    if pull.offset != positions[pull.slot] {
                        let (topic, partition) = cluster.locate(pull.queue);
                        let offset = Offset::Offset(pull.offset as i64);
                        client.seek(topic, partition, offset, cluster.timeout())?;
                    }
                }
            }
            let now = phase.clock.now();
            if now >= next_tick {
                next_tick = now + nanos(TICK);
                if consumer.tick(phase) {
                    break;
                }
            }
            // Polling also comes back empty after an event, and a wake-up needs an empty queue.
            if taken == TURN || client.context().0.was_just_set() {
                tokio::task::yield_now().await;
            } else {
                let _ = tokio::time::timeout(TICK, arrived.notified()).await;
            }
        }
        consumer.tally.traffic = client.context().0.fetched();
        Ok(tokio::task::spawn_blocking(move || drop(client)).await?)
    }
}
