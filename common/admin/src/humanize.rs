//! Numbers and lists as people read them.

/// A number with its noun: `1 message` or `12,345 messages`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn size(bytes: u64) -> String {
    let units = [("TiB", 1_u64 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, scale)| bytes >= *scale) {
        Some((unit, scale)) => format!("{:.1} {unit}", bytes as f64 / scale as f64),
        None => format!("{bytes} B"),
    }
}

/// An amount of a quota, with its unit.
pub fn amount(measure: ringmq_cluster::quota::Measure, number: u64) -> String {
    let text = if measure.is_bytes() { size(number) } else { grouped(number) };
    if measure.is_rate() { text + "/s" } else { text }
}

/// A duration in its two largest units, such as `3h 5m`.
pub fn span(millis: u64) -> String {
    match millis / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A duration with nothing rounded off, such as `7d` or `1h 30m`.
pub fn exact_span(mut millis: u64) -> String {
    let mut parts = Vec::new();
    for (unit, scale) in
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]
    {
        parts.extend((millis >= scale).then(|| format!("{}{unit}", millis / scale)));
        millis %= scale;
    }
    if parts.is_empty() { "0s".into() } else { parts.join(" ") }
}

/// A name as a word of a shell command, so that a remedy can be pasted.
pub fn quoted(name: &str) -> String {
    shlex::try_quote(name).map_or_else(|_| format!("{name:?}"), Into::into)
}

/// The first few names, and how many more there are.
pub fn some(names: impl IntoIterator<Item = impl ToString>) -> String {
    const NAMED: usize = 5;
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(NAMED).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!(
            [0, 1, 1_234_567].map(|n| count(n, "key")),
            ["0 keys", "1 key", "1,234,567 keys"]
        );
        assert_eq!([999, 61_000, 90_000_000].map(span), ["0s", "1m 1s", "1d 1h"]);
        assert_eq!([0, 1500, 604_800_000].map(exact_span), ["0s", "1s 500ms", "7d"]);
        assert_eq!(some(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }
}
