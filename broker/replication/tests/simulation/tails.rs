//! Looking at a host's files directly: what they hold, and that nothing is cut without a trace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringmq_store::{LogId, Position};

use crate::disk::SimDisk;

pub const LOG_FOLDER: &str = "/store/commitlog";
/// As in `docs/store-format.md`.
const HEADER_BYTES: usize = 48;

/// The frames of one log that must be kept somewhere.
pub struct Tail {
    log: LogId,
    frames: Vec<(Position, Vec<u8>)>,
}

/// The files that are not all zeros, without their last zeros.
fn files(disk: &SimDisk, folder: &Path, extension: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut machine = disk.machine();
    let paths = machine.paths(folder, extension);
    let written = |path: PathBuf| {
        let bytes = machine.contents(&path);
        let len = bytes.iter().rposition(|&byte| byte != 0)? + 1;
        Some((path, bytes[..len].to_vec()))
    };
    paths.into_iter().filter_map(written).collect()
}

pub fn segments(disk: &SimDisk, log: LogId) -> BTreeMap<PathBuf, Vec<u8>> {
    files(disk, &Path::new(LOG_FOLDER).join(format!("log-{:04}", log.0)), "log")
}

/// Those with more than a header, and without their last zeros.
fn frames<'a>(files: impl Iterator<Item = &'a Vec<u8>>) -> Vec<(Position, Vec<u8>)> {
    let mut frames = Vec::new();
    for mut rest in files.map(Vec::as_slice) {
        while rest.len() > HEADER_BYTES && rest.starts_with(b"\xa7rng") {
            let len = u32::from_le_bytes(*rest[12..].first_chunk().unwrap()) as usize;
            let position = Position(u64::from_le_bytes(*rest[24..].first_chunk().unwrap()));
            let frame = rest.split_off(..len.clamp(HEADER_BYTES, rest.len())).unwrap();
            let used = frame.iter().rposition(|&byte| byte != 0).unwrap() + 1;
            frames.extend((len > HEADER_BYTES).then(|| (position, frame[..used].to_vec())));
        }
    }
    frames
}

impl Tail {
    pub fn read(disk: &SimDisk, log: LogId, from: Position) -> Self {
        let mut frames = frames(segments(disk, log).values());
        frames.retain(|(position, _)| *position >= from);
        Self { log, frames }
    }

    /// Each frame is still in the log, or set aside. Returns whether any is set aside.
    pub fn check(&self, disk: &SimDisk) -> bool {
        let in_log = frames(segments(disk, self.log).values());
        let aside = frames(files(disk, &Path::new(LOG_FOLDER).join("set-aside"), "bin").values());
        let mut cut = self.frames.iter().filter(|frame| !in_log.contains(frame)).peekable();
        let is_cut = cut.peek().is_some();
        if let Some((position, _)) = cut.find(|frame| !aside.contains(frame)) {
            panic!("the frame at {position} of log {} was cut, and not set aside", self.log);
        }
        is_cut
    }
}
