//! Clients that come, go, pause and miss responses, and a coordinator that crashes while it writes.

use fastrand::Rng;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;

const CLIENTS: usize = 6;
const CLASSIC_PARTITIONS: i32 = 12;
const TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
enum Step {
    #[default]
    Join,
    Joining(Receiver<JoinGroupResponse>),
    Sync(JoinGroupResponse),
    Syncing(Receiver<SyncGroupResponse>),
    Beat,
}

#[derive(Default)]
struct Client {
    id: String,
    instance: Option<String>,
    epoch: i32,
    owned: BTreeSet<Partition>,
    /// It has timed out, and does not know yet.
    is_expelled: bool,
    paused_for: u32,
    step: Step,
    topics: Vec<&'static str>,
    /// What it is to keep, once it has got round to revoking.
    told: BTreeSet<Partition>,
    reported: Option<BTreeSet<Partition>>,
}

struct World {
    site: Site,
    random: Rng,
    has_faults: bool,
    is_classic: bool,
    /// The responses that were waiting have gone with the coordinator.
    has_just_crashed: bool,
}

impl World {
    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.u32(..one_in) == 0
    }

    /// Whether the response reaches the client. It leaves only once the rows are stored.
    fn deliver(&mut self) -> bool {
        if self.fault(40) {
            self.site.crash(|| self.random.bool());
            self.has_just_crashed = true;
            return false;
        }
        self.site.store(|| true);
        !self.fault(15)
    }

    fn new_client(&mut self, number: usize) -> Client {
        let topics = ["t0", "t1", "t2"].into_iter().filter(|it| *it == "t0" || self.random.bool());
        Client {
            topics: topics.collect(),
            id: if self.is_classic { String::new() } else { self.random.u64(..).to_string() },
            instance: (number < 2).then(|| number.to_string()),
            ..Client::default()
        }
    }

    fn stop(&mut self, client: &Client) {
        match (self.is_classic, &client.instance) {
            (true, Some(_)) => {}
            (true, None) => _ = self.site.group.leave(&client.id, None, self.site.now),
            (false, instance) => {
                let request = bare(&client.id, if instance.is_some() { -2 } else { -1 });
                _ = self.site.beat(&request.with_instance_id(instance.as_deref().map(text)));
            }
        }
    }

    /// An eager member: it gives up everything before it joins.
    fn step_classic(&mut self, client: &mut Client) {
        client.step = match std::mem::take(&mut client.step) {
            Step::Join => {
                client.owned.clear();
                Step::Joining(self.site.join(&join_request(
                    &client.id,
                    client.instance.as_deref(),
                    &["p"],
                )))
            }
            Step::Joining(mut answer) => match answer.try_recv() {
                Err(TryRecvError::Empty) => Step::Joining(answer),
                Ok(joined) if self.deliver() => {
                    match ResponseError::try_from_code(joined.error_code) {
                        None => {
                            (client.id, client.epoch) =
                                (joined.member_id.to_string(), joined.generation_id);
                            Step::Sync(joined)
                        }
                        Some(ResponseError::MemberIdRequired) => {
                            client.id = joined.member_id.to_string();
                            Step::Join
                        }
                        Some(_) => {
                            client.id.clear();
                            Step::Join
                        }
                    }
                }
                _ => Step::Join,
            },
            Step::Sync(joined) => {
                let (turn, members) = (self.random.usize(..CLIENTS), joined.members.len());
                let share = |number| {
                    (0..CLASSIC_PARTITIONS as u8)
                        .filter(|&it| (it as usize + turn) % members == number)
                        .collect()
                };
                self.site.sync(&joined, share).map_or(Step::Join, Step::Syncing)
            }
            Step::Syncing(mut answer) => match answer.try_recv() {
                Err(TryRecvError::Empty) => Step::Syncing(answer),
                Ok(synced) if synced.error_code == 0 && self.deliver() => {
                    client.owned =
                        synced.assignment.iter().map(|&it| partition(it.into())).collect();
                    Step::Beat
                }
                _ => Step::Join,
            },
            Step::Beat => match self.site.heartbeat(&client.id, client.epoch) {
                Err(_) if !self.fault(15) => Step::Join,
                _ => Step::Beat,
            },
        };
    }

    fn step_consumer(&mut self, client: &mut Client) {
        if !self.fault(2) {
            client.owned.retain(|it| client.told.contains(it));
        }
        let request = match &client.reported {
            None => whole(owning(&client.id, client.epoch, &client.owned), &client.topics),
            Some(reported) if *reported != client.owned => {
                owning(&client.id, client.epoch, &client.owned)
            }
            Some(_) => bare(&client.id, client.epoch),
        };
        let assignor = text(if client.topics.len() == 2 { "range" } else { "uniform" });
        let request = request.with_instance_id(client.instance.as_deref().map(text));
        let response = self.site.beat(&request.with_server_assignor(Some(assignor)));
        client.reported = None;
        match response {
            _ if !self.deliver() => {}
            Ok(response) => {
                (client.epoch, client.reported) =
                    (response.member_epoch, Some(client.owned.clone()));
                client.told = assigned(&response).unwrap_or(std::mem::take(&mut client.told));
                if client.is_expelled {
                    client.owned.clear();
                }
                client.owned.extend(&client.told);
                client.is_expelled = false;
            }
            Err(_) => (client.epoch, client.owned, client.told) = Default::default(),
        }
    }

    fn tick(&mut self, clients: &mut [Client]) {
        for id in self.site.pass(TICK) {
            clients.iter_mut().filter(|it| it.id == id).for_each(|it| it.is_expelled = true);
        }
        if self.fault(200) {
            self.site.topics.0[self.random.usize(..3)] += 1;
        }
        for number in 0..CLIENTS {
            let client = &mut clients[number];
            if self.fault(150) {
                if self.random.bool() {
                    self.stop(client);
                }
                *client = Client { paused_for: self.random.u32(..40), ..self.new_client(number) };
            } else if self.fault(150) {
                client.paused_for = self.random.u32(..100);
            } else if client.paused_for > 0 {
                client.paused_for -= 1;
            } else if self.is_classic {
                client.is_expelled &= !matches!(client.step, Step::Join);
                self.step_classic(client);
            } else {
                self.step_consumer(client);
            }
            if std::mem::take(&mut self.has_just_crashed) {
                let waits =
                    |it: &&mut Client| matches!(it.step, Step::Joining(_) | Step::Syncing(_));
                clients.iter_mut().filter(waits).for_each(|it| it.step = Step::Join);
            }
            self.check(clients);
        }
    }

    /// Of two clients that have a partition, one has timed out, and only one can commit.
    fn check(&mut self, clients: &[Client]) {
        for (number, a) in clients.iter().enumerate() {
            for b in &clients[..number] {
                for &shared in a.owned.intersection(&b.owned) {
                    assert!(a.is_expelled || b.is_expelled, "{shared:?} has two owners");
                    let commits =
                        [a, b].map(|it| self.site.commit(&it.id, it.epoch, shared).is_ok());
                    assert_ne!(commits, [true; 2], "two members commit for {shared:?}");
                }
            }
        }
    }
}

fn simulate(seed: u64, is_classic: bool) {
    println!("seed {seed}");
    fastrand::seed(seed);
    let (site, random) = (Site::new(&[5, 5, 2]), Rng::with_seed(!seed));
    let mut world = World { site, random, has_faults: true, is_classic, has_just_crashed: false };
    let mut clients = Vec::from_iter((0..CLIENTS).map(|number| world.new_client(number)));
    (0..600).for_each(|_| world.tick(&mut clients));
    world.has_faults = false;
    (0..250).for_each(|_| world.tick(&mut clients));

    let topics = BTreeSet::from_iter(clients.iter().flat_map(|it| &it.topics));
    let wanted = topics.into_iter().map(|it| world.site.topics.find(it).unwrap().partitions);
    let wanted = if is_classic { CLASSIC_PARTITIONS } else { wanted.sum() };
    let owned = Vec::from_iter(clients.iter().flat_map(|it| &it.owned));
    assert_eq!([owned.len(), BTreeSet::from_iter(&owned).len()], [wanted as usize; 2]);
    assert_eq!((world.site.state(), world.site.group.members()), ("Stable", CLIENTS));

    world.site.pass(TIMEOUTS.session + REBALANCE);
    world.site.store(|| true);
    assert_eq!((world.site.group.bytes(), world.site.stored.len()), (0, 1), "nothing is left");
}

fn seeds() -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    setting("RINGMQ_SEED").map_or(0..setting("RINGMQ_SEEDS").unwrap_or(20), |seed| seed..seed + 1)
}

#[test]
fn a_classic_group_never_has_two_owners_and_settles() {
    seeds().for_each(|seed| simulate(seed, true));
}

#[test]
fn a_consumer_group_never_has_two_owners_and_settles() {
    seeds().for_each(|seed| simulate(seed, false));
}
