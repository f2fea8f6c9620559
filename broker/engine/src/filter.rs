//! Which of a queue's messages a consumer wants.

use std::sync::Arc;

use foldhash::HashMap;
use ringmq_records::TagFilter;
use ringmq_records::sql::Expression;
use ringmq_store::{Candidate, DiskFile, Miss};

use crate::error::{Error, ErrorKind};
use ringmq_records::properties::IndexTerms;

/// The work that one request may put into filtering, in byte-operations: about half a millisecond.
const BUDGET: usize = 512 << 10;
/// What it costs to read a message's properties.
const READ_COST: usize = 1024;
/// No more tags fit in this than a `TagFilter` holds without the heap.
const FEW_TAGS_BYTES: usize = 24;
const MAX_CACHED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    Tags,
    Sql,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Tags(TagFilter),
    /// Too many to copy for each request.
    ManyTags(Arc<TagFilter>),
    Sql(Arc<Expression>),
}

impl Filter {
    /// How many offsets a request examines for a match, as in RocketMQ.
    pub const SCANNED_OFFSETS: usize = 800;

    pub fn parse(kind: FilterKind, text: &str) -> Result<Self, Error> {
        let invalid = |error: &dyn std::fmt::Display| ErrorKind::InvalidFilter.because(error);
        match kind {
            FilterKind::Tags => match TagFilter::parse(text).map_err(|it| invalid(&it))? {
                tags if text.len() <= FEW_TAGS_BYTES => Ok(Self::Tags(tags)),
                tags => Ok(Self::ManyTags(Arc::new(tags))),
            },
            FilterKind::Sql => {
                Ok(Self::Sql(Arc::new(Expression::parse(text).map_err(|it| invalid(&it))?)))
            }
        }
    }

    fn is_shared(&self) -> bool {
        match self {
            Self::Tags(_) => false,
            Self::ManyTags(tags) => Arc::strong_count(tags) > 1,
            Self::Sql(expression) => Arc::strong_count(expression) > 1,
        }
    }

    /// As [`Self::wants`], for a message with these properties.
    pub(crate) fn matches(&self, properties: &[u8], spent: &mut usize) -> Option<bool> {
        let tag = || IndexTerms::of(properties).tag_hash();
        match self {
            Self::Tags(tags) => Some(tags.matches(tag())),
            Self::ManyTags(tags) => Some(tags.matches(tag())),
            Self::Sql(_) if *spent >= BUDGET => None,
            Self::Sql(expression) => {
                *spent += expression.cost(properties.len());
                Some(expression.matches(properties))
            }
        }
    }

    /// Whether the message is wanted, or `None` once the request has `spent` its budget.
    #[inline]
    pub(crate) fn wants<F: DiskFile>(
        &self,
        message: &Candidate<'_, F>,
        spent: &mut usize,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<bool>, Miss<F>> {
        let expression = match self {
            Self::Tags(tags) => return Ok(Some(tags.matches(message.tag_hash()))),
            Self::ManyTags(tags) => return Ok(Some(tags.matches(message.tag_hash()))),
            Self::Sql(_) if *spent >= BUDGET => return Ok(None),
            Self::Sql(expression) => expression,
        };
        // Bytes that are no record fail the verification of their frame.
        let Some(record) = message.extent().outline_cached(scratch)? else {
            return Ok(Some(true));
        };
        *spent += READ_COST + expression.cost(record.properties().len());
        Ok(Some(expression.matches(record.properties())))
    }
}

/// The large filters that came with one thread's requests. A consumer repeats its filter for
/// each queue, and all of those requests may be waiting at once, so they share one copy.
#[derive(Default)]
pub struct FilterCache {
    /// A table for each [`FilterKind`].
    by_text: [HashMap<Box<str>, Filter>; 2],
    bytes: usize,
}

impl FilterCache {
    /// Parsed, a text takes up to ten times its length.
    fn bytes_of(text: &str) -> usize {
        256 + 11 * text.len()
    }

    #[inline]
    pub fn get(&mut self, kind: FilterKind, text: &str) -> Result<Filter, Error> {
        if kind == FilterKind::Tags && text.len() <= FEW_TAGS_BYTES {
            return Filter::parse(kind, text);
        }
        if let Some(known) = self.by_text[kind as usize].get(text) {
            return Ok(known.clone());
        }
        let (filter, bytes) = (Filter::parse(kind, text)?, Self::bytes_of(text));
        if self.bytes + bytes > MAX_CACHED_BYTES {
            self.by_text.iter_mut().for_each(|table| table.retain(|_, known| known.is_shared()));
            let texts = self.by_text.iter().flat_map(HashMap::keys);
            self.bytes = texts.map(|text| Self::bytes_of(text)).sum();
        }
        if self.bytes + bytes > MAX_CACHED_BYTES {
            let message = "too many large filters are waiting on this broker; use shorter ones";
            return Err(ErrorKind::Busy.because(message));
        }
        self.bytes += bytes;
        self.by_text[kind as usize].insert(text.into(), filter.clone());
        Ok(filter)
    }
}
