//! The broker's process: it joins the engine, the net, the front ends and the control plane, with a
//! pinned data thread for each core.
//!
//! `docs/architecture.md` explains how the parts fit.

mod backend;
mod disk_watch;
mod error;
mod events;
mod host;
mod node;
mod resources;
mod store_session;
mod threads;
mod worker;

use std::rc::Rc;

pub use error::{StartError, StopError};
pub use host::advertised_address;
pub use resources::store_options;
use ringmq_config::{BrokerConfig, Origins};
pub use ringmq_control::security::keep_store_private;
pub use ringmq_control::{Settings, as_it_would_start};
use tokio::task::{JoinHandle, LocalSet};

use crate::node::Node;

/// A broker whose data threads are running. It answers control requests, such as
/// heartbeats, only inside [`Broker::run`].
pub struct Broker {
    tasks: LocalSet,
    node: Rc<Node>,
    settings: Rc<Settings>,
    roles: JoinHandle<Result<(), StopError>>,
}

impl Broker {
    /// Recovers the store, starts the data threads and, unless its role keeps it out of the
    /// routes for now, registers with the name servers. It blocks while the store recovers.
    pub async fn start(config: BrokerConfig, origins: Origins) -> Result<Self, StartError> {
        let (tasks, settings) = (LocalSet::new(), Rc::new(Settings::open(config, origins)?));
        let (node, roles) = tasks.run_until(Node::start(Rc::clone(&settings))).await?;
        Ok(Self { tasks, node, settings, roles })
    }

    /// Where the data threads run, in words.
    pub fn placement(&self) -> String {
        match self.node.plan() {
            plan if plan.floats => format!("unpinned threads ({})", plan.seats.len()),
            plan => format!("threads on CPUs {:?}", plan.cpus()),
        }
    }

    pub fn settings(&self) -> Rc<Settings> {
        Rc::clone(&self.settings)
    }

    /// Where it serves HTTP.
    pub fn console(&self) -> Option<std::net::SocketAddr> {
        self.node.console.get()
    }

    /// Serves until `shutdown` completes, or a change of role fails. Then it leaves the routes,
    /// finishes the requests in flight and syncs the store, in that order.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<(), StopError> {
        let serve = async {
            tokio::select! {
                ended = &mut self.roles => return ended,
                () = shutdown => self.node.stop(),
            }
            (&mut self.roles).await
        };
        self.tasks.run_until(serve).await.expect("a panic ends the process")
    }
}
