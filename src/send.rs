//! `ringmq send`: one message from the command line, or one for each line of standard input.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ringmq_client::{Message, Producer, SendReceipt};
use ringmq_records::name;
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::response;
use ringmq_remoting::limits::MAX_FRAME_BYTES;

use crate::session::{NameServerArgs, with_remedy};

const GROUP: &str = "ringmq-send";
/// A batch's size: far below any broker's usual limit, and enough to make a round trip cheap.
const BATCH_BYTES: usize = 256 << 10;
/// About what a message adds to a batch besides its body, tag and keys.
const MESSAGE_OVERHEAD: usize = 80;

const EXAMPLES: &str = "\
Examples:
  ringmq send Orders 'hello'
  ringmq send Orders '{\"id\":17}' --tag paid --key order-17
  ringmq send Reminders 'call back' --delay 30m
  seq 1000 | ringmq send Numbers -n 10.0.0.1:9876";

/// Send a message, or one for each line of standard input
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which is created if the broker allows that
    topic: String,
    /// The message. Without it, each line of standard input that is not empty is sent, in order,
    /// to one queue
    body: Option<OsString>,
    /// A tag for consumers to filter by
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag: Option<String>,
    /// A key to look the message up by; may be repeated
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Vec<String>,
    /// Deliver it after this long, such as 500ms, 90s, 30m or 7d
    #[arg(long, value_name = "DURATION", default_value = "0", hide_default_value = true, value_parser = ringmq_config::parse::duration)]
    delay: Duration,
    #[command(flatten)]
    name_servers: NameServerArgs,
}

pub fn run(mut args: Args) -> Result<()> {
    name::check_topic(&args.topic)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let producer = Producer::new(args.name_servers.cluster()?, GROUP);
    let summary = match args.body.take() {
        Some(body) => {
            let message = args.message(body.into_vec());
            let sent = runtime.block_on(producer.send(&args.topic, &message));
            let receipt = args.fully_stored(sent)?;
            format!("sent {} to {}", message.id().unwrap_or_default(), args.location(&receipt))
        }
        None => send_lines(&args, &producer, &runtime)?,
    };
    // The messages are stored, whether or not anyone reads this.
    writeln!(io::stdout(), "{summary}").ok();
    Ok(())
}

fn send_lines(
    args: &Args,
    producer: &Producer,
    runtime: &tokio::runtime::Runtime,
) -> Result<String> {
    // Fail before the user has typed anything.
    runtime.block_on(producer.queues(&args.topic)).map_err(with_remedy)?;
    if io::stdin().is_terminal() {
        eprintln!("Each line is sent to {}. Press Ctrl-D to finish.", args.topic);
    }
    let mut input = BufReader::with_capacity(BATCH_BYTES, io::stdin());
    let mut first: Option<SendReceipt> = None;
    let mut sent = 0;
    loop {
        let stopped = |error| match sent {
            0 => error,
            _ => anyhow!("stopped after {sent} messages: {error}"),
        };
        let batch = args.read_batch(&mut input).map_err(stopped)?;
        if batch.is_empty() {
            break;
        }
        let receipt = runtime.block_on(async {
            // The runtime stands still while input is awaited; let it notice closed connections.
            tokio::task::yield_now().await;
            match &first {
                Some(first) => producer.send_to(&first.queue, &batch).await,
                None => producer.send_batch(&args.topic, &batch).await,
            }
        });
        first.get_or_insert(args.fully_stored(receipt).map_err(stopped)?);
        sent += batch.len();
    }
    Ok(match first {
        None => "sent nothing: the input was empty".into(),
        Some(first) if sent == 1 => format!("sent 1 message to {}", args.location(&first)),
        Some(first) => {
            let onwards = if args.delay.is_zero() { " onwards" } else { "" };
            format!("sent {sent} messages to {}{onwards}", args.location(&first))
        }
    })
}

impl Args {
    fn message(&self, body: Vec<u8>) -> Message {
        let message =
            self.key.iter().fold(Message::new(body), |message, key| message.with_key(key));
        let message = self.tag.iter().fold(message, Message::with_tag);
        if self.delay.is_zero() { message } else { message.with_delay(self.delay) }
    }

    /// Waits for one message, and adds those that have already arrived. Empty at the end of input.
    fn read_batch(&self, input: &mut BufReader<impl Read>) -> Result<Vec<Message>> {
        let overhead =
            MESSAGE_OVERHEAD + self.key.iter().chain(&self.tag).map(String::len).sum::<usize>();
        // Neither a retry topic nor a timer takes a batch.
        let one_by_one = name::is_retry_topic(&self.topic) || !self.delay.is_zero();
        let limit = if one_by_one { 0 } else { BATCH_BYTES };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.is_empty() || (bytes < limit && input.buffer().contains(&b'\n')) {
            let mut line = Vec::new();
            let read = input.take(MAX_FRAME_BYTES as u64).read_until(b'\n', &mut line);
            match read.map_err(|error| anyhow!("cannot read standard input: {error}"))? {
                0 => break,
                MAX_FRAME_BYTES => bail!("a line has {MAX_FRAME_BYTES} bytes or more; split it"),
                _ => {}
            }
            if line.pop_if(|byte| *byte == b'\n').is_some() {
                line.pop_if(|byte| *byte == b'\r');
            }
            if !line.is_empty() {
                bytes += line.len() + overhead;
                batch.push(self.message(line));
            }
        }
        Ok(batch)
    }

    fn fully_stored(&self, sent: ringmq_client::Result<SendReceipt>) -> Result<SendReceipt> {
        let receipt = sent.map_err(with_remedy)?;
        let shortfall = match receipt.code {
            response::SUCCESS => return Ok(receipt),
            response::FLUSH_DISK_TIMEOUT => "was not synced in time; check the broker's disk",
            _ => "no slave has confirmed it; check the broker's slaves",
        };
        bail!("the message is at {}, but {shortfall}", self.location(&receipt))
    }

    /// A delayed message gets its offset only when it is due.
    fn location(&self, receipt: &SendReceipt) -> String {
        let MessageQueue { topic, broker_name, queue_id } = &receipt.queue;
        let position = match self.delay {
            Duration::ZERO => format!("offset {}", receipt.queue_offset),
            delay => format!("due in {delay:?}"),
        };
        format!("{topic} on {}, queue {queue_id}, {position}", broker_name.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(topic: &str, input: impl Read) -> Vec<Vec<Message>> {
        let name_servers = NameServerArgs::default();
        let key = vec!["k1".into(), "k2".into()];
        let args = Args {
            topic: topic.into(),
            body: None,
            tag: Some("t".into()),
            key,
            delay: Duration::ZERO,
            name_servers,
        };
        let mut input = BufReader::with_capacity(BATCH_BYTES, input);
        std::iter::repeat_with(|| args.read_batch(&mut input).unwrap())
            .take_while(|batch| !batch.is_empty())
            .collect()
    }

    fn bodies(batch: &[Message]) -> Vec<&[u8]> {
        batch.iter().map(|message| &message.body[..]).collect()
    }

    #[test]
    fn lines_lose_their_endings_and_empty_ones_are_skipped() {
        let messages = batches("T", &b"\n one\r\n\r\n\xff\ntail"[..]).concat();
        assert_eq!(bodies(&messages), [&b" one"[..], b"\xff", b"tail"]);
        assert_eq!(messages[0].properties["KEYS"], "k1 k2");
        assert_eq!(messages[0].properties["TAGS"], "t");
    }

    #[test]
    fn a_batch_does_not_wait_for_a_line_that_has_not_arrived() {
        let batches = batches("T", b"a\nb\nc".chain(&b"d\n"[..]));
        assert_eq!(bodies(&batches[0]), [b"a", b"b"]);
        assert_eq!(bodies(&batches[1]), [b"cd"]);
    }

    #[test]
    fn batches_are_bounded() {
        let lines = b"x\n".repeat(10_000);
        let sizes: Vec<_> = batches("T", &lines[..]).iter().map(Vec::len).collect();
        assert_eq!((sizes.len(), sizes.iter().sum()), (4, 10_000));
        assert_eq!(batches("%RETRY%g", &b"a\nb\n"[..]).len(), 2);
    }
}
