//! Creating and deleting the run's topics.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::Cluster;

/// Leaves the number of replicas to the broker's `default.replication.factor`.
const DEFAULT_REPLICAS: TopicReplication<'_> = TopicReplication::Fixed(-1);
/// librdkafka accepts no longer one.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(future))
}

impl Cluster<'_> {
    pub(super) fn timeout(&self) -> Duration {
        self.options.timeout.min(MAX_TIMEOUT)
    }

    fn admin(&self) -> Result<(AdminClient<DefaultClientContext>, AdminOptions)> {
        let limit = Some(self.timeout());
        let options = AdminOptions::new().request_timeout(limit).operation_timeout(limit);
        Ok((self.config().create()?, options))
    }

    pub(super) fn set_up(&mut self) -> Result<()> {
        let reader: BaseConsumer = self.config().create()?;
        let metadata = reader.fetch_metadata(None, self.timeout());
        let metadata =
            metadata.context("no answer came; --kafka must name a plaintext listener")?;
        self.brokers = metadata.brokers().iter().map(|b| format!("kafka-{}", b.id())).collect();

        let (admin, how) = self.admin()?;
        for topic in &self.topics {
            if let Some(found) = metadata.topics().iter().find(|found| found.name() == topic) {
                let count = found.partitions().len();
                ensure!(
                    count >= self.options.queues,
                    "the topic {topic} has only {count} partitions; choose another --prefix"
                );
                continue;
            }
            let new = NewTopic::new(topic, self.options.queues as i32, DEFAULT_REPLICAS);
            for outcome in block_on(admin.create_topics([&new], &how))?? {
                match outcome {
                    Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                    Err((_, code)) => bail!("cannot create the topic {topic}: {code}"),
                }
            }
        }

        // A partition exists some time before its leader serves it.
        for topic in &self.topics {
            let deadline = Instant::now() + self.timeout();
            let offsets = loop {
                match self.end_offsets(&reader, topic) {
                    Err(_) if Instant::now() < deadline => {
                        std::thread::sleep(Duration::from_millis(100));
                    }
                    outcome => break outcome,
                }
            };
            let offsets = offsets.with_context(|| format!("{topic} is not ready in --timeout"))?;
            self.start_offsets.extend(offsets);
        }
        Ok(())
    }

    fn end_offsets(&self, reader: &BaseConsumer, topic: &str) -> Result<Vec<u64>> {
        let metadata = reader.fetch_metadata(Some(topic), self.timeout())?;
        let known = metadata.topics().iter().map(|topic| topic.partitions().len()).sum::<usize>();
        ensure!(known >= self.options.queues, "the broker knows only {known} of its partitions");
        let mut asked = TopicPartitionList::new();
        for partition in 0..self.options.queues as i32 {
            asked.add_partition_offset(topic, partition, Offset::End)?;
        }
        let found = reader.offsets_for_times(asked, self.timeout())?;
        (0..self.options.queues as i32)
            .map(|partition| {
                let entry = found.find_partition(topic, partition).context("no answer")?;
                entry.error()?;
                let Offset::Offset(offset) = entry.offset() else { bail!("no offset yet") };
                Ok(u64::try_from(offset)?)
            })
            .collect()
    }

    pub fn delete_topics(&self) -> Result<()> {
        let (admin, how) = self.admin()?;
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        for outcome in block_on(admin.delete_topics(&topics, &how))?? {
            if let Err((topic, code)) = outcome {
                bail!("cannot delete the topic {}: {code}", topic.escape_debug());
            }
        }
        Ok(())
    }
}
