//! Byte streams between hosts. As with TCP, a partition holds bytes back and loses none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Instant;

use fastrand::Rng;

use crate::env::millis;

const LONGEST_PIECE: usize = 4096;

#[derive(Default)]
struct Pipe {
    /// Each with the time at which it arrives.
    pieces: VecDeque<(Instant, Vec<u8>)>,
    is_closed: bool,
}

pub struct Socket {
    host: usize,
    peer: usize,
    incoming: Rc<RefCell<Pipe>>,
    outgoing: Rc<RefCell<Pipe>>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.borrow_mut().is_closed = true;
    }
}

pub struct Closed;

pub struct Network {
    rng: Rng,
    pub now: Instant,
    /// By sender, then receiver. The last host has the controller and the name server.
    blocked_until: Vec<Vec<Instant>>,
    /// By sender.
    pub slow_until: Vec<Instant>,
    /// Of each connection. A narrow one makes catching up take time.
    bytes_per_milli: Option<usize>,
    /// The connections that each host has not accepted yet.
    backlogs: Vec<Vec<Socket>>,
    pipes: Vec<Weak<RefCell<Pipe>>>,
}

impl Network {
    pub fn new(hosts: usize, mut rng: Rng, now: Instant) -> Self {
        let (blocked_until, slow_until) = (vec![vec![now; hosts]; hosts], vec![now; hosts]);
        let backlogs = (0..hosts).map(|_| Vec::new()).collect();
        let bytes_per_milli = rng.choice([None, None, Some(100), Some(20)]).unwrap();
        Self { bytes_per_milli, rng, now, blocked_until, slow_until, backlogs, pipes: Vec::new() }
    }

    pub fn passes(&self, from: usize, to: usize) -> bool {
        self.blocked_until[from][to] <= self.now
    }

    pub fn block(&mut self, from: usize, to: usize, until: Instant) {
        self.blocked_until[from][to] = self.blocked_until[from][to].max(until);
    }

    pub fn heal(&mut self) {
        self.blocked_until.iter_mut().flatten().for_each(|until| *until = self.now);
        self.slow_until.fill(self.now);
        self.bytes_per_milli = None;
        for pipe in self.pipes.iter().filter_map(Weak::upgrade) {
            pipe.borrow_mut().pieces.iter_mut().for_each(|(at, _)| *at = self.now);
        }
    }

    pub fn arrival(&mut self, from: usize) -> Instant {
        let most = if self.slow_until[from] > self.now { 900 } else { 8 };
        self.now + millis(self.rng.u64(..most))
    }

    pub fn connect(&mut self, host: usize, peer: usize) -> Socket {
        let [there, back] = [(); 2].map(|()| Rc::<RefCell<Pipe>>::default());
        self.pipes.retain(|pipe| pipe.strong_count() > 0);
        self.pipes.extend([&there, &back].map(Rc::downgrade));
        let (incoming, outgoing) = (Rc::clone(&there), Rc::clone(&back));
        self.backlogs[peer].push(Socket { host: peer, peer: host, incoming, outgoing });
        Socket { host, peer, incoming: back, outgoing: there }
    }

    pub fn accept(&mut self, host: usize) -> Vec<Socket> {
        std::mem::take(&mut self.backlogs[host])
    }

    pub fn write(&mut self, socket: &Socket, mut bytes: &[u8]) {
        let mut pipe = socket.outgoing.borrow_mut();
        while !bytes.is_empty() && !pipe.is_closed {
            let is_split = self.rng.u8(..4) == 0;
            let most = bytes.len().min(LONGEST_PIECE);
            let len = if is_split { self.rng.usize(1..=most) } else { most };
            let after = pipe.pieces.back().map_or(self.now, |(at, _)| *at);
            let passage = millis(self.bytes_per_milli.map_or(0, |rate| len / rate) as u64);
            pipe.pieces
                .push_back((self.arrival(socket.host).max(after + passage), bytes[..len].to_vec()));
            bytes = &bytes[len..];
        }
    }

    /// Up to `limit` of the bytes that have arrived.
    pub fn read(&mut self, socket: &Socket, limit: usize) -> Result<Vec<u8>, Closed> {
        let (mut pipe, mut bytes) = (socket.incoming.borrow_mut(), Vec::new());
        if !self.passes(socket.peer, socket.host) {
            return Ok(bytes);
        }
        if pipe.pieces.is_empty() && pipe.is_closed {
            return Err(Closed);
        }
        while bytes.len() < limit
            && let Some((_, piece)) = pipe.pieces.front_mut().filter(|(at, _)| *at <= self.now)
        {
            bytes.extend(piece.drain(..piece.len().min(limit - bytes.len())));
            if piece.is_empty() {
                pipe.pieces.pop_front();
            }
        }
        Ok(bytes)
    }

    /// Ends one direction of a connection, after any part of what is under way.
    pub fn break_one(&mut self) {
        self.pipes.retain(|pipe| pipe.strong_count() > 0);
        if let Some(pipe) = self.rng.choice(&self.pipes).and_then(Weak::upgrade) {
            let mut pipe = pipe.borrow_mut();
            let kept = self.rng.usize(..=pipe.pieces.len());
            pipe.pieces.truncate(kept);
            pipe.is_closed = true;
        }
    }
}
