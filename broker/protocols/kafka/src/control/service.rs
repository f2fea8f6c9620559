//! Taking the data threads' events: which part serves each request.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use ringmq_control::{Control, ThreadCommand};
use ringmq_net::ConnectionId;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::groups::Coordinator;
use super::{Asker, Event};

pub struct Service {
    control: Rc<Control>,
    groups: Rc<Coordinator>,
}

impl Service {
    pub fn new(control: Rc<Control>) -> Self {
        Self { groups: Coordinator::new(&control), control }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub async fn run(self, mut events: mpsc::UnboundedReceiver<Event>) {
        spawn_local(Rc::clone(&self.groups).run());
        let service = Rc::new(self);
        while let Some(event) = events.recv().await {
            spawn_local(Rc::clone(&service).handle(event));
        }
    }

    async fn handle(self: Rc<Self>, event: Event) {
        match event {
            Event::Request { request, asker, body } => {
                let thread = self.control.shared.thread(asker.client.shard);
                let response = self.serve(&asker, body).await.unwrap_or_else(|why| {
                    let connection = ConnectionId::from_bits(asker.client.connection);
                    thread.send(ThreadCommand::Abort(connection, why));
                    Vec::new()
                });
                thread.send(ThreadCommand::Respond(request, response));
            }
        }
    }

    /// The whole response, or why the connection must be closed.
    async fn serve(&self, asker: &Asker, body: Bytes) -> Result<Vec<u8>, String> {
        match asker.head.key {
            // The cluster and its topics.

            // Groups.
            ApiKey::OffsetCommit => {
                answer(asker, body, async |it| self.groups.commit(asker, it).await).await
            }
            ApiKey::OffsetFetch => {
                answer(asker, body, async |it| self.groups.fetch(asker, it).await).await
            }
            ApiKey::FindCoordinator => {
                answer(asker, body, async |it| self.groups.find(asker, it).await).await
            }
            ApiKey::JoinGroup => {
                answer(asker, body, async |it| self.groups.join(asker, it).await).await
            }
            ApiKey::Heartbeat => {
                answer(asker, body, async |it| self.groups.heartbeat(asker, it).await).await
            }
            ApiKey::LeaveGroup => {
                answer(asker, body, async |it| self.groups.leave(asker, it).await).await
            }
            ApiKey::SyncGroup => {
                answer(asker, body, async |it| self.groups.sync(asker, it).await).await
            }
            ApiKey::DescribeGroups => {
                answer(asker, body, async |it| self.groups.describe(asker, it).await).await
            }
            ApiKey::ListGroups => {
                answer(asker, body, async |it| self.groups.list(asker, it).await).await
            }
            ApiKey::DeleteGroups => {
                answer(asker, body, async |it| self.groups.delete(asker, it).await).await
            }
            ApiKey::OffsetDelete => {
                answer(asker, body, async |it| self.groups.delete_offsets(asker, it).await).await
            }
            ApiKey::ConsumerGroupHeartbeat => {
                answer(asker, body, async |it| self.groups.consumer_heartbeat(asker, it).await)
                    .await
            }
            ApiKey::ConsumerGroupDescribe => {
                answer(asker, body, async |it| self.groups.describe_consumers(asker, it).await)
                    .await
            }

            // Every other key is served on the data threads, or closes its connection there.
            key => Err(format!("{key:?} is not served")),
        }
    }
}

/// Decodes a request, and encodes the response that `serve` gives for it.
async fn answer<R: Request>(
    asker: &Asker,
    body: Bytes,
    serve: impl AsyncFnOnce(R) -> R::Response,
) -> Result<Vec<u8>, String> {
    let request = asker.head.decode(body).map_err(|error| error.to_string())?;
    let mut response = Vec::new();
    asker.head.encode(&serve(request).await, &mut response).map(|()| response)
}
