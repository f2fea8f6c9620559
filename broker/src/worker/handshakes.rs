//! The threads that run the steps of clients' TLS handshakes.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender, TrySendError};

use ringmq_control::{Shared, ThreadCommand};
use ringmq_engine::ShardId;
use ringmq_net::{ConnectionId, Handshake};

/// Past this, a data thread runs a step itself, and so takes connections no faster than they open.
const QUEUE_LENGTH: usize = 4096;

type Job = (ShardId, ConnectionId, Box<Handshake>);

/// The threads end once this is dropped.
pub(crate) struct Handshakes(Vec<SyncSender<Job>>);

impl Handshakes {
    /// Starts one for each data thread if the broker has a certificate, and otherwise one.
    pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let count =
            if shared.config.security.tls.certificate.is_some() { shared.threads.len() } else { 1 };
        let start = |_| {
            let ((sender, jobs), shared) =
                (mpsc::sync_channel::<Job>(QUEUE_LENGTH), Arc::clone(shared));
            let run = move || {
                for (shard, connection, mut step) in jobs {
                    step.run();
                    shared.thread(shard).send(ThreadCommand::Handshake(connection, step));
                }
            };
            std::thread::Builder::new().name("handshake".into()).spawn(run).map(|_| sender)
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// Returns the step if there is no room for it.
    pub(super) fn submit(
        &self,
        shard: ShardId,
        connection: ConnectionId,
        step: Box<Handshake>,
    ) -> Option<Box<Handshake>> {
        let refused =
            self.0[shard.index() % self.0.len()].try_send((shard, connection, step)).err();
        refused.map(|(TrySendError::Full(job) | TrySendError::Disconnected(job))| job.2)
    }
}
