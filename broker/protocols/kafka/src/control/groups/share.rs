//! The members of share groups, and the attributes that every master needs of them.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_cluster::GroupSettings;
use ringmq_cluster::share::{OffsetReset, ShareSettings};
use ringmq_control::Control;
use ringmq_engine::{Error, Probe, QueueRef};
use ringmq_store::Now;

use super::Coordinator;
use super::listing::{no_group, operations};
use crate::control::Asker;
use crate::control::Starts;
use crate::control::coordination::TIMEOUT;
use crate::groups::{Group, ShareGroup, text};
use crate::refusal::Refusal;

pub(super) const CONFIGURE: &str = "groups.configure";
pub(super) const ATTRIBUTES: &str = "groups.attributes";

/// Names and values. `None` removes an attribute.
pub(in crate::control) type Changes = Vec<(String, Option<String>)>;

/// The attributes that a share group has at its coordinator.
pub(in crate::control) async fn attributes_of(
    control: &Control,
    group: &str,
) -> Result<Changes, Error> {
    let coordinator =
        control.shared.cluster.load().group_coordinator(group).map(|it| it.name.clone());
    let broker = coordinator.unwrap_or_else(|| control.shared.config.broker_name.clone());
    control.cluster.calls.call_master(&broker, ATTRIBUTES, &group, TIMEOUT).await
}

/// Changes a group's attributes on every master. After an error, some may have the change.
pub(in crate::control) async fn configure(
    control: &Control,
    group: &str,
    changes: &Changes,
) -> Result<(), Error> {
    let (view, call) = (control.shared.cluster.load_full(), (group, changes));
    let calls = view
        .members
        .groups
        .iter()
        .map(|it| control.cluster.calls.call_master(&it.name, CONFIGURE, &call, TIMEOUT));
    join_all(calls).await.into_iter().collect()
}

impl Coordinator {
    pub(in crate::control) async fn share_heartbeat(
        &self,
        asker: &Asker,
        mut request: ShareGroupHeartbeatRequest,
    ) -> ShareGroupHeartbeatResponse {
        let mixed = ResponseError::GroupIdNotFound;
        let beat = async {
            let name = self.admit(asker, &request.group_id, Actions::SUB).await?;
            ShareGroup::check_heartbeat(&request)?;
            for topic in request.subscribed_topic_names.iter_mut().flatten() {
                topic.0 = text(&asker.stored(topic));
                asker.demand(Actions::SUB, Kind::Topic, topic)?;
            }
            let joins = request.member_epoch == 0;
            if joins {
                self.open_to_join(&name, mixed).await?;
            }
            let (topics, call) =
                (self.topics.seen_by(&self.control.shared, asker, None), self.call(asker));
            let response = self.change(&name, |group| {
                group.share(joins).map(|it| it.heartbeat(&request, &topics, &call))
            });
            let response = response.flatten().ok_or_else(|| match joins {
                true => Refusal::new(
                    mixed,
                    "the group has members that are no share consumers; stop those first",
                ),
                false => Refusal::new(
                    ResponseError::UnknownMemberId,
                    "the group has no such member; join again",
                ),
            })??;
            self.settle(&name).await.map(|()| response)
        };
        beat.await.unwrap_or_else(|why: Refusal| {
            ShareGroupHeartbeatResponse::default()
                .with_error_code(why.code())
                .with_error_message(why.text())
        })
    }

    pub(in crate::control) async fn describe_shares(
        &self,
        asker: &Asker,
        request: ShareGroupDescribeRequest,
    ) -> ShareGroupDescribeResponse {
        let (admitted, view) = (
            self.admit_all(asker, &request.group_ids).await,
            self.control.shared.cluster.load_full(),
        );
        let shown = |name: &str| {
            asker.shown(name).filter(|_| asker.who.sees(Kind::Topic, name)).map(String::from)
        };
        let describe = |name: String| {
            let describe = |it: &Group| {
                Some(
                    it.as_share()?
                        .describe(shown, |id| Some(view.topic_by_id(id)?.name.to_string())),
                )
            };
            let other = || Refusal::new(ResponseError::GroupIdNotFound, "it is not a share group");
            let described =
                self.read(&name, describe).ok_or_else(|| no_group(&name))?.ok_or_else(other)?;
            Ok(match request.include_authorized_operations {
                true => described.with_authorized_operations(operations(asker, &name)),
                false => described,
            })
        };
        let groups = admitted.into_iter().map(|(id, name)| {
            let refused = |why: Refusal| {
                DescribedGroup::default().with_error_code(why.code()).with_error_message(why.text())
            };
            name.and_then(describe).unwrap_or_else(refused).with_group_id(id.clone())
        });
        ShareGroupDescribeResponse::default().with_groups(groups.collect())
    }

    pub(super) fn attributes_here(&self, group: &str) -> Changes {
        let catalog = self.control.shared.catalog();
        let all = catalog.group(group).into_iter().flat_map(|it| it.settings.attributes());
        all.filter(|it| ShareSettings::has(it.0))
            .map(|(name, value)| (name.into(), Some(value)))
            .collect()
    }

    /// It creates the group if it must.
    pub(super) async fn configure_here(
        &self,
        (group, changes): (String, Changes),
    ) -> Result<(), Error> {
        self.load().await?;
        self.open(&group, true).await?;
        let change = |had: Option<&GroupSettings>| {
            let mut settings = had.cloned().unwrap_or_else(|| GroupSettings::new(&group));
            changes.iter().for_each(|(name, value)| settings.set_attribute(name, value.as_deref()));
            Ok(settings)
        };
        self.control.catalog.update_group(&group, change).await
    }

    /// Creates this broker's part of a share group whose member has come to fetch, if it must. A start by
    /// time goes by the records' own times, which only a scan finds.
    pub(in crate::control) async fn open_share_group(
        &self,
        name: String,
        queues: Vec<QueueRef>,
    ) -> Result<Starts, Error> {
        let control = &self.control;
        if control.shared.catalog().group(&name).is_none() {
            let attributes = attributes_of(control, &name).await?;
            if !control.shared.live().auto_create_subscription_group {
                self.require_group(&name).await.map_err(|_| Error::unknown_group(&name))?;
            }
            self.configure_here((name.clone(), attributes)).await?;
        }
        let (group, mut starts) =
            (control.shared.catalog().require_group(&name)?.clone(), Starts::default());
        let OffsetReset::ByDuration(age) = group.settings.share().offset_reset else {
            return Ok(starts);
        };
        let since = Now::read().unix_millis.saturating_sub_unsigned(age.as_millis() as u64).max(0);
        let probes = Vec::from_iter(BTreeSet::from_iter(queues).into_iter().map(|queue| Probe {
            queue,
            group: Some(group.id),
            with_times: false,
        }));
        for (probe, stats) in probes.iter().zip(control.queues.probe(&probes).await?) {
            if stats.committed.is_none() {
                let found = control.lookups.by_record_time(probe.queue, Some(since)).await?;
                starts.insert(probe.queue, found.map_or(stats.bounds.next, |it| it.0));
            }
        }
        Ok(starts)
    }
}
