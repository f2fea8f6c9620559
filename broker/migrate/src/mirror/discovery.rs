//! Finding the source's topics and groups, making them at the target, and keeping a copier on each queue.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;
use ringmq_admin::time::now;
use ringmq_client::Broker;
use ringmq_cluster::{TopicSettings, perm};
use ringmq_records::name;
use ringmq_remoting::body::{BrokerData, MessageQueue, SubscriptionGroupConfig, TopicConfig};
use tokio::task::{JoinHandle, spawn_local};
use tracing::{info, warn};

use super::copier::{self, Progress};
use super::metrics::Lag;
use super::{Link, Mirror, MirrorError, Result, Share};

/// Each queue that is copied has a pull waiting at its broker.
const MAX_QUEUES: usize = 65_536;

struct Running {
    link: Link,
    progress: Rc<Progress>,
    /// The offsets that the source queue held when it was last asked.
    held: std::ops::Range<u64>,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What one source broker has, by topic, with the offsets that each queue holds.
type Findings = BTreeMap<String, (Share, Vec<std::ops::Range<u64>>)>;
type Groups = BTreeMap<String, SubscriptionGroupConfig>;

pub(super) async fn run(mirror: &Rc<Mirror>) {
    let mut running = BTreeMap::<MessageQueue, Running>::new();
    loop {
        let refreshed = mirror.refresh().await;
        let mut is_whole = refreshed.as_ref().inspect_err(|why| warn!("{why}")).is_ok();
        let brokers = match refreshed {
            Err(MirrorError::Setup(_)) => Vec::new(),
            _ => mirror.from.brokers(),
        };
        let discoveries = brokers.iter().enumerate().map(|(index, it)| discover(mirror, it, index));
        for (broker, findings) in brokers.iter().zip(join_all(discoveries).await) {
            match findings {
                Ok((findings, has_all)) => {
                    let name = &broker.broker_name;
                    is_whole &=
                        has_all & update_copiers(mirror, &mut running, name, findings, has_all);
                }
                Err(why) => {
                    warn!("cannot survey {}: {why}", broker.broker_name);
                    is_whole = false;
                }
            }
        }
        mirror.metrics.show(lags(&running), is_whole);
        tokio::time::sleep(mirror.settings.interval).await;
    }
}

/// False if some queue could not be taken on.
fn update_copiers(
    mirror: &Rc<Mirror>,
    running: &mut BTreeMap<MessageQueue, Running>,
    broker: &str,
    findings: Findings,
    has_all: bool,
) -> bool {
    let mut shares = mirror.shares.borrow_mut();
    let is_gone = |topic: &str| has_all && !findings.contains_key(topic);
    running.retain(|queue, _| queue.broker_name != broker || !is_gone(&queue.topic));
    shares.retain(|topic, by_broker| {
        by_broker.retain(|name, _| name != broker || !is_gone(topic));
        !by_broker.is_empty()
    });
    for (topic, (share, bounds)) in findings {
        if let Some(first) = share.links.first().filter(|it| !running.contains_key(&it.from)) {
            info!("copying {topic} from {broker} to {}", first.to.broker_name);
        }
        for (link, held) in share.links.iter().zip(bounds) {
            if let Some(known) = running.get_mut(&link.from).filter(|it| it.link == *link) {
                known.held = held;
            } else if running.len() < MAX_QUEUES {
                let progress = Rc::default();
                let task =
                    spawn_local(copier::run(Rc::clone(mirror), link.clone(), Rc::clone(&progress)));
                running.insert(
                    link.from.clone(),
                    Running { link: link.clone(), progress, held, task },
                );
            } else {
                warn!(
                    "a mirror copies {MAX_QUEUES} queues at most; share the topics among several"
                );
                return false;
            }
        }
        shares.entry(topic).or_default().insert(broker.into(), share);
    }
    true
}

fn lags(running: &BTreeMap<MessageQueue, Running>) -> BTreeMap<&str, Lag> {
    let mut topics = BTreeMap::<_, Lag>::new();
    for (queue, Running { progress, held, .. }) in running {
        let topic = topics.entry(&*queue.topic).or_default();
        let lag = held.end.saturating_sub(progress.next.get().unwrap_or(0).max(held.start));
        topic.messages += lag;
        topic.failing_queues += u64::from(progress.is_failing.get());
        if progress.next.get().is_some() && lag > 0 || progress.is_failing.get() {
            topic.millis = topic.millis.max(now().saturating_sub(progress.through.get()));
        }
    }
    topics
}

/// A source broker's topics, and whether that is all of them. One that fails holds up no other.
async fn discover(mirror: &Mirror, source: &BrokerData, index: usize) -> Result<(Findings, bool)> {
    let name = &source.broker_name;
    let ask = async |it: Broker| Ok((it.topics().await?, it.groups().await?));
    let (topics, groups) = mirror.from.call(name, ask).await?;
    let is_wanted = |topic: &&String| {
        let is_internal = name::is_system_topic(topic)
            || name::is_retry_topic(topic)
            || [name, &source.cluster, &name::reply_topic(&source.cluster)].contains(topic);
        !is_internal && mirror.settings.topics.include(topic)
    };
    let mut shares = BTreeMap::from_iter(
        topics.keys().filter(is_wanted).map(|it| (it.clone(), Share::default())),
    );
    if shares.is_empty() {
        return Ok((Findings::new(), true));
    }
    let target = pair(mirror, name, index, &groups).await?;
    let readers = read_offsets(mirror, name, &groups, &mut shares).await?;
    let (mut findings, mut has_all) = (Findings::new(), true);
    let present = prepare_groups(mirror, &target, &groups, &readers).await;
    for (topic, mut share) in shares {
        let Some(config) = topics.get(&topic) else { continue };
        let queue = |broker: &str, queue_id| MessageQueue {
            topic: topic.clone(),
            broker_name: broker.into(),
            queue_id,
        };
        let link = |id| Link {
            from: queue(name, id),
            to: queue(&target, id),
            group: mirror.group_for(&target),
        };
        share.links = (0..config.read_queue_nums.min(MAX_QUEUES as u32) as i32).map(link).collect();
        // Whatever the target says, the lag must be seen to grow.
        if let Ok(present) = &present
            && let Err(why) = prepare_topic(mirror, &target, config, present.get(&topic)).await
        {
            warn!("cannot create {topic} on {target}: {why}");
            has_all = false;
        }
        let stats = mirror.from.call(name, async |it| it.topic_stats_table(&topic).await).await;
        match stats.map(|stats| stats.offset_table.0) {
            Ok(stats) => {
                let held =
                    |it: &Link| stats.get(&it.from).map_or(0..0, |it| it.min_offset..it.max_offset);
                let bounds = share.links.iter().map(held).collect();
                findings.insert(topic, (share, bounds));
            }
            Err(why) => {
                warn!("cannot copy {topic} from {name}: {why}");
                has_all = false;
            }
        }
    }
    if let Err(why) = &present {
        warn!("cannot survey the target {target}: {why}");
    }
    Ok((findings, has_all && present.is_ok()))
}

/// The target broker of a source broker. It must never change, or a queue's order would break, so
/// the name of the mirror's group at the source records it.
async fn pair(mirror: &Mirror, source: &str, index: usize, groups: &Groups) -> Result<String> {
    let prefix = mirror.group_for("");
    let targets = Vec::from_iter(mirror.to.brokers().into_iter().map(|it| it.broker_name));
    if let Some(group) = groups.keys().find(|group| group.starts_with(&prefix)) {
        let listed = targets.into_iter().find(|target| mirror.group_for(target) == *group);
        return Ok(listed.unwrap_or_else(|| group[prefix.len()..].into()));
    }
    let same_name = targets.iter().find(|target| *target == source);
    let target = same_name.or(targets.get(index % targets.len().max(1))).ok_or_else(|| {
        MirrorError::Setup("no broker is registered at the target; start one".into())
    })?;
    let group = SubscriptionGroupConfig::new(mirror.group_for(target));
    mirror.from.call(source, async |it| it.create_group(&group).await).await?;
    Ok(target.clone())
}

/// Adds the groups' offsets to the shares, and a share for each reader's retries. Returns the readers.
async fn read_offsets<'a>(
    mirror: &Mirror,
    source: &str,
    groups: &'a Groups,
    shares: &mut BTreeMap<String, Share>,
) -> Result<BTreeSet<&'a String>> {
    let mut readers = BTreeSet::new();
    let is_wanted = |group: &&String| {
        !name::is_internal_group(group)
            && !group.contains(name::MIRROR_MARK)
            && mirror.settings.groups.include(group)
    };
    for group in groups.keys().filter(is_wanted) {
        let stats =
            mirror.from.call(source, async |it| it.consume_stats(group, None).await).await?;
        let (queues, retries) = (stats.offset_table.0, name::retry_topic(group));
        if !queues.keys().any(|queue| shares.contains_key(&queue.topic)) {
            continue;
        }
        readers.insert(group);
        shares.entry(retries).or_default().committed.entry(group.clone()).or_default();
        for (queue, offsets) in queues {
            if let Some(share) = shares.get_mut(&queue.topic) {
                share
                    .committed
                    .entry(group.clone())
                    .or_default()
                    .insert(queue.queue_id, offsets.consumer_offset);
            }
        }
    }
    Ok(readers)
}

/// Returns the topics that the target has.
async fn prepare_groups(
    mirror: &Mirror,
    target: &str,
    groups: &Groups,
    readers: &BTreeSet<&String>,
) -> Result<BTreeMap<String, TopicConfig>> {
    let own = SubscriptionGroupConfig::new(mirror.target_group());
    let prepare = async |broker: Broker| {
        let present = broker.groups().await?;
        let wanted = readers.iter().map(|&name| &groups[name]).chain([&own]);
        for group in wanted.filter(|group| !present.contains_key(&group.group_name)) {
            broker.create_group(group).await?;
            warn_left_out(&group.settings().ignored_attributes());
        }
        broker.topics().await
    };
    Ok(mirror.to.call(target, prepare).await?)
}

/// A topic that exists is only ever given more queues.
async fn prepare_topic(
    mirror: &Mirror,
    target: &str,
    source: &TopicConfig,
    present: Option<&TopicConfig>,
) -> Result<()> {
    let queues = source.read_queue_nums;
    let request = match present {
        Some(present) if present.read_queue_nums >= queues => return Ok(()),
        Some(present) => {
            let had = present.settings();
            let grown = TopicSettings { read_queues: queues, write_queues: queues, ..had.clone() };
            TopicConfig::change(Some(&had), &grown)
        }
        None => TopicConfig {
            write_queue_nums: queues,
            perm: perm::READ_WRITE,
            ..source.settings().portable().into()
        }
        .to_request(),
    };
    mirror.to.call(target, async |it| it.call(request).await).await?;
    if present.is_none() {
        let source = source.settings();
        warn_left_out(&source.attributes_missing_from(&source.portable()));
    }
    Ok(())
}

fn warn_left_out(attributes: &[String]) {
    if !attributes.is_empty() {
        warn!("these attributes are not copied: {}", attributes.join(", ").escape_debug());
    }
}
