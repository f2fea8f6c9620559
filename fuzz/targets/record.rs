//! Stored records as a client reads them, compressed bodies included, and offset ids.
#![no_main]

use ringmq_client::StoredMessage;
use ringmq_records::OffsetId;
use ringmq_records::properties::IndexTerms;
use ringmq_records::record::sys_flag::*;
use ringmq_records::record::{self, NewRecord};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for record in record::iter(bytes).flatten() {
        let terms = IndexTerms::of(record.properties());
        _ = (terms.tag_hash(), terms.each_key().count(), record.prepared_transaction_offset());
        _ = (record.born_host(), record.offset_id());
    }
    _ = StoredMessage::read_all(bytes);
    // A checksum guards the body, so the input also gets a record of its own for each algorithm.
    for algorithm in [COMPRESSION_ZLIB, COMPRESSION_LZ4, COMPRESSION_ZSTD] {
        let (mut stored, sys_flag) = (Vec::new(), COMPRESSED | algorithm);
        NewRecord { sys_flag, ..ringmq_fuzz::record(bytes) }.encode(b"", &mut stored);
        _ = StoredMessage::read_all(&stored).unwrap()[0].body();
    }
    if let Ok(id) = String::from_utf8_lossy(bytes).parse::<OffsetId>() {
        id.to_string().parse::<OffsetId>().unwrap();
    }
});
