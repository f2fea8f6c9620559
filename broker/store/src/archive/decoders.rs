//! All decoders of the archive behind one call, for the fuzzer and for seeded tests. In a store, a
//! checksum stands before each.

use bytes::Bytes;

use super::{Block, BlockRef, HeldItems, List, LogState, ObjectName, Root, RootLink, index};
use crate::ids::Position;

/// Takes the bytes for each kind of object in turn, and uses what that gives. Returns the kinds that
/// they pass for. A block follows its [`BlockRef`].
pub fn decode_as_each(bytes: &[u8]) -> Vec<&'static str> {
    let root = postcard::from_bytes::<Root>(bytes).ok().inspect(|root| {
        root.queues.values().for_each(|it| _ = it.range().estimate_stored(it.dirty_start()));
        assert!(root.leaves().all(|leaf| u64::from(leaf.len) <= root.bytes()));
    });
    let list = postcard::from_bytes(bytes).ok().filter(List::is_ordered).inspect(|list| {
        for block in &list.blocks {
            assert!(list.blocks_from(block.queue, block.first).contains(block));
            list.end_of(block.queue);
        }
    });
    let block = postcard::take_from_bytes::<BlockRef>(bytes).ok().and_then(|(listed, rest)| {
        let block = Block::decode(Bytes::copy_from_slice(rest), &listed, listed.first)?;
        assert!(block.entries.is_sorted_by(|a, b| a.end() <= b.first));
        assert!(block.entries.iter().all(|entry| !block.bytes_of(entry).is_empty()));
        Some(())
    });
    index::block_at(bytes, Position(1 << 20));
    index::blocks_with(bytes, 0);
    let name = str::from_utf8(bytes).ok().and_then(ObjectName::parse);
    let kinds = [
        ("root", root.is_some()),
        ("list", list.is_some()),
        ("block", block.is_some()),
        ("name", name.is_some()),
        ("link", RootLink::decode(bytes).is_some()),
        ("state", LogState::decode(bytes).is_ok()),
        ("held", HeldItems::decode(bytes).is_ok()),
    ];
    kinds.into_iter().filter_map(|(kind, passes)| passes.then_some(kind)).collect()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::block::BlockBuilder;
    use super::super::names::encode;
    use super::super::{Entry, Kind, Link, QueueSummary, Version};
    use super::*;
    use crate::format::metadata::Metadata;
    use crate::ids::{QueueId, QueueOffset};
    use crate::index::Located;

    /// A sound encoding of each kind.
    fn samples(rng: &mut Rng) -> [(&'static str, Vec<u8>); 6] {
        let version = Version { term: rng.u32(..), sequence: rng.u64(..) };
        let name = ObjectName { version, attempt: rng.u32(..), number: 1, kind: Kind::Data };
        let (queue, mut builder, mut sent) =
            (QueueId(rng.u32(..)), BlockBuilder::default(), vec![]);
        let (mut first, mut position) = (QueueOffset(rng.u64(..1 << 60)), Position(0));
        for _ in 0..rng.u8(1..9) {
            let bytes = vec![rng.u8(..); rng.usize(1..20)];
            let single = Located::single(position, bytes.len() as u32, rng.i32(..), rng.i64(..));
            let batch = Located {
                count: rng.u32(1..99),
                is_batch: true,
                max_timestamp: rng.i64(..),
                ..single
            };
            let entry = Entry { first, at: 0, located: if rng.bool() { single } else { batch } };
            builder.push(&entry, &bytes, 100);
            sent.push((first, format!("{:?}", entry.located), bytes));
            (first, position) =
                (entry.end().saturating_add(rng.u64(..3)), position + rng.u64(99..999));
        }
        let (listed, bytes) = builder.finish(queue, name, 0);
        let block = Block::decode(bytes.clone(), &listed, listed.first).unwrap();
        let read =
            |it: &Entry| (it.first, format!("{:?}", it.located), block.bytes_of(it).to_vec());
        assert_eq!(Vec::from_iter(block.entries.iter().map(read)), sent);

        let link = RootLink { object: Link::to(name, &bytes), is_remote: true, bytes: 1 };
        let summary = QueueSummary { start: listed.first, end: listed.end, ..Default::default() };
        let root =
            Root { queues: [(queue, summary)].into(), state: Some(link.object), ..Root::default() };
        let list = List { blocks: vec![listed], ends: vec![listed.key()], ..List::default() };
        let archived = Metadata::Archived { queue, range: root.queues[&queue].range().into() };
        let state = LogState { end: position, epoch: 1, metadata: vec![link.row(), archived] };
        [
            ("root", encode(&root)),
            ("list", encode(&list)),
            ("block", [&encode(&listed)[..], &bytes].concat()),
            ("name", name.to_string().into()),
            ("link", link.encode()),
            ("state", state.encode()),
        ]
    }

    #[test]
    fn what_was_written_is_read_and_no_change_to_it_causes_a_panic() {
        for seed in 0..3000 {
            let rng = &mut Rng::with_seed(seed);
            for (kind, mut bytes) in samples(rng) {
                assert!(decode_as_each(&bytes).contains(&kind), "seed {seed}: {kind}");
                let cut = &bytes[..bytes.len() - 1];
                assert!(!decode_as_each(cut).contains(&kind), "seed {seed}: a cut {kind}");
                for _ in 0..4 {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = rng.choice([0, 0x7f, 0xff, bytes[at] ^ 1]).unwrap();
                    decode_as_each(&bytes);
                }
            }
        }
    }
}
