//! The id that a broker gives a message: its own address and the physical offset, in hexadecimal.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use super::host;
use crate::{Excerpt, hex};

const MAX_BYTES: usize = host::len(true) + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffsetId {
    pub store_host: SocketAddr,
    pub physical_offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not an offset message id, which has 32 or 56 hexadecimal digits")]
pub struct InvalidOffsetId(Excerpt);

impl fmt::Display for OffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [0; MAX_BYTES];
        let host_len = host::encode(self.store_host, &mut bytes);
        bytes[host_len..][..8].copy_from_slice(&self.physical_offset.to_be_bytes());
        let digits = bytes.map(hex::digits);
        f.pad(str::from_utf8(digits[..host_len + 8].as_flattened()).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for OffsetId {
    type Err = InvalidOffsetId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = || InvalidOffsetId(Excerpt::of(text));
        if !matches!(text.len(), 32 | 56) {
            return Err(invalid());
        }
        let mut bytes = [0; MAX_BYTES];
        for (byte, pair) in bytes.iter_mut().zip(text.as_bytes().chunks(2)) {
            *byte = hex::parse(pair).ok_or_else(invalid)? as u8;
        }
        let (host, offset) = bytes[..text.len() / 2].split_last_chunk().ok_or_else(invalid)?;
        Ok(Self { store_host: host::decode(host), physical_offset: u64::from_be_bytes(*offset) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_round_trip() {
        for (host, text) in [
            ("127.0.0.1:10911", "7F00000100002A9F0100000000000ABC"),
            ("[::1]:10911", "0000000000000000000000000000000100002A9F0100000000000ABC"),
        ] {
            let id =
                OffsetId { store_host: host.parse().unwrap(), physical_offset: 1 << 56 | 0xABC };
            assert_eq!(id.to_string(), text);
            assert_eq!(text.parse(), Ok(id));
            assert_eq!(text.to_lowercase().parse(), Ok(id));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for bad in ["", "7F", &"G".repeat(32), &"é".repeat(16), &"+1".repeat(16), &"0".repeat(33)]
        {
            assert!(bad.parse::<OffsetId>().is_err(), "{bad}");
        }
    }
}
