//! A subscription by tags, such as `TagA || TagB`.

use smallvec::SmallVec;

use crate::limits::MAX_FILTER_TAGS;
use crate::properties::tag_hash;

/// Matches by hash, so that no record need be read. Clients check the tags themselves again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagFilter {
    /// Sorted. `None` matches everything.
    hashes: Option<SmallVec<[i32; 8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TagFilterError {
    #[error("the subscription names no tag; write `*` or `TagA || TagB`")]
    NoTags,
    #[error("the subscription names more than {MAX_FILTER_TAGS} tags; use fewer, or `*`")]
    TooManyTags,
}

impl TagFilter {
    pub const ALL: Self = Self { hashes: None };

    pub fn parse(expression: &str) -> Result<Self, TagFilterError> {
        if matches!(expression, "" | "*") {
            return Ok(Self::ALL);
        }
        let mut hashes: SmallVec<_> = Self::tags(expression)
            .take(MAX_FILTER_TAGS + 1)
            .map(|tag| tag_hash(tag.as_bytes()))
            .collect();
        match hashes.len() {
            0 => return Err(TagFilterError::NoTags),
            1..=MAX_FILTER_TAGS => hashes.sort_unstable(),
            _ => return Err(TagFilterError::TooManyTags),
        }
        Ok(Self { hashes: Some(hashes) })
    }

    /// The tags that an expression other than `*` names.
    pub fn tags(expression: &str) -> impl Iterator<Item = &str> {
        expression
            .split("||")
            .map(|tag| tag.trim_matches(|c| c <= ' '))
            .filter(|tag| !tag.is_empty())
    }

    #[inline]
    pub fn is_all(&self) -> bool {
        self.hashes.is_none()
    }

    #[inline]
    pub fn matches(&self, hash: i32) -> bool {
        self.hashes.as_ref().is_none_or(|hashes| hashes.binary_search(&hash).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_tags_match() {
        let filter = TagFilter::parse(" TagB||  || 订单 ||TagA").unwrap();
        for (tag, matches) in
            [("TagA", true), ("TagB", true), ("订单", true), ("C", false), ("", false)]
        {
            assert_eq!(filter.matches(tag_hash(tag.as_bytes())), matches, "{tag}");
        }
        assert!(TagFilter::parse("*").unwrap().matches(0));
        assert!(TagFilter::parse("").unwrap().is_all());
    }

    #[test]
    fn no_tags_and_too_many_are_refused() {
        assert_eq!(TagFilter::parse("||"), Err(TagFilterError::NoTags));
        assert!(TagFilter::parse(&"a||".repeat(MAX_FILTER_TAGS)).is_ok());
        let too_many = "a||".repeat(MAX_FILTER_TAGS + 1);
        assert_eq!(TagFilter::parse(&too_many), Err(TagFilterError::TooManyTags));
    }
}
