//! Requests about a queue's offsets, and a group's offset in it.

use ringmq_engine::{Error, Op, Output};
use ringmq_remoting::code::request::*;
use ringmq_store::{QueueOffset, TimeBound};

use super::consume::offset;
use super::request::{Halt, Request};
use super::response::Echo;
use crate::rejection::Rejection;

impl Request<'_> {
    pub(super) fn ask_about_offsets(&mut self) -> Result<(), Halt> {
        let (catalog, fields) = (self.catalog, &self.frame.fields);
        let (topic, number) = (fields.required("topic")?, fields.required("queueId")?);
        let op = match self.frame.head.code {
            QUERY_CONSUMER_OFFSET => Op::CommittedOffset {
                group: catalog.offsets_of(fields.required("consumerGroup")?),
                or_default: fields.optional("setZeroIfNotFound")?.unwrap_or(true),
            },
            UPDATE_CONSUMER_OFFSET => {
                let name = fields.required("consumerGroup")?;
                let unknown = || match catalog.stand_in {
                    Some(_) => Rejection::system(
                        "a slave keeps no offsets for a group that its master has not made",
                    ),
                    None => Error::unknown_group(name).into(),
                };
                let group = catalog.group(name).ok_or_else(unknown)?.id;
                catalog.require_topic_known_as(topic)?;
                let negative = || Rejection::invalid("commitOffset must not be negative");
                Op::Commit {
                    group,
                    offset: offset(fields.required("commitOffset")?).ok_or_else(negative)?,
                }
            }
            SEARCH_OFFSET_BY_TIMESTAMP => Op::OffsetAt {
                unix_millis: fields.required("timestamp")?,
                bound: match fields.get("boundaryType") {
                    Some(bound) if bound.eq_ignore_ascii_case("upper") => TimeBound::Upper,
                    _ => TimeBound::Lower,
                },
            },
            GET_MAX_OFFSET => Op::EndOffset,
            GET_MIN_OFFSET => Op::FirstOffset,
            _ => Op::FirstTime,
        };
        match catalog.topic_known_as(topic) {
            Some(topic) => {
                self.submit(topic.queue(number, topic.queue_count())?, op, Echo::Nothing)
            }
            // A producer's route can name a broker before the topic is created on it. The answer
            // is that of an empty queue which no group has read.
            None => self.respond_with(match op {
                Op::CommittedOffset { or_default: false, .. } => Output::Offset(None),
                Op::FirstTime => Output::Time(None),
                _ => Output::Offset(Some(QueueOffset::ZERO)),
            }),
        }
        Ok(())
    }
}
