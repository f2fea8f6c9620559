//! Aligned tables, and the forms of their cells.

use anyhow::Result;
use ringmq_admin::humanize::{grouped, size, span};
use ringmq_cluster::stats::{Backlog, Rate};
use tabled::Table;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Padding, Style};

use crate::print::{escape, say};

/// The lines of a table, with its cells escaped. A `>` before a title aligns that column right.
pub fn lines<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = rows.into_iter().map(|row| row.map(|cell| escape(cell.as_bytes())));
    let head = titles.map(|title| title.trim_start_matches('>').to_owned());
    let rows = Vec::from_iter(std::iter::once(head).chain(rows));
    // A last column of text may hold whole bodies, and padding all to the longest takes gigabytes.
    let padded = if titles[N - 1].starts_with('>') { N } else { N - 1 };
    let mut table = Table::from_iter(rows.iter().map(|row| &row[..padded]));
    table.with(Style::empty()).with(Padding::new(0, 2, 0, 0));
    for column in (0..N).filter(|&column| titles[column].starts_with('>')) {
        table.modify(Columns::one(column), Alignment::right());
    }
    let line = |(start, row): (&str, &[String; N])| {
        format!("{start}{}", row[padded..].concat()).trim_end().to_owned()
    };
    table.to_string().lines().zip(&rows).map(line).collect()
}

/// Prints a table, or nothing if it has no rows.
pub fn print<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let lines = lines(titles, rows);
    lines.iter().filter(|_| lines.len() > 1).try_for_each(|line| say(line))
}

/// Prints a table indented, with its titles even if it has no rows.
pub fn print_indented<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    lines(titles, rows).iter().try_for_each(|line| say(&format!("  {line}")))
}

/// Prints an empty line and a table, or nothing if it has no rows.
pub fn section<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut rows = rows.into_iter().peekable();
    rows.peek().map_or(Ok(()), |_| say(""))?;
    print(titles, rows)
}

/// The text escaped, and cut to `most` characters.
pub fn clip(text: &str, most: usize) -> String {
    let escaped = escape(String::from_iter(text.chars().take(most + 1)).as_bytes());
    match escaped.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &escaped[..end]),
        None => escaped,
    }
}

pub fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn per_second(rate: Rate) -> String {
    match rate.messages {
        slow if 0.0 < slow && slow < 9.95 => format!("{slow:.1}"),
        messages => grouped(messages.round() as u64),
    }
}

/// A Kafka fetch names no group, so such a group's rate is not known.
pub fn group_rate(rate: Rate, protocol: Option<&str>) -> String {
    or_none((protocol != Some("kafka")).then(|| per_second(rate)))
}

pub fn bandwidth(rate: Rate) -> String {
    format!("{}/s", size(rate.bytes as u64))
}

/// How many messages, and the age of the oldest.
pub fn lag(backlog: Option<Backlog>) -> [String; 2] {
    let age = backlog.filter(|it| it.messages > 0).map(|it| span(it.millis));
    [or_none(backlog.map(|it| grouped(it.messages))), or_none(age)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_with_wide_characters_and_controls() {
        let rows = [["订单", "7", "a"], ["\n", "1,000", ""]].map(|row| row.map(String::from));
        assert_eq!(
            lines(["K", ">N", "X"], rows),
            ["K         N  X", "订单      7  a", "\\n    1,000"]
        );
    }

    #[test]
    fn a_long_last_cell_stays_on_one_line_and_widens_no_other() {
        let body = "x".repeat(100_000);
        let rows = [[" a", &body], ["b", "y"]].map(|row| row.map(String::from));
        assert_eq!(lines(["K", "BODY"], rows), ["K   BODY", &format!(" a  {body}"), "b   y"]);
    }

    #[test]
    fn a_cell_is_cut_between_characters() {
        assert_eq!(clip("😀😀😀", 3), "😀😀😀");
        assert_eq!(clip("a😀😀😀😀😀", 3), "a😀😀...");
    }
}
