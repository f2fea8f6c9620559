//! Parsing and printing of single values. An error says what was expected.

use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::report::excerpt;

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const TIB: u64 = 1 << 40;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

const SIZE_UNITS: [(&str, u64); 4] = [("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)];
const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    one_of(text, &[("true", true), ("false", false)])
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|c| c.0.eq_ignore_ascii_case(text));
    found.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        format!("expected {}", names.join(" or "))
    })
}

/// An enum that is read and shown by these words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$own:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
        pub enum $name {
            $($(#[$own])* #[display($word)] $variant,)*
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> $crate::value::Parsed<Self> {
                $crate::value::one_of(text, &[$(($word, Self::$variant),)*])
            }
        }
    };
}
pub(crate) use words;

pub(crate) fn number<T>(text: &str, range: RangeInclusive<T>) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    let parsed = text.parse().ok().filter(|n| range.contains(n));
    parsed.ok_or_else(|| {
        let (min, max) = range.into_inner();
        format!("expected a whole number from {min} to {max}")
    })
}

pub(crate) fn percent(text: &str) -> Parsed<u32> {
    number(text.strip_suffix('%').unwrap_or(text).trim_end(), 0..=100)
}

fn split_unit(text: &str) -> Option<(u64, String)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (count, unit) = text.split_at(digits);
    Some((count.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Bytes. `K`, `KB` and `KiB` all mean 1024, as they do to the JVM.
pub(crate) fn size<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Parsed<T> {
    let parse = || {
        let (count, unit) = split_unit(text)?;
        let scale = match unit.as_str() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => KIB,
            "m" | "mb" | "mib" => MIB,
            "g" | "gb" | "gib" => GIB,
            "t" | "tb" | "tib" => TIB,
            _ => return None,
        };
        let bytes = count.checked_mul(scale).filter(|n| range.contains(n))?;
        T::try_from(bytes).ok()
    };
    parse().ok_or_else(|| {
        let (min, max) = (show_size(*range.start()), show_size(*range.end()));
        format!(
            "expected a size from {min} to {max}, as a whole number of bytes, KiB, MiB, GiB or TiB"
        )
    })
}

pub(crate) fn show_size(bytes: u64) -> String {
    let fits = |unit: &&(&str, u64)| bytes != 0 && bytes.is_multiple_of(unit.1);
    match SIZE_UNITS.iter().find(fits) {
        Some((name, scale)) => format!("{}{name}", bytes / scale),
        None => bytes.to_string(),
    }
}

/// A time span, such as `90s` or `1h30m`; a bare number counts in `unit`.
pub(crate) fn duration(text: &str, unit: Duration, min: Duration) -> Parsed<Duration> {
    // The longest that RocketMQ can express; adding it to a clock cannot overflow.
    const MAX_MILLIS: u64 = i32::MAX as u64 * 3_600_000;
    let parse = || {
        let (mut rest, mut millis) = (text, 0_u64);
        loop {
            let after_count = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let next = after_count.trim_start_matches(|c: char| !c.is_ascii_digit());
            let (count, suffix) = split_unit(&rest[..rest.len() - next.len()])?;
            let scale = match suffix.as_str() {
                "" if rest == text && next.is_empty() => unit.as_millis() as u64,
                _ => TIME_UNITS.iter().find(|unit| unit.0 == suffix)?.1,
            };
            millis = millis.checked_add(count.checked_mul(scale)?).filter(|&n| n <= MAX_MILLIS)?;
            if next.is_empty() {
                return Some(Duration::from_millis(millis));
            }
            rest = next;
        }
    };
    let unit_name = match unit {
        HOUR => "hours",
        SECOND => "seconds",
        _ => "milliseconds",
    };
    match parse() {
        Some(span) if span >= min => Ok(span),
        Some(_) => Err(format!("expected at least {}ms", min.as_millis())),
        None => Err(format!(
            "expected a whole number of {unit_name}, or one with a unit such as 500ms, 90s, 30m, 12h or 7d"
        )),
    }
}

/// A bare number where that is exact, so that RocketMQ reads it too.
pub(crate) fn show_duration(span: Duration, unit: Duration) -> String {
    let millis = span.as_millis() as u64;
    let (suffix, scale) = std::iter::once(("", unit.as_millis() as u64))
        .chain(TIME_UNITS)
        .find(|unit| millis.is_multiple_of(unit.1))
        .unwrap_or(("ms", 1));
    format!("{}{suffix}", millis / scale)
}

/// In the largest unit that is exact.
pub(crate) fn show_with_unit(span: Duration) -> String {
    let millis = span.as_millis() as u64;
    let fits = |unit: &(&str, u64)| millis != 0 && millis.is_multiple_of(unit.1);
    let (suffix, scale) = TIME_UNITS.into_iter().find(fits).unwrap_or(("s", 1000));
    format!("{}{suffix}", millis / scale)
}

pub(crate) fn topic(text: &str) -> Parsed<String> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"%|_-".contains(&b);
    if text.len() > 127 || !text.bytes().all(allowed) {
        return Err("expected a topic name of up to 127 letters, digits, %, |, _ and -".into());
    }
    Ok(text.to_owned())
}

/// A name that travels in routes, topic names and space-separated handles.
pub(crate) fn name(text: &str) -> Parsed<String> {
    let odd = |c: char| c.is_whitespace() || c.is_control() || "\"'\\${}".contains(c);
    if text.len() > 127 || text.contains(odd) {
        return Err(
            "expected a name of up to 127 bytes, without spaces, quotes or variables".into()
        );
    }
    Ok(text.to_owned())
}

pub(crate) fn path(text: &str) -> Parsed<PathBuf> {
    if text.starts_with(['~', '$']) || text.contains("${") {
        return Err("~ and variables are not expanded; write the full path".into());
    }
    if matches!(text.as_bytes(), [drive, b':', ..] if drive.is_ascii_alphabetic()) {
        return Err("this is a Windows path; write one such as /var/lib/ringmq".into());
    }
    if text.contains(char::is_control) {
        return Err("expected a path without control characters".into());
    }
    Ok(text.into())
}

pub(crate) fn optional_path(text: &str) -> Parsed<Option<PathBuf>> {
    path(text).map(Some)
}

pub(crate) fn show_path(path: &Option<PathBuf>) -> String {
    show_optional(path.as_deref().map(std::path::Path::display))
}

/// The non-empty items of a list, of which there must be at least one.
pub(crate) fn list<T>(
    text: &str,
    separators: &[char],
    item: impl Fn(&str) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let items = text.split(separators).map(str::trim);
    let items: Vec<T> = items.filter(|text| !text.is_empty()).map(item).collect::<Parsed<_>>()?;
    if items.is_empty() {
        return Err("expected at least one item".into());
    }
    Ok(items)
}

pub(crate) fn show_list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// Reads what [`show_optional`] prints.
pub(crate) fn optional<T, E>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, E> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

pub(crate) fn show_optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn unbracket(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.strip_suffix(']')
}

pub(crate) fn ip_address(text: &str) -> Parsed<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok([127, 0, 0, 1].into());
    }
    let address = unbracket(text).unwrap_or(text).parse();
    address.map_err(|_| "expected an IP address such as 0.0.0.0 or 127.0.0.1".into())
}

fn is_host_name(text: &str) -> bool {
    let label = |label: &str| {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
        (1..=63).contains(&label.len()) && label.bytes().all(plain)
    };
    // All digits and dots is a mistyped address, not a name.
    let numeric = text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    let labels = text.strip_suffix('.').unwrap_or(text);
    text.len() <= 253 && !numeric && labels.split('.').all(label)
}

/// An address (IPv6 loses its brackets) or a host name, which others will connect to.
pub(crate) fn advertised_host(text: &str) -> Parsed<String> {
    match unbracket(text).unwrap_or(text).parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() => {
            Err("clients cannot connect to this address; name one that they reach, \
             and use bindAddress to choose where to listen"
                .into())
        }
        Ok(address) => Ok(address.to_string()),
        Err(_) if is_host_name(text) => Ok(text.to_owned()),
        Err(_) => Err("expected an IP address or a host name, without a port".into()),
    }
}

fn is_endpoint(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else {
        return false;
    };
    let host_is_valid = match unbracket(host) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.parse::<std::net::Ipv4Addr>().is_ok() || is_host_name(host),
    };
    host_is_valid && port.parse::<u16>().is_ok_and(|port| port != 0)
}

/// One `host:port`.
pub fn endpoint(text: &str) -> Parsed<String> {
    match is_endpoint(text) {
        true => Ok(text.to_owned()),
        false => Err("expected one host:port, such as 10.0.0.1:10911".into()),
    }
}

/// `host:port` items, without repeats.
pub fn endpoints(text: &str) -> Parsed<Vec<String>> {
    const MAX: usize = 64;
    let mut all = list(text, &[';', ','], |item| match is_endpoint(item) {
        true => Ok(item.to_owned()),
        false => Err(format!(
            "\"{}\" is not host:port; expected a list such as 10.0.0.1:9876;10.0.0.2:9876",
            excerpt(item)
        )),
    })?;
    let mut seen = std::collections::HashSet::new();
    all.retain(|item| seen.insert(item.clone()));
    if all.len() > MAX {
        return Err(format!("expected at most {MAX} addresses"));
    }
    Ok(all)
}

pub(crate) fn http_url(text: &str) -> Parsed<String> {
    let valid = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))
        .map(|(_, rest)| rest)
        .filter(|rest| {
            let authority = rest.split('/').next().unwrap_or(rest);
            let reachable = is_endpoint(authority) || is_endpoint(&format!("{authority}:80"));
            reachable && rest.bytes().all(|b| b.is_ascii_graphic())
        });
    valid
        .map(|rest| format!("http://{rest}"))
        .ok_or_else(|| "expected a URL such as http://10.0.0.1:8080/rocketmq/nsaddr".into())
}

/// CPU numbers as the kernel lists them (`0-3,8`), in order and with repeats.
pub fn cpus(text: &str) -> Parsed<Vec<usize>> {
    const MAX: usize = 1024;
    let expected = || format!("expected up to {MAX} CPU numbers below {MAX}, such as 0-3,8");
    let ranges = list(text, &[','], |item| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let first = number(first.trim(), 0..=MAX - 1).map_err(|_| expected())?;
        let last = number(last.trim(), first..=MAX - 1).map_err(|_| expected())?;
        Ok(first..=last)
    })?;
    let cpus: Vec<_> = ranges.into_iter().flatten().take(MAX + 1).collect();
    if cpus.len() > MAX {
        return Err(expected());
    }
    Ok(cpus)
}
