//! Creating, changing, listing and deleting topics and groups.
//!
//! A change is synced to log 0 before it is published, so no message or offset
//! is ever stored under an id that a crash could forget.

use std::sync::Arc;

use ringmq_access::{Actions, Identity, Kind};
use ringmq_cluster::perm;
use ringmq_records::{Excerpt, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{
    self, DataVersion, SubscriptionGroupConfig, SubscriptionGroupTable, TopicConfig,
    TopicConfigTable,
};
use ringmq_store::{AppendError, ChangedRow, LogId};
use tracing::info;

use super::{Answer, Control, Need, by_log, stopping, success};
use crate::catalog::{Catalog, Editor, Entry, Group, Place, RouteChange, Row};
use crate::rejection::Rejection;
use crate::shared::Shared;

impl Control {
    /// Stores and publishes the row that `plan` makes from the newest catalog, if any.
    pub(super) async fn change(
        &self,
        plan: impl FnOnce(&Editor, &Catalog) -> Result<Option<Row>, Rejection>,
    ) -> Result<(), Rejection> {
        self.refuse_on_slave()?;
        let mut editor = self.editor.lock().await;
        let before = self.catalog();
        let Some(row) = plan(&editor, &before)? else {
            return Ok(());
        };
        // Clients retry a refused creation without end, so a certain refusal must reserve no ids.
        let takes_writes = self.shared.with_log(LogId::CATALOG, |log, _| log.check_writable());
        takes_writes.await.map_err(|_| stopping())??;
        editor.reserve(&row);
        let (key, value) = row.encode();
        self.put_row(key, Some(value)).await?;
        editor.count(&row, Some(&before));
        self.publish(|catalog| catalog.insert(row.clone()));
        if let Row::Topic(topic) = &row
            && before.topic(&topic.config.topic_name).is_none()
        {
            self.rewind_former_readers(&editor, &topic.config.topic_name).await;
        }
        drop(editor);
        match row {
            Row::Topic(topic) => {
                let (name, queues) = (&topic.config.topic_name, topic.queue_count());
                info!("topic {name} has {queues} queues, in the storage class {}", topic.class);
                // A client that has created a topic asks for its route next.
                if topic.has_route() {
                    self.registrar.add_topics(vec![topic.config.settings()]).await;
                }
            }
            Row::Group(group) => {
                let state =
                    if group.is_deleted { "deleted, but for its offsets" } else { "set up" };
                info!("consumer group {} is {state}", group.config.group_name);
            }
        }
        Ok(())
    }

    fn refuse_on_slave(&self) -> Result<(), Rejection> {
        let why = "this broker is a slave; topics and groups are made on its master";
        if self.shared.is_copy { Err(AppendError::Fenced(why.into()).into()) } else { Ok(()) }
    }

    pub(super) fn copy_rows(&self, rows: &[ChangedRow]) {
        let (logs, mut added) = (self.janitor.message_logs(), Vec::new());
        self.publish(|catalog| {
            for (key, value) in rows {
                match catalog.copy_row(key, value.as_deref(), &logs, &self.shared.config) {
                    Some(RouteChange::Set(topic)) => added.push(topic.into()),
                    Some(RouteChange::Remove(name)) => self.registrar.remove_topic(&name),
                    None => {}
                }
            }
        });
        if rows.iter().any(|(key, _)| Entry::decode(key, None).is_some()) {
            self.registry_changed.notify_one();
        }
        if !added.is_empty() {
            let registrar = self.registrar.clone();
            tokio::task::spawn_local(async move { registrar.add_topics(added).await });
        }
    }

    /// Sets a row of log 0, or removes it.
    pub(super) async fn put_row(
        &self,
        key: String,
        value: Option<Vec<u8>>,
    ) -> Result<(), Rejection> {
        self.write(LogId::CATALOG, move |log, _, waiter| {
            match value {
                Some(value) => log.put(key.as_bytes(), &value, waiter),
                None => log.remove(key.as_bytes(), waiter),
            }
            Ok(())
        })
        .await
    }

    /// A topic of the same name will have new queues, and so inherit nothing. As in RocketMQ,
    /// the caller removes the route, and a topic that does not exist is no error.
    pub(super) async fn delete_topic(&self, request: &Command) -> Answer {
        let name = request.required("topic")?;
        self.refuse_built_in(name)?;
        let mut editor = self.editor.lock().await;
        let catalog = self.catalog();
        let resent =
            catalog.topics().filter(|t| name::popped_beside(&t.config.topic_name) == Some(name));
        for topic in resent.chain(catalog.topic(name)) {
            let name = &topic.config.topic_name;
            self.remember_readers(&mut editor, topic).await?;
            let ((ids_key, ids), key) = editor.deletion(name);
            self.put_row(ids_key.into(), Some(ids)).await?;
            self.put_row(key, None).await?;
            editor.deleted(topic);
            self.publish(|catalog| catalog.remove_topic(name));
            self.registrar.remove_topic(name);
            drop_queues(&self.shared, &topic.places);
            info!("topic {name} is deleted");
        }
        Ok(success(request))
    }

    /// As in RocketMQ, the caller deletes its retry and dead-letter topics, and unless
    /// `cleanOffset` is set, a new group of this name goes on from its offsets.
    pub(super) async fn delete_group(&self, request: &Command) -> Answer {
        let name = request.required("groupName")?;
        // The second is its name in 4.9.
        if request.optional("cleanOffset")?.or(request.optional("removeOffset")?) != Some(true) {
            self.change(|_, catalog| Editor::retire_group(catalog, name, &self.live())).await?;
            return Ok(success(request));
        }
        self.refuse_on_slave()?;
        let editor = self.editor.lock().await;
        if let Some(id) = self.catalog().offsets_of(name) {
            let ((ids_key, ids), key) = editor.group_deletion(name);
            self.put_row(ids_key.into(), Some(ids)).await?;
            self.put_row(key, None).await?;
            self.publish(|catalog| catalog.remove_group(name));
            self.on_threads(move |worker| worker.drop_group(id));
            info!("consumer group {name} is deleted");
        }
        Ok(success(request))
    }

    /// Those before one that is refused are made.
    pub(super) async fn update_topics(&self, request: &Command) -> Answer {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List {
            topic_config_list: Vec<TopicConfig>,
        }
        for mut topic in body::decode::<List>(&request.body)?.topic_config_list {
            // Here the names of attributes carry their signs.
            let change = |(name, value): (String, String)| match value.is_empty() {
                true => name,
                false if name.starts_with('+') => format!("{name}={value}"),
                false => format!("+{name}={value}"),
            };
            let changes =
                Vec::from_iter(std::mem::take(&mut topic.attributes).into_iter().map(change));
            self.update_topic(&topic.request_with(&changes.join(","))).await?;
        }
        Ok(success(request))
    }

    pub(super) async fn update_groups(&self, request: &Command) -> Answer {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List {
            group_config_list: Vec<SubscriptionGroupConfig>,
        }
        for group in body::decode::<List>(&request.body)?.group_config_list {
            self.update_group(&Command::new(request.head).with_body(body::encode(&group))).await?;
        }
        Ok(success(request))
    }

    pub(super) fn list_system_topics(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let catalog = self.catalog();
        let names = catalog.topics().map(|topic| topic.config.topic_name.clone());
        let names = names.filter(|name| who.sees(Kind::Topic, name));
        let topic_list = names.filter(|it| Editor::is_built_in(it, &self.shared.config)).collect();
        Ok(success(request)
            .with_body(body::encode(&body::TopicList { topic_list, broker_addr: None })))
    }

    fn refuse_built_in(&self, topic: &str) -> Result<(), Rejection> {
        if Editor::is_built_in(topic, &self.shared.config) {
            let remark = format!(
                "{} is one of the broker's own topics; choose another name",
                Excerpt::of(topic)
            );
            return Err(Rejection::invalid(remark));
        }
        Ok(())
    }

    /// The group, which is created if groups are created on first use.
    pub(super) async fn group(&self, name: &str) -> Result<Arc<Group>, Rejection> {
        self.ensure_group(name).await?;
        self.catalog().group(name).cloned().ok_or_else(|| Rejection::no_group(name))
    }

    pub(super) async fn provide(&self, need: Need) -> Result<(), Rejection> {
        match need {
            Need::Group(name) => self.ensure_group(&name).await,
            Need::DeadLetters(name) => self.ensure_topic(TopicConfig::new(name, 1)).await,
            Need::Topic { name, template, queues } => {
                name::check_topic(&name)?;
                // The cluster's and the broker's own topics are inheritable too.
                let inherited = inherit(&self.catalog(), &name, &template, queues)
                    .filter(|_| self.shared.config.auto_create_topic_enable);
                // A consumer may have to put a message back before its first heartbeat.
                let retry = || name::is_retry_topic(&name).then(|| TopicConfig::new(&name, 1));
                match inherited.or_else(retry) {
                    Some(topic) => self.ensure_topic(topic).await,
                    None => Err(Rejection::no_topic(&name)),
                }
            }
        }
    }

    /// Creates the topic unless one of that name exists.
    pub(super) async fn ensure_topic(&self, topic: TopicConfig) -> Result<(), Rejection> {
        if self.catalog().topic(&topic.topic_name).is_some() {
            return Ok(());
        }
        self.change(|editor, catalog| match catalog.topic(&topic.topic_name) {
            Some(_) => Ok(None),
            None => editor.topic(catalog, topic, &self.live()),
        })
        .await
    }

    pub(super) async fn ensure_group(&self, name: &str) -> Result<(), Rejection> {
        let config = &self.live();
        if self.catalog().group(name).is_some() {
            return Ok(());
        }
        if self.shared.is_copy
            || !config.auto_create_subscription_group && !name::is_system_group(name)
        {
            return Err(Rejection::no_group(name));
        }
        self.change(|editor, catalog| match catalog.group(name) {
            Some(_) => Ok(None),
            None => editor.group(catalog, SubscriptionGroupConfig::new(name), config),
        })
        .await
    }

    pub(super) async fn update_topic(&self, request: &Command) -> Answer {
        let (name, config) = (request.required("topic")?, &self.live());
        self.refuse_built_in(name)?;
        self.change(|editor, catalog| {
            let current = catalog.topic(name).map(|topic| &topic.config);
            let topic = TopicConfig::from_header(&request.fields(), current);
            let topic = topic.map_err(Rejection::invalid)?.merged(request, current);
            editor.topic(catalog, topic.map_err(Rejection::invalid)?, config)
        })
        .await?;
        Ok(success(request))
    }

    pub(super) async fn update_group(&self, request: &Command) -> Answer {
        let group = SubscriptionGroupConfig::decode(&request.body)?;
        self.change(|editor, catalog| {
            let current = catalog.group(&group.group_name).map(|group| &group.config);
            let group = group.merged(request, current).map_err(Rejection::invalid)?;
            editor.group(catalog, group, &self.live())
        })
        .await?;
        Ok(success(request))
    }

    pub(super) fn show_topic(&self, request: &Command) -> Answer {
        let (catalog, name) = (self.catalog(), request.required("topic")?);
        let topic = catalog.topic(name).ok_or_else(|| Rejection::no_topic(name))?;
        Ok(success(request).with_body(body::encode(&topic.config)))
    }

    /// As in RocketMQ, asking about a group creates it if groups are created on first use.
    pub(super) async fn show_group(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let name = request.required("group")?;
        let group = match who.may(Actions::SUB | Actions::CREATE, Kind::Group, name) {
            true => self.group(name).await?,
            false => {
                self.catalog().group(name).cloned().ok_or_else(|| Rejection::no_group(name))?
            }
        };
        Ok(success(request).with_body(body::encode(&group.config)))
    }

    pub(super) fn list_topics(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let catalog = self.catalog();
        let topics = catalog.topics().map(|topic| &topic.config);
        let topics = topics.filter(|it| who.sees(Kind::Topic, &it.topic_name)).cloned();
        let table = TopicConfigTable::new(self.data_version(&catalog), topics);
        Ok(success(request).with_body(body::encode(&table)))
    }

    pub(super) fn list_groups(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let catalog = self.catalog();
        let seen = catalog.groups().filter(|it| who.sees(Kind::Group, &it.config.group_name));
        let named = seen.map(|group| (group.config.group_name.clone(), group.config.clone()));
        let table = SubscriptionGroupTable {
            data_version: self.data_version(&catalog),
            subscription_group_table: named.collect(),
        };
        Ok(success(request).with_body(body::encode(&table)))
    }

    fn data_version(&self, catalog: &Catalog) -> DataVersion {
        DataVersion {
            counter: catalog.version,
            state_version: 0,
            timestamp: self.shared.started.unix_millis,
        }
    }
}

pub(crate) fn drop_queues(shared: &Shared, places: &[Place]) {
    for (log, places) in by_log(places) {
        drop(shared.with_worker(log, move |worker| worker.drop_queues(&places)));
    }
}

/// The topic that a send creates from `template`, if that allows it.
fn inherit(catalog: &Catalog, name: &str, template: &str, queues: i32) -> Option<TopicConfig> {
    let template = &catalog.topic(template)?.config;
    let queues = u32::try_from(queues).ok().filter(|&queues| queues > 0)?;
    perm::is_inheritable(template.perm).then(|| TopicConfig {
        perm: template.perm & !perm::INHERIT,
        topic_filter_type: template.topic_filter_type,
        ..TopicConfig::new(name, queues.min(template.write_queue_nums))
    })
}
