//! The settings of the failover controller inside a name server.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use super::NamesrvConfig;
use crate::load::Applied;
use crate::report::{Report, excerpt};
use crate::value::{self, Parsed};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ControllerConfig {
    pub enabled: bool,
    /// Every controller, including this one.
    pub peers: Vec<ControllerPeer>,
    pub self_id: String,
    /// Holds a folder named after `self_id`.
    pub store_path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{id}-{address}")]
pub struct ControllerPeer {
    pub id: String,
    /// `host:port`.
    pub address: String,
}

impl ControllerConfig {
    pub const MAX_PEERS: usize = 9;
}

impl NamesrvConfig {
    /// Where the controller listens, if there is one. A peer on loopback listens only there.
    pub fn controller_address(&self) -> Option<SocketAddr> {
        let ControllerConfig { enabled, peers, self_id, .. } = &self.controller;
        let own = &peers.iter().find(|peer| *enabled && peer.id == *self_id)?.address;
        let (host, port) = own.rsplit_once(':')?;
        let loopback = value::ip_address(host).ok().filter(IpAddr::is_loopback);
        Some(SocketAddr::new(loopback.unwrap_or(self.bind_address), port.parse().ok()?))
    }
}

pub(super) fn id(text: &str) -> Parsed<String> {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b == b'_';
    match (1..=64).contains(&text.len()) && text.bytes().all(is_plain) {
        true => Ok(text.into()),
        false => Err("expected an id such as n0, of up to 64 letters, digits and _".into()),
    }
}

pub(super) fn peers(text: &str) -> Parsed<Vec<ControllerPeer>> {
    let parse = |item: &str| {
        let (name, address) = item.split_once('-')?;
        Some(ControllerPeer { id: id(name).ok()?, address: value::endpoint(address).ok()? })
    };
    let peers = value::list(text, &[';'], |item| {
        parse(item).ok_or_else(|| {
            format!(
                "\"{}\" is not id-host:port; expected a list such as \
                 n0-10.0.0.1:9878;n1-10.0.0.2:9878;n2-10.0.0.3:9878",
                excerpt(item)
            )
        })
    })?;
    if peers.len() > ControllerConfig::MAX_PEERS {
        return Err(format!("expected at most {} peers", ControllerConfig::MAX_PEERS));
    }
    for (at, peer) in peers.iter().enumerate() {
        if peers[..at].iter().any(|other| other.id == peer.id || other.address == peer.address) {
            return Err(format!("{peer} repeats an id or an address; give each peer its own"));
        }
    }
    Ok(peers)
}

/// The rules that span several keys.
pub(super) fn check(config: &NamesrvConfig, applied: &Applied, report: &mut Report) {
    let (switch, peers) =
        (applied.line("enableControllerInNamesrv"), applied.line("controllerDLegerPeers"));
    let own = applied.line("controllerDLegerSelfId");
    let controller = &config.controller;
    if !controller.enabled {
        if peers.is_some() {
            let text = "there is no controller here without enableControllerInNamesrv=true";
            report.warn(peers, text.into());
        }
    } else if peers.is_none() || own.is_none() {
        let text = "enableControllerInNamesrv=true needs controllerDLegerPeers and \
                    controllerDLegerSelfId, such as n0-127.0.0.1:9878 and n0";
        report.error(switch, text.into());
    } else if !controller.peers.is_empty() && !controller.self_id.is_empty() {
        match config.controller_address() {
            None => report.error(
                own,
                format!("{} is not one of the ids in controllerDLegerPeers", controller.self_id),
            ),
            Some(address) if address.port() == config.listen_port => report.error(
                peers,
                format!("{} is listenPort; give the controller a port of its own", address.port()),
            ),
            Some(_) if controller.peers.len() == 2 => {
                report.warn(peers, "two controllers stop when either does; run three".into());
            }
            Some(_) => {}
        }
    }
}
