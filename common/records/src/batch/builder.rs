//! Writing a batch without compression.

use super::*;

/// Appends one batch to a buffer. It must get at least one record.
pub struct BatchBuilder<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(out: &'a mut Vec<u8>, sequence: Option<Sequence>) -> Self {
        let Sequence { producer, epoch, first } =
            sequence.unwrap_or(Sequence { producer: -1, epoch: -1, first: -1 });
        let mut header = [0; HEADER_BYTES];
        stamp(&mut header, 0, -1);
        header[MAGIC_AT] = MAGIC;
        put(&mut header, PRODUCER_ID_AT, producer.to_be_bytes());
        put(&mut header, PRODUCER_EPOCH_AT, epoch.to_be_bytes());
        put(&mut header, BASE_SEQUENCE_AT, first.to_be_bytes());
        let start = out.len();
        out.extend_from_slice(&header);
        Self { out, start, count: 0, base_timestamp: 0, max_timestamp: -1 }
    }

    /// The size of the batch so far.
    pub fn bytes(&self) -> usize {
        self.out.len() - self.start
    }

    pub fn push<'h>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)> + Clone,
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        let time = timestamp.wrapping_sub(self.base_timestamp);
        let sized = |(count, bytes), (name, value)| {
            (count + 1, bytes + nullable_len(Some(name)) + nullable_len(value))
        };
        let (header_count, header_bytes) = headers.clone().fold((0, 0), sized);
        let numbers: usize = [time, self.count.into(), header_count].map(zigzag_len).iter().sum();
        let len = 1 + numbers + nullable_len(key) + nullable_len(value) + header_bytes;

        let out = &mut *self.out;
        put_zigzag(out, len as i64);
        out.push(0);
        put_zigzag(out, time);
        put_zigzag(out, self.count.into());
        put_nullable(out, key);
        put_nullable(out, value);
        put_zigzag(out, header_count);
        for (name, value) in headers {
            put_nullable(out, Some(name));
            put_nullable(out, value);
        }
        (self.count, self.max_timestamp) = (self.count + 1, self.max_timestamp.max(timestamp));
    }

    /// Returns the batch. With `is_append_time`, all records count as being of the latest time.
    pub fn finish(self, is_append_time: bool) -> &'a mut [u8] {
        assert!(self.count > 0, "a batch has a record");
        let batch = &mut self.out[self.start..];
        put(batch, LENGTH_AT, ((batch.len() - LEADER_EPOCH_AT) as u32).to_be_bytes());
        put(batch, LAST_DELTA_AT, (self.count - 1).to_be_bytes());
        put(batch, BASE_TIMESTAMP_AT, self.base_timestamp.to_be_bytes());
        put(batch, COUNT_AT, self.count.to_be_bytes());
        set_max_timestamp(batch, self.max_timestamp, is_append_time);
        batch
    }
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

fn zigzag_len(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn put_zigzag(out: &mut Vec<u8>, number: i64) {
    crate::put_varint(out, zigzag(number));
}

fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| zigzag_len(bytes.len() as i64) + bytes.len())
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_zigzag(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
