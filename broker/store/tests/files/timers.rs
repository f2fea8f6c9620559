//! Ways to hold messages in a real log, and to see what becomes of them.

use ringmq_store::{AppendError, Hold, Now, Position, QueueId, Stored, TimerId};

use crate::common::{encode, parse, position_of};
use crate::site::{QUEUES, TestLog, read_all};

/// In the year 2100, so that only a test's own clock reaches it.
pub const FUTURE: i64 = 4_102_444_800_000;
pub const CLAIM: u64 = 7;
pub const HALF: Hold = Hold::Half { claim: CLAIM, check_at: FUTURE };

pub fn timer(delay: i64) -> Hold {
    Hold::Timer { due: FUTURE + delay }
}

/// Does the log's work at a time after [`FUTURE`].
pub fn run_at(log: &mut TestLog, delay: i64) {
    let now = Now { unix_millis: FUTURE + delay, ..Now::read() };
    log.run_blocking(now, |(), outcome| assert!(outcome.is_ok()));
}

/// Does the log's work in the present, and returns the outcome of the last request.
pub fn settle(log: &mut TestLog) -> Result<(), AppendError> {
    let mut last = Ok(());
    log.run_blocking(Now::read(), |(), outcome| last = outcome.map(drop));
    last
}

pub fn stage(log: &mut TestLog, queue: QueueId, hold: Hold, body: &[u8]) {
    let bytes = encode(queue, body, &[]);
    log.hold(queue, hold, bytes.len(), (), |out| out.extend(&bytes));
}

/// The records that were staged, as they are held.
pub fn store_staged(log: &mut TestLog) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    log.run_blocking(Now::read(), |(), outcome| {
        if let Stored::Held { record, .. } = outcome.unwrap() {
            records.push(record.to_vec());
        }
    });
    records
}

/// Holds one message for the first queue, in a frame with whatever else is staged.
pub fn hold(log: &mut TestLog, hold: Hold, body: &str) -> Vec<u8> {
    stage(log, QUEUES[0], hold, body.as_bytes());
    store_staged(log).remove(0)
}

pub fn recall(log: &mut TestLog, record: &[u8], delay: i64) {
    let id = TimerId { due: FUTURE + delay, origin: position_of(record) };
    log.recall(QUEUES[0], id, (), Now::read()).expect("its time has not come");
}

/// `None` if the transaction is not open.
pub fn decide(log: &mut TestLog, record: &[u8], commits: bool) -> Option<Result<(), AppendError>> {
    log.end_transaction(position_of(record), &[CLAIM], commits, ()).ok().map(|()| settle(log))
}

/// Deletes all that the log has written so far. Returns where it now starts.
pub fn trim_all(log: &mut TestLog) -> Position {
    let end = log.summary().last().unwrap().end;
    log.roll(end);
    settle(log).unwrap();
    log.trim(end);
    settle(log).unwrap();
    assert!(log.summary()[0].end > end, "the trim is stuck");
    end
}

/// The bodies of the messages that have been held and delivered.
pub fn delivered(log: &mut TestLog) -> Vec<String> {
    let records = read_all(log);
    let held = records.iter().map(|r| parse(r)).filter(|r| r.prepared_transaction_offset() != 0);
    held.map(|record| String::from_utf8_lossy(record.body()).into()).collect()
}
