//! Which of a queue's messages a consumer wants.

use std::sync::Arc;

use foldhash::HashMap;
use ringmq_config::BrokerConfig;
use ringmq_reactor::File;
use ringmq_records::TagFilter;
use ringmq_records::sql::Expression;
use ringmq_remoting::code::response;
use ringmq_store::{Candidate, Miss};

use crate::rejection::Rejection;

/// The work that one request may put into filtering, in byte-operations: about half a millisecond.
const BUDGET: usize = 512 << 10;
/// What it costs to read a message's properties.
const READ_COST: usize = 1024;
/// No more tags fit in this than a `TagFilter` holds without the heap.
const FEW_TAGS_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Tags(TagFilter),
    /// Too many to copy for each request.
    ManyTags(Arc<TagFilter>),
    Sql(Arc<Expression>),
}

/// The large filters that came with one thread's requests. A consumer repeats its filter for
/// each queue, and all of those requests may be waiting at once, so they share one copy.
#[derive(Default)]
pub(crate) struct InlineFilters {
    /// Those by tags, and those by SQL92.
    by_text: [HashMap<Box<str>, Filter>; 2],
    bytes: usize,
}

impl InlineFilters {
    const MAX_BYTES: usize = 16 << 20;

    /// Parsed, a text takes up to ten times its length.
    fn bytes_of(text: &str) -> usize {
        256 + 11 * text.len()
    }

    #[inline]
    pub(crate) fn get(
        &mut self,
        kind: Option<&str>,
        text: &str,
        config: &BrokerConfig,
    ) -> Result<Filter, Rejection> {
        let table = match kind {
            None | Some("" | "TAG") if text.len() > FEW_TAGS_BYTES => 0,
            Some("SQL92") => 1,
            _ => return Filter::parse(kind, text, config),
        };
        if let Some(known) = self.by_text[table].get(text) {
            return Ok(known.clone());
        }
        let (filter, bytes) = (Filter::parse(kind, text, config)?, Self::bytes_of(text));
        if self.bytes + bytes > Self::MAX_BYTES {
            self.by_text.iter_mut().for_each(|table| table.retain(|_, known| known.is_shared()));
            let texts = self.by_text.iter().flat_map(HashMap::keys);
            self.bytes = texts.map(|text| Self::bytes_of(text)).sum();
        }
        if self.bytes + bytes > Self::MAX_BYTES {
            let remark = "too many large filters are waiting on this broker; use shorter ones";
            return Err(Rejection::new(response::SYSTEM_BUSY, remark));
        }
        self.bytes += bytes;
        self.by_text[table].insert(text.into(), filter.clone());
        Ok(filter)
    }
}

impl Filter {
    pub(crate) fn parse(
        kind: Option<&str>,
        expression: &str,
        config: &BrokerConfig,
    ) -> Result<Self, Rejection> {
        let unparsable = |error: &dyn std::fmt::Display| {
            Rejection::new(response::SUBSCRIPTION_PARSE_FAILED, error)
        };
        match kind {
            None | Some("" | "TAG") => match TagFilter::parse(expression) {
                Ok(tags) if expression.len() <= FEW_TAGS_BYTES => Ok(Self::Tags(tags)),
                Ok(tags) => Ok(Self::ManyTags(Arc::new(tags))),
                Err(error) => Err(unparsable(&error)),
            },
            Some("SQL92") if config.enable_property_filter => match Expression::parse(expression) {
                Ok(expression) => Ok(Self::Sql(Arc::new(expression))),
                Err(error) => Err(unparsable(&error)),
            },
            Some(other) => Err(Rejection::unknown_filter(other)),
        }
    }

    fn is_shared(&self) -> bool {
        match self {
            Self::Tags(_) => false,
            Self::ManyTags(tags) => Arc::strong_count(tags) > 1,
            Self::Sql(expression) => Arc::strong_count(expression) > 1,
        }
    }

    /// Whether the message is wanted, or `None` once the request has `spent` its budget.
    #[inline]
    pub(crate) fn wants(
        &self,
        message: &Candidate<'_, File>,
        spent: &mut usize,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<bool>, Miss<File>> {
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
