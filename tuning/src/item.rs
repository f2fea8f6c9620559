//! One thing that was checked, and what would put it right.

use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Root;
use crate::cpus::parse_mask;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// `tune apply` changes it.
    Change,
    /// A person has to change it, as its remedy says.
    Manual,
    /// Messages are at risk, or the broker will be far slower than it could be.
    Warning,
    /// This machine does not have it, or does not show it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub path: PathBuf,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub setting: Setting,
    /// What takes the change back: usually the same file's present value.
    pub undo: Setting,
}

/// One thing that was checked. Its texts come from the machine, so escape them for a terminal.
#[derive(Clone, Debug, Serialize)]
pub struct Item {
    pub area: &'static str,
    pub name: String,
    pub verdict: Verdict,
    pub current: String,
    pub wanted: String,
    pub reason: &'static str,
    pub remedy: Option<String>,
    pub changes: Vec<Change>,
}

impl Setting {
    /// The kernel pads a mask of CPUs to the machine's size.
    pub(crate) fn is_shown_as(&self, shown: &str) -> bool {
        match self.path.to_string_lossy().ends_with("ps_cpus") {
            true => parse_mask(shown) == parse_mask(&self.value),
            false => shown == self.value,
        }
    }

    pub(crate) fn is_kernels(&self) -> bool {
        (self.path.starts_with("/sys") || self.path.starts_with("/proc"))
            && self.path.components().all(|part| part != Component::ParentDir)
    }
}

impl Change {
    /// The change that writes `value` to a file. `None` if there is no such file.
    pub(crate) fn of(root: &Root, path: impl AsRef<Path>, value: impl Display) -> Option<Self> {
        let path = PathBuf::from(path.as_ref());
        let undo = Setting { value: root.value(&path)?, path: path.clone() };
        Some(Self { setting: Setting { path, value: value.to_string() }, undo })
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.undo.path != self.setting.path || !self.setting.is_shown_as(&self.undo.value)
    }
}

impl Item {
    /// An item whose verdict is unknown, until it is told what there is.
    pub(crate) fn new(name: impl Display, wanted: impl Display, reason: &'static str) -> Self {
        Self {
            area: "",
            name: name.to_string(),
            verdict: Verdict::Unknown,
            current: "not shown by this machine".into(),
            wanted: wanted.to_string(),
            reason,
            remedy: None,
            changes: Vec::new(),
        }
    }

    pub(crate) fn is(self, current: impl Display) -> Self {
        Self { verdict: Verdict::Ok, current: current.to_string(), ..self }
    }

    pub(crate) fn unknown(self, why: impl Display) -> Self {
        Self { current: why.to_string(), ..self }
    }

    /// Adds those of the `changes` that would change something.
    pub(crate) fn set(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes.into_iter().filter(Change::is_needed));
        if self.verdict == Verdict::Ok && !self.changes.is_empty() {
            self.verdict = Verdict::Change;
        }
        self
    }

    pub(crate) fn advise_if(self, is_amiss: bool, remedy: impl Display) -> Self {
        self.fault(is_amiss, Verdict::Manual, remedy)
    }

    pub(crate) fn warn_if(self, is_amiss: bool, remedy: impl Display) -> Self {
        self.fault(is_amiss, Verdict::Warning, remedy)
    }

    /// The first fault that is found stands.
    fn fault(self, is_amiss: bool, verdict: Verdict, remedy: impl Display) -> Self {
        match is_amiss && self.remedy.is_none() {
            true => Self { verdict, remedy: Some(remedy.to_string()), ..self },
            false => self,
        }
    }

    /// Judges one file. `better` gives the value to write, unless the present one will do.
    pub(crate) fn of_file(
        self,
        root: &Root,
        path: impl AsRef<Path>,
        better: impl FnOnce(&str) -> Option<String>,
    ) -> Self {
        match root.value(&path) {
            Some(value) => {
                self.is(&value).set(better(&value).and_then(|it| Change::of(root, path, it)))
            }
            None => self,
        }
    }
}

/// A size as `broker.conf` writes it, such as `512KiB` or `1.5GiB`.
pub fn bytes(count: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| count >> shift > 0) {
        Some((shift, unit)) if count.is_multiple_of(1 << shift) => {
            format!("{}{unit}", count >> shift)
        }
        Some((shift, unit)) => format!("{:.1}{unit}", count as f64 / (1_u64 << shift) as f64),
        None => format!("{count} bytes"),
    }
}

/// The distinct values, with `and` between.
pub(crate) fn distinct(values: impl IntoIterator<Item = impl Display>) -> String {
    let values = std::collections::BTreeSet::from_iter(values.into_iter().map(|it| it.to_string()));
    Vec::from_iter(values).join(" and ")
}
