//! What an operator can ask of a whole cluster. The command line and the REST API both call this.
//!
//! It is a client like any other, and finds the brokers through the name servers. A question
//! gives what it could learn, with a warning for each broker that did not answer. A change is
//! first a [`Plan`], which can be shown, and for which every broker must answer.

mod balance;
mod census;
mod damage;
mod deletion;
mod doctor;
mod drain;
mod error;
mod groups;
mod letters;
mod listing;
mod manifest;
mod messages;
mod overview;
mod plan;
pub mod replicas;
mod reshape;
mod rewind;
mod rocketmq;
mod search;
mod settings;
mod sites;
mod takeover;
mod tenants;
mod terms;
pub mod time;
mod timeline;
mod topics;
mod users;
pub mod words;

pub use balance::Balance;
pub use doctor::{Diagnosis, Finding, Severity};
pub use drain::DrainState;
pub use error::{Error, Result};
pub use groups::{GroupChange, GroupDetail, GroupOptions, GroupRow};
pub use letters::{Letter, LetterCount, Letters, Resend, ResendPlan, Resent};
pub use listing::{List, Listing, Order};
pub use manifest::{Kinds, Manifest};
pub use messages::{Draft, Message, Sent};
pub use overview::{BrokerOverview, Overview};
pub use plan::Plan;
pub use reshape::{Access, TopicChange};
pub use rewind::Rewind;
use ringmq_client::Cluster;
pub use search::{Found, Search};
pub use settings::{BrokerSettings, Outcome, SettingsChange, SettingsChanged, SettingsReport};
pub use takeover::{HeldTopics, Takeover, TakeoverOptions};
pub use tenants::{Limits, QuotaRow, TenantRow};
pub use terms::Terms;
pub use timeline::Timeline;
pub use topics::{Reader, TopicDetail, TopicRow};
pub use users::{Grant, PolicyChange, UserChange, UserRow};

/// The operator's client for a whole cluster. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Cluster,
}

impl Admin {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster }
    }

    fn dialer(&self) -> &ringmq_client::Dialer {
        self.cluster.name_servers().dialer()
    }
}
