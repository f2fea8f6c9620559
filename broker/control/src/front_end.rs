//! What the control plane needs from the protocols that keep the clients' sessions.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};

use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;

pub type Check<'a> = Pin<Box<dyn Future<Output = Result<(), Error>> + 'a>>;

pub trait FrontEnd {
    /// The protocol's name, as an operator knows it.
    fn protocol(&self) -> &'static str;

    /// How many members a consumer group has.
    fn members(&self, group: &str) -> usize;

    /// The id and the address of each member, for another protocol's tools.
    fn clients(&self, _group: &str) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The topics of a group's members, unless the catalog has them as its subscriptions.
    fn topics(&self, _group: &str) -> Vec<String> {
        Vec::new()
    }

    /// The groups whose online members subscribe to a topic.
    fn subscribers(&self, topic: &str) -> Vec<String>;

    /// How a group's members disagree, if they do.
    fn conflict(&self, _group: &str) -> Option<String> {
        None
    }

    /// Its own counts, under the names that the broker's status gives them.
    fn counts(&self) -> Vec<(&'static str, u64)>;

    /// Refuses if the group has members that would undo a reset or a deletion of its offsets.
    fn check_idle<'a>(&'a self, _group: &'a str) -> Check<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Tells the members of a broadcast group, each of which has offsets of its own.
    fn announce_reset(&self, _reset: &OffsetReset<'_>) {}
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

/// All protocols together. Each is owned by its service, which owns the control plane too.
#[derive(Default)]
pub struct FrontEnds(RefCell<Vec<Weak<dyn FrontEnd>>>);

impl FrontEnds {
    pub fn add(&self, front_end: &Rc<impl FrontEnd + 'static>) {
        self.0.borrow_mut().push(Rc::downgrade(front_end) as _);
    }

    fn all(&self) -> impl Iterator<Item = Rc<dyn FrontEnd>> + use<> {
        Vec::from_iter(self.0.borrow().iter().filter_map(Weak::upgrade)).into_iter()
    }

    /// The front end of another protocol than `own` that has members in the group, if any.
    pub fn other_in(&self, group: &str, own: &str) -> Option<Rc<dyn FrontEnd>> {
        self.all().find(|it| it.protocol() != own && it.members(group) > 0)
    }

    /// Protocols share out queues in their own ways, so a group's members must all have one.
    pub fn check_sole(&self, group: &str, own: &str) -> Result<(), Error> {
        self.other_in(group, own).map_or(Ok(()), |other| {
            Err(ErrorKind::Forbidden.because(format!(
                "the group {} has {} consumers; stop those before {own} consumers use it, or \
                 choose another group",
                Excerpt::of(group),
                other.protocol()
            )))
        })
    }

    /// See [`FrontEnd::check_idle`].
    pub async fn check_idle(&self, group: &str) -> Result<(), Error> {
        for front_end in self.all() {
            front_end.check_idle(group).await?;
        }
        Ok(())
    }

    pub(crate) fn members(&self, group: &str) -> usize {
        self.all().map(|it| it.members(group)).sum()
    }

    /// That of the group's members, if it has any.
    pub(crate) fn protocol(&self, group: &str) -> Option<&'static str> {
        self.all().find(|it| it.members(group) > 0).map(|it| it.protocol())
    }

    pub(crate) fn topics(&self, group: &str) -> Vec<String> {
        self.all().flat_map(|it| it.topics(group)).collect()
    }

    pub(crate) fn subscribers(&self, topic: &str) -> Vec<String> {
        self.all().flat_map(|it| it.subscribers(topic)).collect()
    }

    pub(crate) fn conflict(&self, group: &str) -> Option<String> {
        let first = self.protocol(group)?;
        let mixed = self.other_in(group, first).map(|other| {
            let other = other.protocol();
            format!("both {first} and {other} consumers are members; stop those of one protocol")
        });
        mixed.or_else(|| self.all().find_map(|it| it.conflict(group)))
    }

    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.all().flat_map(|it| it.counts())
    }

    pub(crate) fn announce_reset(&self, reset: &OffsetReset<'_>) {
        self.all().for_each(|it| it.announce_reset(reset));
    }
}
