//! The keys that say when and to whom a message is delivered.

use std::time::Duration;

use super::{BrokerConfig as Config, Draft, MAX_POP_IN_FLIGHT};
use crate::report::excerpt;
use crate::table::{Key, field};
use crate::value::{self, DAY, MILLISECOND, Parsed, SECOND};

const MAX_LEVELS: usize = 64;
const MAX_LEVEL_DAYS: u32 = 366;
/// Ten years, however the leap days fall.
const MAX_TIMER_DAYS: u32 = 3660;

pub(super) const TIMERS: &[Key<Config, Draft>] = &[
    field!("messageDelayLevel", message_delay_level: delay_levels, show_delay_levels,
        "The delay of each level, with spaces between: 1 to 64 of them, each with its unit and \
         at most 366d. Retries use the same levels, from level 3."),
    field!("timerWheelEnable", timer_wheel_enable: boolean,
        "`false` refuses new messages that ask for a delivery time. Delay levels still work, and \
         timers that are already set still fire."),
    field!("timerMaxDelaySec", timer_max_delay: timer_max_delay,
        |span: &Duration| value::show_duration(*span, SECOND),
        "The most seconds ahead that a timer may be set, up to ten years. The default is 366 \
         days; RocketMQ's is 3."),
    field!("recallMessageEnable", recall_message_enable: boolean,
        "Lets a producer recall a timed message before it is due. Off by default in RocketMQ."),
    field!("rejectTransactionMessage", reject_transaction_message: boolean,
        "Refuses transactional messages."),
    field!("transactionTimeOut", transaction_timeout: duration(MILLISECOND, Duration::ZERO),
        "Milliseconds that a transaction may stay undecided before its producers are asked."),
    field!("transactionCheckInterval",
        transaction_check_interval: duration(MILLISECOND, Duration::from_millis(10)),
        "Milliseconds between such checks, from 10."),
    field!("transactionCheckMax", transaction_check_max: number(0..=i32::MAX as u32),
        "Checks after which an undecided message goes to `TRANS_CHECK_MAX_TIME_TOPIC`."),
];

pub(super) const POP: &[Key<Config, Draft>] = &[
    field!("defaultMessageRequestMode",
        pops_by_default: |v| value::one_of(v, &[("PULL", false), ("POP", true)]),
        |pops: &bool| String::from(if *pops { "POP" } else { "PULL" }),
        "`PULL` or `POP`: how a consumer that asks the broker for its queues reads them, unless \
         a mode is set for its group and topic."),
    field!("defaultPopShareQueueNum", default_pop_share_queue_num: number(i32::MIN..=i32::MAX),
        "A POP consumer also reads the queues of this many other members. 0 or less shares every \
         queue among all."),
    field!("serverLoadBalancerEnable", server_load_balancer_enable: boolean,
        "`false` gives every queue to each consumer that asks the broker for its share."),
    field!("enablePopMessageThreshold", enable_pop_message_threshold: boolean,
        "Applies `popInflightMessageThreshold`. Without it the bound is 100000."),
    field!("popInflightMessageThreshold",
        pop_inflight_message_threshold: number(1..=MAX_POP_IN_FLIGHT),
        "The unacknowledged messages of one group in one queue at which it gets no new ones \
         from there. From 1 to 100000."),
    field!("initPopOffsetByCheckMsgInMem", init_pop_offset_by_check_msg_in_mem: boolean,
        "A new POP group that asks for the end of a queue starts from its first message if all \
         of them are recent. See `accessMessageInMemoryMaxRatio`."),
    field!("priorityOrderAsc", priority_order_asc: boolean,
        "In a priority topic a higher number is more urgent. `false` makes 0 the most urgent."),
];

pub(super) fn default_delay_levels() -> Vec<Duration> {
    let seconds = [1, 5, 10, 30];
    let minutes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120].map(|count| count * 60);
    seconds.into_iter().chain(minutes).map(Duration::from_secs).collect()
}

fn delay_levels(text: &str) -> Parsed<Vec<Duration>> {
    let levels = value::list(text, &[' ', '\t', ',', ';'], delay_level)?;
    if levels.len() > MAX_LEVELS {
        return Err(format!("expected at most {MAX_LEVELS} levels"));
    }
    Ok(levels)
}

fn delay_level(text: &str) -> Parsed<Duration> {
    // The key has no unit of its own, so a bare number would be a guess.
    let has_unit = text.ends_with(char::is_alphabetic);
    let span = value::duration(text, SECOND, Duration::ZERO).ok();
    span.filter(|span| has_unit && *span <= MAX_LEVEL_DAYS * DAY).ok_or_else(|| {
        format!(
            "\"{}\" is not a delay of up to {MAX_LEVEL_DAYS}d; expected whole numbers, each \
             joined to its unit, such as 500ms 5s 10m 2h 1d",
            excerpt(text)
        )
    })
}

fn show_delay_levels(levels: &[Duration]) -> String {
    value::show_list(levels.iter().copied().map(value::show_with_unit), " ")
}

fn timer_max_delay(text: &str) -> Parsed<Duration> {
    match value::duration(text, SECOND, MILLISECOND)? {
        span if span <= MAX_TIMER_DAYS * DAY => Ok(span),
        _ => Err(format!("expected at most ten years ({MAX_TIMER_DAYS}d)")),
    }
}
