//! The mounted file systems.

use std::path::{Path, PathBuf};

use crate::Root;

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    /// The device's number, as `major:minor`.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub subtree: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub source: String,
    /// The options of the mount, and of the file system.
    pub options: Vec<String>,
}

fn unescape(field: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (code, plain)| text.replace(code, plain))
}

impl Mount {
    pub(crate) fn all(root: &Root) -> Vec<Self> {
        let table = root.read("/proc/self/mountinfo").unwrap_or_default();
        table.lines().filter_map(Self::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let [mount, file_system] = [mount, file_system].map(|it| Vec::from_iter(it.split(' ')));
        let (&[_, _, device, subtree, point, own, ..], &[kind, source, shared, ..]) =
            (&mount[..], &file_system[..])
        else {
            return None;
        };
        Some(Self {
            device: device.into(),
            subtree: unescape(subtree).into(),
            point: unescape(point).into(),
            kind: kind.into(),
            source: unescape(source),
            options: own.split(',').chain(shared.split(',')).map(String::from).collect(),
        })
    }

    /// The mount that a folder is on, or will be on once it is made.
    pub(crate) fn holding<'a>(root: &Root, mounts: &'a [Self], folder: &Path) -> Option<&'a Self> {
        let folder = std::path::absolute(folder).ok()?;
        let resolved =
            |part: &Path| Some(root.resolve(part)?.join(folder.strip_prefix(part).ok()?));
        let real = folder.ancestors().find_map(resolved)?;
        // Of several on one point, the last is on top.
        let above = mounts.iter().filter(|mount| real.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.components().count())
    }

    pub(crate) fn has(&self, option: &str) -> bool {
        self.options.iter().any(|known| known == option)
    }

    pub(crate) fn number(&self, option: &str) -> Option<u64> {
        self.options.iter().find_map(|it| it.strip_prefix(option)?.strip_prefix('=')?.parse().ok())
    }
}
