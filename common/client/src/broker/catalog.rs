//! The cluster catalog, and calls between brokers. Only ringmq knows these requests.

use std::time::Duration;

use ringmq_cluster::catalog::{CatalogPage, CatalogRepair, ClusterCatalog};
use ringmq_remoting::code::request::*;
use ringmq_remoting::{Command, body};

use super::Broker;
use crate::{Error, Result};

/// Several times what the largest catalog takes.
const MAX_PAGES: usize = 4096;

impl Broker {
    /// The broker's copy, with all topics or with the one named, and what keeps the broker from
    /// being one cluster with the others.
    pub async fn cluster_catalog(
        &self,
        topic: Option<&str>,
    ) -> Result<(ClusterCatalog, Option<String>)> {
        let request = Command::request(GET_CLUSTER_CATALOG);
        let request = topic.into_iter().fold(request, |it, topic| it.with("topic", topic));
        let (mut catalog, mut after) = (ClusterCatalog::default(), String::new());
        for _ in 0..MAX_PAGES {
            let page: CatalogPage = self.own(request.clone().with("after", &after)).await?;
            for row in page.rows {
                row.check().map_err(Error::BadAnswer)?;
                catalog.apply(row);
            }
            match page.more_after {
                Some(key) => after = key,
                None => return Ok((catalog, page.problem)),
            }
        }
        Err(Error::BadAnswer("its list has no end".into()))
    }

    /// Deletes a topic in every broker group, in those that are down once they return.
    pub async fn delete_topic_in_cluster(&self, topic: &str) -> Result<()> {
        self.call(Command::request(DELETE_TOPIC_IN_CLUSTER).with("topic", topic)).await.map(drop)
    }

    pub async fn repair_catalog(&self, repair: &CatalogRepair) -> Result<()> {
        self.call(Command::request(REPAIR_CLUSTER_CATALOG).with_body(body::encode(repair)))
            .await
            .map(drop)
    }

    /// One broker's call to another, perhaps only if that is the master of a broker name.
    pub async fn call_method(
        &self,
        method: &str,
        master_of: Option<&str>,
        argument: Vec<u8>,
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let request = Command::request(CALL_BROKER).with("method", method).with_body(argument);
        let request = master_of.into_iter().fold(request, |it, name| it.with("brokerName", name));
        Ok(self.connection.call(&request, timeout).await?.body)
    }
}
