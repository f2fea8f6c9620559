//! POP requests of the group `g`, and the receipts that a client builds from their answers.

use ringmq_client::StoredMessage;
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};

use crate::wire::{Wire, about};
use crate::{HOUR, text};

/// From any queue, without waiting, and for longer than any test.
pub fn pop(topic: &str) -> Command {
    about(request::POP_MESSAGE, topic, -1)
        .with("maxMsgNums", 32)
        .with("invisibleTime", HOUR)
        .with("pollTime", 0)
        .with("bornTime", crate::now())
        .with("initMode", 0)
}

/// It outlasts the harness's patience, so one that is answered was woken.
pub fn long_pop(topic: &str) -> Command {
    pop(topic).with("pollTime", 120_000)
}

#[derive(Clone, Debug)]
pub struct Popped {
    pub message: StoredMessage,
    pub pop_time: i64,
    revive_queue: i32,
}

impl Popped {
    /// Checks the answer's list of offsets against its records.
    #[track_caller]
    pub fn all_in(answer: &Command) -> Vec<Self> {
        if answer.head.code == response::POLLING_TIMEOUT {
            return Vec::new();
        }
        assert_eq!(answer.head.code, response::SUCCESS, "{answer:?}");
        let messages = StoredMessage::read_all(&answer.body).unwrap();
        let mut listed = Vec::new();
        for entry in answer.get("msgOffsetInfo").unwrap().split(';') {
            let [mark, queue, offsets] = entry.split(' ').collect::<Vec<_>>()[..] else {
                panic!("a malformed entry: {entry}");
            };
            let entry = |offset: &str| (mark == "2", queue.parse(), offset.parse());
            listed.extend(offsets.split(',').map(entry));
        }
        let entry = |m: &StoredMessage| (m.topic.contains('+'), Ok(m.queue_id), Ok(m.queue_offset));
        assert_eq!(listed.len(), messages.len());
        assert!(messages.iter().all(|message| listed.contains(&entry(message))), "{answer:?}");
        let pop_time = answer.required("popTime").unwrap();
        let revive_queue = answer.required("reviveQid").unwrap();
        messages.into_iter().map(|message| Self { message, pop_time, revive_queue }).collect()
    }

    pub fn text(&self) -> String {
        text(&self.message)
    }

    fn presenting(&self, code: i32) -> Command {
        let StoredMessage { topic, queue_id, queue_offset: offset, .. } = &self.message;
        let Self { pop_time, revive_queue, .. } = self;
        let receipt =
            format!("{offset} {pop_time} 1 {revive_queue} 0 broker-a {queue_id} {offset}");
        about(code, topic, *queue_id as i32).with("offset", offset).with("extraInfo", receipt)
    }

    pub fn ack(&self) -> Command {
        self.presenting(request::ACK_MESSAGE)
    }

    pub fn hide_for(&self, millis: i64) -> Command {
        self.presenting(request::CHANGE_MESSAGE_INVISIBLETIME).with("invisibleTime", millis)
    }

    /// With the receipt from the answer to [`Self::hide_for`].
    pub fn renewed(&self, answer: &Command) -> Self {
        Self { pop_time: answer.required("popTime").unwrap(), ..self.clone() }
    }
}

#[track_caller]
pub fn take(wire: &mut Wire, pop: &Command) -> Vec<Popped> {
    Popped::all_in(&wire.call(pop))
}

#[track_caller]
pub fn take_one(wire: &mut Wire, pop: &Command) -> Popped {
    let mut popped = take(wire, pop);
    assert_eq!(popped.len(), 1, "{popped:?}");
    popped.remove(0)
}

/// Pops until there is nothing.
#[track_caller]
pub fn take_all(wire: &mut Wire, pop: &Command) -> Vec<Popped> {
    let some = || Some(take(wire, pop)).filter(|popped| !popped.is_empty());
    std::iter::from_fn(some).flatten().collect()
}

pub fn texts_of(popped: &[Popped]) -> Vec<String> {
    popped.iter().map(Popped::text).collect()
}

/// Leaves `pop` waiting on a new connection. Two more that do not wait have been all the way
/// round since, and have found nothing.
#[track_caller]
pub fn waiter(broker: &ringmq_harness::Broker, pop: &Command) -> Wire {
    let (mut wire, mut probe) = (crate::connect(broker), pop.clone().with("pollTime", 0));
    probe.head.opaque = 1;
    wire.post(pop);
    for _ in 0..2 {
        assert_eq!(wire.expect(response::POLLING_TIMEOUT, &probe).head.opaque, 1);
    }
    wire
}

/// What a [`waiter`] is given.
#[track_caller]
pub fn woken(mut waiter: Wire) -> Vec<Popped> {
    Popped::all_in(&waiter.read())
}
