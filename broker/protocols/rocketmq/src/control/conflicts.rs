//! Mistakes in how a group is set up, which would otherwise lose or repeat messages silently.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ringmq_records::{Excerpt, TagFilter, name};
use ringmq_remoting::body::{ConsumerData, MessageModel};

/// The most of any one thing that a report lists.
const LISTED: usize = 5;

/// The report for a user who may not see all of the topics that [`diagnose`] would name.
pub(super) const WITHOUT_DETAILS: &str = "its members have different subscriptions, or share a \
    client id; a user who may see all of their topics gets the details";

/// What one member has subscribed to, in a form that two can be compared in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Interest {
    digest: u64,
    summary: String,
    /// The topics that the summary names.
    pub topics: Vec<String>,
}

fn list(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().checked_sub(LISTED).filter(|&more| more > 0);
    let listed = items.take(LISTED).chain(more.map(|more| format!("{more} more")));
    listed.collect::<Vec<_>>().join(separator)
}

impl Interest {
    /// `None` for a consumer that names its queues itself, and so subscribes to nothing.
    pub(super) fn of(consumer: &ConsumerData) -> Option<Self> {
        let mut topics = BTreeMap::new();
        for sub in consumer.subscription_data_set.iter().filter(|s| !name::is_retry_topic(&s.topic))
        {
            let mut terms: Vec<_> = match sub.filters_by_tag() {
                true => TagFilter::tags(&sub.sub_string).filter(|&tag| tag != "*").collect(),
                false => vec![sub.sub_string.trim()],
            };
            terms.sort_unstable();
            terms.dedup();
            topics.insert(&sub.topic, if terms.is_empty() { "*".into() } else { terms.join("||") });
        }
        let is_broadcast = consumer.message_model == MessageModel::Broadcasting;
        let digest = foldhash::quality::FixedState::default().hash_one((&topics, is_broadcast));
        let each = topics.iter().map(|(topic, filter)| format!("{topic} {}", Excerpt::of(filter)));
        let summary = list(each, ", ") + if is_broadcast { " by broadcast" } else { "" };
        let topics = Vec::from_iter(topics.into_keys().take(LISTED).cloned());
        (!topics.is_empty()).then_some(Self { digest, summary, topics })
    }
}

/// What is wrong with a group, if anything, given its members' addresses for each interest and for
/// each client id that several have. It reads only the few that it lists.
pub(super) fn diagnose<'a, A: ExactSizeIterator<Item = &'a str>>(
    by_interest: impl ExactSizeIterator<Item = (&'a Interest, A)>,
    by_shared_id: impl ExactSizeIterator<Item = (&'a str, A)>,
) -> Option<String> {
    let addresses = |addresses: A| list(addresses.map(String::from), ", ");
    let mut problems = Vec::new();
    if by_interest.len() > 1 {
        let each = by_interest.map(|(i, at)| format!("{} at {}", i.summary, addresses(at)));
        problems.push(format!(
            "its members have different subscriptions, so messages are skipped ({}): give all \
             the same, or use separate groups",
            list(each, "; ")
        ));
    }
    if by_shared_id.len() > 0 {
        let each = by_shared_id.map(|(id, at)| format!("{} at {}", Excerpt::of(id), addresses(at)));
        problems.push(format!(
            "connections share a client id, so they consume the same queues ({}): unless one has \
             just reconnected, give each its own instanceName",
            list(each, "; ")
        ));
    }
    (!problems.is_empty()).then(|| problems.join("; and "))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_diagnosis_reads_only_the_addresses_that_it_lists() {
        let (read, all) = (Cell::new(0), ["10.0.0.1:1"; 1500]);
        let addresses = || all.iter().copied().inspect(|_| read.set(read.get() + 1));
        let interest = Interest { digest: 0, summary: "t".into(), topics: Vec::new() };
        let report = diagnose(
            (0..100).map(|_| (&interest, addresses())),
            (0..100).map(|_| ("id", addresses())),
        );
        assert!(report.unwrap().contains("10.0.0.1:1, 1495 more; 95 more"));
        assert_eq!(read.get(), 2 * LISTED * LISTED);
    }
}
