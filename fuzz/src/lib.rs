//! What several fuzz targets share.

#[path = "../../broker/store/tests/simulation/disk.rs"]
pub mod disk;
pub mod replicas;

use ringmq_records::batch::{BatchBuilder, Sequence};
use ringmq_records::record::{self, NewRecord};
use ringmq_remoting::send::{SendContext, SendEcho, SendRequest};
use ringmq_remoting::{Codec, Decoder, Head};

/// A send that is accepted must give the records that were planned, and a readable answer.
pub fn store_send(request: &SendRequest<'_>) {
    let host = ([127, 0, 0, 1], 10911).into();
    let context = SendContext::new("cluster", "region", true, host, 4 << 20);
    let Ok(plan) = request.plan(&context, host) else {
        return;
    };
    let mut records = Vec::new();
    request.encode(&plan, &context, 0, &mut records);
    let intact = record::iter(&records).filter(|record| record.unwrap().body_crc_matches());
    assert_eq!(intact.count(), plan.count);
    for codec in [Codec::Json, Codec::Binary] {
        let mut response = Vec::new();
        let mut echo = SendEcho::default();
        echo.fill(&records);
        let head = Head::request(codec, 0, 0).response(0);
        echo.write((&mut response, head), &context, (0, echo.physical_offsets(0)), None);
        Decoder::new().decode(&response).unwrap();
    }
}

pub fn record(body: &[u8]) -> NewRecord<'_> {
    let host = ([127, 0, 0, 1], 1).into();
    NewRecord {
        topic: "t",
        queue_id: 0,
        flag: 0,
        sys_flag: 0,
        born_timestamp: 0,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
        prepared_transaction_offset: 0,
        body,
    }
}

/// One of Kafka's, with so many records.
pub fn batch(sequence: Option<Sequence>, count: usize) -> Vec<u8> {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::new(&mut out, sequence);
    (0..count).for_each(|time| builder.push(time as i64, None, Some(b"v"), std::iter::empty()));
    builder.finish(false);
    out
}
