//! Loopback ports that stay a test's own while its server is down.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

/// Below the ports that the kernel gives to outgoing connections.
const CANDIDATES: Range<u16> = 22_000..32_000;
const BLOCK: u16 = 4;

/// A free port, with the VIP port two below it and the port above it free as well.
pub struct Port {
    number: u16,
    /// An abstract socket named after the port. One process at most holds it, until it dies.
    _claim: UnixListener,
}

impl Port {
    pub fn claim() -> Self {
        let blocks = CANDIDATES.start / BLOCK..CANDIDATES.end / BLOCK;
        let attempt = |_| Self::try_claim(fastrand::u16(blocks.clone()) * BLOCK);
        (0..1000).find_map(attempt).expect("a free port on loopback")
    }

    fn try_claim(first: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("ringmq-test-port-{first}")).ok()?;
        let claim = UnixListener::bind_addr(&name).ok()?;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let _no_forks = crate::process::hold_forks();
        (first..first + BLOCK).all(is_free).then_some(Self { number: first + 2, _claim: claim })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
