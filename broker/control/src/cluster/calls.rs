//! Calls from one broker to another: a method's name, with JSON both ways.
//!
//! They go to the port for RocketMQ's clients, signed with the cluster secret. All calls to one
//! broker share a connection.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_client::NameServers;
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_local;

use super::peers::Peers;
use crate::shared::Shared;

type Answer = Pin<Box<dyn Future<Output = Vec<u8>>>>;
type Handler = Rc<dyn Fn(&[u8]) -> Result<Answer, Error>>;

pub struct Calls {
    shared: Arc<Shared>,
    peers: Rc<Peers>,
    brokers: ringmq_client::Cluster,
    handlers: RefCell<BTreeMap<&'static str, Handler>>,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its maps have text keys")
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|why| {
        let why = Excerpt::of(&why.to_string());
        Error::invalid(format!("a call between brokers is malformed ({why}); upgrade both alike"))
    })
}

pub(super) fn decode_answer<A: DeserializeOwned>(json: &[u8]) -> Result<A, Error> {
    decode::<Result<A, Error>>(json)?
}

impl Calls {
    pub(super) fn new(shared: &Arc<Shared>, peers: &Rc<Peers>, name_servers: &NameServers) -> Self {
        let brokers = ringmq_client::Cluster::new(name_servers.clone());
        Self { shared: shared.clone(), peers: peers.clone(), brokers, handlers: RefCell::default() }
    }

    /// Answers `method` until the store session ends. Only brokers and admins can call it.
    pub fn serve<Q, A, F>(&self, method: &'static str, handler: impl Fn(Q) -> F + 'static)
    where
        Q: DeserializeOwned,
        A: Serialize,
        F: Future<Output = Result<A, Error>> + 'static,
    {
        let handler = move |request: &[u8]| {
            let answer = handler(decode(request)?);
            Ok(Box::pin(async { encode(&answer.await) }) as Answer)
        };
        self.handlers.borrow_mut().insert(method, Rc::new(handler));
    }

    /// As [`Self::serve`], for an answer that is too long for JSON. A zero precedes it.
    pub(crate) fn serve_bytes<Q, F>(&self, method: &'static str, handler: impl Fn(Q) -> F + 'static)
    where
        Q: DeserializeOwned,
        F: Future<Output = Result<Vec<u8>, Error>> + 'static,
    {
        let handler = move |request: &[u8]| {
            let (answer, refuse) =
                (handler(decode(request)?), |error| encode(&Err::<(), _>(error)));
            Ok(Box::pin(
                async move { answer.await.map_or_else(refuse, |it| [&[0], &it[..]].concat()) },
            ) as Answer)
        };
        self.handlers.borrow_mut().insert(method, Rc::new(handler));
    }

    /// Drops the handlers, which may own this.
    pub(super) fn close(&self) {
        self.handlers.take();
    }

    /// The JSON to send back. A call for the master of a group is refused by any other broker.
    pub async fn answer(&self, method: &str, master_of: Option<&str>, request: &[u8]) -> Vec<u8> {
        match self.begin(method, master_of, request) {
            Ok(answer) => answer.await,
            Err(error) => encode(&Err::<(), _>(error)),
        }
    }

    fn begin(
        &self,
        method: &str,
        master_of: Option<&str>,
        request: &[u8],
    ) -> Result<Answer, Error> {
        let Shared { config, is_copy, .. } = &*self.shared;
        if let Some(group) = master_of.filter(|it| *is_copy || *it != config.broker_name) {
            let (address, group) = (config.advertised_addr(), Excerpt::of(group));
            return Err(
                ErrorKind::Fenced.because(format!("{address} is not the master of {group}"))
            );
        }
        let handler = self.handlers.borrow().get(method).cloned().ok_or_else(|| {
            let (address, method) = (config.advertised_addr(), Excerpt::of(method));
            ErrorKind::Unavailable.because(format!("{address} does not serve {method}"))
        })?;
        handler(request)
    }

    /// Calls the master of a broker group, which may be this broker. After an error of the kind
    /// `Unavailable`, the call may or may not have been carried out.
    pub async fn call_master<A: DeserializeOwned>(
        &self,
        broker_name: &str,
        method: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<A, Error> {
        let unavailable = |why: &dyn std::fmt::Display| {
            ErrorKind::Unavailable.because(format!(
                "cannot reach the master of {broker_name}: {why}; see `ringmq cluster status`"
            ))
        };
        let address = self.peers.master(broker_name).ok_or_else(|| unavailable(&"none is up"))?;
        if address == self.peers.own.borrow().address {
            // A task of its own, so that a caller that gives up does not stop it halfway.
            let answer = spawn_local(self.begin(method, Some(broker_name), &encode(request))?);
            return match tokio::time::timeout(timeout, answer).await {
                Ok(answer) => decode_answer(&answer.map_err(|_| Error::stopping())?),
                Err(_) => Err(unavailable(&format!("it did not answer within {timeout:?}"))),
            };
        }
        let answer = self.send(&address, (method, Some(broker_name)), request, timeout).await;
        decode_answer(&answer.map_err(|error| unavailable(&error))?)
    }

    /// Calls another broker, whatever its role.
    pub(crate) async fn call<A: DeserializeOwned>(
        &self,
        address: &str,
        method: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<A, Error> {
        let answer = self.send(address, (method, None), request, timeout).await;
        decode_answer(&answer.map_err(|error| ErrorKind::Unavailable.because(error))?)
    }

    /// As [`Self::call`], for a method of [`Self::serve_bytes`].
    pub(crate) async fn call_for_bytes(
        &self,
        address: &str,
        method: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let answer = self.send(address, (method, None), request, timeout).await;
        match &answer.map_err(|error| ErrorKind::Unavailable.because(error))?[..] {
            [0, bytes @ ..] => Ok(bytes.into()),
            refusal => decode_answer(refusal),
        }
    }

    async fn send(
        &self,
        address: &str,
        (method, master_of): (&str, Option<&str>),
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<Vec<u8>, ringmq_client::Error> {
        let call = async {
            let broker = self.brokers.broker_at(address).await?;
            broker.call_method(method, master_of, encode(request), timeout).await
        };
        call.await.inspect_err(|error| {
            if error.is_network() {
                self.brokers.forget_connection(address);
            }
        })
    }
}
