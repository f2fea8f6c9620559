//! The messages that a consumer group has given up on.
//!
//! A dead letter stays in `%DLQ%group` until it expires. Its broker keeps track of whether it has
//! been resent, so every operator sees the same.

mod queues;
mod resend;

use std::collections::BTreeMap;

use queues::{DlqOffsets, totals};
pub use resend::{Resend, ResendPlan, Resent};
use ringmq_records::name;
use ringmq_remoting::code::response::NO_PERMISSION;
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::Topics;
use crate::{Admin, Error, List, Message, Result};

const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = LetterCount)]
pub struct DeadLetterCount {
    pub group: String,
    pub waiting: u64,
    pub resent: u64,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Letters)]
pub struct DeadLetterPage {
    /// One page of dead letters. Those that are waiting come first.
    pub letters: Vec<DeadLetter>,
    /// The number of the group's dead letters that are waiting, whatever the limit.
    pub waiting: u64,
    pub resent: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Letter)]
pub struct DeadLetter {
    #[serde(flatten)]
    pub message: Message,
    pub original_topic: Option<String>,
    pub resent: bool,
}

impl Admin {
    /// Counts the dead letters of each group that has any, if the user may read them.
    pub async fn dead_letter_counts(&self) -> Result<List<DeadLetterCount>> {
        let mut rows = Vec::new();
        let (topics, mut warnings) = self.visible_topics().await?;
        for group in topics.iter().filter_map(|topic| topic.strip_prefix(name::DLQ_PREFIX)) {
            let mut own_warnings = Vec::new();
            let (waiting, resent) = match self.dlq_offsets(group, &mut own_warnings).await {
                Err(Error::Client(why)) if why.code() == Some(NO_PERMISSION) => continue,
                backlogs => totals(&backlogs?),
            };
            warnings.append(&mut own_warnings);
            let group = group.to_owned();
            rows.extend((waiting + resent > 0).then_some(DeadLetterCount {
                group,
                waiting,
                resent,
            }));
        }
        Ok(List::complete(rows, warnings))
    }

    /// The offsets of a group's dead-letter queues. Fails if there is no such group.
    async fn backlogs(&self, group: &str, warnings: &mut Vec<String>) -> Result<Vec<DlqOffsets>> {
        let backlogs = self.dlq_offsets(group, warnings).await?;
        warnings.extend(self.census(Topics::One(&name::dlq_topic(group))).await?.warnings());
        if backlogs.is_empty() {
            self.group_metadata(group).await?;
        }
        Ok(backlogs)
    }

    /// Up to `limit` of a group's dead letters after the first `skip`, or fewer if they are large.
    pub async fn dead_letters(
        &self,
        group: &str,
        mut skip: u64,
        limit: usize,
        max_body: Option<usize>,
    ) -> Result<DeadLetterPage> {
        let (mut warnings, mut letters, mut bytes) = (Vec::new(), Vec::new(), 0);
        let backlogs = self.backlogs(group, &mut warnings).await?;
        let mut ranges = Vec::new();
        for is_resent in [false, true] {
            for DlqOffsets { queue, resent, waiting, .. } in &backlogs {
                let own = if is_resent { resent } else { waiting };
                ranges.extend(own.iter().map(|range| (queue, range.clone(), is_resent)));
            }
        }
        for (queue, mut unread, resent) in ranges {
            let skipped = skip.min(unread.end - unread.start);
            (unread.start, skip) = (unread.start + skipped, skip - skipped);
            while letters.len() < limit && bytes < MAX_BYTES && !unread.is_empty() {
                let page = self.read_dlq(queue, &mut unread).await?;
                for stored in page.iter().take(limit - letters.len()) {
                    let message = Message::of(&queue.broker_name, stored, max_body);
                    bytes += message.size.min(max_body.unwrap_or(usize::MAX))
                        + stored.properties.values().map(String::len).sum::<usize>();
                    let original_topic = stored.property("RETRY_TOPIC").map(String::from);
                    letters.push(DeadLetter { message, original_topic, resent });
                }
            }
        }
        let mut real_names = BTreeMap::<String, String>::new();
        for topic in letters.iter_mut().filter_map(|it| it.original_topic.as_mut()) {
            if !real_names.contains_key(topic) {
                real_names.insert(topic.clone(), self.real_name(topic.clone()).await?);
            }
            topic.clone_from(&real_names[topic]);
        }
        let (waiting, resent) = totals(&backlogs);
        Ok(DeadLetterPage { letters, waiting, resent, warnings })
    }
}
