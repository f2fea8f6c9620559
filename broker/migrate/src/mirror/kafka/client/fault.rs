//! Why something could not be done, in words for the log.

use kafka_protocol::ResponseError;
use ringmq_records::batch::BatchError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A broker did not answer.
    #[error("{0}")]
    Unreachable(String),
    /// It answered with an error.
    #[error("{1}")]
    Answered(ResponseError, String),
    /// It lasts until an operator acts.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    pub fn is(&self, errors: &[ResponseError]) -> bool {
        matches!(self, Self::Answered(error, _) if errors.contains(error))
    }
}

impl From<BatchError> for Fault {
    fn from(error: BatchError) -> Self {
        Self::Refused(format!("{error}; delete the records up to there, or leave the topic out"))
    }
}

/// Turns an error code of `side` into a fault.
pub fn check(side: &str, code: i16, message: Option<&str>) -> Result<()> {
    use ResponseError::*;
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let printable = message.unwrap_or_default().chars().filter(|it| !it.is_control());
    let message = String::from_iter(printable.take(300));
    let detail = if message.is_empty() { message } else { format!(" ({message})") };
    let remedy = match error {
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            "; give the mirror's user that right there"
        }
        MessageTooLarge | RecordListTooLarge => "; raise the topic's max.message.bytes there",
        SaslAuthenticationFailed => "; check the user and the secret in its credentials file",
        IllegalSaslState => "; give no credentials for a port without SASL",
        _ => "",
    };
    Err(Fault::Answered(error, format!("{side} answers {error}{detail}{remedy}")))
}
