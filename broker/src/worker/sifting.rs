//! Queries with an SQL92 filter, which read every message that they pass over.
//!
//! Each has a budget of its own, but many together could still hold the thread. So they take
//! turns, for a moment of each turn of the loop.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq_protocol::code::response;

use super::{Query, Worker};
use crate::rejection::Rejection;

const SHARE_OF_TURN: Duration = Duration::from_micros(500);
const MAX_WAITING: usize = 250_000;

/// Each with how often the index has had no answer for it.
pub(super) type Sifting = VecDeque<(Query, u16)>;

impl Worker {
    pub(super) fn sift_later(&mut self, query: Query, misses: u16) {
        if self.sifting.len() >= MAX_WAITING {
            let remark = "too many SQL92 pulls are waiting on this broker; use fewer, or tags";
            return self.abandon(&query, &Rejection::new(response::SYSTEM_BUSY, remark));
        }
        self.sifting.push_back((query, misses));
    }

    pub(super) fn sift(&mut self) {
        let mut until = None;
        while let Some((query, misses)) = self.sifting.pop_front() {
            let until = *until.get_or_insert_with(|| Instant::now() + SHARE_OF_TURN);
            self.attempt_now(query, misses);
            if Instant::now() >= until {
                break;
            }
        }
    }
}
