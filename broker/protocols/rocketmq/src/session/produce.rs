//! Sends and the ends of transactions, as the engine's appends and decisions.

use ringmq_cluster::perm;
use ringmq_engine::{Acks, Append, DedupWindow, Output, ReplyTo};
use ringmq_net::{Budget, Charge};
use ringmq_records::{name, properties};
use ringmq_remoting::send::{SendPlan, SendRequest};
use ringmq_store::Hold;

use super::request::{Halt, Request};
use super::response::{Echo, Pending};
use crate::control::Need;
use crate::deferral::{DELAYS, Deferral, parse_decision};
use crate::rejection::Rejection;

impl Request<'_> {
    #[inline]
    pub(super) fn send(&mut self) -> Result<(), Halt> {
        // Both are large, so they are used where they were returned.
        let parsed = SendRequest::parse(self.frame);
        let send = parsed.as_ref().map_err(Clone::clone)?;
        let planned = send.plan(&self.state.context.send, self.address);
        let plan = planned.as_ref().map_err(Clone::clone)?;
        if plan.needs.is_some() || plan.needs_alias || name::is_retry_topic(send.topic) {
            return self.send_changed(send, plan);
        }
        self.append(send, plan, None)
    }

    fn plan(&self, send: &SendRequest<'_>) -> Result<SendPlan, Halt> {
        Ok(send.plan(&self.state.context.send, self.address)?)
    }

    /// For a send that may be stored with other properties, or in another topic.
    #[inline(never)]
    fn send_changed(&mut self, send: &SendRequest<'_>, plan: &SendPlan) -> Result<(), Halt> {
        if plan.needs_alias {
            self.catalog.topic(send.topic).ok_or_else(|| self.wait_for_topic(send))?;
            let send = SendRequest { topic: &name::alias(send.topic), ..*send };
            return self.send_changed(&send, &self.plan(&send)?);
        }
        if let Some(topic) = self.dead_letter_topic(send)? {
            let asks = [&DELAYS[..], &[properties::TRAN_MSG]].concat();
            let stored = properties::without(send.properties.as_bytes(), &asks);
            let properties = &String::from_utf8_lossy(&stored);
            let send = SendRequest { topic: &topic, queue_id: 0, properties, ..*send };
            return self.append(&send, &self.plan(&send)?, None);
        }
        let Some(feature) = plan.needs else {
            return self.append(send, plan, None);
        };
        let (now, config) = (self.shard.now().unix_millis, &self.state.context.shared.config);
        let Deferral { hold, properties, sys_flag } = Deferral::of(send, feature, now, config)?;
        let send = SendRequest { properties: &properties, sys_flag, ..*send };
        self.append(&send, &self.plan(&send)?, Some(hold))
    }

    /// Where a message goes that a consumer has sent to its retry topic once too often. One that
    /// consumes in order sends there only when it gives up.
    fn dead_letter_topic(&self, send: &SendRequest<'_>) -> Result<Option<String>, Halt> {
        let Some(name) = send.topic.strip_prefix(name::RETRY_PREFIX) else {
            return Ok(None);
        };
        let group =
            self.catalog.group(name).ok_or_else(|| self.wait_for(Need::Group(name.into())))?;
        let most = send.max_reconsume_times.unwrap_or(group.settings.max_retries);
        if send.reconsume_times <= most && !self.catalog.holds_locks(group.id) {
            return Ok(None);
        }
        let topic = name::dlq_topic(name);
        match self.catalog.topic(&topic) {
            Some(_) => Ok(Some(topic)),
            None => Err(self.wait_for(Need::DeadLetters(topic))),
        }
    }

    #[cold]
    fn wait_for_topic(&self, send: &SendRequest<'_>) -> Halt {
        let (name, template) = (send.topic.into(), send.default_topic.into());
        self.wait_for(Need::Topic { name, template, queues: send.default_queue_count })
    }

    #[inline(always)]
    fn append(
        &mut self,
        send: &SendRequest<'_>,
        plan: &SendPlan,
        hold: Option<Hold>,
    ) -> Result<(), Halt> {
        let Some(topic) = self.catalog.topic_known_as(send.topic) else {
            return Err(self.wait_for_topic(send));
        };
        let state = &mut *self.state;
        if topic.settings.is_ordered && !perm::is_writable(state.permission) {
            return Err(Rejection::read_only().into());
        }
        if topic.retention.compacts {
            send.check_keys()?;
        }
        let writable = (topic.settings.write_queues as usize).max(1);
        let number = match plan.priority {
            Some(priority) => (priority as usize).min(writable - 1) as i32,
            None if send.queue_id < 0 => {
                state.next_queue = state.next_queue.wrapping_add(1);
                (state.next_queue % writable) as i32
            }
            None => send.queue_id,
        };
        let append = Append {
            queue: topic.queue(number, topic.queue_count())?,
            len: plan.bytes,
            acks: if plan.waits_for_replicas { Acks::All } else { Acks::Leader },
            hold,
            dedup: DedupWindow::of(topic),
            is_light: self.connections.is_light(self.id),
        };

        let client = self.session.client.id;
        let turn = self.session.login.as_mut().and_then(|login| login.quota.take_turn());
        let budget = if turn.is_some() { Budget::Throttled } else { Budget::Appends };
        let is_later = turn.is_some() || self.shard.has_throttled(client, append.queue);
        let request = self.connections.open_request(self.id, Charge::new(budget, plan.bytes));
        let to = ReplyTo { shard: self.shard.id(), request: request.0, part: 0 };
        let (head, queue_id) = (self.frame.head, number as u32);
        let is_plain = hold.is_none() && append.dedup.is_none();
        let encode = |out: &mut Vec<u8>| send.encode(plan, &state.context.send, queue_id, out);
        if is_plain
            && !is_later
            && let Some(Ok(unique_key)) = send.unique_key(plan).map(TryInto::try_into)
        {
            state
                .pending
                .insert(request, Pending { head, echo: Echo::Single { queue_id, unique_key } });
            self.shard.append(to, append, encode);
            return Ok(());
        }
        let mut sent = state.spare_sends.take();
        if !is_plain {
            send.topic.clone_into(&mut sent.topic);
        }
        let mut encode = |out: &mut Vec<u8>| {
            let start = out.len();
            encode(out);
            sent.echo.fill(&out[start..]);
        };
        if is_later {
            let mut records = Vec::new();
            encode(&mut records);
            self.shard.append_later((to, client), append, records, turn);
        } else {
            self.shard.append(to, append, encode);
        }
        state.pending.insert(request, Pending { head, echo: Echo::Send(sent) });
        Ok(())
    }

    pub(super) fn end_transaction(&mut self) -> Result<(), Halt> {
        match parse_decision(&self.frame.fields)? {
            Some(decision) => {
                let to = self.open(Charge::new(Budget::Appends, 0), Echo::Nothing);
                self.shard.end_transaction(to, decision);
            }
            None => self.respond_with(Output::Done),
        }
        Ok(())
    }
}
