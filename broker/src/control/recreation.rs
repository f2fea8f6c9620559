//! Moving consumers to the start of a topic that is deleted and created again while they are online.

use foldhash::HashSet;
use ringmq_records::name;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use ringmq_store::GroupId;
use tracing::warn;

use super::Control;
use crate::catalog::{Editor, FormerReaders, Topic};
use crate::rejection::Rejection;
use crate::worker::Probe;

impl Control {
    /// Stores which groups are consuming the topic, which is about to be deleted.
    pub(super) async fn remember_readers(
        &self,
        editor: &mut Editor,
        topic: &Topic,
    ) -> Result<(), Rejection> {
        let groups = self.online_readers(topic).await?;
        let readers = editor.former_readers.with(&topic.config.topic_name, &groups);
        if readers != editor.former_readers {
            self.put_row(FormerReaders::KEY.into(), Some(body::encode(&readers))).await?;
            editor.former_readers = readers;
        }
        Ok(())
    }

    async fn online_readers(&self, topic: &Topic) -> Result<Vec<GroupId>, Rejection> {
        let (catalog, mut readers) = (self.catalog(), Vec::new());
        for group in catalog.groups() {
            let Some(online) = catalog.subscriptions(&group.config.group_name) else { continue };
            let mut reads_it = online.topics.contains_key(&topic.config.topic_name);
            // A consumer that assigns itself queues names no topic in its heartbeats.
            if !reads_it && online.topics.keys().all(|it| name::is_retry_topic(it)) {
                let probe = |&place| Probe { place, group: Some(group.id), with_times: false };
                let probed = self.probe(&Vec::from_iter(topic.places.iter().map(probe))).await?;
                reads_it = probed.iter().any(|it| it.offset.is_some());
            }
            readers.extend(reads_it.then_some(group.id));
        }
        Ok(readers)
    }

    /// Rewinds the groups that were consuming an earlier topic with the name of this new one.
    pub(super) async fn rewind_former_readers(&self, editor: &Editor, topic: &str) {
        let readers = HashSet::from_iter(editor.former_readers.of(topic));
        if readers.is_empty() {
            return;
        }
        for group in self.catalog().groups().filter(|group| readers.contains(&group.id)) {
            let group = &group.config.group_name;
            let rewind = Command::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
                .with("topic", topic)
                .with("group", group)
                .with("timestamp", 0);
            if let Err(Rejection { remark, .. }) = self.reset_offsets(&rewind).await {
                warn!(
                    "the group {group} may skip messages of the new topic {topic}, so rewind it \
                     with `ringmq group rewind`: {remark}"
                );
            }
        }
    }
}
