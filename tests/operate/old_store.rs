//! Stores in RocketMQ's format, in states that a real broker is hard to bring about. The interop
//! suite imports real ones.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringmq_records::record::{self, NewRecord};
use ringmq_remoting::body::{SubscriptionGroupConfig, TopicConfig};
use tempfile::TempDir;

use crate::*;

const BLANK_MAGIC: u32 = 0xCBD4_3194;
/// Of a consume queue's file.
const ENTRIES: u64 = 1000;

pub struct OldStore {
    folder: TempDir,
    segment_bytes: u64,
    pub end: u64,
    pub time: i64,
    pub next: BTreeMap<(String, u32), u64>,
}

impl OldStore {
    /// Each topic has two queues.
    pub fn new(segment_bytes: u64, topics: &[&str], groups: &[&str]) -> Self {
        let (folder, next) = (scratch(), BTreeMap::new());
        let made = Self { folder, segment_bytes, end: 0, time: now() - 60_000, next };
        let topics = BTreeMap::from_iter(topics.iter().map(|&it| (it, TopicConfig::new(it, 2))));
        let groups =
            BTreeMap::from_iter(groups.iter().map(|&it| (it, SubscriptionGroupConfig::new(it))));
        made.config("topics", json!({ "topicConfigTable": topics }));
        made.config("subscriptionGroup", json!({ "subscriptionGroupTable": groups }));
        made
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: impl AsRef<Path>, len: u64, at: u64, bytes: &[u8]) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file =
            std::fs::File::options().create(true).truncate(false).write(true).open(path).unwrap();
        file.set_len(len).and_then(|()| file.write_all_at(bytes, at)).unwrap();
    }

    pub fn config(&self, name: &str, json: impl ToString) {
        let text = json.to_string();
        self.write(format!("config/{name}.json"), text.len() as u64, 0, text.as_bytes());
    }

    pub fn checkpoint(&self, path: &str, numbers: &[i64]) {
        self.write(path, 4096, 0, &Vec::from_iter(numbers.iter().flat_map(|it| it.to_be_bytes())));
    }

    pub fn segment(&self, position: u64) -> PathBuf {
        self.path().join(format!("commitlog/{:020}", position - position % self.segment_bytes))
    }

    pub fn write_log(&self, position: u64, bytes: &[u8]) {
        self.write(
            self.segment(position),
            self.segment_bytes,
            position % self.segment_bytes,
            bytes,
        );
    }

    /// Returns its position.
    pub fn put(
        &mut self,
        topic: &str,
        queue_id: u32,
        body: &str,
        properties: &[(&str, &str)],
    ) -> u64 {
        self.put_with(topic, queue_id, body, properties, |_| {})
    }

    pub fn put_with(
        &mut self,
        topic: &str,
        queue_id: u32,
        body: &str,
        properties: &[(&str, &str)],
        change: impl FnOnce(&mut NewRecord<'_>),
    ) -> u64 {
        let host = "10.0.0.1:10911".parse().unwrap();
        let mut new = NewRecord {
            topic,
            queue_id,
            flag: 7,
            sys_flag: 0,
            born_timestamp: 1_700_000_000_000,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_transaction_offset: 0,
            body: body.as_bytes(),
        };
        change(&mut new);
        let own = [("UNIQ_KEY", &body[..body.len().min(32)])];
        let pairs =
            properties.iter().chain(&own).map(|(name, value)| format!("{name}\x01{value}\x02"));
        let mut bytes = Vec::new();
        new.encode(pairs.collect::<String>().as_bytes(), &mut bytes);
        let left = self.segment_bytes - self.end % self.segment_bytes;
        if bytes.len() as u64 + 8 > left {
            self.write_log(
                self.end,
                [left as u32, BLANK_MAGIC].map(u32::to_be_bytes).as_flattened(),
            );
            self.end += left;
        }
        let next = self.next.entry((topic.into(), queue_id)).or_default();
        let (offset, position) = (std::mem::replace(next, *next + 1), self.end);
        (self.time, self.end) = (self.time + 1, position + bytes.len() as u64);
        record::stamp(&mut bytes, offset, position, self.time);
        self.write_log(position, &bytes);
        let file =
            format!("consumequeue/{topic}/{queue_id}/{:020}", offset / ENTRIES * ENTRIES * 20);
        let entry = [&position.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), &[0; 8]];
        self.write(file, ENTRIES * 20, offset % ENTRIES * 20, &entry.concat());
        position
    }

    /// As RocketMQ does, which leaves its records in the CommitLog.
    pub fn delete_queues(&mut self, topic: &str) {
        std::fs::remove_dir_all(self.path().join("consumequeue").join(topic)).unwrap();
        self.next.retain(|(name, _), _| name != topic);
    }

    pub fn import(&self, into: &Path) -> Process {
        let [from, into] = [self.path(), into].map(|path| path.to_str().unwrap());
        Process::spawn(ringmq(["store", "import", from, "--into", into]))
    }

    /// A broker on the result, and what the import has said.
    pub fn imported(&self) -> (Broker, String) {
        let (mut broker, before) = (Broker::new(""), fingerprint(self.path()));
        let said = self.import(&broker.store()).succeeds();
        assert_eq!(fingerprint(self.path()), before);
        run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
        broker.boot();
        (broker, said)
    }
}
