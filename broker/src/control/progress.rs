//! Telling where one message stands with a group.

use ringmq_cluster::progress::DeliveryState;
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::body::MessageProgress;
use ringmq_remoting::body::{self, SubscriptionData};
use ringmq_store::{GroupId, QueueId};

use super::consumers::SHOWN_CHARS;
use super::{Answer, Control, stopping, success};
use crate::catalog::Group;
use crate::notes::skips::Coverage;
use crate::notes::{Note, read_offset};
use crate::shared::Log;
use crate::worker::Probe;

/// A filter that has been cut would give wrong answers.
fn is_whole(subscription: &SubscriptionData) -> bool {
    subscription.sub_string.chars().count() < SHOWN_CHARS
}

/// `pulled_to` is how far the group's consumers have been served.
fn standing(
    log: &Log,
    queue: QueueId,
    group: GroupId,
    offset: u64,
    pulled_to: u64,
) -> DeliveryState {
    let popped_to = Note::NextToPop.read(log, queue, group, 0).and_then(read_offset);
    // Pops are acknowledged in any order, so the group's offset can lie before some that are done.
    let done_to = popped_to.or(log.committed_offset(queue, group).map(|it| it.0)).unwrap_or(0);
    match offset {
        _ if Note::Lease.read(log, queue, group, offset).is_some() => DeliveryState::InFlight,
        _ if offset < done_to => Coverage::read(log, queue, group).standing(offset),
        _ if offset < pulled_to => DeliveryState::InFlight,
        _ => DeliveryState::Waiting,
    }
}

impl Control {
    pub(super) async fn message_progress(&self, request: &Command) -> Answer {
        let (topic, name) = (self.named_topic(request)?, request.required("group")?);
        let group = self.catalog().offsets_of(name).unwrap_or(Group::STAND_IN);
        let place = topic.place(request.required("queueId")?, topic.places.len())?;
        let offset = request.required("offset")?;
        let probed = self.probe(&[Probe { place, group: Some(group), with_times: false }]).await?;
        let pulled_to = probed[0].pulled_to;
        let ask = move |log: &mut Log, _| standing(log, place.queue, group, offset, pulled_to);
        let standing = self.shared.with_log(place.log, ask).await.map_err(|_| stopping())?;

        let first = topic.places[0];
        let noted = self.shared.with_log(first.log, move |log, _| {
            serde_json::from_slice(Note::Filter.read(log, first.queue, group, 0)?).ok()
        });
        let noted = noted.await.map_err(|_| stopping())?;
        let consumers = self.consumers.borrow();
        let live =
            consumers.shown_subscriptions(name).and_then(|it| it.get(&topic.config.topic_name));
        let mut subscription = live.cloned().or(noted);
        // Only the start of a long filter is kept, which cannot tell what the group was given.
        let is_cut = subscription.take_if(|it| !is_whole(it)).is_some();
        let standing = if is_cut && matches!(standing, DeliveryState::Passed) {
            DeliveryState::Unknown
        } else {
            standing
        };
        Ok(success(request)
            .with_body(body::encode(&MessageProgress { state: standing, subscription })))
    }

    /// Before a group's last member leaves, which takes its subscriptions along.
    pub(super) fn note_subscriptions(&self, name: &str) {
        let (catalog, consumers) = (self.catalog(), self.consumers.borrow());
        let Some(group) = catalog.group(name).map(|group| group.id) else {
            return;
        };
        for (topic, subscription) in consumers.shown_subscriptions(name).into_iter().flatten() {
            let topic = catalog.topic(topic).filter(|_| !name::is_retry_topic(topic));
            let Some(&first) = topic.and_then(|topic| topic.places.first()) else {
                continue;
            };
            let takes_all = matches!(subscription.sub_string.trim(), "" | "*");
            let value = match takes_all {
                true => Vec::new(),
                false => body::encode(&SubscriptionData { sub_version: 0, ..subscription.clone() }),
            };
            drop(self.shared.with_log(first.log, move |log, _| {
                let noted = Note::Filter.read(log, first.queue, group, 0).unwrap_or_default();
                // Only a group with an offset is asked about, and offsets are bounded.
                let is_reader = log.committed_offset(first.queue, group).map(|it| it.0).is_some();
                if noted != value && is_reader && log.check_writable().is_ok() {
                    log.set_group_state(Note::Filter.key(first.queue, group, 0), &value);
                }
            }));
        }
    }
}
