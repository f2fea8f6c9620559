//! What a failed request tells an operator.
//!
//! A server's answer can repeat the request's keys and signature, so only its status and its error code
//! are ever shown.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

const CHECK_KEYS: &str = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, and that they may get, put, list and delete there";
const CHECK_SERVER: &str = "check that the server is up, and archiveEndpoint";

pub(crate) fn timed_out(timeout: Duration) -> io::Error {
    let why = format!("there was no answer within {} s; {CHECK_SERVER}", timeout.as_secs());
    io::Error::new(ErrorKind::TimedOut, why)
}

pub(crate) fn explain(error: &object_store::Error) -> io::Error {
    let causes = std::iter::successors(Some(error as &dyn Error), |&it| it.source());
    let of_system = causes.filter_map(|it| it.downcast_ref::<io::Error>()).last();
    of_text(&error.to_string(), of_system, matches!(error, object_store::Error::NotFound { .. }))
}

fn of_text(text: &str, of_system: Option<&io::Error>, is_not_found: bool) -> io::Error {
    let after = |start: &str| text.split_once(start).map(|(_, rest)| rest);
    let code = after("<Code>").and_then(|rest| rest.split_once('<')).map(|(code, _)| code);
    let code =
        code.filter(|it| it.len() <= 64 && it.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let status = after("status code: ").and_then(|rest| rest.get(..3)?.parse::<u16>().ok());
    let remedy = match (status, code.unwrap_or_default()) {
        (_, "NoSuchBucket") => "create the bucket, or correct archiveUrl",
        _ if is_not_found => return ErrorKind::NotFound.into(),
        (Some(416), _) => return ErrorKind::UnexpectedEof.into(),
        (_, "RequestTimeTooSkewed") => "set this machine's clock",
        (_, code) if code.contains("Quota") || code.contains("Full") => {
            "give the bucket more space"
        }
        (Some(507), _) => "give the bucket more space",
        (Some(301 | 400 | 401 | 403), _) => CHECK_KEYS,
        (Some(429 | 503), _) => "the server is overloaded, and is tried again",
        (Some(_), _) => "see the server's log",
        // With no keys, the client asks the cloud's metadata service for some.
        (None, _) if text.contains("/latest/") => {
            "no keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        }
        (None, _) if of_system.is_some_and(|it| it.to_string().contains("certificate")) => {
            "check archiveEndpoint, or give the server's authority in SSL_CERT_FILE"
        }
        (None, _) if text.contains("redirect") => CHECK_KEYS,
        (None, _) => CHECK_SERVER,
    };
    io::Error::other(match (status, code, of_system) {
        (Some(status), Some(code), _) => format!("the server answered {status} {code}; {remedy}"),
        (Some(status), None, _) => format!("the server answered {status}; {remedy}"),
        (None, Some(code), _) => format!("the server answered {code}; {remedy}"),
        (None, None, Some(cause)) => format!("{cause}; {remedy}"),
        (None, None, None) => format!("the request failed; {remedy}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_shows_its_code_and_nothing_else() {
        let answer = "Server returned non-2xx status code: 403 Forbidden: <Error><Code>SignatureDoesNotMatch</Code>\
                      <AWSAccessKeyId>AKIAEXAMPLE</AWSAccessKeyId><CanonicalRequest>x-amz-security-token:hunter2";
        let shown = of_text(answer, None, false).to_string();
        assert_eq!(shown, format!("the server answered 403 SignatureDoesNotMatch; {CHECK_KEYS}"));
    }

    #[test]
    fn a_missing_bucket_is_no_missing_object() {
        let kind = |code| {
            of_text(&format!("status code: 404 Not Found: <Code>{code}</Code>"), None, true).kind()
        };
        assert_eq!(
            (kind("NoSuchKey"), kind("NoSuchBucket")),
            (ErrorKind::NotFound, ErrorKind::Other)
        );
    }
}
