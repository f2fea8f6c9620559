//! A socket address as records and offset ids hold it: 4 or 16 bytes, then an `i32` port.

use std::net::{IpAddr, SocketAddr};

use super::array_at;

#[inline]
pub(crate) const fn len(is_v6: bool) -> usize {
    if is_v6 { 20 } else { 8 }
}

/// A dual-stack socket shows IPv4 peers as IPv6, which C++ clients could not read back.
#[inline]
pub(crate) fn is_v6(host: SocketAddr) -> bool {
    host.ip().to_canonical().is_ipv6()
}

/// Fills the start of `out`, and returns how much.
#[inline]
pub(crate) fn encode(host: SocketAddr, out: &mut [u8]) -> usize {
    let port_at = match host.ip().to_canonical() {
        IpAddr::V4(ip) => {
            out[..4].copy_from_slice(&ip.octets());
            4
        }
        IpAddr::V6(ip) => {
            out[..16].copy_from_slice(&ip.octets());
            16
        }
    };
    out[port_at..port_at + 4].copy_from_slice(&u32::from(host.port()).to_be_bytes());
    port_at + 4
}

/// `bytes` has one of the two lengths that [`len`] gives.
pub(crate) fn decode(bytes: &[u8]) -> SocketAddr {
    let ip = if bytes.len() == len(true) {
        IpAddr::from(array_at::<16>(bytes, 0))
    } else {
        IpAddr::from(array_at::<4>(bytes, 0))
    };
    SocketAddr::new(ip, u16::from_be_bytes(array_at(bytes, bytes.len() - 2)))
}
