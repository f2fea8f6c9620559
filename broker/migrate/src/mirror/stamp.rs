//! The property that says where a copy came from: `CHECKSUM MIRROR QUEUE OFFSET TRAIL BROKER`.
//!
//! A retry, or a message that an application forwards, inherits the property and is no copy. So
//! the checksum ties it to the copy's topic, birth and count of retries.

use ringmq_client::StoredMessage;
use ringmq_records::record::body_crc;
use ringmq_remoting::body::MessageQueue;

pub(super) const PROPERTY: &str = "RINGMQ_MIRROR";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp<'a> {
    pub mirror: &'a str,
    /// The broker of the message that was copied. The queue and the offset are that message's too.
    pub broker: &'a str,
    pub queue_id: i32,
    pub offset: u64,
    /// The addresses of all brokers that it has been copied from, with commas between.
    pub trail: &'a str,
}

fn checksum(topic: &str, born_timestamp: i64, reconsume_times: i32) -> String {
    format!("{:08x}", body_crc(format!("{topic} {born_timestamp} {reconsume_times}").as_bytes()))
}

impl<'a> Stamp<'a> {
    /// `None` unless the message is a copy.
    pub(super) fn of(message: &'a StoredMessage) -> Option<Self> {
        let mut words = message.property(PROPERTY)?.splitn(6, ' ');
        let expected = checksum(&message.topic, message.born_timestamp, message.reconsume_times);
        words.next().filter(|checksum| *checksum == expected)?;
        Some(Self {
            mirror: words.next()?,
            queue_id: words.next()?.parse().ok()?,
            offset: words.next()?.parse().ok()?,
            trail: words.next()?,
            broker: words.next()?,
        })
    }

    /// The property's value for a copy of `message` that is sent as born at that time.
    pub(super) fn text(&self, message: &StoredMessage, born_timestamp: i64) -> String {
        let checksum = checksum(&message.topic, born_timestamp, message.reconsume_times);
        let Self { mirror, broker, queue_id, offset, trail } = self;
        format!("{checksum} {mirror} {queue_id} {offset} {trail} {broker}")
    }

    pub(super) fn addresses(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        self.trail.split(',')
    }

    pub(super) fn is_from(&self, queue: &MessageQueue) -> bool {
        self.broker == queue.broker_name && self.queue_id == queue.queue_id
    }
}
