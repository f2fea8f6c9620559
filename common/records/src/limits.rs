//! The bounds on names, properties and filters.

/// A topic's name, unless it is a group's retry or dead-letter topic.
pub const MAX_TOPIC_BYTES: usize = 249;
/// The longest topic name that RocketMQ's clients accept.
pub const MAX_ALIAS_BYTES: usize = 127;
pub const MAX_GROUP_BYTES: usize = 255;
/// A message's properties as stored, with those that the broker adds.
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;
/// Tags in one subscription.
pub const MAX_FILTER_TAGS: usize = 1024;
/// What a batch or a body may inflate to: sixteen times what RocketMQ's producers allow a body.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;
