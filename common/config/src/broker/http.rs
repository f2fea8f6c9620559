//! Where a broker answers HTTP.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::value::{self, Parsed};

const DEFAULT_PORT: u16 = 5557;

/// Displays as a file has it, where the default is no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
pub enum HttpAddress {
    /// Nobody asked for this address, so a broker may go without it if it is taken.
    #[default]
    #[display("")]
    Default,
    #[display("off")]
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
