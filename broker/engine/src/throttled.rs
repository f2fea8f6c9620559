//! The appends that wait for their turns. The budget of their front end's thread bounds them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

use foldhash::HashMap;

use crate::client::ClientId;
use crate::error::Error;
use crate::ids::{QueueRef, ReplyTo};
use crate::op::Append;
use crate::quota::Turn;

pub(crate) struct ThrottledAppend {
    pub to: ReplyTo,
    pub append: Append,
    pub records: Vec<u8>,
    /// `None` if it only waits for those before it.
    pub turn: Option<Turn>,
}

/// One client's appends to one queue keep their order.
type Key = (ClientId, QueueRef);

#[derive(Default)]
pub(crate) struct ThrottledAppends {
    /// None is empty.
    lines: HashMap<Key, VecDeque<ThrottledAppend>>,
    /// When to look at the first of each line.
    due: BinaryHeap<Reverse<(Instant, Key)>>,
}

impl ThrottledAppends {
    #[inline]
    pub(crate) fn has(&self, client: ClientId, queue: QueueRef) -> bool {
        !self.lines.is_empty() && self.lines.contains_key(&(client, queue))
    }

    pub(crate) fn push(&mut self, client: ClientId, append: ThrottledAppend, now: Instant) {
        let key = (client, append.append.queue);
        let line = self.lines.entry(key).or_default();
        if line.is_empty() {
            self.due.push(Reverse((now, key)));
        }
        line.push_back(append);
    }

    /// The next append whose wait has ended, and whether it may be stored.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<(ThrottledAppend, Result<(), Error>)> {
        while let Some(&Reverse((at, key))) = self.due.peek().filter(|first| first.0.0 <= now) {
            let line = self.lines.get_mut(&key).expect("it is due");
            let outcome = line[0].turn.as_ref().map_or(Ok(None), |turn| turn.poll(now));
            self.due.pop();
            if let Ok(Some(later)) = outcome {
                self.due.push(Reverse((later, key)));
                continue;
            }
            let append = line.pop_front().expect("no line is empty");
            match line.is_empty() {
                true => drop(self.lines.remove(&key)),
                false => self.due.push(Reverse((at, key))),
            }
            return Some((append, outcome.map(drop)));
        }
        None
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.due.peek().map(|&Reverse((at, _))| at)
    }
}
