//! The requests about consumer groups and their offsets.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::{Client, Key, Result, address, by_topic, text};

pub struct Commit {
    pub offset: u64,
    pub metadata: Option<StrBytes>,
}

impl Client {
    /// The groups that may have offsets, and whether each has members.
    pub async fn groups(&self) -> Result<BTreeMap<String, bool>> {
        let mut groups = BTreeMap::new();
        for broker in &self.layout().brokers {
            let reply = self.call(broker, &ListGroupsRequest::default()).await?;
            self.check(reply.error_code, None)?;
            for it in reply.groups.iter().filter(|it| !it.group_type.eq_ignore_ascii_case("share"))
            {
                let has_members = !["Empty", "Dead"].contains(&it.group_state.as_str());
                *groups.entry(it.group_id.to_string()).or_default() |= has_members;
            }
        }
        Ok(groups)
    }

    pub async fn coordinator(&self, group: &str) -> Result<Rc<str>> {
        let reply = self.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        self.check(reply.error_code, reply.error_message.as_deref())?;
        Ok(address(&reply.host, reply.port))
    }

    /// An offset that an open transaction may yet change is an error.
    pub async fn commits(
        &self,
        coordinator: &str,
        group: &str,
    ) -> Result<BTreeMap<Key, Result<Commit>>> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(None)
            .with_require_stable(true);
        let reply = self.call(coordinator, &request).await?;
        if reply.error_code != GroupIdNotFound.code() {
            self.check(reply.error_code, None)?;
        }
        let mut commits = BTreeMap::new();
        for topic in reply.topics {
            let name: Rc<str> = topic.name.as_str().into();
            for it in topic.partitions {
                let commit = match (self.check(it.error_code, None), it.committed_offset.try_into())
                {
                    (Err(fault), _) => Err(fault),
                    (Ok(()), Ok(offset)) => Ok(Commit { offset, metadata: it.metadata }),
                    (Ok(()), Err(_)) => continue,
                };
                commits.insert((name.clone(), it.partition_index), commit);
            }
        }
        Ok(commits)
    }

    /// Commits as no member, which a coordinator refuses while the group has any.
    pub async fn commit(
        &self,
        coordinator: &str,
        group: &str,
        commits: Vec<(&Key, Commit)>,
    ) -> Result<()> {
        let entry = |key: &Key, commit: Commit| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(key.1)
                .with_committed_offset(commit.offset as i64)
                .with_committed_leader_epoch(-1)
                .with_committed_metadata(commit.metadata)
        };
        let topics = by_topic(commits.into_iter().map(|(key, commit)| (key, entry(key, commit))));
        let topics = topics.into_iter().map(|(name, all)| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(all)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_generation_id_or_member_epoch(-1)
            .with_topics(topics.collect());
        let reply = self.call(coordinator, &request).await?;
        let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.try_for_each(|it| self.check(it.error_code, None))
    }
}
