//! Where a group was before its last rewind.
//!
//! Those offsets are kept on the brokers, as the offsets of a group of our own. So they are
//! replicated, and any operator can undo the last rewind.

use std::collections::BTreeMap;

use ringmq_client::{Broker, Groups};
use ringmq_cluster::GroupSettings;
use ringmq_records::name;
use ringmq_records::record::body_crc;
use ringmq_remoting::body::MessageQueue;
use serde::{Deserialize, Serialize};

use super::{Move, Moves, reset};
use crate::groups::deletion;
use crate::metadata::groups_of;
use crate::plan::{Phase, group_request};
use crate::{Plan, Result, time};

/// For so long, the same request again counts as part of the same rewind.
const REPEAT_MILLIS: u64 = 3_600_000;
/// The key of a [`LastRewind`] in the settings of the group that keeps the offsets.
const LAST_REWIND: &str = "lastRewind";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LastRewind {
    request_crc: u32,
    unix_millis: i64,
}

/// Where a group was on one broker before its last rewind.
pub(super) struct UndoPoint {
    undo_group: String,
    offsets: BTreeMap<MessageQueue, u64>,
    last: Option<LastRewind>,
}

impl UndoPoint {
    pub(super) async fn read(broker: &Broker, group: &str) -> Result<Self> {
        let undo_group = name::undo_group(group);
        let kept = broker.consume_stats(&undo_group, None).await?.offset_table.0;
        let stats = groups_of(broker, Groups::Named(&undo_group)).await?.pop();
        let last = stats.and_then(|mut it| it.config.other.remove(LAST_REWIND));
        Ok(Self {
            undo_group,
            offsets: kept.into_iter().map(|(queue, it)| (queue, it.consumer_offset)).collect(),
            last: last.and_then(|it| serde_json::from_value(it).ok()),
        })
    }

    pub(super) fn offsets(&self) -> &BTreeMap<MessageQueue, u64> {
        &self.offsets
    }

    pub(super) fn clear(&self, plan: &mut Plan, address: &str) {
        plan.call(Phase::ClearUndo, address, deletion(&self.undo_group));
    }

    /// Keeps the offsets from before the `moves`, unless `request` repeats the last rewind.
    pub(super) fn save(&self, plan: &mut Plan, address: &str, request: &str, moves: &Moves) {
        let this =
            LastRewind { request_crc: body_crc(request.as_bytes()), unix_millis: time::now() };
        if self.last.as_ref().is_some_and(|last| {
            last.request_crc == this.request_crc
                && last.unix_millis.abs_diff(this.unix_millis) < REPEAT_MILLIS
        }) {
            return self.keep(plan, address, moves);
        }
        self.clear(plan, address);
        if !moves.is_empty() {
            self.write(plan, address, Phase::Offsets, moves);
            let mut config = GroupSettings::new(&self.undo_group);
            config.other.insert(LAST_REWIND.into(), serde_json::json!(this));
            // After the offsets, so that a repeat never trusts a point that is half written.
            plan.call(Phase::Open, address, group_request(&config));
        }
    }

    /// Keeps the offsets from before an undo, so that it can itself be undone.
    pub(super) fn swap(&self, plan: &mut Plan, address: &str, moves: &Moves) {
        if !moves.is_empty() {
            self.write(plan, address, Phase::ReplaceUndo, moves);
        }
    }

    fn write(&self, plan: &mut Plan, address: &str, phase: Phase, moves: &Moves) {
        let config = GroupSettings::new(&self.undo_group);
        plan.call(Phase::Groups, address, group_request(&config));
        for (queue, it) in moves {
            plan.call(phase, address, reset(&self.undo_group, queue, it.from));
        }
    }

    /// The point moves only in queues that the group has replayed, and then read further than ever.
    fn keep(&self, plan: &mut Plan, address: &str, moves: &Moves) {
        for (queue, &Move { from, to }) in moves {
            if self.offsets.get(queue).is_none_or(|kept| (to..from).contains(kept)) {
                plan.call(Phase::Offsets, address, reset(&self.undo_group, queue, from));
            }
        }
        plan.caution("this repeats the last rewind, and an undo takes back both".into());
    }
}
