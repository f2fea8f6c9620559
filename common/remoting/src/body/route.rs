//! What a name server tells clients: routes, clusters and lists of topics.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::lenient;

/// The broker id that takes writes.
pub const MASTER_ID: u64 = 0;

/// The answer to 105, and the body of 217.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicRouteData {
    pub broker_datas: Vec<BrokerData>,
    /// Filter servers are long gone, but Java clients expect the key.
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    pub queue_datas: Vec<QueueData>,
}

impl TopicRouteData {
    pub fn broker(&self, broker_name: &str) -> Option<&BrokerData> {
        self.broker_datas.iter().find(|broker| broker.broker_name == broker_name)
    }
}

/// A topic's queues on the brokers of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    #[serde(deserialize_with = "lenient::count")]
    pub perm: u32,
    #[serde(deserialize_with = "lenient::count")]
    pub read_queue_nums: u32,
    #[serde(default, alias = "topicSynFlag")]
    pub topic_sys_flag: i32,
    #[serde(deserialize_with = "lenient::count")]
    pub write_queue_nums: u32,
}

/// A master and its slaves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    /// `host:port` by broker id.
    #[serde(default)]
    pub broker_addrs: BTreeMap<u64, String>,
    pub broker_name: String,
    #[serde(default)]
    pub cluster: String,
}

impl BrokerData {
    pub fn master(&self) -> Option<&str> {
        self.broker_addrs.get(&MASTER_ID).map(String::as_str)
    }

    /// The master, or else the first slave.
    pub fn any_address(&self) -> Option<&str> {
        self.broker_addrs.values().next().map(String::as_str)
    }
}

/// The answer to 106.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// Broker names by cluster.
    pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
}

/// The answer to 901.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerMemberGroup {
    pub broker_member_group: BrokerData,
}

/// The answer to 206, 224, 304, 305 and 311 to 313.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicList {
    /// In the answer to 304, a broker to ask for more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_addr: Option<String>,
    pub topic_list: Vec<String>,
}
