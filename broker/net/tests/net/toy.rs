//! A front end whose frames are a 4-byte length and a line of text.
//!
//! | Request | Response |
//! |---|---|
//! | `whoami` | at once: the user, and how many requests the connection has made |
//! | `keep-order` | none; later responses keep the order of their requests |
//! | `login USER` | from [`Toy::finish_login`]; later requests wait for it |
//! | `job NAME PARTS` | the parts' results, once [`Toy::finish`] has had all of them |
//! | `flood NAME PADDING` | as a job of one part, within the connection's share |

use std::collections::BTreeMap;

use ringmq_net::{
    Budget, Charge, Closed, ConnectionId, Connections, Handler, Handshake, ListenerId, Malformed,
    Peer, PerConnection, PerRequest, RequestId, Response, Stall,
};
use ringmq_reactor::{FileRange, Ring};

pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// What a job holds of [`Budget::Appends`]: its own charge, and the net's for any request.
pub const JOB_COST: usize = JOB_BYTES + 256;
const JOB_BYTES: usize = 1000;

#[derive(Clone, Copy)]
pub enum Tag {
    Listener(ListenerId),
    Connection(ConnectionId),
}

impl From<ListenerId> for Tag {
    fn from(id: ListenerId) -> Self {
        Self::Listener(id)
    }
}

impl From<ConnectionId> for Tag {
    fn from(id: ConnectionId) -> Self {
        Self::Connection(id)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Session {
    pub user: Option<String>,
    pub requests: usize,
}

pub struct Toy {
    pub ring: Ring<Tag>,
    pub sessions: PerConnection<Session>,
    /// The name of every job and login that has been taken on, in that order.
    pub started: Vec<String>,
    pub closed: Vec<(ConnectionId, Closed)>,
    /// The next frame is stalled for this reason, once.
    pub next_stall: Option<Stall>,
    open: BTreeMap<String, (ConnectionId, RequestId)>,
    parts: PerRequest<Vec<Option<String>>>,
}

pub fn frame(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

pub fn write(text: &str) -> impl FnOnce(&mut Response<'_>) {
    move |out| out.bytes(|out| out.extend(frame(text)))
}

impl Toy {
    pub fn new(ring: Ring<Tag>) -> Self {
        let (sessions, started, closed, open, parts) = Default::default();
        Self { ring, sessions, started, closed, next_stall: None, open, parts }
    }

    /// Takes over the duty to respond to a job.
    pub fn take(&mut self, name: &str) -> RequestId {
        let (_, request) = self.open.remove(name).unwrap();
        self.parts.remove(request).unwrap();
        request
    }

    pub fn finish(&mut self, connections: &mut Connections, name: &str, part: usize, result: &str) {
        let parts = self.parts.get(self.open[name].1).unwrap();
        parts[part] = Some(result.into());
        if let Some(results) = parts.iter().cloned().collect::<Option<Vec<_>>>() {
            connections.respond(self.take(name), write(&results.join(" ")));
        }
    }

    pub fn finish_login(&mut self, connections: &mut Connections, user: &str) {
        let (id, request) = self.open.remove(user).unwrap();
        if let Some(session) = self.sessions.get(id) {
            session.user = Some(user.into());
        }
        connections.respond(request, write(&format!("hello {user}")));
    }

    fn start(&mut self, name: &str, id: ConnectionId, request: RequestId) {
        self.started.push(name.into());
        self.open.insert(name.into(), (id, request));
    }

    fn serve(
        &mut self,
        connections: &mut Connections,
        id: ConnectionId,
        text: &str,
    ) -> Result<(), Stall> {
        connections.admit(id)?;
        self.next_stall.take().map_or(Ok(()), Err)?;
        match Vec::from_iter(text.split_whitespace())[..] {
            ["whoami"] => {
                let Session { user, requests } = self.sessions.get(id).unwrap();
                let text = format!("{} {requests}", user.as_deref().unwrap_or("nobody"));
                let request = connections.open_request(id, Charge::FREE);
                connections.respond(request, write(&text));
            }
            ["keep-order"] => connections.keep_order(id),
            ["login", user] => {
                connections.check_budget(Budget::Control)?;
                connections.await_control(id);
                self.start(user, id, connections.open_request(id, Charge::new(Budget::Control, 0)));
            }
            ["job", name, parts] => {
                connections.check_budget(Budget::Appends)?;
                let request = connections.open_request(id, Charge::new(Budget::Appends, JOB_BYTES));
                self.parts.insert(request, vec![None; parts.parse().unwrap()]);
                self.start(name, id, request);
            }
            ["flood", name, padding] => {
                connections.check_share(id)?;
                connections.check_budget(Budget::Appends)?;
                let charge = Charge::new(Budget::Appends, padding.len());
                let request = connections.open_request(id, charge);
                self.parts.insert(request, vec![None]);
                self.start(name, id, request);
            }
            _ => panic!("no test sends {text:?}"),
        }
        self.sessions.get(id).unwrap().requests += 1;
        Ok(())
    }
}

impl Handler for Toy {
    type Tag = Tag;

    fn ring(&mut self) -> &mut Ring<Tag> {
        &mut self.ring
    }

    fn frame_len(
        &mut self,
        _: (ConnectionId, Peer),
        buffered: &[u8],
    ) -> Result<Option<usize>, Malformed> {
        match buffered.first_chunk().map(|&len| u32::from_be_bytes(len) as usize) {
            Some(len) if len > MAX_TEXT_BYTES => Err(Malformed("the frame is too long".into())),
            len => Ok(len.map(|len| 4 + len)),
        }
    }

    fn on_frame(
        &mut self,
        connections: &mut Connections,
        (id, _): (ConnectionId, Peer),
        frame: &[u8],
    ) -> Result<Option<Stall>, Malformed> {
        let text = str::from_utf8(&frame[4..]).map_err(|error| Malformed(error.into()))?;
        Ok(self.serve(connections, id, text).err())
    }

    fn on_cold_output(&mut self, _: &mut Connections, _: ConnectionId, _: FileRange) {
        panic!("the tests send only stored bytes that they have just written");
    }

    fn on_handshake(&mut self, _: ConnectionId, step: Box<Handshake>) -> Option<Box<Handshake>> {
        Some(step)
    }

    fn on_close(&mut self, id: ConnectionId, closed: Closed) {
        self.sessions.remove(id).expect("a connection closes once");
        self.closed.push((id, closed));
    }
}
