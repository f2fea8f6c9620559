//! What can go wrong in a call. Every message is one line, with a peer's text escaped.

use std::io;
use std::time::Duration;

use ringmq_records::name::NameError;
use ringmq_records::{Excerpt, RecordError};
use ringmq_remoting::body::BodyError;
use ringmq_remoting::{Command, DecodeError, FieldError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {}: {cause}", .address.escape_debug())]
    Connect { address: String, cause: io::Error },
    /// A request that was in flight may have been carried out.
    #[error("lost the connection to {address}: {cause}")]
    Closed { address: String, cause: String },
    /// The request may have been carried out.
    #[error("{address} did not answer within {after:?}")]
    Timeout { address: String, after: Duration },
    #[error("{address} refused with code {code}: {}", one_line(.remark))]
    Refused { address: String, code: i32, remark: String },
    #[error("the answer makes no sense: {0}")]
    BadAnswer(String),
    #[error("no name server answers: {0}")]
    NoNameServer(String),
    #[error("the address server {url} gave no list of name servers: {cause}")]
    Discovery { url: String, cause: String },
    #[error("{0} is not a name server address; write host:port, with `;` between several")]
    BadAddress(Excerpt),
    #[error("no broker has the topic {0}")]
    NoTopic(String),
    #[error("no master broker takes messages for the topic {0}")]
    NoWritableQueue(String),
    #[error("the name server lists no usable address for the broker {0}")]
    NoBroker(Excerpt),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("cannot send this: {0}")]
    Unsendable(String),
    #[error("cannot decompress the body: {0}")]
    Decompress(String),
}

impl Error {
    /// The response code, if the peer refused.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the peer does not know the request.
    pub fn is_unsupported(&self) -> bool {
        self.code() == Some(ringmq_remoting::code::response::REQUEST_CODE_NOT_SUPPORTED)
    }

    /// Whether the peer could not be reached or did not answer.
    pub fn is_network(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Closed { .. } | Self::Timeout { .. })
    }

    pub(crate) fn refused(address: &str, response: Command) -> Self {
        let remark = response.remark.unwrap_or_else(|| "no reason given".into());
        Self::Refused { address: address.into(), code: response.head.code, remark }
    }
}

fn one_line(text: &str) -> String {
    text.chars().take(1024).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

macro_rules! bad_answers {
    ($($type:ty),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self::BadAnswer(error.to_string())
            }
        }
    )*};
}

bad_answers!(BodyError, DecodeError, FieldError, RecordError);
