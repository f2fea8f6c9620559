//! The names of objects, and the links that lead from one to another.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Orders a log's roots, and the objects that were made for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Version {
    /// Rises with each new writer, so that a former one's objects sort before all of its own.
    pub term: u32,
    pub sequence: u64,
}

/// Parents come before their children, which is the order in which objects are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Root,
    List,
    State,
    Held,
    Data,
}

const EXTENSIONS: [(Kind, &str); 5] = [
    (Kind::Root, "root"),
    (Kind::List, "list"),
    (Kind::State, "state"),
    (Kind::Held, "held"),
    (Kind::Data, "data"),
];

/// No name is ever used for two contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub(crate) version: Version,
    /// Random, to tell apart two attempts at one version.
    pub(crate) attempt: u32,
    pub(crate) number: u32,
    pub(crate) kind: Kind,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version: Version { term, sequence }, attempt, number, kind } = *self;
        let extension = EXTENSIONS[kind as usize].1;
        write!(f, "{term:010}-{sequence:012}-{attempt:08x}-{number:05}.{extension}")
    }
}

impl ObjectName {
    /// The object that a file in a folder is, or was to be.
    pub(crate) fn of_file(name: &str) -> Option<Self> {
        Self::parse(name.strip_suffix(crate::disk::UNFINISHED).unwrap_or(name))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.split_once('.')?;
        let (kind, _) = *EXTENSIONS.iter().find(|it| it.1 == extension)?;
        let mut parts = stem.split('-');
        let (term, sequence) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let attempt = u32::from_str_radix(parts.next()?, 16).ok()?;
        let number = parts.next()?.parse().ok()?;
        let name = Self { version: Version { term, sequence }, attempt, number, kind };
        (name.to_string() == text).then_some(name)
    }
}

/// Some bytes of an object, with their CRC-32C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub at: u32,
    pub len: u32,
    pub checksum: u32,
}

impl Part {
    pub(crate) fn of(at: usize, bytes: &[u8]) -> Self {
        Self { at: at as u32, len: bytes.len() as u32, checksum: crc_fast::crc32_iscsi(bytes) }
    }

    pub(crate) fn range(self) -> std::ops::Range<u64> {
        self.at.into()..u64::from(self.at) + u64::from(self.len)
    }

    pub(crate) fn matches(self, bytes: &[u8]) -> bool {
        Self::of(self.at as usize, bytes) == self
    }
}

/// A whole object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: ObjectName,
    pub len: u32,
    pub(crate) checksum: u32,
}

impl Link {
    pub(crate) fn to(name: ObjectName, bytes: &[u8]) -> Self {
        let Part { len, checksum, .. } = Part::of(0, bytes);
        Self { name, len, checksum }
    }

    pub(crate) fn whole(self) -> Part {
        Part { at: 0, len: self.len, checksum: self.checksum }
    }
}

/// What a log's row says of its archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootLink {
    pub(crate) object: Link,
    /// It is in the bucket, and not in each replica's folder.
    pub is_remote: bool,
    /// The size of all objects under it.
    pub(crate) bytes: u64,
}

impl RootLink {
    /// The size of the whole archive. An object that two lists share counts twice.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes.saturating_add(self.object.len.into())
    }

    pub fn supersedes(&self, other: &Self) -> bool {
        (self.version(), self.is_remote) > (other.version(), other.is_remote)
    }

    pub(crate) fn version(&self) -> Version {
        self.object.name.version
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("its sequences have known lengths")
}
