//! A share session: one member of a share group, on one connection.
//!
//! Its leases are those of POP. They are released when the session ends or its connection closes.

mod rounds;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use ringmq_access::{Actions, Kind};
use ringmq_cluster::perm;
use ringmq_cluster::share::{OffsetReset, ShareSettings};
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::catalog::Group;
use ringmq_engine::{Holder, Op, QueueRef, Shard};
use ringmq_net::{Budget, Charge, Stall};
use ringmq_records::name;
use ringmq_store::OsDisk;
use rounds::{Current, Part};

use super::request::{Request, Served};
use crate::control::{Event, Opened, Starts};
use crate::refusal::Refusal;
use crate::wire::share::{PartitionKey, ShareRequest};
use crate::wire::{Frame, TopicRef};
use crate::{names, partitions};

/// Tells the watches of a share session from those of a fetch.
pub(super) const WATCH: u32 = 1 << 31;
const MAX_PARTITIONS: usize = 50_000;

struct Member {
    group: String,
    id: String,
    holder: Holder,
    /// The epoch of its next request.
    next_epoch: i32,
}

struct Partition {
    key: PartitionKey,
    is_in_session: bool,
    /// The queue in which the member may hold records.
    leased_in: Option<QueueRef>,
    is_watched: bool,
    /// Its last read has found nothing. That holds while it is watched, up to `recheck_at`.
    is_empty: bool,
    recheck_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Sharing {
    member: Option<Member>,
    /// A partition's index is the number of its watch, so it stays for the life of the connection.
    partitions: Vec<Partition>,
    indexes: HashMap<PartitionKey, usize>,
    /// The index of the partition that is asked first.
    turn: usize,
    current: Option<Current>,
    opening: Option<Opened>,
    starts: Starts,
}

impl Sharing {
    pub(super) fn on_arrival(&mut self, watch: u32) {
        if let Some(partition) = self.partitions.get_mut((watch & !WATCH) as usize) {
            (partition.is_watched, partition.is_empty) = (false, false);
        }
    }

    /// Ends the session, and gives its records to the group's other members.
    pub(super) fn end(&mut self, shard: &mut Shard<OsDisk>) {
        let Some(Member { holder, .. }) = self.member.take() else { return };
        for partition in &mut self.partitions {
            partition
                .leased_in
                .take()
                .into_iter()
                .for_each(|queue| shard.release_leases(queue, holder));
            (partition.is_in_session, partition.is_empty) = (false, false);
        }
    }

    /// Starts or continues the session that the request names.
    fn follow(
        &mut self,
        request: &ShareRequest,
        key: ApiKey,
        group: &Group,
        shard: &mut Shard<OsDisk>,
    ) -> Result<Holder, Refusal> {
        let ShareSettings { lock_millis, delivery_limit, .. } = group.settings.share();
        let is_same = |it: &Member| {
            (&*it.group, &*it.id, it.holder.group)
                == (group.name(), request.member.as_str(), group.id)
        };
        if request.epoch == 0 && key == ApiKey::ShareFetch {
            if !request.acknowledged.is_empty() {
                return Err(Refusal::new(
                    ResponseError::InvalidRequest,
                    "a session's first request acknowledges nothing",
                ));
            }
            self.end(shard);
            let holder =
                Holder { group: group.id, id: fastrand::u64(1..), lease_millis: 0, delivery_limit };
            self.member = Some(Member {
                group: group.name().into(),
                id: request.member.to_string(),
                holder,
                next_epoch: 0,
            });
        }
        let not_found = || {
            Refusal::new(ResponseError::ShareSessionNotFound, "this connection has no such session")
        };
        let member = self.member.as_mut().filter(|it| is_same(it)).ok_or_else(not_found)?;
        if request.epoch != -1 && request.epoch != member.next_epoch {
            return Err(Refusal::new(
                ResponseError::InvalidShareSessionEpoch,
                "the session expects another epoch",
            ));
        }
        member.next_epoch = member.next_epoch.checked_add(1).unwrap_or(1);
        member.holder =
            Holder { lease_millis: lock_millis.into(), delivery_limit, ..member.holder };
        Ok(member.holder)
    }

    fn add(&mut self, key: PartitionKey) -> Result<(), Refusal> {
        if !self.indexes.contains_key(&key) {
            if self.partitions.len() >= MAX_PARTITIONS {
                return Err(Refusal::new(
                    ResponseError::UnknownServerError,
                    "a connection shares 50,000 partitions; subscribe to fewer",
                ));
            }
            self.indexes.insert(key, self.partitions.len());
            let (is_in_session, leased_in, is_watched, is_empty, recheck_at) = Default::default();
            self.partitions.push(Partition {
                key,
                is_in_session,
                leased_in,
                is_watched,
                is_empty,
                recheck_at,
            });
        }
        self.partitions[self.indexes[&key]].is_in_session = true;
        Ok(())
    }
}

impl<'a> Request<'a> {
    /// Serves a ShareFetch or a ShareAcknowledge.
    #[inline(never)]
    pub(super) fn share(&mut self, frame: &Frame<'_>) -> Served {
        if let Err(stall) = self.connections.check_budget(Budget::Control) {
            return Ok(Some(stall));
        }
        let request = ShareRequest::parse(frame)?;
        let mut sharing = self.session.sharing.take().unwrap_or_default();
        let group = self.share_group(&request, &mut sharing);
        let stall = group.is_none().then_some(Stall::Suspended);
        if let Some(group) = group {
            let id = self.connections.open_request(self.id, Charge::FREE);
            let mut current = Current::new(id, frame.head, &request, self.shard.now().instant);
            if let Err(refusal) = group
                .and_then(|group| self.begin_share(request, &group, &mut sharing, &mut current))
            {
                current.refuse(refusal);
            }
            sharing.current = Some(current);
        }
        self.session.sharing = Some(sharing);
        self.continue_share();
        Ok(stall)
    }

    /// `None` while the main thread creates it on this broker, or finds where it starts in new partitions.
    fn share_group(
        &mut self,
        request: &ShareRequest,
        sharing: &mut Sharing,
    ) -> Option<Result<Arc<Group>, Refusal>> {
        let (who, shared) =
            (self.session.who.as_ref().expect("it has signed in"), &self.state.context.shared);
        let stored = names::stored(who, &request.group);
        if let Err(refusal) = self.demand(ApiKey::ShareFetch, (Actions::SUB, Kind::Group), &stored)
        {
            return Some(Err(Refusal {
                error: ResponseError::GroupAuthorizationFailed,
                ..refusal
            }));
        } else if let Err(why) = name::check_group(&request.group).and(name::check_group(&stored)) {
            return Some(Err(Refusal::new(ResponseError::InvalidRequest, why)));
        }
        let group = shared.catalog.load().group(&stored).cloned();
        let is_new = |key: &&PartitionKey| request.epoch == 0 || !sharing.indexes.contains_key(key);
        let starts_by_time = |it: &Arc<Group>| {
            matches!(it.settings.share().offset_reset, OffsetReset::ByDuration(_))
        };
        let must_ask = request.added.iter().any(|it| is_new(&it))
            && group.as_ref().is_none_or(starts_by_time)
            && !shared.is_copy;
        // The client opens another session.
        let not_found = |why: &str| Refusal::new(ResponseError::ShareSessionNotFound, why);
        match sharing.opening.as_ref().map(|it| it.get().cloned()) {
            Some(None) => return None,
            Some(Some(opened)) => {
                sharing.opening = None;
                match opened {
                    Ok(starts) => sharing.starts.extend(starts),
                    Err(error) => return Some(Err(not_found(&error.message))),
                }
            }
            None if must_ask => {
                let queues = request
                    .added
                    .iter()
                    .filter(is_new)
                    .filter_map(|&key| Some(self.shared_queue(key).ok()?.1));
                let (client, queues, opened) =
                    (self.session.client.id, queues.collect(), Opened::default());
                sharing.opening = Some(Arc::clone(&opened));
                self.state.context.tell_control(Event::OpenShareGroup {
                    client,
                    group: stored.into(),
                    queues,
                    opened,
                });
                return None;
            }
            None => {}
        }
        Some(match group {
            Some(group) if group.settings.allows_consuming => Ok(group),
            Some(_) => Err(Refusal::new(
                ResponseError::GroupAuthorizationFailed,
                "the group has consumeEnable=false; set it to true",
            )),
            None => Err(not_found("this broker does not have the group")),
        })
    }

    fn begin_share(
        &mut self,
        request: ShareRequest,
        group: &Group,
        sharing: &mut Sharing,
        current: &mut Current,
    ) -> Result<(), Refusal> {
        let holder = sharing.follow(&request, current.head.key, group, self.shard)?;
        current.settings = group.settings.share();
        for key in request.added {
            if let Err(refusal) = self.shared_queue(key).and_then(|_| sharing.add(key)) {
                current.fail(key, &refusal);
            }
        }
        for &index in request.forgotten.iter().filter_map(|key| sharing.indexes.get(key)) {
            sharing.partitions[index].is_in_session = false;
        }
        for (key, settlements) in request.acknowledged {
            match self.shared_queue(key).and_then(|(_, queue)| Ok((queue, settlements?))) {
                Ok((queue, all)) => {
                    self.submit_share(current, Part::Settle(key), (queue, Op::Settle(holder, all)))
                }
                Err(refusal) => current.acknowledged(key, Err(refusal)),
            }
        }
        Ok(())
    }

    fn shared_queue(
        &self,
        (topic, partition): PartitionKey,
    ) -> Result<(&'a ClusterTopic, QueueRef), Refusal> {
        let topic = self.topic(ApiKey::ShareFetch, TopicRef::Id(topic), Actions::SUB)?;
        partitions::check_perm(topic, perm::READ)?;
        Ok((topic, partitions::queue(&self.state.context.shared, topic, partition, -1)?))
    }
}
