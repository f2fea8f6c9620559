//! Creating, changing and deleting the catalog's rows.
//!
//! A change is synced to log 0 before it is published, so no message or offset is ever stored
//! under an id that a crash could forget.

use std::rc::Rc;
use std::sync::Arc;

use ringmq_client::Registrar;
use ringmq_cluster::{GroupSettings, TopicSettings, perm};
use ringmq_engine::catalog::{
    Catalog, ConsumeMode, GROUP_KEY, Group, PolicyRow, Row, TOPIC_KEY, Topic,
};
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef, ShardCommand, by_log};
use ringmq_records::{Excerpt, name};
use ringmq_store::{AppendError, ChangedRow, LogId};
use serde::Serialize;
use tokio::sync::Mutex;
use tracing::info;

use super::built_in::is_built_in;
use super::copied::{self, RouteChange};
use super::editor::{Editor, NEXT_GROUP_KEY, NEXT_QUEUES_KEY};
use super::former_readers::FormerReaders;
use super::tenants;
use crate::catalog_index::CatalogIndex;
use crate::cluster_view::ViewWriter;
use crate::offsets::Offsets;
use crate::security::keep_store_private;
use crate::shared::Shared;

/// The most topics that a group has a mode for. They are stored in the group's row.
const MAX_MODES: usize = 1024;
/// The most users, and the most quota entities. Every change makes the data threads' tables anew.
const MAX_POLICY_ROWS: usize = 10_000;

pub struct CatalogWriter {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    registrar: Registrar,
    offsets: Rc<Offsets>,
    view: Rc<ViewWriter>,
    /// Held from planning a change until it is published.
    editor: Mutex<Editor>,
}

impl CatalogWriter {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        index: &Rc<CatalogIndex>,
        registrar: &Registrar,
        offsets: &Rc<Offsets>,
        view: &Rc<ViewWriter>,
        editor: Editor,
    ) -> Self {
        let (registrar, editor) = (registrar.clone(), Mutex::new(editor));
        Self {
            shared: shared.clone(),
            index: index.clone(),
            registrar,
            offsets: offsets.clone(),
            view: view.clone(),
            editor,
        }
    }

    /// Creates or updates a topic, with what `change` makes of its current settings.
    pub async fn update_topic(
        &self,
        name: &str,
        change: impl FnOnce(Option<&TopicSettings>) -> Result<TopicSettings, Error>,
    ) -> Result<(), Error> {
        self.refuse_built_in(name)?;
        self.change(|editor, catalog| {
            let settings = change(catalog.topic(name).map(|topic| &topic.settings))?;
            editor.topic(catalog, settings, &self.shared.live())
        })
        .await
    }

    /// Creates or updates a topic, unless `change` gives `None` for the current one.
    pub(crate) async fn shape_topic(
        &self,
        name: &str,
        change: impl FnOnce(Option<&Topic>) -> Result<Option<TopicSettings>, Error>,
    ) -> Result<(), Error> {
        self.refuse_built_in(name)?;
        self.change(|editor, catalog| match change(catalog.topic(name).map(Arc::as_ref))? {
            Some(settings) => editor.topic(catalog, settings, &self.shared.live()),
            None => Ok(None),
        })
        .await
    }

    /// Refuses what creating or updating the topic would, and changes nothing.
    pub(crate) async fn check_topic(&self, settings: TopicSettings) -> Result<(), Error> {
        self.refuse_built_in(&settings.name)?;
        self.change(|editor, catalog| {
            let row = editor.topic(catalog, settings, &self.shared.live())?;
            row.map_or(Ok(()), |row| tenants::check(&row, catalog, &self.index)).map(|()| None)
        })
        .await?;
        Ok(self.shared.ask(LogId::CATALOG, LogCommand::Status).await?.writable?)
    }

    /// Creates the topic unless one of that name exists.
    pub async fn ensure_topic(&self, topic: TopicSettings) -> Result<(), Error> {
        if self.shared.catalog().topic(&topic.name).is_some() {
            return Ok(());
        }
        self.change(|editor, catalog| match catalog.topic(&topic.name) {
            Some(_) => Ok(None),
            None => editor.topic(catalog, topic, &self.shared.live()),
        })
        .await
    }

    /// Creates the topic that a send names, from `template` if that allows it.
    pub async fn auto_create_topic(
        &self,
        name: &str,
        template: &str,
        queues: i32,
    ) -> Result<(), Error> {
        name::check_topic(name)?;
        // The cluster's and the broker's own topics are inheritable too.
        let inherited = inherit(&self.shared.catalog(), name, template, queues)
            .filter(|_| self.shared.config.auto_create_topic_enable);
        // A consumer may have to put a message back before its first heartbeat.
        let retry = || name::is_retry_topic(name).then(|| TopicSettings::new(name, 1));
        self.ensure_topic(inherited.or_else(retry).ok_or_else(|| Error::unknown_topic(name))?).await
    }

    /// A topic of the same name will have new queues, and so inherit nothing. As in RocketMQ,
    /// the caller removes the route, and a topic that does not exist is no error.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.delete_topic_if(name, |_| true).await
    }

    pub(crate) async fn delete_topic_if(
        &self,
        name: &str,
        is_meant: impl FnOnce(&Topic) -> bool,
    ) -> Result<(), Error> {
        self.refuse_built_in(name)?;
        let mut editor = self.editor.lock().await;
        let catalog = self.shared.catalog();
        if catalog.topic(name).is_some_and(|topic| !is_meant(topic)) {
            return Ok(());
        }
        for topic in self.index.pop_retries(name).iter().chain(catalog.topic(name)) {
            let name = topic.name();
            self.remember_readers(&mut editor, topic).await?;
            let next = editor.next_queue.iter().map(|(log, next)| (log.0, *next));
            self.put_json(NEXT_QUEUES_KEY, &Vec::from_iter(next)).await?;
            let key = format!("{TOPIC_KEY}{name}");
            self.put_row(key.clone(), None).await?;
            editor.queues_placed -= topic.queues.len();
            self.publish(&key, |catalog| catalog.remove_topic(name));
            self.registrar.remove_topic(name);
            drop_queues(&self.shared, &topic.queues);
            info!("topic {name} is deleted");
        }
        Ok(())
    }

    /// Stores which groups are consuming the topic, which is about to be deleted.
    async fn remember_readers(&self, editor: &mut Editor, topic: &Topic) -> Result<(), Error> {
        let groups = self.offsets.online_readers(topic).await?;
        let readers = editor.former_readers.with(topic.name(), &groups);
        if readers != editor.former_readers {
            self.put_json(FormerReaders::KEY, &readers).await?;
            editor.former_readers = readers;
        }
        Ok(())
    }

    /// Creates or updates a group, with what `change` makes of its current settings.
    pub async fn update_group(
        &self,
        name: &str,
        change: impl FnOnce(Option<&GroupSettings>) -> Result<GroupSettings, Error>,
    ) -> Result<(), Error> {
        self.change(|editor, catalog| {
            let settings = change(catalog.group(name).map(|group| &group.settings))?;
            editor.group(catalog, settings, &self.shared.live())
        })
        .await
    }

    /// The group, which is created if groups are created on first use.
    pub async fn ensure_group(&self, name: &str) -> Result<Arc<Group>, Error> {
        let config = &self.shared.live();
        let may_create = config.auto_create_subscription_group || name::is_system_group(name);
        if self.shared.catalog().group(name).is_none() && may_create && !self.shared.is_copy {
            self.change(|editor, catalog| match catalog.group(name) {
                Some(_) => Ok(None),
                None => editor.group(catalog, GroupSettings::new(name), config),
            })
            .await?;
        }
        self.shared.catalog().require_group(name).cloned()
    }

    pub async fn set_mode(
        &self,
        group: &str,
        topic: String,
        mode: ConsumeMode,
    ) -> Result<(), Error> {
        self.change(|_, catalog| {
            let mut group = Group::clone(catalog.require_group(group)?);
            let differs = group.modes.insert(topic, mode) != Some(mode);
            if group.modes.len() > MAX_MODES {
                let why = format!("a group has modes for {MAX_MODES} topics at most; use another");
                return Err(ErrorKind::LimitReached.because(why));
            }
            Ok(differs.then(|| Row::Group(Arc::new(group))))
        })
        .await
    }

    /// Deletes a group and keeps its offsets, from which a new group of this name goes on.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        self.change(|_, catalog| {
            if catalog.deleted_groups().len() >= self.shared.live().max_groups {
                return Err(ErrorKind::LimitReached.because(
                    "the broker keeps the offsets of maxGroups deleted groups already; delete \
                     this one with its offsets",
                ));
            }
            let deleted =
                |id| Group { is_deleted: true, ..Group::new(id, GroupSettings::new(name)) };
            Ok(catalog.group(name).map(|group| Row::Group(Arc::new(deleted(group.id)))))
        })
        .await
    }

    pub async fn delete_group_with_offsets(&self, name: &str) -> Result<(), Error> {
        self.refuse_on_slave()?;
        let editor = self.editor.lock().await;
        if let Some(id) = self.shared.catalog().offsets_of(name) {
            self.put_json(NEXT_GROUP_KEY, &editor.next_group).await?;
            let key = format!("{GROUP_KEY}{name}");
            self.put_row(key.clone(), None).await?;
            self.publish(&key, |catalog| catalog.remove_group(name));
            self.shared.threads.iter().for_each(|it| it.send(ShardCommand::DropGroup(id)));
            info!("consumer group {name} is deleted");
        }
        Ok(())
    }

    /// Stores and publishes the row that `plan` makes, if any, and then awaits `enforce` before
    /// another change can be planned.
    pub(crate) async fn change_policy(
        &self,
        plan: impl FnOnce(&Catalog) -> Result<Option<PolicyRow>, Error>,
        enforce: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let _turn = self.editor.lock().await;
        if let Some(row) = plan(&self.shared.catalog())? {
            check_room(&self.shared.catalog(), &row)?;
            if matches!(row, PolicyRow::User(..)) {
                keep_store_private(&self.shared.config);
            }
            let (key, value) = row.encode();
            self.put_row(key, value).await?;
            self.shared.publish(|catalog| catalog.set_policy(row));
            enforce.await;
        }
        Ok(())
    }

    /// On a slave: publishes the rows that have come from its master.
    pub(crate) fn copy_rows(&self, rows: &[ChangedRow]) {
        let (Shared { message_logs, config, .. }, mut added) = (&*self.shared, Vec::new());
        self.shared.publish(|catalog| {
            for (key, value) in rows {
                match copied::apply(catalog, key, value.as_deref(), message_logs, config) {
                    Some(RouteChange::Set(topic)) => added.push(topic),
                    Some(RouteChange::Remove(name)) => self.registrar.remove_topic(&name),
                    None => {}
                }
                self.index.refresh(&String::from_utf8_lossy(key), catalog);
            }
        });
        let names =
            rows.iter().filter_map(|(key, _)| str::from_utf8(key).ok()?.strip_prefix(TOPIC_KEY));
        self.view.refresh_topics(names.map(String::from));
        if !added.is_empty() {
            let registrar = self.registrar.clone();
            tokio::task::spawn_local(async move { registrar.add_topics(added).await });
        }
    }

    /// Stores and publishes the row that `plan` makes from the newest catalog, if any.
    async fn change(
        &self,
        plan: impl FnOnce(&Editor, &Catalog) -> Result<Option<Row>, Error>,
    ) -> Result<(), Error> {
        self.refuse_on_slave()?;
        let mut editor = self.editor.lock().await;
        let before = self.shared.catalog();
        let Some(row) = plan(&editor, &before)? else {
            return Ok(());
        };
        tenants::check(&row, &before, &self.index)?;
        // Clients retry a refused creation without end, so a certain refusal must reserve no ids.
        self.shared.ask(LogId::CATALOG, LogCommand::Status).await?.writable?;
        editor.reserve(&row);
        let (key, value) = row.encode();
        self.put_row(key.clone(), Some(value)).await?;
        editor.count(&row, &before);
        self.publish(&key, |catalog| catalog.insert(row.clone()));
        if let Row::Topic(topic) = &row
            && before.topic(topic.name()).is_none()
        {
            let readers = editor.former_readers.of(topic.name());
            self.offsets.rewind_former_readers(topic, readers).await;
        }
        drop(editor);
        match row {
            Row::Topic(topic) => {
                let (name, queues) = (topic.name(), topic.queue_count());
                info!("topic {name} has {queues} queues, in the storage class {}", topic.class);
                // A client that has created a topic asks for its route next.
                if topic.has_route() {
                    self.registrar.add_topics(vec![topic.settings.clone()]).await;
                }
            }
            Row::Group(group) => {
                let state =
                    if group.is_deleted { "deleted, but for its offsets" } else { "set up" };
                info!("consumer group {} is {state}", group.name());
            }
        }
        Ok(())
    }

    /// Publishes a change to the topic or the group whose row has this key.
    fn publish(&self, key: &str, change: impl FnOnce(&mut Catalog)) {
        self.shared.publish(change);
        self.index.refresh(key, &self.shared.catalog());
        self.view.refresh_topics(key.strip_prefix(TOPIC_KEY).map(String::from));
    }

    /// Sets a row of log 0, or removes it.
    async fn put_row(&self, key: String, value: Option<Vec<u8>>) -> Result<(), Error> {
        self.shared.write(LogId::CATALOG, |done| LogCommand::PutRow { key, value, done }).await
    }

    async fn put_json(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.put_row(key.into(), Some(serde_json::to_vec(value).expect("it has no maps"))).await
    }

    fn refuse_on_slave(&self) -> Result<(), Error> {
        let why = "this broker is a slave; topics and groups are made on its master";
        if self.shared.is_copy { Err(AppendError::Fenced(why.into()).into()) } else { Ok(()) }
    }

    fn refuse_built_in(&self, topic: &str) -> Result<(), Error> {
        if is_built_in(topic, &self.shared.config) {
            let topic = Excerpt::of(topic);
            let why = format!("{topic} is one of the broker's own topics; choose another name");
            return Err(Error::invalid(why));
        }
        Ok(())
    }
}

/// Has the logs forget the queues of deleted topics. Nobody need wait for it: if a crash comes
/// first, the next start finds them again.
pub fn drop_queues(shared: &Shared, queues: &[QueueRef]) {
    by_log(queues).into_iter().for_each(|(log, ids)| shared.tell(log, LogCommand::DropQueues(ids)));
}

/// The topic that a send creates from `template`, if that allows it.
fn inherit(catalog: &Catalog, name: &str, template: &str, queues: i32) -> Option<TopicSettings> {
    let template = &catalog.topic(template)?.settings;
    let queues = u32::try_from(queues).ok().filter(|&queues| queues > 0)?;
    perm::is_inheritable(template.perm).then(|| TopicSettings {
        perm: template.perm & !perm::INHERIT,
        filter_type: template.filter_type,
        ..TopicSettings::new(name, queues.min(template.write_queues))
    })
}

fn check_room(catalog: &Catalog, row: &PolicyRow) -> Result<(), Error> {
    let (what, count) = match row {
        PolicyRow::User(name, Some(_)) if catalog.user(name).is_none() => {
            ("users", catalog.users().len())
        }
        PolicyRow::Limits(entity, Some(_)) if catalog.limits_of(entity).is_none() => {
            ("tenants, topics and groups with quotas", catalog.quota_limits().len())
        }
        _ => return Ok(()),
    };
    if count >= MAX_POLICY_ROWS {
        let why = format!("the broker has room for {MAX_POLICY_ROWS} {what}; delete some");
        return Err(ErrorKind::LimitReached.because(why));
    }
    Ok(())
}
