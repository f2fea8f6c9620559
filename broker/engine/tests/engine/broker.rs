//! The shards' owner: it carries their batches, does their logs' work, and keeps the time.
//!
//! A shard gets a turn only if it has input or its deadline has come, as on a data thread. So a
//! deadline that a shard fails to report shows as a request without an answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use ringmq_cluster::replicas::ReplicationMode;
use ringmq_cluster::{TopicSettings, attributes};
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::{Catalog, Row, Topic};
use ringmq_engine::quota::Turn;
use ringmq_engine::{
    Acks, Action, Append, Batch, Client, ClientId, Done, Error, ErrorKind, Filter, FilterKind,
    LogCommand, Op, Output, Placement, QueueRef, Read, ReadOutcome, ReplyTo, Shard, ShardCommand,
    ShardConfig, ShardId,
};
use ringmq_records::batch;
use ringmq_replication::LinkTimeouts;
use ringmq_store::{
    Class, DiskFile, Flush, GroupId, Limits, LogId, Now, QueueId, QueueOffset, Store, StoreOptions,
    Work,
};

use crate::common;
use crate::disk::{SimDisk, SimFile};

/// When every test begins, in Unix milliseconds.
pub const START: i64 = 1_800_000_000_000;
pub const GROUP: GroupId = GroupId(1);
pub const OTHER_GROUP: GroupId = GroupId(2);

/// Queue 0 of a plain topic. Shard 0 writes it.
pub const QUEUE: QueueRef = queue(2, 0);
/// Queue 1 of that topic. Shard 1 writes it, if there are two shards.
pub const FAR_QUEUE: QueueRef = queue(1, 1);
/// The queues of a topic that suppresses duplicates for 10 s.
pub const DEDUP_QUEUES: [QueueRef; 2] = [queue(2, 2), queue(2, 3)];
pub const PRIORITY_QUEUES: [QueueRef; 2] = [queue(2, 4), queue(2, 5)];

const fn queue(log: u16, id: u32) -> QueueRef {
    QueueRef { log: LogId(log), id: QueueId(id) }
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    for (queues, attribute) in [
        ([QUEUE, FAR_QUEUE], None),
        (DEDUP_QUEUES, Some((attributes::DEDUP_WINDOW, "10"))),
        (PRIORITY_QUEUES, Some((attributes::MESSAGE_TYPE, "PRIORITY"))),
    ] {
        let mut settings = TopicSettings::new(common::topic(queues[0].id), 2);
        settings.attributes.extend(attribute.map(|(name, value)| (name.into(), value.into())));
        catalog.insert(Row::Topic(Arc::new(Topic::new(settings, "default".into(), queues.into()))));
    }
    catalog
}

pub struct Options {
    pub shards: usize,
    pub in_memory_bytes: u64,
    pub settings: BrokerConfig,
}

impl Default for Options {
    fn default() -> Self {
        let settings = BrokerConfig::dev(Path::new("/store"), 0, ([127, 0, 0, 1], 0).into());
        Self { shards: 1, in_memory_bytes: u64::MAX, settings }
    }
}

struct Thread {
    shard: Shard<SimDisk>,
    has_input: bool,
    mailbox: Vec<(ShardId, Batch<SimFile>)>,
    work: Vec<(LogId, Work<SimDisk>)>,
}

pub struct Broker {
    pub disk: SimDisk,
    /// While it is true, the logs' work waits.
    pub is_disk_stalled: bool,
    pub now: Now,
    /// Whose the next requests are. They are submitted to its shard.
    pub client: Client,
    options: Options,
    catalog: Arc<ArcSwap<Catalog>>,
    threads: Vec<Thread>,
    requests: u32,
    answers: BTreeMap<u32, Answer>,
}

/// A time that is after the start of the clock that all quotas in the process share.
pub fn start_instant() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

pub fn client(shard: u16, connection: u64) -> Client {
    Client::new(ClientId { shard: ShardId(shard), connection }, [127, 0, 0, 1].into())
}

impl Broker {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    pub fn with_two_shards() -> Self {
        Self::with(Options { shards: 2, ..Options::default() })
    }

    pub fn with(options: Options) -> Self {
        let mut broker = Self {
            disk: SimDisk::new(fastrand::Rng::with_seed(1)),
            is_disk_stalled: false,
            now: Now { instant: start_instant(), unix_millis: START },
            client: client(0, 1),
            options,
            catalog: Arc::new(ArcSwap::from_pointee(catalog())),
            threads: Vec::new(),
            requests: 0,
            answers: BTreeMap::new(),
        };
        broker.open();
        broker
    }

    fn open(&mut self) {
        let options = StoreOptions {
            root: "/store".into(),
            log_folders: vec!["/store/commitlog".into()],
            classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
            logs_per_class: Some(2),
            threads: 1,
            largest_segment: 16 << 20,
            largest_append: 1024,
            index_keys: true,
            fresh_id: 7,
        };
        let mut logs = Store::open(&self.disk, &options, self.now).unwrap().logs;
        let Options { shards, in_memory_bytes, ref settings } = self.options;
        let silence = Duration::from_secs(60);
        for id in ShardId::all(shards) {
            let config = ShardConfig {
                id,
                shards,
                settings,
                store_host: ([127, 0, 0, 1], 10911).into(),
                mode: ReplicationMode::Async,
                link_timeouts: LinkTimeouts { lag: None, gap: 0, silence, catch_up_rate: 0 },
                is_copy: false,
                in_memory_bytes,
                started: self.now,
                catalog: Arc::clone(&self.catalog),
                counters: Arc::default(),
            };
            let own = logs.extract_if(.., |it| ShardId::owning(it.log.id(), shards) == id);
            let mut shard = Shard::new(config, own.map(|it| it.log).collect(), self.now);
            shard.set_serving(true);
            let (mailbox, work) = Default::default();
            self.threads.push(Thread { shard, has_input: true, mailbox, work });
        }
        self.settle();
    }

    pub fn cut_power_and_restart(&mut self) {
        self.threads.clear();
        self.disk.machine().cut_power();
        self.open();
    }

    /// A shard, for input that its next turn takes up.
    pub fn shard(&mut self, index: usize) -> &mut Shard<SimDisk> {
        let thread = &mut self.threads[index];
        thread.has_input = true;
        thread.shard.begin_turn(self.now);
        &mut thread.shard
    }

    /// One turn of one shard. The work that it starts is done in its next.
    pub fn turn(&mut self, index: usize) {
        let Thread { shard, has_input, mailbox, work } = &mut self.threads[index];
        *has_input = false;
        shard.begin_turn(self.now);
        work.extract_if(.., |_| !self.is_disk_stalled).for_each(|it| perform(shard, it));
        let mut batches = std::mem::take(mailbox);
        batches.iter_mut().for_each(|(_, batch)| shard.receive(batch));
        shard.run();
        while let Some(action) = shard.next_action() {
            match action {
                Action::Work(log, next) => work.push((log, next)),
                Action::Prefetch { prefetch, file, offset, len } => {
                    let len = len.min((file.size().unwrap() - offset) as usize);
                    let outcome = file.read(&mut vec![0; len], offset);
                    shard.prefetched(prefetch, (&file, offset), outcome.as_ref().copied());
                }
                Action::LogFailed(_) => {}
                _ => unreachable!("there is no other replica"),
            }
        }
        let mut extents = Vec::new();
        while let Some((to, result)) = shard.next_result(&mut extents) {
            assert_eq!(to.shard, shard.id(), "a result comes out where its request went in");
            let mut records = match &result {
                Ok(Output::Leased(leased)) => common::split(&leased.copies),
                _ => Vec::new(),
            };
            records.extend(common::fetch(&std::mem::take(&mut extents)));
            let earlier = self.answers.insert(to.request, Answer { result, records });
            assert!(earlier.is_none(), "an operation gets one result");
        }
        shard.end_turn();
        let from = shard.id();
        for (sender, batch) in batches {
            self.threads[sender.index()].shard.recycle(batch);
        }
        for to in ShardId::all(self.threads.len()) {
            let batch = self.threads[index].shard.take_batch(to);
            self.threads[to.index()].mailbox.extend(batch.map(|batch| (from, batch)));
        }
    }

    /// Runs the shards until none has anything to do at the present time.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let is_due = |thread: &Thread| {
                thread.has_input
                    || !thread.mailbox.is_empty()
                    || !(thread.work.is_empty() || self.is_disk_stalled)
                    || thread.shard.deadline().is_some_and(|at| at <= self.now.instant)
            };
            let due = Vec::from_iter((0..self.threads.len()).filter(|&i| is_due(&self.threads[i])));
            if due.is_empty() {
                return;
            }
            due.into_iter().for_each(|index| self.turn(index));
        }
        panic!("the shards do not come to rest");
    }

    /// Lets time pass, from one deadline to the next.
    pub fn advance(&mut self, millis: u64) {
        let (began, until) = (self.now, self.in_millis(millis));
        self.settle();
        while self.now.instant < until {
            let deadlines = self.threads.iter().filter_map(|it| it.shard.deadline());
            let instant = deadlines.fold(until, Instant::min);
            let unix_millis = began.unix_millis + (instant - began.instant).as_millis() as i64;
            self.now = Now { instant, unix_millis };
            self.settle();
        }
    }

    pub fn in_millis(&self, millis: u64) -> Instant {
        self.now.instant + Duration::from_millis(millis)
    }

    pub fn topic(&self, queue: QueueRef) -> Arc<Topic> {
        Arc::clone(self.catalog.load().topic(&common::topic(queue.id)).unwrap())
    }

    pub fn new_request(&mut self) -> ReplyTo {
        self.requests += 1;
        ReplyTo { shard: self.client.id.shard, request: self.requests, part: 0 }
    }

    /// `adjust` may change an append that is neither held nor checked for duplicates.
    pub fn append(
        &mut self,
        queue: QueueRef,
        records: &[u8],
        adjust: impl FnOnce(&mut Append),
    ) -> ReplyTo {
        let (to, len) = (self.new_request(), records.len());
        let mut append =
            Append { queue, len, acks: Acks::All, hold: None, dedup: None, is_light: false };
        adjust(&mut append);
        self.shard(to.shard.index()).append(to, append, |out| out.extend_from_slice(records));
        to
    }

    pub fn append_later(
        &mut self,
        queue: QueueRef,
        records: Vec<u8>,
        turn: Option<Turn>,
    ) -> ReplyTo {
        let (to, client, len) = (self.new_request(), self.client.id, records.len());
        let append =
            Append { queue, len, acks: Acks::All, hold: None, dedup: None, is_light: false };
        self.shard(to.shard.index()).append_later((to, client), append, records, turn);
        to
    }

    pub fn submit(&mut self, queue: QueueRef, op: Op) -> ReplyTo {
        let (to, client) = (self.new_request(), self.client.clone());
        self.shard(to.shard.index()).submit(to, &client, queue, op);
        to
    }

    pub fn is_waiting(&mut self, request: ReplyTo) -> bool {
        self.settle();
        !self.has_answer(request)
    }

    /// Whether the turns so far have answered the request. It runs no further turn.
    pub fn has_answer(&self, request: ReplyTo) -> bool {
        self.answers.contains_key(&request.request)
    }

    /// The answer that the request gets without any time passing.
    #[track_caller]
    pub fn answer(&mut self, request: ReplyTo) -> Answer {
        self.settle();
        self.answers.get_mut(&request.request).expect("the request is still waiting").take()
    }

    #[track_caller]
    pub fn call(&mut self, queue: QueueRef, op: Op) -> Answer {
        let request = self.submit(queue, op);
        self.answer(request)
    }

    /// Runs a command that writes, on the shard of the queue's log.
    pub fn command(
        &mut self,
        queue: QueueRef,
        command: impl FnOnce(Done) -> LogCommand<SimFile>,
    ) -> Result<(), ErrorKind> {
        let (done, mut outcome) = tokio::sync::oneshot::channel();
        let owner = ShardId::owning(queue.log, self.threads.len());
        self.shard(owner.index()).command(ShardCommand::Log(queue.log, command(done)));
        self.settle();
        outcome.try_recv().expect("the command is still waiting").map_err(|error| error.kind)
    }

    /// Stores a message for each body, with the body as its tag too.
    pub fn send(&mut self, queue: QueueRef, bodies: &[&str]) {
        for body in bodies {
            let request = self.append(queue, &record(queue, body), |_| {});
            self.answer(request).appended();
        }
    }

    /// Stores one batch, with a record for each value.
    pub fn send_batch(&mut self, queue: QueueRef, values: &[&str]) {
        let mut bytes = Vec::new();
        let mut builder = batch::BatchBuilder::new(&mut bytes, None);
        for value in values {
            builder.push(START, None, Some(value.as_bytes()), std::iter::empty());
        }
        builder.finish(false);
        let (to, batch) = (self.new_request(), batch::Batch::parse(&bytes).unwrap());
        self.shard(to.shard.index()).append_batch(
            to,
            queue,
            (batch, ringmq_engine::BatchKind::Plain),
            (Acks::All, false),
        );
        self.answer(to).result.unwrap();
    }

    /// The bodies of all the queue's messages.
    pub fn contents(&mut self, queue: QueueRef) -> Vec<String> {
        self.call(queue, Op::Read(Read { group: GroupId(99), ..read_from(0) })).bodies()
    }

    pub fn commit(&mut self, queue: QueueRef, offset: u64) {
        self.call(queue, Op::Commit { group: GROUP, offset: QueueOffset(offset) }).done();
    }

    pub fn committed(&mut self, queue: QueueRef) -> Option<u64> {
        self.call(queue, Op::CommittedOffset { group: Some(GROUP), or_default: false }).offset()
    }

    pub fn reset(&mut self, queue: QueueRef, offset: u64) {
        let offset = QueueOffset(offset);
        let reset = |done| LogCommand::ResetOffset { queue: queue.id, group: GROUP, offset, done };
        self.command(queue, reset).unwrap();
    }
}

fn perform(shard: &mut Shard<SimDisk>, (log, work): (LogId, Work<SimDisk>)) {
    match work {
        Work::Write { file, offset, bytes, durable, .. } => {
            let written = file.write(&bytes, offset);
            let result = written.and_then(|()| if durable { file.sync() } else { Ok(()) });
            shard.written(log, result.map(|()| bytes.len()));
        }
        Work::Sync(file) => shard.synced(log, file.sync()),
        Work::Task(task) => {
            shard.command(ShardCommand::Log(log, LogCommand::TaskDone(task.run(drop))));
        }
    }
}

/// A record whose tag is its body.
pub fn record(queue: QueueRef, body: &str) -> Vec<u8> {
    common::encode(queue.id, body.as_bytes(), &[(ringmq_records::properties::TAGS, body)])
}

pub fn tags(expression: &str) -> Filter {
    Filter::parse(FilterKind::Tags, expression).unwrap()
}

/// A read by [`GROUP`] that takes every message and does not wait.
pub fn read_from(offset: u64) -> Read {
    Read {
        group: GROUP,
        topic: (Arc::new(Topic::new(TopicSettings::new("t", 0), String::new(), Vec::new())), 0),
        from: Some(QueueOffset(offset)),
        limits: Limits { messages: 32, bytes: 1 << 20, scanned: 800 },
        filter: tags("*"),
        commit: None,
        checks_start: false,
        wait_until: None,
        quota: None,
        reports_lag: false,
    }
}

/// An operation's result. Each accessor panics at a result of another kind.
pub struct Answer {
    pub result: Result<Output, Error>,
    pub records: Vec<Vec<u8>>,
}

impl Answer {
    /// What stays behind still shows that the request has had its one result.
    fn take(&mut self) -> Self {
        let result = Err(Error::invalid("the test has taken this answer"));
        std::mem::replace(self, Self { result, records: Vec::new() })
    }

    pub fn bodies(&self) -> Vec<String> {
        let body = |it: &Vec<u8>| str::from_utf8(common::parse(it).body()).unwrap().to_owned();
        self.records.iter().map(body).collect()
    }

    #[track_caller]
    pub fn error(&self) -> ErrorKind {
        self.result.as_ref().unwrap_err().kind
    }

    #[track_caller]
    pub fn done(&self) {
        assert!(matches!(self.result, Ok(Output::Done)), "{:?}", self.result);
    }

    #[track_caller]
    pub fn appended(&self) -> u64 {
        let Ok(Output::Appended { offset, .. }) = self.result else { panic!("{:?}", self.result) };
        offset.0
    }

    #[track_caller]
    pub fn placed(&self) -> Vec<Placement> {
        let Ok(Output::Placed(placements)) = &self.result else { panic!("{:?}", self.result) };
        placements.clone()
    }

    /// How a read has ended, and where the next should start.
    #[track_caller]
    pub fn read(&self) -> (ReadOutcome, u64) {
        let Ok(Output::Read(read)) = self.result else { panic!("{:?}", self.result) };
        (read.outcome, read.next.0)
    }

    #[track_caller]
    pub fn offset(&self) -> Option<u64> {
        let Ok(Output::Offset(offset)) = self.result else { panic!("{:?}", self.result) };
        offset.map(|offset| offset.0)
    }
}
