//! What every request passes first, once there is access control or any quota.

use ringmq_access::{AuthError, Identity};
use ringmq_remoting::code::request::*;
use ringmq_remoting::send::{SendRequest, batch};
use ringmq_remoting::{Frame, access};

use super::request::{Halt, Request, is_send};

impl Request<'_> {
    /// Checks the signature, the rights and the quotas. It returns who is asking, unless the
    /// request is a send, a pull or a pop.
    #[inline(never)]
    pub(super) fn authorize(&mut self) -> Result<Option<Identity<'static>>, Halt> {
        let Self { frame, address, catalog, .. } = *self;
        let (rules, quotas, code) =
            (&*self.state.policy.rules, &*self.state.policy.quotas, frame.head.code);
        let audit = |error: &AuthError| {
            let audit = &self.state.context.shared.security.audit;
            audit.refusal(|| access::audit_event(frame, address), error);
        };
        let who = access::identify(rules, frame, address.ip()).inspect_err(audit)?;
        // A data thread has no time for a body. The control plane reads it.
        if !access::is_decided_by_body(code) {
            access::authorize(&who, rules, frame, &|alias| catalog.behind_alias(alias))
                .inspect_err(audit)?;
        }
        let login = self.session.login.get_or_insert_default();
        login.add_user(who.user());

        let is_poll = matches!(code, PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE);
        let (now, field) =
            (self.shard.now().instant, |name| frame.fields.get(name).unwrap_or_default());
        let clock = || (now, self.connections.may_throttle(self.id));
        let admitted = match code {
            _ if quotas.is_empty() => Ok(()),
            _ if is_send(code) || matches!(code, SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2) => {
                let topic = catalog.real_name(SendRequest::topic_of(frame).unwrap_or_default());
                let payers = (topic, who.tenant());
                login.quota.admit_send(quotas, payers, || size_of_send(frame), clock())
            }
            _ if is_poll => {
                let topic = catalog.real_name(field("topic"));
                login.quota.admit_consumer(quotas, topic, field("consumerGroup"))
            }
            CONSUMER_SEND_MSG_BACK => login.quota.admit_retry(quotas, field("group"), clock()),
            HEART_BEAT => login.quota.admit_user(quotas, who.tenant()),
            _ => Ok(()),
        };
        admitted?;
        if is_poll && rules.is_on() {
            self.session.client.set_user(&who);
        }
        Ok((!is_poll && !is_send(code)).then(|| who.into_owned()))
    }
}

/// The send's messages, and the bytes of their bodies and properties.
fn size_of_send(frame: &Frame<'_>) -> [usize; 2] {
    SendRequest::parse(frame).map_or([1, 0], |send| {
        let messages = if send.batch { batch::entries(send.body).count() } else { 1 };
        // A batch's own properties count for each of its messages.
        [messages, send.body.len() + messages * send.properties.len()]
    })
}
