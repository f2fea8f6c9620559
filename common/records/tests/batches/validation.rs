//! Building, reading and checking batches, with `kafka-protocol` as the oracle.

use kafka_protocol::records::{
    Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions,
};
use lz4_flex::frame::{BlockMode, FrameInfo};
use ringmq_records::batch::{self, Batch, BatchError, HEADER_BYTES, Sequence, Validated};
use ringmq_records::compression::{Codec, Inflater};

use crate::codecs::{compress, lz4};
use crate::{Owned, build, for_seeds, mutate, read, records};

const ATTRIBUTES_AT: usize = 22;
/// By their numbers in a batch, from 1.
const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Puts the length and the checksum right.
fn seal(mut batch: Vec<u8>) -> Vec<u8> {
    if batch.len() >= HEADER_BYTES {
        let (len, sum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
        batch[8..12].copy_from_slice(&len.to_be_bytes());
        batch[17..21].copy_from_slice(&sum.to_be_bytes());
    }
    batch
}

fn with_records(batch: &[u8], attributes: u8, records: &[u8]) -> Vec<u8> {
    let mut batch = [&batch[..HEADER_BYTES], records].concat();
    batch[ATTRIBUTES_AT] = attributes;
    seal(batch)
}

fn validate(batch: &[u8]) -> Result<Validated, BatchError> {
    Batch::parse(batch)?.validate(&mut Inflater::default(), 1 << 20)
}

#[test]
fn the_oracle_reads_what_is_built_and_writes_what_is_read() {
    for_seeds(200, |rng| {
        let mut records = records(rng);
        // The oracle keeps headers in a map of text.
        let headers = records.iter_mut().flat_map(|it| it.headers.iter_mut().enumerate());
        headers.for_each(|(number, (name, _))| *name = "é".repeat(number).into());
        let sequence =
            Sequence { producer: rng.i64(0..), epoch: rng.i16(0..), first: rng.i32(0..1 << 30) };
        let (mut built, base) = (build(&records, Some(sequence)), rng.u64(..1 << 60));
        batch::stamp(&mut built, base, 7);

        let theirs = RecordBatchDecoder::decode(&mut bytes::Bytes::from(built)).unwrap().records;
        assert_eq!(theirs.len(), records.len());
        for ((it, own), number) in theirs.iter().zip(&records).zip(0..) {
            let copy = |bytes: &Option<bytes::Bytes>| bytes.as_deref().map(Vec::from);
            let headers = it.headers.iter().map(|(name, it)| (name.as_bytes().into(), copy(it)));
            let (key, value, headers) = (copy(&it.key), copy(&it.value), headers.collect());
            assert_eq!(&Owned { timestamp: it.timestamp, key, value, headers }, own);
            assert_eq!((it.offset as u64, it.partition_leader_epoch), (base + number, 7));
        }

        let mut written = Vec::new();
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        RecordBatchEncoder::encode(&mut written, &theirs, &options).unwrap();
        let batch = Batch::parse(&written).unwrap();
        assert_eq!((batch.base_offset(), batch.sequence()), (base, Some(sequence)));
        assert_eq!(validate(&written).unwrap().max_timestamp, batch.max_timestamp());
        assert_eq!(read(batch), records);
    });
}

#[test]
fn a_batch_reads_the_same_in_every_codec() {
    for_seeds(50, |rng| {
        let records = records(rng);
        let built = build(&records, None);
        let plain = &built[HEADER_BYTES..];
        let max_timestamp = records.iter().map(|it| it.timestamp).max().unwrap();
        let has_null_key = records.iter().any(|it| it.key.is_none());
        for (codec, number) in CODECS.into_iter().zip(1..) {
            let bytes = with_records(&built, number, &compress(codec, plain, rng));
            assert_eq!(
                validate(&bytes),
                Ok(Validated { max_timestamp, records: records.len() as u32, has_null_key })
            );
            let (batch, short) = (Batch::parse(&bytes).unwrap(), plain.len() - 1);
            assert_eq!(read(batch), records);
            let refused = batch.validate(&mut Inflater::default(), short);
            assert_eq!(refused, Err(BatchError::InflatesPast(short)));
        }
    });
}

#[test]
fn a_changed_batch_is_refused_or_can_be_read_whole() {
    let mut accepted = 0;
    for_seeds(1500, |rng| {
        let built = build(&records(rng), None);
        let mut bytes = built.clone();
        mutate(&mut bytes, rng);
        let is_same = bytes.get(21..built.len()) == built.get(21..);
        assert!(is_same || validate(&bytes).is_err(), "the checksum covers it");
        assert!(batch::iter(&bytes).count() <= 2);
        let bytes = seal(bytes);
        // A copy may lack records, and is as readable.
        if let Ok(batch) = Batch::parse(&bytes)
            && let Ok(copy) = batch.validate_copy(&mut Inflater::default(), 1 << 20)
        {
            assert!(read(batch).len() == copy.records as usize && copy.records <= batch.count());
        }
        if validate(&bytes).is_ok() {
            let batch = Batch::parse(&bytes).unwrap();
            assert_eq!(read(batch).len(), batch.count() as usize);
            accepted += 1;
        }
    });
    assert!((50..1450).contains(&accepted), "{accepted}");
}

#[test]
fn what_a_consumer_could_not_read_is_refused() {
    let one = build(&[Owned::default()], None);
    // The length, attributes, time, offset, key, value and number of headers.
    let record = [12, 0, 0, 0, 1, 1, 0];
    assert!(validate(&with_records(&one, 0, &record)).is_ok());
    let linked = lz4(&record, FrameInfo::new().block_mode(BlockMode::Linked));
    let framed = lz4(&record, FrameInfo::new());
    let cases: [(u8, &[u8], &str); 12] = [
        (0, &[], "more or fewer"),
        (0, &[record, [12, 0, 0, 2, 1, 1, 0]].concat(), "more or fewer"),
        (0, &[12, 0, 0, 2, 1, 1, 0], "not numbered"),
        (0, &[14, 0, 0, 0, 1, 1, 0, 0], "do not add up"),
        (0, &[16, 0, 0, 0, 1, 1, 2, 1, 1], "do not add up"),
        (0, &[22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0], "do not add up"),
        (3, &linked, "linked"),
        (3, &framed[..framed.len() - 4], "do not decompress"),
        (5, &record, "unknown kind"),
        (8, &record, "LogAppendTime"),
        (16, &record, "no producer id"),
        (32, &record, "control"),
    ];
    for (attributes, records, words) in cases {
        let error = validate(&with_records(&one, attributes, records)).unwrap_err().to_string();
        assert!(error.contains(words), "{records:?}: {error}");
    }
}

#[test]
fn a_value_too_long_for_rocketmqs_consumers_is_refused() {
    let is_valid = |len| {
        let mut bytes = Vec::new();
        let mut builder = batch::BatchBuilder::new(&mut bytes, None);
        builder.push(0, None, Some(&vec![0; len]), std::iter::empty());
        let batch = Batch::parse(builder.finish(false)).unwrap();
        batch.validate(&mut Inflater::default(), 16 << 20).is_ok()
    };
    assert_eq!([15 << 20, (15 << 20) + 1].map(is_valid), [true, false]);
}
