//! Keeping out the commits of a former coordinator, and those that a later request has overtaken.
//!
//! Each master stores a new term before it coordinates, and stamps its calls with that and a serial
//! number. A master that keeps offsets stores the highest term of each coordinator. So once a
//! member has read its offset through the new coordinator, the former one cannot change it.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_engine::{Error, ErrorKind};
use ringmq_store::Now;
use serde::{Deserialize, Serialize};

use super::journal::{Batch, Journal};

/// The coordinator's broker name follows. This broker's own term has none.
const TERM_KEY: &str = "kafka/term/";
/// No call is under way for as long.
const SERIALS_KEPT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::control) struct Stamp {
    /// The coordinator's broker name.
    pub broker: String,
    pub term: i64,
    pub serial: u64,
}

#[derive(Default)]
pub(in crate::control) struct Terms {
    own: Cell<i64>,
    serial: Cell<u64>,
    /// By broker name, with the batch that stores it.
    highest: RefCell<HashMap<String, (i64, Batch)>>,
    /// The term and the serial number of the last call about each group or producer.
    latest: RefCell<HashMap<String, (i64, u64, Instant)>>,
}

fn stage(journal: &Journal, broker: &str, term: i64) -> Batch {
    journal.stage(format!("{TERM_KEY}{broker}"), Some(term.to_string().into_bytes()))
}

impl Terms {
    /// The term is at least the time, so that a master which has lost its store uses none again.
    pub(in crate::control) async fn begin(&self, journal: &Journal) -> Result<(), Error> {
        let mut last = self.own.get();
        for (broker, term) in journal.rows(TERM_KEY).await? {
            match serde_json::from_slice(&term) {
                Ok(term) if broker.is_empty() => last = last.max(term),
                Ok(term) => _ = self.highest.borrow_mut().insert(broker, (term, Batch::NONE)),
                Err(_) => {}
            }
        }
        self.own.set(last.saturating_add(1).max(Now::read().unix_millis));
        journal.stored(stage(journal, "", self.own.get())).await
    }

    pub(in crate::control) fn own(&self) -> i64 {
        self.own.get()
    }

    pub(in crate::control) fn stamp(&self, own_broker: &str) -> Stamp {
        self.serial.set(self.serial.get() + 1);
        Stamp { broker: own_broker.into(), term: self.own.get(), serial: self.serial.get() }
    }

    /// Refuses a former term. A new one is stored with the batch that this returns.
    pub(in crate::control) fn check(
        &self,
        journal: &Journal,
        broker: &str,
        term: i64,
    ) -> Result<Batch, Error> {
        let mut highest = self.highest.borrow_mut();
        match highest.get(broker) {
            Some(&(known, _)) if known > term => Err(ErrorKind::Superseded.because(format!(
                "{broker} has a newer master, which coordinates its groups and transactions"
            ))),
            Some(&(known, batch)) if known == term => Ok(batch),
            _ => {
                let batch = stage(journal, broker, term);
                highest.insert(broker.into(), (term, batch));
                Ok(batch)
            }
        }
    }

    /// Records a call about a group. False if a later one has come first.
    pub(in crate::control) fn is_in_order(&self, group: &str, stamp: &Stamp) -> bool {
        let mut latest = self.latest.borrow_mut();
        if latest.get(group).is_some_and(|it| it.0 == stamp.term && it.1 > stamp.serial) {
            return false;
        }
        latest.insert(group.into(), (stamp.term, stamp.serial, Instant::now()));
        true
    }

    pub(in crate::control) fn forget_old_calls(&self) {
        self.latest.borrow_mut().retain(|_, it| it.2.elapsed() < SERIALS_KEPT);
    }
}
