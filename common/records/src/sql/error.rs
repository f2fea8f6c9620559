//! Why an expression is refused.

use super::{MAX_NESTING, MAX_SEARCHES, MAX_TERMS, MAX_TEXT_BYTES};
use crate::Excerpt;

/// Displays as one line, with the position, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad SQL92 expression at character {position}: {cause}")]
pub struct SqlError {
    /// In the expression, counted from 1.
    position: usize,
    cause: Box<Cause>,
}

impl SqlError {
    /// `at` counts bytes.
    #[cold]
    pub(super) fn new(text: &str, at: usize, cause: Cause) -> Self {
        let before = text.char_indices().take_while(|(index, _)| *index < at).count();
        Self { position: before + 1, cause: Box::new(cause) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("it is longer than {MAX_TEXT_BYTES} bytes; shorten it")]
    TooLong,
    #[error("it has more than {MAX_TERMS} terms; gather those on one property into IN (...)")]
    TooManyTerms,
    #[error("it is nested more than {MAX_NESTING} deep; a chain of AND or OR needs no parentheses")]
    TooDeep,
    #[error(
        "it has more than {MAX_SEARCHES} CONTAINS terms, counting a string of over 64 bytes as \
         four; use =, IN, STARTSWITH or ENDSWITH"
    )]
    TooManySearches,
    #[error("{0} is not allowed here; {1}")]
    Character(Excerpt, &'static str),
    #[error("this string never ends; close it with ', and write '' for a quote inside it")]
    OpenString,
    #[error("this comment never ends; close it with */")]
    OpenComment,
    #[error("{0} is too large a number; to compare it as text, put it in single quotes")]
    HugeNumber(Excerpt),
    #[error("{0} starts with a zero; drop it, or use single quotes to compare as text")]
    LeadingZero(Excerpt),
    #[error("found {found}; expected {expected}")]
    Unexpected { found: Excerpt, expected: &'static str },
    #[error("it ends too soon; expected {0}")]
    Unfinished(&'static str),
    #[error("there is no LIKE; use CONTAINS, STARTSWITH or ENDSWITH")]
    Like,
    #[error("this is a value, not a condition; compare it with something, as in a = 1")]
    NotACondition,
    #[error(
        "only numbers and properties have an order; write a number without quotes, and \
         parentheses around what follows NOT"
    )]
    NoOrder,
    #[error("nothing equals NULL; use IS NULL or IS NOT NULL")]
    EqualsNull,
    #[error("TRUE and FALSE cannot equal a number or a string; compare a property with them")]
    MixedConstants,
    #[error("the bounds of BETWEEN are reversed; put the lower one first")]
    ReversedBounds,
    #[error("IN needs a property's name before it, as in a IN ('x') or a NOT IN ('x')")]
    InWithoutProperty,
}
