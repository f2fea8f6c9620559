//! Deciding which thread gets a new connection, if any does.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering;
use std::time::Instant;

use ringmq_control::{Shared, ThreadCommand};
use ringmq_engine::ShardId;
use ringmq_net::{Handoff, Listeners, Protocol, Throttle};
use socket2::SockRef;
use tracing::warn;

use super::context::Context;
use super::front_ends;
use crate::events::NodeEvent;

pub(super) struct Acceptor {
    /// Only the first thread has any.
    pub listeners: Listeners,
    /// New connections go to the node.
    pub diverts: bool,
    warnings: Throttle,
}

impl Acceptor {
    pub(super) fn new(listeners: Vec<(TcpListener, Protocol)>) -> Self {
        Self { listeners: Listeners::new(listeners), diverts: true, warnings: Throttle::default() }
    }

    /// Refuses the connection, or gives it to a thread or to the node.
    pub(super) fn place(
        &mut self,
        accepted: io::Result<(TcpStream, Protocol)>,
        context: &Context,
        own: ShardId,
        now: Instant,
    ) {
        let (shared, most) = (&context.shared, context.max_connections);
        let refused = &shared.thread(own).net_counters.connections_refused;
        let warning = match accepted {
            Ok((socket, protocol)) if shared.connections() < most => {
                // It fails only if the peer has already gone.
                let Ok(address) = socket.peer_addr() else { return };
                if let Err(why) = shared.security.clients.check(address.ip()) {
                    refused.add(1);
                    return front_ends::refuse(protocol, &shared.security, socket, why);
                }
                let cpu = SockRef::from(&socket).cpu_affinity().ok();
                let client = Handoff::new(socket, protocol, address);
                return match self.diverts {
                    true => context.tell_node(NodeEvent::Client(client)),
                    false => assign(shared, client, cpu),
                };
            }
            Ok(_) => format!(
                "refusing connections: {most} are open; raise maxConnections and the limit on open files"
            ),
            Err(error) => format!("cannot accept a connection: {error}"),
        };
        refused.add(1);
        if self.warnings.allows(now) {
            warn!("{warning}");
        }
    }
}

/// Gives a connection to a thread. `cpu` is the one that takes its packets, if that is known.
pub(crate) fn assign(shared: &Shared, client: Handoff, cpu: Option<usize>) {
    let loads = shared.threads.iter().map(|it| (it.cpu, it.connections.load(Ordering::Relaxed)));
    let chosen = &shared.threads[choose_thread(loads, cpu)];
    chosen.connections.fetch_add(1, Ordering::Relaxed);
    chosen.send(ThreadCommand::Adopt(Box::new(client)));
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
