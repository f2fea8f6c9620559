//! A frame in either codec, and each header that is read from one.
#![no_main]

use ringmq_records::TagFilter;
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::pull::{PullRequest, PullResponse};
use ringmq_remoting::send::{SendRequest, SendResponse};
use ringmq_remoting::{Command, Decoder, frame};

fn serve(bytes: &[u8]) {
    let mut decoder = Decoder::new();
    let Ok(frame) = decoder.decode(bytes) else {
        return;
    };
    assert_eq!(frame::frame_len(bytes), Ok(Some(bytes.len())));
    if let Ok(send) = SendRequest::parse(&frame) {
        ringmq_fuzz::store_send(&send);
    }
    if let Ok(pull) = PullRequest::parse(&frame) {
        _ = TagFilter::parse(pull.subscription.unwrap_or_default());
    }
    _ = (SendResponse::parse(&frame), PullResponse::parse(&frame));
    _ = TopicConfig::from_header(&frame.fields, None);
    let written = Command::from(&frame).to_bytes();
    assert_eq!(Decoder::new().decode(&written).unwrap().body, frame.body);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = frame::frame_len(bytes);
    serve(bytes);
    // The same as a header alone, so that mutations need not keep the lengths right.
    let len = bytes.len() as u32;
    for codec in [0, 1 << 24] {
        serve(&[&(len + 5).to_be_bytes(), &(codec | len).to_be_bytes(), bytes, b"x"].concat());
    }
});
