//! The messages that a consumer group has given up on.
//!
//! A dead letter stays in `%DLQ%group` until it expires. Its broker keeps track of whether it has
//! been resent, so every operator sees the same.

mod queues;
mod resend;

use queues::{Backlog, totals};
pub use resend::{Resend, ResendPlan, Resent};
use ringmq_records::name;
use ringmq_remoting::code::response::NO_PERMISSION;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Admin, Error, List, Message, Result};

const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize, ToSchema)]
pub struct LetterCount {
    pub group: String,
    pub waiting: u64,
    pub resent: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Letters {
    /// One page of dead letters. Those that are waiting come first.
    pub letters: Vec<Letter>,
    /// The number of the group's dead letters that are waiting, whatever the limit.
    pub waiting: u64,
    pub resent: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Letter {
    #[serde(flatten)]
    pub message: Message,
    pub original_topic: Option<String>,
    pub resent: bool,
}

impl Admin {
    /// Counts the dead letters of each group that has any, if the user may read them.
    pub async fn letter_counts(&self) -> Result<List<LetterCount>> {
        let mut rows = Vec::new();
        let (topics, mut warnings) = self.visible_topics().await?;
        for group in topics.iter().filter_map(|topic| topic.strip_prefix(name::DLQ_PREFIX)) {
            let mut remarks = Vec::new();
            let (waiting, resent) = match self.dlq_offsets(group, &mut remarks).await {
                Err(Error::Client(why)) if why.code() == Some(NO_PERMISSION) => continue,
                backlogs => totals(&backlogs?),
            };
            warnings.append(&mut remarks);
            let group = group.to_owned();
            rows.extend((waiting + resent > 0).then_some(LetterCount { group, waiting, resent }));
        }
        Ok(List::complete(rows, warnings))
    }

    /// The offsets of a group's dead-letter queues. Fails if there is no such group.
    async fn backlogs(&self, group: &str, warnings: &mut Vec<String>) -> Result<Vec<Backlog>> {
        let backlogs = self.dlq_offsets(group, warnings).await?;
        if backlogs.is_empty() {
            self.group_census(group).await?;
        }
        Ok(backlogs)
    }

    /// Up to `limit` of a group's dead letters after the first `skip`, or fewer if they are large.
    pub async fn letters(
        &self,
        group: &str,
        mut skip: u64,
        limit: usize,
        max_body: Option<usize>,
    ) -> Result<Letters> {
        let (mut warnings, mut letters, mut bytes) = (Vec::new(), Vec::new(), 0);
        let backlogs = self.backlogs(group, &mut warnings).await?;
        let mut ranges = Vec::new();
        for is_resent in [false, true] {
            for Backlog { queue, resent, waiting, .. } in &backlogs {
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
                    letters.push(Letter { message, original_topic, resent });
                }
            }
        }
        let (waiting, resent) = totals(&backlogs);
        Ok(Letters { letters, waiting, resent, warnings })
    }
}
