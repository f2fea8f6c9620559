//! The archive: where a broker keeps what outlives its segments.

use std::str::FromStr;
use std::time::Duration;

use super::{BrokerConfig as Config, Draft};
use crate::load::Applied;
use crate::report::Report;
use crate::table::{Key, field};
use crate::value::{self, HOUR, MIB, MILLISECOND, Parsed, SECOND, TIB};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    /// Without it, each replica keeps the archive in a folder of its store.
    pub url: Option<ArchiveUrl>,
    pub endpoint: Option<String>,
    pub local_time: Duration,
    pub interval: Duration,
    pub cache_bytes: u64,
    pub take_over: Option<String>,
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            url: None,
            endpoint: None,
            local_time: HOUR,
            interval: 300 * SECOND,
            cache_bytes: 256 * MIB,
            take_over: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveUrl {
    pub bucket: String,
    /// With no slash at either end. It may be empty.
    pub prefix: String,
}

impl std::fmt::Display for ArchiveUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.prefix.is_empty() { "" } else { "/" };
        write!(f, "s3://{}{slash}{}", self.bucket, self.prefix)
    }
}

impl FromStr for ArchiveUrl {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let is_s3 = |scheme: &str| ["s3", "s3a"].iter().any(|it| scheme.eq_ignore_ascii_case(it));
        let (_, path) = text.split_once("://").filter(|(scheme, _)| is_s3(scheme)).ok_or(
            "expected s3://BUCKET/PREFIX; another server than Amazon's goes in archiveEndpoint",
        )?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./=".contains(&byte);
        let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
        let is_legal = path.len() <= 512
            && path.bytes().all(is_plain)
            && parts.iter().all(|part| !matches!(*part, "." | ".."));
        let (bucket, prefix) = parts.split_first().filter(|_| is_legal).ok_or(
            "expected s3://BUCKET/PREFIX in letters, digits and - _ . / =; keys go in \
             AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )?;
        Ok(Self { bucket: (*bucket).into(), prefix: prefix.join("/") })
    }
}

pub fn archive_endpoint(text: &str) -> Parsed<String> {
    let host = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    match host.filter(|host| !host.is_empty() && !host.contains(['@', '?', '#', ' '])) {
        Some(_) => Ok(text.trim_end_matches('/').into()),
        None => Err("expected https://HOST or http://HOST:PORT, with no keys in it".into()),
    }
}

fn take_over(text: &str) -> Parsed<String> {
    match text.strip_prefix("epoch-").is_some_and(|number| number.parse::<u32>().is_ok()) {
        true => Ok(text.into()),
        false => Err("expected the value that `ringmq doctor` gives, such as epoch-7".into()),
    }
}

pub(super) const KEYS: &[Key<Config, Draft>] = &[
    field!("archiveUrl", archive.url: |v| value::optional(v, str::parse),
        |url: &Option<ArchiveUrl>| value::show_optional(url.as_ref()),
        "`s3://BUCKET/PREFIX`, the same for every replica. All topics are then uploaded, and only \
         recent segments stay on the disk. The keys and the region come from the `AWS_` variables.")
    .own()
    .default_note("the folder `archive` in `storePathRootDir`, for the topics that need it"),
    field!("archiveEndpoint", archive.endpoint: |v| value::optional(v, archive_endpoint),
        |it: &Option<String>| value::show_optional(it.as_ref()),
        "The URL of an S3 server other than Amazon's.")
    .own()
    .default_note("`AWS_ENDPOINT_URL_S3`, or `AWS_ENDPOINT_URL`"),
    field!("archiveLocalTime", archive.local_time: duration(HOUR, Duration::ZERO),
        "With `archiveUrl`, the hours for which an uploaded segment stays on the disk. It goes \
         sooner if the disk is short of space.")
    .own(),
    field!("archiveInterval", archive.interval: duration(MILLISECOND, MILLISECOND),
        "Milliseconds that a message waits at most to be uploaded, or copied for compaction. A \
         busy log does that sooner, for each 64 MiB.")
    .own(),
    field!("archiveCacheBytes", archive.cache_bytes: size(16 * MIB..=TIB),
        "The memory for archived messages that are being read, over all logs. Each log has 8MiB \
         at least.")
    .own(),
    field!("archiveTakeOver", archive.take_over: |v| value::optional(v, take_over),
        |it: &Option<String>| value::show_optional(it.as_ref()),
        "Lets this broker write to a bucket that another copy of its store may be using. `ringmq \
         doctor` gives the value when it is needed, and that works once.")
    .own(),
];

pub(super) fn check(config: &Config, applied: &Applied, report: &mut Report) {
    let (archive, default) = (&config.archive, Archive::default());
    let set = [
        ("archiveEndpoint", archive.endpoint.is_some()),
        ("archiveLocalTime", archive.local_time != default.local_time),
        ("archiveTakeOver", archive.take_over.is_some()),
    ];
    for (key, _) in set.into_iter().filter(|&(_, is_set)| is_set && archive.url.is_none()) {
        report.warn(applied.line(key), format!("{key} has no effect without archiveUrl"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_as_people_write_it() {
        for text in ["s3://logs/a/b", "S3://logs/a/b/", "s3a://logs//a/b"] {
            assert_eq!(text.parse::<ArchiveUrl>().unwrap().to_string(), "s3://logs/a/b");
        }
        assert_eq!("s3://logs/".parse::<ArchiveUrl>().unwrap().prefix, "");
        for text in ["logs/a", "https://logs.example/a", "s3://", "s3://logs/../a", "s3://k:s@logs"]
        {
            assert!(text.parse::<ArchiveUrl>().is_err(), "{text}");
        }
    }
}
