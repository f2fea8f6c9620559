//! The body with which a broker registers at a name server (103).

use std::io::Read;

use ringmq_records::Reader;
use serde::{Deserialize, Serialize};

use super::{BodyError, TopicConfig, TopicConfigTable, TopicFilterType, decode};
use crate::limits::{MAX_BODY_VALUES, MAX_EXPANDED_BODY_BYTES};

const ZLIB_START: u8 = 0x78;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegisterBrokerBody {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: TopicConfigTable,
}

impl RegisterBrokerBody {
    /// Tells a compressed body by its first byte. The header's `compressed` field is no guide:
    /// RocketMQ 5 sends `false` whatever it has done.
    pub fn decode(body: &[u8]) -> Result<Self, BodyError> {
        match body {
            [] => Ok(Self::default()),
            [ZLIB_START, ..] => Self::from_inflated(&inflate(body)?),
            _ => decode(body),
        }
    }

    /// Reads `i32+version as JSON, i32 count, {i32+topic as a line}*`, and ignores what follows.
    fn from_inflated(bytes: &[u8]) -> Result<Self, BodyError> {
        const CUT_SHORT: BodyError = BodyError::Compressed("it ends too soon");
        const VALUES_PER_TOPIC: usize = 5;
        let mut reader = Reader(bytes);
        let data_version = decode(reader.long_bytes().ok_or(CUT_SHORT)?)?;
        let count = reader.i32().ok_or(CUT_SHORT)?;
        if count as usize > MAX_BODY_VALUES / VALUES_PER_TOPIC {
            return Err(BodyError::TooLarge);
        }
        let topics = (0..count).map(|_| {
            topic_from_line(reader.long_bytes().ok_or(CUT_SHORT)?)
                .ok_or(BodyError::Compressed("a topic lacks its queue counts or permission"))
        });
        let topics = topics.collect::<Result<Vec<_>, _>>()?;
        Ok(Self { topics: TopicConfigTable::new(data_version, topics) })
    }
}

fn inflate(body: &[u8]) -> Result<Vec<u8>, BodyError> {
    let mut bytes = Vec::new();
    flate2::read::ZlibDecoder::new(body)
        .take(MAX_EXPANDED_BODY_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|_| BodyError::Compressed("it is not zlib data"))?;
    if bytes.len() > MAX_EXPANDED_BODY_BYTES { Err(BodyError::TooLarge) } else { Ok(bytes) }
}

/// Reads `name read write perm filter`. The attributes that may follow are no part of a route.
fn topic_from_line(line: &[u8]) -> Option<TopicConfig> {
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let name = words.next()?;
    let mut count = || Some(words.next()?.parse::<i32>().ok()?.try_into().unwrap_or(0));
    Some(TopicConfig {
        read_queue_nums: count()?,
        write_queue_nums: count()?,
        perm: count()?,
        topic_filter_type: TopicFilterType::from_name(words.next()?).unwrap_or_default(),
        ..TopicConfig::new(name, 0)
    })
}
