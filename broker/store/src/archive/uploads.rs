//! Naming and uploading the objects of one change, a few at a time.

use std::collections::VecDeque;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::error::Result;
use super::names::{Kind, Link, ObjectName, Version};
use super::objects::Location;

/// Each holds its object in memory. One stream to S3 carries less than a disk does.
const MAX_IN_FLIGHT: usize = 3;

pub(super) struct Uploads {
    location: Location,
    version: Version,
    attempt: u32,
    named: u32,
    in_flight: VecDeque<Box<dyn FnOnce() -> Result<()> + Send>>,
}

impl Uploads {
    pub(super) fn new(location: Location, version: Version, attempt: u32) -> Self {
        Self { location, version, attempt, named: 0, in_flight: VecDeque::new() }
    }

    pub(super) fn next_name(&mut self, kind: Kind) -> ObjectName {
        self.named += 1;
        ObjectName { version: self.version, attempt: self.attempt, number: self.named, kind }
    }

    /// The object is durable after the next [`Self::wait`].
    pub(super) fn start(&mut self, name: ObjectName, parts: Vec<Bytes>) -> Result<Link> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        parts.iter().for_each(|part| digest.update(part));
        let len = parts.iter().map(Bytes::len).sum::<usize>() as u32;
        self.wait_until(MAX_IN_FLIGHT - 1)?;
        self.in_flight.push_back(self.location.start_put(name, parts));
        Ok(Link { name, len, checksum: digest.finalize() as u32 })
    }

    pub(super) fn start_new(&mut self, kind: Kind, bytes: Vec<u8>) -> Result<Link> {
        let name = self.next_name(kind);
        self.start(name, vec![bytes.into()])
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        self.wait_until(0)
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        let excess = self.in_flight.len().saturating_sub(in_flight);
        self.in_flight.drain(..excess).try_for_each(|upload| upload())
    }
}
