//! Standard output. Bodies go into a pipe as they are; all else is made harmless for a terminal.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anyhow::{Result, anyhow};
use ringmq_admin::Message;
use ringmq_client::StoredMessage;
use ringmq_remoting::body::MessageQueue;

/// Ends the command quietly: enough has been printed, or the reader has gone.
#[derive(Debug, thiserror::Error)]
#[error("nothing more is to be printed")]
pub struct Done;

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
        let written = match (self.json, self.is_terminal) {
            (true, _) => {
                let line = serde_json::to_string(&Message::of(&queue.broker_name, message, None))?;
                writeln!(self.out, "{}", escape_json(&line))
            }
            (false, true) => writeln!(self.out, "{}", escape(&body_of(message))),
            (false, false) => {
                self.out.write_all(&body_of(message)).and_then(|()| self.out.write_all(b"\n"))
            }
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

pub fn say_json(value: &impl serde::Serialize) -> Result<()> {
    writeln!(io::stdout(), "{}", escape_json(&serde_json::to_string(value)?)).map_err(output_error)
}

fn body_of(message: &StoredMessage) -> Cow<'_, [u8]> {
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
        let value = serde_json::json!({ "body": "é\u{7f}\u{9b}\u{1b}\\" });
        let line = escape_json(&value.to_string());
        assert_eq!(line, r#"{"body":"é\u007f\u009b\u001b\\"}"#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), value);
    }
}
