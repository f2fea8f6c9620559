//! Undoing a producer's compression, of a batch or of one message's body, within a bound.

use std::io::{self, Read};

use zstd::zstd_safe::{DCtx, ResetDirective};

use crate::Reader;
use crate::record::sys_flag;

/// Java's Snappy begins with this and two version numbers, and then has blocks with lengths.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Memory beyond this is given back at the next use.
const KEPT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Snappy,
    Lz4,
    Zstd,
    Zlib,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    #[error("it inflates to too many bytes")]
    TooLarge,
    #[error("it is not compressed as it says")]
    Malformed,
}

impl Codec {
    /// How the body of a message with this system flag is compressed, if it is.
    pub fn of_body(flags: i32) -> Result<Option<Self>, InflateError> {
        Ok(Some(match flags & sys_flag::COMPRESSION_MASK {
            _ if flags & sys_flag::COMPRESSED == 0 => return Ok(None),
            0 | sys_flag::COMPRESSION_ZLIB => Self::Zlib,
            sys_flag::COMPRESSION_LZ4 => Self::Lz4,
            sys_flag::COMPRESSION_ZSTD => Self::Zstd,
            _ => return Err(InflateError::Malformed),
        }))
    }
}

/// Keeps its buffers from one use to the next.
#[derive(Default)]
pub struct Inflater {
    plain: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Inflater {
    pub fn inflate(
        &mut self,
        codec: Codec,
        bytes: &[u8],
        limit: usize,
    ) -> Result<&[u8], InflateError> {
        self.release();
        let plain = &mut self.plain;
        let mut read = |from: &mut dyn Read| from.take(limit as u64 + 1).read_to_end(plain);
        let read: io::Result<_> = match codec {
            Codec::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(bytes)),
            Codec::Zlib => read(&mut flate2::bufread::ZlibDecoder::new(bytes)),
            Codec::Lz4 => read(&mut lz4_flex::frame::FrameDecoder::new(bytes)),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(DCtx::create);
                context.reset(ResetDirective::SessionOnly).map_err(|_| InflateError::Malformed)?;
                read(&mut zstd::stream::read::Decoder::with_context(bytes, context))
            }
            Codec::Snappy => Ok(inflate_snappy(bytes, plain, limit)?),
        };
        match read {
            Ok(len) if len <= limit => Ok(&self.plain),
            Ok(_) => Err(InflateError::TooLarge),
            Err(_) => Err(InflateError::Malformed),
        }
    }

    /// The result of the last call of [`Self::inflate`].
    pub fn last(&self) -> &[u8] {
        &self.plain
    }

    /// Forgets the last result, and frees what an unusually large one has taken.
    pub fn release(&mut self) {
        self.plain.clear();
        self.plain.shrink_to(KEPT_BYTES);
        self.zstd.take_if(|context| context.sizeof() > 2 * KEPT_BYTES);
    }
}

fn inflate_snappy(bytes: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<usize, InflateError> {
    let mut add_block = |block: &[u8]| {
        let len = snap::raw::decompress_len(block).map_err(|_| InflateError::Malformed)?;
        let start = plain.len();
        if len > limit - start {
            return Err(InflateError::TooLarge);
        }
        plain.resize(start + len, 0);
        let inflated = snap::raw::Decoder::new().decompress(block, &mut plain[start..]);
        inflated.map(drop).map_err(|_| InflateError::Malformed)
    };
    match bytes.strip_prefix(XERIAL_MAGIC).and_then(|rest| rest.get(8..)).map(Reader) {
        Some(mut blocks) => {
            while !blocks.0.is_empty() {
                add_block(blocks.long_bytes().ok_or(InflateError::Malformed)?)?;
            }
        }
        None => add_block(bytes)?,
    }
    Ok(plain.len())
}
