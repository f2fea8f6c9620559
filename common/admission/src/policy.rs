//! Whether an address is served.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use ringmq_config::{Network, Networks};

use crate::interfaces;

/// RFC 6598. Clouds, container networks and VPNs use it as a fourth private range.
const SHARED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// The rule of one port. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Admission {
    networks: Arc<[Network]>,
    /// What a refused peer is told after its address.
    reason: Arc<str>,
}

impl Admission {
    /// `allowed` is the value of the setting `key`. `missing_guard` names what would authenticate
    /// this port's callers, unless that is on.
    pub fn new(key: &str, allowed: Option<&Networks>, missing_guard: Option<&str>) -> Self {
        let (networks, reason) = match (allowed, missing_guard) {
            (Some(allowed), _) => (&allowed.0[..], format!("it is not in {key}; add it there")),
            (None, None) => (&[Network::Any][..], String::new()),
            (None, Some(guard)) => (
                &[Network::Private, Network::Subnets][..],
                format!(
                    "without {guard}, this port serves only loopback, private ranges and its \
                     host's subnets; set that up, or name the network, as in \
                     {key}=private,subnets,NETWORK"
                ),
            ),
        };
        Self { networks: networks.into(), reason: reason.into() }
    }

    /// The error is for the peer, and says what its operator can do.
    pub fn check(&self, peer: IpAddr) -> Result<(), String> {
        let peer = peer.to_canonical();
        match self.admits(peer, interfaces::addresses) {
            true => Ok(()),
            false => Err(format!("ringmq does not serve {peer}: {}", self.reason)),
        }
    }

    /// The host itself is always served, since a broker's API is a client of that broker.
    fn admits(&self, peer: IpAddr, own: impl FnOnce() -> Arc<Vec<IpNet>>) -> bool {
        let is_named = |network: &Network| match network {
            Network::Any => true,
            Network::Private => is_private(peer),
            Network::Range(range) => range.contains(&peer),
            Network::Subnets => false,
        };
        let is_near = |own: &IpNet| {
            own.addr() == peer || self.networks.contains(&Network::Subnets) && own.contains(&peer)
        };
        peer.is_loopback() || self.networks.iter().any(is_named) || own().iter().any(is_near)
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local() || SHARED.contains(&v4),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of `peers` that are served, on a host at 192.0.2.1/24 and 2001:db8:1::1/64.
    fn served(allowed: Option<&str>, missing_guard: Option<&str>, peers: &str) -> String {
        let allowed = allowed.map(|text| text.parse().unwrap());
        let admission = Admission::new("key", allowed.as_ref(), missing_guard);
        let own =
            || Arc::new(["192.0.2.1/24", "2001:db8:1::1/64"].map(|it| it.parse().unwrap()).into());
        let is_served = |peer: &&str| admission.admits(peer.parse().unwrap(), own);
        Vec::from_iter(peers.split(' ').filter(is_served)).join(" ")
    }

    #[test]
    fn an_open_port_serves_private_ranges_and_subnets_to_their_edges() {
        let inside = "127.9.9.9 ::1 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 \
                      100.64.0.0 100.127.255.255 169.254.0.1 fc00::1 fdff::1 fe80::1 192.0.2.255 \
                      2001:db8:1::ffff";
        let outside = "11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 192.0.3.0 \
                       203.0.113.7 2001:db8:2::1 ::a00:1 64:ff9b::a00:1 2002:a00:1::1";
        assert_eq!(served(None, Some("a guard"), inside), inside);
        assert_eq!(served(None, Some("a guard"), outside), "");
        assert_eq!(served(None, None, outside), outside);
    }

    #[test]
    fn the_key_replaces_the_rule_with_or_without_a_guard() {
        let peers = "127.0.0.1 192.0.2.1 192.0.2.2 10.0.0.1 203.0.113.7";
        for guard in [None, Some("a guard")] {
            let beside_the_host =
                |allowed| served(Some(allowed), guard, peers).replace("127.0.0.1 192.0.2.1 ", "+");
            assert_eq!(beside_the_host("203.0.113.0/24"), "+203.0.113.7");
            assert_eq!(beside_the_host("private"), "+10.0.0.1");
            assert_eq!(beside_the_host("subnets"), "+192.0.2.2");
            assert_eq!(served(Some("any"), guard, peers), peers);
        }
    }
}
