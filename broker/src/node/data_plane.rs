//! Every call from the node into the threads of a store session.

use std::sync::Arc;

use ringmq_client::Registrar;
use ringmq_control::{Event, Shared, ThreadCommand};
use ringmq_engine::{LogCommand, ShardCommand};
use ringmq_net::Handoff;
use ringmq_replication::{AckPolicy, DataPlane, Link, LogProgress, Offsets};
use ringmq_store::{AppendError, EpochHistory, LogId};
use ringmq_tls::Stream;

use crate::worker::{self, Context};

#[derive(Clone)]
pub(super) struct DataThreads(pub Arc<Context>);

impl DataThreads {
    fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// Has the threads serve clients. If it `diverts`, they pass new connections to the node.
    pub(super) fn serve_clients(&self, diverts: bool) {
        self.shared().threads.iter().for_each(|it| it.send(ThreadCommand::Admit { diverts }));
    }

    /// Gives the connection to the thread that has the fewest.
    pub(super) fn add_client(&self, client: Handoff) {
        worker::assign(self.shared(), client, None);
    }

    /// Tells the registrar of the catalog's topics.
    pub(super) fn publish_topics(&self, registrar: &Registrar) {
        registrar.set_topics(self.shared().catalog().routes());
    }

    /// Passes a question of the HTTP server to the control plane.
    pub(super) fn ask(&self, question: ringmq_http::Question) {
        self.0.tell_control(Event::Question(question));
    }
}

impl DataPlane for DataThreads {
    type Stream = Stream;

    fn progress(&self) -> impl Future<Output = Vec<LogProgress>> {
        let asked = self.shared().ask_all(ShardCommand::Progress);
        async { asked.await.into_iter().flatten().collect() }
    }

    fn epoch_history(&self, log: LogId) -> impl Future<Output = Option<EpochHistory>> {
        let asked = self.shared().ask(log, LogCommand::EpochHistory);
        async { asked.await.ok() }
    }

    fn is_writing(&self, log: LogId) -> impl Future<Output = bool> {
        let asked = self.shared().ask(log, LogCommand::Status);
        async { asked.await.is_ok_and(|status| status.is_writing) }
    }

    fn lacks_archive(&self, log: LogId) -> impl Future<Output = bool> {
        let asked = self.shared().ask(log, LogCommand::ArchiveStatus);
        async { asked.await.is_ok_and(|it| it.root.is_some_and(|root| it.archive.lacks(root))) }
    }

    fn set_ack_policy(&self, policy: AckPolicy) -> impl Future {
        self.shared().tell_all(move || ShardCommand::SetAckPolicy(policy.clone()))
    }

    fn set_fence(&self, reason: Option<String>) -> impl Future {
        let fence = reason.map(|reason| AppendError::Fenced(reason.into()));
        self.shared().tell_all(move || ShardCommand::SetFence(fence.clone()))
    }

    fn set_replica_full(&self, reason: Option<String>) {
        let block = reason.map(|reason| AppendError::NoSpace(reason.into()));
        self.shared().replica_full.send_replace(block);
    }

    fn set_batch_refusal(&self, reason: Option<String>) -> impl Future {
        let refusal = reason.map(|reason| AppendError::Fenced(reason.into()));
        self.shared().tell_all(move || ShardCommand::SetBatchRefusal(refusal.clone()))
    }

    fn withhold_reads(&self, withholds: bool) -> impl Future {
        self.shared().tell_all(move || ShardCommand::WithholdReads(withholds))
    }

    fn add_link(&self, link: Link, stream: Stream) -> impl Future {
        let (thread, (socket, layer)) =
            (self.shared().owner(link.log), ringmq_tls::into_parts(stream));
        // After an error the link shows as closed, and is opened again.
        if let Ok(socket) = socket.into_std() {
            thread.send(ThreadCommand::AddLink(Box::new((socket, layer, link))));
        }
        thread.ask(ThreadCommand::Ping)
    }

    fn stop_copying(&self) -> impl Future {
        self.shared().tell_all(|| ShardCommand::StopCopying)
    }

    fn leave_group(&self, reason: String) -> impl Future {
        let fence = AppendError::Fenced(reason.into());
        self.shared().tell_all(move || ShardCommand::Resign(fence.clone()))
    }

    fn hand_off_clients(&self) -> impl Future {
        self.shared().draining.send_replace(());
        self.shared().ask_all(ThreadCommand::HandOff)
    }

    fn flush_offsets(&self, log: LogId) -> impl Future {
        self.shared().write(log, LogCommand::FlushOffsets)
    }

    fn local_offsets(&self, log: LogId) -> impl Future<Output = Offsets> {
        let asked = self.shared().ask(log, LogCommand::UnreplicatedOffsets);
        async { asked.await.unwrap_or_default() }
    }

    fn raise_offsets(&self, log: LogId, offsets: Offsets) {
        self.shared().tell(log, LogCommand::RaiseOffsets(offsets));
    }
}
