//! Quotas: what has them, what they measure, and how much is used.

use std::collections::BTreeMap;

use ringmq_records::name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(as = HolderKind))]
pub enum EntityKind {
    Tenant,
    Topic,
    Group,
}

/// What has quotas.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(as = Holder))]
#[display("the {} {name}", kind.name())]
pub struct QuotaEntity {
    pub kind: EntityKind,
    pub name: String,
}

/// The first four are for each second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub enum Measure {
    MessagesIn,
    BytesIn,
    MessagesOut,
    BytesOut,
    Connections,
    Backlog,
    Topics,
    Queues,
    Groups,
}

pub type Amounts = BTreeMap<Measure, u64>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaChange {
    #[serde(rename = "holder")]
    pub entity: QuotaEntity,
    /// `None` lifts one. Those that are left out stay.
    pub limits: BTreeMap<Measure, Option<u64>>,
}

/// On one broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Usage {
    #[serde(rename = "holder")]
    pub entity: QuotaEntity,
    #[cfg_attr(feature = "schema", schema(value_type = BTreeMap<String, u64>))]
    pub limits: Amounts,
    /// Rates are over the last five seconds. A backlog is measured only under a limit.
    #[cfg_attr(feature = "schema", schema(value_type = BTreeMap<String, u64>))]
    pub used: Amounts,
    /// Times that a request has had to wait, since the broker took its role.
    pub slowed: u64,
    pub refused: u64,
}

impl EntityKind {
    pub const ALL: [Self; 3] = [Self::Tenant, Self::Topic, Self::Group];

    pub fn name(self) -> &'static str {
        ["tenant", "topic", "group"][self as usize]
    }

    pub fn has(self, measure: Measure) -> bool {
        match measure {
            Measure::MessagesIn | Measure::BytesIn => self != Self::Group,
            Measure::Topics | Measure::Queues | Measure::Groups => self == Self::Tenant,
            _ => true,
        }
    }
}

impl QuotaEntity {
    pub fn tenant(name: &str) -> Self {
        Self { kind: EntityKind::Tenant, name: name.into() }
    }

    /// Says why nothing can have this name, if so.
    pub fn check(&self) -> Result<(), String> {
        let is_namespace = || self.name.len() <= 64 && !self.name.contains('%');
        match self.kind {
            EntityKind::Topic => name::check_topic(&self.name).map_err(|it| it.to_string()),
            EntityKind::Group => name::check_group(&self.name).map_err(|it| it.to_string()),
            EntityKind::Tenant
                if name::check_portable_group(&self.name).is_ok() && is_namespace() =>
            {
                Ok(())
            }
            EntityKind::Tenant => Err("a tenant's name has 1 to 64 of a-z A-Z 0-9 _ - |".into()),
        }
    }
}

impl Measure {
    pub const ALL: [Self; 9] = [
        Self::MessagesIn,
        Self::BytesIn,
        Self::MessagesOut,
        Self::BytesOut,
        Self::Connections,
        Self::Backlog,
        Self::Topics,
        Self::Queues,
        Self::Groups,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MessagesIn => "messages_in",
            Self::BytesIn => "bytes_in",
            Self::MessagesOut => "messages_out",
            Self::BytesOut => "bytes_out",
            Self::Connections => "connections",
            Self::Backlog => "backlog",
            Self::Topics => "topics",
            Self::Queues => "queues",
            Self::Groups => "groups",
        }
    }

    pub fn is_rate(self) -> bool {
        self <= Self::BytesOut
    }

    pub fn is_bytes(self) -> bool {
        matches!(self, Self::BytesIn | Self::BytesOut)
    }
}

impl QuotaChange {
    /// Says why no broker would take it, if so.
    pub fn check(&self) -> Result<(), String> {
        self.entity.check()?;
        for (measure, limit) in &self.limits {
            let (kind, name) = (self.entity.kind.name(), measure.name());
            if !self.entity.kind.has(*measure) {
                return Err(format!("a {kind} has no quota {name}; set it on the tenant"));
            }
            if *limit == Some(0) {
                return Err(format!("the quota {name} must be at least 1; to have none, lift it"));
            }
        }
        Ok(())
    }

    pub fn over(&self, mut limits: Amounts) -> Amounts {
        for (&measure, limit) in &self.limits {
            match limit {
                Some(limit) => limits.insert(measure, *limit),
                None => limits.remove(&measure),
            };
        }
        limits
    }
}
