//! Sends that must wait: delay levels, timers and half messages.
//!
//! Each is stored as consumers will get it, so that delivering it is a plain copy.

use ringmq_config::BrokerConfig;
use ringmq_engine::timers::{Timers, after};
use ringmq_engine::transactions::{Decision, claim, not_open};
use ringmq_records::properties::{self, *};
use ringmq_records::record::sys_flag;
use ringmq_remoting::Fields;
use ringmq_remoting::code::response;
use ringmq_remoting::send::{Feature, SendRequest};
use ringmq_store::{Hold, PhysicalOffset};

use crate::rejection::Rejection;

/// The properties that ask for a delay, in their order of precedence.
pub(crate) const DELAYS: [&[u8]; 4] = [DELAY, TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS];

/// What a send asks for, with the properties and the flags to store it under.
pub(crate) struct Deferral {
    /// A timer's time may have passed. Its log then decides whether it must wait for others.
    pub hold: Hold,
    pub properties: String,
    pub sys_flag: i32,
}

/// A level past the last counts as the last. The one that counts is added to `stored`.
pub(crate) fn delay_by_level(
    level: i64,
    now: i64,
    config: &BrokerConfig,
    stored: &mut Vec<u8>,
) -> Hold {
    let level = level.clamp(1, config.message_delay_level.len() as i64);
    push(stored, DELAY, level.to_string().as_bytes());
    let delay = config.message_delay_level[level as usize - 1];
    Hold::Timer { due: after(now, delay.as_millis() as i64) }
}

/// RocketMQ parks a message in a topic of its own, and these properties stay on it.
pub(crate) fn name_destination(stored: &mut Vec<u8>, topic: &[u8], queue_id: Option<u32>) {
    push(stored, REAL_TOPIC, topic);
    if let Some(queue_id) = queue_id {
        push(stored, REAL_QID, queue_id.to_string().as_bytes());
    }
}

fn illegal(remark: impl std::fmt::Display) -> Rejection {
    Rejection::new(response::MESSAGE_ILLEGAL, remark)
}

impl Deferral {
    pub(crate) fn of(
        send: &SendRequest<'_>,
        feature: Feature,
        now: i64,
        config: &BrokerConfig,
    ) -> Result<Self, Rejection> {
        let (asked, mut sys_flag) = (send.properties.as_bytes(), send.sys_flag);
        let replaced: &[_] = if feature == Feature::Delay { &DELAYS } else { &[] };
        let mut stored = properties::without(asked, replaced);
        let hold = match feature {
            Feature::Delay => {
                delay_by_level(number(asked, DELAY).unwrap_or(1), now, config, &mut stored)
            }
            Feature::Timer => {
                let due = time_of(asked, now, config)?;
                if due > now {
                    push(&mut stored, TIMER_OUT_MS, due.to_string().as_bytes());
                }
                Hold::Timer { due }
            }
            Feature::Transaction => {
                sys_flag = sys_flag & !sys_flag::TRANSACTION_MASK | sys_flag::TRANSACTION_COMMIT;
                half(send, now, config, &mut stored)?
            }
        };
        if matches!(hold, Hold::Timer { due } if due > now) {
            name_destination(&mut stored, send.topic.as_bytes(), send.queue_id.try_into().ok());
        }
        Ok(Self { hold, properties: String::from_utf8_lossy(&stored).into(), sys_flag })
    }
}

fn time_of(asked: &[u8], now: i64, config: &BrokerConfig) -> Result<i64, Rejection> {
    if !config.timer_wheel_enable {
        return Err(Rejection::system("timed messages are off; set timerWheelEnable=true"));
    }
    if get(asked, TIMER_DEL_UNIQKEY).is_some() {
        return Err(illegal(
            "TIMER_DEL_UNIQKEY cancels nothing here; use the send's recall handle",
        ));
    }
    let delay = |millis: i64| if millis > 0 { after(now, millis) } else { now };
    let due = match (get(asked, TIMER_DELAY_SEC), get(asked, TIMER_DELAY_MS)) {
        (Some(_), _) => number(asked, TIMER_DELAY_SEC).map(|s| delay(s.saturating_mul(1000))),
        (_, Some(_)) => number(asked, TIMER_DELAY_MS).map(delay),
        _ => number(asked, TIMER_DELIVER_MS),
    };
    let due = due.ok_or_else(|| {
        illegal("TIMER_DELAY_SEC, TIMER_DELAY_MS and TIMER_DELIVER_MS must be whole numbers")
    })?;
    Timers::new(config).check_due(due, now)?;
    Ok(due)
}

fn half(
    send: &SendRequest<'_>,
    now: i64,
    config: &BrokerConfig,
    stored: &mut Vec<u8>,
) -> Result<Hold, Rejection> {
    let asked = send.properties.as_bytes();
    if config.reject_transaction_message {
        return Err(Rejection::forbidden(
            "sending transaction message is forbidden: the broker has rejectTransactionMessage=true",
        ));
    }
    if number(asked, DELAY) > Some(0) || DELAYS[1..].iter().any(|name| get(asked, name).is_some()) {
        return Err(illegal(
            "a transactional message cannot be delayed too; ask for one or the other",
        ));
    }
    let Some(group) = get(asked, PGROUP) else {
        return Err(illegal("a transactional message needs PGROUP, the group to check back with"));
    };
    let fresh = new_unique_key();
    let key = get(asked, UNIQ_KEY).unwrap_or_else(|| {
        push(stored, UNIQ_KEY, &fresh);
        &fresh
    });
    push(stored, TRANSACTION_ID, key);
    let immunity = number(asked, CHECK_IMMUNITY_TIME_IN_SECONDS).filter(|&seconds| seconds >= 0);
    let wait = match immunity {
        Some(seconds) => seconds.min(config.timer_max_delay.as_secs() as i64) * 1000,
        None => config.transaction_timeout.as_millis() as i64,
    };
    Ok(Hold::Half { claim: claim(group, key), check_at: after(now, wait) })
}

/// Reads the end of a transaction. `None` if the producer does not know yet: it will be asked again.
pub(crate) fn parse_decision(fields: &Fields<'_>) -> Result<Option<Decision>, Rejection> {
    let group: &str = fields.required("producerGroup")?;
    let half_message = PhysicalOffset::unpack(fields.required("commitLogOffset")?);
    let half_message = half_message.ok_or_else(not_open)?;
    let commits = match fields.required("commitOrRollback")? {
        sys_flag::TRANSACTION_COMMIT => true,
        sys_flag::TRANSACTION_ROLLBACK => false,
        0 => return Ok(None),
        _ => return Err(Rejection::invalid("commitOrRollback must be 8, 12 or 0")),
    };
    // Clients differ in which of the two holds the unique key.
    let claims = ["msgId", "transactionId"]
        .map(|key| claim(group.as_bytes(), fields.get(key).unwrap_or_default().as_bytes()));
    Ok(Some(Decision { half_message, claims, commits }))
}
