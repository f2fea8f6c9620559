//! Both ends of a replication link. Messages and frames get right checksums, so that what is
//! behind those is reached. Whatever a copy takes, it must open with afterwards.
#![no_main]

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use ringmq_cluster::replicas::ReplicaId;
use ringmq_fuzz::disk::SimDisk;
use ringmq_fuzz::replicas::{CLASS, QUEUE, STORE_ID, blank_disk, master, now, options};
use ringmq_replication::wire::Message;
use ringmq_replication::{AckPolicy, LinkOutput, LinkTimeouts, Links};
use ringmq_store::{
    CopyPlan, DiskFile, EpochHistory, GroupId, Log, LogDescriptor, LogId, Position, QueueOffset,
};
use ringmq_store::{OpenMode, Store};

const SESSION: u64 = 5;
const PEER: ReplicaId = ReplicaId(1);

#[derive(Arbitrary, Debug)]
enum Number {
    Small(u16),
    Pages(u8),
    Any(u64),
}

#[derive(Arbitrary, Debug)]
enum Step {
    Raw(Vec<u8>),
    /// The kind of a message, and its fields.
    Message(u8, [Number; 4]),
    /// One of the master's segments, with patches.
    Segment(bool, Vec<(u16, u8)>),
    Wait(u16),
}

/// The master's segments, and what each holds.
static SOUND: LazyLock<[(Range<Position>, Vec<u8>); 2]> = LazyLock::new(|| {
    let (store, mut from) = (master(&blank_disk()), Position(0));
    [(); 2].map(|()| {
        let stretch = store.logs[0].log.slice_from(from, usize::MAX).unwrap().unwrap();
        let mut bytes = vec![0; stretch.bytes.len];
        stretch.bytes.file.read(&mut bytes, 0).unwrap();
        from = stretch.segment.end;
        (stretch.segment, bytes)
    })
});

fn seal_frames(mut rest: &mut [u8]) {
    let len_of = |frame: &[u8]| Some(u32::from_le_bytes(*frame.get(12..)?.first_chunk()?) as usize);
    while let Some(len @ 48..) = len_of(rest)
        && let Some(frame) = rest.split_off_mut(..len)
    {
        let checksum = crc_fast::crc32_iscsi(&frame[8..]) ^ STORE_ID as u32;
        frame[4..8].copy_from_slice(&checksum.to_le_bytes());
    }
}

fn bytes_of(step: Step) -> Vec<u8> {
    match step {
        Step::Raw(bytes) => bytes,
        Step::Message(kind, fields) => {
            let [a, b, c, d] = fields.map(|field| match field {
                Number::Small(number) => Position(number.into()),
                Number::Pages(count) => Position(u64::from(count) * 4096),
                Number::Any(number) => Position(number),
            });
            let message = match kind % 4 {
                0 => Message::Bytes { segment: a..b, position: c, len: d.0 as u32 },
                1 => Message::Status { end: a, confirmed: b, next_segment: c..d },
                2 => Message::Ack { stored: a, credit: b },
                _ => Message::Offset {
                    queue: QUEUE,
                    group: GroupId(a.0 as u32),
                    offset: QueueOffset(b.0),
                },
            };
            message.encode(SESSION).into()
        }
        Step::Segment(is_second, patches) => {
            let (segment, mut bytes) = SOUND[usize::from(is_second)].clone();
            let len = bytes.len();
            patches.into_iter().for_each(|(at, byte)| bytes[usize::from(at) % len] = byte);
            seal_frames(&mut bytes);
            let message = Message::Bytes { position: segment.start, segment, len: len as u32 };
            [&message.encode(SESSION)[..], &bytes].concat()
        }
        Step::Wait(_) => Vec::new(),
    }
}

fn open_copy(disk: &SimDisk) -> Log<SimDisk, ()> {
    let role = OpenMode::Copy { logs: vec![(LogId(1), CLASS.into())] };
    Store::open_as(disk, &options(), &role, now()).unwrap().logs.remove(0).log
}

/// Until the link is closed.
fn converse(log: &mut Log<SimDisk, ()>, mut links: Links<()>, steps: Vec<Step>) {
    let mut now = now();
    for step in [Step::Wait(0)].into_iter().chain(steps) {
        if let Step::Wait(millis) = step {
            now.instant += Duration::from_millis(millis.into());
        }
        if links.receive((), &bytes_of(step), log, now).is_err() {
            return;
        }
        log.run_blocking(now, |(), _| {});
        while let Some(output) = links.poll(log, now.instant) {
            if matches!(output, LinkOutput::Close { .. }) {
                return;
            }
        }
        assert!(log.confirmed() <= log.end());
    }
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Step>)| {
    let ((is_master, steps), disk) = (input, blank_disk());
    let (lag, silence) = (Some(Duration::from_secs(1)), Duration::from_secs(60));
    let mut links = Links::new(LinkTimeouts { lag, gap: 100, silence, catch_up_rate: 100 });
    if is_master {
        let mut log = master(&disk).logs.remove(0).log;
        log.await_confirmations(true);
        links.set_ack_policy(AckPolicy::All { of: [PEER].into(), is_short: false });
        links.add_feed((), (PEER, SESSION), Position(0), &log, now().instant);
        return converse(&mut log, links, steps);
    }
    let logs = vec![LogDescriptor {
        id: LogId(1),
        class: CLASS.into(),
        epoch_history: EpochHistory::default(),
    }];
    let adoption =
        CopyPlan { store_id: STORE_ID, logs, is_whole_store: true, tail_was_served: false };
    adoption.prepare_store(&disk, &options(), now()).unwrap();
    let mut log = open_copy(&disk);
    log.await_confirmations(true);
    links.set_source((), (SESSION, true), Position(0), &mut log, now().instant).unwrap();
    converse(&mut log, links, steps);
    // A log that has failed says that its store must be emptied.
    if log.failure().is_none() {
        assert_eq!(open_copy(&disk).end(), log.end());
    }
});
