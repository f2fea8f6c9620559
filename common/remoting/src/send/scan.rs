//! One pass over a producer's properties: what they ask for, and which of them are stored.

use ringmq_records::properties::{self, *};

use super::{Feature, SendRefusal};

/// Whether a producer's property is left out. The broker writes the first three itself, and a
/// stored POP_CK would be taken for the receipt of a later delivery.
#[inline(always)]
fn is_dropped(name: &[u8]) -> bool {
    matches!(name, CLUSTER | MSG_REGION | TRACE_ON | POP_CK)
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PropertyScan {
    /// The length of the pairs that are stored, each with both separators.
    pub kept_len: usize,
    /// Whether every pair is stored, so that one copy does it.
    pub all_kept: bool,
    pub has_unique_key: bool,
    /// Where in the text that key starts and ends.
    pub unique_key: (u32, u32),
    pub skips_replica_wait: bool,
    pub has_priority: bool,
    reserved: bool,
    invalid_delay: bool,
    delayed: bool,
    timed: bool,
    timer_fired: bool,
    pub transactional: bool,
}

impl PropertyScan {
    #[inline]
    pub fn of(text: &[u8]) -> Self {
        let mut scan = Self::default();
        for (name, value) in properties::iter(text) {
            if is_dropped(name) {
                continue;
            }
            scan.kept_len += name.len() + value.len() + 2;
            match name {
                UNIQ_KEY => {
                    let start = (value.as_ptr().addr() - text.as_ptr().addr()) as u32;
                    scan.unique_key = (start, start + value.len() as u32);
                    scan.has_unique_key = true;
                }
                WAIT => scan.skips_replica_wait = !value.eq_ignore_ascii_case(b"true"),
                TRAN_MSG => scan.transactional = value.eq_ignore_ascii_case(b"true"),
                DELAY => {
                    let level =
                        str::from_utf8(value).ok().and_then(|text| text.parse::<i32>().ok());
                    scan.invalid_delay = level.is_none();
                    scan.delayed = level > Some(0);
                }
                TIMER_DELAY_SEC | TIMER_DELAY_MS | TIMER_DELIVER_MS => scan.timed = true,
                TIMER_OUT_MS => scan.timer_fired = true,
                PRIORITY => scan.has_priority = true,
                INNER_NUM => scan.reserved = true,
                _ => {}
            }
        }
        scan.all_kept = scan.kept_len == text.len() + usize::from(lacks_last_separator(text));
        scan
    }

    /// What the properties ask for, in RocketMQ's order of precedence.
    #[inline]
    pub fn needs(&self, reconsume_times: i32) -> Result<Option<Feature>, SendRefusal> {
        if self.invalid_delay {
            return Err(SendRefusal::InvalidDelayLevel);
        }
        if self.reserved {
            return Err(SendRefusal::ReservedProperty);
        }
        // Old consumers retry a committed message by sending it again, with TRAN_MSG still set.
        let is_retry = self.delayed && reconsume_times > 0;
        Ok(if self.transactional && !is_retry {
            Some(Feature::Transaction)
        } else if self.delayed {
            Some(Feature::Delay)
        } else if self.timed && !self.timer_fired {
            Some(Feature::Timer)
        } else {
            None
        })
    }
}

/// Appends the pairs that [`PropertyScan::kept_len`] counted.
#[inline]
pub(super) fn push_kept(out: &mut Vec<u8>, text: &[u8], all_kept: bool) {
    if all_kept {
        out.extend_from_slice(text);
        if lacks_last_separator(text) {
            out.push(VALUE_END);
        }
    } else {
        for (name, value) in properties::iter(text).filter(|(name, _)| !is_dropped(name)) {
            properties::push(out, name, value);
        }
    }
}

#[inline]
fn lacks_last_separator(text: &[u8]) -> bool {
    text.last().is_some_and(|&byte| byte != VALUE_END)
}
