//! The cluster's topics, as a group of the consumer protocol needs to know them.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use ringmq_access::{Actions, Identity, Kind};
use ringmq_control::Shared;
use ringmq_control::cluster_view::ClusterView;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::control::Asker;
use crate::control::pattern::whole_match;
use crate::groups::{Topic, Topics};
use crate::names;

const MAX_REGEX_BYTES: usize = 16 << 10;
/// Regular expressions and the names that they match, together.
const MAX_CACHED: usize = 1 << 16;

/// The names that match, in order, or why there is no regular expression.
type Names = Result<Arc<[Arc<str>]>, String>;

#[derive(Default)]
struct Cache {
    view: Weak<ClusterView>,
    version: u64,
    /// By tenant and regular expression, which all members of a group usually share.
    matches: HashMap<(Option<String>, String), Names>,
    size: usize,
}

#[derive(Default)]
pub(super) struct TopicCache {
    cache: RefCell<Cache>,
    /// Searches go one at a time, so that the members of a group share one.
    searching: Mutex<()>,
}

pub(super) struct Matched {
    regex: String,
    names: Names,
    version: u64,
}

pub(super) struct SeenTopics<'a> {
    view: Arc<ClusterView>,
    version: u64,
    matched: Option<Matched>,
    who: &'a Identity<'static>,
}

fn search(view: &ClusterView, who: &Identity<'_>, regex: &str) -> Names {
    let whole = whole_match(regex)?;
    let matches = |name: &Arc<str>| names::shown(who, name).is_some_and(|it| whole.is_match(&it));
    let mut names = Vec::from_iter(view.topics().map(|it| it.name.clone()).filter(matches));
    names.sort_unstable();
    Ok(names.into())
}

impl TopicCache {
    /// The newest view and its version, for which the cache is from now on.
    fn newest(&self, shared: &Shared) -> (Arc<ClusterView>, u64) {
        let (view, mut cache) = (shared.cluster.load_full(), self.cache.borrow_mut());
        if cache.view.as_ptr() != Arc::as_ptr(&view) {
            let version = cache.version + 1;
            *cache = Cache { view: Arc::downgrade(&view), version, ..Cache::default() };
        }
        (view, cache.version)
    }

    /// It matches on another thread, since a client's expression can take seconds.
    pub(super) async fn search(&self, shared: &Shared, asker: &Asker, regex: String) -> Matched {
        let (key, mut turn) = ((asker.who.tenant().map(String::from), regex.clone()), None);
        loop {
            let (view, version) = self.newest(shared);
            let cached = match regex.len() {
                ..=MAX_REGEX_BYTES => self.cache.borrow().matches.get(&key).cloned(),
                _ => Some(Err("a regular expression has at most 16 KiB; list the topics".into())),
            };
            if let Some(names) = cached {
                return Matched { regex, names, version };
            }
            if turn.is_none() {
                turn = Some(self.searching.lock().await);
                continue;
            }
            let (who, text) = (asker.who.clone(), regex.clone());
            let names = spawn_blocking(move || search(&view, &who, &text)).await;
            let names = names.unwrap_or_else(|why| Err(why.to_string()));
            let cache = &mut *self.cache.borrow_mut();
            if cache.size > MAX_CACHED {
                (cache.matches, cache.size) = Default::default();
            }
            if cache.version == version {
                cache.size += 1 + regex.len() / 16 + names.as_ref().map_or(0, |it| it.len());
                cache.matches.insert(key, names.clone());
            }
            return Matched { regex, names, version };
        }
    }

    pub(super) fn seen_by<'a>(
        &self,
        shared: &Shared,
        asker: &'a Asker,
        matched: Option<Matched>,
    ) -> SeenTopics<'a> {
        let (view, version) = self.newest(shared);
        SeenTopics { view, version, matched, who: &asker.who }
    }
}

impl Topics for SeenTopics<'_> {
    fn version(&self) -> u64 {
        self.version
    }

    fn matched_version(&self) -> u64 {
        self.matched.as_ref().map_or(self.version, |it| it.version)
    }

    fn find(&self, name: &str) -> Option<Topic> {
        self.view.topic(name).map(|it| Topic { id: it.id, partitions: it.partition_count() as i32 })
    }

    fn matching(&self, regex: &str) -> Result<Vec<String>, String> {
        let matched = self.matched.as_ref().filter(|it| it.regex == regex);
        let matched = matched.ok_or("another request has changed this member's subscription")?;
        let names = matched.names.clone()?;
        let readable = names.iter().filter(|name| self.who.may(Actions::SUB, Kind::Topic, name));
        Ok(readable.map(|name| name.to_string()).collect())
    }
}
