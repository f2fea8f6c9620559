//! Produce, from version 3 on: the request read in place, and a response that is laid out at once
//! and filled in as its partitions' results come.

use super::fields::{FieldReader, FieldWriter};
use super::{DecodeError, Head, TopicRef, end_response};

/// Each takes an operation, and room in the response.
const MAX_PARTITIONS: usize = 100_000;
/// More messages in one response would say nothing new.
const MAX_MESSAGES: usize = 64;
const MAX_MESSAGE_CHARS: usize = 1000;

/// A request with this tagged field has a mirror's copies.
const COPIES_TAG: u64 = 10_000;

/// A request whose lengths have all been checked.
#[derive(Clone)]
pub struct ProduceRequest<'a> {
    pub transactional_id: Option<&'a [u8]>,
    pub has_copies: bool,
    pub acks: i16,
    pub topic_count: usize,
    has_topic_ids: bool,
    topics: FieldReader<'a>,
}

/// The pieces of a request, in their order.
pub enum Item<'a> {
    Topic { topic: TopicRef<'a>, partitions: usize },
    Partition { partition: i32, records: &'a [u8] },
    TopicEnd,
}

impl<'a> ProduceRequest<'a> {
    #[inline]
    pub fn parse(head: Head, body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = FieldReader::new(body, head.is_flexible());
        let mut read = || {
            let (transactional_id, acks, _timeout) =
                (fields.nullable_text()?, fields.i16()?, fields.i32()?);
            let topic_count = fields.count()?;
            let mut request = Self {
                transactional_id,
                has_copies: false,
                acks,
                topic_count,
                has_topic_ids: head.has_topic_ids(),
                topics: fields.clone(),
            };
            let mut items = 0;
            request.has_copies = request.walk(|_| items += 1)?;
            Some((request, items))
        };
        match read().ok_or_else(|| head.malformed())? {
            (request, ..=MAX_PARTITIONS) => Ok(request),
            _ => Err(DecodeError::Body(head.key, format!("it has over {MAX_PARTITIONS} parts"))),
        }
    }

    #[inline]
    pub fn for_each(&self, visit: impl FnMut(Item<'a>)) {
        self.walk(visit).expect("it has been checked");
    }

    /// Returns whether the request has copies.
    #[inline]
    fn walk(&self, mut visit: impl FnMut(Item<'a>)) -> Option<bool> {
        let mut fields = self.topics.clone();
        for _ in 0..self.topic_count {
            let (topic, partitions) = (fields.topic(self.has_topic_ids)?, fields.count()?);
            visit(Item::Topic { topic, partitions });
            for _ in 0..partitions {
                visit(Item::Partition { partition: fields.i32()?, records: fields.bytes()? });
                fields.skip_tags()?;
            }
            visit(Item::TopicEnd);
            fields.skip_tags()?;
        }
        let mut has_copies = false;
        fields.each_tag(|tag| has_copies |= tag == COPIES_TAG).map(|()| has_copies)
    }
}

/// Where a partition's result goes in a [`ProduceResponse`].
#[derive(Clone, Copy)]
pub(crate) struct Place(pub u32);

/// It keeps its memory from one request to the next.
#[derive(Default)]
pub(crate) struct ProduceResponse {
    body: Vec<u8>,
    version: i16,
    is_flexible: bool,
    messages: Vec<(Place, String)>,
}

impl ProduceResponse {
    /// After the error code, the offset, the append time and the log's start.
    const NUMBERS_BYTES: usize = 26;

    pub(crate) fn capacity(&self) -> usize {
        self.body.capacity()
    }

    #[inline]
    fn fields(&mut self) -> FieldWriter<'_> {
        FieldWriter { out: &mut self.body, is_flexible: self.is_flexible }
    }

    #[inline]
    pub(crate) fn begin(&mut self, head: Head, topics: usize) {
        (self.version, self.is_flexible) = (head.version, head.is_flexible());
        self.body.clear();
        self.messages.clear();
        self.fields().count(topics);
    }

    #[inline]
    pub(crate) fn begin_topic(&mut self, topic: TopicRef<'_>, partitions: usize) {
        let mut fields = self.fields();
        fields.topic(topic);
        fields.count(partitions);
    }

    #[inline]
    pub(crate) fn end_topic(&mut self) {
        self.fields().end();
    }

    #[inline]
    pub(crate) fn add_partition(&mut self, partition: i32, uses_append_time: bool) -> Place {
        let (version, place) = (self.version, Place(self.body.len() as u32 + 4));
        let mut fields = self.fields();
        fields.i32(partition);
        fields.i16(0);
        fields.i64(-1);
        fields.i64(if uses_append_time { 0 } else { -1 });
        if version >= 5 {
            fields.i64(-1);
        }
        if version >= 8 {
            fields.count(0);
            fields.text(None);
        }
        fields.end();
        place
    }

    #[inline]
    pub(crate) fn set_stored(&mut self, Place(at): Place, offset: u64, append_time: i64) {
        let (offset_field, time_field) = self.body[at as usize + 2..][..16].split_at_mut(8);
        offset_field.copy_from_slice(&offset.to_be_bytes());
        if *time_field == [0; 8] {
            time_field.copy_from_slice(&append_time.to_be_bytes());
        }
    }

    #[cold]
    pub(crate) fn set_error(&mut self, place: Place, code: i16, message: &str) {
        let fields = &mut self.body[place.0 as usize..][..18];
        fields.fill(0xFF);
        fields[..2].copy_from_slice(&code.to_be_bytes());
        if self.version >= 8 && self.messages.len() < MAX_MESSAGES {
            self.messages.push((place, message.chars().take(MAX_MESSAGE_CHARS).collect()));
        }
    }

    #[inline]
    pub(crate) fn write(&mut self, head: Head, throttle_millis: i32, out: &mut Vec<u8>) {
        let (start, mut copied) = (head.begin_response(out), 0);
        let mut fields = FieldWriter { out, is_flexible: self.is_flexible };
        let (count_bytes, null_bytes) = if self.is_flexible { (1, 1) } else { (4, 2) };
        self.messages.sort_unstable_by_key(|(place, _)| place.0);
        for (Place(at), message) in self.messages.drain(..) {
            let null_at = at as usize + Self::NUMBERS_BYTES + count_bytes;
            fields.out.extend_from_slice(&self.body[copied..null_at]);
            fields.text(Some(&message));
            copied = null_at + null_bytes;
        }
        fields.out.extend_from_slice(&self.body[copied..]);
        fields.i32(throttle_millis);
        fields.end();
        end_response(out, start, 0);
    }
}
