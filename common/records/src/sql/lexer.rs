//! Splits an expression into tokens, one at a time.

use super::error::{Cause, SqlError};
use super::number::{self, Number};
use super::tree::{Anchor, Order};
use crate::Excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Name,
    Text,
    Number(Number),
    Bool(bool),
    Null,
    Not,
    And,
    Or,
    Between,
    In,
    Is,
    Search(Anchor),
    Order(Order),
    Equal,
    NotEqual,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("AND", Token::And),
    ("OR", Token::Or),
    ("NOT", Token::Not),
    ("IN", Token::In),
    ("IS", Token::Is),
    ("NULL", Token::Null),
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
    ("BETWEEN", Token::Between),
    ("CONTAINS", Token::Search(Anchor::Anywhere)),
    ("STARTSWITH", Token::Search(Anchor::Start)),
    ("ENDSWITH", Token::Search(Anchor::End)),
];

pub(super) struct Lexer<'a> {
    text: &'a str,
    /// On the last line, `--` is two signs: a comment needs the end of its line.
    last_line_start: usize,
    pub token: Token,
    /// Where `token` starts, in bytes.
    pub start: usize,
    end: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Result<Self, SqlError> {
        let last_line_start = memchr::memrchr2(b'\n', b'\r', text.as_bytes()).map_or(0, |i| i + 1);
        let mut lexer = Self { text, last_line_start, token: Token::End, start: 0, end: 0 };
        lexer.advance()?;
        Ok(lexer)
    }

    /// The current token as it was written.
    pub fn spelling(&self) -> &'a str {
        &self.text[self.start..self.end]
    }

    /// Whether nothing is left, or only a comment on the last line.
    pub fn is_finished(&self) -> bool {
        matches!(self.rest(), [] | [b'-', b'-', ..])
    }

    pub fn error(&self, at: usize, cause: Cause) -> SqlError {
        SqlError::new(self.text, at, cause)
    }

    pub fn unexpected(&self, expected: &'static str) -> SqlError {
        let cause = match self.spelling() {
            "" => Cause::Unfinished(expected),
            word if word.eq_ignore_ascii_case("LIKE") => Cause::Like,
            word => Cause::Unexpected { found: Excerpt::of(word), expected },
        };
        self.error(self.start, cause)
    }

    /// Moves past the current token if it is `token`.
    pub fn take(&mut self, token: Token) -> Result<bool, SqlError> {
        if self.token != token {
            return Ok(false);
        }
        self.advance().map(|()| true)
    }

    pub fn expect(&mut self, token: Token, expected: &'static str) -> Result<(), SqlError> {
        if self.take(token)? { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    pub fn advance(&mut self) -> Result<(), SqlError> {
        self.start = self.end;
        let read = self.skip_blanks().and_then(|()| self.read());
        let (token, length) = read.map_err(|cause| self.error(self.start, cause))?;
        (self.token, self.end) = (token, self.start + length);
        Ok(())
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.start..]
    }

    fn skip_blanks(&mut self) -> Result<(), Cause> {
        loop {
            self.start += match self.rest() {
                [b' ' | b'\t' | b'\n' | b'\r' | b'\x0C', ..] => 1,
                [b'-', b'-', comment @ ..] if self.start < self.last_line_start => {
                    2 + count(comment, |byte| !matches!(byte, b'\n' | b'\r'))
                }
                [b'/', b'*', comment @ ..] => {
                    4 + comment
                        .windows(2)
                        .position(|pair| pair == b"*/")
                        .ok_or(Cause::OpenComment)?
                }
                _ => return Ok(()),
            };
        }
    }

    fn read(&self) -> Result<(Token, usize), Cause> {
        let rest = self.rest();
        Ok(match rest {
            [] => (Token::End, 0),
            [b'<', b'>', ..] => (Token::NotEqual, 2),
            [b'<', b'=', ..] => (Token::Order(Order::AtMost), 2),
            [b'>', b'=', ..] => (Token::Order(Order::AtLeast), 2),
            [b'<', ..] => (Token::Order(Order::Below), 1),
            [b'>', ..] => (Token::Order(Order::Above), 1),
            [b'=', ..] => (Token::Equal, 1),
            [b'+', ..] => (Token::Plus, 1),
            [b'-', ..] => (Token::Minus, 1),
            [b'(', ..] => (Token::Open, 1),
            [b')', ..] => (Token::Close, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'\'', ..] => (Token::Text, string_length(rest)?),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => read_number(&self.text[self.start..])?,
            [first, ..] if is_in_name(*first) => {
                let word = &rest[..count(rest, is_in_name)];
                let keyword = KEYWORDS.iter().find(|k| k.0.as_bytes().eq_ignore_ascii_case(word));
                (keyword.map_or(Token::Name, |keyword| keyword.1), word.len())
            }
            _ => return Err(stray_character(&self.text[self.start..])),
        })
    }
}

fn count(bytes: &[u8], test: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| test(**byte)).count()
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

/// The length of the string that starts `text`, with both of its quotes.
fn string_length(text: &[u8]) -> Result<usize, Cause> {
    let mut length = 0;
    while text.get(length) == Some(&b'\'') {
        length += 2 + memchr::memchr(b'\'', &text[length + 1..]).ok_or(Cause::OpenString)?;
    }
    Ok(length)
}

fn read_number(text: &str) -> Result<(Token, usize), Cause> {
    let bytes = text.as_bytes();
    let past_digits = |from: usize| from + count(&bytes[from..], |byte| byte.is_ascii_digit());
    let whole = past_digits(0);
    let fraction = if bytes.get(whole) == Some(&b'.') { past_digits(whole + 1) } else { whole };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            past_digits(fraction + 2)
        }
        _ => fraction,
    };
    let huge = || Cause::HugeNumber(Excerpt::of(&text[..end]));
    if end > whole {
        let value = number::double(&bytes[..end]).filter(|v| v.is_finite()).ok_or_else(huge)?;
        return Ok((Token::Number(Number::Double(value)), end));
    }
    if end > 1 && bytes[0] == b'0' {
        return Err(Cause::LeadingZero(Excerpt::of(&text[..end])));
    }
    let value = number::long(&bytes[..end]).ok_or_else(huge)?;
    // The size alone decides the type. An L changes nothing.
    let number = i32::try_from(value).map_or(Number::Long(value), Number::Int);
    Ok((Token::Number(number), end + usize::from(matches!(bytes.get(end), Some(b'l' | b'L')))))
}

#[cold]
fn stray_character(text: &str) -> Cause {
    let character = text.chars().next().unwrap_or_default();
    let remedy = match character {
        '!' => "write <> or NOT",
        '&' => "write AND",
        '|' => "write OR",
        '"' | '`' | '‘' | '’' | '“' | '”' => {
            "put strings in plain single quotes, and names in none"
        }
        '*' | '/' | '%' => "there are no wildcards and no arithmetic; TRUE matches every message",
        _ => "a name has only ASCII letters, digits, _ and $, and a string needs single quotes",
    };
    Cause::Character(Excerpt::of(&text[..character.len_utf8()]), remedy)
}
