//! The requests of a client whose network is refused.
#![no_main]

use std::pin::pin;
use std::task::{Context, Waker};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let stream = tokio::io::join(bytes, tokio::io::sink());
    let refusal = pin!(ringmq_remoting::refuse_requests(stream, "why".into(), |_| false));
    assert!(refusal.poll(&mut Context::from_waker(Waker::noop())).is_ready());
});
