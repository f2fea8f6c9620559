//! What names a connection and a request, and tables in which a front end keeps its state for each.

use std::time::Duration;

use ringmq_store::LogId;

/// A listener's wire protocol. Each has a front end in `broker/protocols`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    RocketMq,
    Kafka,
    /// Kafka, on the port for a second network.
    KafkaExternal,
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Client(Protocol),
    /// Another replica, which this log is copied to or from.
    Replica(LogId),
}

impl Peer {
    /// Kafka's clients wait minutes for a rebalance, and close an idle connection after nine.
    pub(crate) fn least_idle_limit(self) -> Duration {
        match self {
            Self::Client(Protocol::Kafka | Protocol::KafkaExternal) => Duration::from_secs(600),
            _ => Duration::ZERO,
        }
    }
}

/// Unique within its thread, so a late response cannot reach the next connection in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub(crate) slot: u32,
    pub(crate) serial: u32,
}

impl ConnectionId {
    pub fn to_bits(self) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.serial)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { slot: (bits >> 32) as u32, serial: bits as u32 }
    }
}

/// Names a request that is owed exactly one response. After that, the id goes to another request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u32);

/// A front end's session for each of its connections.
pub struct PerConnection<T>(Vec<Option<(u32, T)>>);

impl<T> Default for PerConnection<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerConnection<T> {
    pub fn insert(&mut self, id: ConnectionId, session: T) {
        *slot(&mut self.0, id.slot) = Some((id.serial, session));
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> Option<&mut T> {
        let (serial, session) = self.0.get_mut(id.slot as usize)?.as_mut()?;
        (*serial == id.serial).then_some(session)
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<T> {
        let found = self.0.get_mut(id.slot as usize)?.take_if(|(serial, _)| *serial == id.serial);
        found.map(|(_, session)| session)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (ConnectionId, &mut T)> {
        (0..).zip(&mut self.0).filter_map(|(slot, entry)| {
            entry
                .as_mut()
                .map(|(serial, session)| (ConnectionId { slot, serial: *serial }, session))
        })
    }
}

/// What a front end must remember of each request in order to respond to it.
pub struct PerRequest<T>(Vec<Option<T>>);

impl<T> Default for PerRequest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerRequest<T> {
    #[inline]
    pub fn insert(&mut self, id: RequestId, pending: T) {
        *slot(&mut self.0, id.0) = Some(pending);
    }

    /// Leaves the entry in place, for a request that has further results to come.
    #[inline]
    pub fn get(&mut self, id: RequestId) -> Option<&mut T> {
        self.0.get_mut(id.0 as usize)?.as_mut()
    }

    #[inline]
    pub fn remove(&mut self, id: RequestId) -> Option<T> {
        self.0.get_mut(id.0 as usize)?.take()
    }
}

#[inline]
fn slot<T>(slots: &mut Vec<Option<T>>, index: u32) -> &mut Option<T> {
    if slots.len() <= index as usize {
        slots.resize_with(index as usize + 1, || None);
    }
    &mut slots[index as usize]
}
