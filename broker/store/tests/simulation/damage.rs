//! Damage to synced bytes: it must be noticed, and a repair must lose no more than it did.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ringmq_store::check::{Finding, Report, check};
use ringmq_store::repair::{RepairedLog, repair};
use ringmq_store::{AppendError, LogId, Position, StoreError};

use crate::common::position_of;
use crate::reads::{group_states_of, rows_of};
use crate::world::{LONGEST_FLUSH, World};

struct SegmentFile {
    path: PathBuf,
    start: u64,
    /// As bytes of the file.
    frames: Vec<Range<usize>>,
}

impl SegmentFile {
    /// The positions of the frames that reach into `bytes`.
    fn frames_in(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<Position>> {
        let hit = self.frames.iter().filter(move |f| f.start < bytes.end && f.end > bytes.start);
        hit.map(|f| Position(self.start + f.start as u64)..Position(self.start + f.end as u64))
    }
}

impl World {
    fn check(&self) -> Result<Report, StoreError> {
        let before = self.disk.machine().digest();
        let report = check(&self.disk, &self.options.root, &self.options.log_folders, None, drop);
        assert_eq!(self.disk.machine().digest(), before, "a check changed the store");
        report
    }

    pub fn check_finds_no_damage(&mut self) {
        let report = self.check().expect("a sound store can be checked");
        assert!(!report.needs_repair(), "a sound store is said to be damaged: {report:?}");
        let is_torn = |found: &Finding| matches!(found, Finding::TornTail { .. });
        self.count_if(report.findings().any(is_torn), "torn tail");
    }

    /// Reads the log's frames as `docs/store-format.md` describes them.
    fn segment_files(&self, log: LogId) -> Vec<SegmentFile> {
        let read = |path: PathBuf| {
            let mut machine = self.disk.machine();
            let (bytes, mut frames, mut at) = (machine.contents(&path), Vec::new(), 0);
            while bytes[at..].starts_with(b"\xa7rng") {
                let len = u32::from_le_bytes(*bytes[at + 12..].first_chunk().unwrap()) as usize;
                frames.push(at..at + len);
                at += len;
            }
            let start = path.file_name().unwrap().to_str().unwrap()[..20].parse().unwrap();
            SegmentFile { path, start, frames }
        };
        let files = self.segment_paths(log).into_iter().map(read);
        files.filter(|file| !file.frames.is_empty()).collect()
    }

    /// Leaves the store open, repaired if there was anything to damage.
    pub fn damage_a_log(&mut self) {
        // A start makes everything durable, even what a failed log held.
        self.stop();
        self.open();
        let at = self.rng.usize(..self.drivers.len());
        let is_closed = self.rng.bool();
        let harmed = if is_closed { self.wreck(at) } else { self.flip_a_bit(at) };
        let Some(harmed) = harmed else {
            return self.open();
        };
        let repaired = self.repair();
        self.count("repaired");
        let report = self.check().unwrap();
        assert!(!report.needs_repair(), "a repair left {report:?}");
        let store = self.open_store();
        self.adopt(store);
        let repaired = repaired.iter().find(|log| log.id.index() == at);
        let repaired = repaired.expect("the damaged log was repaired");
        // Only damage past the last checkpoint may go unaccounted for.
        self.take_losses(repaired, &harmed, repaired.may_have_lost_more && !is_closed);
        self.verify_reopened();
    }

    /// Flips a bit of a message after a kill. Returns the frame that it was in.
    fn flip_a_bit(&mut self, at: usize) -> Option<Vec<Range<Position>>> {
        // A delivery at the last moment would not be known to be synced.
        self.come_to_rest();
        self.drivers[at].log.set_write_block(Some(AppendError::Failed("it is resting".into())));
        self.run_promptly(3 * LONGEST_FLUSH);
        let model = &self.drivers[at].model;
        let kept = model.live_queues().flat_map(|(_, q)| q.records().filter(|&(o, _)| o >= q.min));
        let kept: Vec<_> = kept.map(|(_, bytes)| (position_of(bytes).0, bytes.len())).collect();
        self.stop();
        let (position, len) = self.rng.choice(kept)?;
        let log = LogId(at as u16);
        let file = self.segment_files(log).into_iter().rfind(|file| file.start <= position)?;
        let (byte, bit) =
            ((position - file.start) as usize + self.rng.usize(..len), self.rng.u8(..8));
        self.trace(format_args!("flipping byte {byte} of {:?}", file.path));
        self.disk.machine().corrupt(&file.path, byte..byte + 1, |byte| byte ^ 1 << bit);
        let frames: Vec<_> = file.frames_in(byte..byte + 1).collect();
        if self.rng.bool() {
            self.disk.machine().delete(&self.index_folder());
        }

        let names_it = |damage: &ringmq_store::Damage| {
            (&damage.path, damage.offset) == (&file.path, frames[0].start.0 - file.start)
        };
        let report = self.check().unwrap();
        let is_named = |found: &Finding| matches!(found, Finding::Damage(d) if names_it(d));
        assert!(report.findings().any(is_named), "a check overlooks the damage: {report:?}");
        if self.indexed_to(log) <= position {
            let refusal = self.try_open().err();
            assert!(matches!(&refusal, Some(StoreError::Damaged(d)) if names_it(d)), "{refusal:?}");
            self.count("damage refused at start");
        }
        Some(frames)
    }

    /// A position that no checkpoint of the log is beyond.
    fn indexed_to(&self, log: LogId) -> u64 {
        let mut machine = self.disk.machine();
        let paths = machine.paths(&self.index_folder().join(format!("log-{:04}", log.0)), "index");
        let end =
            |path: &Path| u64::from_le_bytes(*machine.contents(path)[32..].first_chunk().unwrap());
        paths.iter().map(PathBuf::as_path).map(end).max().unwrap_or(0)
    }

    /// Harms a closed log in several ways. Returns the frames that may be affected.
    fn wreck(&mut self, at: usize) -> Option<Vec<Range<Position>>> {
        self.stop();
        self.disk.machine().delete(&self.index_folder());
        self.open();
        self.close();
        self.stop();
        let mut files = self.segment_files(LogId(at as u16));
        self.rng.shuffle(&mut files);
        let (mut harmed, mut only_deleted) = (Vec::new(), true);
        for file in files.iter().take(self.rng.usize(1..4)) {
            let frame = self.rng.choice(&file.frames).unwrap();
            let (byte, kind) = (self.rng.usize(frame.clone()), self.rng.u8(..5));
            self.trace(format_args!("harm of kind {kind} at byte {byte} of {:?}", file.path));
            let mut machine = self.disk.machine();
            let bytes = match kind {
                0 => 0..usize::MAX,
                1 => byte..usize::MAX,
                2 => byte / 4096 * 4096..(byte + 1).next_multiple_of(4096),
                3 => frame.start..(byte + 2000).min(file.frames.last().unwrap().end),
                _ => byte..(byte + 600).min(file.frames.last().unwrap().end),
            };
            match kind {
                0 => machine.delete(&file.path),
                1 => machine.truncate(&file.path, byte),
                2 => machine.make_unreadable(&file.path, byte),
                3 => machine.corrupt(&file.path, bytes.clone(), |_| 0),
                _ => machine.corrupt(&file.path, bytes.clone(), |byte| !byte),
            }
            harmed.extend(file.frames_in(bytes));
            only_deleted &= kind == 0;
        }
        // A segment that was trimmed and not yet deleted is no loss. Opening then verifies that.
        let needs_repair = self.check().unwrap().needs_repair();
        assert!(needs_repair || only_deleted, "a check overlooks the damage");
        needs_repair.then_some(harmed)
    }

    /// The report of the last repair that got as far as giving one.
    fn repair(&mut self) -> Vec<RepairedLog> {
        let told = RefCell::new(Vec::new());
        // An index that cannot be read is as good as deleted, and that is not the case here.
        self.disk.machine().reads_are_sound = true;
        self.through_crashes("stopped in repair", |world| {
            let (root, folders) = (&world.options.root, &world.options.log_folders);
            let done = repair(&world.disk, root, folders, None, world.now, drop)?;
            if !done.logs.is_empty() && !world.disk.machine().stopped {
                told.replace(done.logs.clone());
            }
            done.finish()
        });
        self.disk.machine().reads_are_sound = false;
        told.take()
    }

    /// Strikes from the model what the repair has lost, provided that it was damaged.
    fn take_losses(
        &mut self,
        repaired: &RepairedLog,
        harmed: &[Range<Position>],
        has_unknown_loss: bool,
    ) {
        let driver = &mut self.drivers[repaired.id.index()];
        let mut lost_messages = 0;
        driver.model.held.recover(|_| true, 0);
        driver.model.abandon_dropped();
        for (&id, queue) in driver.model.queues.iter_mut().filter(|(_, it)| !it.is_abandoned) {
            let next = driver.log.bounds(id).next.0;
            let told = repaired.lost.iter().filter(|lost| lost.queue == id);
            let mut gone: Vec<u64> =
                told.flat_map(|lost| &lost.offsets).flat_map(|it| it.start.0..it.end.0).collect();
            if has_unknown_loss {
                gone.extend(next..queue.messages.len() as u64);
            }
            for offset in gone {
                let message = queue.messages.get_mut(offset as usize);
                if let Some(bytes) = message.and_then(|message| message.bytes.take()) {
                    let was_harmed = harmed.iter().any(|f| f.contains(&position_of(&bytes)));
                    assert!(
                        was_harmed || offset < queue.min,
                        "lost: the repair dropped offset {offset} of {id:?}"
                    );
                    lost_messages += 1;
                }
            }
            if has_unknown_loss {
                queue.messages.resize_with(next as usize, Default::default);
                queue.min = queue.min.min(next);
            }
            assert_eq!(next, queue.messages.len() as u64, "lost: the end of {id:?}");
        }
        driver.model.held.take_losses(harmed, has_unknown_loss);
        if has_unknown_loss {
            driver.model.group_states.reopen(group_states_of(&driver.log));
            driver.model.accept_metadata(rows_of(&driver.log), |q, g| {
                driver.log.committed_offset(q, g).map(|it| it.0)
            });
        }
        self.count_if(lost_messages > 0, "message lost to damage");
    }
}
