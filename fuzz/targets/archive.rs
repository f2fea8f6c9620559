//! The objects of an archive, past their checksums.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringmq_store::decode_as_each(bytes);
});
