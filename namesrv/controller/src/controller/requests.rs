//! Answers the requests that come to a controller's port.

use std::fmt::Display;

use ringmq_records::Excerpt;
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::*;
use ringmq_remoting::{Command, FieldError, body};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::membership::{self, Joiner, MembershipError};
use super::{Caller, Controller};
use crate::network::{Call, Envelope};
use crate::raft::Snapshot;
use crate::report::{Instruction, RaftRole};
use crate::rules::{self, Cause, Decision};
use crate::store::Image;

/// The longest body of a heartbeat or an instruction.
const MAX_SMALL_BODY_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error(
        "this is a ringmq controller's port, which does not support the request code {0}; \
         it serves only ringmq's brokers, and the name server has another port"
    )]
    Unsupported(i32),
    #[error("the body does not fit its request code: {0}")]
    Body(Excerpt),
    #[error("the body has {0} bytes, and may have {MAX_SMALL_BODY_BYTES}")]
    TooLarge(usize),
    #[error("the controller that this is meant for is no longer at this address")]
    Misdirected,
    #[error("this controller does not lead; try again")]
    NotLeader,
    #[error("the controllers have no broker named {0}")]
    UnknownGroup(Excerpt),
    #[error("a replica of {0} is still running; stop all of them first")]
    GroupRuns(Excerpt),
    #[error("Raft failed: {0}")]
    Raft(String),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Heartbeat(#[from] rules::HeartbeatError),
    #[error(transparent)]
    Membership(#[from] MembershipError),
}

impl Caller<'_> {
    pub async fn answer(&mut self, request: Command) -> Command {
        match self.serve(&request).await {
            Ok(body) => request.response(SUCCESS).with_body(body),
            Err(error @ RequestError::Unsupported(_)) => {
                request.response(REQUEST_CODE_NOT_SUPPORTED).with_remark(error)
            }
            Err(error) => request.response(SYSTEM_ERROR).with_remark(error),
        }
    }

    async fn serve(&mut self, request: &Command) -> Result<Vec<u8>, RequestError> {
        let controller = self.controller;
        match request.head.code {
            PULSE | INSTRUCT_CONTROLLER if request.body.len() > MAX_SMALL_BODY_BYTES => {
                Err(RequestError::TooLarge(request.body.len()))
            }
            PULSE => {
                let heartbeat = decode(request)?;
                self.identify(&heartbeat);
                Ok(body::encode(&controller.hear(heartbeat).await?))
            }
            CONTROLLER_RAFT => controller.take_call(decode(request)?).await,
            GET_CONTROLLER_REPORT => {
                Ok(body::encode(&controller.report(request.optional("groups")?.unwrap_or(false))))
            }
            INSTRUCT_CONTROLLER => controller.obey(decode(request)?).await.map(|()| Vec::new()),
            code => Err(RequestError::Unsupported(code)),
        }
    }
}

impl Controller {
    async fn take_call(&self, Envelope { to, call }: Envelope) -> Result<Vec<u8>, RequestError> {
        match call {
            _ if to != *self.raft.node_id() => Err(RequestError::Misdirected),
            Call::Append(request) => encode(self.raft.append_entries(request).await),
            Call::PreVote(request) => encode(self.raft.pre_vote(request).await),
            Call::Vote(request) => encode(self.raft.vote(request).await),
            Call::Transfer(request) => encode(self.raft.handle_transfer_leader(request).await),
            Call::Snapshot(vote, Image { meta, groups }) => {
                let snapshot = Snapshot { meta, snapshot: groups };
                encode(self.raft.install_full_snapshot(vote, snapshot).await)
            }
        }
    }

    async fn obey(&self, instruction: Instruction) -> Result<(), RequestError> {
        let (leaver, joiner) = match &instruction {
            _ if self.role() != RaftRole::Leader => return Err(RequestError::NotLeader),
            Instruction::Forget { broker_name } => return self.forget(broker_name).await,
            Instruction::Add { address } => (None, Some(Joiner::At(address))),
            Instruction::Remove { name } => (Some(name.as_str()), None),
            Instruction::Replace { name, address } => {
                (Some(name.as_str()), Some(address.as_deref().map_or(Joiner::InPlace, Joiner::At)))
            }
        };
        Ok(membership::change(self, leaver, joiner).await?)
    }

    async fn forget(&self, broker_name: &str) -> Result<(), RequestError> {
        let (view, name) = (self.view(broker_name, RaftRole::Leader), Excerpt::of(broker_name));
        let Some(group) = view.sync_state_set else { return Err(RequestError::UnknownGroup(name)) };
        if view.dead.len() < group.members.len() {
            return Err(RequestError::GroupRuns(name));
        }
        let (broker_name, version) = (broker_name.into(), group.version);
        let decision = Decision { broker_name, version, group: None, cause: Cause::Operator };
        match self.raft.client_write(decision).await {
            Ok(written) if written.data => Ok(()),
            Ok(_) => Err(RequestError::GroupRuns(name)),
            Err(error) => Err(RequestError::Raft(error.to_string())),
        }
    }
}

fn decode<T: DeserializeOwned>(request: &Command) -> Result<T, RequestError> {
    serde_json::from_slice(&request.body)
        .map_err(|error| RequestError::Body(Excerpt::of(&error.to_string())))
}

fn encode(outcome: Result<impl Serialize, impl Display>) -> Result<Vec<u8>, RequestError> {
    outcome
        .map(|answer| body::encode(&answer))
        .map_err(|error| RequestError::Raft(error.to_string()))
}
