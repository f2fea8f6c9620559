//! Looking for topics and their leaders, and dealing the partitions to lanes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::client::{Configs, Fault, Layout, Result};
use super::topics::Topic;
use super::{Mirror, Partition, Route, lane};

const MAX_PARTITIONS: usize = 65_536;
const TOPICS_PER_REQUEST: usize = 200;
const LEAST_PAUSE: Duration = Duration::from_millis(500);

/// A topic of the source that is copied.
#[derive(Default)]
struct Known {
    /// Its id at the source, and at the target.
    ids: (u128, Option<u128>),
    topic: Rc<Topic>,
    partitions: Vec<Rc<Partition>>,
}

#[derive(Default)]
struct Survey {
    topics: BTreeMap<Rc<str>, Known>,
    /// What is wrong, so that each thing is logged once.
    complaints: BTreeSet<String>,
    /// The target lacks something that the next survey may give it.
    is_unfinished: bool,
}

pub async fn run(mirror: &Rc<Mirror>) {
    let (mut survey, mut tasks) = (Survey::default(), BTreeMap::<Route, JoinHandle<()>>::new());
    loop {
        let known = std::mem::take(&mut survey.complaints);
        survey.is_unfinished = false;
        if let Err(fault) = survey.look(mirror).await {
            survey.complaints.insert(format!("Cannot look for topics: {fault}"));
        }
        survey.complaints.difference(&known).for_each(|it| tracing::warn!("{it}"));
        mirror.is_surveyed.set(survey.complaints.is_empty() && !survey.is_unfinished);
        tasks.retain(|_, task| !task.is_finished());
        for route in mirror.lanes.borrow().keys() {
            let start = || tokio::task::spawn_local(lane::run(mirror.clone(), route.clone()));
            tasks.entry(route.clone()).or_insert_with(start);
        }
        let interval = mirror.settings.interval;
        tokio::time::sleep(interval.min(LEAST_PAUSE)).await;
        let rest = interval.saturating_sub(LEAST_PAUSE);
        tokio::time::timeout(rest, mirror.resurvey.notified()).await.ok();
    }
}

impl Survey {
    async fn look(&mut self, mirror: &Mirror) -> Result<()> {
        let (from, to) = mirror.refresh().await?;
        let chosen = from.topics.iter().filter(|it| mirror.settings.topics.include(it.0));
        if chosen.clone().map(|it| it.1.leaders.len()).sum::<usize>() > MAX_PARTITIONS {
            return Err(Fault::Refused(format!(
                "one mirror copies up to {MAX_PARTITIONS} partitions; share --topics among several"
            )));
        }
        let names = Vec::from_iter(chosen.map(|it| it.0));
        if names.is_empty() {
            self.complaints.insert("No topic at the source matches --topics".into());
        }
        self.topics.retain(|name, _| from.topics.contains_key(name));
        for names in names.chunks(TOPICS_PER_REQUEST) {
            for (&name, configs) in names.iter().zip(mirror.from.configs(names).await?) {
                match async { self.tend(mirror, name, configs?, &from, &to).await }.await {
                    Ok(()) => {}
                    Err(fault @ Fault::Unreachable(_)) => return Err(fault),
                    Err(fault) => {
                        self.complaints.insert(format!("Cannot set up the topic {name}: {fault}"));
                    }
                }
            }
        }
        self.deal(mirror, &from, &to);
        Ok(())
    }

    async fn tend(
        &mut self,
        mirror: &Mirror,
        name: &Rc<str>,
        mut configs: Configs,
        from: &Layout,
        to: &Layout,
    ) -> Result<()> {
        let (source, target) = (&from.topics[name], to.topics.get(name));
        let (known, count) = (self.topics.entry(name.clone()).or_default(), source.leaders.len());
        let ids = (source.id, target.map(|it| it.id));
        if known.ids.0 != ids.0 || known.ids.1.is_some_and(|id| Some(id) != ids.1) {
            *known = Known::default();
        }
        known.ids = ids;
        known.topic.choose(&mut configs);
        let Some(target) = target else {
            self.is_unfinished = true;
            match known.topic.create(mirror, name, count, &configs).await {
                Ok(()) => tracing::info!(partitions = count, "Created the topic {name}"),
                Err(fault) if fault.is(&[kafka_protocol::ResponseError::TopicAlreadyExists]) => {}
                Err(fault) => return Err(fault),
            }
            mirror.resurvey.notify_one();
            return Ok(());
        };
        known.topic.measure(mirror, name).await?;
        for number in known.partitions.len()..count.min(target.leaders.len()) {
            let key = (name.clone(), number as i32);
            known.partitions.push(Rc::new(Partition::new(key, known.topic.clone())));
        }
        let is_short = target.leaders.len() < count;
        // A topic of the same name may be someone else's, whose retention must not change.
        if known.partitions.iter().any(|it| it.cursor.get().is_none()) {
            self.is_unfinished |= is_short || !configs.is_empty();
            return Ok(());
        }
        if is_short {
            self.is_unfinished = true;
            mirror.to.grow_topic(name, count).await?;
            mirror.resurvey.notify_one();
        }
        known.topic.configure(mirror, name, &configs).await
    }

    fn deal(&mut self, mirror: &Mirror, from: &Layout, to: &Layout) {
        let (mut lanes, mut partitions) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for partition in self.topics.values().flat_map(|known| &known.partitions) {
            let (name, number) = &partition.key;
            let leader = |it: &Layout| it.topics.get(name)?.leaders.get(*number as usize)?.clone();
            let route = leader(from).zip(leader(to)).map(|(from, to)| Route { from, to });
            if let Some(route) = &route {
                lanes.entry(route.clone()).or_default().push(partition.clone());
            } else {
                let side = if leader(from).is_none() { "source" } else { "target" };
                self.complaints.insert(format!(
                    "The topic {name} has partitions with no leader at the {side}; they wait"
                ));
            }
            partition.route.replace(route);
            partitions.insert(partition.key.clone(), partition.clone());
        }
        mirror.lanes.replace(lanes.into_iter().map(|(route, all)| (route, all.into())).collect());
        mirror.partitions.replace(Rc::new(partitions));
    }
}
