//! A mirror's copies, which keep their offsets.

use kafka_protocol::ResponseError::*;
use ringmq_harness::run;
use ringmq_records::batch::{self, Marker, Sequence};

use crate::client::{Client, KafkaBroker};
use crate::records::*;

fn copy(client: &mut Client, copies: &[(Vec<u8>, u64, Option<u64>)]) -> Vec<Outcome<i64>> {
    let mut copies = copies.to_vec();
    copies.iter_mut().for_each(|(bytes, offset, end)| batch::place_after(bytes, *offset, *end));
    let request = produce("t", &Vec::from_iter(copies.iter().map(|it| (0, &it.0[..]))));
    stored(&client.call(PRODUCE, &request.with_unknown_tagged_field(10_000, Default::default())))
}

#[test]
fn a_copy_is_stored_at_its_offset_if_it_follows_on_the_end() {
    const FAR: u64 = 1 << 40;
    let mut broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 1);
    assert_eq!(copy(&mut client, &[(batch("a"), 1 << 62, None)]), [Err(OutOfOrderSequenceNumber)]);
    let [far, gap] = [FAR as i64, batch::MAX_GAP as i64];
    let copies = [
        (batch("a b"), FAR, None),
        (batch("again"), FAR, None),
        (batch("overtaking"), FAR + 9, Some(FAR + 8)),
        (batch("c"), FAR + 5, Some(FAR + 2)),
        (Marker::FILLER.encode(1), FAR + 6 + batch::MAX_GAP, Some(FAR + 6)),
    ];
    let misplaced = Err(OutOfOrderSequenceNumber);
    assert_eq!(
        copy(&mut client, &copies),
        [Ok(far), misplaced, misplaced, Ok(far + 5), Ok(far + 6 + gap)]
    );
    let end = FAR + 7 + batch::MAX_GAP;
    let marker = Marker { producer: 7, epoch: 0, is_commit: true }.encode(1);
    let numbered = build(Some(Sequence { producer: 7, epoch: 0, first: 0 }), [(1, "x")]);
    assert_eq!(
        copy(&mut client, &[(marker, end, Some(end)), (numbered, end, Some(end))]),
        [Err(InvalidRecord); 2]
    );

    let mut sparse = batch("x");
    sparse[23..27].copy_from_slice(&((4_u32 << 20) - 1).to_be_bytes());
    batch::set_max_timestamp(&mut sparse, 1, false);
    assert_eq!(
        copy(&mut client, &vec![(sparse, 0, Some(0)); 17])[15..],
        [misplaced, Err(MessageTooLarge)]
    );

    broker.kill();
    broker.boot();
    let mut client = broker.connect();
    assert_eq!(client.produce("t", &batch("d")), Ok(end as i64));
    assert_eq!(
        (client.offset_at("t", -2).unwrap().0, client.read_committed("t")),
        (far, "a b c d".into())
    );
    broker.stop();
    run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
}
