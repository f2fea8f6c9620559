//! `ringmq tail`: prints a topic's last messages, then each new one.
//!
//! What is already stored is merged across queues by time; after that, each queue is followed on its
//! own. It joins no group and commits no offset, so it disturbs no consumer.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use ringmq_admin::Admin;
use ringmq_client::{Error, PullConsumer, PullStatus, StoredMessage};
use ringmq_records::{TagFilter, name, sql};
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::response::*;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::print::{Done, Printer};
use crate::session::{NameServerArgs, warn, with_remedy};

const LONG_POLL: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const ROUTE_INTERVAL: Duration = Duration::from_secs(2);
/// How far back in each queue the last messages are looked for, if some offsets have none or are filtered out.
const SEARCH_DEPTH: u64 = 10_000;

const EXAMPLES: &str = "\
Examples:
  ringmq tail Orders
  ringmq tail Orders --last 0 --tag 'paid || refunded'
  ringmq tail Orders --sql \"TAGS = 'paid' AND amount > 100\"
  ringmq tail Orders --from-beginning --count 100 --json | jq .body";

/// Print a topic's last messages, then follow it
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which is waited for if it does not exist yet
    topic: String,
    /// Start with this many of the messages already stored
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(..=100_000))]
    last: u64,
    /// Start with all the messages already stored
    #[arg(long, conflicts_with = "last")]
    from_beginning: bool,
    /// Exit after printing this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only these tags, such as 'a || b'. With it, --last looks through each queue's last 10,000
    #[arg(long, value_name = "TAGS", default_value = "*", hide_default_value = true)]
    tag: String,
    /// Only messages whose properties pass this SQL92 filter. --last looks as far back as with --tag
    #[arg(long, value_name = "EXPRESSION", conflicts_with = "tag")]
    sql: Option<String>,
    /// Print each message as a line of JSON, with its id, queue, offset, times and properties
    #[arg(long)]
    json: bool,
    /// The consumer group to read as. Its offsets are not touched
    #[arg(long, default_value = "TOOLS_CONSUMER")]
    group: String,
    #[command(flatten)]
    name_servers: NameServerArgs,
}

pub fn run(args: Args) -> Result<()> {
    name::check_topic(&args.topic)?;
    name::check_group(&args.group)?;
    let cluster = args.name_servers.cluster()?;
    let (admin, consumer) = (Admin::new(cluster.clone()), PullConsumer::new(cluster, &args.group));
    let (consumer, is_filtered) = match &args.sql {
        Some(text) => sql::Expression::parse(text).map(|_| (consumer.with_sql(text), true))?,
        None => (consumer.with_tags(&args.tag), !TagFilter::parse(&args.tag)?.is_all()),
    };
    let mut tail =
        Tail { consumer, topic: &args.topic, printer: Printer::new(args.json, args.count) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        warn(&admin.down_with(&args.topic).await);
        let (queues, is_new) = tail.wait_for_queues().await?;
        let last = Some(args.last).filter(|_| !args.from_beginning && !is_new);
        let depth = match last {
            Some(last @ 1..) if is_filtered => last.max(SEARCH_DEPTH),
            last => last.unwrap_or(u64::MAX),
        };
        let ends = tail.print_backlog(queues, depth, last).await?;
        tail.follow(ends).await
    });
    outcome.or_else(|error| if error.is::<Done>() { Ok(()) } else { Err(error) })
}

struct Tail<'a> {
    consumer: PullConsumer,
    topic: &'a str,
    printer: Printer,
}

/// The part of one queue's backlog that is still to be printed.
struct QueueReader {
    queue: MessageQueue,
    unread: Range<u64>,
    pulled: VecDeque<StoredMessage>,
}

/// What the tasks that follow queues report.
enum Event {
    Messages(MessageQueue, Vec<StoredMessage>),
    Failed(Error),
    Recovered,
}

impl Tail<'_> {
    /// The topic's queues, and whether it had to be waited for.
    async fn wait_for_queues(&self) -> Result<(Vec<MessageQueue>, bool)> {
        let mut waited = false;
        loop {
            match self.consumer.queues(self.topic).await {
                Ok(queues) if !queues.is_empty() => return Ok((queues, waited)),
                Err(error) if !waited && !matches!(error, Error::NoTopic(_)) => {
                    return Err(with_remedy(error));
                }
                Ok(_) if !waited => {
                    eprintln!("The topic {} has no readable queue; waiting for one.", self.topic)
                }
                Err(_) if !waited => {
                    eprintln!("The topic {} does not exist yet; waiting for it.", self.topic)
                }
                _ => {}
            }
            waited = true;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Reads up to `depth` messages back in each queue, and prints them all or only the `last` few.
    /// Returns where each queue ended.
    async fn print_backlog(
        &mut self,
        queues: Vec<MessageQueue>,
        depth: u64,
        last: Option<u64>,
    ) -> Result<BTreeMap<MessageQueue, u64>> {
        let mut readers = Vec::new();
        for queue in queues {
            let held = self.consumer.offsets(&queue).await.map_err(with_remedy)?;
            let mut unread = held.start.max(held.end.saturating_sub(depth))..held.end;
            // Markers, aborted records and what compaction has removed take offsets too.
            if (1..SEARCH_DEPTH).contains(&depth)
                && held.start < unread.start
                && self.count(&queue, unread.clone()).await? < depth
            {
                unread.start = held.start.max(held.end.saturating_sub(SEARCH_DEPTH));
            }
            readers.push(QueueReader { queue, unread, pulled: VecDeque::new() });
        }
        let mut latest = VecDeque::new();
        while let Some((index, message)) = self.oldest(&mut readers).await? {
            match last {
                None => self.printer.print(&readers[index].queue, &message)?,
                Some(last) => {
                    latest.push_back((index, message));
                    if latest.len() as u64 > last {
                        latest.pop_front();
                    }
                }
            }
        }
        for (index, message) in latest {
            self.printer.print(&readers[index].queue, &message)?;
        }
        self.printer.flush()?;
        Ok(readers.into_iter().map(|reader| (reader.queue, reader.unread.end)).collect())
    }

    async fn count(&self, queue: &MessageQueue, unread: Range<u64>) -> Result<u64> {
        let (mut readers, mut count) =
            ([QueueReader { queue: queue.clone(), unread, pulled: VecDeque::new() }], 0);
        while self.oldest(&mut readers).await?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// Takes the message that was stored first among those at the heads of the readers.
    async fn oldest(&self, readers: &mut [QueueReader]) -> Result<Option<(usize, StoredMessage)>> {
        for QueueReader { queue, unread, pulled } in readers.iter_mut() {
            while pulled.is_empty() && !unread.is_empty() {
                let page = self.consumer.pull(queue, unread.start).await.map_err(with_remedy)?;
                pulled.extend(
                    page.messages.into_iter().filter(|message| message.queue_offset < unread.end),
                );
                // With no progress, leave the rest to the follower, which knows how to wait.
                if page.next_offset > unread.start {
                    unread.start = page.next_offset;
                } else {
                    unread.end = unread.start;
                }
            }
        }
        let heads = readers.iter().enumerate().filter_map(|(index, reader)| {
            reader
                .pulled
                .front()
                .map(|head| (head.store_timestamp, head.offset_id.physical_offset, index))
        });
        Ok(heads.min().and_then(|(_, _, index)| Some((index, readers[index].pulled.pop_front()?))))
    }

    async fn follow(&mut self, starts: BTreeMap<MessageQueue, u64>) -> Result<()> {
        let (sender, mut events) = mpsc::channel(16);
        tokio::spawn(follow_topic(self.consumer.clone(), self.topic.into(), starts, sender));
        let mut failing_queues = 0;
        while let Some(event) = events.recv().await {
            match event {
                Event::Messages(queue, messages) => {
                    messages.iter().try_for_each(|message| self.printer.print(&queue, message))?;
                    self.printer.flush()?;
                }
                Event::Failed(error) if is_lasting(&error) => return Err(with_remedy(error)),
                Event::Failed(error) => {
                    failing_queues += 1;
                    if failing_queues == 1 {
                        eprintln!(
                            "Cannot read {} for now, and will keep trying: {error}",
                            self.topic
                        );
                    }
                }
                Event::Recovered => {
                    failing_queues -= 1;
                    if failing_queues == 0 {
                        eprintln!("Reading {} again.", self.topic);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Follows each queue from its start, and any queue that appears later from its first message.
async fn follow_topic(
    consumer: PullConsumer,
    topic: String,
    mut starts: BTreeMap<MessageQueue, u64>,
    events: mpsc::Sender<Event>,
) {
    let follow = |queue: &MessageQueue, offset| {
        tokio::spawn(follow_queue(consumer.clone(), queue.clone(), offset, events.clone()));
    };
    starts.iter().for_each(|(queue, &offset)| follow(queue, offset));
    loop {
        sleep(ROUTE_INTERVAL).await;
        for queue in consumer.queues(&topic).await.unwrap_or_default() {
            starts.entry(queue).or_insert_with_key(|queue| {
                follow(queue, 0);
                0
            });
        }
    }
}

async fn follow_queue(
    consumer: PullConsumer,
    queue: MessageQueue,
    mut offset: u64,
    events: mpsc::Sender<Event>,
) {
    let mut is_failing = false;
    while !events.is_closed() {
        let page = match consumer.poll(&queue, offset, LONG_POLL).await {
            Ok(page) => page,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) || is_lasting(&error) {
                    events.send(Event::Failed(error)).await.ok();
                }
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        if std::mem::take(&mut is_failing) {
            events.send(Event::Recovered).await.ok();
        }
        if page.status == PullStatus::Found {
            events.send(Event::Messages(queue.clone(), page.messages)).await.ok();
        } else if page.next_offset == offset && page.status != PullStatus::NothingNew {
            sleep(RETRY_PAUSE).await;
        }
        offset = page.next_offset;
    }
}

/// Whether waiting would not help.
fn is_lasting(error: &Error) -> bool {
    matches!(error, Error::BadAnswer(_))
        || matches!(
            error.code(),
            Some(NO_PERMISSION | SUBSCRIPTION_PARSE_FAILED | SUBSCRIPTION_GROUP_NOT_EXIST)
        )
}
