//! Fetch, from version 4 on: the request read in place, and the response around its stored bytes.

use ringmq_store::AbortedTransaction;

use super::fields::{FieldReader, FieldWriter};
use super::{DecodeError, Head, TopicRef, end_response};

#[derive(Clone)]
pub struct FetchRequest<'a> {
    pub max_wait_millis: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub is_committed_only: bool,
    pub session_id: i32,
    /// -1 for no session, 0 for a new one, or else the number of this request in its session.
    pub session_epoch: i32,
    pub head: Head,
    topics: FieldReader<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// The leader's as the client knows it, or -1.
    pub leader_epoch: i32,
    pub offset: i64,
    pub max_bytes: i32,
}

/// The pieces of a request, in their order. A partition is of the topic before it.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Topic(TopicRef<'a>),
    Partition(i32, Wanted),
    /// It leaves the session.
    Forgotten(i32),
}

impl<'a> FetchRequest<'a> {
    pub fn parse(head: Head, body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = FieldReader::new(body, head.is_flexible());
        let mut read = || {
            let _replica = if head.version < 15 { fields.i32()? } else { -1 };
            let (max_wait_millis, min_bytes, max_bytes) =
                (fields.i32()?, fields.i32()?, fields.i32()?);
            let is_committed_only = fields.u8()? == 1;
            let (session_id, session_epoch) =
                if head.version >= 7 { (fields.i32()?, fields.i32()?) } else { (0, -1) };
            Some(Self {
                max_wait_millis,
                min_bytes,
                max_bytes,
                is_committed_only,
                session_id,
                session_epoch,
                head,
                topics: fields.clone(),
            })
        };
        read().ok_or_else(|| head.malformed())
    }

    /// It may fail after some items.
    pub fn for_each(&self, mut visit: impl FnMut(Item<'a>)) -> Result<(), DecodeError> {
        let (mut fields, version) = (self.topics.clone(), self.head.version);
        let mut read = || {
            for _ in 0..fields.count()? {
                visit(Item::Topic(fields.topic(self.head.has_topic_ids())?));
                for _ in 0..fields.count()? {
                    let partition = fields.i32()?;
                    let leader_epoch = if version >= 9 { fields.i32()? } else { -1 };
                    let offset = fields.i64()?;
                    // Only Kafka's own replicas set these two.
                    let _last_epoch = if version >= 12 { fields.i32()? } else { -1 };
                    let _log_start = if version >= 5 { fields.i64()? } else { -1 };
                    visit(Item::Partition(
                        partition,
                        Wanted { leader_epoch, offset, max_bytes: fields.i32()? },
                    ));
                    fields.skip_tags()?;
                }
                fields.skip_tags()?;
            }
            for _ in 0..if version >= 7 { fields.count()? } else { 0 } {
                visit(Item::Topic(fields.topic(self.head.has_topic_ids())?));
                for _ in 0..fields.count()? {
                    visit(Item::Forgotten(fields.i32()?));
                }
                fields.skip_tags()?;
            }
            Some(())
        };
        read().ok_or_else(|| self.head.malformed())
    }
}

/// Writes all of a response but its records, whose places it tells.
pub(crate) struct FetchResponse<'a> {
    fields: FieldWriter<'a>,
    version: i16,
    record_bytes: usize,
}

pub(crate) struct FetchHeader {
    pub throttle_millis: i32,
    pub error: i16,
    pub session_id: i32,
    pub topics: usize,
}

impl<'a> FetchResponse<'a> {
    /// `out` must be empty.
    pub(crate) fn begin(head: Head, header: FetchHeader, out: &'a mut Vec<u8>) -> Self {
        head.begin_response(out);
        let mut fields = FieldWriter { out, is_flexible: head.is_flexible() };
        fields.i32(header.throttle_millis);
        if head.version >= 7 {
            fields.i16(header.error);
            fields.i32(header.session_id);
        }
        fields.count(header.topics);
        Self { fields, version: head.version, record_bytes: 0 }
    }

    pub(crate) fn begin_topic(&mut self, topic: TopicRef<'_>, partitions: usize) {
        self.fields.topic(topic);
        self.fields.count(partitions);
    }

    /// Returns where its `bytes` of records belong.
    pub(crate) fn add_partition(
        &mut self,
        (partition, error): (i32, i16),
        [start, stable, end]: [i64; 3],
        aborted: &[AbortedTransaction],
        bytes: usize,
    ) -> usize {
        let fields = &mut self.fields;
        fields.i32(partition);
        fields.i16(error);
        fields.i64(end);
        fields.i64(stable);
        if self.version >= 5 {
            fields.i64(start);
        }
        fields.count(aborted.len());
        for transaction in aborted {
            fields.i64(transaction.producer);
            fields.i64(transaction.first.0 as i64);
            fields.end();
        }
        // There is no other replica to read from.
        if self.version >= 11 {
            fields.i32(-1);
        }
        fields.count(bytes);
        self.record_bytes += bytes;
        let place = fields.out.len();
        fields.end();
        place
    }

    pub(crate) fn end_topic(&mut self) {
        self.fields.end();
    }

    pub(crate) fn finish(mut self) {
        self.fields.end();
        end_response(self.fields.out, 0, self.record_bytes);
    }
}
