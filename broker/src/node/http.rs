//! Starting the HTTP server, and passing its questions to the present store session.

use std::rc::Rc;
use std::sync::Arc;

use ringmq_config::{HttpAddress, TlsMode};
use ringmq_http::Host;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tracing::{info, warn};

use super::Node;
use crate::StartError;

const WAITING_QUESTIONS: usize = 16;

impl Node {
    pub(super) fn open_http(self: &Rc<Self>) -> Result<(), StartError> {
        let setting = self.config().http_listen_address;
        let listener = match setting.address().map(|at| (at, ringmq_http::bind(at))) {
            None => None,
            Some((address, Ok(listener))) => {
                info!("the console, the API, metrics and health are at http://{address}/");
                self.console.set(Some(address));
                let (config, is_near) = (self.config(), address.ip().is_loopback());
                if config.access.is_on()
                    && !is_near
                    && config.security.tls.mode != TlsMode::Enforcing
                {
                    warn!(
                        "over plain HTTP, users' secrets cross the network unprotected; use https, and set tls.server.mode=enforcing"
                    );
                }
                Some(listener)
            }
            Some((address, Err(cause))) if setting == HttpAddress::Default => {
                warn!(
                    "there is no console, and no URL for metrics or health, as {address} cannot be \
                     used: {cause}; set httpListenAddress to another address, or to off"
                );
                None
            }
            Some((address, Err(cause))) => return Err(StartError::Http { address, cause }),
        };
        let (questions, mut asked) = mpsc::channel(WAITING_QUESTIONS);
        let security = self.security();
        let host = Host {
            config: Arc::clone(&self.handles().settings.running),
            report: self.replica.report().subscribe(),
            // It asks as its caller, never with the cluster secret.
            name_servers: self
                .handles()
                .name_servers
                .with_dialer(security.dialer.signing_with(None)),
            rules: Arc::clone(&security.rules),
            audit: security.audit.clone(),
            acceptor: security.acceptor.permissive(),
            questions,
        };
        ringmq_http::start(host, listener).map_err(StartError::system("start a thread"))?;
        let node = Rc::clone(self);
        spawn_local(async move {
            while let Some(question) = asked.recv().await {
                if let Some(session) = node.replica.session() {
                    session.data.ask(question);
                }
            }
        });
        Ok(())
    }
}
