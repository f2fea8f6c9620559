//! The value of `allowedNetworks`.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::value::{self, Parsed};

/// The bits of an IPv6 address that come before a mapped IPv4 one.
const MAPPED_PREFIX_BITS: u8 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Network {
    #[display("any")]
    Any,
    /// The ranges that the internet does not route.
    #[display("private")]
    Private,
    /// Those of this host's interfaces.
    #[display("subnets")]
    Subnets,
    Range(IpNet),
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", value::show_list(_0, ","))]
pub struct Networks(pub Vec<Network>);

/// `10.1.0.0/16`, one address, or `10.1.*.*` as in RocketMQ's ACL files.
fn range(text: &str) -> Option<IpNet> {
    let front = text.trim_end_matches(".*");
    if front != text {
        let parts = front.split('.').count();
        let zeros = ".0".repeat(4usize.checked_sub(parts).filter(|&zeros| zeros > 0)?);
        return format!("{front}{zeros}/{}", 8 * parts).parse().ok();
    }
    let (address, bits) = text.split_once('/').map_or((text, None), |(a, bits)| (a, Some(bits)));
    let address = value::ip_address(address).ok()?;
    let range = match bits {
        Some(bits) => IpNet::new(address, bits.parse().ok()?).ok()?,
        // People write `0.0.0.0` for everyone, and as one address it would admit nobody.
        None if address.is_unspecified() => return None,
        None => address.into(),
    };
    // Peers are compared in their canonical form.
    match (address, address.to_canonical(), range.prefix_len().checked_sub(MAPPED_PREFIX_BITS)) {
        (IpAddr::V6(_), mapped @ IpAddr::V4(_), Some(bits)) => IpNet::new(mapped, bits).ok(),
        _ => Some(range),
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let expected = "expected networks such as 203.0.113.0/24 or 2001:db8::/32, addresses, or \
                        the words private, subnets and any, with commas between";
        Ok(match &*text.to_ascii_lowercase() {
            "any" | "*" | "*.*.*.*" => Self::Any,
            "private" => Self::Private,
            "subnets" => Self::Subnets,
            other => Self::Range(range(other).ok_or(expected)?.trunc()),
        })
    }
}

impl FromStr for Networks {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        value::list(text, &[',', ';', ' ', '\t', '，'], str::parse).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_are_read_as_people_write_them() {
        for (typed, clean) in [
            ("Private; SUBNETS , *", "private,subnets,any"),
            ("203.0.113.9/24 198.51.100.7", "203.0.113.0/24,198.51.100.7/32"),
            ("203.0.113.*,10.*.*.*,10.1.*", "203.0.113.0/24,10.0.0.0/8,10.1.0.0/16"),
            ("[2001:DB8::1],2001:db8::1/32", "2001:db8::1/128,2001:db8::/32"),
            ("::ffff:203.0.113.7,::ffff:203.0.113.0/120", "203.0.113.7/32,203.0.113.0/24"),
            ("0.0.0.0/0,localhost", "0.0.0.0/0,127.0.0.1/32"),
        ] {
            assert_eq!(typed.parse::<Networks>().unwrap().to_string(), clean);
        }
        for wrong in ["0.0.0.0", "::", "10.1", "10.0.0.0/33", "10.*.1.*", "1.2.3.4.*", "host", ","]
        {
            assert!(wrong.parse::<Networks>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn whatever_is_read_is_printed_so_that_it_reads_the_same() {
        let pieces =
            ["10", "0", "255", ".", ".", ".*", "/", "8", "::", "ffff:", "1.2.3.4", ",", "["];
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(1..6)).filter_map(|_| rng.choice(pieces)).collect();
            if let Ok(networks) = text.parse::<Networks>() {
                assert_eq!(networks.to_string().parse(), Ok(networks), "{text}");
                read += 1;
            }
        }
        assert!(read > 100);
    }
}
