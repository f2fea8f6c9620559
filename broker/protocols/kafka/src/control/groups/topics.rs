//! The cluster's topics, as a group of the consumer protocol needs to know them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use regex_lite::RegexBuilder;
use ringmq_access::{Actions, Kind};
use ringmq_control::cluster_view::ClusterView;

use crate::control::Asker;
use crate::groups::{Topic, Topics};

const MAX_REGEX_BYTES: usize = 16 << 10;
/// Matching takes time in proportion to this.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Regular expressions and the names that they match, together.
const MAX_CACHED: usize = 1 << 16;

type Names = Rc<[Arc<str>]>;

#[derive(Default)]
struct Cache {
    view: Weak<ClusterView>,
    version: u64,
    /// By tenant and regular expression, which all members of a group usually share.
    matches: HashMap<(Option<String>, String), Names>,
    size: usize,
}

#[derive(Default)]
pub(super) struct TopicCache(RefCell<Cache>);

pub(super) struct SeenTopics<'a> {
    cache: &'a RefCell<Cache>,
    view: Arc<ClusterView>,
    asker: &'a Asker,
}

impl TopicCache {
    pub(super) fn seen_by<'a>(
        &'a self,
        asker: &'a Asker,
        view: Arc<ClusterView>,
    ) -> SeenTopics<'a> {
        let mut cache = self.0.borrow_mut();
        if cache.view.as_ptr() != Arc::as_ptr(&view) {
            let version = cache.version + 1;
            *cache = Cache { view: Arc::downgrade(&view), version, ..Cache::default() };
        }
        SeenTopics { cache: &self.0, view, asker }
    }
}

impl SeenTopics<'_> {
    fn search(&self, regex: &str) -> Result<Names, String> {
        if regex.len() > MAX_REGEX_BYTES {
            return Err("a regular expression has at most 16 KiB; list the topics instead".into());
        }
        let compile = |regex: &str| {
            let compiled = RegexBuilder::new(regex).size_limit(MAX_COMPILED_BYTES).build();
            compiled.map_err(|why| format!("the subscription is no regular expression: {why}"))
        };
        // Alone first, since a stray parenthesis would pair up with those around it.
        let whole = compile(regex).and_then(|_| compile(&format!("^(?:{regex})$")))?;
        let matches =
            |name: &Arc<str>| self.asker.shown(name).is_some_and(|it| whole.is_match(&it));
        let mut names =
            Vec::from_iter(self.view.topics().map(|it| it.name.clone()).filter(matches));
        names.sort_unstable();
        Ok(names.into())
    }
}

impl Topics for SeenTopics<'_> {
    fn version(&self) -> u64 {
        self.cache.borrow().version
    }

    fn find(&self, name: &str) -> Option<Topic> {
        self.view.topic(name).map(|it| Topic { id: it.id, partitions: it.partition_count() as i32 })
    }

    fn matching(&self, regex: &str) -> Result<Vec<String>, String> {
        let (who, cache) = (&self.asker.who, &mut *self.cache.borrow_mut());
        let key = (who.tenant().map(String::from), regex.to_owned());
        let names = match cache.matches.get(&key) {
            Some(names) => Rc::clone(names),
            None => {
                let names = self.search(regex)?;
                if cache.size > MAX_CACHED {
                    (cache.matches, cache.size) = Default::default();
                }
                cache.size += 1 + regex.len() / 16 + names.len();
                cache.matches.insert(key, Rc::clone(&names));
                names
            }
        };
        let readable = names.iter().filter(|name| who.may(Actions::SUB, Kind::Topic, name));
        Ok(readable.map(|name| name.to_string()).collect())
    }
}
