//! One of Kafka's batches, each codec, and the conversions in both directions.
#![no_main]

use ringmq_records::batch::{self, Batch, BatchRecord, HEADER_BYTES, Retained};
use ringmq_records::compression::{Codec, Inflater};
use ringmq_records::convert::{self, BatchPlace, Source};
use ringmq_records::{properties, record};

const LIMIT: usize = 1 << 20;
const PLACE: BatchPlace<'_> =
    BatchPlace { topic: "t", queue_id: 0, base_offset: 0, physical_offset: 0, stored_at: 1 };

/// Unless it has too many headers, a record comes back as it was, but for its id.
fn convert_and_back(sent: &BatchRecord<'_>) {
    let (source, (mut names, mut record, mut back)) =
        (Source::new("a", ([127, 0, 0, 1], 1).into()), Default::default());
    source.properties(&PLACE, sent, &mut names);
    source.encode(&PLACE, sent, &names, &mut record);
    convert::to_batches(&record, 0, |_| 0, &mut Inflater::default(), &mut back).unwrap();
    let got = Batch::parse(&back).unwrap().records(&back[HEADER_BYTES..]).next().unwrap().unwrap();
    assert_eq!(got.value, sent.value);
    if properties::get(&names, b"KAFKA_OMITTED_HEADERS").is_none() {
        assert!(got.key == sent.key && got.headers.skip(1).eq(sent.headers.clone()));
    }
}

fn check(bytes: &[u8]) {
    let inflater = &mut Inflater::default();
    let Ok(batch) = Batch::parse(bytes) else { return };
    _ = (batch.is_abort_marker(), batch.follows(Some(7)));
    if batch.validate(inflater, LIMIT).is_ok() || batch.validate_copy(inflater, LIMIT).is_ok() {
        batch
            .records(batch.inflate(inflater, LIMIT).unwrap())
            .for_each(|it| convert_and_back(&it.unwrap()));
        let (plain, mut thinned) = (batch.inflate(inflater, LIMIT).unwrap(), Vec::new());
        if let Retained::Some { .. } =
            batch.retain(plain, |it| it.delta != 1, &mut thinned).unwrap()
        {
            assert_eq!(Batch::parse(&thinned).unwrap().count(), batch.count());
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8])| {
    let ((attributes, count, bytes), inflater) = (input, &mut Inflater::default());
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd, Codec::Zlib] {
        assert!(inflater.inflate(codec, bytes, LIMIT).map_or(0, <[u8]>::len) <= LIMIT);
    }
    check(bytes);

    // The same as the records alone, so that mutations need not keep the header right.
    let mut whole = ringmq_fuzz::batch(None, usize::from(count % 4) + 1);
    whole.splice(HEADER_BYTES.., bytes.iter().copied());
    let len = whole.len() as u32 - 12;
    whole[8..12].copy_from_slice(&len.to_be_bytes());
    whole[22] = attributes;
    batch::set_max_timestamp(&mut whole, 0, false);
    check(&whole);

    // And as a message's body and properties.
    let (mut message, mut out) = (Vec::new(), Vec::new());
    let sys_flag = i32::from(attributes & 1) | i32::from(count) << 8;
    record::NewRecord { sys_flag, ..ringmq_fuzz::record(bytes) }
        .encode(&bytes[..bytes.len().min(999)], &mut message);
    convert::to_batches(&message, 0, |_| 0, inflater, &mut out).unwrap();
    assert!(Batch::parse(&out).unwrap().crc_matches());
});
