//! Copying one queue. One send is in flight at a time, since RocketMQ would reorder several.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_admin::time::now;
use ringmq_client::{Broker, Error, PullStatus, Pulled, StoredMessage};
use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::name;
use ringmq_records::properties::{self, *};
use ringmq_records::record::sys_flag;
use ringmq_remoting::code::response::{MESSAGE_ILLEGAL, SUCCESS};
use ringmq_remoting::send::{SendRequest, batch};
use tracing::{info, warn};

use super::side::{PAGE_MESSAGES, Page};
use super::stamp::{self, Stamp};
use super::{Link, Mirror, resume};

const LONG_POLL: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const COMMIT_EVERY: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 512 << 10;
/// A batch has one time of birth, so a copy's may be earlier than its original's by this much.
const BATCH_MILLIS: i64 = 1000;
/// Properties that are not copied: they have been acted on, or the target sets its own.
const DROPPED: [&[u8]; 16] = [
    DELAY,
    TIMER_DELAY_SEC,
    TIMER_DELAY_MS,
    TIMER_DELIVER_MS,
    TIMER_OUT_MS,
    TRAN_MSG,
    WAIT,
    CLUSTER,
    MSG_REGION,
    TRACE_ON,
    POP_CK,
    REAL_TOPIC,
    REAL_QID,
    b"__CRC32#",
    b"INNER_MULTI_DISPATCH",
    stamp::PROPERTY.as_bytes(),
];

/// How one queue is getting on.
#[derive(Default)]
pub(super) struct Progress {
    /// The next offset to copy, once that is known.
    pub next: Cell<Option<u64>>,
    /// When the source stored the last message that is known to need nothing more, or when the
    /// copier last found the queue at its end.
    pub through: Cell<i64>,
    pub is_failing: Cell<bool>,
}

/// Tells a message from any other in its broker's store, and in the stores of that one's replicas.
type MessageKey = (u64, i64);

fn message_key(message: &StoredMessage) -> MessageKey {
    (message.offset_id.physical_offset, message.store_timestamp)
}

struct Copier<'a> {
    mirror: &'a Mirror,
    link: &'a Link,
    progress: &'a Progress,
    /// The target has refused a batch.
    sends_singly: bool,
}

impl Mirror {
    /// A message that has been at the target goes no further, and nor does a retry for a topic
    /// that is not mirrored.
    fn wants(&self, message: &StoredMessage) -> bool {
        let has_been_there = |stamp: Stamp<'_>| stamp.addresses().any(|it| self.to.has_address(it));
        let retried =
            message.property("RETRY_TOPIC").filter(|_| name::is_retry_topic(&message.topic));
        !Stamp::of(message).is_some_and(has_been_there)
            && retried.is_none_or(|topic| self.settings.topics.include_alias(topic))
    }
}

pub(super) async fn run(mirror: Rc<Mirror>, link: Link, progress: Rc<Progress>) {
    let mut copier =
        Copier { mirror: &mirror, link: &link, progress: &progress, sends_singly: false };
    let (from, mut pause) = (&link.from, FIRST_PAUSE);
    progress.through.set(now());
    loop {
        let Err(why) = copier.follow().await;
        pause = if progress.is_failing.replace(true) {
            LONGEST_PAUSE.min(pause * 2)
        } else {
            FIRST_PAUSE
        };
        warn!("queue {} of {} on {} waits: {why}", from.queue_id, from.topic, from.broker_name);
        tokio::time::sleep(pause).await;
    }
}

impl Copier<'_> {
    /// After any failure the target is asked again what it has, so a lost answer doubles nothing.
    async fn follow(&mut self) -> Result<std::convert::Infallible, Error> {
        let (Mirror { from: source, pages, .. }, Link { from, group, .. }) =
            (self.mirror, self.link);
        let stored = source.committed(group, from).await?;
        self.progress.next.set(self.progress.next.get().or(stored));
        let target = self.mirror.to.call(&self.link.to.broker_name, async |it| Ok(it)).await?;
        let mut next = {
            let _page = pages.acquire().await;
            resume::next_offset(self.mirror, self.link, stored).await?
        };
        let (mut last, mut is_behind) = (None, true);
        let (mut committed, mut committed_at) = (None, Instant::now());
        loop {
            self.progress.next.set(Some(next));
            let wait = if committed == Some(next) { LONG_POLL } else { COMMIT_EVERY };
            // Waiting takes none of the pages, and so asks for one message.
            let polled = match is_behind {
                true => None,
                false => Some(source.pull(from, Page { wait, ..Page::at(group, next, 1) }).await?),
            };
            let (_page, pulled) = match polled.filter(|it| it.status == PullStatus::NothingNew) {
                Some(nothing) => (None, nothing),
                None => (Some(pages.acquire().await), self.page(next, &mut last).await?),
            };
            if pulled.status == PullStatus::OffsetMoved {
                next = self.skip(next, pulled.min_offset..pulled.max_offset)?;
                (last, is_behind) = (None, true);
                continue;
            }
            last = pulled.messages.last().map(message_key).or(last);
            self.check(&target).await?;
            self.copy(&pulled.messages, &target).await?;
            (next, is_behind) = (pulled.next_offset, pulled.next_offset < pulled.max_offset);
            self.progress.next.set(Some(next));
            let through = pulled.messages.last().filter(|_| is_behind).map(|it| it.store_timestamp);
            self.progress.through.set(through.unwrap_or_else(now));
            if committed != Some(next)
                && (committed.is_none() || committed_at.elapsed() >= COMMIT_EVERY)
            {
                source.commit(group, from, next).await?;
                (committed, committed_at) = (Some(next), Instant::now());
            }
            if self.progress.is_failing.replace(false) {
                info!("queue {} of {} on {} goes on", from.queue_id, from.topic, from.broker_name);
            }
        }
    }

    /// A target that has restarted or failed over may have lost copies. It must be asked before
    /// another one hides the gap.
    async fn check(&self, target: &Broker) -> Result<(), Error> {
        let present = self.mirror.to.call(&self.link.to.broker_name, async |it| Ok(it)).await?;
        if present.connection().is_same(target.connection()) {
            return Ok(());
        }
        let address = target.connection().address().into();
        Err(Error::Closed { address, cause: "another has taken its place".into() })
    }

    /// The messages from `next` on. The pull starts one earlier, at the `last` that was seen, since
    /// nothing else shows that the topic has been deleted and made again.
    async fn page(&self, next: u64, last: &mut Option<MessageKey>) -> Result<Pulled, Error> {
        let Link { from, group, .. } = self.link;
        let pull = |offset| self.mirror.from.pull(from, Page::at(group, offset, PAGE_MESSAGES));
        if next > 0 {
            let mut pulled = pull(next - 1).await?;
            if pulled.messages.first().is_some_and(|first| first.queue_offset == next - 1) {
                let found = message_key(&pulled.messages.remove(0));
                if *last.get_or_insert(found) != found {
                    return Err(Error::BadAnswer(format!(
                        "the offset {} now has another message",
                        next - 1
                    )));
                }
                if !pulled.messages.is_empty() {
                    return Ok(pulled);
                }
            }
        }
        pull(next).await
    }

    /// Where to go on when the source does not hold `next`.
    fn skip(&self, next: u64, held: std::ops::Range<u64>) -> Result<u64, Error> {
        let from = &self.link.from;
        if next >= held.start {
            return Err(Error::BadAnswer(format!("the queue now ends before the offset {next}")));
        }
        self.mirror.metrics.missed(&from.topic, held.start - next);
        warn!(
            "{} messages of {} on {} expired before they were copied; raise its retention there",
            held.start - next,
            from.topic,
            from.broker_name
        );
        Ok(held.start)
    }

    async fn copy(&mut self, messages: &[StoredMessage], target: &Broker) -> Result<(), Error> {
        let wanted = Vec::from_iter(messages.iter().filter(|it| self.mirror.wants(it)));
        let mut rest = &wanted[..];
        while let [first, others @ ..] = rest {
            let mut bytes = first.stored_body.len();
            let joins = |next: &&&StoredMessage| {
                bytes += next.stored_body.len();
                bytes <= BATCH_BYTES
                    && (0..=BATCH_MILLIS)
                        .contains(&next.born_timestamp.saturating_sub(first.born_timestamp))
                    && (flags(next), next.reconsume_times) == (flags(first), first.reconsume_times)
            };
            let is_light = self.sends_singly || name::is_retry_topic(&first.topic);
            let count = if is_light { 1 } else { 1 + others.iter().take_while(joins).count() };
            match self.send(&rest[..count], target).await {
                Err(why) if count > 1 && why.code() == Some(MESSAGE_ILLEGAL) => {
                    self.sends_singly = true
                }
                sent => {
                    sent?;
                    self.mirror.metrics.copied(&first.topic, count as u64);
                    rest = &rest[count..];
                }
            }
        }
        Ok(())
    }

    async fn send(&self, messages: &[&StoredMessage], target: &Broker) -> Result<(), Error> {
        let (first, Link { from, to, .. }, group) =
            (messages[0], self.link, &self.mirror.target_group());
        let address = self.mirror.from.master(&from.broker_name)?;
        let properties_of = |message| self.properties(message, &address, first.born_timestamp);
        let mut request = SendRequest {
            sys_flag: flags(first),
            born_timestamp: first.born_timestamp,
            reconsume_times: first.reconsume_times,
            // The source has decided that a retry is no dead letter yet.
            max_reconsume_times: Some(i32::MAX),
            // No topic has this name, so none is created with the wrong number of queues.
            default_topic: group,
            ..SendRequest::new(group, &to.topic, to.queue_id, &[])
        };
        let (properties, mut entries) =
            (String::from_utf8_lossy(&properties_of(first)?).into_owned(), Vec::new());
        // A broker would choose the queue by a priority, unless that comes in a batch.
        let has_priority = get(properties.as_bytes(), PRIORITY).is_some();
        // A Kafka record may have an empty body, which a broker also takes only in a batch.
        let needs_batch = has_priority || first.stored_body.is_empty();
        if messages.len() == 1 && (!needs_batch || name::is_retry_topic(&to.topic)) {
            (request.properties, request.flag, request.body) =
                (&properties, first.flag, &first.stored_body);
        } else {
            for &message in messages {
                let (flag, body) = (message.flag, &message.stored_body[..]);
                batch::Entry { flag, body, properties: &properties_of(message)? }
                    .write(&mut entries);
            }
            (request.batch, request.body) = (true, &entries);
        }
        let send = async |_| target.submit(&request, to).await;
        match self.mirror.to.call(&to.broker_name, send).await?.code {
            SUCCESS => Ok(()),
            code => Err(Error::Refused {
                address: to.broker_name.clone(),
                code,
                remark: "it has stored the copy, but its disk or its slave has not confirmed that"
                    .into(),
            }),
        }
    }

    fn properties(
        &self,
        message: &StoredMessage,
        address: &str,
        born: i64,
    ) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        for (name, value) in properties::iter(&message.stored_properties) {
            if !DROPPED.contains(&name) {
                properties::push(&mut out, name, value);
            }
        }
        let trail =
            Stamp::of(message).map_or(address.into(), |it| format!("{},{address}", it.trail));
        let from = &self.link.from;
        let stamp = Stamp {
            mirror: &self.mirror.settings.name,
            broker: &from.broker_name,
            queue_id: from.queue_id,
            offset: message.queue_offset,
            trail: &trail,
        };
        properties::push(
            &mut out,
            stamp::PROPERTY.as_bytes(),
            stamp.text(message, born).as_bytes(),
        );
        if out.len() > MAX_PROPERTIES_BYTES {
            return Err(Error::Unsendable(format!(
                "the properties of the message at offset {} leave no room for the mirror's",
                message.queue_offset
            )));
        }
        Ok(out)
    }
}

/// The system flags for a copy. That of a committed message is an ordinary message.
fn flags(message: &StoredMessage) -> i32 {
    message.sys_flag & (sys_flag::COMPRESSED | sys_flag::COMPRESSION_MASK | sys_flag::MULTI_TAGS)
}
