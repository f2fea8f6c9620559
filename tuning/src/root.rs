//! The folder that stands for `/`. Paths everywhere else are as the machine itself has them.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// `/proc/interrupts` of the largest machines fits.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn this_machine() -> Self {
        Self("/".into())
    }

    pub fn at(folder: &Path) -> io::Result<Self> {
        let root = Self(folder.canonicalize()?);
        match root.exists("/sys") && root.exists("/proc") {
            true => Ok(root),
            false => Err(io::Error::other("it has no folders sys and proc")),
        }
    }

    pub(crate) fn is_this_machine(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub(crate) fn real(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub(crate) fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.real(path).exists()
    }

    /// A file's text, without the white space around it.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let (file, mut bytes) = (std::fs::File::open(self.real(path)).ok()?, Vec::new());
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// What would have to be written to give the file its present value.
    pub(crate) fn value(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = self.read(path)?;
        let chosen = text.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
        let value = chosen.map_or(&*text, |(chosen, _)| chosen);
        Some(Vec::from_iter(value.split_whitespace()).join(" "))
    }

    pub(crate) fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.read(path)?.parse().ok()
    }

    /// Whether a file that lists its choices has this one.
    pub(crate) fn offers(&self, path: impl AsRef<Path>, choice: &str) -> bool {
        let is_it = |word: &str| word.trim_matches(['[', ']']) == choice;
        self.read(path).is_some_and(|text| text.split_whitespace().any(is_it))
    }

    /// The names in a folder, in order.
    pub(crate) fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = std::fs::read_dir(self.real(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The numbers in those names that are `prefix` and a number, in order.
    pub(crate) fn numbered(&self, folder: impl AsRef<Path>, prefix: &str) -> Vec<usize> {
        let number = |name: String| name.strip_prefix(prefix)?.parse().ok();
        let mut numbers: Vec<_> = self.list(folder).into_iter().filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// A path with its links followed. `None` if it is missing, or leads out of the root.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let real = self.real(path).canonicalize().ok()?;
        Some(Path::new("/").join(real.strip_prefix(&self.0).ok()?))
    }

    /// The NUMA node of a device, or of the nearest bus above it that has one.
    pub(crate) fn node_of(&self, device: &Path) -> Option<usize> {
        device.ancestors().find_map(|folder| self.number(folder.join("numa_node")))
    }

    /// Writes a value to a file. It creates nothing, and follows no link out of the root.
    pub(crate) fn write(&self, path: &Path, value: &str) -> io::Result<()> {
        let real = self.real(path).canonicalize()?;
        if !real.starts_with(&self.0) {
            return Err(io::Error::other("it leads out of --root"));
        }
        let mut file = std::fs::File::options().write(true).truncate(true).open(real)?;
        file.write_all(format!("{value}\n").as_bytes())
    }
}
