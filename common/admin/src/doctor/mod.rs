//! Explaining the usual mysteries.

mod archive;
mod brokers;
mod consumers;
mod quotas;
mod replicas;
mod routes;
mod transactions;

use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use crate::metadata::Scope;
use crate::{Admin, Result};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What was looked at.
    pub checked: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Finding {
    pub severity: Severity,
    /// A fixed word, for programs.
    pub check: String,
    pub topic: Option<String>,
    pub group: Option<String>,
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Messages are not flowing, are being lost, or would not survive the next fault.
    Error,
    Warning,
    Note,
}

impl Diagnosis {
    fn add(
        &mut self,
        severity: Severity,
        check: &str,
        problem: String,
        remedy: &str,
    ) -> &mut Finding {
        let (check, remedy) = (check.into(), remedy.into());
        self.findings.push(Finding { severity, check, topic: None, group: None, problem, remedy });
        self.findings.last_mut().expect("it was just added")
    }
}

impl Admin {
    /// Examines the cluster, and one topic or all. A group is stuck after so long without progress.
    pub async fn doctor(&self, topic: Option<&str>, stuck_after: Duration) -> Result<Diagnosis> {
        topic.map(ringmq_records::name::check_topic).transpose()?;
        let mut diagnosis = Diagnosis::default();
        let routed = self.check_name_servers(&mut diagnosis).await;
        if let Some(mut routed) = routed {
            let brokers = self.check_brokers(&mut diagnosis).await?;
            self.check_replicas(&mut diagnosis, &brokers).await?;
            // The brokers that do not answer have been reported.
            let metadata =
                self.metadata(topic.map_or(Scope::All, Scope::Topic)).await.unwrap_or_default();
            if let Some(topic) = topic.filter(|it| metadata.topic_hosts(it).is_empty()) {
                self.keep_visible(&mut routed, topic).await?;
            }
            routes::check_topics(&mut diagnosis, &metadata, &brokers, &routed, topic);
            consumers::check_groups(&mut diagnosis, &metadata, stuck_after);
            let quotas = self.quotas().await.map(|list| list.rows).unwrap_or_default();
            quotas::check_quotas(&mut diagnosis, &quotas, &metadata, topic);
            self.check_catalog(&mut diagnosis).await?;
            self.check_transactions(&mut diagnosis, topic).await?;
            self.check_settings(&mut diagnosis).await?;
        }
        diagnosis.findings.sort_by_key(|finding| finding.severity);
        Ok(diagnosis)
    }
}
