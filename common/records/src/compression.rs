//! Undoing a producer's compression, of a batch or of one message's body, within a bound.

use std::io::Read;

use lz4_flex::block::{self, DecompressError};
use twox_hash::XxHash32;
use zstd::zstd_safe::{DCtx, ResetDirective};

use crate::Reader;
use crate::record::sys_flag;

/// Java's Snappy begins with this and two version numbers, and then has blocks with lengths.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const LZ4_MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
/// The bits of an LZ4 frame's flags.
const LZ4_INDEPENDENT: u8 = 0x20;
const LZ4_BLOCK_SUMS: u8 = 0x10;
const LZ4_CONTENT_SIZE: u8 = 0x08;
const LZ4_CONTENT_SUM: u8 = 0x04;
/// How far back a block may refer into those before it.
const LZ4_WINDOW: usize = 64 << 10;
const READ_BYTES: usize = 32 << 10;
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

/// Whether the blocks of this LZ4 frame refer to each other, which Kafka's Java client cannot read.
pub(crate) fn has_linked_blocks(lz4: &[u8]) -> bool {
    lz4.get(LZ4_MAGIC.len()).is_some_and(|flags| flags & LZ4_INDEPENDENT == 0)
}

/// Keeps its buffers from one use to the next.
#[derive(Default)]
pub struct Inflater {
    plain: Plain,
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
        plain.limit = limit;
        match codec {
            Codec::Gzip => plain.read(flate2::bufread::MultiGzDecoder::new(bytes)),
            Codec::Zlib => plain.read(flate2::bufread::ZlibDecoder::new(bytes)),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(DCtx::create);
                context.reset(ResetDirective::SessionOnly).map_err(|_| InflateError::Malformed)?;
                plain.read(zstd::stream::read::Decoder::with_context(bytes, context))
            }
            Codec::Snappy => plain.add_snappy(bytes),
            Codec::Lz4 => plain.add_lz4(bytes),
        }?;
        Ok(&plain.buffer[..plain.len])
    }

    /// The bytes that the last call of [`Self::inflate`] may have written, even if it failed.
    pub fn written(&self) -> usize {
        self.plain.len
    }

    /// Forgets the last result, and frees what an unusually large one has taken.
    pub fn release(&mut self) {
        self.plain.len = 0;
        self.plain.buffer.truncate(KEPT_BYTES);
        self.plain.buffer.shrink_to(KEPT_BYTES);
        self.zstd.take_if(|context| context.sizeof() > 2 * KEPT_BYTES);
    }
}

/// The inflated bytes. The buffer stays longer than they are, so that it is zeroed only once.
#[derive(Default)]
struct Plain {
    buffer: Vec<u8>,
    len: usize,
    limit: usize,
}

impl Plain {
    /// The bytes so far, and room for exactly so many more.
    fn split(&mut self, room: usize) -> (&[u8], &mut [u8]) {
        if self.buffer.len() < self.len + room {
            self.buffer.resize(self.len + room, 0);
        }
        let (before, after) = self.buffer.split_at_mut(self.len);
        (before, &mut after[..room])
    }

    fn left(&self) -> usize {
        self.limit - self.len
    }

    fn check_room(&self, len: usize) -> Result<(), InflateError> {
        if len <= self.left() { Ok(()) } else { Err(InflateError::TooLarge) }
    }

    fn read(&mut self, mut from: impl Read) -> Result<(), InflateError> {
        while self.len <= self.limit {
            let room = (self.buffer.len() - self.len).max(READ_BYTES);
            let room = room.min(self.left().saturating_add(1));
            match from.read(self.split(room).1).map_err(|_| InflateError::Malformed)? {
                0 => return Ok(()),
                len => self.len += len,
            }
        }
        Err(InflateError::TooLarge)
    }

    fn add_snappy(&mut self, bytes: &[u8]) -> Result<(), InflateError> {
        let mut add_block = |block: &[u8]| {
            let len = snap::raw::decompress_len(block).map_err(|_| InflateError::Malformed)?;
            self.check_room(len)?;
            let inflated = snap::raw::Decoder::new().decompress(block, self.split(len).1);
            self.len += len;
            inflated.map(drop).map_err(|_| InflateError::Malformed)
        };
        let xerial = bytes.strip_prefix(XERIAL_MAGIC).and_then(|rest| rest.get(8..));
        let Some(mut blocks) = xerial.map(Reader) else { return add_block(bytes) };
        while !blocks.0.is_empty() {
            add_block(blocks.long_bytes().ok_or(InflateError::Malformed)?)?;
        }
        Ok(())
    }

    /// Takes exactly one frame. `lz4_flex`'s own reader takes one that is cut short, which consumers
    /// do not, and allocates and zeroes the largest block each time: 4 MiB for Go's clients.
    fn add_lz4(&mut self, bytes: &[u8]) -> Result<(), InflateError> {
        let mut frame = Reader(bytes);
        let (flags, max_block, size) = lz4_header(&mut frame).ok_or(InflateError::Malformed)?;
        let word = |frame: &mut Reader<'_>| frame.array().map(u32::from_le_bytes);
        let sum_holds = |frame: &mut Reader<'_>, flag: u8, of: &[u8]| {
            flags & flag == 0 || word(frame) == Some(XxHash32::oneshot(0, of))
        };
        loop {
            let head = word(&mut frame).ok_or(InflateError::Malformed)?;
            let (len, is_plain) = ((head & !(1 << 31)) as usize, head >> 31 == 1);
            if len == 0 {
                break;
            }
            let block = frame.take(len);
            let is_sound =
                |it: &&[u8]| len <= max_block && sum_holds(&mut frame, LZ4_BLOCK_SUMS, it);
            let block = block.filter(is_sound).ok_or(InflateError::Malformed)?;
            if is_plain {
                self.check_room(len)?;
                self.split(len).1.copy_from_slice(block);
                self.len += len;
            } else {
                self.add_lz4_block(block, max_block, flags & LZ4_INDEPENDENT == 0)?;
            }
        }
        let is_whole = sum_holds(&mut frame, LZ4_CONTENT_SUM, &self.buffer[..self.len])
            && size.is_none_or(|size| size == self.len as u64)
            && frame.0.is_empty();
        is_whole.then_some(()).ok_or(InflateError::Malformed)
    }

    /// A block does not say how large it is, so the room grows until it fits.
    fn add_lz4_block(
        &mut self,
        block: &[u8],
        max_block: usize,
        is_linked: bool,
    ) -> Result<(), InflateError> {
        let most = max_block.min(self.left());
        let mut room =
            (self.buffer.len() - self.len).max(READ_BYTES).max(4 * block.len()).min(most);
        loop {
            let (before, out) = self.split(room);
            let inflated = match is_linked {
                true => {
                    let window = &before[before.len().saturating_sub(LZ4_WINDOW)..];
                    block::decompress_into_with_dict(block, out, window)
                }
                false => block::decompress_into(block, out),
            };
            let is_too_large = matches!(inflated, Err(DecompressError::OutputTooSmall { .. }));
            if is_too_large && room < most {
                room = most.min(4 * room);
                continue;
            }
            self.len += inflated.as_ref().map_or(room, |&len| len);
            return inflated.map(drop).map_err(|_| match is_too_large && most < max_block {
                true => InflateError::TooLarge,
                false => InflateError::Malformed,
            });
        }
    }
}

/// A frame's flags, the size of its largest block, and that of its content if it gives that.
fn lz4_header(frame: &mut Reader<'_>) -> Option<(u8, usize, Option<u64>)> {
    let (magic, descriptor) = (frame.array()?, frame.0);
    let [flags, blocks] = frame.array()?;
    let size = match flags & LZ4_CONTENT_SIZE {
        0 => None,
        _ => Some(u64::from_le_bytes(frame.array()?)),
    };
    let sum = XxHash32::oneshot(0, &descriptor[..descriptor.len() - frame.0.len()]);
    // Version 1, with no dictionary and no reserved bit.
    let is_known = magic == LZ4_MAGIC && flags & 0xC3 == 0x40 && blocks & 0xCF == 0x40;
    (is_known && frame.u8()? == (sum >> 8) as u8).then(|| (flags, 256 << (2 * (blocks >> 4)), size))
}
