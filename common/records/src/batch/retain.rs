//! Removing records from a batch, as compaction does. The others keep their offsets.

use std::io::Write;

use super::*;

/// What is left of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    All,
    None,
    /// It is in the output, and has this latest time.
    Some {
        max_timestamp: i64,
    },
}

impl Batch<'_> {
    /// Sets `out` to the batch with the records of `plain` that are to be kept, unless that is all
    /// of them or none. It has the same offsets, producer and compression.
    pub fn retain(
        &self,
        plain: &[u8],
        mut keep: impl FnMut(&BatchRecord<'_>) -> bool,
        out: &mut Vec<u8>,
    ) -> Result<Retained, BatchError> {
        let (mut records, mut start) = (self.records(plain), 0);
        let (mut count, mut max_timestamp, mut has_removed) = (0_u32, -1, false);
        out.clear();
        out.extend_from_slice(self.header);
        while let Some(record) = records.next() {
            let (record, end) = (record?, plain.len() - records.remaining_bytes());
            match (keep(&record), has_removed) {
                (true, _) => {
                    (count, max_timestamp) = (count + 1, record.timestamp.max(max_timestamp));
                    out.extend_from_slice(if has_removed { &plain[start..end] } else { &[] });
                }
                (false, false) => {
                    has_removed = true;
                    out.extend_from_slice(&plain[..start]);
                }
                (false, true) => {}
            }
            start = end;
        }
        if !has_removed || count == 0 {
            return Ok(if has_removed { Retained::None } else { Retained::All });
        }
        if let Some(codec) = self.codec()? {
            let kept = out.split_off(HEADER_BYTES);
            compress(codec, &kept, out)
                .map_err(|_| BatchError::Invalid("it cannot be compressed"))?;
        }
        let len = (out.len() - LEADER_EPOCH_AT) as u32;
        put(out, LENGTH_AT, len.to_be_bytes());
        put(out, COUNT_AT, count.to_be_bytes());
        set_max_timestamp(out, max_timestamp, false);
        Ok(Retained::Some { max_timestamp })
    }
}

fn compress(codec: Codec, plain: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    match codec {
        Codec::Gzip | Codec::Zlib => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
            encoder.write_all(plain).and_then(|()| encoder.try_finish())
        }
        Codec::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(plain)?),
        Codec::Lz4 => {
            let blocks = lz4_flex::frame::BlockSize::Max64KB;
            let info = lz4_flex::frame::FrameInfo::new().block_size(blocks);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, out);
            encoder.write_all(plain).and_then(|()| Ok(encoder.try_finish()?))
        }
        Codec::Zstd => out.write_all(&zstd::bulk::compress(plain, 0)?),
    }
}
