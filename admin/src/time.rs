//! Times as people write them, in the local zone unless they name another.

use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, Zoned};
use ringmq_protocol::Excerpt;

use crate::{Error, Result};

/// In Unix milliseconds. `earliest` is 0, and `latest` is `i64::MAX`.
pub fn parse(text: &str) -> Result<i64> {
    parse_at(text.trim(), &Zoned::now()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} is not a time; write -15m, 14:30, 2025-03-01, '2025-03-01 14:30', \
             2025-03-01T14:30:00Z, Unix milliseconds, earliest or latest",
            Excerpt::of(text)
        ))
    })
}

fn parse_at(text: &str, now: &Zoned) -> Option<i64> {
    let local = |at: DateTime| Some(at.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let at = match text.to_ascii_lowercase().as_str() {
        "earliest" => return Some(0),
        "latest" => return Some(i64::MAX),
        "now" => now.timestamp(),
        // A bare number could be of any unit.
        ago if ago.starts_with('-') && !ago.ends_with(|c: char| c.is_ascii_digit()) => {
            now.timestamp().checked_sub(ringmq_config::parse::duration(&ago[1..]).ok()?).ok()?
        }
        // Seconds, or a date without its dashes, would be in 1970.
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            return digits.parse().ok().filter(|_| digits.len() == 13);
        }
        _ => match (text.parse::<Timestamp>(), text.parse::<DateTime>(), text.parse::<Time>()) {
            (Ok(at), ..) => at,
            (_, Ok(at), _) => local(at)?,
            (.., Ok(time)) if text.contains(':') => local(now.date().to_datetime(time))?,
            // As mqadmin writes it.
            _ => local(DateTime::strptime("%Y-%m-%d#%H:%M:%S:%f", text).ok()?)?,
        },
    };
    Some(at.as_millisecond())
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// In a form that [`parse`] reads.
pub fn show(unix_millis: i64) -> String {
    let zone = jiff::tz::TimeZone::system();
    let show = |at: Timestamp| at.to_zoned(zone).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string();
    Timestamp::from_millisecond(unix_millis).map_or_else(|_| unix_millis.to_string(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms_are_read_and_ambiguous_ones_are_not() {
        let now: Zoned = "2025-03-01T12:00:00+08:00[+08:00]".parse().unwrap();
        let noon = now.timestamp().as_millisecond();
        for (text, before) in [
            ("now", 0),
            ("-15m", 900_000),
            ("11:30", 1_800_000),
            ("2025-03-01", 43_200_000),
            ("2025-03-01 11:59", 60_000),
            ("2025-03-01 11:59:59.250", 750),
            ("2025-03-01T03:00:00Z", 3_600_000),
            ("2025-03-01#11:59:59:250", 750),
            ("1740801599000", 1000),
        ] {
            assert_eq!(parse_at(text, &now), Some(noon - before), "{text}");
        }
        for text in ["", "-15", "15m", "-1", "1740801599", "20250301", "2025-02-30", "-9999999d"] {
            assert_eq!(parse_at(text, &now), None, "{text}");
        }
        assert_eq!(parse(&show(noon + 7)).unwrap(), noon + 7);
    }
}
