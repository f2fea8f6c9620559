//! A master and its slave, each with a log, an archiver and a disk.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ringmq_store::archiver::{Archiver, LogOwner};
use ringmq_store::{
    AckStatus, ArchiveError, ArchiveLimits, ArchiveOrder, ArchiveRecord, Bucket, CopyPlan, Link,
    LogDescriptor, LogId, Now, OpenMode, PhysicalOffset, Position, QueueId, QueueScan, RootLink,
    Store, StoreOptions, Stored,
};

use super::SimLog;
use super::bucket::SimBucket;
use crate::copies::receive;
use crate::disk::{SimDisk, SimFile};

pub struct Replica {
    pub disk: SimDisk,
    pub catalog: SimLog,
    pub log: SimLog,
    pub archiver: Option<Archiver>,
}

/// What the replicas are opened with.
#[derive(Clone)]
pub struct Setup {
    pub options: StoreOptions,
    pub limits: ArchiveLimits,
    pub bucket: Option<Arc<SimBucket>>,
}

pub struct Group {
    pub setup: Setup,
    pub rng: Rng,
    pub now: Now,
    pub master: Replica,
    /// The master waits for it while it `is_in_sync`.
    pub slave: Option<Replica>,
    pub is_in_sync: bool,
    /// The master has been replaced, so nothing that it writes is confirmed.
    pub is_deposed: bool,
    /// What has been acknowledged since the owner last looked: each queue, first offset and position.
    pub acknowledged: Vec<(QueueId, u64, Position)>,
    pub stops_for_objects: u64,
    /// The number of the archiver's last write.
    pub awaited: u64,
}

impl Setup {
    pub fn bucket(&self) -> Option<Bucket> {
        let objects = Arc::clone(self.bucket.as_ref()?);
        Some(Bucket { objects, cluster: "cluster".into(), broker_name: "broker-a".into() })
    }

    pub fn open(&self, disk: SimDisk, mode: &OpenMode, now: Now, rng: &mut Rng) -> Replica {
        let Store { mut catalog, mut logs, .. } =
            Store::open_as(&disk, &self.options, mode, now).unwrap();
        let mut log = logs.remove(0).log;
        let cache_bytes = rng.choice([0, 4 << 20, 64 << 20]).unwrap();
        [&mut catalog, &mut log]
            .into_iter()
            .for_each(|it| it.set_archive(self.bucket(), cache_bytes));
        if !log.is_copy() {
            log.await_confirmations(false);
        }
        Replica { disk, catalog, log, archiver: Some(Archiver::new(self.limits, rng.u64(..))) }
    }
}

impl Group {
    pub fn pass(&mut self, millis: u64) {
        self.now.instant += Duration::from_millis(millis);
        self.now.unix_millis += millis as i64;
    }

    /// Opens a disk as a copy of the master, which cuts what that lacks.
    pub fn add_slave(&mut self, disk: SimDisk) {
        let describe = |log: &SimLog, class: &str| LogDescriptor {
            id: log.id(),
            class: class.into(),
            epoch_history: log.epoch_history(),
        };
        let logs = vec![describe(&self.master.catalog, ""), describe(&self.master.log, "default")];
        let plan = CopyPlan {
            store_id: self.setup.options.fresh_id,
            logs,
            is_whole_store: true,
            tail_was_served: false,
        };
        plan.prepare_store(&disk, &self.setup.options, self.now).unwrap();
        let mode = OpenMode::Copy { logs: vec![(LogId(1), "default".into())] };
        self.slave = Some(self.setup.open(disk, &mode, self.now, &mut self.rng));
        self.is_in_sync = true;
    }

    /// Runs both logs until they rest. Returns the outcome of the write that is awaited, if it has one.
    pub fn run(&mut self) -> Option<Result<(), String>> {
        let mut marked = None;
        loop {
            let end = self.master.log.end();
            self.master.log.run_blocking(self.now, |waiter, outcome| {
                match outcome {
                    Ok(Stored::Messages { queue, records, .. }) => {
                        let record = crate::common::parse(records);
                        let at = PhysicalOffset::unpack(record.physical_offset() as i64).unwrap();
                        self.acknowledged.push((queue, record.queue_offset(), at.position));
                    }
                    ref outcome if waiter == self.awaited && waiter > 0 => {
                        marked = Some(outcome.as_ref().map(drop).map_err(ToString::to_string))
                    }
                    _ => {}
                };
            });
            if self.is_deposed || self.master.disk.machine().stopped {
                return marked;
            }
            self.copy_to_slave();
            let log = &mut self.master.log;
            if log.confirmed() == log.end() && log.end() == end {
                return marked;
            }
            log.confirm(log.end(), AckStatus::Replicated);
        }
    }

    fn copy_to_slave(&mut self) {
        let was_gentle = std::mem::replace(&mut self.master.disk.machine().gentle, true);
        while let Some(slave) = self.slave.as_mut().filter(|_| self.is_in_sync) {
            let pairs =
                [(&self.master.catalog, &mut slave.catalog), (&self.master.log, &mut slave.log)];
            let (mut is_level, mut is_trimmed) = (true, false);
            for (source, copy) in
                pairs.into_iter().filter(|(source, copy)| copy.end() < source.end())
            {
                let from = copy.end().max(copy.epoch_history().start);
                let Ok(slice) = source.slice_from(from, usize::MAX) else {
                    is_trimmed = true;
                    break;
                };
                copy.forget_received();
                receive(copy, &slice.unwrap());
                copy.run_blocking(self.now, |_, _| {});
                assert_eq!(copy.mismatch(), None);
                is_level = false;
            }
            if is_trimmed {
                let disk = slave.disk.clone();
                self.add_slave(disk);
                continue;
            } else if let Some(awaited) = slave.log.archive_status().awaited {
                self.stops_for_objects += 1;
                let later =
                    self.master.log.archive_status().root.filter(|it| it.supersedes(&awaited));
                self.mirror(later.unwrap_or(awaited), later.is_some()).unwrap();
            }
            if is_level {
                break;
            }
        }
        self.master.disk.machine().gentle = was_gentle;
    }

    fn mirror(&mut self, root: RootLink, has_stored: bool) -> Result<(), ArchiveError> {
        let (source, slave) =
            (self.master.log.archive_status().archive, self.slave.as_mut().unwrap());
        let fetch = |link: Link| source.read_from_folder(link.name, 0..link.len.into());
        slave.archiver.as_mut().unwrap().mirror(
            &slave.log.archive_status().archive,
            root,
            fetch,
        )?;
        slave.log.set_mirrored(root, has_stored);
        Ok(())
    }
}

/// The master's log, as its archiver reaches it. `meanwhile` runs before each of its calls.
pub struct Owner<'a> {
    pub group: &'a mut Group,
    pub meanwhile: &'a mut dyn FnMut(&mut Group),
}

impl LogOwner<SimFile> for Owner<'_> {
    fn scan_queue(&mut self, queue: QueueId) -> Result<QueueScan<SimFile>, ArchiveError> {
        (self.meanwhile)(self.group);
        self.check_running().map(|()| self.group.master.log.scan_queue(queue))
    }

    fn store(&mut self, record: ArchiveRecord) -> Result<(), ArchiveError> {
        (self.meanwhile)(self.group);
        self.group.awaited += 1;
        self.group.master.log.store_archive_record(record, self.group.awaited);
        // It may give up waiting for a write that is stored all the same.
        let outcome = if self.group.rng.u8(..40) == 0 { None } else { self.group.run() };
        outcome.unwrap_or(Err("there is no answer".into())).map_err(ArchiveError::unavailable)
    }

    fn order(&mut self, order: ArchiveOrder) {
        self.group.master.log.take_archive_order(order);
    }

    fn announce(&mut self, root: RootLink) {
        let group = &mut *self.group;
        if group.slave.is_some() && group.is_in_sync && !group.is_deposed && group.rng.bool() {
            let _ = group.mirror(root, false);
        }
    }

    fn check_running(&self) -> Result<(), ArchiveError> {
        let is_stopped = self.group.master.disk.machine().stopped;
        if is_stopped { Err(ArchiveError::unavailable("it has stopped")) } else { Ok(()) }
    }
}
