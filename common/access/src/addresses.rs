//! Sets of addresses: networks in policies, and the patterns of ACL files.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// `10.0.0.1` or `10.0.0.0/8`.
pub(crate) fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// For each part of an address, the values that it may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    Any,
    Network(IpNet),
    Parts(Vec<Vec<RangeInclusive<u16>>>),
}

impl Pattern {
    /// `*`, `10.0.*.*`, `10.0.0.1-100`, `10.0.0.{1,2}`, a list of addresses, or the same in IPv6.
    pub(crate) fn parse_list(text: &str) -> Option<Vec<Self>> {
        match text.trim() {
            "" => Some(Vec::new()),
            "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*" => Some(vec![Self::Any]),
            one if one.contains('{') => Some(vec![Self::parse(one)?]),
            list => list.split(',').map(|item| Self::parse(item.trim())).collect(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(network) = network(text) {
            return Some(Self::Network(network));
        }
        let (separator, radix, count, most) =
            if text.contains(':') { (':', 16, 8, u16::MAX) } else { ('.', 10, 4, 255) };
        let number =
            |text: &str| u16::from_str_radix(text.trim(), radix).ok().filter(|&it| it <= most);
        let part = |text: &str| match (text.strip_prefix('{'), text.split_once('-')) {
            _ if text == "*" => Some(vec![0..=most]),
            (Some(list), _) => {
                list.strip_suffix('}')?.split(',').map(|it| number(it).map(|it| it..=it)).collect()
            }
            (None, Some((first, last))) => Some(vec![number(first)?..=number(last)?]),
            (None, None) => number(text).map(|it| vec![it..=it]),
        };
        let parts = |text: &str| -> Option<Vec<_>> {
            text.split(separator).filter(|_| !text.is_empty()).map(part).collect()
        };
        let all = match text.split_once("::") {
            Some((front, back)) => {
                let (front, back) = (parts(front)?, parts(back)?);
                let zeros = vec![vec![0..=0]; usize::checked_sub(count, front.len() + back.len())?];
                [front, zeros, back].concat()
            }
            None => {
                let mut all = parts(text)?;
                // A star at the end stands for all that follows.
                if text.ends_with('*') && all.len() < count {
                    all.resize(count, vec![0..=most]);
                }
                all
            }
        };
        (all.len() == count).then_some(Self::Parts(all))
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let fits = |parts: &[Vec<RangeInclusive<u16>>], values: &[u16]| {
            parts.len() == values.len()
                && parts
                    .iter()
                    .zip(values)
                    .all(|(part, value)| part.iter().any(|it| it.contains(value)))
        };
        match (self, address) {
            (Self::Any, _) => true,
            (Self::Network(network), _) => network.contains(&address),
            (Self::Parts(parts), IpAddr::V4(it)) => fits(parts, &it.octets().map(u16::from)),
            (Self::Parts(parts), IpAddr::V6(it)) => fits(parts, &it.segments()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_take_in_their_addresses_and_no_others() {
        for (pattern, inside, outside) in [
            ("10.1.*.*", "10.1.200.3", "10.2.0.1"),
            ("10.1.*", "10.1.200.3", "10.10.0.1"),
            ("10.1.1.5-20", "10.1.1.20", "10.1.1.21"),
            ("10.1.1-3.*", "10.1.3.9", "10.1.4.9"),
            ("10.1.1.{5,7}", "10.1.1.7", "10.1.1.6"),
            ("10.1.1.5, 10.1.1.9", "10.1.1.9", "10.1.1.50"),
            ("10.0.0.0/8", "10.9.9.9", "11.0.0.0"),
            ("fe80::1:10-1f", "fe80::1:1a", "fe80::1:20"),
            ("fe80:0:*", "fe80::9", "254.128.0.0"),
        ] {
            let patterns = Pattern::parse_list(pattern).unwrap();
            let has = |text: &str| patterns.iter().any(|it| it.contains(text.parse().unwrap()));
            assert!(has(inside) && !has(outside), "{pattern}");
        }
        for broken in ["10.1.1", "10.1.1.300", "host", "10.1.1.{1", "10.1.1.1,", "1.2.3.4.*"] {
            assert_eq!(Pattern::parse_list(broken), None, "{broken}");
        }
    }
}
