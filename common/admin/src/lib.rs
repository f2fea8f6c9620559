//! What an operator can ask of a whole cluster. The command line and the REST API both call this.
//!
//! It is a client like any other, and finds the brokers through the name servers. A question
//! gives what it could learn, with a warning for each broker that did not answer. A change is
//! first a [`Plan`], which can be shown, and for which every broker must answer.

mod balance;
mod catalog_repairs;
mod census;
mod damage;
mod deletion;
mod digest;
mod dlq;
mod doctor;
mod drain;
mod error;
mod groups;
pub mod humanize;
mod listing;
mod manifest;
mod messages;
mod metadata;
mod nodes;
mod overview;
mod plan;
mod purge;
pub mod replicas;
mod retention;
mod rewind;
mod rocketmq;
mod search;
mod settings;
mod takeover;
mod tenants;
pub mod time;
mod timeline;
mod topic_changes;
mod topics;
mod users;

pub use balance::Balance;
pub use digest::PlanDigest;
pub use dlq::{DeadLetter, DeadLetterCount, DeadLetterPage, Resend, ResendPlan, Resent};
pub use doctor::{Diagnosis, Finding, Severity};
pub use drain::DrainState;
pub use error::{Error, Result};
pub use groups::{GroupChange, GroupDetail, GroupOptions, GroupRow};
pub use listing::{List, Listing, Order};
pub use manifest::{Kinds, Manifest};
pub use messages::{Message, SendOptions, Sent};
pub use overview::{BrokerOverview, Overview};
pub use plan::Plan;
pub use rewind::Rewind;
use ringmq_client::Cluster;
pub use search::{Found, Search};
pub use settings::{BrokerSettings, Outcome, SettingsChange, SettingsChanged, SettingsReport};
pub use takeover::{ClosedTopics, Takeover, TakeoverOptions};
pub use tenants::{Limits, QuotaRow, TenantRow};
pub use timeline::Timeline;
pub use topic_changes::{Access, TopicChange};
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
