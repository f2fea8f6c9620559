//! Saying where a client belongs that has come to another protocol's port.

use ringmq_admission::Spoken;
use ringmq_config::BrokerConfig;
use ringmq_net::{Malformed, Protocol};

/// `error` is what the port's own protocol has made of these bytes.
#[cold]
pub(super) fn explain(
    error: Malformed,
    (port, bytes): (Protocol, &[u8]),
    config: &BrokerConfig,
) -> Malformed {
    let (spoken, right) = match Spoken::guess(bytes) {
        None => return error,
        Some(Spoken::Kafka) if port != Protocol::RocketMq => return error,
        Some(Spoken::RocketMq) if port == Protocol::RocketMq => return error,
        Some(it @ Spoken::Kafka) => {
            (it, config.kafka.internal.port.map(|port| format!("kafkaListenPort, {port}")))
        }
        Some(it @ Spoken::RocketMq) => (
            it,
            Some(format!(
                "a name server, or for this broker alone listenPort, {}",
                config.listen_port
            )),
        ),
        Some(it @ Spoken::Http) => {
            (it, config.http_listen_address.address().map(|at| format!("httpListenAddress, {at}")))
        }
        Some(other) => (other, None),
    };
    Malformed(spoken.advice(right.as_deref()).into())
}
