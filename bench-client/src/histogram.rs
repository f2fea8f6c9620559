//! Latency histograms: one form to record into, and a small one to keep.

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use serde::{Deserialize, Serialize};

use crate::clock::{Nanos, SECOND};

/// Percentiles in microseconds, accurate to three digits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
}

pub(crate) struct Delays(pub Histogram<u64>);

impl Default for Delays {
    fn default() -> Self {
        Self::with_digits(3)
    }
}

impl Delays {
    pub fn with_digits(digits: u8) -> Self {
        Self(Histogram::new_with_bounds(8, 86_400 * SECOND, digits).expect("the bounds are valid"))
    }

    pub fn record(&mut self, delay: Nanos) {
        self.0.saturating_record(delay);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    pub fn micros_at(&self, quantile: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0)
    }

    pub fn summary(&self) -> Option<Latency> {
        Some(Latency {
            p50: self.micros_at(0.5)?,
            p90: self.micros_at(0.9)?,
            p99: self.micros_at(0.99)?,
            p99_9: self.micros_at(0.999)?,
            p99_99: self.micros_at(0.9999)?,
            max: self.micros_at(1.0)?,
        })
    }

    pub fn pack(&self) -> Distribution {
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(&self.0, &mut bytes).expect("counts fit in 63 bits");
        Distribution(bytes)
    }
}

/// One connection's delays. A histogram takes 280 KiB, too much for each of thousands of
/// connections, so the first delays are only listed.
#[derive(Default)]
pub(crate) struct Recorder {
    listed: Vec<Nanos>,
    histogram: Option<Delays>,
}

impl Recorder {
    pub fn record(&mut self, delay: Nanos) {
        const MAX_LISTED: usize = 16 << 10;
        match &mut self.histogram {
            Some(histogram) => histogram.record(delay),
            None if self.listed.len() < MAX_LISTED => self.listed.push(delay),
            None => self.histogram.insert(Delays::default()).record(delay),
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.add_to(self.histogram.get_or_insert_default());
    }

    pub fn delays(&self) -> Delays {
        let mut all = Delays::default();
        self.add_to(&mut all);
        all
    }

    pub fn summary(&self) -> Option<Latency> {
        self.delays().summary()
    }

    fn add_to(&self, sum: &mut Delays) {
        self.listed.iter().for_each(|&delay| sum.record(delay));
        self.histogram.iter().for_each(|histogram| sum.add(histogram));
    }
}

/// Nanoseconds in HdrHistogram's uncompressed V2 encoding; in JSON, as Base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Distribution(Vec<u8>);

impl Distribution {
    pub(crate) fn unpack(&self) -> Delays {
        self.decode().expect("checked when it was read")
    }

    pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Delays {
        let mut sum = Delays::default();
        parts.into_iter().for_each(|part| sum.add(&part.unpack()));
        sum
    }

    fn decode(&self) -> Result<Delays> {
        const COOKIE: [u8; 4] = [0x1c, 0x84, 0x93, 0x13];
        const HEADER_BYTES: usize = 40;
        const MAX_COUNT: u64 = 1 << 46;
        // The decoder allocates whatever length the header states.
        let stated = (self.0.len().saturating_sub(HEADER_BYTES) as u32).to_be_bytes();
        ensure!(self.0.starts_with(&[COOKIE, stated].concat()), "a histogram is damaged");
        let found: Histogram<u64> = Deserializer::new().deserialize(&mut &self.0[..])?;
        ensure!(found.len() <= MAX_COUNT, "a histogram holds too many values");
        let mut delays = Delays::default();
        for bucket in found.iter_recorded() {
            let value = bucket.value_iterated_to().min(delays.0.high());
            delays.0.record_n(value, bucket.count_at_value()).map_err(|e| anyhow!("{e}"))?;
        }
        Ok(delays)
    }
}

impl From<Distribution> for String {
    fn from(distribution: Distribution) -> Self {
        BASE64_STANDARD.encode(distribution.0)
    }
}

impl TryFrom<String> for Distribution {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let distribution = Self(BASE64_STANDARD.decode(text)?);
        distribution.decode()?;
        Ok(distribution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorder_keeps_what_it_listed_before_its_histogram() {
        let (mut recorder, mut expected) = (Recorder::default(), Delays::default());
        for delay in 0..20_000 {
            recorder.record(delay);
            expected.record(delay);
        }
        let mut sum = Recorder::default();
        sum.add(&recorder);
        assert_eq!(sum.delays().0, expected.0);
    }

    #[test]
    fn survives_text_and_refuses_damage() {
        let mut delays = Delays::default();
        (1..=1000).for_each(|n| delays.record(n * 1000));
        let text = String::from(delays.pack());
        assert_eq!(Distribution::try_from(text.clone()).unwrap().unpack().0, delays.0);
        for damaged in ["", "!", &text[..text.len() - 8], &text[4..]] {
            assert!(Distribution::try_from(damaged.to_owned()).is_err(), "{damaged}");
        }
    }
}
