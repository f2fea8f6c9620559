//! Storing a copy of a message in another topic.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_cluster::{TopicSettings, perm};
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::record::NewRecord;
use ringmq_records::{Excerpt, Record, name};
use ringmq_store::Hold;

use crate::catalog::CatalogWriter;
use crate::shared::Shared;

/// How a copy differs from its original.
pub struct Copy {
    /// The topic is created like this, unless it exists.
    pub topic: TopicSettings,
    pub hold: Option<Hold>,
    pub properties: Vec<u8>,
    pub reconsume_times: i32,
}

pub(crate) fn damaged_message() -> Error {
    ErrorKind::Damaged.because("the message is damaged; run `ringmq store check`")
}

/// Refuses a damaged record, whose copy would get a fresh checksum and hide the damage.
pub fn parse_intact(bytes: &[u8]) -> Result<Record<'_>, Error> {
    Record::parse(bytes).ok().filter(Record::body_crc_matches).ok_or_else(damaged_message)
}

pub struct Copies {
    shared: Arc<Shared>,
    catalog: Rc<CatalogWriter>,
    store_host: SocketAddr,
}

impl Copies {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        catalog: &Rc<CatalogWriter>,
        store_host: SocketAddr,
    ) -> Self {
        Self { shared: shared.clone(), catalog: catalog.clone(), store_host }
    }

    pub async fn store(&self, record: &Record<'_>, copy: Copy) -> Result<(), Error> {
        if copy.properties.len() > MAX_PROPERTIES_BYTES {
            let why = "the message's properties leave no room for the broker's; use fewer";
            return Err(ErrorKind::InvalidMessage.because(why));
        }
        let name = copy.topic.name.clone();
        self.catalog.ensure_topic(copy.topic).await?;
        let catalog = self.shared.catalog();
        let topic = catalog.require_topic(&name)?;
        if !perm::is_writable(topic.settings.perm) {
            let why = format!("the perm of the topic {} forbids sending", Excerpt::of(&name));
            return Err(ErrorKind::Forbidden.because(why));
        }
        let queue_id = fastrand::u32(..topic.settings.write_queues.max(1));
        let queue = topic.queue(queue_id as i32, topic.queue_count())?;
        let mut bytes = Vec::new();
        NewRecord {
            topic: &name::alias(&name),
            queue_id,
            flag: record.flag(),
            sys_flag: record.sys_flag(),
            born_timestamp: record.born_timestamp(),
            born_host: record.born_host(),
            store_host: self.store_host,
            reconsume_times: copy.reconsume_times,
            prepared_transaction_offset: 0,
            body: record.body(),
        }
        .encode(&copy.properties, &mut bytes);
        self.shared.append(queue, copy.hold, bytes).await
    }
}
