//! Accepting connections. One thread accepts for all of them.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_reactor::{OpId, Ring};

use crate::ids::Protocol;

/// Accepting fails for want of descriptors or memory, which takes a while to pass.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Tags a listener's operation on the ring.
#[derive(Clone, Copy, Debug)]
pub struct ListenerId(usize);

struct Listener {
    socket: Rc<TcpListener>,
    protocol: Protocol,
    accept: Option<OpId>,
}

pub struct Listeners {
    all: Vec<Listener>,
    paused_until: Option<Instant>,
    is_stopped: bool,
}

impl Listeners {
    pub fn new(listeners: Vec<(TcpListener, Protocol)>) -> Self {
        let listener =
            |(socket, protocol)| Listener { socket: Rc::new(socket), protocol, accept: None };
        let all = listeners.into_iter().map(listener).collect();
        Self { all, paused_until: None, is_stopped: false }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }

    /// Starts an accept on each listener that has none running.
    pub fn keep_accepting<T: Copy + From<ListenerId>>(&mut self, ring: &mut Ring<T>, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
        for (index, Listener { socket, accept, .. }) in self.all.iter_mut().enumerate() {
            if accept.is_none() && self.paused_until.is_none() && !self.is_stopped {
                *accept = Some(ring.accept(socket, ListenerId(index).into()));
            }
        }
    }

    pub fn stop<T: Copy>(&mut self, ring: &mut Ring<T>) {
        self.is_stopped = true;
        self.all.iter_mut().filter_map(|it| it.accept.take()).for_each(|op| ring.cancel(op));
    }

    /// Takes the completion of an accept. `None` if that has only been cancelled.
    pub fn accepted(
        &mut self,
        ListenerId(index): ListenerId,
        socket: io::Result<TcpStream>,
        more: bool,
        now: Instant,
    ) -> Option<io::Result<(TcpStream, Protocol)>> {
        let listener = &mut self.all[index];
        listener.accept.take_if(|_| !more);
        if socket.is_err() {
            if self.is_stopped {
                return None;
            }
            self.paused_until = Some(now + PAUSE_AFTER_ERROR);
        }
        Some(socket.map(|socket| (socket, listener.protocol)))
    }
}
