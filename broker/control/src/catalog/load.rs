//! Reading the catalog from a store that has just been opened.

use foldhash::{HashMap, HashSet};
use ringmq_config::BrokerConfig;
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::{Catalog, PolicyRow, Row};
use ringmq_records::name;
use ringmq_store::{LogId, Now, OpenLog, QueueId};

use super::editor::{Editor, NEXT_GROUP_KEY, NEXT_QUEUES_KEY};
use super::former_readers::FormerReaders;
use super::{built_in, copied};
use crate::Store;
use crate::error::StartError;
use ringmq_cluster::catalog::{self as cluster, ClusterCatalog};

#[derive(Default)]
pub struct Loaded {
    pub editor: Editor,
    pub catalog: Catalog,
    /// The queues of deleted topics that their logs have not yet dropped.
    pub deleted: Vec<QueueRef>,
}

/// Unless the store is a copy, it also brings the built-in topics in line with `config`. Blocks.
pub fn load(store: &mut Store, config: &BrokerConfig) -> Result<Loaded, StartError> {
    if store.catalog.is_copy() {
        return Ok(Loaded { catalog: copied::read(store, config), ..Loaded::default() });
    }
    let mut editor = Editor::for_logs(&store.logs, config);
    let (mut catalog, mut used_at_deletion) = (Catalog::default(), Vec::new());
    let logs: HashMap<_, _> = store.logs.iter().map(|open| (open.log.id(), &open.log)).collect();
    let is_dropped = |queue: &QueueRef| logs[&queue.log].is_dropped(queue.id);
    let mut half_deleted = Vec::new();
    for (key, value) in store.catalog.rows("") {
        let bad_row =
            |cause| StartError::Catalog { key: String::from_utf8_lossy(key).into(), cause };
        let bad_json = |error: serde_json::Error| bad_row(error.to_string());
        if let Some(row) = Row::decode(key, value) {
            let row = row.map_err(bad_json)?;
            editor.check_stored(&row).map_err(bad_row)?;
            // Each log is replicated and repaired by itself, so a row can outlast its queues.
            if let Row::Topic(topic) = &row
                && topic.queues.iter().any(is_dropped)
            {
                tracing::warn!("finishing the deletion of the topic {}", topic.name());
                editor.reserve(&row);
                half_deleted.push(key.to_vec());
                continue;
            }
            editor.insert(&mut catalog, row);
        } else if let Some(row) = PolicyRow::decode(key, Some(value)) {
            catalog.set_policy(row.map_err(bad_row)?);
        } else if key == NEXT_QUEUES_KEY.as_bytes() {
            used_at_deletion = serde_json::from_slice(value).map_err(bad_json)?;
        } else if key == FormerReaders::KEY.as_bytes() {
            editor.former_readers = serde_json::from_slice(value).map_err(bad_json)?;
        } else if key == NEXT_GROUP_KEY.as_bytes() {
            let next = serde_json::from_slice(value).map_err(bad_json)?;
            editor.next_group = editor.next_group.max(next);
        }
    }
    for &(log, used) in &used_at_deletion {
        editor.next_queue.entry(LogId(log)).and_modify(|next| *next = (*next).max(used));
    }
    let mut rows = Vec::new();
    if !half_deleted.is_empty() {
        used_at_deletion = editor.next_queue.iter().map(|(log, next)| (log.0, *next)).collect();
        let value = serde_json::to_vec(&used_at_deletion).expect("it has only numbers");
        rows.push((NEXT_QUEUES_KEY.into(), value));
    }
    let deleted = undropped(store, &catalog, &used_at_deletion);
    for topic in built_in::topics(config) {
        let row = editor.topic(&catalog, topic, config);
        if let Some(row) = row.map_err(|error| StartError::BuiltInTopic(error.message))? {
            rows.push(row.encode());
            editor.insert(&mut catalog, row);
        }
    }
    warn_of_ignored_attributes(&catalog);
    store.catalog.put_blocking(rows, Now::read())?;
    // If a crash comes before this is written, the next start does it again.
    half_deleted.iter().for_each(|key| store.catalog.remove(key, Default::default()));
    if !config.auto_create_topic_enable {
        catalog.hide_topic(name::AUTO_CREATE_TOPIC);
    }
    Ok(Loaded { editor, catalog, deleted })
}

pub fn load_cluster_catalog(store: &Store) -> Result<ClusterCatalog, StartError> {
    let mut catalog = ClusterCatalog::default();
    for (key, value) in store.catalog.rows("") {
        let bad_row =
            |cause| StartError::Catalog { key: String::from_utf8_lossy(key).into(), cause };
        if let Some(row) = cluster::Row::decode(key, Some(value)) {
            catalog.apply(row.map_err(bad_row)?);
        }
    }
    Ok(catalog)
}

/// Earlier versions stored any attribute.
fn warn_of_ignored_attributes(catalog: &Catalog) {
    let topics = catalog.topics().map(|topic| &topic.settings);
    let of_topics =
        topics.flat_map(|it| it.attributes_missing_from(&it.without_ignored_attributes()));
    let mut all = of_topics.chain(catalog.groups().flat_map(|it| it.settings.ignored_attributes()));
    if let Some(first) = all.next() {
        let (count, first) = (1 + all.count(), first.escape_debug());
        tracing::warn!("{count} stored attributes have no effect, such as {first}; remove them");
    }
}

/// The queues that existed at the last deletion, have no topic, and are not dropped.
fn undropped(store: &Store, catalog: &Catalog, used: &[(u16, u32)]) -> Vec<QueueRef> {
    let live: HashSet<_> = catalog.topics().flat_map(|topic| &topic.queues).collect();
    let mut queues = Vec::new();
    for OpenLog { log, .. } in &store.logs {
        let used = used.iter().find(|(id, _)| *id == log.id().0).map_or(0, |&(_, used)| used);
        let all = log.undropped_below(QueueId(used)).map(|id| QueueRef { log: log.id(), id });
        queues.extend(all.filter(|queue| !live.contains(queue)));
    }
    queues
}
