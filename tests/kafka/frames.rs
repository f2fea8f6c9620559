//! Versions, and frames that are no requests.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::client::KafkaBroker;

#[test]
fn too_new_a_question_for_versions_is_answered_in_the_oldest() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    let mut frame = client.encode(3, &ApiVersionsRequest::default());
    frame[3] = 99;
    client.send_frame(&frame);
    let response = client.receive::<ApiVersionsRequest>(0);
    assert_eq!(response.error_code, 35);
    let own = response.api_keys.iter().find(|it| it.api_key == ApiKey::ApiVersions as i16);
    assert_eq!(client.call(own.unwrap().max_version, &ApiVersionsRequest::default()).error_code, 0);
}
