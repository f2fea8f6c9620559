//! Kafka's transactions that hold up readers, and that nothing will end.

use std::time::Duration;

use ringmq_client::Broker;
use ringmq_cluster::transactions::{FIND_HANGING, HangingTransaction};

use super::{Diagnosis, Severity};
use crate::{Admin, Result};

const TIMEOUT: Duration = Duration::from_secs(3);

impl Admin {
    /// A broker that cannot tell, as while a coordinator is down, reports none.
    pub(super) async fn check_transactions(
        &self,
        diagnosis: &mut Diagnosis,
        only: Option<&str>,
    ) -> Result<()> {
        let nodes = self.leaders().await?;
        let ask = |broker: Broker| async move {
            broker.call_method(FIND_HANGING, None, "null".into(), TIMEOUT).await
        };
        for answer in self.ask_each(&nodes, ask).await.into_iter().flatten() {
            let found = serde_json::from_slice::<Result<Vec<HangingTransaction>, serde_json::Value>>(
                &answer,
            );
            for HangingTransaction { topic, partition, producer, first_offset } in
                found.into_iter().flatten().flatten()
            {
                if only.is_some_and(|only| only != topic) {
                    continue;
                }
                let problem = format!(
                    "Partition {partition} of {topic} has a hanging transaction of the producer {producer}. Readers of committed records stop at offset {first_offset}."
                );
                let remedy = format!(
                    "Abort it: `kafka-transactions.sh --bootstrap-server ADDRESS abort --topic {topic} --partition {partition} --start-offset {first_offset}`."
                );
                diagnosis.add(Severity::Error, "hanging_transaction", problem, &remedy).topic =
                    Some(topic);
            }
        }
        Ok(())
    }
}
