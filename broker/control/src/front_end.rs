//! What the control plane needs from the protocol that keeps the clients' sessions.

pub trait FrontEnd {
    /// How many connections are in a consumer group.
    fn members(&self, group: &str) -> usize;

    /// The groups whose online members subscribe to a topic.
    fn subscribers(&self, topic: &str) -> Vec<String>;

    /// How a group's members disagree, if they do.
    fn conflict(&self, group: &str) -> Option<String>;

    /// Its own counts, under the names that the broker's status gives them.
    fn counts(&self) -> Vec<(&'static str, u64)>;

    /// Tells the members of a broadcast group, each of which has offsets of its own.
    fn announce_reset(&self, reset: &OffsetReset<'_>);
}

/// Where a group has been moved to in a topic.
pub struct OffsetReset<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// The time that was asked for.
    pub unix_millis: i64,
    /// Each queue's number, and the group's offset in it.
    pub offsets: Vec<(i32, u64)>,
}
