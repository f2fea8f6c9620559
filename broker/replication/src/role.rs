//! What a replica is doing, and so whether it may write.

use std::time::Instant;

use ringmq_cluster::replicas::ReplicaReport;

pub(crate) enum Role {
    Starting,
    /// Between two roles. The store is closed, or about to be.
    Changing,
    /// Under a controller that has not given it a role.
    Standby,
    Slave,
    /// It is to lead, and first fetches back what others have beyond it.
    Fetching {
        /// Whom it waits for, in words.
        from: String,
    },
    Master(Master),
    Stopping,
}

#[derive(Default)]
pub(crate) struct Master {
    pub handover: Option<Handover>,
    /// Under a controller: why too few replicas are there to acknowledge a write.
    pub shortage: Option<String>,
    /// Fixed roles: why another replica may have the better claim to lead.
    pub conflict: Option<String>,
    /// Fixed roles: when a slave was last promised a link, which its log may not have yet.
    pub link_promised_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    /// The requests in flight are being finished.
    Draining,
    /// Nothing more is written.
    Fenced,
}

impl Role {
    /// Why writes are refused, if they are. The logs' fence and the report both come from here.
    pub(crate) fn write_refusal(&self, report: &ReplicaReport) -> Option<String> {
        Some(match self {
            Self::Starting => "the broker is starting".into(),
            Self::Changing => "this broker is changing its role".into(),
            Self::Standby => "this broker is waiting for the controller to give it a role".into(),
            Self::Slave => "this broker is a slave; send to its master".into(),
            Self::Fetching { from } => format!(
                "this master may have lost its newest messages, and serves nothing until it has \
                 fetched them from {from}; start that, or give them up with `ringmq cluster \
                 promote {} --force`",
                report.address
            ),
            Self::Master(Master { handover: Some(Handover::Fenced), .. }) => {
                "the master is handing over".into()
            }
            Self::Master(Master { shortage, conflict, .. }) => {
                report.hung_disk.as_ref().or(shortage.as_ref()).or(conflict.as_ref())?.clone()
            }
            Self::Stopping => "the broker is stopping".into(),
        })
    }
}
