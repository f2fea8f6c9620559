//! A port on loopback that `ringmq dev` can do without.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use ringmq_config::HttpAddress;

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[derive(Clone, Copy)]
pub struct OptionalPort(Option<NonZeroU16>);

impl OptionalPort {
    /// `None` if it is off.
    pub fn number(self) -> Option<u16> {
        self.0.map(NonZeroU16::get)
    }

    pub fn http(self) -> HttpAddress {
        self.number().map_or(HttpAddress::Off, |port| HttpAddress::At(loopback(port)))
    }
}

impl FromStr for OptionalPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = (!text.eq_ignore_ascii_case("off")).then(|| text.parse()).transpose();
        port.map(Self).map_err(|_| "expected a port from 1 to 65535, or off")
    }
}
