//! Loopback ports that stay a test's own while its server is down.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

/// Below the ports that the kernel gives to outgoing connections.
const CANDIDATES: Range<u16> = 22_000..32_000;
const BLOCK: u16 = 4;
const BELOW: u16 = 2;

/// A free port, with the VIP port two below it and the replicas' port above it free as well.
pub struct Port {
    number: u16,
    /// Abstract sockets named after the ports. One process at most holds each, until it dies.
    _claims: Vec<UnixListener>,
}

impl Port {
    pub fn claim() -> Self {
        Self::claim_with(1)
    }

    /// Claims a port with so many free ports above it.
    pub fn claim_with(above: u16) -> Self {
        let count = (BELOW + 1 + above).div_ceil(BLOCK);
        let attempt = |_| {
            let first = fastrand::u16(CANDIDATES.start / BLOCK..=CANDIDATES.end / BLOCK - count);
            let claims = (first..first + count).map(|block| Self::try_claim(block * BLOCK));
            Some(Self { number: first * BLOCK + BELOW, _claims: claims.collect::<Option<_>>()? })
        };
        (0..1000).find_map(attempt).expect("a free port on loopback")
    }

    fn try_claim(first: u16) -> Option<UnixListener> {
        let name = SocketAddr::from_abstract_name(format!("ringmq-test-port-{first}")).ok()?;
        let claim = UnixListener::bind_addr(&name).ok()?;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let _no_forks = crate::process::hold_forks();
        (first..first + BLOCK).all(is_free).then_some(claim)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
