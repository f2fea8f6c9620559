//! Aligned tables, and the forms of their cells.

use anyhow::Result;
use ringmq_admin::words::{grouped, size, span};
use ringmq_cluster::stats::{Backlog, Rate};
use unicode_width::UnicodeWidthStr;

use crate::print::{escape, say};

pub const NONE: &str = "-";

/// A title that starts with `>` is of a column of figures, which go to the right.
pub fn lines<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = rows.into_iter().map(|row| row.map(|cell| escape(cell.as_bytes())));
    let all = Vec::from_iter(
        std::iter::once(titles.map(|it| it.trim_start_matches('>').into())).chain(rows),
    );
    let widths: [usize; N] =
        std::array::from_fn(|at| all.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cell = |at: usize| {
            let (text, padding) = (&row[at], " ".repeat(widths[at] - row[at].width()));
            if titles[at].starts_with('>') {
                format!("{padding}{text}  ")
            } else {
                format!("{text}{padding}  ")
            }
        };
        String::from_iter((0..N).map(cell)).trim_end().to_owned()
    };
    all.iter().map(line).collect()
}

/// Prints nothing without rows.
pub fn print<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let lines = lines(titles, rows);
    lines.iter().filter(|_| lines.len() > 1).try_for_each(|line| say(line))
}

/// The same, after an empty line.
pub fn section<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut rows = rows.into_iter().peekable();
    rows.peek().map_or(Ok(()), |_| say(""))?;
    print(titles, rows)
}

/// Escaped, and cut to `most` characters.
pub fn clip(text: &str, most: usize) -> String {
    let escaped = escape(String::from_iter(text.chars().take(most + 1)).as_bytes());
    match escaped.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &escaped[..end]),
        None => escaped,
    }
}

pub fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NONE.into(), |value| value.to_string())
}

pub fn per_second(rate: Rate) -> String {
    match rate.messages {
        slow if 0.0 < slow && slow < 9.95 => format!("{slow:.1}"),
        messages => grouped(messages.round() as u64),
    }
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
    fn a_cell_is_cut_between_characters() {
        assert_eq!(clip("😀😀😀", 3), "😀😀😀");
        assert_eq!(clip("a😀😀😀😀😀", 3), "a😀😀...");
    }
}
