//! Clients' connections that no data thread has: held through a change of role, tunnelled to the
//! master after a handover, or bringing an operator's request.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_net::Handoff;
use ringmq_replication::PeerRequest;
use ringmq_rocketmq::operator::{FirstRequest, RoleChange, first_request};
use ringmq_tls::Layer;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout, timeout_at};

use super::Node;
use super::maybe_tls::MaybeTlsStream;
use ringmq_net::Protocol;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const DIAL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Clients {
    held: RefCell<Vec<Handoff>>,
    is_counting_down: Cell<bool>,
    /// How many connections have a task here.
    attended: Cell<usize>,
}

impl Node {
    /// Places the clients that were held, if they have been admitted.
    pub(super) fn release_held(self: &Rc<Self>) {
        if self.replica.admission().is_open() {
            self.clients.held.take().into_iter().for_each(|client| self.place(client));
            // The threads may divert although the time is just over, and only the count ends that.
            let has_tunnel = self.replica.admission().tunnel_until().is_some();
            if has_tunnel && !self.clients.is_counting_down.replace(true) {
                spawn_local(Rc::clone(self).count_down());
            }
        }
    }

    fn is_tunnelling(&self) -> bool {
        self.replica.admission().is_tunnelling(Instant::now())
    }

    async fn count_down(self: Rc<Self>) {
        loop {
            let left = self.replica.admission().tunnel_until().map(|until| until - Instant::now());
            let left = left.unwrap_or_default();
            let seconds = left.as_millis().div_ceil(1000) as u64;
            self.replica.report().send_modify(|report| report.tunnel_seconds = seconds);
            if left.is_zero() {
                break;
            }
            sleep(left.min(Duration::from_secs(1))).await;
        }
        self.clients.is_counting_down.set(false);
        self.replica.end_tunnelling();
    }

    /// Gives the connection to a data thread, holds it, or serves it here.
    pub(super) fn place(self: &Rc<Self>, client: Handoff) {
        let Clients { held, attended, .. } = &self.clients;
        if held.borrow().len() + attended.get() >= self.replica.host().resources.max_connections {
            return;
        }
        let is_operators = matches!(first_request(&client.backlog), FirstRequest::Operator(_));
        let is_tunnelled = self.replica.admission().is_open() && self.is_tunnelling();
        // Kafka's clients are told where the leader is.
        if client.protocol != Protocol::RocketMq || !(is_operators || is_tunnelled) {
            return self.hand_to_thread(client);
        }
        attended.set(attended.get() + 1);
        let node = Rc::clone(self);
        spawn_local(async move {
            // After an error the client connects again.
            let _ = node.attend(client).await;
            node.clients.attended.set(node.clients.attended.get() - 1);
        });
    }

    fn hand_to_thread(&self, client: Handoff) {
        match self.replica.session().filter(|_| self.replica.admission().is_open()) {
            Some(session) => session.data.add_client(client),
            None => self.clients.held.borrow_mut().push(client),
        }
    }

    async fn attend(self: &Rc<Self>, mut client: Handoff) -> io::Result<()> {
        let socket = TcpStream::from_std(client.socket.try_clone()?)?;
        let layer = std::mem::replace(&mut client.layer, Layer::Undecided);
        let stream = MaybeTlsStream::new((socket, layer), &self.security().acceptor);
        let until = self.replica.admission().tunnel_until().unwrap_or_else(Instant::now).into();
        // One that has sent a heartbeat is a stock client, and the master should know of it now.
        let is_unclear =
            |client: &Handoff| matches!(first_request(&client.backlog), FirstRequest::Incomplete);
        while client.replay.is_empty() && is_unclear(&client) {
            match timeout_at(until, stream.read(&mut client.backlog)).await {
                Ok(read) if !*read.as_ref().unwrap_or(&false) => return read.map(drop),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        match first_request(&client.backlog) {
            FirstRequest::Operator(request) => {
                let perform = async |change: RoleChange<'_>| match change {
                    RoleChange::Promote { force } => self.replica.promote(force).await,
                    RoleChange::HandOver { to } => self.replica.hand_over(to).await,
                };
                if let Some(response) =
                    request.answer(client.address, self.security(), perform).await
                {
                    timeout(DIAL_TIMEOUT, stream.write(&response)).await??;
                }
                client.backlog.drain(..request.len);
                self.place(Handoff { layer: stream.into_layer(), ..client });
            }
            FirstRequest::Status => {
                self.hand_to_thread(Handoff { layer: stream.into_layer(), ..client });
            }
            _ if !self.is_tunnelling() => {
                self.hand_to_thread(Handoff { layer: stream.into_layer(), ..client })
            }
            // One hop at most. The first broker gets the client's next connection.
            _ if client.is_tunnelled => {}
            _ => timeout_at(until, self.tunnel(stream, client)).await??,
        }
        Ok(())
    }

    async fn tunnel(&self, stream: MaybeTlsStream<'_>, client: Handoff) -> io::Result<()> {
        let Handoff { socket, address, replay, backlog, .. } = client;
        drop(socket);
        let connect = async {
            loop {
                if let Some(master) = self.replica.elected_master()
                    && let Ok((tunnel, _)) =
                        self.replica.call(&master, PeerRequest::Tunnel { client: address }).await
                {
                    return tunnel;
                }
                sleep(DIAL_PAUSE).await;
            }
        };
        let tunnel = ringmq_tls::into_parts(timeout(DIAL_TIMEOUT, connect).await?);
        let tunnel = MaybeTlsStream::new(tunnel, &self.security().acceptor);
        tunnel.write(&[replay, backlog].concat()).await?;
        tokio::try_join!(stream.copy_to(&tunnel), tunnel.copy_to(&stream)).map(drop)
    }
}
