//! Removing records from a batch.

use ringmq_records::batch::{self, HEADER_BYTES, Retained};
use ringmq_records::compression::Codec;

use crate::codecs::compress;
use crate::*;

/// By their numbers in a batch's attributes.
const CODECS: [Option<Codec>; 5] =
    [None, Some(Codec::Gzip), Some(Codec::Snappy), Some(Codec::Lz4), Some(Codec::Zstd)];

#[test]
fn what_stays_keeps_its_offsets_its_producer_and_its_codec_however_often_it_is_thinned() {
    for_seeds(500, |rng| {
        let (sent, number) = (records(rng), rng.usize(..CODECS.len()));
        let sequence = rng.bool().then_some(Sequence { producer: 7, epoch: 1, first: 9 });
        let mut bytes = build(&sent, sequence);
        if let Some(codec) = CODECS[number] {
            let plain = bytes.split_off(HEADER_BYTES);
            bytes.extend(compress(codec, &plain, rng));
            let len = bytes.len() as u32 - 12;
            bytes[8..12].copy_from_slice(&len.to_be_bytes());
            bytes[22] = number as u8;
            batch::set_max_timestamp(
                &mut bytes,
                sent.iter().map(|it| it.timestamp).max().unwrap(),
                false,
            );
        }
        let (mut left, inflater) =
            (Vec::from_iter((0..).zip(sent.clone())), &mut Inflater::default());
        while !left.is_empty() {
            let (batch, before, mut out) = (Batch::parse(&bytes).unwrap(), left.len(), Vec::new());
            left.retain(|_| rng.u8(..3) > 0);
            let keep = |record: &BatchRecord<'_>| left.iter().any(|it| it.0 == record.delta);
            let retained = batch.retain(batch.inflate(inflater, 1 << 20).unwrap(), keep, &mut out);
            let expected = match left.iter().map(|it| it.1.timestamp).max() {
                None => Retained::None,
                Some(_) if left.len() == before => Retained::All,
                Some(max_timestamp) => Retained::Some { max_timestamp },
            };
            assert_eq!(retained.unwrap(), expected);
            let Retained::Some { max_timestamp } = expected else { continue };

            let batch = Batch::parse(&out).unwrap();
            assert!(batch.crc_matches());
            assert_eq!((batch.sequence(), batch.codec().unwrap()), (sequence, CODECS[number]));
            assert_eq!(
                (batch.count() as usize, batch.max_timestamp()),
                (sent.len(), max_timestamp)
            );
            let read = batch.records(batch.inflate(inflater, 1 << 20).unwrap()).map(Result::unwrap);
            assert_eq!(Vec::from_iter(read.map(|it| (it.delta, Owned::from(it)))), left);
            bytes = out;
        }
    });
}
