//! Java properties syntax, with the liberties that people take with it.
//!
//! Beyond Java's rules: text is UTF-8 (or UTF-16 after a byte order mark),
//! `#` after a space starts a comment, spaces and quotes around a value are
//! dropped, and so is the log prefix on the lines that `mqbroker -p` prints, and
//! an XML comment that opens the file.
//! Whatever [`escape`] writes is read back unchanged.

use std::borrow::Cow;
use std::fmt::Write;

use encoding_rs::{Encoding, UTF_8};

use crate::report::Report;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A character, and whether a backslash took its special meaning away.
#[derive(Clone, Copy)]
struct Symbol {
    char: char,
    escaped: bool,
}

impl Symbol {
    fn is(self, c: char) -> bool {
        !self.escaped && self.char == c
    }

    fn is_space(self) -> bool {
        !self.escaped && is_space(self.char)
    }

    fn is_separator(self) -> bool {
        self.is('=') || self.is(':')
    }
}

/// Includes the invisible characters that pasting and joining files leave behind.
fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

pub(crate) fn parse(bytes: &[u8], report: &mut Report) -> Vec<Entry> {
    let text = decode_text(bytes).replace("\r\n", "\n");
    if text.contains('\0') {
        report.error(None, "this is not a text file; save it as UTF-8".into());
        return Vec::new();
    }
    let mut entries = Vec::new();
    let (comment, text) = text.split_at(opening_xml_comment_len(&text));
    let mut lines = text.split(['\n', '\r']).zip(1 + comment.matches(['\n', '\r']).count()..);
    while let Some((first, line)) = lines.next() {
        let first = strip_log_prefix(first.trim_start_matches(is_space));
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        match logical_line(first, lines.by_ref().map(|(text, _)| text)) {
            Ok(symbols) => entries.extend(split(&symbols, line)),
            Err(reason) => report.error(Some(line), reason.into()),
        }
    }
    entries
}

/// Some of RocketMQ's sample files have their licence in one.
fn opening_xml_comment_len(text: &str) -> usize {
    const END: &str = "-->";
    let opens = text.trim_start_matches(is_space).starts_with("<!--");
    text.find(END).filter(|_| opens).map_or(0, |at| at + END.len())
}

/// UTF-8, or UTF-16 after a byte order mark, as Windows saves it. Bytes that are not text become
/// U+FFFD, since comments are often in a local encoding.
pub fn decode_text(mut bytes: &[u8]) -> Cow<'_, str> {
    if Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8) {
        // A tool that knows no UTF-16 may have ended the file with a one-byte newline.
        bytes = &bytes[..bytes.len() & !1];
    }
    UTF_8.decode(bytes).0
}

/// Drops the start of `2024-05-01 10:00:00 INFO main - key=value`, and the whole of
/// `10:00:00,123 |-INFO in ...`, which is the logger talking about itself.
fn strip_log_prefix(line: &str) -> &str {
    let after_time = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-:., ".contains(c));
    match after_time.strip_prefix("INFO main - ") {
        Some(setting) => setting,
        None if after_time.starts_with("|-") => "",
        None => line,
    }
}

/// Resolves escapes and joins continued lines, up to a trailing comment.
fn logical_line<'a>(
    first: &'a str,
    mut following: impl Iterator<Item = &'a str>,
) -> Result<Vec<Symbol>, &'static str> {
    let mut symbols: Vec<Symbol> = Vec::new();
    let mut chars = first.chars();
    while let Some(c) = chars.next() {
        let starts_comment = |last: &Symbol| last.is_space() || last.is('=');
        if c == '#' && symbols.last().is_some_and(starts_comment) {
            break;
        }
        let escaped = c == '\\';
        let char = if !escaped {
            c
        } else if chars.as_str().chars().all(is_space) {
            let next = following.next().unwrap_or("");
            chars = next.trim_start_matches(is_space).chars();
            continue;
        } else {
            unescape(&mut chars)
                .ok_or("\\u must be followed by four hex digits; write \\\\ for a backslash")?
        };
        symbols.push(Symbol { char, escaped });
    }
    Ok(symbols)
}

/// Reads what follows a backslash.
fn unescape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    fn code_unit(chars: &mut std::str::Chars<'_>) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
    }
    Some(match chars.next()? {
        't' => '\t',
        'n' => '\n',
        'r' => '\r',
        'f' => '\x0c',
        'u' => {
            let first = code_unit(chars)?;
            match char::from_u32(first.into()) {
                Some(c) => c,
                None => {
                    *chars = chars.as_str().strip_prefix("\\u")?.chars();
                    char::decode_utf16([first, code_unit(chars)?]).next()?.ok()?
                }
            }
        }
        other => other,
    })
}

fn split(symbols: &[Symbol], line: usize) -> Option<Entry> {
    let key_end =
        symbols.iter().position(|s| s.is_space() || s.is_separator()).unwrap_or(symbols.len());
    let (key, rest) = symbols.split_at(key_end);
    let value = match trim(rest) {
        [separator, value @ ..] if separator.is_separator() => trim(value),
        value => value,
    };
    let value = match value {
        [open, inner @ .., close] if ['"', '\''].iter().any(|&q| open.is(q) && close.is(q)) => {
            inner
        }
        value => value,
    };
    let text = |symbols: &[Symbol]| symbols.iter().map(|s| s.char).collect();
    (!symbols.is_empty()).then(|| Entry { line, key: text(key), value: text(value) })
}

fn trim(symbols: &[Symbol]) -> &[Symbol] {
    let start = symbols.iter().take_while(|s| s.is_space()).count();
    let symbols = &symbols[start..];
    let spaces = symbols.iter().rev().take_while(|s| s.is_space()).count();
    &symbols[..symbols.len() - spaces]
}

pub(crate) fn escape(value: &str) -> String {
    let mut out = String::with_capacity(value.len());
    for (at, c) in value.char_indices() {
        let inner_space = c == ' ' && at != 0 && at != value.len() - 1;
        if matches!(c, '\\' | '#' | '"' | '\'') {
            out.extend(['\\', c]);
        } else if (c.is_control() || is_space(c)) && !inner_space {
            let _ = write!(out, "\\u{:04X}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        let files: [&[u8]; 5] = [
            b"a\xC3\xA9",
            b"\xEF\xBB\xBFa\xC3\xA9",
            b"\xFF\xFEa\0\xE9\0",
            b"\xFE\xFF\0a\0\xE9",
            b"\xFF\xFEa\0\xE9\0\n",
        ];
        assert_eq!(files.map(decode_text), ["aé"; 5]);
        assert_eq!(decode_text(b"#\xE9\na"), "#\u{FFFD}\na");
    }

    fn pairs(text: &str) -> Vec<(usize, String, String)> {
        let mut report = Report::new(None);
        let entries = parse(text.as_bytes(), &mut report);
        report.finish(()).unwrap();
        let tuple = |e: Entry| (e.line, e.key, e.value);
        entries.into_iter().map(tuple).collect()
    }

    #[test]
    fn reads_one_entry() {
        for (text, value) in [
            ("k=v", "v"),
            ("  k \t= v \u{a0}", "v"),
            ("k:v", "v"),
            ("k v w", "v w"),
            ("k = = v", "= v"),
            ("k=h:1;g:2", "h:1;g:2"),
            ("k", ""),
            ("k=# nothing", ""),
            ("k=v # ends in a backslash \\\n", "v"),
            ("k=a#b", "a#b"),
            ("k=a \\#b", "a #b"),
            ("k=\"v\"", "v"),
            ("k=a;\\\n   b;\\ \r\n\tc", "a;b;c"),
            ("k=a\\\\\n", "a\\"),
            ("k=a\\", "a"),
            ("k=\\u4e2d\\uD83D\\uDE00\\t\\:", "中😀\t:"),
            ("2026-01-02 03:04:05 INFO main - k=v", "v"),
        ] {
            assert_eq!(pairs(text), [(1, "k".into(), value.into())], "{text:?}");
        }
    }

    #[test]
    fn counts_lines_under_every_ending() {
        let entries = pairs("# a \\\r\n! b\ra=1\\\n2\r\n\nb=3");
        let lines: Vec<_> = entries.iter().map(|entry| entry.0).collect();
        assert_eq!(lines, [3, 6]);
    }

    #[test]
    fn skips_an_xml_comment_only_if_it_opens_the_file_and_is_closed() {
        assert_eq!(pairs("<!--\r\n a: b\n -->\nk=v-->"), [(4, "k".into(), "v-->".into())]);
        assert_eq!(pairs("<!--\nk=v").len(), 2);
        assert_eq!(pairs("k=v\n<!--\n-->").len(), 3);
    }

    #[test]
    fn escaped_values_come_back() {
        let alphabet: Vec<char> = " \t\n\r\0\\#\"'=:u0aé\u{a0}\u{feff}😀".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let value: String =
                (0..rng.usize(..8)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let text = format!("k={}\n", escape(&value));
            assert_eq!(pairs(&text), [(1, "k".into(), value)], "{text:?}");
        }
    }
}
