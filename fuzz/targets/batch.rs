//! The body of a batch, and a message's properties.
#![no_main]

use ringmq_remoting::send::SendRequest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let properties = String::from_utf8_lossy(bytes);
    let plain = SendRequest::new("group", "topic", 0, bytes);
    for (batch, properties) in [(true, ""), (true, &properties), (false, &properties)] {
        ringmq_fuzz::store_send(&SendRequest { batch, properties, ..plain });
    }
});
