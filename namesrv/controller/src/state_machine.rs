//! Applies what Raft has committed to the sync-state sets.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use ringmq_cluster::replicas::{ReplicaId, SyncStateSet};
use tracing::info;

use crate::lock;
use crate::raft::{Entry, LogId, Membership, NodeId, Snapshot, SnapshotMeta, Types};
use crate::rules::{Decision, Groups};
use crate::store::{Image, Store};

#[derive(Clone, Debug)]
pub(crate) struct StateMachine {
    applied: Arc<Mutex<Image>>,
    store: Store,
    node_id: NodeId,
    /// Entries up to this one are from before the start, and are not logged again.
    history: Option<LogId>,
}

impl StateMachine {
    pub fn new(store: Store) -> Self {
        let applied = Arc::new(Mutex::new(store.snapshot().unwrap_or_default()));
        Self { applied, node_id: store.node_id(), history: store.last_log_id(), store }
    }

    pub fn applied(&self) -> MutexGuard<'_, Image> {
        lock(&self.applied)
    }

    fn apply_entry(&self, Entry { log_id, payload }: Entry) -> bool {
        let Image { meta, groups } = &mut *self.applied();
        meta.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Blank => true,
            EntryPayload::Membership(membership) => {
                meta.last_membership = Membership::new(Some(log_id), membership);
                true
            }
            EntryPayload::Normal(decision) => {
                let news = describe(groups.get(&decision.broker_name), &decision);
                let took_effect = groups.apply(decision);
                // A newcomer is replaying the time before it joined.
                if took_effect
                    && meta.last_membership.get_node(&self.node_id).is_some()
                    && Some(log_id) > self.history
                    && let Some(news) = news
                {
                    info!("{news}");
                }
                took_effect
            }
        }
    }
}

fn describe(old: Option<&SyncStateSet>, decision: &Decision) -> Option<String> {
    let Decision { broker_name, group, cause, .. } = decision;
    let Some(new) = group else {
        return Some(format!("the controller forgot broker {broker_name:?}: {cause}"));
    };
    let address = |id: &ReplicaId| new.members.get(id).map_or("", |member| &member.address);
    let in_sync: Vec<&str> = new.in_sync.iter().map(address).collect();
    let news = match old {
        Some(old) if old.epoch == new.epoch && old.in_sync != new.in_sync => {
            format!("has {in_sync:?} in sync")
        }
        Some(old) if old.epoch == new.epoch && old.members != new.members => {
            format!("has the replicas {:?}", new.members.keys().map(address).collect::<Vec<_>>())
        }
        Some(old) if old.epoch == new.epoch => return None,
        _ => format!(
            "elected {:?} master for epoch {}, with {in_sync:?} in sync: {cause}",
            address(&new.master),
            new.epoch
        ),
    };
    Some(format!("broker {broker_name:?} {news}"))
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Groups;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let meta = self.applied().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let took_effect = self.apply_entry(entry);
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, groups: Groups) -> io::Result<()> {
        let image = Image { meta: meta.clone(), groups };
        self.store.save_snapshot(image.clone()).await?;
        *self.applied() = image;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.snapshot().map(|Image { meta, groups }| Snapshot { meta, snapshot: groups }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Groups;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image = self.applied().clone();
        self.store.save_snapshot(image.clone()).await?;
        Ok(Snapshot { meta: image.meta, snapshot: image.groups })
    }
}
