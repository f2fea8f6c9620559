//! Times as people write them, in the local zone unless they name another.

use std::ops::RangeInclusive;

use jiff::civil::DateTime;
use jiff::fmt::temporal::{DateTimeParser, Pieces, PiecesOffset};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use ringmq_records::Excerpt;

use crate::{Error, Result};

/// The zone of the times that name none.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

/// The first and the last millisecond of what a text names, such as a day or a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Period {
    first: i64,
    last: i64,
    is_day: bool,
}

impl Period {
    fn lasting(first: i64, millis: i64) -> Self {
        Self { first, last: first + (millis - 1), is_day: false }
    }
}

impl Zone {
    /// The zone with a name such as `Asia/Shanghai`, or an offset. Without either, this machine's.
    pub fn new(name: Option<&str>) -> Result<Self> {
        let Some(name) = name.map(str::trim) else {
            return Ok(Self(TimeZone::system()));
        };
        DateTimeParser::new().parse_time_zone(name).map(Self).map_err(|_| {
            let name = Excerpt::of(name);
            Error::Invalid(format!("{name} is not a time zone; write Asia/Shanghai, UTC or +08:00"))
        })
    }

    /// Reads a time as Unix milliseconds. `earliest` is 0, and `latest` is `i64::MAX`.
    pub fn parse(&self, text: &str) -> Result<i64> {
        Ok(period(text, &self.now())?.first)
    }

    /// A range that ends with a date includes that day, and one from a minute or a second to the
    /// same includes all of it.
    pub fn range(&self, from: Option<&str>, to: Option<&str>) -> Result<RangeInclusive<i64>> {
        range(from, to, &self.now())
    }

    /// Formats a time with its offset, for a reader who may be in another zone.
    pub fn show(&self, unix_millis: i64) -> String {
        format(unix_millis, self.0.clone(), "%Y-%m-%d %H:%M:%S%.3f %:z")
    }

    fn now(&self) -> Zoned {
        Timestamp::now().to_zoned(self.0.clone())
    }
}

fn range(from: Option<&str>, to: Option<&str>, now: &Zoned) -> Result<RangeInclusive<i64>> {
    let from = period(from.unwrap_or("earliest"), now)?;
    let to = period(to.unwrap_or("latest"), now)?;
    Ok(from.first..=if to.is_day || to == from { to.last } else { to.first })
}

fn period(text: &str, now: &Zoned) -> Result<Period> {
    parse_at(text.trim(), now).map_err(|why| {
        let why = why.unwrap_or_else(|| {
            "write -15m, 14:30, 2025-03-01, '2025-03-01 14:30', '2025-03-01 14:30 +08:00', \
             Unix milliseconds, earliest or latest"
                .into()
        });
        Error::Invalid(format!("{} is not a time; {why}", Excerpt::of(text)))
    })
}

/// A failure has a reason if the form was right.
fn parse_at(text: &str, now: &Zoned) -> Result<Period, Option<String>> {
    let at = match text.to_ascii_lowercase().as_str() {
        "earliest" => Some(0),
        "latest" => Some(i64::MAX),
        "now" => Some(now.timestamp().as_millisecond()),
        // A bare number could be of any unit.
        ago if ago.starts_with('-') && !ago.ends_with(|c: char| c.is_ascii_digit()) => {
            let span = ringmq_config::parse::duration(&ago[1..]).map_err(|_| None)?;
            now.timestamp().checked_sub(span).ok().map(Timestamp::as_millisecond)
        }
        // Seconds, or a date without its dashes, would be in 1970.
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            digits.parse().ok().filter(|_| digits.len() == 13)
        }
        _ => return parse_calendar(text, now),
    };
    at.map(|at| Period::lasting(at, 1)).ok_or(None)
}

fn parse_calendar(text: &str, now: &Zoned) -> Result<Period, Option<String>> {
    // As mqadmin writes it.
    if let Ok(at) = DateTime::strptime("%Y-%m-%d#%H:%M:%S:%f", text) {
        let at = now.time_zone().to_timestamp(at).map_err(|_| None)?;
        return Ok(Period::lasting(at.as_millisecond(), 1));
    }
    let parts = Parts::of(text);
    let iso = parts.as_ref().map_or_else(|| text.into(), Parts::to_iso);
    let pieces = Pieces::parse(&iso).map_err(|_| None)?;
    let named = pieces.to_time_zone().map_err(|_| {
        Some("its zone is unknown: write one such as Asia/Shanghai, or an offset".into())
    })?;
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => named.clone().unwrap_or_else(|| now.time_zone().clone()),
    };
    let is_today = parts.as_ref().is_some_and(|parts| parts.date.is_none());
    let date = if is_today { now.with_time_zone(zone.clone()).date() } else { pieces.date() };
    let at = zone.to_timestamp(date.to_datetime(pieces.time().unwrap_or_default()));
    let at = at.map_err(|_| None)?;
    if let (Some(PiecesOffset::Numeric(written)), Some(named)) = (pieces.offset(), &named)
        && named.to_offset(at) != written.offset()
    {
        return Err(Some(format!(
            "its zone is at {} then, so leave out the offset or the zone",
            named.to_offset(at)
        )));
    }
    let first = at.as_millisecond();
    Ok(match parts.map(|parts| parts.clock.split_terminator([':', '.', ',']).count()) {
        Some(0) => {
            let next = date.tomorrow().and_then(|next| zone.to_timestamp(next.into()));
            Period { first, last: next.map_err(|_| None)?.as_millisecond() - 1, is_day: true }
        }
        Some(2) => Period::lasting(first, 60_000),
        Some(3) => Period::lasting(first, 1000),
        _ => Period::lasting(first, 1),
    })
}

/// A date, a time of day or both, and any zone, as people write them.
struct Parts<'a> {
    date: Option<[&'a str; 3]>,
    clock: &'a str,
    zone: &'a str,
}

/// The longest start of `text` that has only digits and these signs, and the rest.
fn split_digits<'a>(text: &'a str, signs: &str) -> (&'a str, &'a str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && !signs.contains(c));
    text.split_at(end.unwrap_or(text.len()))
}

/// Gives an hour of one digit its zero.
fn pad_hour(text: &str) -> String {
    if split_digits(text, "").0.len() == 1 { format!("0{text}") } else { text.into() }
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let (date, rest) = split_digits(text, "-/.");
        let (date, rest) = match date.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
            // With the year last, the order of the other two depends on the country.
            [year, month, day] if year.len() == 4 && !rest.starts_with(':') => {
                (Some([year, month, day]), rest.strip_prefix(['T', 't']).unwrap_or(rest))
            }
            [_] if rest.starts_with(':') => (None, text),
            _ => return None,
        };
        let (clock, zone) = split_digits(rest.trim_start(), ":.,");
        Some(Self { date, clock, zone: zone.trim_start() })
    }

    /// The time in the form of RFC 9557, with an arbitrary date if it has none.
    fn to_iso(&self) -> String {
        let [year, month, day] = self.date.unwrap_or(["2000", "1", "1"]);
        let clock = if self.clock.is_empty() { "00".into() } else { pad_hour(self.clock) };
        let upper = self.zone.to_ascii_uppercase();
        let offset = upper.strip_prefix("UTC").or(upper.strip_prefix("GMT"));
        let zone = match offset.unwrap_or(self.zone) {
            "" if offset.is_some() => "Z".into(),
            zone if zone.starts_with(['+', '-']) => {
                format!("{}{}", &zone[..1], pad_hour(&zone[1..]).replace(" [", "["))
            }
            name if name.contains('/') && !name.contains('[') => format!("[{name}]"),
            zone => zone.into(),
        };
        format!("{year}-{month:0>2}-{day:0>2}T{clock}{zone}")
    }
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Formats a time in the local zone, in a form that [`Zone::parse`] reads.
pub fn show(unix_millis: i64) -> String {
    format(unix_millis, TimeZone::system(), "%Y-%m-%d %H:%M:%S%.3f")
}

fn format(unix_millis: i64, zone: TimeZone, pattern: &str) -> String {
    let show = |at: Timestamp| at.to_zoned(zone).strftime(pattern).to_string();
    Timestamp::from_millisecond(unix_millis).map_or_else(|_| unix_millis.to_string(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    fn noon() -> Zoned {
        "2025-03-01T12:00:00+08:00[+08:00]".parse().unwrap()
    }

    #[test]
    fn the_usual_forms_are_read_and_ambiguous_ones_are_not() {
        let (now, noon) = (noon(), noon().timestamp().as_millisecond());
        for (text, before) in [
            ("now", 0),
            ("-15m", 900_000),
            ("-1h30m", 5_400_000),
            ("-1d 2H", 26 * HOUR),
            ("11:30", 1_800_000),
            ("7:00", 5 * HOUR),
            ("3:00Z", HOUR),
            // It is still the day before there.
            ("19:00 -08:00", HOUR),
            ("2025-03-01", 12 * HOUR),
            ("2025/03/01", 12 * HOUR),
            ("2025/3/1 7:00", 5 * HOUR),
            ("2025-03-01 11:59", 60_000),
            ("2025-03-01 11:59:59.250", 750),
            ("2025-03-01T03:00:00Z", HOUR),
            ("20250301T030000Z", HOUR),
            ("2025-03-01 03:00 utc", HOUR),
            ("2025-03-01 07:00 +08:00", 5 * HOUR),
            ("2025-03-01 07:00:00 +0900", 6 * HOUR),
            ("2025-03-01 7:00 GMT+9", 6 * HOUR),
            ("2025-03-01T12:00:00[Asia/Tokyo]", HOUR),
            ("2025-03-01T12:00:00+09:00[Asia/Tokyo]", HOUR),
            ("2025-03-01T03:00:00Z[Asia/Tokyo]", HOUR),
            ("2025-03-01 12:00 Asia/Tokyo", HOUR),
            ("2025-03-01[Asia/Tokyo]", 13 * HOUR),
            ("2025-03-01#11:59:59:250", 750),
            ("1740801599000", 1000),
        ] {
            assert_eq!(period(text, &now).expect(text).first, noon - before, "{text}");
        }
        let wrong = "|-15|15m|-1|-1h30|-1 30m|1740801599|20250301|2025-02-30|-9999999d|1/2/2025|\
            25/3/1|7:00 pm|7:00 CST|24:30|2025-03-01 07:00 08:00";
        for text in wrong.split('|') {
            assert!(period(text, &now).is_err(), "{text}");
        }
        for (text, why) in [
            ("2025-03-01T12:00[Asia/Nowhere]", "zone is unknown"),
            ("2025-03-01T12:00+08:00[Asia/Tokyo]", "is at +09"),
        ] {
            assert!(period(text, &now).unwrap_err().to_string().contains(why), "{text}");
        }
        assert_eq!(Zone::new(None).unwrap().parse(&show(noon + 7)).unwrap(), noon + 7);
    }

    #[test]
    fn a_range_includes_its_last_day() {
        for (from, to, millis) in [
            ("2025-03-01", "2025-03-01", 24 * HOUR),
            ("2025-03-01 23:00", "2025/3/1", HOUR),
            // The clocks go forward.
            ("2025-03-30 Europe/Paris", "2025-03-30[Europe/Paris]", 23 * HOUR),
            ("7:00", "07:00", 60_000),
            ("7:00:05", "7:00:05", 1000),
            ("7:00", "8:00", HOUR + 1),
            ("2025-03-01", "2025-03-01T01", HOUR + 1),
        ] {
            let range = range(Some(from), Some(to), &noon()).unwrap();
            assert_eq!(range.end() + 1 - range.start(), millis, "{from} to {to}");
        }
    }

    #[test]
    fn a_shown_time_reads_back_in_any_zone_and_no_text_panics() {
        let zones = ["UTC", "Asia/Kathmandu", "America/St_Johns", "+08:00"];
        let zones = zones.map(|name| Zone::new(Some(name)).unwrap());
        let words = "2025 9999 0000 12 31 7 - / . : T Z + [ ] UTC Asia/Tokyo h m # é 时 ,";
        let words = Vec::from_iter(words.split(' ').chain([" ", "9999-12-31", "23:59"]));
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..20_000 {
            let [writer, reader] = [(); 2].map(|()| &zones[random.usize(..zones.len())]);
            let at = random.i64(1 << 40..1 << 42);
            assert_eq!(reader.parse(&writer.show(at)).unwrap(), at);
            let text: String =
                (0..random.usize(..9)).map(|_| words[random.usize(..words.len())]).collect();
            if let Ok(period) = period(&text, &noon()) {
                assert!(period.first <= period.last, "{text}");
            }
        }
    }
}
