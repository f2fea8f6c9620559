//! The coordinator of consumer groups: it runs their state machines, and stores what those change.
//!
//! The cluster catalog says which broker group's master coordinates a consumer group. Members are
//! rows of that master's log 0. Offsets are in each queue's own log, in whichever broker group.

mod admin;
mod commits;
mod expiry;
mod fetch;
mod find;
mod listing;
mod members;
mod offsets;
mod pending;
mod presence;
mod share;
mod share_offsets;
mod stored;
mod topics;
mod transactional;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use kafka_protocol::ResponseError;
use pending::PendingOffsets;
use presence::Presence;
use ringmq_access::{Actions, Kind};
use ringmq_cluster::GroupSettings;
use ringmq_control::Control;
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::{Excerpt, name};
pub(super) use share::{Changes, attributes_of, configure};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout_at};
use topics::TopicCache;
use tracing::info;

use super::Asker;
use super::coordination::{Batch, Coordination, END_TRANSACTION, RETRY_AFTER, in_time, refusal};
use crate::groups::{Call, Group, Timeouts};
use crate::refusal::Refusal;

const PROTOCOL: &str = "Kafka";
/// For the members of all groups. Log 0 states them again whenever it drops a segment.
const MAX_BYTES: usize = 64 << 20;
struct Entry {
    group: Group,
    /// The last batch that has rows of the group.
    batch: Batch,
    /// Its place in `deadlines`.
    deadline: Option<Instant>,
    used_at: Instant,
}

pub(super) struct Coordinator {
    control: Rc<Control>,
    role: Rc<Coordination>,
    /// The groups that Kafka's clients have joined or created here.
    groups: RefCell<HashMap<String, Entry>>,
    /// It is set once `groups` has what is stored.
    loaded: OnceCell<()>,
    /// The sum of [`Group::bytes`].
    bytes: Cell<usize>,
    members: Cell<usize>,
    deadlines: RefCell<BTreeSet<(Instant, String)>>,
    deadline_moved: Notify,
    /// Nothing may join these groups or commit for them.
    deleting: RefCell<HashSet<String>>,
    pending: RefCell<PendingOffsets>,
    presence: RefCell<Presence>,
    topics: TopicCache,
    swept_in_vain_at: Cell<Option<Instant>>,
}

impl Coordinator {
    /// Even a broker without Kafka's port keeps offsets for the coordinators of others.
    pub(super) fn new(role: &Rc<Coordination>) -> Rc<Self> {
        let control = &role.control;
        let coordinator = Rc::new(Self {
            control: Rc::clone(control),
            role: Rc::clone(role),
            groups: RefCell::default(),
            loaded: OnceCell::new(),
            bytes: Cell::new(0),
            members: Cell::new(0),
            deadlines: RefCell::default(),
            deadline_moved: Notify::new(),
            deleting: RefCell::default(),
            pending: RefCell::default(),
            presence: RefCell::default(),
            topics: TopicCache::default(),
            swept_in_vain_at: Cell::new(None),
        });
        control.front_ends.add(&coordinator);
        role.serve(&coordinator, offsets::COMMIT, async |it, call| it.store_commits(call).await);
        role.serve(&coordinator, offsets::FETCH, async |it, call| it.read_commits(call).await);
        role.serve(&coordinator, admin::DELETE, async |it, call| it.delete_here(call).await);
        role.serve(&coordinator, listing::LIST, async |it, call| Ok(it.groups_here(&call)));
        role.serve(&coordinator, presence::ONLINE, async |it, call| it.report_online(call).await);
        role.serve(&coordinator, END_TRANSACTION, async |it, call| it.end_transaction(call).await);
        role.serve(&coordinator, share::CONFIGURE, async |it, call| it.configure_here(call).await);
        role.serve(&coordinator, share::ATTRIBUTES, async |it, group: String| {
            Ok(it.attributes_here(&group))
        });
        role.serve(&coordinator, share_offsets::BACKLOG, async |it, call| {
            it.backlog_here(call).await
        });
        coordinator
    }

    /// Serves until it is dropped.
    pub(super) async fn run(self: Rc<Self>) {
        let shared = &self.control.shared;
        if shared.is_copy {
            return;
        }
        let load = async {
            while shared.config.kafka.is_on() && self.load().await.is_err() {
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::join!(load, self.keep_time(), self.keep_sweeping(), self.follow_coordinators());
    }

    /// Begins this master's term, and restores the groups. It does so once.
    async fn load(&self) -> Result<(), Error> {
        let load = async || {
            self.role.begin().await?;
            let pending = self.role.replicated.rows(pending::KEY).await?;
            let (stored, timeouts) = (self.stored_groups().await?, self.timeouts());
            self.pending.borrow_mut().restore(pending);
            for (name, rows) in stored {
                self.insert(&name, Group::new(false));
                self.change(&name, |group| *group = Group::restore(rows, timeouts, Instant::now()));
            }
            Ok(())
        };
        match self.loaded.initialized() {
            true => Ok(()),
            false => in_time(self.loaded.get_or_try_init(load)).await.map(drop),
        }
    }

    fn timeouts(&self) -> Timeouts {
        let config = &self.control.shared.config.kafka.groups;
        // Members learn of a change from their heartbeats, which this keeps to 1,000 a second.
        let heartbeat = Duration::from_millis(self.members.get().clamp(1000, 5000) as u64);
        Timeouts {
            initial_delay: config.initial_rebalance_delay,
            min_session: config.min_session_timeout,
            session: config.consumer_session_timeout,
            heartbeat: heartbeat.min(config.consumer_session_timeout / 3),
        }
    }

    fn call<'a>(&self, asker: &'a Asker) -> Call<'a> {
        Call {
            version: asker.head.version,
            client_id: &asker.client_name,
            client_ip: asker.address.ip(),
            room: MAX_BYTES.saturating_sub(self.bytes.get()),
            timeouts: self.timeouts(),
            now: Instant::now(),
        }
    }

    /// The stored name of a group that this broker coordinates, if the asker may do any of `actions`.
    async fn admit(&self, asker: &Asker, group: &str, actions: Actions) -> Result<String, Refusal> {
        let stored = asker.stored(group).into_owned();
        asker.demand(actions, Kind::Group, &stored)?;
        if let Err(why) = name::check_group(group).and(name::check_group(&stored)) {
            return Err(Refusal::new(ResponseError::InvalidGroupId, why));
        }
        if !self.role.coordinates(&stored) {
            return Err(Refusal::new(
                ResponseError::NotCoordinator,
                "look the coordinator up again",
            ));
        }
        self.load().await.map_err(refusal)?;
        Ok(stored)
    }

    /// Creates the group in the catalog if it is missing, and is `vouched` for by its coordinator
    /// or groups are created on first use. Until the next `await`, it is not being deleted.
    async fn open(&self, name: &str, vouched: bool) -> Result<ringmq_store::GroupId, Error> {
        let (shared, catalog) = (&self.control.shared, &self.control.catalog);
        if shared.catalog().group(name).is_none() {
            let settings = |had: Option<&GroupSettings>| {
                Ok(had.cloned().unwrap_or_else(|| GroupSettings::new(name)))
            };
            let create = async || match vouched {
                true => catalog.update_group(name, settings).await,
                false => catalog.ensure_group(name).await.map(drop),
            };
            match create().await {
                Err(error) if error.kind == ErrorKind::LimitReached && self.make_room().await => {
                    create().await?
                }
                created => created?,
            }
            self.insert(name, Group::new(true));
        }
        if self.deleting.borrow().contains(name) {
            return Err(ErrorKind::Busy.because("the group is being deleted; try again"));
        }
        self.change(name, |_| ());
        shared.catalog().require_group(name).map(|group| group.id)
    }

    /// Does nothing if the group is known.
    fn insert(&self, name: &str, group: Group) {
        let entry = Entry { group, batch: Batch::NONE, deadline: None, used_at: Instant::now() };
        self.groups.borrow_mut().entry(name.into()).or_insert(entry);
    }

    fn read<T>(&self, name: &str, read: impl FnOnce(&Group) -> T) -> Option<T> {
        self.groups.borrow().get(name).map(|entry| read(&entry.group))
    }

    /// Every change to a group goes through here. `None` if the group is unknown.
    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let mut groups = self.groups.borrow_mut();
        let Entry { group, batch, deadline, used_at } = groups.get_mut(name)?;
        let (bytes, members) = (group.bytes(), group.members());
        let outcome = change(group);
        self.bytes.set(self.bytes.get() - bytes + group.bytes());
        self.members.set(self.members.get() - members + group.members());
        let rows = group.take_rows();
        if !rows.is_empty() || members != group.members() {
            self.presence.borrow_mut().mark_changed(name);
        }
        if !rows.is_empty() {
            *batch = self.stage_group(name, rows);
        }
        if *deadline != group.deadline() {
            let mut deadlines = self.deadlines.borrow_mut();
            deadline.iter().for_each(|&at| _ = deadlines.remove(&(at, name.into())));
            *deadline = group.deadline();
            deadlines.extend(deadline.map(|at| (at, name.into())));
            self.deadline_moved.notify_one();
        }
        *used_at = Instant::now();
        Some(outcome)
    }

    /// Ends once all changes to the group so far are stored.
    async fn settle(&self, name: &str) -> Result<(), Refusal> {
        let batch = self.groups.borrow().get(name).map_or(Batch::NONE, |entry| entry.batch);
        self.role.journal.stored(batch).await.map_err(refusal)
    }

    async fn keep_time(&self) {
        loop {
            let first = self.deadlines.borrow().first().cloned();
            match first {
                Some((at, name)) if at <= Instant::now() => {
                    let late = self.change(&name, |group| group.on_deadline(Instant::now()));
                    if let Some([first, others @ ..]) = late.as_deref() {
                        let (first, others) = (Excerpt::of(first), others.len());
                        info!(
                            "in the group {name}, the member {first} and {others} more have timed out"
                        );
                    }
                    tokio::task::yield_now().await;
                }
                Some((at, _)) => _ = timeout_at(at.into(), self.deadline_moved.notified()).await,
                None => self.deadline_moved.notified().await,
            }
        }
    }
}
