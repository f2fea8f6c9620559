//! The digest of a plan, which is what someone agrees to by confirming a preview.
//!
//! A confirmed change is planned again, since the cluster may have moved on. The new plan takes the
//! time and the offsets of the one that was shown, and is applied only if it then does the same.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use ringmq_remoting::body::MessageQueue;

use crate::humanize::grouped;
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct PlanDigest {
    /// A hash of what the plan does, which means nothing to another process.
    hash: u64,
    /// The messages that it destroys or passes over, by what becomes of them.
    pub(crate) losses: BTreeMap<&'static str, u64>,
    /// What a time such as `-15m` came to.
    pub(crate) time: Option<i64>,
    /// What a target such as "the end" came to, in each queue.
    pub(crate) offsets: BTreeMap<MessageQueue, u64>,
}

impl PlanDigest {
    pub(crate) fn of(effect: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        effect.hash(&mut hasher);
        Self { hash: hasher.finish(), ..Self::default() }
    }

    /// How many queues it names, which decides the memory that it takes.
    pub fn queues(&self) -> usize {
        self.offsets.len()
    }

    /// Fails unless the `new` plan does the same as this one, and loses no more.
    pub fn check(&self, new: &Self) -> Result<()> {
        let grown = new.losses.iter().find_map(|(outcome, &now)| {
            let shown = self.losses.get(outcome).copied().unwrap_or(0);
            (now > shown).then(|| {
                format!("the messages {outcome} would be {}, not {}", grouped(now), grouped(shown))
            })
        });
        let why = match grown {
            _ if self.hash != new.hash => "it would do something else".into(),
            Some(why) => why,
            None => return Ok(()),
        };
        Err(Error::Conflict(format!(
            "nothing was done, as the plan has changed since it was shown: {why}; preview it again"
        )))
    }
}
