//! Where a broker serves Kafka's clients.

use std::time::Duration;

use super::{BrokerConfig as Config, Draft};
use crate::load::Applied;
use crate::report::Report;
use crate::table::{Key, field};
use crate::value::{self, MILLISECOND, Parsed, SECOND};

const DAY: Duration = Duration::from_secs(86_400);

/// The clients of one network reach every broker by that network's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KafkaNetwork {
    Internal,
    External,
}

impl KafkaNetwork {
    pub const ALL: [Self; 2] = [Self::Internal, Self::External];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kafka {
    pub internal: KafkaListener,
    pub external: KafkaListener,
    pub groups: KafkaGroups,
    pub transactions: KafkaTransactions,
    pub producer_id_expiration: Duration,
}

impl Default for Kafka {
    fn default() -> Self {
        let (internal, external, groups, transactions) = Default::default();
        Self { internal, external, groups, transactions, producer_id_expiration: DAY }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaGroups {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub consumer_session_timeout: Duration,
}

impl Default for KafkaGroups {
    fn default() -> Self {
        Self {
            initial_rebalance_delay: 100 * MILLISECOND,
            min_session_timeout: 6 * SECOND,
            consumer_session_timeout: 45 * SECOND,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaTransactions {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
}

impl Default for KafkaTransactions {
    fn default() -> Self {
        // Flink's sink asks for a timeout of an hour, which Kafka's own 15 minutes refuse.
        Self { max_timeout: 3600 * SECOND, id_expiration: 7 * DAY }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaListener {
    /// `None` if it is off.
    pub port: Option<u16>,
    /// A host, with IPv6 not in brackets, and perhaps another port.
    advertised: Option<(String, Option<u16>)>,
}

impl Kafka {
    pub fn listener(&self, network: KafkaNetwork) -> &KafkaListener {
        match network {
            KafkaNetwork::Internal => &self.internal,
            KafkaNetwork::External => &self.external,
        }
    }

    pub fn is_on(&self) -> bool {
        self.internal.port.is_some() || self.external.port.is_some()
    }
}

impl Config {
    /// The host and the port that this network's Kafka clients are given, if it is served.
    pub fn kafka_endpoint(&self, network: KafkaNetwork) -> Option<(&str, u16)> {
        let KafkaListener { port, advertised } = self.kafka.listener(network);
        let port = (*port)?;
        Some(match advertised {
            Some((host, other)) => (host, other.unwrap_or(port)),
            None => (&self.broker_ip1, port),
        })
    }
}

fn port(text: &str) -> Parsed<Option<u16>> {
    match text.is_empty() || text.eq_ignore_ascii_case("off") {
        true => Ok(None),
        false => value::number(text, 1..=u16::MAX).map(Some),
    }
}

/// It also takes an item of Kafka's `advertised.listeners`, such as `PLAINTEXT://host:9092`.
fn address(text: &str) -> Parsed<Option<(String, Option<u16>)>> {
    let text = text.split_once("://").map_or(text, |(_, address)| address);
    let has_port = |(host, _): &(&str, &str)| !host.contains(':') || host.ends_with(']');
    let (host, port) = match text.rsplit_once(':').filter(has_port) {
        _ if text.is_empty() => return Ok(None),
        Some((host, port)) => (host, Some(value::number(port, 1..=u16::MAX)?)),
        None => (text, None),
    };
    Ok(Some((value::advertised_host(host)?, port)))
}

fn producer_expiration(text: &str) -> Parsed<Duration> {
    match value::duration(text, MILLISECOND, SECOND)? {
        span if span > DAY => Err("at most a day, like 15m or 86400000".into()),
        span => Ok(span),
    }
}

fn show_millis(span: &Duration) -> String {
    value::show_duration(*span, MILLISECOND)
}

fn show_port(port: &Option<u16>) -> String {
    value::show_optional(*port)
}

fn show_address(address: &Option<(String, Option<u16>)>) -> String {
    match address {
        Some((host, Some(port))) => super::host_and_port(host, *port),
        Some((host, None)) => host.clone(),
        None => String::new(),
    }
}

pub(super) const KEYS: &[Key<Config, Draft>] = &[
    field!("kafkaListenPort", kafka.internal.port: port, show_port,
        "The port for Kafka's clients, usually 9092. It takes TLS and users as `listenPort` does.")
    .own()
    .default_note("off"),
    field!("kafkaAdvertisedAddress", kafka.internal.advertised: address, show_address,
        "The `host` or `host:port` that those clients are told to connect to.")
    .own()
    .default_note("`brokerIP1` and `kafkaListenPort`"),
    field!("kafkaExternalListenPort", kafka.external.port: port, show_port,
        "A second port, for Kafka's clients on a network that reaches the brokers by other \
         addresses.")
    .own()
    .default_note("off"),
    field!("kafkaExternalAdvertisedAddress", kafka.external.advertised: address, show_address,
        "The `host` or `host:port` that clients of the second port are told to connect to.")
    .own()
    .default_note("`brokerIP1` and `kafkaExternalListenPort`"),
    field!("kafkaGroupInitialRebalanceDelayMillis",
        kafka.groups.initial_rebalance_delay: duration(MILLISECOND, Duration::ZERO),
        "How long an empty classic group waits for a further member before it assigns partitions. \
         Each one that joins starts the wait again.")
    .own(),
    field!("kafkaGroupMinSessionTimeoutMillis",
        kafka.groups.min_session_timeout: duration(MILLISECOND, MILLISECOND),
        "The shortest `session.timeout.ms` that a member of a classic group may have.")
    .own(),
    field!("kafkaConsumerSessionTimeoutMillis",
        kafka.groups.consumer_session_timeout: duration(MILLISECOND, SECOND),
        "How long a member with `group.protocol=consumer` keeps its partitions without a \
         heartbeat. It also applies to the members of share groups.")
    .own(),
    field!("kafkaProducerIdExpirationMillis",
        kafka.producer_id_expiration: producer_expiration, show_millis,
        "How long a partition remembers a silent idempotent producer: a day at most. A batch that \
         is sent again after that is stored twice, so keep it above `delivery.timeout.ms`.")
    .own(),
    field!("kafkaTransactionMaxTimeoutMillis",
        kafka.transactions.max_timeout: duration(MILLISECOND, MILLISECOND),
        "The longest `transaction.timeout.ms` that a producer may have.")
    .own(),
    field!("kafkaTransactionalIdExpirationMillis",
        kafka.transactions.id_expiration: duration(MILLISECOND, SECOND),
        "How long a `transactional.id` is kept after its last transaction.")
    .own(),
];

pub(super) fn check(config: &Config, applied: &Applied, report: &mut Report) {
    let mut taken = vec![
        (config.listen_port, "listenPort"),
        (config.listen_port.saturating_sub(2), "the VIP port, 2 below listenPort"),
        (config.ha_port(), "haListenPort"),
    ];
    for (listener, port_key, address_key) in [
        (&config.kafka.internal, "kafkaListenPort", "kafkaAdvertisedAddress"),
        (&config.kafka.external, "kafkaExternalListenPort", "kafkaExternalAdvertisedAddress"),
    ] {
        let Some(port) = listener.port else {
            if listener.advertised.is_some() {
                let text = format!("{address_key} has no effect without {port_key}");
                report.warn(applied.line(address_key), text);
            }
            continue;
        };
        if let Some((_, other)) = taken.iter().find(|it| it.0 == port) {
            let text = format!("{port_key}={port} is also {other}; choose another port");
            report.error(applied.line(port_key), text);
        }
        taken.push((port, port_key));
    }
}
