//! librdkafka's own counts of requests, which show what each one really carried.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;

use crate::tally::Traffic;

/// Statistics describe every partition, so with many they come less often.
pub(super) fn period(partitions: u32) -> Duration {
    Duration::from_millis(500 + u64::from(partitions / 4))
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Snapshot {
    txmsgs: u64,
    rxmsgs: u64,
    tx_bytes: u64,
    rx_bytes: u64,
    brokers: HashMap<String, Broker>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Broker {
    req: HashMap<String, u64>,
}

impl Snapshot {
    fn requests(&self, kind: &str) -> u64 {
        self.brokers.values().filter_map(|broker| broker.req.get(kind)).sum()
    }
}

/// The newest snapshot, as text: parsing each would take time from the load.
#[derive(Default)]
pub(super) struct Latest {
    json: Mutex<Vec<u8>>,
    fresh: AtomicBool,
}

impl Latest {
    pub fn set(&self, json: &[u8]) {
        json.clone_into(&mut self.json.lock().expect("nothing panics while copying"));
        self.fresh.store(true, Relaxed);
    }

    pub fn was_just_set(&self) -> bool {
        self.fresh.swap(false, Relaxed)
    }

    fn parse(&self) -> Snapshot {
        let json = self.json.lock().expect("nothing panics while copying");
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn produced(&self) -> Traffic {
        let all = self.parse();
        Traffic { requests: all.requests("Produce"), messages: all.txmsgs, bytes: all.tx_bytes }
    }

    pub fn fetched(&self) -> Traffic {
        let all = self.parse();
        Traffic { requests: all.requests("Fetch"), messages: all.rxmsgs, bytes: all.rx_bytes }
    }
}
