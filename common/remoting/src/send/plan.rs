//! From a send to its records: `plan` checks and measures, so that `encode` cannot fail.

use std::net::SocketAddr;

use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::properties::{self, UNIQ_KEY, UNIQUE_KEY_BYTES};
use ringmq_records::record::{NewRecord, sys_flag};
use ringmq_records::{Excerpt, name};

use super::scan::{PropertyScan, push_kept};
use super::{Feature, SendContext, SendRefusal, SendRequest, batch, max_encoded_bytes};
use crate::limits::MAX_BATCH_ENTRIES;

const UNIQUE_KEY_PAIR_BYTES: usize = UNIQ_KEY.len() + UNIQUE_KEY_BYTES + 2;

/// A send that has passed every check on its contents.
#[derive(Clone, Copy, Debug)]
pub struct SendPlan {
    /// The number of records, at least one.
    pub count: usize,
    /// The size of all the records together.
    pub bytes: usize,
    /// What the broker must do besides storing the message. Never set for a batch.
    pub needs: Option<Feature>,
    /// The records must have the topic's alias in place of the name that the send gives.
    pub needs_alias: bool,
    /// The queue that a message with a priority belongs in, if the topic has so many.
    pub priority: Option<u32>,
    /// False if the producer asked, with `WAIT`, not to wait for replicas.
    pub waits_for_replicas: bool,
    born_host: SocketAddr,
    sys_flag: i32,
    header: PropertyScan,
    /// Every entry of the batch has its own id and nothing to drop, so none is read twice.
    entries_are_plain: bool,
}

impl SendRequest<'_> {
    /// Checks the send, and works out what [`encode`](Self::encode) will write.
    ///
    /// `born_host` is the producer's address. An IPv6 one makes each record longer.
    pub fn plan(&self, ctx: &SendContext, born_host: SocketAddr) -> Result<SendPlan, SendRefusal> {
        let is_portable = name::is_portable_topic(self.topic);
        if !is_portable {
            name::check_topic(self.topic)?;
        }
        if name::refuses_sends(self.topic) {
            return Err(SendRefusal::SystemTopic(Excerpt::of(self.topic)));
        }
        match self.body.len() {
            // A Kafka record may have none, and a consumer may have to put that back.
            0 if !name::is_retry_topic(self.topic) => return Err(SendRefusal::EmptyBody),
            len if len > ctx.max_message_size => {
                return Err(SendRefusal::BodyTooLarge { len, max: ctx.max_message_size });
            }
            _ => {}
        }
        let header = PropertyScan::of(self.properties.as_bytes());
        let needs = header.needs(self.reconsume_times)?;
        let mut plan = SendPlan {
            count: 0,
            bytes: 0,
            needs,
            needs_alias: !is_portable && name::has_alias(self.topic),
            priority: if header.has_priority && needs.is_none() { self.priority() } else { None },
            waits_for_replicas: !header.skips_replica_wait,
            born_host,
            sys_flag: self.checked_sys_flag(&header, needs)?,
            header,
            entries_are_plain: true,
        };
        if self.batch {
            self.plan_batch(&mut plan, ctx)?;
        } else {
            plan.count = 1;
            plan.bytes = self.record(&plan, ctx, 0).size_without_properties()
                + stored_properties_len(&header, ctx)?;
        }
        Ok(plan)
    }

    /// The id of a single message, if its producer has given it one. `plan` must come from this
    /// request.
    #[inline]
    pub fn unique_key(&self, plan: &SendPlan) -> Option<&str> {
        let (start, end) = plan.header.unique_key;
        let is_given = !self.batch && plan.header.has_unique_key;
        is_given.then(|| &self.properties[start as usize..end as usize])
    }

    /// For a compacted topic: every message must have `KEYS` that are not blank.
    #[inline(never)]
    pub fn check_keys(&self) -> Result<(), SendRefusal> {
        let check = |text: &[u8]| match properties::get(text, properties::KEYS) {
            Some(keys) if !keys.trim_ascii().is_empty() => Ok(()),
            _ => Err(SendRefusal::MissingKey),
        };
        match self.batch {
            true => batch::entries(self.body).try_for_each(|entry| check(entry?.properties)),
            false => check(self.properties.as_bytes()),
        }
    }

    /// As in RocketMQ, every other type of message comes before this one.
    #[cold]
    fn priority(&self) -> Option<u32> {
        use properties::*;
        let has = |name| get(self.properties.as_bytes(), name).is_some();
        let others = [DELAY, TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS, SHARDING_KEY];
        let priority = i32::try_from(number(self.properties.as_bytes(), PRIORITY)?).ok()?;
        priority.try_into().ok().filter(|_| !self.batch && !others.into_iter().any(has))
    }

    fn plan_batch(&self, plan: &mut SendPlan, ctx: &SendContext) -> Result<(), SendRefusal> {
        if name::is_retry_topic(self.topic) {
            return Err(SendRefusal::BatchToRetryTopic);
        }
        if let Some(feature) = plan.needs {
            return Err(SendRefusal::FeatureInBatch(feature));
        }
        let overhead =
            NewRecord { body: &[], ..self.record(plan, ctx, 0) }.size_without_properties();
        for entry in batch::entries(self.body) {
            let entry = entry?;
            let own = PropertyScan::of(entry.properties);
            if let Some(feature) = own.needs(self.reconsume_times)? {
                return Err(SendRefusal::FeatureInBatch(feature));
            }
            plan.entries_are_plain &= own.all_kept && own.has_unique_key;
            plan.count += 1;
            plan.bytes += overhead + entry.body.len() + stored_properties_len(&own, ctx)?;
            if plan.count > MAX_BATCH_ENTRIES {
                return Err(SendRefusal::TooManyEntries);
            }
            if plan.bytes > max_encoded_bytes(ctx.max_message_size) {
                return Err(SendRefusal::BatchTooLarge {
                    max: max_encoded_bytes(ctx.max_message_size),
                });
            }
        }
        Ok(())
    }

    /// Refuses flags that would hide the message from consumers, or that they could not decode.
    fn checked_sys_flag(
        &self,
        header: &PropertyScan,
        needs: Option<Feature>,
    ) -> Result<i32, SendRefusal> {
        use sys_flag::*;
        const KNOWN: i32 =
            COMPRESSED | MULTI_TAGS | TRANSACTION_MASK | HOSTS_MASK | COMPRESSION_MASK;
        let mut flags = self.sys_flag;
        let transaction_is_legal = match flags & TRANSACTION_MASK {
            0 => true,
            TRANSACTION_PREPARED => header.transactional,
            TRANSACTION_COMMIT => !self.batch,
            _ => false,
        };
        if flags & !KNOWN != 0
            || flags & COMPRESSION_MASK > COMPRESSION_ZLIB
            || !transaction_is_legal
        {
            return Err(SendRefusal::ReservedSysFlag(flags));
        }
        if needs != Some(Feature::Transaction) {
            flags &= !TRANSACTION_PREPARED;
        }
        Ok(flags)
    }

    /// Appends exactly `plan.bytes` of records, ready for [`ringmq_records::record::stamp`].
    ///
    /// `plan` must come from this request and this `ctx`.
    pub fn encode(&self, plan: &SendPlan, ctx: &SendContext, queue_id: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.reserve(plan.bytes);
        let record = self.record(plan, ctx, queue_id);
        if self.batch {
            self.encode_batch(plan, ctx, record, out);
        } else {
            record.encode_with(out, |out| {
                push_own(out, self.properties.as_bytes(), &plan.header);
                out.extend_from_slice(&ctx.suffix);
            });
        }
        assert_eq!(out.len() - start, plan.bytes, "a send is encoded as it was planned");
    }

    fn encode_batch(
        &self,
        plan: &SendPlan,
        ctx: &SendContext,
        common: NewRecord<'_>,
        out: &mut Vec<u8>,
    ) {
        for entry in batch::entries(self.body).map_while(Result::ok) {
            NewRecord { flag: entry.flag, body: entry.body, ..common }.encode_with(out, |out| {
                if plan.entries_are_plain {
                    push_kept(out, entry.properties, true);
                } else {
                    push_own(out, entry.properties, &PropertyScan::of(entry.properties));
                }
                out.extend_from_slice(&ctx.suffix);
            });
        }
    }

    #[inline]
    fn record(&self, plan: &SendPlan, ctx: &SendContext, queue_id: u32) -> NewRecord<'_> {
        NewRecord {
            topic: self.topic,
            queue_id,
            flag: self.flag,
            sys_flag: plan.sys_flag,
            born_timestamp: self.born_timestamp,
            born_host: plan.born_host,
            store_host: ctx.store_host,
            reconsume_times: self.reconsume_times,
            prepared_transaction_offset: 0,
            body: self.body,
        }
    }
}

#[inline]
fn stored_properties_len(own: &PropertyScan, ctx: &SendContext) -> Result<usize, SendRefusal> {
    let added = ctx.suffix.len() + if own.has_unique_key { 0 } else { UNIQUE_KEY_PAIR_BYTES };
    match own.kept_len + added {
        len @ ..=MAX_PROPERTIES_BYTES => Ok(len),
        len => Err(SendRefusal::PropertiesTooLarge(len)),
    }
}

/// Appends a message's own properties, and an id if they have none.
#[inline]
fn push_own(out: &mut Vec<u8>, text: &[u8], scan: &PropertyScan) {
    push_kept(out, text, scan.all_kept);
    if !scan.has_unique_key {
        properties::push(out, UNIQ_KEY, &properties::new_unique_key());
    }
}
