//! RocketMQ's records as Kafka's clients read them.

use super::{COMPRESSED, ESCAPED, NULL_VALUE, escape};
use crate::batch::{self, BatchBuilder};
use crate::compression::{Codec, Inflater};
use crate::limits::MAX_INFLATED_BYTES;
use crate::properties::{self, KEYS};
use crate::record::{self, Record};

/// More than a record or a batch adds to its body and properties.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Converted {
    pub messages: usize,
    /// The offset after the last of them.
    pub next: u64,
}

/// Appends batches with the first of `records`, and more while `out` is within `max_bytes`.
/// `epoch_of` gives the leader epoch of a physical offset. `None` if there is no record.
///
/// A batch has the records of one store time, as its append time, since a look-up goes by that.
pub fn to_batches(
    records: &[u8],
    max_bytes: usize,
    epoch_of: impl Fn(u64) -> i32,
    inflater: &mut Inflater,
    out: &mut Vec<u8>,
) -> Option<Converted> {
    let (mut records, mut converted) =
        (record::iter(records).map_while(Result::ok).peekable(), None);
    // A body that fails to inflate leaves as it is, but has cost as much as a large one.
    let (mut is_full, mut wasted) = (false, 0);
    while let Some(first) = records.peek().copied().filter(|_| !is_full) {
        let (start, mut next) = (out.len(), first.queue_offset());
        let mut builder = BatchBuilder::new(out, None);
        while let Some(record) = records.next_if(|it| {
            (it.queue_offset(), it.store_timestamp()) == (next, first.store_timestamp())
        }) {
            inflater.release();
            let body = match Codec::of_body(record.sys_flag()) {
                Ok(None) => Ok(record.body()),
                Ok(Some(codec)) => inflater.inflate(codec, record.body(), MAX_INFLATED_BYTES),
                Err(error) => Err(error),
            };
            let most = body.map_or(record.body().len(), <[u8]>::len)
                + 2 * record.properties().len()
                + OVERHEAD_BYTES;
            is_full = converted.is_some() && start + builder.bytes() + most + wasted > max_bytes;
            if is_full {
                break;
            }
            let has_failed = body.is_err();
            push(&mut builder, &record, body.ok());
            wasted += if has_failed { inflater.written() } else { 0 };
            next = next.wrapping_add(1);
            let messages = converted.map_or(0, |it: Converted| it.messages) + 1;
            converted = Some(Converted { messages, next });
        }
        match next == first.queue_offset() {
            true => out.truncate(start),
            false => batch::stamp(
                builder.finish(true),
                first.queue_offset(),
                epoch_of(first.physical_offset()),
            ),
        }
    }
    converted
}

/// `body` is `None` if it does not decompress.
fn push(builder: &mut BatchBuilder<'_>, record: &Record<'_>, body: Option<&[u8]>) {
    let (mut key, mut is_escaped, mut is_null) = (None, false, false);
    let mut headers = smallvec::SmallVec::<[_; 16]>::new();
    for (name, value) in properties::iter(record.properties()) {
        match name {
            KEYS => key = Some(value),
            ESCAPED => is_escaped = true,
            NULL_VALUE => is_null = record.body().is_empty(),
            _ => headers.push((name, Some(value))),
        }
    }
    headers.extend(body.is_none().then_some((COMPRESSED, Some(&b"true"[..]))));
    let (time, value) =
        (record.store_timestamp(), Some(body.unwrap_or(record.body())).filter(|_| !is_null));
    if !is_escaped {
        return builder.push(time, key, value, headers.iter().copied());
    }
    let plain = headers.iter().map(|&(name, value)| {
        (escape::undo(name).unwrap_or_default(), value.and_then(escape::undo))
    });
    let (plain, key) = (Vec::from_iter(plain), key.and_then(escape::undo));
    builder.push(
        time,
        key.as_deref(),
        value,
        plain.iter().map(|(name, value)| (&**name, value.as_deref())),
    );
}
