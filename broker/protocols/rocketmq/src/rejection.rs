//! A request that is answered with an error.

use std::fmt::Display;
use std::io;

use ringmq_access::AuthError;
use ringmq_engine::{Cause, Error, ErrorKind};
use ringmq_records::name::NameError;
use ringmq_remoting::body::BodyError;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::send::SendRefusal;
use ringmq_remoting::{FieldError, FrameWriter, Head, Language, refuse_requests};
use ringmq_store::AppendError;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub code: i32,
    pub remark: String,
    pub cause: Cause,
}

/// Go clients up to 2.1.2 take any answer to a send-back for success, and commit past the
/// message. Left unanswered, they time out and keep it.
pub(crate) fn would_mistake_a_refusal(request: Head) -> bool {
    request.code == request::CONSUMER_SEND_MSG_BACK && request.language == Language::GO
}

/// Answers every request of a connection that is not admitted with `why`.
pub async fn refuse_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    why: String,
) -> io::Result<()> {
    refuse_requests(stream, why, would_mistake_a_refusal).await
}

fn cause_of(code: i32) -> Cause {
    match code {
        response::SERVICE_NOT_AVAILABLE => Cause::Unavailable,
        response::SYSTEM_BUSY => Cause::Busy,
        response::NO_PERMISSION => Cause::Forbidden,
        response::FLOW_CONTROL => Cause::Quota,
        response::TOPIC_NOT_EXIST => Cause::NoTopic,
        response::SUBSCRIPTION_GROUP_NOT_EXIST => Cause::NoGroup,
        response::SUBSCRIPTION_PARSE_FAILED..=response::SUBSCRIPTION_NOT_LATEST => {
            Cause::Subscription
        }
        response::MESSAGE_ILLEGAL => Cause::IllegalMessage,
        _ => Cause::Other,
    }
}

impl Rejection {
    #[cold]
    pub(crate) fn new(code: i32, remark: impl Display) -> Self {
        Self { code, remark: remark.to_string(), cause: cause_of(code) }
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

    /// Appends the response to `request`.
    pub(crate) fn write(&self, out: &mut Vec<u8>, request: Head) {
        FrameWriter::begin(out, request.response(self.code), Some(&self.remark)).finish(&[]);
    }
}

impl From<Error> for Rejection {
    #[cold]
    fn from(Error { kind, message }: Error) -> Self {
        use ErrorKind::*;
        let code = match kind {
            InvalidArgument | UnknownQueue => response::INVALID_PARAMETER,
            InvalidMessage => response::MESSAGE_ILLEGAL,
            InvalidFilter => response::SUBSCRIPTION_PARSE_FAILED,
            UnknownTopic => response::TOPIC_NOT_EXIST,
            UnknownGroup => response::SUBSCRIPTION_GROUP_NOT_EXIST,
            UnknownLease => response::NO_MESSAGE,
            NotRecallable => {
                return Self::new(response::ILLEGAL_OPERATION, format!("recall failed: {message}"));
            }
            Forbidden | Unauthorized => response::NO_PERMISSION,
            QuotaExceeded => response::FLOW_CONTROL,
            Busy => response::SYSTEM_BUSY,
            // Every client tries another broker on this code.
            Unavailable | Fenced | Superseded | NoSpace | DiskFailed => {
                response::SERVICE_NOT_AVAILABLE
            }
            UnknownTransaction | LimitReached | Damaged | Other => response::SYSTEM_ERROR,
            // Only batches meet these.
            OffsetOutOfRange | OutOfSequence | StaleProducerEpoch | UnknownProducer
            | TooFewReplicas => response::SYSTEM_ERROR,
        };
        let cause = match kind {
            NoSpace => Cause::NoSpace,
            DiskFailed => Cause::DiskFailed,
            Unauthorized => Cause::Denied,
            _ => cause_of(code),
        };
        Self { code, remark: message, cause }
    }
}

impl From<FieldError> for Rejection {
    fn from(error: FieldError) -> Self {
        Self::system(error)
    }
}

impl From<BodyError> for Rejection {
    fn from(error: BodyError) -> Self {
        Self::system(error)
    }
}

impl From<SendRefusal> for Rejection {
    fn from(refusal: SendRefusal) -> Self {
        Self::new(refusal.code(), refusal)
    }
}

impl From<AuthError> for Rejection {
    fn from(error: AuthError) -> Self {
        Error::from(error).into()
    }
}

impl From<NameError> for Rejection {
    fn from(error: NameError) -> Self {
        Error::from(error).into()
    }
}

impl From<AppendError> for Rejection {
    fn from(error: AppendError) -> Self {
        Error::from(error).into()
    }
}
