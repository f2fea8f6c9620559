//! Where a broker answers HTTP.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::value::{self, Parsed};

const DEFAULT_PORT: u16 = 5557;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HttpAddress {
    /// Nobody asked for this address, so a broker may go without it if it is taken.
    #[default]
    Default,
    Off,
    At(SocketAddr),
}

impl HttpAddress {
    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Default => Some((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
            Self::Off => None,
            Self::At(address) => Some(*address),
        }
    }
}

impl FromStr for HttpAddress {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let parse = || {
            let (host, port) = value::endpoint(text).ok().and(text.rsplit_once(':'))?;
            Some(SocketAddr::new(value::ip_address(host).ok()?, port.parse().ok()?))
        };
        let expected = "expected an IP address and a port, such as 0.0.0.0:5557, or off";
        parse().map(Self::At).ok_or_else(|| expected.into())
    }
}

/// As a file has it, where the default is no value.
impl fmt::Display for HttpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => Ok(()),
            Self::Off => f.write_str("off"),
            Self::At(address) => address.fmt(f),
        }
    }
}
