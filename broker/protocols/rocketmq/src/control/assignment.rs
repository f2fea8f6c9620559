//! Sharing a topic's queues among a group, for clients that leave that to the broker.

use std::rc::Rc;

use ringmq_client::{Cluster, NameServers};
use ringmq_control::Control;
use ringmq_engine::catalog::ConsumeMode;
use ringmq_records::{Excerpt, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{
    self, Assignment, AssignmentRequest, Assignments, MessageModel, MessageQueue, RequestMode,
    RequestModes, SetRequestMode,
};

use super::clients::Clients;
use super::{Answer, json, success};
use crate::rejection::Rejection;

/// The most queues of a topic, over all brokers. More would not fit in the answer.
const MAX_QUEUES: usize = 100_000;

/// The numbers of the queues that one of `members` gets.
type Strategy = fn(member: usize, members: usize, queues: usize) -> Vec<usize>;

fn in_blocks(member: usize, members: usize, queues: usize) -> Vec<usize> {
    let start = |member: usize| member * (queues / members) + member.min(queues % members);
    (start(member)..start(member + 1)).collect()
}

fn in_turn(member: usize, members: usize, queues: usize) -> Vec<usize> {
    (member..queues).step_by(members).collect()
}

fn request_mode(mode: ConsumeMode) -> RequestMode {
    if mode.uses_leases { RequestMode::Pop } else { RequestMode::Pull }
}

pub(super) async fn set_mode(control: &Control, request: &Command) -> Answer {
    let SetRequestMode { consumer_group, mode, pop_share_queue_num, topic } =
        body::decode(&request.body)?;
    if name::is_retry_topic(&topic) {
        return Err(Rejection::forbidden("a retry topic is always pulled; name another"));
    }
    let topic = control.shared.catalog().require_topic_known_as(&topic)?.name().to_owned();
    control.catalog.ensure_group(&consumer_group).await?;
    let mode = ConsumeMode { uses_leases: mode == RequestMode::Pop, share: pop_share_queue_num };
    control.catalog.set_mode(&consumer_group, topic, mode).await?;
    Ok(success(request))
}

pub(super) fn list_modes(control: &Control, request: &Command) -> Answer {
    let (catalog, mut all) = (control.shared.catalog(), RequestModes::default());
    for group in catalog.groups() {
        for (topic, &mode) in group.modes.iter().filter(|it| catalog.topic(it.0).is_some()) {
            let set = SetRequestMode {
                consumer_group: group.name().into(),
                mode: request_mode(mode),
                pop_share_queue_num: mode.share,
                topic: topic.clone(),
            };
            all.by_topic.entry(topic.clone()).or_default().insert(group.name().into(), set);
        }
    }
    json(request, &all)
}

pub(super) struct Assigner {
    control: Rc<Control>,
    clients: Rc<Clients>,
    cluster: Cluster,
}

impl Assigner {
    pub(super) fn new(
        control: &Rc<Control>,
        clients: &Rc<Clients>,
        name_servers: NameServers,
    ) -> Self {
        Self {
            control: control.clone(),
            clients: clients.clone(),
            cluster: Cluster::new(name_servers),
        }
    }

    pub(super) async fn assign(&self, request: &Command) -> Answer {
        let asked: AssignmentRequest = body::decode(&request.body)?;
        name::check_topic(&asked.topic)?;
        let (catalog, config) = (self.control.shared.catalog(), &self.control.shared.config);
        let topic = catalog.real_name(&asked.topic);
        let chosen = catalog.group(&asked.consumer_group).and_then(|it| it.modes.get(topic));
        let mode = chosen.copied().unwrap_or(ConsumeMode {
            uses_leases: config.pops_by_default && !name::is_retry_topic(&asked.topic),
            share: config.default_pop_share_queue_num,
        });
        let mut all = self.cluster.readable_queues(&asked.topic).await.unwrap_or_default();
        all.truncate(MAX_QUEUES);
        let queues = match Some(all).filter(|all| !all.is_empty()) {
            Some(queues)
                if config.server_load_balancer_enable
                    && asked.message_model == MessageModel::Clustering =>
            {
                let consumers = self.clients.consumers();
                share_out(&asked, queues, &consumers.client_ids(&asked.consumer_group), mode)?
            }
            all => all,
        };
        let assign = |message_queue| Assignment { message_queue, mode: request_mode(mode) };
        let message_queue_assignments =
            queues.map(|queues| queues.into_iter().map(assign).collect());
        json(request, &Assignments { message_queue_assignments })
    }
}

/// `queues` is not empty. `None` while the group has no members here.
fn share_out(
    asked: &AssignmentRequest,
    mut queues: Vec<MessageQueue>,
    members: &[&str],
    mode: ConsumeMode,
) -> Result<Option<Vec<MessageQueue>>, Rejection> {
    let strategy: Strategy = match asked.strategy_name.as_str() {
        "AVG" => in_blocks,
        "AVG_BY_CIRCLE" => in_turn,
        other => {
            return Err(Rejection::invalid(format!(
                "the broker has no strategy {}; use AVG or AVG_BY_CIRCLE, or rebalance in the client",
                Excerpt::of(other)
            )));
        }
    };
    let (count, share) = (members.len(), usize::try_from(mode.share).unwrap_or(0));
    if count == 0 {
        return Ok(None);
    }
    if mode.uses_leases && (share == 0 || share + 1 >= count) {
        queues.iter_mut().for_each(|queue| queue.queue_id = -1);
        queues.dedup();
        return Ok(Some(queues));
    }
    let numbers = match members.binary_search(&asked.client_id.as_str()) {
        Err(_) => Vec::new(),
        Ok(member) if !mode.uses_leases => strategy(member, count, queues.len()),
        Ok(member) if count > queues.len() => vec![member % queues.len()],
        Ok(member) => (member..=member + share)
            .flat_map(|other| strategy(other % count, count, queues.len()))
            .collect(),
    };
    Ok(Some(numbers.into_iter().map(|number| queues[number].clone()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_are_shared_as_the_clients_share_them() {
        let all = |strategy: Strategy, members, queues| -> Vec<_> {
            (0..members).map(|member| strategy(member, members, queues)).collect()
        };
        assert_eq!(all(in_blocks, 3, 8), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(all(in_blocks, 3, 2), [vec![0], vec![1], vec![]]);
        assert_eq!(all(in_turn, 3, 5), [vec![0, 3], vec![1, 4], vec![2]]);
    }
}
