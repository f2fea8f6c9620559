//! Taking the data threads' events: which part serves each request.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::protocol::Request;
use ringmq_control::{Control, ThreadCommand};
use ringmq_net::ConnectionId;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::{Asker, Event};

pub struct Service {
    control: Rc<Control>,
}

impl Service {
    pub fn new(control: Rc<Control>) -> Self {
        Self { control }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub async fn run(self, mut events: mpsc::UnboundedReceiver<Event>) {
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
