//! `ringmq dlq list`. Rows go to standard output, and remarks about them to standard error.

use std::io::{self, Write};

use anyhow::Result;
use ringmq_client::StoredMessage;
use ringmq_protocol::body::MessageQueue;
use serde_json::json;

use super::queues::{DeadLetters, id_of, totals};
use super::{count, parse_group};
use crate::print::{self, output_error};

/// Of keys or a body in a table. An id or a topic may be as long as it needs to be.
const CELL_CHARS: usize = 60;
const NAME_CHARS: usize = 255;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The consumer group. Without it, each group's counts are shown
    #[arg(value_parser = parse_group)]
    group: Option<String>,
    /// Show at most this many of the group's dead letters, those that are waiting first
    #[arg(long, value_name = "N", default_value_t = 100, requires = "group", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    limit: u64,
    /// Print a line of JSON for each, with the whole body and the properties
    #[arg(long)]
    json: bool,
}

pub async fn run(letters: &DeadLetters, args: Args) -> Result<()> {
    match &args.group {
        Some(group) => list_letters(letters, group, &args).await,
        None => list_groups(letters, args.json).await,
    }
}

async fn list_groups(letters: &DeadLetters, as_json: bool) -> Result<()> {
    let mut groups = Vec::new();
    for group in letters.groups().await? {
        match totals(&letters.backlogs(&group).await?) {
            (0, 0) => {}
            (waiting, resent) => groups.push((group, waiting, resent)),
        }
    }
    if groups.is_empty() {
        eprintln!("No group has dead letters.");
    }
    let mut rows = Vec::new();
    for (group, waiting, resent) in groups {
        match as_json {
            true => print_json(&json!({ "group": group, "waiting": waiting, "resent": resent }))?,
            false => rows.push([group, waiting.to_string(), resent.to_string()]),
        }
    }
    print_table(["GROUP", "WAITING", "RESENT"], &rows)
}

async fn list_letters(letters: &DeadLetters, group: &str, args: &Args) -> Result<()> {
    let backlogs = letters.backlogs_of_known(group).await?;
    let waiting = backlogs.iter().map(|backlog| (&backlog.queue, backlog.waiting.clone(), false));
    let resent = backlogs.iter().map(|backlog| (&backlog.queue, backlog.resent.clone(), true));
    let (mut rows, mut shown) = (Vec::new(), 0);
    for (queue, mut unread, is_resent) in waiting.chain(resent) {
        while shown < args.limit && !unread.is_empty() {
            let page = letters.read(queue, &mut unread).await?;
            for letter in page.iter().take((args.limit - shown) as usize) {
                shown += 1;
                match args.json {
                    true => print_json(&to_json(queue, letter, is_resent))?,
                    false => rows.push(to_row(letter, is_resent)),
                }
            }
        }
    }
    print_table(["ID", "STATE", "TOPIC", "TIME", "TRIES", "KEYS", "BODY"], &rows)?;
    let (waiting, resent) = totals(&backlogs);
    if shown == 0 {
        eprintln!("The group {group} has no dead letters.");
    } else if shown == args.limit && shown < waiting + resent {
        eprintln!("Showing {shown} of {}; raise --limit for more.", count(waiting + resent));
    }
    Ok(())
}

fn original_topic(letter: &StoredMessage) -> Option<&str> {
    letter.property("RETRY_TOPIC")
}

fn to_json(queue: &MessageQueue, letter: &StoredMessage, is_resent: bool) -> serde_json::Value {
    let mut line = print::to_json(queue, letter, &print::body_of(letter));
    line["id"] = id_of(letter).into();
    line["originalTopic"] = original_topic(letter).into();
    line["tries"] = letter.reconsume_times.into();
    line["resent"] = is_resent.into();
    line
}

fn to_row(letter: &StoredMessage, is_resent: bool) -> [String; 7] {
    [
        cell(id_of(letter).as_bytes(), NAME_CHARS),
        if is_resent { "resent" } else { "waiting" }.into(),
        cell(original_topic(letter).unwrap_or("-").as_bytes(), NAME_CHARS),
        utc(letter.store_timestamp),
        letter.reconsume_times.to_string(),
        cell(letter.property("KEYS").unwrap_or("-").as_bytes(), CELL_CHARS),
        cell(&print::body_of(letter), CELL_CHARS),
    ]
}

/// Escaped, and cut to `most` characters.
fn cell(text: &[u8], most: usize) -> String {
    let escaped = print::escape(&text[..text.len().min(4 * (most + 1))]);
    match escaped.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &escaped[..end]),
        None => escaped,
    }
}

fn utc(unix_millis: i64) -> String {
    let seconds = unix_millis.div_euclid(1000);
    let (hour, minute, second) =
        (seconds.rem_euclid(86_400) / 3600, seconds.rem_euclid(3600) / 60, seconds.rem_euclid(60));
    // Counted in 400-year eras from 1 March of the year 0, so that a leap day ends its year.
    let days = seconds.div_euclid(86_400) + 719_468;
    let (era, day) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    let (year, month) = (400 * era + year + (month + 2) / 12, (month + 2) % 12 + 1);
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

fn print_json(line: &serde_json::Value) -> Result<()> {
    writeln!(io::stdout(), "{}", print::escape_json(&line.to_string())).map_err(output_error)
}

/// Prints nothing without rows.
fn print_table<const N: usize>(titles: [&str; N], rows: &[[String; N]]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let titles = titles.map(str::to_owned);
    let lines = || std::iter::once(&titles).chain(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    for line in lines() {
        let padded = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(io::stdout(), "{}", padded.collect::<String>().trim_end())
            .map_err(output_error)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_in_utc() {
        assert_eq!(utc(0), "1970-01-01T00:00:00Z");
        assert_eq!(utc(-1), "1969-12-31T23:59:59Z");
        assert_eq!(utc(1_709_210_096_789), "2024-02-29T12:34:56Z");
        assert_eq!(utc(4_107_542_400_000), "2100-03-01T00:00:00Z");
    }

    #[test]
    fn a_cell_is_cut_between_characters() {
        assert_eq!(cell("😀😀😀".as_bytes(), 3), "😀😀😀");
        assert_eq!(cell("a😀😀😀😀😀".as_bytes(), 3), "a😀😀...");
    }
}
