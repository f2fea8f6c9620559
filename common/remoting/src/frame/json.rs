//! Reads a JSON header in one pass, without allocating.
//!
//! A string is unescaped into the place that it has in the copy of the header. That always fits,
//! since no escape is shorter than what it stands for.

use ringmq_records::{find, hex};

use super::fields::{HeaderText, Span};
use super::{Codec, Head, Language};
use crate::DecodeError;
use crate::limits::MAX_NESTING;

type Result<T> = std::result::Result<T, DecodeError>;

/// `text` starts as a copy of `source`.
pub(super) fn scan(source: &[u8], text: &mut HeaderText) -> Result<Head> {
    Scanner { source, at: 0, text }.header()
}

struct Scanner<'a> {
    source: &'a [u8],
    at: usize,
    text: &'a mut HeaderText,
}

impl Scanner<'_> {
    fn header(&mut self) -> Result<Head> {
        let mut head = Head {
            codec: Codec::Json,
            code: 0,
            language: Language::JAVA,
            version: 0,
            opaque: 0,
            flag: 0,
        };
        self.object(|this, key| {
            match &this.text.bytes[key.range()] {
                b"code" => head.code = this.integer()?,
                b"flag" => head.flag = this.integer()?,
                b"opaque" => head.opaque = this.integer()?,
                b"version" => head.version = this.integer()?,
                b"language" => head.language = this.language()?,
                b"remark" => this.text.remark = this.value(1)?.unwrap_or_default(),
                b"extFields" => this.fields()?,
                _ => drop(this.value(1)?),
            }
            Ok(())
        })?;
        match self.peek() {
            None => Ok(head),
            Some(_) => Err(self.expected("the end")),
        }
    }

    fn fields(&mut self) -> Result<()> {
        if self.peek() == Some(b'n') {
            return self.bare_word().map(drop);
        }
        self.object_with(Self::plain_fields, |this, name| match this.value(2)? {
            Some(value) => this.text.add_field(name, value),
            None => Ok(()),
        })
    }

    /// Takes each `"name":"value",` with no escape or white space, which is nearly every field.
    #[inline(always)]
    fn plain_fields(&mut self) -> Result<()> {
        let (source, mut at) = (self.source, self.at);
        let string_end = |from| find::either(source, from, b'"', b'\\');
        while source.get(at) == Some(&b'"')
            && let Some(name_end) = match source[at..] {
                // A send's names are single letters.
                [_, b'a'..=b'z', b'"', ..] => Some(at + 2),
                _ => string_end(at + 1),
            }
            && source[name_end..].starts_with(br#"":""#)
            && let Some(end) = string_end(name_end + 3)
            && source[end..].starts_with(br#"","#)
        {
            self.text.add_field(Span::new(at + 1, name_end), Span::new(name_end + 3, end))?;
            at = end + 2;
        }
        self.at = at;
        Ok(())
    }

    fn language(&mut self) -> Result<Language> {
        let span = self.value(1)?.unwrap_or_default();
        let name = &self.text.bytes[span.range()];
        Ok(match parse_i32(name) {
            Some(ordinal) => Language::from_ordinal(ordinal as usize),
            None => Language::from_name(name),
        })
    }

    #[inline(always)]
    fn integer(&mut self) -> Result<i32> {
        let mut value = 0;
        for (len, &byte) in self.source[self.at..].iter().take(10).enumerate() {
            match byte {
                b'0'..=b'9' if len < 9 => value = value * 10 + i32::from(byte - b'0'),
                b',' | b'}' if len > 0 => {
                    self.at += len;
                    return Ok(value);
                }
                _ => break,
            }
        }
        self.unusual_integer()
    }

    /// Reads an integer that is long, negative, quoted or spaced.
    fn unusual_integer(&mut self) -> Result<i32> {
        let span = self.value(1)?.unwrap_or_default();
        parse_i32(&self.text.bytes[span.range()]).ok_or_else(|| self.expected("a 32-bit integer"))
    }

    /// Calls `member` after each key and its colon; it must consume the value.
    #[inline(always)]
    fn object(&mut self, member: impl FnMut(&mut Self, Span) -> Result<()>) -> Result<()> {
        self.object_with(|_| Ok(()), member)
    }

    /// As [`Self::object`]. Before each key, `shortcut` may take whole members with their commas.
    #[inline(always)]
    fn object_with(
        &mut self,
        shortcut: impl Fn(&mut Self) -> Result<()>,
        mut member: impl FnMut(&mut Self, Span) -> Result<()>,
    ) -> Result<()> {
        self.expect(b'{', "an object")?;
        if self.accept(b'}') {
            return Ok(());
        }
        loop {
            shortcut(self)?;
            self.expect(b'"', "a key")?;
            let key = self.rest_of_string()?;
            self.expect(b':', "a colon")?;
            member(self, key)?;
            if !self.accept(b',') {
                return self.expect(b'}', "a comma or the end of the object");
            }
        }
    }

    /// The text of a string, number or boolean. A null, object or array is passed over.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<Option<Span>> {
        if self.accept(b'"') {
            return self.rest_of_string().map(Some);
        }
        match self.peek() {
            Some(b'{' | b'[') => self.skip_nested(depth + 1).map(|()| None),
            _ => self.bare_word(),
        }
    }

    #[cold]
    fn skip_nested(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(DecodeError::TooDeep);
        }
        if !self.accept(b'[') {
            return self.object(|this, _| this.value(depth).map(drop));
        }
        if self.accept(b']') {
            return Ok(());
        }
        loop {
            self.value(depth)?;
            if !self.accept(b',') {
                return self.expect(b']', "a comma or the end of the array");
            }
        }
    }

    #[inline]
    fn bare_word(&mut self) -> Result<Option<Span>> {
        let start = self.at;
        let rest = &self.source[start..];
        let in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        self.at += match rest {
            [b'0'..=b'9' | b'-', ..] => rest.iter().take_while(in_number).count(),
            [b't', b'r', b'u', b'e', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            [b'n', b'u', b'l', b'l', ..] => {
                self.at += 4;
                return Ok(None);
            }
            _ => return Err(self.expected("a value")),
        };
        Ok(Some(Span::new(start, self.at)))
    }

    /// Reads a string whose opening quote has been consumed.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<Span> {
        let start = self.at;
        let stop = self.next_quote_or_backslash()?;
        self.at = stop + 1;
        if self.source[stop] == b'"' { Ok(Span::new(start, stop)) } else { self.unescape(start) }
    }

    /// Continues the string that began at `start`, from just after its first backslash.
    fn unescape(&mut self, start: usize) -> Result<Span> {
        let mut end = self.at - 1;
        loop {
            // The two separators of a message's properties are nearly all the escapes there are.
            if let [b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ..] = self.source[self.at..] {
                self.text.bytes[end] = digit - b'0';
                self.at += 5;
                end += 1;
            } else {
                end += self.escape()?.encode_utf8(&mut self.text.bytes[end..]).len();
            }
            let stop = self.next_quote_or_backslash()?;
            let plain = &self.source[self.at..stop];
            self.text.bytes[end..end + plain.len()].copy_from_slice(plain);
            end += plain.len();
            self.at = stop + 1;
            if self.source[stop] == b'"' {
                // What is left over may start in the middle of a character.
                self.text.bytes[end..stop].fill(b' ');
                return Ok(Span::new(start, end));
            }
        }
    }

    fn escape(&mut self) -> Result<char> {
        let letter = self.source.get(self.at).copied();
        let escaped = match letter {
            Some(b'u') => return self.unicode_escape(),
            Some(same @ (b'"' | b'\\' | b'/')) => char::from(same),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(self.expected("an escape")),
        };
        self.at += 1;
        Ok(escaped)
    }

    fn unicode_escape(&mut self) -> Result<char> {
        let unit = |rest: &[u8], prefix: &[u8]| hex::parse(rest.strip_prefix(prefix)?.get(..4)?);
        let mut code =
            unit(&self.source[self.at..], b"u").ok_or_else(|| self.expected("four hex digits"))?;
        self.at += 5;
        if let (0xD800..0xDC00, Some(low @ 0xDC00..0xE000)) =
            (code, unit(&self.source[self.at..], b"\\u"))
        {
            code = 0x1_0000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            self.at += 6;
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    #[inline(always)]
    fn next_quote_or_backslash(&self) -> Result<usize> {
        find::either(self.source, self.at, b'"', b'\\')
            .ok_or_else(|| self.expected("the end of the string"))
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.source.get(self.at)?;
            if byte > b' ' || !byte.is_ascii_whitespace() {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn accept(&mut self, byte: u8) -> bool {
        let found = self.source.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        if found {
            self.at += 1;
        }
        found
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, what: &'static str) -> Result<()> {
        if self.accept(byte) { Ok(()) } else { Err(self.expected(what)) }
    }

    #[cold]
    fn expected(&self, expected: &'static str) -> DecodeError {
        DecodeError::JsonHeader { expected, at: self.at }
    }
}

#[inline]
fn parse_i32(text: &[u8]) -> Option<i32> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if !(1..=10).contains(&digits.len()) {
        return None;
    }
    let magnitude = digits.iter().try_fold(0, |value, &digit| {
        digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0'))
    })?;
    i32::try_from(sign * magnitude).ok()
}
