//! A user's policy: entries that allow or deny actions on resources.

use std::fmt;
use std::net::IpAddr;
use std::ops::BitOr;
use std::str::FromStr;

use foldhash::HashMap;
use ipnet::IpNet;
use ringmq_records::{Excerpt, name};

use crate::addresses;
use crate::info::{EntryInfo, PolicyInfo};

const CUSTOM: &str = "Custom";
const DEFAULT: &str = "Default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actions(u8);

impl Actions {
    pub const NONE: Self = Self(0);
    pub const PUB: Self = Self(1);
    pub const SUB: Self = Self(2);
    pub const CREATE: Self = Self(4);
    pub const UPDATE: Self = Self(8);
    pub const DELETE: Self = Self(16);
    pub const GET: Self = Self(32);
    pub const LIST: Self = Self(64);
    pub const ALL: Self = Self(127);
    const NAMES: [&str; 7] = ["Pub", "Sub", "Create", "Update", "Delete", "Get", "List"];

    fn parse(word: &str) -> Result<Self, String> {
        match Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(word.trim())) {
            Some(bit) => Ok(Self(1 << bit)),
            None if word.trim().eq_ignore_ascii_case("all") => Ok(Self::ALL),
            None => Err(format!(
                "there is no action {}; use All, {}",
                Excerpt::of(word),
                Self::NAMES.join(", ")
            )),
        }
    }

    pub fn names(self) -> Vec<&'static str> {
        let set = (0..).zip(Self::NAMES).filter(|(bit, _)| self.0 >> bit & 1 == 1);
        if self == Self::ALL { vec!["All"] } else { set.map(|(_, name)| name).collect() }
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Actions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Topic,
    Group,
    Cluster,
}

/// `*`, or a kind with a name, a prefix or any name: `Topic:Orders`, `Group:shop*`, `Cluster:*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub(crate) kind: Option<Kind>,
    pub(crate) name: String,
    pub(crate) is_prefix: bool,
}

impl Resource {
    pub(crate) fn all(kind: Option<Kind>) -> Self {
        Self { kind, name: String::new(), is_prefix: true }
    }

    fn covers(&self, kind: Kind, name: &str) -> bool {
        self.kind.is_none_or(|own| own == kind)
            && if self.is_prefix { name.starts_with(&self.name) } else { name == self.name }
    }
}

impl FromStr for Resource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (word, pattern) = text.trim().split_once(':')?;
            let kinds = [Kind::Topic, Kind::Group, Kind::Cluster];
            let kind = kinds.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(word))?;
            let name = pattern.strip_suffix('*').unwrap_or(pattern);
            let is_name = match kind {
                Kind::Cluster => (1..=127).contains(&name.len()) && !name.contains('*'),
                // Within a name, a star would be mistaken for a pattern.
                Kind::Group if name::check_group(name).is_ok() => !name.contains('*'),
                _ => name::check_portable_group(name).is_ok() || name::check_topic(name).is_ok(),
            };
            (is_name || pattern == "*").then(|| Self {
                kind: Some(kind),
                name: name.into(),
                is_prefix: name != pattern,
            })
        };
        parse().or((text.trim() == "*").then(|| Self::all(None))).ok_or_else(|| {
            format!(
                "{} is no resource; write Topic:NAME, Group:NAME or Cluster:NAME, where NAME may \
                 end in *, or just *",
                Excerpt::of(text)
            )
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind:?}:{}", self.name))?;
        f.write_str(if self.is_prefix { "*" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub resource: Resource,
    pub actions: Actions,
    /// Empty for any address.
    pub(crate) sources: Vec<IpNet>,
    pub allows: bool,
    /// A default entry counts only where no other matches.
    pub is_default: bool,
}

impl Entry {
    /// Whether a `policyType` is that of default entries.
    pub fn names_default(policy_type: &str) -> Result<bool, String> {
        match policy_type {
            text if text.is_empty() || text.eq_ignore_ascii_case(CUSTOM) => Ok(false),
            text if text.eq_ignore_ascii_case(DEFAULT) => Ok(true),
            _ => Err(format!("a policy's type is {CUSTOM} or {DEFAULT}")),
        }
    }

    pub fn read_all(policies: &[PolicyInfo]) -> Result<Vec<Self>, String> {
        let mut entries = Vec::new();
        for policy in policies {
            let is_default = Self::names_default(&policy.policy_type)?;
            for entry in &policy.entries {
                entries.push(Self::read(entry, is_default)?);
            }
        }
        Ok(entries)
    }

    pub fn read(info: &EntryInfo, is_default: bool) -> Result<Self, String> {
        let mut actions = info.actions.iter().map(|word| Actions::parse(word));
        let actions = actions.try_fold(Actions::NONE, |all, one| one.map(|one| all | one))?;
        if actions == Actions::NONE {
            return Err("an entry needs an action, such as Pub or Sub".into());
        }
        let source = |text: &String| {
            addresses::network(text.trim()).ok_or_else(|| {
                format!("{} is no address; write 10.0.0.1 or 10.0.0.0/8", Excerpt::of(text))
            })
        };
        Ok(Self {
            resource: info.resource.parse()?,
            actions,
            sources: info.source_ips.iter().map(source).collect::<Result<_, _>>()?,
            allows: match &*info.decision.to_ascii_lowercase() {
                "allow" => true,
                "deny" => false,
                _ => return Err("an entry's decision is Allow or Deny".into()),
            },
            is_default,
        })
    }

    pub fn info(&self) -> EntryInfo {
        let source = |it: &IpNet| match it.prefix_len() == it.max_prefix_len() {
            true => it.addr().to_string(),
            false => it.to_string(),
        };
        EntryInfo {
            resource: self.resource.to_string(),
            actions: self.actions.names().into_iter().map(String::from).collect(),
            source_ips: self.sources.iter().map(source).collect(),
            decision: if self.allows { "Allow" } else { "Deny" }.into(),
        }
    }

    pub fn write_all(entries: &[Self]) -> Vec<PolicyInfo> {
        let policy = |(is_default, name): (bool, &str)| PolicyInfo {
            policy_type: name.into(),
            entries: entries
                .iter()
                .filter(|it| it.is_default == is_default)
                .map(Self::info)
                .collect(),
        };
        let policies = [(false, CUSTOM), (true, DEFAULT)].map(policy);
        policies.into_iter().filter(|it| !it.entries.is_empty()).collect()
    }

    /// Of the entries that match, the one with the highest rank decides.
    fn rank(&self) -> impl Ord + use<> {
        let Resource { kind, name, is_prefix } = &self.resource;
        (!self.is_default, !is_prefix, name.len(), kind.is_some(), !self.allows)
    }

    /// An unknown address might be any, so it gains nothing and escapes nothing.
    fn admits(&self, address: Option<IpAddr>) -> bool {
        self.sources.is_empty()
            || address.map_or(!self.allows, |at| self.sources.iter().any(|it| it.contains(&at)))
    }

    /// Whether it allows all that `older` did, and nothing else about it has changed.
    pub(crate) fn extends(&self, older: &Self) -> bool {
        older.actions.without(self.actions) == Actions::NONE
            && *self == Self { actions: self.actions, ..older.clone() }
    }
}

/// Entries, arranged for deciding.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    literal: HashMap<String, Vec<Entry>>,
    prefixed: Vec<Entry>,
    /// The entries that deny, and may name a topic by its alias.
    denying_aliases: Vec<Entry>,
}

impl Policy {
    pub(crate) fn new(entries: &[Entry]) -> Self {
        let (mut policy, mut ranked) = (Self::default(), entries.to_vec());
        ranked.sort_by_key(|entry| std::cmp::Reverse(entry.rank()));
        for entry in ranked {
            if !entry.allows && name::may_be_alias(&entry.resource.name) {
                policy.denying_aliases.push(entry.clone());
            }
            match entry.resource.is_prefix {
                true => policy.prefixed.push(entry),
                false => policy.literal.entry(entry.resource.name.clone()).or_default().push(entry),
            }
        }
        policy
    }

    /// As in RocketMQ, the best entry that has any of the actions decides.
    pub(crate) fn allows(
        &self,
        kind: Kind,
        name: &str,
        actions: Actions,
        from: Option<IpAddr>,
    ) -> bool {
        let matches = |it: &Entry, name: &str| {
            it.actions.meets(actions) && it.resource.covers(kind, name) && it.admits(from)
        };
        let lists = [self.literal.get(name).map_or(&[][..], Vec::as_slice), &self.prefixed];
        let best = lists.into_iter().filter_map(|list| list.iter().find(|it| matches(it, name)));
        let alias =
            (kind == Kind::Topic && !self.denying_aliases.is_empty()).then(|| name::alias(name));
        let denial =
            alias.and_then(|alias| self.denying_aliases.iter().find(|it| matches(it, &alias)));
        best.chain(denial).max_by_key(|entry| entry.rank()).is_some_and(|entry| entry.allows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a decision, a resource and actions, and then any of `default` and a network.
    fn policy(lines: &[&str]) -> Policy {
        let entry = |line: &&str| {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            let info = EntryInfo {
                decision: words[0].clone(),
                resource: words[1].clone(),
                actions: words[2].split(',').map(String::from).collect(),
                source_ips: words[3..].iter().filter(|it| *it != "default").cloned().collect(),
            };
            Entry::read(&info, line.contains("default")).unwrap()
        };
        Policy::new(&Vec::from_iter(lines.iter().map(entry)))
    }

    #[test]
    fn the_most_exact_entry_decides() {
        let policy = policy(&[
            "allow * Pub",
            "deny Topic:a* Pub",
            "allow Topic:ab* Pub",
            "deny Topic:abc Pub",
            "deny Topic:x Pub default",
            "allow Topic:y Sub default",
        ]);
        let may = |name, actions| policy.allows(Kind::Topic, name, actions, None);
        assert_eq!(
            ["z", "a1", "ab1", "abc", "x"].map(|it| may(it, Actions::PUB)),
            [true, false, true, false, true]
        );
        assert!(may("y", Actions::SUB) && !may("z", Actions::SUB));
        assert!(policy.allows(Kind::Group, "abc", Actions::PUB, None));
    }

    #[test]
    fn an_unknown_address_gains_nothing_and_escapes_nothing() {
        let policy = policy(&[
            "allow Topic:a Pub 10.0.0.0/8",
            "allow Topic:b* Pub",
            "deny Topic:b Pub 10.0.0.1",
        ]);
        let may =
            |name, from: &str| policy.allows(Kind::Topic, name, Actions::PUB, from.parse().ok());
        assert_eq!(
            ["10.0.0.1", "11.0.0.1", "unknown"].map(|it| may("a", it)),
            [true, false, false]
        );
        assert_eq!(
            ["10.0.0.1", "11.0.0.1", "unknown"].map(|it| may("b", it)),
            [false, true, false]
        );
    }

    #[test]
    fn resources_print_as_they_are_read() {
        for text in ["*", "Topic:*", "Group:a*", "Cluster:my.cluster", "Topic:%DLQ%a"] {
            assert_eq!(text.parse::<Resource>().unwrap().to_string(), text);
        }
        for text in ["", "a", "Topic:", "Topic:a*b", "Namespace:a", "Topic:a b"] {
            assert!(text.parse::<Resource>().is_err(), "{text}");
        }
    }
}
