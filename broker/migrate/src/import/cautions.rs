//! What an operator should know before an import, beside what the first scan meets on its way.

use ringmq_admin::humanize::{count, some};
use ringmq_config::BrokerConfig;
use ringmq_store::Now;

use super::inventory::{Inventory, Topic};
use super::source::Source;

pub(super) fn about(source: &Source, inventory: &Inventory, config: &BrokerConfig) -> Vec<String> {
    let (Source { root, settings, .. }, now) = (source, Now::read().unix_millis);
    let of_topics = (inventory.topics.iter()).filter_map(|(name, new)| {
        Some(settings.topics.get(name)?.settings().attributes_missing_from(&new.config))
    });
    let of_groups = settings.groups.values().map(|group| group.settings().ignored_attributes());
    let ignored = some(of_topics.chain(of_groups).flatten());
    let is_expired = |topic: &&Topic| {
        let kept = config.class_for_topic(&topic.config.name).file_reserved_time;
        let oldest = topic.queues.values().filter_map(|queue| queue.oldest).min();
        oldest.is_some_and(|oldest| now.saturating_sub(oldest) > kept.as_millis() as i64)
    };
    let expired = some(inventory.topics.values().filter(is_expired).map(|it| &it.config.name));
    let deleted = count(inventory.of_deleted_topics, "message");
    let has_rocksdb = |folder: &str| root.join(folder).join("CURRENT").exists();
    // RocketMQ 5.5 makes that database whether or not it uses it.
    let is_data = |file: &std::fs::DirEntry| {
        file.path().extension().is_some_and(|it| it == "sst" || it == "log")
            && file.metadata().is_ok_and(|it| it.len() > 0)
    };
    let mut files = std::fs::read_dir(root.join("rocksdbstore")).into_iter().flatten().flatten();
    let has_rocksdb_data = files.any(|file| is_data(&file));
    let all = [
            (inventory.of_deleted_topics > 0, format!("what deleted topics have left stays behind: {deleted}")),
            (!expired.is_empty(), format!("raise fileReservedTime, or the broker will delete the oldest messages of {expired}")),
            (!ignored.is_empty(), format!("attributes that ringmq would not obey stay behind: {ignored}")),
            (has_rocksdb("config/users"), "users and policies are not carried; create them with `ringmq user` and `ringmq acl`".into()),
            (has_rocksdb("kvStore"), "POP receipts in RocksDB are not carried: if popConsumerKVServiceEnable was on, rewind the groups that pop".into()),
            (has_rocksdb_data, "RocksDB's indexes and timer wheel are not read: if timerRocksDBEnable was on, the timers that it has delivered are delivered again".into()),
            (true, "offset ids change, so look messages up by their unique ids or keys".into()),
        ];
    all.into_iter().filter_map(|(holds, caution)| holds.then_some(caution)).collect()
}
