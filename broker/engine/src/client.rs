//! Whose an operation is, for the shard on which it waits.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;
use ringmq_access::Identity;

use crate::ids::ShardId;

/// A client's connection, anywhere in the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId {
    pub shard: ShardId,
    /// The number that the shard's owner has for the connection.
    pub connection: u64,
}

/// Those whose long polls count together: a tenant, a user that has none, or without access
/// control a client's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Principal(u64);

impl Principal {
    fn named(name: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(HASHER.hash_one(name))
    }
}

/// Who submits operations. A session has one, and each of its queries a clone.
#[derive(Clone)]
pub struct Client {
    pub id: ClientId,
    pub(crate) principal: Principal,
    is_closed: Arc<AtomicBool>,
}

impl Client {
    pub fn new(id: ClientId, address: IpAddr) -> Self {
        Self { id, principal: Principal::named(address.to_canonical()), is_closed: Arc::default() }
    }

    /// Its later long polls count as this user's.
    pub fn set_user(&mut self, who: &Identity<'_>) {
        self.principal = Principal::named(who.tenant().ok_or(who.name()));
    }

    /// The batch that then tells another shard of the close makes this visible there.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }
}
