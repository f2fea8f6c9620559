//! Rewrites fastjson's output as standard JSON, within the limits on bodies.
//!
//! Keys that are numbers or objects become strings, null members go, and `{"$ref":"$.path"}`
//! becomes a copy of the value that it names. Numbers and escapes are left for serde to check.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

use ringmq_records::Excerpt;

use super::BodyError;
use crate::limits::{MAX_BODY_VALUES, MAX_EXPANDED_BODY_BYTES, MAX_NESTING};

type Result<T> = std::result::Result<T, BodyError>;

const MAX_PATH_BYTES: usize = 1024;

/// The paths that are referred to, and where in the output each one's value lies once it is seen.
type Targets = HashMap<String, Option<Range<usize>>>;

pub(super) fn to_standard_json(source: &str) -> Result<String> {
    // A first pass learns which values are referred to, so that the second remembers only those.
    match Rewriter::run(source, Targets::new())? {
        (standard, targets) if targets.is_empty() => Ok(standard),
        (_, targets) => Rewriter::run(source, targets).map(|(standard, _)| standard),
    }
}

struct Rewriter<'a> {
    source: &'a str,
    rest: &'a str,
    out: String,
    values: usize,
    in_key: bool,
    /// Whether this is the second pass.
    resolving: bool,
    /// The keys and indexes down to the current value, each after a dot.
    path: String,
    targets: Targets,
}

impl<'a> Rewriter<'a> {
    fn run(source: &'a str, targets: Targets) -> Result<(String, Targets)> {
        let mut this = Self {
            source,
            rest: source,
            out: String::with_capacity(source.len()),
            values: 0,
            in_key: false,
            resolving: !targets.is_empty(),
            path: "$".into(),
            targets,
        };
        this.value(1)?;
        match this.peek() {
            None => Ok((this.out, this.targets)),
            Some(_) => Err(this.expected("the end")),
        }
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        self.values += 1;
        if self.values > MAX_BODY_VALUES || self.out.len() > MAX_EXPANDED_BODY_BYTES {
            return Err(BodyError::TooLarge);
        }
        let start = self.out.len();
        match self.peek() {
            Some(b'{' | b'[') if depth > MAX_NESTING => return Err(BodyError::TooDeep),
            Some(b'{') => self.object(depth)?,
            Some(b'[') => self.array(depth)?,
            _ => return self.scalar().map(|scalar| self.out.push_str(scalar)),
        }
        if self.resolving
            && !self.in_key
            && self.path.len() <= MAX_PATH_BYTES
            && let Some(target) = self.targets.get_mut(&self.path)
        {
            *target = Some(start..self.out.len());
        }
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<()> {
        self.expect("[")?;
        self.out.push('[');
        let parent = self.path.len();
        let mut index = 0;
        while !self.accept("]") {
            if index > 0 {
                self.expect(",")?;
                self.out.push(',');
            }
            if self.resolving {
                write!(self.path, ".{index}").expect("a string takes any text");
            }
            self.value(depth + 1)?;
            self.path.truncate(parent);
            index += 1;
        }
        self.out.push(']');
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<()> {
        self.expect("{")?;
        if self.accept(r#""$ref""#) {
            return self.reference();
        }
        self.out.push('{');
        let (first_member, parent) = (self.out.len(), self.path.len());
        let mut first = true;
        while !self.accept("}") {
            if !std::mem::take(&mut first) {
                self.expect(",")?;
            }
            let member = self.out.len();
            if member > first_member {
                self.out.push(',');
            }
            let key = self.out.len();
            self.key(depth)?;
            self.expect(":")?;
            if self.accept("null") {
                self.out.truncate(member);
                continue;
            }
            if self.resolving {
                self.path.push('.');
                self.path.push_str(self.out[key..].trim_matches('"'));
            }
            self.out.push(':');
            self.value(depth + 1)?;
            self.path.truncate(parent);
        }
        self.out.push('}');
        Ok(())
    }

    fn key(&mut self, depth: usize) -> Result<()> {
        let start = self.out.len();
        match self.peek() {
            Some(b'"') => return self.scalar().map(|key| self.out.push_str(key)),
            // Each level of keys within keys would double the escapes.
            Some(b'{') if !self.in_key => {
                self.in_key = true;
                self.value(depth + 1)?;
                self.in_key = false;
            }
            Some(b'0'..=b'9' | b'-') => self.scalar().map(|key| self.out.push_str(key))?,
            _ => return Err(self.expected("a key")),
        }
        let key = serde_json::Value::String(self.out.split_off(start));
        write!(self.out, "{key}").expect("a string takes any text");
        Ok(())
    }

    /// Reads the rest of an object whose first key was `$ref`.
    fn reference(&mut self) -> Result<()> {
        self.expect(":")?;
        let written = self.scalar()?.trim_matches('"');
        self.expect("}")?;
        // fastjson escapes the punctuation in keys, and writes indexes in brackets.
        let path = written.replace(['\\', ']'], "").replace('[', ".");
        if !self.resolving {
            self.targets.insert(path, None);
            return Ok(());
        }
        match self.targets.get(&path) {
            Some(Some(range)) if self.out.len() + range.len() <= MAX_EXPANDED_BODY_BYTES => {
                self.out.extend_from_within(range.clone());
                Ok(())
            }
            Some(Some(_)) => Err(BodyError::TooLarge),
            _ => Err(BodyError::Reference(Excerpt::of(written))),
        }
    }

    /// A string with its quotes, a number or a keyword.
    fn scalar(&mut self) -> Result<&'a str> {
        let len = if self.peek() == Some(b'"') {
            let mut escaped = false;
            let closes = |byte| {
                let closes = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                closes
            };
            let inside = self.rest.bytes().skip(1).position(closes);
            inside.ok_or_else(|| self.expected("the end of the string"))? + 2
        } else {
            let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            self.rest.bytes().take_while(in_word).count()
        };
        if len == 0 {
            return Err(self.expected("a value"));
        }
        let scalar;
        (scalar, self.rest) = self.rest.split_at(len);
        Ok(scalar)
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    fn accept(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &'static str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { Err(self.expected(token)) }
    }

    fn expected(&self, expected: &'static str) -> BodyError {
        BodyError::Syntax { expected, at: self.source.len() - self.rest.len() }
    }
}
