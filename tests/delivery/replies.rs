//! Replies, which go straight to the producer that waits for them.

use ringmq_remoting::Command;
use ringmq_remoting::code::request::{PUSH_REPLY_MESSAGE_TO_CLIENT, SEND_REPLY_MESSAGE};
use ringmq_remoting::code::response::*;

use crate::asks::WithProperty;
use crate::link::Link;
use crate::wire::{noise, send};
use crate::*;

const TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

fn reply(to: &str, body: &[u8]) -> Command {
    let mut reply = send(TOPIC, 0, body).with("producerGroup", "p").and("REPLY_TO_CLIENT", to);
    reply.head.code = SEND_REPLY_MESSAGE;
    reply
}

#[test]
fn the_replier_hears_what_the_requester_says() {
    with_each_thread_count("", |broker, wire| {
        let (mut requester, body) = (Link::producer(broker, "a"), noise(0, 1 << 20));
        let mut stranger = Link::producer(broker, "b");
        for code in [SUCCESS, SYSTEM_ERROR] {
            wire.post(&reply("a", &body));
            let push = requester.next_request(PUSH_REPLY_MESSAGE_TO_CLIENT);
            assert!(push.body == body);
            stranger.post(&push.response(1 - code));
            stranger.call(&asks::view(0));
            requester.post(&push.response(code));
            assert_eq!(wire.read().head.code, code);
        }
        assert_eq!(wire.max_offset(TOPIC, 0), 2);
    });
}

#[test]
fn a_reply_to_nobody_is_refused() {
    let (broker, mut wire) = start(3, "storeReplyMessageEnable=false");
    wire.refused(SYSTEM_ERROR, "not connected", &reply("a", b"body"));
    wire.refused(SYSTEM_ERROR, "REPLY_TO_CLIENT", &reply("", b"body"));
    wire.expect(MESSAGE_ILLEGAL, &reply("a", b"body").and("DELAY", 1));
    wire.expect(INVALID_PARAMETER, &reply("a", b"body").with("queueId", 9));
    drop(Link::producer(&broker, "a"));
    eventually("it has gone", || {
        wire.expect(SYSTEM_ERROR, &reply("a", b"body")).remark.unwrap().contains("not connected")
    });
    assert_eq!(wire.max_offset(TOPIC, 0), 0);
}

#[test]
fn a_silent_requester_fails_only_its_own_reply() {
    let (broker, mut wire) = start(1, "");
    let [mut silent, mut other] = ["a", "b"].map(|id| Link::producer(&broker, id));
    let mut stuck = connect(&broker);
    stuck.post(&reply("a", b"body"));
    let unanswered = silent.next_request(PUSH_REPLY_MESSAGE_TO_CLIENT);

    wire.post(&reply("b", b"body"));
    let push = other.next_request(PUSH_REPLY_MESSAGE_TO_CLIENT);
    other.post(&push.response(SUCCESS));
    assert_eq!(wire.read().head.code, SUCCESS);
    assert!(stuck.read().remark.unwrap().contains("has not confirmed"));
    silent.post(&unanswered.response(SUCCESS));
    assert_eq!(silent.call(&send("t", 0, "body")).unwrap().head.code, SUCCESS);
}

#[test]
fn replies_that_wait_hold_up_no_send() {
    // Sends may hold 4 MiB of this.
    let (broker, mut wire) = start(1, "memoryBudget=32MiB");
    let mut requester = Link::producer(&broker, "a");
    let mut replier = connect(&broker);
    replier.post(&reply("a", &noise(0, 4 << 20)));
    let push = requester.next_request(PUSH_REPLY_MESSAGE_TO_CLIENT);
    wire.ok(&send("t", 0, "body"));
    requester.post(&push.response(SUCCESS));
    assert_eq!(replier.read().head.code, SUCCESS, "the send waited for the reply to time out");
}
