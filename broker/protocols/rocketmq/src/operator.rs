//! The little of a client's Remoting stream that the node reads: its first request, which may be
//! an operator's.

use std::net::SocketAddr;

use ringmq_control::security::Security;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::frame::frame_len;
use ringmq_remoting::{Command, Decoder, access};

/// A first request that is longer is none that the node would answer itself.
pub(crate) const MAX_REQUEST_BYTES: usize = 4096;

/// What a connection's unserved bytes begin with.
pub enum FirstRequest {
    /// More bytes are needed to tell.
    Incomplete,
    /// It changes roles, so the node answers it.
    Operator(OperatorRequest),
    /// It asks about this very broker, so it is never tunnelled.
    Status,
    Other,
}

pub struct OperatorRequest {
    command: Command,
    /// How many of the connection's bytes it takes.
    pub len: usize,
}

pub enum RoleChange<'a> {
    Promote { force: bool },
    HandOver { to: Option<&'a str> },
}

pub fn first_request(backlog: &[u8]) -> FirstRequest {
    let len = match frame_len(backlog) {
        Ok(Some(len @ ..=MAX_REQUEST_BYTES)) if len <= backlog.len() => len,
        Ok(None | Some(..=MAX_REQUEST_BYTES)) => return FirstRequest::Incomplete,
        _ => return FirstRequest::Other,
    };
    let Ok(command) = Decoder::new().decode(&backlog[..len]).map(|it| Command::from(&it)) else {
        return FirstRequest::Other;
    };
    match command.head.code {
        request::PROMOTE | request::HAND_OVER => {
            FirstRequest::Operator(OperatorRequest { command, len })
        }
        request::GET_REPLICA_REPORT | request::GET_BROKER_RUNTIME_INFO | request::CALL_BROKER => {
            FirstRequest::Status
        }
        _ => FirstRequest::Other,
    }
}

impl OperatorRequest {
    /// Authorizes, performs and audits the change, since no data thread may have seen the request.
    /// Returns the response's bytes, unless the request is one-way.
    pub async fn answer(
        &self,
        from: SocketAddr,
        security: &Security,
        perform: impl AsyncFnOnce(RoleChange<'_>) -> Result<(), String>,
    ) -> Option<Vec<u8>> {
        let command = &self.command;
        let (rules, frame) = (security.rules.load_full(), command.as_frame());
        let event = || access::audit_event(&frame, from);
        let who = access::identify(&rules, &frame, from.ip());
        let response = match who
            .and_then(|who| access::authorize(&who, &rules, &frame, &|_| None).map(|()| who))
        {
            Ok(who) => {
                let outcome = async { perform(self.change()?).await }.await;
                let failure = outcome.as_ref().err().map(String::as_str);
                security.audit.change(event(), Some(who.name()), failure);
                match outcome {
                    Ok(()) => command.response(response::SUCCESS),
                    Err(why) => command.response(response::ILLEGAL_OPERATION).with_remark(why),
                }
            }
            Err(error) => {
                security.audit.refusal(event, &error);
                command.response(response::NO_PERMISSION).with_remark(error)
            }
        };
        (!command.head.is_oneway()).then(|| response.to_bytes())
    }

    fn change(&self) -> Result<RoleChange<'_>, String> {
        let force = self.command.optional("force").map_err(|error| error.to_string())?;
        Ok(match self.command.head.code {
            request::PROMOTE => RoleChange::Promote { force: force.unwrap_or(false) },
            _ => RoleChange::HandOver { to: self.command.get("to") },
        })
    }
}
