//! Undoes a producer's compression of a body.

use std::borrow::Cow;
use std::io::{self, Read};

use ringmq_records::record::sys_flag::*;

use crate::{Error, Result};

/// Sixteen times the size that RocketMQ's producers allow a body before they compress it.
const MAX_BODY_BYTES: u64 = 64 << 20;

pub(crate) fn decompress(sys_flag: i32, body: &[u8]) -> Result<Cow<'_, [u8]>> {
    if sys_flag & COMPRESSED == 0 {
        return Ok(body.into());
    }
    let plain = match sys_flag & COMPRESSION_MASK {
        0 | COMPRESSION_ZLIB => read_all(flate2::read::ZlibDecoder::new(body)),
        COMPRESSION_LZ4 => read_all(lz4_flex::frame::FrameDecoder::new(body)),
        COMPRESSION_ZSTD => ruzstd::decoding::StreamingDecoder::new(body)
            .map_err(io::Error::other)
            .and_then(read_all),
        other => Err(io::Error::other(format!("unknown algorithm {}", other >> 8))),
    };
    plain.map(Cow::Owned).map_err(|error| Error::Decompress(error.to_string()))
}

fn read_all(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    if reader.take(MAX_BODY_BYTES + 1).read_to_end(&mut plain)? as u64 > MAX_BODY_BYTES {
        return Err(io::Error::other(format!("it expands to over {MAX_BODY_BYTES} bytes")));
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn zlib(mut plain: impl Read) -> Vec<u8> {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        io::copy(&mut plain, &mut encoder).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn each_algorithm_is_chosen_by_its_bits() {
        let plain = b"order ".repeat(2000);
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(&plain).unwrap();
        for (bits, packed) in [
            (0, zlib(&plain[..])),
            (COMPRESSION_ZLIB, zlib(&plain[..])),
            (COMPRESSION_LZ4, lz4.finish().unwrap()),
            (COMPRESSION_ZSTD, compress_to_vec(&plain[..], CompressionLevel::Fastest)),
        ] {
            assert_eq!(decompress(COMPRESSED | bits, &packed).unwrap(), plain);
            assert_eq!(decompress(bits, &packed).unwrap(), packed);
            assert!(decompress(COMPRESSED | bits, b"not compressed at all").is_err());
        }
    }

    #[test]
    fn a_body_that_expands_too_far_is_refused() {
        let packed = zlib(io::repeat(0).take(MAX_BODY_BYTES + 1));
        let error = decompress(COMPRESSED, &packed).unwrap_err().to_string();
        assert!(error.contains("expands to over"), "{error}");
    }
}
