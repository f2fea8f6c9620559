//! A frame that owns its parts, for everything off the data path.

use std::fmt;

use super::fields::{FieldSpan, Span};
use super::{Codec, Fields, Frame, FrameWriter, FromField, Head};
use crate::FieldError;

/// An owned request or response.
///
/// ```
/// use ringmq_remoting::{Command, code::request};
///
/// let request = Command::request(request::GET_MAX_OFFSET).with("topic", "Orders").with("queueId", 3);
/// assert_eq!(request.required::<u32>("queueId"), Ok(3));
/// ```
#[derive(Clone)]
pub struct Command {
    pub head: Head,
    pub remark: Option<String>,
    pub body: Vec<u8>,
    text: String,
    spans: Vec<FieldSpan>,
}

impl Command {
    pub fn new(head: Head) -> Self {
        Self { head, remark: None, body: Vec::new(), text: String::new(), spans: Vec::new() }
    }

    /// A request with a JSON header, whose `opaque` the connection will set.
    pub fn request(code: i32) -> Self {
        Self::new(Head::request(Codec::Json, code, 0))
    }

    /// An empty response to this request.
    pub fn response(&self, code: i32) -> Self {
        Self::new(self.head.response(code))
    }

    /// Adds a field.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl fmt::Display) -> Self {
        let name = Span::append(&mut self.text, name);
        let value = Span::append(&mut self.text, &value.to_string());
        self.spans.push(FieldSpan { name, value });
        self
    }

    #[must_use]
    pub fn with_remark(mut self, remark: impl fmt::Display) -> Self {
        self.remark = Some(remark.to_string());
        self
    }

    #[must_use]
    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields { text: &self.text, spans: &self.spans }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields().get(name)
    }

    pub fn required<'a, T: FromField<'a>>(&'a self, name: &'static str) -> Result<T, FieldError> {
        self.fields().required(name)
    }

    pub fn optional<'a, T: FromField<'a>>(
        &'a self,
        name: &'static str,
    ) -> Result<Option<T>, FieldError> {
        self.fields().optional(name)
    }

    pub fn as_frame(&self) -> Frame<'_> {
        Frame {
            head: self.head,
            remark: self.remark.as_deref(),
            fields: self.fields(),
            body: &self.body,
        }
    }

    /// Appends the frame to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_as(self.head, out);
    }

    /// Appends the frame to `out` under another head, such as one with a fresh `opaque`.
    pub fn encode_as(&self, head: Head, out: &mut Vec<u8>) {
        let mut writer = FrameWriter::begin(out, head, self.remark.as_deref());
        for (name, value) in self.fields().iter() {
            writer.text(name, value);
        }
        writer.finish(&self.body);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

impl From<&Frame<'_>> for Command {
    fn from(frame: &Frame<'_>) -> Self {
        Self {
            head: frame.head,
            remark: frame.remark.map(str::to_owned),
            body: frame.body.to_vec(),
            text: frame.fields.text.to_owned(),
            spans: frame.fields.spans.to_vec(),
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("head", &self.head)
            .field("remark", &self.remark)
            .field("fields", &self.fields())
            .field("body_len", &self.body.len())
            .finish()
    }
}
