//! Opening and closing connections. The first thread accepts for all of them.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ringmq_reactor::OpId;
use ringmq_remoting::refuse_requests;
use socket2::SockRef;
use tracing::warn;

use super::{Client, ConnectionId, Tag, Worker};
use crate::control::{Event, would_mistake_a_refusal};
use crate::mail::{Item, Order};
use crate::node::Notice;
use crate::shared::Shared;
use crate::throttle::Throttle;

/// Accepting fails for want of descriptors or memory, which takes a while to pass.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) struct Acceptor {
    /// Each with its accept, while that is running.
    listeners: Vec<(Rc<TcpListener>, Option<OpId>)>,
    paused_until: Option<Instant>,
    complaints: Throttle,
}

impl Acceptor {
    pub(super) fn new(listeners: Vec<TcpListener>) -> Self {
        let listeners = listeners.into_iter().map(|listener| (Rc::new(listener), None)).collect();
        Self { listeners, paused_until: None, complaints: Throttle::default() }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }
}

/// The thread on the CPU that takes the connection's packets, unless that would
/// leave others idle, as on a network card with one queue. `threads` gives each
/// one's CPU and number of connections.
fn choose_thread(
    threads: impl Iterator<Item = (usize, usize)> + Clone,
    cpu: Option<usize>,
) -> usize {
    let least = threads.clone().map(|(_, load)| load).min().unwrap_or(0);
    let is_near = |(own_cpu, load)| Some(own_cpu) == cpu && load <= least + least / 4;
    let ranked = threads.enumerate().min_by_key(|&(_, thread)| (!is_near(thread), thread.1));
    ranked.map_or(0, |(index, _)| index)
}

fn assign(shared: &Shared, client: Client, cpu: Option<usize>) {
    let loads = shared.threads.iter().map(|t| (t.cpu, t.connections.load(Ordering::Relaxed)));
    let chosen = &shared.threads[choose_thread(loads, cpu)];
    chosen.connections.fetch_add(1, Ordering::Relaxed);
    chosen.mailbox.order(Order::Adopt(Box::new(client)));
}

pub(crate) fn least_loaded(shared: &Shared, client: Client) {
    assign(shared, client, None);
}

impl Worker {
    pub(super) fn keep_accepting(&mut self) {
        let acceptor = &mut self.acceptor;
        acceptor.paused_until.take_if(|until| *until <= self.now.instant);
        for (index, (listener, accept)) in acceptor.listeners.iter_mut().enumerate() {
            if accept.is_none() && acceptor.paused_until.is_none() {
                *accept = Some(self.ring.accept(listener, Tag::Listener(index)));
            }
        }
    }

    pub(super) fn stop_accepting(&mut self) {
        for accept in self.acceptor.listeners.drain(..).filter_map(|(_, accept)| accept) {
            self.ring.cancel(accept);
        }
    }

    pub(super) fn accepted(&mut self, listener: usize, socket: io::Result<TcpStream>, more: bool) {
        if let Some((_, accept)) = self.acceptor.listeners.get_mut(listener) {
            accept.take_if(|_| !more);
        } else if socket.is_err() {
            return;
        }
        let complaint = match socket {
            Ok(socket) if self.shared.connections() < self.shared.max_connections => {
                return self.welcome(socket);
            }
            Ok(_) => format!(
                "refusing connections: {} are open; raise maxConnections and the limit on open files",
                self.shared.max_connections
            ),
            Err(error) => {
                self.acceptor.paused_until = Some(self.now.instant + PAUSE_AFTER_ERROR);
                format!("cannot accept a connection: {error}")
            }
        };
        self.counters().connections_refused.add(1);
        if self.acceptor.complaints.allows(self.now.instant) {
            warn!("{complaint}");
        }
    }

    fn welcome(&mut self, socket: TcpStream) {
        // It fails only if the peer has already gone.
        let Ok(address) = socket.peer_addr() else {
            return;
        };
        let warden = &self.shared.warden;
        if let Err(why) = warden.clients.check(address.ip()) {
            self.counters().connections_refused.add(1);
            let tell = |stream, why| refuse_requests(stream, why, would_mistake_a_refusal);
            return warden.refusals.refuse(socket, why, tell);
        }
        let cpu = SockRef::from(&socket).cpu_affinity().ok();
        match self.diverts {
            true => self.shared.tell_node(Notice::Client(Client::new(socket, address))),
            false => assign(&self.shared, Client::new(socket, address), cpu),
        }
    }

    pub(super) fn adopt(&mut self, client: Client) {
        if !self.is_serving() {
            self.shared.tell_node(Notice::Client(client));
            return self.count_closed();
        }
        let Client { socket, layer, address, is_tunnelled, heartbeat, backlog } = client;
        let _ = socket.set_nodelay(true);
        let input = self.intake.admit(self.now.instant);
        let id = self.post.connections.insert(Rc::new(socket), layer, address, input);
        self.post.connections.get(id).expect("it was just added").is_tunnelled = is_tunnelled;
        [heartbeat, backlog].iter().for_each(|bytes| self.serve_bytes(id, bytes));
        self.unseal(id, &[]);
    }

    /// The socket itself closes once the ring has let go of it.
    pub(super) fn close(&mut self, id: ConnectionId) {
        let Some(connection) = self.post.connections.remove(id) else {
            return;
        };
        connection.poller.leave();
        if connection.has_unanswered() {
            let peer = self.post.peer(id);
            for thread in 0..self.shared.threads.len() {
                self.post.parcel_for(thread).items.push(Item::Closed(peer));
            }
        }
        let memory = &mut self.post.connections.output_memory;
        let operations =
            [self.intake.forget(id, connection.input), connection.output.forget(memory)];
        operations.into_iter().flatten().for_each(|operation| self.ring.cancel(operation));
        if connection.is_known_to_control {
            self.shared.tell_control(Event::Closed(self.post.peer(id)));
        }
        self.parting.heartbeat_bytes -= connection.heartbeat.len();
        match connection.link.and_then(|log| self.logs.with_links(log)) {
            Some((log, links)) => {
                links.remove(id, log);
                self.has_work = true;
            }
            None => self.count_closed(),
        }
    }

    fn count_closed(&self) {
        self.shared.threads[self.index].connections.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::choose_thread;

    #[test]
    fn connections_follow_their_packets_unless_threads_would_idle() {
        let choose = |loads: [usize; 3], cpu| choose_thread([4, 5, 6].into_iter().zip(loads), cpu);
        assert_eq!(choose([0, 0, 0], Some(6)), 2);
        assert_eq!(choose([1, 0, 1], Some(6)), 1);
        assert_eq!(choose([100, 100, 120], Some(6)), 2);
        assert_eq!(choose([101, 100, 126], Some(6)), 1);
        assert_eq!(choose([2, 2, 1], Some(0)), 2);
        assert_eq!(choose([2, 1, 2], None), 1);
    }
}
