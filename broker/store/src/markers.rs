//! Empty files beside a log's segments, whose names tell recovery how to read them.

use crate::disk::{discard, names_in, publish};
use crate::error::IoContext;
use crate::log_dir::{LogDir, parse_position};
use crate::{Disk, FileUse, Position, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    /// The frames are another replica's, so what they say is synced may not be synced here.
    Copy,
    /// The copy began here, and may not yet have the trim that explains why.
    Start(Position),
    /// A cut is under way. The time names the files that it sets aside.
    Cut { at: Position, unix_millis: u64 },
    /// All segments are being deleted, for the copy to begin again here.
    Restart(Position),
}

impl Marker {
    fn name(self) -> String {
        match self {
            Self::Copy => "copy".into(),
            Self::Start(at) => format!("{:020}.start", at.0),
            Self::Cut { at, unix_millis } => format!("{:020}-{unix_millis}.cut", at.0),
            Self::Restart(at) => format!("{:020}.restart", at.0),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        match name.split_once('.') {
            None => (name == "copy").then_some(Self::Copy),
            Some((at, "start")) => parse_position(at).map(Self::Start),
            Some((at, "restart")) => parse_position(at).map(Self::Restart),
            Some((stem, "cut")) => {
                let (at, unix_millis) = stem.split_once('-')?;
                Some(Self::Cut { at: parse_position(at)?, unix_millis: unix_millis.parse().ok()? })
            }
            Some(_) => None,
        }
    }

    pub(crate) fn all<D: Disk>(dir: &LogDir<D>) -> Result<Vec<Self>> {
        let names = names_in(&dir.disk, &dir.segment_folder)?;
        Ok(names.iter().filter_map(|name| Self::parse(name)).collect())
    }

    /// Where the log may begin without a trim.
    pub(crate) fn start_among(markers: &[Self]) -> Position {
        let start = |marker: &Self| if let Self::Start(at) = marker { Some(*at) } else { None };
        markers.iter().filter_map(start).max().unwrap_or_default()
    }

    pub(crate) fn set<D: Disk>(self, dir: &LogDir<D>) -> Result<()> {
        let folder = &dir.segment_folder;
        if Self::all(dir)?.contains(&self) {
            return dir.disk.sync_folder(folder).doing("sync", folder);
        }
        publish(&dir.disk, &folder.join(self.name()), 0, FileUse::Other, |_| Ok(())).map(drop)
    }

    pub(crate) fn clear<D: Disk>(self, dir: &LogDir<D>) -> Result<()> {
        discard(&dir.disk, &dir.segment_folder.join(self.name()))
    }
}
