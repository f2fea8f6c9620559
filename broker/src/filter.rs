//! Which of a queue's messages a consumer wants.

use std::sync::Arc;

use ringmq_config::BrokerConfig;
use ringmq_protocol::TagFilter;
use ringmq_protocol::code::response;
use ringmq_protocol::sql::Expression;
use ringmq_reactor::File;
use ringmq_store::{Candidate, Miss};

use crate::rejection::Rejection;

/// The work that one request may put into filtering, in byte-operations: about half a millisecond.
const BUDGET: usize = 512 << 10;
/// What it costs to read a message's properties.
const READ_COST: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Tags(TagFilter),
    Sql(Arc<Expression>),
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
            None | Some("" | "TAG") => {
                TagFilter::parse(expression).map(Self::Tags).map_err(|error| unparsable(&error))
            }
            Some("SQL92") if config.enable_property_filter => match Expression::parse(expression) {
                Ok(expression) => Ok(Self::Sql(Arc::new(expression))),
                Err(error) => Err(unparsable(&error)),
            },
            Some(other) => Err(Rejection::unknown_filter(other)),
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
            Self::Sql(_) if *spent >= BUDGET => return Ok(None),
            Self::Sql(expression) => expression,
        };
        // A damaged record goes out as it would without a filter, so that the damage shows.
        let Some(record) = message.extent().outline_cached(scratch)? else {
            return Ok(Some(true));
        };
        *spent += READ_COST + expression.cost(record.properties().len());
        Ok(Some(expression.matches(record.properties())))
    }
}
