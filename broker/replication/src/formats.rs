//! Which store format each replica can read, so that a master writes none that one of them cannot.

use std::collections::BTreeMap;

use ringmq_store::FORMAT;

use crate::Identity;

/// Several times as many as a group can have.
const MAX_PEERS: usize = 64;

/// A replica that the master knows of, whether or not it is up.
pub(crate) struct KnownReplica {
    pub address: String,
    pub ha_address: String,
}

/// What the peers have stated since this process started, by their `haListenPort` addresses.
#[derive(Default)]
pub(crate) struct Formats(BTreeMap<String, Statement>);

struct Statement {
    address: String,
    format: u8,
}

impl Formats {
    /// Returns whether that is news.
    pub(crate) fn note(&mut self, peer: &Identity) -> bool {
        if self.0.len() >= MAX_PEERS && !self.0.contains_key(&peer.ha_address) {
            self.0.pop_first();
        }
        let statement = Statement { address: peer.address.clone(), format: peer.format() };
        self.0
            .insert(peer.ha_address.clone(), statement)
            .is_none_or(|old| old.format != peer.format())
    }

    /// Why the newest format must not be written yet, if so. Each of `awaited` must have stated it.
    pub(crate) fn refusal(&self, awaited: &[KnownReplica]) -> Option<String> {
        if let Some(Statement { address, .. }) = self.0.values().find(|it| it.format < FORMAT) {
            return Some(format!(
                "the replica {address} runs an older ringmq, which cannot read Kafka's records; \
                 upgrade it"
            ));
        }
        let silent = awaited.iter().find(|it| !self.0.contains_key(&it.ha_address))?;
        Some(format!(
            "the replica {} has not said that it can read Kafka's records; upgrade and start it, \
             or if it is gone for good, restart the others with assumeReplicasUpgraded=true",
            silent.address
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(address: &str, format: Option<u8>) -> Identity {
        Identity {
            address: address.into(),
            ha_address: address.into(),
            highest_format: format,
            ..Identity::default()
        }
    }

    #[test]
    fn the_last_statement_of_each_replica_counts() {
        let known = |name: &str| KnownReplica { address: name.into(), ha_address: name.into() };
        let (mut formats, both) = (Formats::default(), [known("a"), known("b")]);
        assert_eq!(formats.refusal(&[]), None);
        assert!(formats.note(&peer("a", Some(FORMAT + 1))));
        assert!(formats.refusal(&both).unwrap().contains("replica b has not said"));
        assert!(formats.note(&peer("b", None)) && !formats.note(&peer("b", None)));
        assert!(formats.refusal(&[]).unwrap().contains("replica b runs an older"));
        assert!(formats.note(&peer("b", Some(FORMAT))));
        assert_eq!(formats.refusal(&both), None);
    }
}
