//! A request that is answered with an error.

use std::fmt::Display;

use ringmq_records::Excerpt;
use ringmq_records::name::NameError;
use ringmq_remoting::code::response;
use ringmq_remoting::send::SendRefusal;
use ringmq_remoting::{FieldError, FrameWriter, Head};
use ringmq_store::{AppendError, DamagedFrames};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub code: i32,
    pub remark: String,
    pub cause: Cause,
}

macro_rules! causes {
    ($($variant:ident = $label:literal,)*) => {
        /// What the metrics count a refusal under.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Cause {
            $($variant,)*
        }

        impl Cause {
            /// With their labels.
            pub(crate) const ALL: &[(Self, &str)] = &[$((Self::$variant, $label),)*];
        }
    };
}

causes! {
    NoSpace = "no_space",
    DiskFailed = "disk_failed",
    Unavailable = "unavailable",
    Busy = "busy",
    Forbidden = "forbidden",
    Denied = "denied",
    Quota = "quota",
    NoTopic = "no_topic",
    NoGroup = "no_group",
    Subscription = "subscription",
    IllegalMessage = "illegal_message",
    Other = "other",
}

impl Cause {
    fn of(code: i32) -> Self {
        match code {
            response::SERVICE_NOT_AVAILABLE => Self::Unavailable,
            response::SYSTEM_BUSY => Self::Busy,
            response::NO_PERMISSION => Self::Forbidden,
            response::FLOW_CONTROL => Self::Quota,
            response::TOPIC_NOT_EXIST => Self::NoTopic,
            response::SUBSCRIPTION_GROUP_NOT_EXIST => Self::NoGroup,
            response::SUBSCRIPTION_PARSE_FAILED..=response::SUBSCRIPTION_NOT_LATEST => {
                Self::Subscription
            }
            response::MESSAGE_ILLEGAL => Self::IllegalMessage,
            _ => Self::Other,
        }
    }
}

impl Rejection {
    #[cold]
    pub(crate) fn new(code: i32, remark: impl Display) -> Self {
        Self { code, remark: remark.to_string(), cause: Cause::of(code) }
    }

    pub(crate) fn invalid(remark: impl Display) -> Self {
        Self::new(response::INVALID_PARAMETER, remark)
    }

    pub(crate) fn system(remark: impl Display) -> Self {
        Self::new(response::SYSTEM_ERROR, remark)
    }

    pub(crate) fn forbidden(remark: impl Display) -> Self {
        Self::new(response::NO_PERMISSION, remark)
    }

    pub(crate) fn read_only() -> Self {
        Self::forbidden("brokerPermission forbids sending to this broker")
    }

    pub(crate) fn no_topic(topic: &str) -> Self {
        let remark = format!(
            "the topic {} does not exist on this broker; create it, or set \
             autoCreateTopicEnable=true and send to it",
            Excerpt::of(topic)
        );
        Self::new(response::TOPIC_NOT_EXIST, remark)
    }

    pub(crate) fn no_group(group: &str) -> Self {
        let remark = format!(
            "the consumer group {} does not exist on this broker; create it, or set \
             autoCreateSubscriptionGroup=true and consume with it",
            Excerpt::of(group)
        );
        Self::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, remark)
    }

    pub(crate) fn no_queue(topic: &str, queue: i32, count: usize) -> Self {
        let topic = Excerpt::of(topic);
        Self::invalid(format!(
            "queueId {queue} is illegal: the topic {topic} has {count} queues on this broker"
        ))
    }

    /// RocketMQ's own answer when SQL92 is off, which clients report as it is.
    pub(crate) fn unknown_filter(expression_type: &str) -> Self {
        Self::system(format!(
            "The broker does not support consumer to filter message by {}; subscribe by tags, or \
             by SQL92 with enablePropertyFilter=true",
            expression_type.escape_debug().take(64).collect::<String>()
        ))
    }

    /// Appends the response to `request`.
    pub(crate) fn write(&self, out: &mut Vec<u8>, request: Head) {
        FrameWriter::begin(out, request.response(self.code), Some(&self.remark)).finish(&[]);
    }
}

impl From<FieldError> for Rejection {
    fn from(error: FieldError) -> Self {
        Self::system(error)
    }
}

impl From<ringmq_access::AuthError> for Rejection {
    fn from(denial: ringmq_access::AuthError) -> Self {
        Self { cause: Cause::Denied, ..Self::forbidden(denial) }
    }
}

impl From<NameError> for Rejection {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}

impl From<SendRefusal> for Rejection {
    fn from(refusal: SendRefusal) -> Self {
        Self::new(refusal.code(), refusal)
    }
}

impl From<&DamagedFrames> for Rejection {
    fn from(frames: &DamagedFrames) -> Self {
        Self::system(format!("{}; see `ringmq doctor`", frames.damage))
    }
}

impl From<AppendError> for Rejection {
    fn from(refusal: AppendError) -> Self {
        let code = match refusal {
            AppendError::TooLarge { .. } => response::MESSAGE_ILLEGAL,
            // Every client tries another broker on this code.
            AppendError::NoSpace(_) | AppendError::Failed(_) | AppendError::Fenced(_) => {
                response::SERVICE_NOT_AVAILABLE
            }
            AppendError::Damaged(_) => response::SYSTEM_ERROR,
        };
        let cause = match refusal {
            AppendError::NoSpace(_) => Cause::NoSpace,
            AppendError::Failed(_) => Cause::DiskFailed,
            _ => Cause::of(code),
        };
        Self { cause, ..Self::new(code, refusal) }
    }
}
