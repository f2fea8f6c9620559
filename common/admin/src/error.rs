//! Why something could not be done. Each message is one line, and names a remedy.

use ringmq_client::Error as ClientError;
use ringmq_records::Excerpt;
use ringmq_records::name::NameError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong in any cluster.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request cannot be met in the cluster's present state.
    #[error("{0}")]
    Conflict(String),
    /// The change was begun, and not finished.
    #[error("{0}")]
    Stopped(String),
    #[error("{}{}", .0, remedy(.0))]
    Client(ClientError),
}

impl Error {
    /// An unknown name, with the nearest `known` one as a hint, or else the text `otherwise`.
    pub(crate) fn unknown(
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = impl AsRef<str>>,
        otherwise: &str,
    ) -> Self {
        let hint = ringmq_config::nearest(name, known).map(|name| format!("did you mean {name}?"));
        let name = Excerpt::of(name);
        Self::NotFound(format!(
            "there is no {kind} {name}; {}",
            hint.as_deref().unwrap_or(otherwise)
        ))
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self::Client(error)
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

fn remedy(error: &ClientError) -> &'static str {
    match error {
        ClientError::NoNameServer(_) => {
            "; start one with `ringmq dev`, or name yours with -n or NAMESRV_ADDR"
        }
        ClientError::NoTopic(_) => {
            "; start a broker that has autoCreateTopicEnable=true, or create the topic"
        }
        ClientError::NoWritableQueue(_) => "; start its master, or give the topic write permission",
        ClientError::Refused { remark, .. } if remark.contains("is not signed") => {
            " (here: --credentials, or --access-key)"
        }
        ClientError::Connect { cause, .. } if cause.to_string().contains("TLS") => "",
        ClientError::Connect { .. } => {
            "; check that the broker is running, and that its brokerIP1 can be reached from here"
        }
        ClientError::Closed { .. } | ClientError::Timeout { .. } => "; check the broker's log",
        _ => "",
    }
}
