//! Kafka's batches, their compression and their conversion, on seeded random input.

mod codecs;
mod conversion;
mod retaining;
mod validation;

use fastrand::Rng;
use ringmq_records::batch::{Batch, BatchBuilder, BatchRecord, Sequence};
use ringmq_records::compression::Inflater;

type Nullable = Option<Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Owned {
    timestamp: i64,
    key: Nullable,
    value: Nullable,
    headers: Vec<(Vec<u8>, Nullable)>,
}

impl From<BatchRecord<'_>> for Owned {
    fn from(BatchRecord { timestamp, key, value, headers, .. }: BatchRecord<'_>) -> Self {
        let headers = headers.map(|(name, value)| (name.into(), value.map(Vec::from))).collect();
        Self { timestamp, key: key.map(Vec::from), value: value.map(Vec::from), headers }
    }
}

/// A failure shows its seed.
fn for_seeds(seeds: u64, mut test: impl FnMut(&mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed));
    }
}

/// Text, binary, nothing, and whatever means something to the conversion.
fn bytes(rng: &mut Rng) -> Vec<u8> {
    let special = r"KEYS TAGS UNIQ_KEY DELAY KAFKA_ESCAPED KAFKA_NULL_VALUE \N \x \x41 \= \ 订单";
    let special = Vec::from_iter(special.split(' '));
    let part = |rng: &mut Rng| match rng.u8(..5) {
        0 | 1 => special[rng.usize(..special.len())].into(),
        2 => vec![rng.u8(..4)],
        3 => vec![b'a'; rng.usize(..200)],
        _ => Vec::from_iter((0..rng.u8(..9)).map(|_| rng.u8(..))),
    };
    (0..rng.u8(..3)).flat_map(|_| part(rng)).collect()
}

fn nullable(rng: &mut Rng) -> Nullable {
    (rng.u8(..5) > 0).then(|| bytes(rng))
}

fn records(rng: &mut Rng) -> Vec<Owned> {
    let count = if rng.u8(..8) == 0 { 70 } else { rng.u8(1..5) };
    let record = |_| Owned {
        timestamp: 1_800_000_000_000 + rng.i64(-1_000_000..1_000_000),
        key: nullable(rng),
        value: nullable(rng),
        headers: (0..rng.u8(..5)).map(|_| (bytes(rng), nullable(rng))).collect(),
    };
    (0..count).map(record).collect()
}

fn build(records: &[Owned], sequence: Option<Sequence>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::new(&mut out, sequence);
    for Owned { timestamp, key, value, headers } in records {
        let headers = headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        builder.push(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(false);
    out
}

fn read(batch: Batch<'_>) -> Vec<Owned> {
    let inflater = &mut Inflater::default();
    batch.records(batch.inflate(inflater, 1 << 20).unwrap()).map(|it| it.unwrap().into()).collect()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        match (rng.u8(..8), bytes.get_mut(at)) {
            (0, _) => bytes.truncate(at),
            (1, _) | (_, None) => bytes.insert(at, rng.u8(..)),
            (2, Some(byte)) => *byte = 0xFF,
            (_, Some(byte)) => *byte ^= 1 << rng.u8(..8),
        }
    }
}
