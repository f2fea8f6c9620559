//! What every request passes first, once there is access control or any quota.

use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ringmq_access::{AuthError, Identity, Rules, User};
use ringmq_remoting::code::request;
use ringmq_remoting::{Frame, access};

use super::dispatch::{Setback, is_send};
use super::pacing::{Alarms, Pace};
use super::poller::Owner;
use super::{ConnectionId, Worker};
use crate::quota::{Quotas, Seat};
use crate::rejection::Rejection;
use crate::shared::Shared;

/// A proxy signs for many users on one connection. Past this, any change of the rules closes it.
const MAX_SIGNERS: usize = 64;

pub(super) struct Gate {
    /// Without it, a request pays for this one test.
    pub is_active: bool,
    pub rules: Arc<Rules>,
    pub quotas: Arc<Quotas>,
    pub alarms: Alarms,
}

/// What the gate knows of one connection.
#[derive(Default)]
pub(super) struct Visitor {
    signers: Vec<Arc<User>>,
    /// By the address of their accounts, which they keep alive.
    pub seats: HashMap<usize, Seat>,
    pub pace: Pace,
}

impl Gate {
    pub(super) fn new(shared: &Shared, alarms: Alarms) -> Self {
        let (rules, quotas) = (shared.warden.rules.load_full(), shared.quotas.load_full());
        Self { is_active: rules.is_on() || !quotas.is_empty(), rules, quotas, alarms }
    }
}

fn deny(shared: &Shared, frame: &Frame<'_>, address: SocketAddr, denial: AuthError) -> Rejection {
    shared.warden.audit.refusal(|| access::audit_event(frame, address), &denial);
    denial.into()
}

impl Worker {
    /// It returns who is asking, unless the request is a send, a pull or a pop.
    #[inline(never)]
    pub(super) fn admit(
        &mut self,
        id: ConnectionId,
        address: SocketAddr,
        frame: &Frame<'_>,
    ) -> Result<Option<Identity<'static>>, Setback> {
        let (Gate { rules, quotas, alarms, .. }, code) = (&mut self.gate, frame.head.code);
        let deny = |denial| deny(&self.shared, frame, address, denial);
        let who = access::identify(rules, frame, address.ip()).map_err(deny)?;
        // A data thread has no time for a body. The control plane reads it.
        if !access::is_decided_by_body(code) {
            access::authorize(&who, rules, frame).map_err(deny)?;
        }
        let connection = self.post.connections.get(id).expect("it is being served");
        let visitor = connection.visitor.get_or_insert_default();
        if visitor.signers.len() <= MAX_SIGNERS
            && !visitor.signers.iter().any(|it| Arc::ptr_eq(it, who.user()))
        {
            visitor.signers.push(Arc::clone(who.user()));
        }
        if !quotas.is_empty() {
            let clock = (self.now.instant, self.shared.nanos(self.now));
            visitor
                .keep_to(quotas, frame, who.tenant(), clock)
                .map_err(|it| alarms.hold(id, it))?;
        }
        let is_poll = matches!(
            code,
            request::PULL_MESSAGE | request::LITE_PULL_MESSAGE | request::POP_MESSAGE
        );
        if is_poll && rules.is_on() {
            connection.poller.owner = Owner::of_user(&who);
        }
        Ok((!is_poll && !is_send(code)).then(|| who.into_owned()))
    }

    /// For a request that [`admit`](Self::admit) has not seen.
    pub(super) fn identify(
        &self,
        address: SocketAddr,
        frame: &Frame<'_>,
    ) -> Result<Identity<'static>, Rejection> {
        Ok(access::identify(&self.gate.rules, frame, address.ip())?.into_owned())
    }

    /// Takes on the newest rules and quotas. Long polls, memberships and check-backs outlast the
    /// requests that began them, so a connection on which a user has lost anything is closed. Only
    /// the one that has asked for the change is `spared`, to get its answer.
    pub(crate) fn renew_gate(&mut self, spared: Option<ConnectionId>) {
        let renewed = Gate::new(&self.shared, std::mem::take(&mut self.gate.alarms));
        let older = std::mem::replace(&mut self.gate, renewed);
        let (rules, mut revoked) = (&self.gate.rules, Vec::new());
        let has_changed = rules.is_on() && !Arc::ptr_eq(rules, &older.rules);
        for (id, connection) in self.post.connections.iter() {
            let Some(visitor) = &mut connection.visitor else { continue };
            visitor.seats.retain(|_, seat| self.gate.quotas.has(seat.account()));
            if has_changed {
                let successors = visitor.signers.iter().map(|user| rules.successor(user).cloned());
                match successors.collect::<Option<Vec<_>>>().filter(|it| it.len() <= MAX_SIGNERS) {
                    Some(signers) => visitor.signers = signers,
                    None => revoked.extend((Some(id) != spared).then_some(id)),
                }
            } else if !rules.is_on() {
                visitor.signers.clear();
            }
        }
        for id in revoked {
            self.drop_connection(id, &"its user has lost a key or a right");
        }
    }
}
