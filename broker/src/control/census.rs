//! Measuring many queues, a few at a time, so that no data thread has a long turn.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringmq_reactor::File;
use ringmq_store::{DiskFile, GroupId, LogId, Miss};

use super::lookup::REBUILD_CHECK;
use super::{Control, stopping};
use crate::catalog::{Place, Topic};
use crate::rejection::Rejection;
use crate::worker::{Probe, Probed};

const PROBES_IN_TURN: usize = 256;
/// In a row, with no queue done. A search among the index files takes fewer.
const MAX_MISSES: usize = 64;

type ByPlace = HashMap<Place, Arc<Topic>>;

/// With the version of the catalog that it is of.
pub(super) type TopicIndex = Option<(i64, Rc<ByPlace>)>;

/// Which of a topic's queues are meant.
pub(super) fn places(topic: &Topic, count: u32) -> &[Place] {
    &topic.places[..topic.places.len().min(count as usize)]
}

impl Control {
    pub(super) fn topics_by_place(&self) -> Rc<ByPlace> {
        let (catalog, index) = (self.catalog(), &mut *self.topic_index.borrow_mut());
        index.take_if(|(version, _)| *version != catalog.version);
        let build = || {
            let all =
                catalog.topics().flat_map(|it| it.places.iter().map(|&at| (at, Arc::clone(it))));
            (catalog.version, Rc::new(all.collect()))
        };
        Rc::clone(&index.get_or_insert_with(build).1)
    }

    /// The topics in which each group has an offset, or just one group.
    pub(super) async fn topics_with_offsets(
        &self,
        only: Option<GroupId>,
    ) -> Result<BTreeMap<GroupId, BTreeSet<String>>, Rejection> {
        let (topics, mut found) = (self.topics_by_place(), BTreeMap::<_, BTreeSet<String>>::new());
        for log in self.janitor.message_logs() {
            let keys = self.shared.with_log(log, move |log, _| {
                let wanted =
                    log.committed_offset_keys().filter(|key| only.is_none_or(|only| only == key.1));
                Vec::from_iter(wanted)
            });
            for (queue, group) in keys.await.map_err(|_| stopping())? {
                let (names, topic) =
                    (found.entry(group).or_default(), topics.get(&Place { log, queue }));
                let name = topic.map(|topic| &topic.config.topic_name);
                names.extend(name.filter(|name| !names.contains(*name)).cloned());
            }
        }
        Ok(found)
    }

    /// In the same order. Times are 0 in a log whose index does not answer.
    pub(super) async fn probe(&self, probes: &[Probe]) -> Result<Vec<Probed>, Rejection> {
        let mut by_log = BTreeMap::<_, Vec<_>>::new();
        (0..probes.len()).for_each(|at| by_log.entry(probes[at].place.log).or_default().push(at));
        let mut results = vec![Probed::default(); probes.len()];
        for (log, positions) in by_log {
            let (mut rest, mut misses) = (&positions[..], 0);
            while !rest.is_empty() {
                let some = Vec::from_iter(rest.iter().take(PROBES_IN_TURN).map(|&at| probes[at]));
                let has_given_up = misses >= MAX_MISSES;
                let probed = self.shared.with_worker(log, move |it| it.probe(&some, has_given_up));
                let (found, miss) = probed.await.map_err(|_| stopping())?;
                misses = if found.is_empty() || has_given_up { misses + 1 } else { 0 };
                rest.iter().zip(&found).for_each(|(&at, &probed)| results[at] = probed);
                rest = &rest[found.len()..];
                if let Some(miss) = miss {
                    self.overcome(log, miss).await;
                }
            }
        }
        Ok(results)
    }

    /// Reads in the page that the index lacked, or waits a little for its rebuild.
    pub(super) async fn overcome(&self, log: LogId, miss: Miss<File>) {
        if let Miss::Cold { file, offset, len, index } = miss {
            let warm = move || file.read(&mut vec![0; len], offset).is_ok();
            if tokio::task::spawn_blocking(warm).await.unwrap_or(false) {
                return;
            }
            drop(index.map(|it| self.shared.with_log(log, move |log, _| log.index_is_damaged(it))));
        }
        tokio::time::sleep(REBUILD_CHECK).await;
    }
}
