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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bytes_of_each_protocol_name_it() {
        let openings: [(&[u8], _); 9] = [
            (b"\0\0\0\x86\0\0\0\x82{\"code\":105", Spoken::RocketMq),
            (b"\0\0\0\x26\x01\0\0\x22\0\x69", Spoken::RocketMq),
            (b"\0\0\0\x24\0\x12\0\x03\0\0\0\x01", Spoken::Kafka),
            (b"\0\0\0\x14\0\x03\0\0\0\0\0\0", Spoken::Kafka),
            (b"\0\0\0\x14\0\x11\0\x01\0\0\0\0", Spoken::Kafka),
            (b"GET /metrics HTTP/1.1", Spoken::Http),
            (b"DELETE / HTTP/1.1", Spoken::Http),
            (b"PRI * HTTP/2.0", Spoken::Grpc),
            (b"AMQP\0\0\x09\x01", Spoken::Amqp),
        ];
        for (bytes, spoken) in openings {
            assert_eq!(Spoken::guess(bytes), Some(spoken));
            let is_wrong = |len| Spoken::guess(&bytes[..len]).is_some_and(|it| it != spoken);
            assert!(!(0..bytes.len()).any(is_wrong), "a part of {bytes:?} is mistaken");
        }
    }

    #[test]
    fn noise_and_tls_are_no_protocol() {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), [0; 16]);
        for _ in 0..10_000 {
            rng.fill(&mut bytes);
            assert_eq!(Spoken::guess(&bytes[..rng.usize(..=16)]), None);
        }
        assert_eq!(Spoken::guess(b"\x16\x03\x01\x02\0\x01\0\x01\xFC\x03"), None);
    }
}
