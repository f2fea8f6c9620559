//! Standard output. Bodies go into a pipe as they are; all else is made harmless for a terminal.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anyhow::{Result, anyhow};
use ringmq_client::StoredMessage;
use ringmq_protocol::body::MessageQueue;
use serde_json::{Value, json};

/// Ends the command quietly: enough has been printed, or the reader has gone.
#[derive(Debug)]
pub struct Done;

impl std::fmt::Display for Done {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("nothing more is to be printed")
    }
}

impl std::error::Error for Done {}

pub struct Printer {
    out: BufWriter<Stdout>,
    json: bool,
    is_terminal: bool,
    remaining: u64,
}

impl Printer {
    pub fn new(json: bool, count: Option<u64>) -> Self {
        let (out, remaining) = (io::stdout(), count.unwrap_or(u64::MAX));
        Self { is_terminal: out.is_terminal(), out: BufWriter::new(out), json, remaining }
    }

    pub fn print(&mut self, queue: &MessageQueue, message: &StoredMessage) -> Result<()> {
        let body = body_of(message);
        let written = match (self.json, self.is_terminal) {
            (true, _) => {
                writeln!(self.out, "{}", escape_json(&to_json(queue, message, &body).to_string()))
            }
            (false, true) => writeln!(self.out, "{}", escape(&body)),
            (false, false) => self.out.write_all(&body).and_then(|()| self.out.write_all(b"\n")),
        };
        written.map_err(output_error)?;
        self.remaining -= 1;
        if self.remaining == 0 {
            self.flush()?;
            return Err(Done.into());
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(output_error)
    }
}

/// Prints a line that may quote a peer or a file.
pub fn say(line: &str) -> Result<()> {
    writeln!(io::stdout(), "{}", escape(line.as_bytes())).map_err(output_error)
}

pub fn say_json(value: &Value) -> Result<()> {
    writeln!(io::stdout(), "{}", escape_json(&value.to_string())).map_err(output_error)
}

pub fn say_table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let rows = rows.map(|row| row.map(|cell| escape(cell.as_bytes())));
    let lines: Vec<_> = std::iter::once(titles.map(String::from)).chain(rows).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    // The last column is free text, and needs no padding.
    let widths: Vec<usize> = (0..N - 1).filter_map(width).chain([0]).collect();
    for line in &lines {
        let cells = line.iter().zip(&widths).map(|(cell, width)| {
            format!("  {cell}{}", " ".repeat(width.saturating_sub(cell.chars().count())))
        });
        say(&cells.collect::<String>())?;
    }
    Ok(())
}

pub fn body_of(message: &StoredMessage) -> Cow<'_, [u8]> {
    message.body().unwrap_or_else(|error| {
        eprintln!("The message {} is shown as it is stored: {error}", message.offset_id);
        message.stored_body.as_slice().into()
    })
}

pub fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Done.into(),
        _ => anyhow!("cannot write to standard output: {error}"),
    }
}

/// A body that is not UTF-8 goes in `bodyHex`, in place of `body`.
pub fn to_json(queue: &MessageQueue, message: &StoredMessage, body: &[u8]) -> Value {
    let mut line = json!({
        "id": message.id(),
        "offsetId": message.offset_id.to_string(),
        "topic": message.topic,
        "broker": queue.broker_name,
        "queueId": message.queue_id,
        "queueOffset": message.queue_offset,
        "bornTimestamp": message.born_timestamp,
        "storeTimestamp": message.store_timestamp,
        "tag": message.tag(),
        "keys": message.keys().collect::<Vec<_>>(),
        "properties": message.properties,
    });
    match str::from_utf8(body) {
        Ok(text) => line["body"] = text.into(),
        Err(_) => {
            line["bodyHex"] =
                body.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
        }
    }
    line
}

/// JSON allows some of what a terminal would act on; as an escape it means the same.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if steers_terminal(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn escape(body: &[u8]) -> String {
    let mut escaped = String::with_capacity(body.len());
    for chunk in body.utf8_chunks() {
        for c in chunk.valid().chars() {
            if steers_terminal(c) {
                escaped.extend(c.escape_default());
            } else {
                escaped.push(c);
            }
        }
        escaped.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    escaped
}

/// Control characters, and those that reorder the text around them.
fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_cannot_steer_the_terminal() {
        let body = ["订单 \"a\"\n\u{1b}[2J\u{9b}\u{202e}".as_bytes(), b"\xff"].concat();
        assert_eq!(escape(&body), r#"订单 "a"\n\u{1b}[2J\u{9b}\u{202e}\xff"#);
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = json!({ "body": "é\u{7f}\u{9b}\u{1b}\\" });
        let line = escape_json(&value.to_string());
        assert_eq!(line, r#"{"body":"é\u007f\u009b\u001b\\"}"#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), value);
    }
}
