//! Telling which protocol a client speaks that has come to the wrong port.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spoken {
    RocketMq,
    Kafka,
    Http,
    Grpc,
    Amqp,
}

impl Spoken {
    /// Goes by the first bytes of a connection, which its port could make no sense of.
    pub fn guess(bytes: &[u8]) -> Option<Self> {
        let methods: [&[u8]; 5] = [b"GET ", b"POST", b"PUT ", b"HEAD", b"DELE"];
        Some(match bytes {
            [b'P', b'R', b'I', b' ', ..] => Self::Grpc,
            [b'A', b'M', b'Q', b'P', ..] => Self::Amqp,
            _ if methods.iter().any(|method| bytes.starts_with(method)) => Self::Http,
            // A length, and then a header in JSON or in binary with its own length.
            [0, _, _, _, 0, 0, _, _, b'{', ..] | [0, _, _, _, 1, 0, _, _, ..] => Self::RocketMq,
            // A length, and then the key and version of Metadata, SaslHandshake or ApiVersions.
            [0, 0, _, _, 0, 3 | 17 | 18, 0, 0..=20, ..] => Self::Kafka,
            _ => return None,
        })
    }

    /// For a log line. `right` says where this server takes the protocol, if it does.
    pub fn advice(self, right: Option<&str>) -> String {
        let (name, elsewhere) = match self {
            Self::RocketMq => ("RocketMQ's protocol", "a name server's port"),
            Self::Kafka => {
                ("Kafka's protocol", "a broker's kafkaListenPort, which is off unless it is set")
            }
            Self::Http => ("HTTP", "a broker's httpListenAddress"),
            Self::Grpc => ("gRPC", "RocketMQ's proxy"),
            Self::Amqp => return "it speaks AMQP, which ringmq does not serve".into(),
        };
        format!(
            "it speaks {name}, which this port does not; point it at {}",
            right.unwrap_or(elsewhere)
        )
    }
}
