//! The broker: a pinned data thread for each core, and a control plane beside them.
//!
//! `docs/architecture.md` explains how the parts fit.

mod backend;
mod catalog;
mod chores;
mod control;
mod counters;
mod deferral;
mod error;
mod filter;
mod host;
mod http;
mod mail;
mod node;
mod notes;
mod rejection;
mod shared;
mod term;
mod threads;
mod throttle;
mod worker;

use std::rc::Rc;

pub use error::{StartError, StopError};
use ringmq_config::{BrokerConfig, Tuning};
use tokio::task::{JoinHandle, LocalSet};

use crate::node::Node;

/// A broker whose data threads are running. It answers control requests, such as
/// heartbeats, only inside [`Broker::run`].
pub struct Broker {
    tasks: LocalSet,
    node: Rc<Node>,
    duties: JoinHandle<Result<(), StopError>>,
}

/// Changes the settings of a broker while it runs.
pub struct Tuner(Rc<Node>);

impl Tuner {
    /// Each data thread takes them on in the next turn of its loop.
    pub fn retune(&self, tuning: Tuning) {
        self.0.retune(tuning);
    }
}

impl Broker {
    /// Recovers the store, starts the data threads and, unless its role keeps it out of the
    /// routes for now, registers with the name servers. It blocks while the store recovers.
    pub async fn start(config: BrokerConfig) -> Result<Self, StartError> {
        let tasks = LocalSet::new();
        let (node, duties) = tasks.run_until(Node::start(config)).await?;
        Ok(Self { tasks, node, duties })
    }

    /// Where the data threads run, in words.
    pub fn placement(&self) -> String {
        match self.node.plan() {
            plan if plan.floats => format!("unpinned threads ({})", plan.seats.len()),
            plan => format!("threads on CPUs {:?}", plan.cpus()),
        }
    }

    pub fn tuner(&self) -> Tuner {
        Tuner(Rc::clone(&self.node))
    }

    /// Serves until `shutdown` completes, or a change of role fails. Then it leaves the routes,
    /// finishes the requests in flight and syncs the store, in that order.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<(), StopError> {
        let serve = async {
            tokio::select! {
                ended = &mut self.duties => return ended,
                () = shutdown => self.node.stop(),
            }
            (&mut self.duties).await
        };
        self.tasks.run_until(serve).await.expect("a panic ends the process")
    }
}
