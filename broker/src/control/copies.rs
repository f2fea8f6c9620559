//! Storing a message on the control plane's behalf.

use ringmq_cluster::perm;
use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::record::NewRecord;
use ringmq_records::{Excerpt, Record};
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::response;
use ringmq_store::Hold;

use super::Control;
use crate::catalog::Place;
use crate::rejection::Rejection;
use crate::shared::store;

/// How a copy differs from its original.
pub(super) struct Copy {
    /// It is created like this, unless it exists.
    pub topic: TopicConfig,
    pub hold: Option<Hold>,
    pub properties: Vec<u8>,
    pub reconsume_times: i32,
}

/// A copy would get a fresh checksum, and hide the damage.
pub(super) fn parse(bytes: &[u8]) -> Result<Record<'_>, Rejection> {
    let record = Record::parse(bytes).ok().filter(Record::body_crc_matches);
    record.ok_or_else(|| Rejection::system("the message is damaged; run `ringmq store check`"))
}

impl Control {
    pub(super) async fn store_copy(
        &self,
        record: &Record<'_>,
        copy: Copy,
    ) -> Result<(), Rejection> {
        if copy.properties.len() > MAX_PROPERTIES_BYTES {
            let remark = "the message's properties leave no room for the broker's; use fewer";
            return Err(Rejection::new(response::MESSAGE_ILLEGAL, remark));
        }
        let name = copy.topic.topic_name.clone();
        self.ensure_topic(copy.topic).await?;
        let catalog = self.catalog();
        let topic = catalog.topic(&name).ok_or_else(|| Rejection::no_topic(&name))?;
        if !perm::is_writable(topic.config.perm) {
            let remark = format!("the perm of the topic {} forbids sending", Excerpt::of(&name));
            return Err(Rejection::forbidden(remark));
        }
        let queue_id = fastrand::u32(..topic.config.write_queue_nums.max(1));
        let place = topic.place(queue_id as i32, topic.queue_count())?;
        let mut bytes = Vec::new();
        NewRecord {
            topic: &name,
            queue_id,
            flag: record.flag(),
            sys_flag: record.sys_flag(),
            born_timestamp: record.born_timestamp(),
            born_host: record.born_host(),
            store_host: self.shared.send_context.store_host,
            reconsume_times: copy.reconsume_times,
            prepared_transaction_offset: 0,
            body: record.body(),
        }
        .encode(&copy.properties, &mut bytes);
        self.store(place, copy.hold, bytes).await
    }

    pub(super) async fn store(
        &self,
        place: Place,
        hold: Option<Hold>,
        record: Vec<u8>,
    ) -> Result<(), Rejection> {
        self.write(place.log, move |log, _, waiter| {
            store(log, place, hold, &record, waiter);
            Ok(())
        })
        .await
    }
}
