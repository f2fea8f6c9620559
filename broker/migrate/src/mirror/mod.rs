//! Copying topics continuously from one cluster to another, as a client of both.
//!
//! A mirror keeps nothing on its own disk. Each copy is stamped with where it came from, so the
//! target's queues say how far they have got, and which of their messages a group has consumed.

mod copier;
mod discovery;
pub mod kafka;
mod metrics;
mod offsets;
mod resume;
mod side;
mod stamp;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

pub use metrics::Metrics;
use ringmq_client::Cluster;
use ringmq_records::name;
use ringmq_remoting::body::MessageQueue;
use side::Side;
use tokio::task::LocalSet;

/// How many pages of messages are in memory at once.
const PAGES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum MirrorError {
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Client(#[from] ringmq_client::Error),
}

type Result<T, E = MirrorError> = std::result::Result<T, E>;

/// Names in which `*` stands for any run of characters.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    wanted: Vec<String>,
    unwanted: Vec<String>,
}

impl std::str::FromStr for Patterns {
    type Err = String;

    /// Patterns have commas between them, and `!` before one that excludes.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut patterns = Self::default();
        for pattern in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            match pattern.strip_prefix('!') {
                Some(rest) => patterns.unwanted.push(ringmq_config::parse::name_pattern(rest)?),
                None => patterns.wanted.push(ringmq_config::parse::name_pattern(pattern)?),
            }
        }
        if patterns.wanted.is_empty() && patterns.unwanted.is_empty() {
            return Err("it is empty; write `*` for all, or `!*` for none".into());
        }
        Ok(patterns)
    }
}

impl Patterns {
    fn include(&self, name: &str) -> bool {
        self.include_if(name, |pattern| ringmq_config::matches_pattern(pattern, name))
    }

    /// For a topic as a stored record names it.
    fn include_alias(&self, alias: &str) -> bool {
        self.include_if(alias, |pattern| {
            ringmq_config::matches_pattern(&name::alias(pattern), alias)
        })
    }

    fn include_if(&self, name: &str, fits: impl Fn(&String) -> bool) -> bool {
        // Dead letters are copied only for a pattern that names them.
        let asks = |pattern: &String| {
            fits(pattern) && name::is_dlq_topic(pattern) == name::is_dlq_topic(name)
        };
        (self.wanted.iter().any(asks) || self.wanted.is_empty() && !name::is_dlq_topic(name))
            && !self.unwanted.iter().any(fits)
    }
}

pub struct Settings {
    pub from: Cluster,
    pub to: Cluster,
    pub topics: Patterns,
    /// The groups whose offsets and retries are carried.
    pub groups: Patterns,
    /// Tells this mirror's copies and progress from another's.
    pub name: String,
    /// The namespace of the mirror's consumer group, for a user who is confined to one.
    pub namespace: Option<String>,
    /// The pause between looks for new topics, and between translations of offsets.
    pub interval: Duration,
}

/// A source queue, and where its messages go.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Link {
    from: MessageQueue,
    to: MessageQueue,
    /// The mirror's own. Its name records the pairing of the two brokers.
    group: String,
}

/// What one source broker says of one topic.
#[derive(Clone, Debug, Default)]
struct Share {
    links: Vec<Link>,
    /// Each group's offsets, by queue id.
    committed: BTreeMap<String, BTreeMap<i32, u64>>,
}

pub struct Mirror {
    settings: Settings,
    from: Side,
    to: Side,
    metrics: Metrics,
    /// What the source has, by topic and then by broker.
    shares: RefCell<BTreeMap<String, BTreeMap<String, Share>>>,
    pages: tokio::sync::Semaphore,
}

impl Mirror {
    /// Fails if either side refuses it, or both are one. A side that is out of reach may return.
    pub async fn connect(settings: Settings, metrics: Metrics) -> Result<Self> {
        let (from, to) = (Side::new(settings.from.clone()), Side::new(settings.to.clone()));
        let pages = tokio::sync::Semaphore::new(PAGES);
        let mirror = Self { settings, from, to, metrics, shares: RefCell::default(), pages };
        name::check_portable_group(&mirror.group_for("")).map_err(|why| {
            MirrorError::Setup(format!("the mirror's name must do for a consumer group: {why}"))
        })?;
        match mirror.refresh().await {
            Err(MirrorError::Client(ringmq_client::Error::NoNameServer(_))) => {}
            refreshed => refreshed?,
        }
        for side in [&mirror.from, &mirror.to] {
            side.check_access().await?;
        }
        Ok(mirror)
    }

    /// Never returns, and may be dropped at any point.
    pub async fn run(self) {
        let mirror = Rc::new(self);
        let both = async { tokio::join!(discovery::run(&mirror), offsets::run(&mirror)) };
        LocalSet::new().run_until(both).await;
    }

    async fn refresh(&self) -> Result<()> {
        let (from, to) = tokio::join!(self.from.refresh(), self.to.refresh());
        if let Some(address) = self.from.shared_address(&self.to) {
            return Err(MirrorError::Setup(format!(
                "the broker at {address} is on both sides; give the name servers of two clusters"
            )));
        }
        from.and(to)
    }

    /// The group as which it reads and sends at the target.
    fn target_group(&self) -> String {
        let Settings { name, namespace, .. } = &self.settings;
        let namespace = namespace.as_ref().map(|it| format!("{it}%")).unwrap_or_default();
        format!("{namespace}{}{name}", name::MIRROR_MARK)
    }

    /// The mirror's group at a source broker.
    fn group_for(&self, target_broker: &str) -> String {
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        format!("{}|{}", self.target_group(), String::from_iter(target_broker.chars().map(legal)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_exclude_and_leave_dead_letters_alone_unless_named() {
        let chosen = |text: &str| {
            let patterns: Patterns = text.parse().unwrap();
            ["Orders", "OrdersTest", "Logs", "%DLQ%billing"].map(|name| patterns.include(name))
        };
        assert_eq!(chosen("*"), [true, true, true, false]);
        assert_eq!(chosen("Orders*, !*Test"), [true, false, false, false]);
        assert_eq!(chosen("!Logs"), [true, true, false, false]);
        assert_eq!(chosen("Logs,%DLQ%*"), [false, false, true, true]);
        assert!(["", ".*", "a b"].iter().all(|text| text.parse::<Patterns>().is_err()));
    }
}
