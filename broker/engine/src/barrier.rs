//! Making a query for an offset wait for the commits that reached the broker before it.
//!
//! Clients commit without waiting for an answer, so a queue's next owner can ask for the offset
//! while the last owner's commit is still in another thread's socket or batch. Before a query is
//! answered, every shard therefore lets a whole turn pass, and replies behind whatever it has for
//! this shard. Queries that arrive during one such round share the next.

use crate::ids::ShardId;

/// With so many queries queued, a further one is answered without waiting.
const MAX_QUEUED: usize = 65_536;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BarrierMessage {
    Request { from: ShardId },
    Reply,
}

/// One shard's part in the rounds. `Q` is a query that waits for one.
pub(crate) struct Barrier<Q> {
    own: ShardId,
    shards: usize,
    /// The queries of the round that is under way.
    waiting: Vec<Q>,
    /// The queries of the next round.
    queued: Vec<Q>,
    replies_missing: usize,
    /// The shards whose requests came in this turn.
    requested: Vec<ShardId>,
    /// The shards that get their replies in the next turn, once the sockets have been read again.
    due: Vec<ShardId>,
}

impl<Q> Barrier<Q> {
    pub(crate) fn new(own: ShardId, shards: usize) -> Self {
        let (waiting, queued, requested, due) = Default::default();
        Self { own, shards, waiting, queued, replies_missing: 0, requested, due }
    }

    /// Hands the query back if too many wait.
    pub(crate) fn push(&mut self, query: Q) -> Option<Q> {
        if self.queued.len() >= MAX_QUEUED {
            return Some(query);
        }
        self.queued.push(query);
        None
    }

    pub(crate) fn receive(&mut self, message: BarrierMessage) {
        match message {
            BarrierMessage::Request { from } => self.requested.push(from),
            BarrierMessage::Reply => self.replies_missing -= 1,
        }
    }

    /// Whether the next turn must come without waiting for any input.
    pub(crate) fn has_work(&self) -> bool {
        !self.due.is_empty() || self.replies_missing == 0 && !self.queued.is_empty()
    }

    /// Call it once in each turn, after the sockets and the batches have been read. It adds to
    /// `released` the queries that may now be answered, in the order in which they came.
    pub(crate) fn advance(
        &mut self,
        released: &mut Vec<Q>,
        mut send: impl FnMut(ShardId, BarrierMessage),
    ) {
        while let Some(shard) = self.due.pop() {
            self.deliver(shard, BarrierMessage::Reply, &mut send);
        }
        if self.replies_missing == 0 {
            released.append(&mut self.waiting);
            if !self.queued.is_empty() {
                std::mem::swap(&mut self.waiting, &mut self.queued);
                self.replies_missing = self.shards;
                for shard in ShardId::all(self.shards) {
                    self.deliver(shard, BarrierMessage::Request { from: self.own }, &mut send);
                }
            }
        }
        std::mem::swap(&mut self.requested, &mut self.due);
    }

    fn deliver(
        &mut self,
        shard: ShardId,
        message: BarrierMessage,
        send: &mut impl FnMut(ShardId, BarrierMessage),
    ) {
        if shard == self.own { self.receive(message) } else { send(shard, message) }
    }
}

#[cfg(test)]
mod tests {
    use super::BarrierMessage::{Reply, Request};
    use super::*;

    const OWN: ShardId = ShardId(0);
    const OTHER: ShardId = ShardId(1);

    /// The queries that a turn releases, and the messages that it sends.
    fn turn(barrier: &mut Barrier<usize>) -> (Vec<usize>, Vec<(ShardId, BarrierMessage)>) {
        let (mut released, mut sent) = (Vec::new(), Vec::new());
        barrier.advance(&mut released, |to, message| sent.push((to, message)));
        (released, sent)
    }

    #[test]
    fn a_lone_shard_releases_its_queries_in_order_in_the_next_turn() {
        let mut barrier = Barrier::new(OWN, 1);
        assert_eq!([barrier.push(1), barrier.push(2)], [None, None]);
        assert!(barrier.has_work());
        assert_eq!(turn(&mut barrier), (vec![], vec![]));
        assert!(barrier.has_work());
        assert_eq!(turn(&mut barrier), (vec![1, 2], vec![]));
        assert!(!barrier.has_work());
    }

    #[test]
    fn a_shard_lets_a_whole_turn_pass_before_it_replies() {
        let mut barrier = Barrier::new(OWN, 2);
        barrier.receive(Request { from: OTHER });
        assert_eq!(turn(&mut barrier), (vec![], vec![]));
        assert!(barrier.has_work());
        assert_eq!(turn(&mut barrier), (vec![], vec![(OTHER, Reply)]));
        assert!(!barrier.has_work());
    }

    #[test]
    fn queries_that_arrive_during_a_round_share_the_next() {
        let mut barrier = Barrier::new(OWN, 2);
        let request = || vec![(OTHER, Request { from: OWN })];
        barrier.push(1);
        assert_eq!(turn(&mut barrier), (vec![], request()));
        for query in [2, 3] {
            barrier.push(query);
            assert_eq!(turn(&mut barrier), (vec![], vec![]));
        }
        assert!(!barrier.has_work(), "it has to wait for the other shard");
        barrier.receive(Reply);
        assert_eq!(turn(&mut barrier), (vec![1], request()));
        barrier.receive(Reply);
        assert_eq!(turn(&mut barrier), (vec![2, 3], vec![]));
    }

    #[test]
    fn a_query_past_the_limit_is_handed_back() {
        let mut barrier = Barrier::new(OWN, 2);
        assert_eq!((0..=MAX_QUEUED).find_map(|query| barrier.push(query)), Some(MAX_QUEUED));
    }
}
