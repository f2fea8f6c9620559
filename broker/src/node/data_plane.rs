//! Every call from the node into the threads of a store session.

use std::sync::Arc;

use ringmq_client::Registrar;
use ringmq_replication::{AckPolicy, DataPlane, Link, LinkEnd, LogProgress, Offsets};
use ringmq_store::{AppendError, EpochHistory, LogId};
use ringmq_tls::Stream;
use tokio::sync::oneshot;

use crate::control::Event;
use crate::mail::Waiter;
use crate::shared::Shared;
pub(super) use crate::worker::Client;
use crate::worker::{self, NewLink, Worker};

#[derive(Clone)]
pub(super) struct DataThreads(pub Arc<Shared>);

impl DataThreads {
    /// Runs `action` on every data thread, at once. The future gives what those that still run say.
    fn on_threads<T, F>(&self, action: F) -> impl Future<Output = Vec<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Worker) -> T + Clone + Send + 'static,
    {
        let threads = 0..self.0.threads.len();
        let asked: Vec<_> =
            threads.map(|thread| self.0.on_thread(thread, action.clone())).collect();
        async {
            let mut answers = Vec::new();
            for answer in asked {
                answers.extend(answer.await);
            }
            answers
        }
    }

    /// Has the threads serve clients. If it `diverts`, they pass new connections to the node.
    pub(super) fn serve_clients(&self, diverts: bool) {
        drop(self.on_threads(move |worker| worker.open_door(diverts)));
    }

    /// Gives the connection to the thread that has the fewest.
    pub(super) fn add_client(&self, client: Client) {
        worker::least_loaded(&self.0, client);
    }

    /// Tells the registrar of the catalog's topics.
    pub(super) fn publish_topics(&self, registrar: &Registrar) {
        registrar.set_topics(self.0.catalog.load().routes());
    }

    /// Passes a question of the HTTP server to the control plane.
    pub(super) fn ask(&self, question: ringmq_http::Question) {
        self.0.tell_control(Event::Question(question));
    }
}

impl DataPlane for DataThreads {
    type Stream = Stream;

    fn progress(&self) -> impl Future<Output = Vec<LogProgress>> {
        let asked = self.on_threads(Worker::progress);
        async { asked.await.into_iter().flatten().collect() }
    }

    fn epoch_history(&self, log: LogId) -> impl Future<Output = Option<EpochHistory>> {
        let asked = self.0.with_log(log, |log, _| log.epoch_history());
        async { asked.await.ok() }
    }

    fn is_writing(&self, log: LogId) -> impl Future<Output = bool> {
        let asked = self.0.with_log(log, |log, _| log.is_writing());
        async { asked.await == Ok(true) }
    }

    fn set_ack_policy(&self, policy: AckPolicy) -> impl Future {
        self.on_threads(move |worker| worker.set_ack_policy(&policy))
    }

    fn set_fence(&self, reason: Option<String>) -> impl Future {
        let fence = reason.map(|reason| AppendError::Fenced(reason.into()));
        self.on_threads(move |worker| worker.set_fence(fence.as_ref()))
    }

    fn set_replica_full(&self, reason: Option<String>) {
        self.0.replica_full.send_replace(reason.map(|reason| AppendError::NoSpace(reason.into())));
    }

    fn withhold_reads(&self, withholds: bool) -> impl Future {
        self.on_threads(move |worker| worker.withhold_reads(withholds))
    }

    fn add_link(&self, Link { log, session, from, end }: Link, stream: Stream) -> impl Future {
        let end = match end {
            LinkEnd::Feeds(replica) => worker::LinkEnd::Feeds(replica),
            LinkEnd::Copies { is_from_master } => worker::LinkEnd::Copies { is_from_master },
        };
        let (socket, layer) = ringmq_tls::into_parts(stream);
        // After an error the link shows as closed, and is opened again.
        let link =
            socket.into_std().map(|socket| NewLink { socket, layer, log, session, from, end });
        self.0.with_worker(log, |worker| link.map(|link| worker.add_link(link)))
    }

    fn stop_copying(&self) -> impl Future {
        self.on_threads(Worker::stop_copying)
    }

    fn leave_group(&self, reason: String) -> impl Future {
        self.on_threads(|worker| worker.leave_group(AppendError::Fenced(reason.into())))
    }

    fn hand_off_clients(&self) -> impl Future {
        let started = self.on_threads(|worker| {
            let (done, finished) = oneshot::channel();
            worker.part_with_all(done);
            finished
        });
        async {
            for finished in started.await {
                let _ = finished.await;
            }
        }
    }

    fn flush_offsets(&self, log: LogId) -> impl Future {
        let started = self.0.with_log(log, |log, now| {
            let (sender, stored) = oneshot::channel::<Result<(), AppendError>>();
            if log.flush_offsets(now) {
                log.after_metadata(Waiter::Control(sender));
            }
            stored
        });
        async { started.await.ok()?.await.ok() }
    }

    fn local_offsets(&self, log: LogId) -> impl Future<Output = Offsets> {
        let asked = self.0.with_log(log, |log, _| log.unreplicated_offsets());
        async { asked.await.unwrap_or_default() }
    }

    fn raise_offsets(&self, log: LogId, offsets: Offsets) {
        drop(self.0.with_log(log, move |log, now| {
            offsets.into_iter().for_each(|(q, group, to)| log.raise_offset(q, group, to, now));
        }));
    }
}
