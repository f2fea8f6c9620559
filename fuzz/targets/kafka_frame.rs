//! One of Kafka's frames, and the body of each request that is served.
#![no_main]

use kafka_protocol::messages::*;
use ringmq_kafka::wire::{self, Frame, Head, fetch, produce, share};
use ringmq_records::batch::Batch;

/// Has the body decoded as whichever of these requests it is.
macro_rules! decode {
    ($head:ident, $body:ident: $($request:ty),*) => {
        $(if <$request as kafka_protocol::protocol::Request>::KEY == $head.key as i16 {
            return drop($head.decode::<$request>($body.to_vec().into()));
        })*
    };
}

fn serve(head: Head, body: &[u8]) {
    match head.key {
        key if !ringmq_kafka::is_served(key, head.version) => {}
        // Its body is never read.
        ApiKey::ApiVersions => {}
        ApiKey::Produce => produce::ProduceRequest::parse(head, body).iter().for_each(|request| {
            request.for_each(|item| {
                if let produce::Item::Partition { records, .. } = item {
                    _ = Batch::parse(records);
                }
            });
        }),
        ApiKey::Fetch => {
            _ = fetch::FetchRequest::parse(head, body).and_then(|it| it.for_each(drop))
        }
        ApiKey::ShareFetch | ApiKey::ShareAcknowledge => {
            _ = share::ShareRequest::parse(&Frame { head, client_id: &[], body })
        }
        key => {
            decode! {
                head, body:
                ListOffsetsRequest, SaslHandshakeRequest, DeleteRecordsRequest,
                OffsetForLeaderEpochRequest, SaslAuthenticateRequest, MetadataRequest,
                CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest,
                DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeConfigsRequest,
                AlterConfigsRequest, DescribeLogDirsRequest, CreatePartitionsRequest,
                IncrementalAlterConfigsRequest, ListPartitionReassignmentsRequest,
                DescribeClientQuotasRequest, DescribeClusterRequest, DescribeTopicPartitionsRequest,
                OffsetCommitRequest, OffsetFetchRequest, FindCoordinatorRequest, JoinGroupRequest,
                HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest, DescribeGroupsRequest,
                ListGroupsRequest, DeleteGroupsRequest, OffsetDeleteRequest,
                ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest,
                DescribeProducersRequest, AddPartitionsToTxnRequest, AddOffsetsToTxnRequest,
                EndTxnRequest, WriteTxnMarkersRequest, TxnOffsetCommitRequest,
                DescribeTransactionsRequest, ListTransactionsRequest, ShareGroupHeartbeatRequest,
                ShareGroupDescribeRequest,
                DescribeShareGroupOffsetsRequest, AlterShareGroupOffsetsRequest,
                DeleteShareGroupOffsetsRequest
            }
            panic!("{key:?} is served, and missing here");
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = wire::frame_len(bytes);
    _ = wire::subscribed_topics(bytes);
    if let Ok(frame) = Frame::parse(bytes) {
        serve(frame.head, frame.body);
    }
    // The same as a body alone, so that mutations need not keep the header right.
    if let [key, version, body @ ..] = bytes
        && let Ok(key) = ApiKey::try_from(i16::from(*key))
    {
        serve(Head { key, version: (version % 20).into(), correlation: 0 }, body);
    }
});
