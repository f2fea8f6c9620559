use ringmq_records::batch::{self, Batch, BatchBuilder, MAX_GAP, Marker, Sequence};
use ringmq_records::compression::Inflater;

use super::client::Page;
use super::committed::entries;
use super::shipment::{Cursor, Shipment, records_from};
use super::stamp;

/// It is part of a transaction if it has a producer.
fn data(base: u64, count: i64, producer: Option<i64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let sequence = producer.map(|producer| Sequence { producer, epoch: 0, first: 0 });
    let mut builder = BatchBuilder::new(&mut bytes, sequence);
    (0..count).for_each(|n| builder.push(n, None, Some(&[7; 100]), std::iter::empty()));
    builder.finish(false);
    if producer.is_some() {
        batch::set_transactional(&mut bytes);
    }
    batch::stamp(&mut bytes, base, 0);
    bytes
}

fn marker(base: u64, producer: i64, is_commit: bool) -> Vec<u8> {
    let mut bytes = Marker { producer, epoch: 0, is_commit }.encode(0);
    batch::stamp(&mut bytes, base, 0);
    bytes
}

fn page(batches: &[Vec<u8>], aborted: &[(i64, i64)]) -> Page {
    Page { batches: batches.concat().into(), aborted: aborted.to_vec() }
}

/// The base offset of each copy and whether it is a filler, and the cursor after them.
fn exact(page: &Page, next: u64, mut end: u64) -> (Vec<(u64, bool)>, Cursor) {
    let (entries, inflater) = (entries(page, next).unwrap(), &mut Inflater::default());
    let shipment = Shipment::exact(&entries, Cursor { next, end }, inflater).unwrap();
    let copies = Vec::from_iter(shipment.batches.iter().map(|bytes| {
        let copy = Batch::parse(bytes).unwrap();
        copy.validate_copy(inflater, 1 << 20).unwrap();
        assert!(copy.follows(Some(end).filter(|&end| end > 0)));
        end = copy.base_offset() + u64::from(copy.count());
        (copy.base_offset(), copy.is_marker())
    }));
    assert_eq!(end, shipment.cursor.end);
    (copies, shipment.cursor)
}

#[test]
fn only_what_is_committed_is_copied_and_a_filler_takes_the_last_offset() {
    let batches = [
        data(0, 2, Some(1)),
        marker(2, 1, true),
        data(3, 2, Some(1)),
        data(5, 1, Some(2)),
        data(6, 1, None),
        marker(7, 1, false),
        data(8, 1, Some(1)),
        marker(9, 2, true),
        marker(10, 1, true),
    ];
    let (page, done) = (page(&batches, &[(3, 1)]), Cursor { next: 11, end: 11 });
    let copies = vec![(0, false), (5, false), (6, false), (8, false), (10, true)];
    assert_eq!(exact(&page, 0, 0), (copies.clone(), done));
    assert_eq!(exact(&page, 4, 4), (copies[1..].to_vec(), done));
}

#[test]
fn an_empty_batch_is_passed_over_and_one_that_is_cut_short_is_left() {
    let mut empty = data(2, 3, None)[..batch::HEADER_BYTES].to_vec();
    empty[8..12].copy_from_slice(&49_u32.to_be_bytes());
    empty[57..].fill(0);
    let page = page(&[data(0, 2, None), empty, data(5, 1, None)[..70].to_vec()], &[]);
    assert_eq!(exact(&page, 0, 0), (vec![(0, false), (4, true)], Cursor { next: 5, end: 5 }));
}

#[test]
fn deleted_records_are_cut_from_the_first_batch() {
    let done = Cursor { next: 20, end: 20 };
    assert_eq!(exact(&page(&[data(10, 10, None)], &[]), 17, 0), (vec![(17, false)], done));
    assert_eq!(exact(&page(&[], &[]), 20, 0), (vec![(19, true)], done));
}

#[test]
fn fillers_bridge_a_gap_that_is_too_long() {
    let far = 2 * MAX_GAP + 100;
    let page = page(&[data(far, 1, None)], &[]);
    let (copies, cursor) = exact(&page, 5, 5);
    assert_eq!(copies, [(5 + MAX_GAP, true)]);
    let (copies, cursor) = exact(&page, cursor.next, cursor.end);
    assert_eq!(copies, [(6 + 2 * MAX_GAP, true)]);
    assert_eq!(exact(&page, cursor.next, cursor.end).0, [(far, false)]);
}

#[test]
fn damage_stops_the_copy_before_it_and_never_panics() {
    let (good, mut bad) = (data(0, 1, None), data(1, 2, None));
    bad[100] ^= 1;
    let both = page(&[good.clone(), bad], &[]);
    assert_eq!(exact(&both, 0, 0).0, [(0, false)]);
    assert!(entries(&both, 1).is_err());
    for (at, byte) in (0..80).flat_map(|at| [(at, 0), (at, 0x7f), (at, 0xff)]) {
        let mut damaged = good.clone();
        damaged[at] = byte;
        if let Ok(entries) = entries(&page(&[damaged, data(1, 2, None)], &[]), 0) {
            Shipment::exact(&entries, Cursor::default(), &mut Inflater::default()).ok();
        }
    }
}

#[test]
fn records_for_kafka_are_stamped_and_split_by_size() {
    let page = page(&[data(10, 4, Some(1)), marker(14, 1, true)], &[]);
    let (mut cursor, inflater) = (Cursor { next: 11, end: 3 }, &mut Inflater::default());
    for expected in [&[11, 12][..], &[13]] {
        let entries = entries(&page, cursor.next).unwrap();
        let shipment = Shipment::stamped(&entries, cursor, "east", 400, inflater).unwrap();
        let batch = Batch::parse(&shipment.batches[0]).unwrap();
        let records = records_from(&batch, 0, inflater).unwrap().map(|it| it.unwrap().1);
        let records = Vec::from_iter(records);
        let stamps = |name| Vec::from_iter(records.iter().filter_map(|it| stamp::read(it, name)));
        assert_eq!((&stamps("east")[..], stamps("west").len()), (expected, 0));
        cursor = shipment.cursor;
    }
    assert_eq!(cursor, Cursor { next: 15, end: 6 });
}
