//! Clients' connections that no data thread has: held through a change of role, tunnelled to the
//! master after a handover, or bringing an operator's request.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_replication::PeerRequest;
use ringmq_tls::Layer;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout, timeout_at};

use super::Node;
use super::data_plane::Client;
use super::passage::Passage;
use super::remoting::{FirstRequest, RoleChange, first_request};

/// Stock clients keep a route for 30 s, and then finish a long poll on it.
const TUNNEL_LASTS: Duration = Duration::from_secs(60);
const DIAL_PATIENCE: Duration = Duration::from_secs(3);
const DIAL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Clients {
    is_admitting: watch::Sender<bool>,
    held: RefCell<Vec<Client>>,
    tunnel_until: Cell<Option<Instant>>,
    is_counting_down: Cell<bool>,
    /// How many have a task here.
    attended: Cell<usize>,
}

impl Clients {
    pub(super) fn hold(&self) {
        self.is_admitting.send_replace(false);
    }

    pub(super) fn is_admitting(&self) -> bool {
        *self.is_admitting.borrow()
    }

    pub(super) async fn are_admitted(&self) {
        let _ = self.is_admitting.subscribe().wait_for(|&is_admitting| is_admitting).await;
    }

    /// From when they are next admitted.
    pub(super) fn start_tunnelling(&self) {
        self.tunnel_until.set(Some(Instant::now() + TUNNEL_LASTS));
    }

    pub(super) fn stop_tunnelling(&self) {
        self.tunnel_until.set(None);
    }

    pub(super) fn is_tunnelling(&self) -> bool {
        self.tunnel_until.get().is_some_and(|until| Instant::now() < until)
    }
}

impl Node {
    pub(super) fn admit_clients(self: &Rc<Self>) {
        let Some(view) = self.view() else {
            return;
        };
        let diverts = self.clients.is_tunnelling();
        view.data.serve_clients(diverts);
        self.clients.is_admitting.send_replace(true);
        self.clients.held.take().into_iter().for_each(|client| self.place(client));
        if diverts && !self.clients.is_counting_down.replace(true) {
            spawn_local(Rc::clone(self).count_down());
        }
    }

    async fn count_down(self: Rc<Self>) {
        loop {
            let left = self.clients.tunnel_until.get().map(|until| until - Instant::now());
            let left = left.unwrap_or_default();
            let seconds = left.as_millis().div_ceil(1000) as u64;
            self.report.send_modify(|report| report.tunnel_seconds = seconds);
            if left.is_zero() {
                break;
            }
            sleep(left.min(Duration::from_secs(1))).await;
        }
        self.clients.is_counting_down.set(false);
        if self.clients.is_admitting() {
            self.admit_clients();
        }
    }

    pub(super) fn place(self: &Rc<Self>, client: Client) {
        let Clients { held, attended, .. } = &self.clients;
        if held.borrow().len() + attended.get() >= self.premises.max_connections() {
            return;
        }
        let has_order = matches!(first_request(&client.backlog), FirstRequest::Operator(_));
        let is_tunnelled = self.clients.is_admitting() && self.clients.is_tunnelling();
        if !(has_order || is_tunnelled) {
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

    fn hand_to_thread(&self, client: Client) {
        match self.view().filter(|_| self.clients.is_admitting()) {
            Some(view) => view.data.add_client(client),
            None => self.clients.held.borrow_mut().push(client),
        }
    }

    async fn attend(self: &Rc<Self>, mut client: Client) -> io::Result<()> {
        let socket = TcpStream::from_std(client.socket.try_clone()?)?;
        let layer = std::mem::replace(&mut client.layer, Layer::Undecided);
        let passage = Passage::new((socket, layer), &self.warden().acceptor);
        let until = self.clients.tunnel_until.get().unwrap_or_else(Instant::now).into();
        // One that has sent a heartbeat is a stock client, and the master should know of it now.
        let is_unclear =
            |client: &Client| matches!(first_request(&client.backlog), FirstRequest::Incomplete);
        while client.heartbeat.is_empty() && is_unclear(&client) {
            match timeout_at(until, passage.read(&mut client.backlog)).await {
                Ok(read) if !*read.as_ref().unwrap_or(&false) => return read.map(drop),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        match first_request(&client.backlog) {
            FirstRequest::Operator(request) => {
                let perform = async |change: RoleChange<'_>| match change {
                    RoleChange::Promote { force } => self.promote(force).await,
                    RoleChange::HandOver { to } => self.hand_over(to).await,
                };
                if let Some(response) = request.answer(client.address, self.warden(), perform).await
                {
                    timeout(DIAL_PATIENCE, passage.write(&response)).await??;
                }
                client.backlog.drain(..request.len);
                self.place(Client { layer: passage.into_layer(), ..client });
            }
            FirstRequest::Status => {
                self.hand_to_thread(Client { layer: passage.into_layer(), ..client });
            }
            _ if !self.clients.is_tunnelling() => {
                self.hand_to_thread(Client { layer: passage.into_layer(), ..client })
            }
            // One hop at most. The first broker gets the client's next connection.
            _ if client.is_tunnelled => {}
            _ => timeout_at(until, self.tunnel(passage, client)).await??,
        }
        Ok(())
    }

    async fn tunnel(&self, passage: Passage<'_>, client: Client) -> io::Result<()> {
        let Client { socket, address, heartbeat, backlog, .. } = client;
        drop(socket);
        let connect = async {
            loop {
                if let Some(master) = self.elected_master()
                    && let Ok((tunnel, _)) =
                        self.call(&master, PeerRequest::Tunnel { client: address }).await
                {
                    return tunnel;
                }
                sleep(DIAL_PAUSE).await;
            }
        };
        let tunnel = ringmq_tls::into_parts(timeout(DIAL_PATIENCE, connect).await?);
        let tunnel = Passage::new(tunnel, &self.warden().acceptor);
        tunnel.write(&[heartbeat, backlog].concat()).await?;
        tokio::try_join!(passage.pour_into(&tunnel), tunnel.pour_into(&passage)).map(drop)
    }
}
