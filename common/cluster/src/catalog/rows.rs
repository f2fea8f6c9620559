//! The rows in which the cluster catalog is stored and sent. Earlier releases pass over them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use serde::{Deserialize, Serialize};

use super::{BrokerGroup, ClusterCatalog, Deletion, Head, TopicMap};

/// What the keys of its rows in log 0 begin with.
pub const ROW_PREFIX: &str = "cluster/";

/// `None` removes a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Row {
    Head(Head),
    Group(String, Option<BrokerGroup>),
    Deletion(String, Option<Deletion>),
    Topic(String, Option<TopicMap>),
}

/// Shown as in log 0, after [`ROW_PREFIX`].
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
pub enum RowKey {
    #[display("head")]
    Head,
    #[display("group/{_0}")]
    Group(String),
    #[display("deleted/{_0}")]
    Deletion(String),
    #[display("topic/{_0}")]
    Topic(String),
}

impl RowKey {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('/') {
            None => (text == "head").then_some(Self::Head),
            Some(("group", name)) => Some(Self::Group(name.into())),
            Some(("deleted", name)) => Some(Self::Deletion(name.into())),
            Some(("topic", name)) => Some(Self::Topic(name.into())),
            Some(_) => None,
        }
    }

    /// The topic that the row is about, if any.
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::Deletion(name) | Self::Topic(name) => Some(name),
            Self::Head | Self::Group(_) => None,
        }
    }
}

impl Row {
    pub fn key(&self) -> RowKey {
        match self {
            Self::Head(_) => RowKey::Head,
            Self::Group(name, _) => RowKey::Group(name.clone()),
            Self::Deletion(name, _) => RowKey::Deletion(name.clone()),
            Self::Topic(name, _) => RowKey::Topic(name.clone()),
        }
    }

    /// The key in log 0, and the value unless the row is removed.
    pub fn encode(&self) -> (String, Option<Vec<u8>>) {
        fn json(value: &impl Serialize) -> Vec<u8> {
            serde_json::to_vec(value).expect("its maps have text keys")
        }
        let value = match self {
            Self::Head(head) => Some(json(head)),
            Self::Group(_, group) => group.as_ref().map(json),
            Self::Deletion(_, deletion) => deletion.as_ref().map(json),
            Self::Topic(_, map) => map.as_ref().map(json),
        };
        (format!("{ROW_PREFIX}{}", self.key()), value)
    }

    /// `None` for a row of another kind.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Result<Self, String>> {
        use serde_json::from_slice as json;
        let row = match RowKey::parse(str::from_utf8(key).ok()?.strip_prefix(ROW_PREFIX)?)? {
            RowKey::Head => json(value?).map(Self::Head),
            RowKey::Group(name) => value.map(json).transpose().map(|it| Self::Group(name, it)),
            RowKey::Deletion(name) => {
                value.map(json).transpose().map(|it| Self::Deletion(name, it))
            }
            RowKey::Topic(name) => value.map(json).transpose().map(|it| Self::Topic(name, it)),
        };
        Some(row.map_err(|it| it.to_string()).and_then(|row| row.check().map(|()| row)))
    }

    /// A row from outside must pass this before it is used.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Topic(_, Some(map)) if !map.is_valid() => {
                Err("a topic has too many partitions, or some in no broker group".into())
            }
            _ => Ok(()),
        }
    }
}

impl ClusterCatalog {
    pub fn apply(&mut self, row: Row) {
        fn set<V>(map: &mut BTreeMap<String, V>, name: String, value: Option<V>) {
            match value {
                Some(value) => map.insert(name, value),
                None => map.remove(&name),
            };
        }
        match row {
            Row::Head(head) => self.head = Some(head),
            Row::Group(name, group) => set(&mut self.groups, name, group),
            Row::Deletion(name, deletion) => set(&mut self.deletions, name, deletion),
            Row::Topic(name, map) => set(&mut self.topics, name, map),
        }
    }

    /// The row as it is now, which may be a removal. `None` for the head, if there is none.
    pub fn row(&self, key: &RowKey) -> Option<Row> {
        Some(match key.clone() {
            RowKey::Head => Row::Head(self.head.clone()?),
            RowKey::Group(name) => Row::Group(name.clone(), self.groups.get(&name).cloned()),
            RowKey::Deletion(name) => {
                Row::Deletion(name.clone(), self.deletions.get(&name).cloned())
            }
            RowKey::Topic(name) => Row::Topic(name.clone(), self.topics.get(&name).cloned()),
        })
    }

    /// The keys of the rows that follow `after`, in order. The head precedes all.
    pub fn keys_after<'a>(&'a self, after: &'a RowKey) -> impl Iterator<Item = RowKey> + 'a {
        fn keys<'a, V>(
            map: &'a BTreeMap<String, V>,
            key: fn(String) -> RowKey,
            after: &'a RowKey,
        ) -> impl Iterator<Item = RowKey> + 'a {
            let name = match after {
                RowKey::Head => "",
                RowKey::Group(name) | RowKey::Deletion(name) | RowKey::Topic(name) => name,
            };
            let names = match key(name.into()).cmp(after) {
                std::cmp::Ordering::Less => None,
                std::cmp::Ordering::Equal => Some(map.range::<str, _>((Excluded(name), Unbounded))),
                std::cmp::Ordering::Greater => Some(map.range::<str, _>(..)),
            };
            names.into_iter().flatten().map(move |(name, _)| key(name.clone()))
        }
        keys(&self.groups, RowKey::Group, after)
            .chain(keys(&self.deletions, RowKey::Deletion, after))
            .chain(keys(&self.topics, RowKey::Topic, after))
    }
}
