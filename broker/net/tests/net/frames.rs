//! From bytes to frames, and frames that a front end puts off.

use ringmq_net::{Shares, Stall};

use crate::server::{AMPLE, on_each_backend};
use crate::toy::{MAX_TEXT_BYTES, frame};

#[test]
fn frames_are_served_whole_wherever_their_bytes_are_split() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        let bytes = [frame("whoami"), frame("whoami")].concat();
        for size in 1..=bytes.len() {
            for chunk in bytes.chunks(size) {
                server.send_bytes(&mut client, chunk);
                server.turn();
            }
            let [first, second] = [2, 1].map(|before| format!("nobody {}", 2 * size - before));
            server.expect(&mut client, &[&first, &second]);
        }
    });
}

#[test]
fn a_frame_that_is_longer_than_the_share_for_input_gets_through() {
    let longest = "whoami".to_owned() + &" ".repeat(MAX_TEXT_BYTES - 6);
    on_each_backend(Shares { input: 16 << 10, ..AMPLE }, |server| {
        let mut client = server.connect();
        server.send(&mut client, &[&longest, "whoami"]);
        server.expect(&mut client, &["nobody 0", "nobody 1"]);
    });
}

#[test]
fn a_malformed_length_or_body_closes_its_own_connection_only() {
    on_each_backend(AMPLE, |server| {
        let mut sound = server.connect();
        for bytes in [&(MAX_TEXT_BYTES as u32 + 1).to_be_bytes()[..], b"\0\0\0\x01\xff"] {
            let mut client = server.connect();
            server.send_bytes(&mut client, bytes);
            server.expect_end(&mut client);
        }
        assert_eq!(server.counters.malformed_frames.get(), 2);
        server.send(&mut sound, &["whoami"]);
        server.expect(&mut sound, &["nobody 0"]);
    });
}

#[test]
fn a_suspended_frame_is_served_when_its_connection_is_resumed() {
    on_each_backend(AMPLE, |server| {
        let mut client = server.connect();
        server.toy.next_stall = Some(Stall::Suspended);
        server.send(&mut client, &["whoami"]);
        server.run_until(|server| server.toy.next_stall.is_none());
        server.send(&mut client, &["whoami"]);
        server.expect_nothing(&mut client);
        server.net.resume(&mut server.toy, client.id);
        server.expect(&mut client, &["nobody 0", "nobody 1"]);
    });
}
