//! Sharing out partitions, so that as few as possible change their owner.
//!
//! Topics that have the same subscribers are shared out together, as one pool. Most groups have one
//! pool, and then the time grows as the partitions times their logarithm.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{Partition, Topic};

/// Pools that share members are evened out in turn, at most so often.
const MAX_ROUNDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Assignor {
    /// Each topic is spread evenly, and a member has the same partitions of topics that are alike.
    Range,
    /// The members' totals are even.
    Uniform,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Range, Self::Uniform].into_iter().find(|it| it.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Uniform => "uniform",
        }
    }

    /// The partitions of each of `members`, who are numbered from 0. `owners` has those before.
    pub(super) fn assign(
        self,
        subscribers: &[Subscribers<'_>],
        owners: &HashMap<Partition, usize>,
        members: usize,
    ) -> Vec<Vec<Partition>> {
        let mut readers = BTreeMap::<Topic, Vec<usize>>::new();
        for (number, it) in subscribers.iter().enumerate() {
            it.topics.iter().for_each(|&topic| readers.entry(topic).or_default().push(number));
        }
        let mut alike = BTreeMap::<_, Vec<Topic>>::new();
        for (topic, readers) in readers {
            let size = (self == Self::Range).then_some(topic.partitions);
            alike.entry((readers, size)).or_default().push(topic);
        }
        let mut pools = Vec::from_iter(alike.into_iter().map(|((readers, _), topics)| {
            let members = readers.iter().flat_map(|&it| &subscribers[it].members).copied();
            Pool::new(self, topics, members, owners)
        }));
        // Those with the fewest members have the least choice.
        pools.sort_by_key(|pool| pool.shares.len());
        let mut totals = vec![0; members];
        match self {
            Self::Uniform => {
                pools.iter().for_each(|pool| pool.count(&mut totals));
                for _ in 0..MAX_ROUNDS {
                    let moved = pools.iter_mut().map(|it| it.even_out(&mut totals, &[]));
                    if moved.sum::<usize>() == 0 {
                        break;
                    }
                }
            }
            Self::Range => {
                let mut loads = vec![0; members];
                for pool in &mut pools {
                    pool.count(&mut loads);
                    pool.even_out(&mut loads, &totals);
                    pool.count(&mut totals);
                    pool.shares.keys().for_each(|&member| loads[member] = 0);
                }
            }
        }
        let mut assigned = vec![Vec::new(); members];
        for Pool { topics, shares, .. } in pools {
            for (member, share) in shares {
                for unit in share {
                    assigned[member].extend(self.partitions(&topics, unit));
                }
            }
        }
        assigned
    }

    /// The partitions that go together with `unit`, and itself.
    fn partitions(self, topics: &[Topic], unit: Partition) -> impl Iterator<Item = Partition> {
        let others = if self == Self::Range { &topics[1..] } else { &[] };
        others.iter().map(move |topic| Partition { topic: topic.id, ..unit }).chain([unit])
    }
}

/// The members that have one subscription.
pub(super) struct Subscribers<'a> {
    pub topics: &'a [Topic],
    pub members: Vec<usize>,
}

struct Pool {
    topics: Vec<Topic>,
    /// What each member has. Under `range`, the first topic's partitions stand for all.
    shares: BTreeMap<usize, Vec<Partition>>,
    free: Vec<Partition>,
}

impl Pool {
    fn new(
        assignor: Assignor,
        topics: Vec<Topic>,
        members: impl Iterator<Item = usize>,
        owners: &HashMap<Partition, usize>,
    ) -> Self {
        let mut shares = BTreeMap::from_iter(members.map(|member| (member, Vec::new())));
        let listed = if assignor == Assignor::Range { &topics[..1] } else { &topics[..] };
        let mut free = Vec::new();
        for topic in listed {
            for unit in (0..topic.partitions).map(|index| Partition { topic: topic.id, index }) {
                let owner = assignor.partitions(&topics, unit).find_map(|it| owners.get(&it));
                owner.and_then(|it| shares.get_mut(it)).unwrap_or(&mut free).push(unit);
            }
        }
        // A share gives up its last units, which are then of all its topics.
        shares.values_mut().for_each(|share| share.sort_by_key(|unit| unit.index));
        Self { topics, shares, free }
    }

    fn count(&self, loads: &mut [usize]) {
        self.shares.iter().for_each(|(&member, share)| loads[member] += share.len());
    }

    /// Gives the free units to the least loaded members, and moves units until no move makes the
    /// loads more even. The lower of `ties` goes first. Returns how many units it has given.
    fn even_out(&mut self, loads: &mut [usize], ties: &[usize]) -> usize {
        let rank = |loads: &[usize], it: usize| (loads[it], ties.get(it).copied().unwrap_or(0), it);
        let mut all = BTreeSet::from_iter(self.shares.keys().map(|&it| rank(loads, it)));
        let holders = self.shares.iter().filter(|(_, share)| !share.is_empty());
        let mut holders = BTreeSet::from_iter(holders.map(|(&it, _)| rank(loads, it)));
        let (mut free, mut given) = (std::mem::take(&mut self.free).into_iter(), 0);
        while let Some(&(least, _, taker)) = all.first() {
            let (mut unit, mut changed) = (free.next(), [Some((taker, least + 1)), None]);
            if unit.is_none()
                && let Some(&(most, _, giver)) = holders.last().filter(|it| it.0 > least + 1)
            {
                unit = self.shares.get_mut(&giver).and_then(Vec::pop);
                changed[1] = Some((giver, most - 1));
            }
            let Some(unit) = unit else { break };
            self.shares.entry(taker).or_default().push(unit);
            for (member, load) in changed.into_iter().flatten() {
                all.remove(&rank(loads, member));
                holders.remove(&rank(loads, member));
                loads[member] = load;
                all.insert(rank(loads, member));
                holders.extend((!self.shares[&member].is_empty()).then(|| rank(loads, member)));
            }
            given += 1;
        }
        given
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topics(sizes: &[i32]) -> Vec<Topic> {
        sizes.iter().zip(0..).map(|(&partitions, id)| Topic { id, partitions }).collect()
    }

    fn owners(assigned: &[Vec<Partition>]) -> HashMap<Partition, usize> {
        let all = assigned.iter().zip(0..).flat_map(|(own, n)| own.iter().map(move |&it| (it, n)));
        let owners = HashMap::from_iter(all);
        assert_eq!(owners.len(), assigned.iter().map(Vec::len).sum::<usize>(), "two owners");
        owners
    }

    #[test]
    fn a_thousand_members_are_even_and_a_newcomer_moves_only_its_own_share() {
        let topics = topics(&[2500; 4]);
        for (assignor, loads, share) in
            [(Assignor::Uniform, 10..=10, 9), (Assignor::Range, 8..=12, 8)]
        {
            let of = |count| [Subscribers { topics: &topics, members: Vec::from_iter(0..count) }];
            let first = assignor.assign(&of(1000), &HashMap::default(), 1000);
            assert!(first.iter().all(|own| loads.contains(&own.len())));
            let before = owners(&first);
            let after = owners(&assignor.assign(&of(1001), &before, 1001));
            let moved = Vec::from_iter(after.iter().filter(|(it, owner)| before[it] != **owner));
            assert_eq!((after.len(), moved.len()), (10_000, share));
            assert!(moved.iter().all(|(_, owner)| **owner == 1000));
        }
    }

    #[test]
    fn range_gives_a_member_the_same_partitions_of_topics_of_one_size() {
        let topics = topics(&[7, 7, 3]);
        let subscribers = [Subscribers { topics: &topics, members: vec![0, 1, 2] }];
        let apart = (0..7).map(|index| (Partition { topic: 1, index }, index as usize % 2));
        let apart = apart.chain([(Partition { topic: 0, index: 0 }, 2)]).collect();
        let owners = owners(&Assignor::Range.assign(&subscribers, &apart, 3));
        let of = |topic, size| {
            Vec::from_iter((0..size).map(|index| owners[&Partition { topic, index }]))
        };
        assert_eq!(of(0, 7), of(1, 7));
        assert_eq!(BTreeSet::from_iter(of(2, 3)).len(), 3);
    }

    #[test]
    fn with_any_subscriptions_all_is_assigned_evenly_and_stays() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let all = topics(&[(); 5].map(|()| random.i32(1..20)));
            let mut before = HashMap::default();
            for _ in 0..4 {
                let mut some = || Vec::from_iter(all.iter().copied().filter(|_| random.bool()));
                let read = [(); 6].map(|()| some());
                let each = read
                    .iter()
                    .zip(0..)
                    .map(|(it, n)| Subscribers { topics: it, members: vec![n] });
                let subscribers = Vec::from_iter(each);
                let assignor = if seed % 3 == 0 { Assignor::Range } else { Assignor::Uniform };
                let assigned = assignor.assign(&subscribers, &before, 6);
                before = owners(&assigned);
                let wanted = BTreeSet::from_iter(read.iter().flatten());
                assert_eq!(before.len() as i32, wanted.iter().map(|it| it.partitions).sum::<i32>());
                for (partition, &owner) in &before {
                    let reads = |n: usize| read[n].iter().any(|it| it.id == partition.topic);
                    let load = |n: usize| {
                        let counts = |it: &&Partition| {
                            assignor == Assignor::Uniform || it.topic == partition.topic
                        };
                        assigned[n].iter().filter(counts).count()
                    };
                    assert!(reads(owner), "seed {seed}");
                    assert!((0..6).all(|n| !reads(n) || load(n) + 1 >= load(owner)), "seed {seed}");
                }
                assert_eq!(
                    owners(&assignor.assign(&subscribers, &before, 6)),
                    before,
                    "seed {seed}"
                );
            }
        }
    }
}
