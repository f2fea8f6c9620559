//! The driver for RocketMQ's Remoting protocol.
//!
//! Queues are numbered through the whole run: by broker, then topic, then queue id.

mod admin;
mod commit;
mod pop;
mod probe;
mod pull;
mod send;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringmq_remoting::{Codec, Decoder, Frame, Head, Language, frame};

pub(crate) use self::probe::attempt;
use crate::clock::Nanos;
use crate::connection::{self, Session, Socket};
use crate::consumer::Consumer;
use crate::driver::Driver;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;
use crate::{HeaderCodec, Options};

struct Broker {
    name: String,
    address: String,
}

impl Broker {
    fn describe(&self) -> String {
        format!("broker {} at {}", self.name.escape_debug(), self.address.escape_debug())
    }
}

/// The masters of a cluster, each with the run's topics.
pub(crate) struct Cluster<'a> {
    options: &'a Options,
    brokers: Vec<Broker>,
    topics: Vec<String>,
    start_offsets: Vec<u64>,
}

impl<'a> Cluster<'a> {
    pub fn prepare(options: &'a Options) -> Result<Self> {
        let topics = options.topic_names()?;
        let brokers = admin::masters(options)?;
        options.check_streams(brokers.len())?;
        let mut start_offsets = Vec::new();
        for broker in &brokers {
            let offsets = admin::set_up(broker, &topics, options);
            start_offsets.extend(offsets.with_context(|| broker.describe())?);
        }
        Ok(Self { options, brokers, topics, start_offsets })
    }

    /// By how many messages the queues have grown. A broker may show a message only some time
    /// after it has read it, so this waits until there are as many as `expected`, or no more come.
    pub fn count_stored(&self, expected: Option<u64>) -> Result<u64> {
        const LONGEST_PAUSE: Duration = Duration::from_secs(1);
        let before: u64 = self.start_offsets.iter().sum();
        let (mut stored, mut grew_at) = (0, Instant::now());
        loop {
            let mut ends = 0;
            for broker in &self.brokers {
                let offsets = admin::Peer::connect(&broker.address, self.options)
                    .and_then(|mut peer| admin::end_offsets(&mut peer, &self.topics, self.options));
                ends += offsets.with_context(|| broker.describe())?.iter().sum::<u64>();
            }
            if ends.saturating_sub(before) > stored {
                (stored, grew_at) = (ends - before, Instant::now());
            }
            if expected.is_none_or(|all| stored >= all) || grew_at.elapsed() >= LONGEST_PAUSE {
                return Ok(stored);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn connect(&self, index: usize) -> Result<Link> {
        let broker = &self.brokers[index];
        let socket = Socket::connect(&broker.address, self.options);
        Ok(Link { broker: index, socket: socket.with_context(|| broker.describe())? })
    }

    /// A queue's topic and queue id.
    fn locate(&self, queue: u32) -> (&str, i32) {
        let (queue, per_topic) = (queue as usize, self.options.queues);
        (&self.topics[queue / per_topic % self.topics.len()], (queue % per_topic) as i32)
    }

    fn head(&self, code: i32, opaque: i32) -> Head {
        let codec = match self.options.codec {
            HeaderCodec::Json => Codec::Json,
            HeaderCodec::Binary => Codec::Binary,
        };
        Head { language: Language::JAVA, ..Head::request(codec, code, opaque) }
    }
}

/// An open connection to one broker.
pub(crate) struct Link {
    broker: usize,
    socket: Socket,
}

trait Responses: Session {
    fn on_response(&mut self, frame: &Frame<'_>, bytes: usize, now: Nanos) -> Result<()>;
}

impl Link {
    async fn drive<S: Responses>(self, session: S, options: &Options, phase: &Phase) -> Result<()> {
        let mut decoder = Decoder::new();
        let take_responses = |session: &mut S, input: &[u8], now| {
            let mut rest = input;
            while let Some(length) = frame::frame_len(rest)?
                && let Some(bytes) = rest.split_off(..length)
            {
                let frame = decoder.decode(bytes)?;
                // The broker's own requests are notices to group members, which we are not.
                if frame.head.is_response() {
                    session.on_response(&frame, length, now)?;
                }
            }
            Ok(input.len() - rest.len())
        };
        connection::drive(self.socket, session, take_responses, options, phase).await
    }
}

impl Driver for Cluster<'_> {
    type Sender = Link;
    type Receiver = Link;

    fn broker_names(&self) -> Vec<String> {
        self.brokers.iter().map(|broker| broker.name.clone()).collect()
    }

    fn links(&self) -> Vec<Range<u32>> {
        let count = (self.topics.len() * self.options.queues) as u32;
        (0..self.brokers.len() as u32).map(|index| index * count..(index + 1) * count).collect()
    }

    fn queues_of_topic(&self, link: usize, topic: usize) -> Range<u32> {
        let first = ((link * self.topics.len() + topic) * self.options.queues) as u32;
        first..first + self.options.queues as u32
    }

    fn start_offsets(&self) -> &[u64] {
        &self.start_offsets
    }

    fn sender(&self, link: usize) -> Result<Link> {
        self.connect(link)
    }

    fn receiver(&self, link: usize) -> Result<Link> {
        self.connect(link)
    }

    async fn produce(
        &self,
        link: Link,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()> {
        let broker = &self.brokers[link.broker];
        let sends = send::Sends::new(self, broker, producer, payloads, phase);
        let result = link.drive(sends, self.options, phase).await;
        result.with_context(|| format!("sending to {}", broker.describe()))
    }

    async fn consume(&self, link: Link, consumer: &mut Consumer<'_>, phase: &Phase) -> Result<()> {
        let broker = &self.brokers[link.broker];
        if self.options.pop {
            let pops = pop::Pops::new(self, broker, consumer, phase);
            let result = link.drive(pops, self.options, phase).await;
            return result.with_context(|| format!("popping from {}", broker.describe()));
        }
        let pulls = pull::Pulls::new(self, consumer, phase);
        let result = link.drive(pulls, self.options, phase).await;
        result.with_context(|| format!("pulling from {}", broker.describe()))
    }
}
