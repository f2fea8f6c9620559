//! Storing and reading a group's offsets in this broker group's queues, for any coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use ringmq_engine::catalog::Topic;
use ringmq_engine::{Commit, Error, ErrorKind, LogCommand, QueueRef};
use ringmq_store::{GroupId, LogId, QueueId, QueueOffset};
use serde::{Deserialize, Serialize};

use super::{Coordinator, PROTOCOL};
use crate::control::coordination::{Stamp, in_time};

pub(super) const COMMIT: &str = "groups.commit";
pub(super) const FETCH: &str = "groups.fetch";
const NO_EPOCH: i32 = -1;
/// What tools commit to send a group to a partition's start. Kafka gives it back as it came.
const EARLIEST: i8 = -2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
}

/// Some of a topic's queues in one broker group, each by its number.
#[derive(Serialize, Deserialize)]
pub(super) struct Queues<T> {
    pub topic: String,
    /// The topic's id. It is 0 in an answer.
    pub id: u128,
    pub queues: Vec<(u32, T)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CommitCall {
    pub stamp: Stamp,
    pub group: String,
    /// `None` removes an offset.
    pub topics: Vec<Queues<Option<Committed>>>,
    /// They are synced whatever the flush mode, as the decision of their transaction is.
    #[serde(default)]
    pub synced: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FetchCall {
    pub stamp: Stamp,
    pub group: String,
    /// `None` for all.
    pub topics: Option<Vec<Queues<()>>>,
}

impl Committed {
    /// `None` for a negative offset other than [`EARLIEST`]: clients take it for no offset.
    pub(super) fn new(offset: i64, leader_epoch: i32, metadata: &str) -> Option<Self> {
        (offset >= 0 || offset == i64::from(EARLIEST)).then(|| Self {
            offset,
            leader_epoch: leader_epoch.max(NO_EPOCH),
            metadata: metadata.into(),
        })
    }

    /// The annotation is the epoch and then the metadata, or nothing if it has neither.
    /// [`EARLIEST`] is offset 0 to the other protocol, and takes the place of the epoch.
    fn encode(&self) -> Commit {
        let (offset, epoch) = match u64::try_from(self.offset) {
            Ok(offset) => (offset, self.leader_epoch),
            Err(_) => (0, EARLIEST.into()),
        };
        let annotation = match (epoch, self.metadata.as_bytes()) {
            (NO_EPOCH, []) => Arc::default(),
            (epoch, metadata) => [&epoch.to_le_bytes(), metadata].concat().into(),
        };
        Commit { offset: QueueOffset(offset), annotation }
    }

    fn decode(Commit { offset, annotation }: &Commit) -> Self {
        let (epoch, metadata) = match annotation.split_first_chunk() {
            Some((epoch, metadata)) => (i32::from_le_bytes(*epoch), metadata),
            None => (NO_EPOCH, &[][..]),
        };
        let (offset, leader_epoch) = match epoch == i32::from(EARLIEST) {
            true => (EARLIEST.into(), NO_EPOCH),
            false => (offset.0 as i64, epoch),
        };
        Self { offset, leader_epoch, metadata: String::from_utf8_lossy(metadata).into() }
    }
}

impl Coordinator {
    /// Ends once the commits are stored. For each topic, it tells whether that was found.
    pub(super) async fn store_commits(&self, call: CommitCall) -> Result<Vec<bool>, Error> {
        let CommitCall { stamp, group, topics, synced } = call;
        self.load().await?;
        let sets_any = topics.iter().flat_map(|it| &it.queues).any(|it| it.1.is_some());
        let id = match sets_any {
            true => Some(self.open(&group, true).await?),
            false => self.control.shared.catalog().offsets_of(&group),
        };
        // From here until the commands are sent, nothing is awaited, which keeps them in order.
        self.role.terms.check(&self.role.journal, &stamp.broker, stamp.term)?;
        self.control.front_ends.check_sole(&group, PROTOCOL)?;
        let (mut by_log, mut found) = (BTreeMap::<LogId, Vec<_>>::new(), Vec::new());
        for Queues { topic, id, queues } in &topics {
            let topic = self.own_part(topic, *id).ok().flatten();
            let own = topic.as_ref().map_or(&[][..], |topic| &topic.queues);
            let has_all = queues.iter().all(|&(number, _)| (number as usize) < own.len());
            for (number, committed) in queues.iter().filter(|_| has_all) {
                let QueueRef { log, id } = own[*number as usize];
                by_log
                    .entry(log)
                    .or_default()
                    .push((id, committed.as_ref().map(Committed::encode)));
            }
            found.push(has_all);
        }
        let Some(id) = id else { return Ok(found) };
        if !self.role.terms.is_in_order(&group, &stamp) {
            return Err(ErrorKind::Busy.because("a later request has overtaken it; try again"));
        }
        let shared = &self.control.shared;
        let write = |(log, commits)| {
            let stored =
                shared.write(log, move |done| LogCommand::Commit { group: id, commits, done });
            let synced = synced.then(|| shared.write(log, LogCommand::AwaitSynced));
            async {
                stored.await?;
                OptionFuture::from(synced).await.unwrap_or(Ok(()))
            }
        };
        let stored = join_all(by_log.into_iter().map(write));
        in_time(async { stored.await.into_iter().collect::<Result<(), _>>() }).await?;
        Ok(found)
    }

    /// The offsets that exist, once they are stored.
    pub(super) async fn read_commits(
        &self,
        call: FetchCall,
    ) -> Result<Vec<Queues<Committed>>, Error> {
        let FetchCall { stamp, group, topics } = call;
        self.load().await?;
        self.role.accept(&stamp).await?;
        self.control.queues.await_established().await?;
        let Some(id) = self.control.shared.catalog().offsets_of(&group) else {
            return Ok(Vec::new());
        };
        self.role.terms.is_in_order(&group, &stamp);
        let mut by_log = BTreeMap::<LogId, Option<Vec<QueueId>>>::new();
        if topics.is_none() {
            by_log.extend(self.control.shared.message_logs.iter().map(|&log| (log, None)));
        }
        for Queues { topic, id, queues } in topics.iter().flatten() {
            let Some(topic) = self.own_part(topic, *id)? else { continue };
            for queue in queues.iter().filter_map(|&(number, ())| topic.queues.get(number as usize))
            {
                by_log.entry(queue.log).or_default().get_or_insert_default().push(queue.id);
            }
        }
        let commits = in_time(self.commits_in(id, by_log)).await?;
        let mut names =
            Vec::from_iter(commits.keys().filter_map(|&it| self.control.index.topic_of(it)));
        names.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        names.dedup_by(|a, b| a.name() == b.name());
        let of_topic = |topic: &Arc<Topic>| {
            let committed =
                |(number, queue)| Some((number, Committed::decode(commits.get(queue)?)));
            let queues = (0..).zip(&topic.queues).filter_map(committed).collect();
            Queues { topic: topic.name().into(), id: 0, queues }
        };
        Ok(names.iter().map(of_topic).collect())
    }

    async fn commits_in(
        &self,
        group: GroupId,
        by_log: BTreeMap<LogId, Option<Vec<QueueId>>>,
    ) -> Result<foldhash::HashMap<QueueRef, Commit>, Error> {
        let shared = &self.control.shared;
        let read = |(log, queues)| {
            let commits =
                shared.ask(log, move |reply| LogCommand::Commits { group, queues, reply });
            (log, commits, shared.write(log, LogCommand::FlushOffsets))
        };
        let mut all = foldhash::HashMap::default();
        for (log, commits, stored) in Vec::from_iter(by_log.into_iter().map(read)) {
            all.extend(commits.await?.into_iter().map(|(id, it)| (QueueRef { log, id }, it)));
            stored.await?;
        }
        Ok(all)
    }

    /// This broker group's part of a topic. It is an error if that is of another topic of the name.
    fn own_part(&self, name: &str, id: u128) -> Result<Option<Arc<Topic>>, Error> {
        let own = self.control.shared.catalog().topic(name).cloned();
        match self.control.shared.cluster.load().topic(name) {
            Some(known) if own.is_some() && (known.id != id || known.local().is_none()) => {
                Err(ErrorKind::Busy.because("the topic is being created again; try again"))
            }
            _ => Ok(own),
        }
    }
}
