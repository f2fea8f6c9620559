//! The metadata that a classic consumer joins its group with.

use bytes::Buf;

/// Every version begins with its number, and then the topics.
pub fn subscribed_topics(mut metadata: &[u8]) -> Option<Vec<&str>> {
    metadata.try_get_i16().ok()?;
    let count = u32::try_from(metadata.try_get_i32().ok()?).ok()?;
    let topic = |_| {
        let len = usize::try_from(metadata.try_get_i16().ok()?).ok()?;
        str::from_utf8(metadata.split_off(..len)?).ok()
    };
    (0..count).map(topic).collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ConsumerProtocolSubscription;
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn the_topics_of_any_subscription_are_read_and_damage_is_survived() {
        let mut refused = 0;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names = Vec::from_iter((0..random.usize(1..6)).map(|n| "t".repeat(n * 7 + 1)));
            let version = random.i16(0..=3);
            let mut bytes = version.to_be_bytes().to_vec();
            let subscription = ConsumerProtocolSubscription::default();
            let subscription =
                subscription.with_topics(names.iter().map(|it| it.clone().into()).collect());
            subscription.encode(&mut bytes, version).unwrap();
            assert_eq!(subscribed_topics(&bytes).unwrap(), names, "seed {seed}");

            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            bytes.truncate(random.usize(at..=bytes.len()));
            refused += usize::from(subscribed_topics(&bytes).is_none());
        }
        assert!((1..500).contains(&refused));
    }
}
