//! Every codec, in each framing that a producer uses.

use std::io::Write;

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ringmq_records::compression::{Codec, InflateError, Inflater};
use ringmq_records::record::sys_flag;

use crate::{for_seeds, mutate};

const CODECS: [Codec; 5] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd, Codec::Zlib];

pub fn lz4(plain: &[u8], info: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// `rng` picks the framing.
pub fn compress(codec: Codec, plain: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut out, level) = (Vec::new(), flate2::Compression::fast());
    let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
    match codec {
        Codec::Gzip => flate2::write::GzEncoder::new(&mut out, level).write_all(plain).unwrap(),
        Codec::Zlib => flate2::write::ZlibEncoder::new(&mut out, level).write_all(plain).unwrap(),
        Codec::Snappy if rng.bool() => out = snappy(plain),
        Codec::Snappy => {
            out.extend(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
            for block in plain.chunks(rng.usize(100..40_000)).map(snappy) {
                out.extend([&(block.len() as u32).to_be_bytes(), &block[..]].concat());
            }
        }
        Codec::Lz4 => {
            let info = FrameInfo::new()
                .block_size(if rng.bool() { BlockSize::Max64KB } else { BlockSize::Max4MB })
                .block_checksums(rng.bool())
                .content_checksum(rng.bool())
                .content_size(rng.bool().then_some(plain.len() as u64));
            out = lz4(plain, info);
        }
        Codec::Zstd if rng.bool() => out = zstd::bulk::compress(plain, 1).unwrap(),
        Codec::Zstd => out = zstd::encode_all(plain, 1).unwrap(),
    }
    out
}

/// Stretches of noise, of zeros, and of what came before.
fn sample(rng: &mut Rng, most: usize) -> Vec<u8> {
    let (mut plain, len) = (Vec::new(), rng.usize(1..most));
    while plain.len() < len {
        let (start, stretch) = (plain.len(), rng.usize(1..most / 2));
        plain.resize(start + stretch, 0);
        match rng.u8(..3) {
            0 => rng.fill(&mut plain[start..]),
            1 => plain.copy_within(start.saturating_sub(stretch.min(9000))..start, start),
            _ => {}
        }
    }
    plain
}

#[test]
fn what_was_compressed_inflates_within_exactly_its_size() {
    let mut inflater = Inflater::default();
    for_seeds(40, |rng| {
        let most = if rng.u8(..4) == 0 { 200_000 } else { 500 };
        let plain = sample(rng, most);
        let linked = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked);
        let all = CODECS.map(|codec| (codec, compress(codec, &plain, rng)));
        for (codec, bytes) in all.into_iter().chain([(Codec::Lz4, lz4(&plain, linked))]) {
            let short = inflater.inflate(codec, &bytes, plain.len() - 1).err();
            assert_eq!(short, Some(InflateError::TooLarge), "{codec:?}");
            assert!(inflater.inflate(codec, &bytes, plain.len()) == Ok(&plain), "{codec:?}");
            assert!(Inflater::default().inflate(codec, &bytes, usize::MAX) == Ok(&plain));
        }
    });
}

#[test]
fn a_stream_that_is_cut_short_is_refused_and_a_changed_one_does_no_harm() {
    let mut inflater = Inflater::default();
    for_seeds(30, |rng| {
        let plain = sample(rng, 300);
        for codec in CODECS {
            let bytes = compress(codec, &plain, rng);
            for cut in 1..9 {
                let inflated =
                    inflater.inflate(codec, &bytes[..bytes.len().saturating_sub(cut)], 999);
                assert!(inflated != Ok(&plain), "{codec:?} lacks {cut} bytes");
            }
            for _ in 0..30 {
                let mut bytes = bytes.clone();
                mutate(&mut bytes, rng);
                let len = inflater.inflate(codec, &bytes, 999).map_or(0, <[u8]>::len);
                assert!(len <= 999 && inflater.written() <= 1000, "{codec:?}");
            }
        }
    });
}

#[test]
fn a_bomb_takes_no_more_than_its_limit() {
    let zeros = vec![0; 2 << 20];
    for_seeds(2, |rng| {
        for codec in CODECS {
            let (bomb, mut inflater) = (compress(codec, &zeros, rng), Inflater::default());
            let memory = allocation_counter::measure(|| {
                assert_eq!(inflater.inflate(codec, &bomb, 100_000), Err(InflateError::TooLarge));
            });
            assert!(memory.bytes_max < 500_000, "{codec:?} took {}", memory.bytes_max);
        }
    });
}

#[test]
fn the_fast_codecs_allocate_nothing_the_second_time() {
    let mut inflater = Inflater::default();
    for_seeds(6, |rng| {
        let plain = sample(rng, 100_000);
        for codec in [Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let bytes = compress(codec, &plain, rng);
            let mut inflate = || assert!(inflater.inflate(codec, &bytes, 1 << 20).is_ok());
            inflate();
            assert_eq!(allocation_counter::measure(inflate).count_total, 0, "{codec:?}");
        }
    });
}

#[test]
fn a_body_names_its_codec_as_rocketmq_does() {
    let of_type = |number: i32| Codec::of_body(sys_flag::COMPRESSED | number << 8);
    let known = [Codec::Zlib, Codec::Lz4, Codec::Zstd, Codec::Zlib];
    assert_eq!([0, 1, 2, 3].map(of_type), known.map(|it| Ok(Some(it))));
    assert_eq!(of_type(4), Err(InflateError::Malformed));
    assert_eq!(Codec::of_body(sys_flag::COMPRESSION_ZSTD), Ok(None));
}
