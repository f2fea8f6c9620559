//! Defaults that depend on the machine. Finding them sends nothing on the network.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

pub(crate) fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| ".".into())
}

pub(crate) fn name() -> String {
    let system = rustix::system::uname();
    match crate::value::name(&system.nodename().to_string_lossy()) {
        Ok(name) if !name.is_empty() => name,
        _ => "DEFAULT_BROKER".into(),
    }
}

/// The address that clients most likely reach. Bridges belong to containers and
/// point-to-point links to tunnels, so neither counts.
pub(crate) fn address() -> IpAddr {
    let is_bridge = |name: &str| Path::new("/sys/class/net").join(name).join("bridge").exists();
    let candidates: Vec<IpAddr> = if_addrs::get_if_addrs()
        .unwrap_or_default()
        .iter()
        .filter(|i| i.is_oper_up() && !i.is_p2p() && !is_bridge(&i.name))
        .filter(|i| !i.is_loopback() && !i.is_link_local())
        .map(if_addrs::Interface::ip)
        .collect();
    choose(&candidates)
}

/// IPv4 before IPv6, and a public address before a private one.
fn choose(candidates: &[IpAddr]) -> IpAddr {
    let rank = |address: &IpAddr| match address {
        IpAddr::V4(v4) => (0, v4.is_private()),
        IpAddr::V6(v6) => (1, v6.is_unique_local()),
    };
    let best = candidates.iter().copied().min_by_key(rank);
    best.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefers_ipv4_then_public() {
        let pick = |list: &[&str]| {
            let list: Vec<IpAddr> = list.iter().map(|a| a.parse().unwrap()).collect();
            choose(&list).to_string()
        };
        assert_eq!(pick(&["2001:db8::1", "10.0.0.1", "192.0.2.7"]), "192.0.2.7");
        assert_eq!(pick(&["2001:db8::1", "10.0.0.1", "10.0.0.2"]), "10.0.0.1");
        assert_eq!(pick(&["fd00::1", "2001:db8::1"]), "2001:db8::1");
        assert_eq!(pick(&[]), "127.0.0.1");
    }
}
