//! Message bodies that say who sent them and when, and show any change.
//!
//! A body is a stamp, its checksum, and random bytes that the checksum picks
//! from a pool. So bodies differ and do not compress, and checking one is a
//! comparison of memory.

use crate::clock::Nanos;

/// The smallest body.
pub(crate) const STAMP_BYTES: usize = 32;
const POOL_STARTS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub producer: u32,
    /// The queue's number among all queues of the run.
    pub queue: u32,
    /// Counts this producer's messages to this queue.
    pub sequence: u64,
    pub due: Nanos,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Intact(Stamp),
    OfAnotherRun,
    Altered,
}

pub(crate) struct Payloads {
    run: u32,
    filler_bytes: usize,
    pool: Vec<u8>,
}

impl Payloads {
    pub fn new(run: u32, size: usize) -> Self {
        let filler_bytes = size - STAMP_BYTES;
        let mut pool = vec![0; POOL_STARTS + filler_bytes];
        fastrand::Rng::with_seed(run.into()).fill(&mut pool);
        Self { run, filler_bytes, pool }
    }

    pub fn write(&self, stamp: Stamp, out: &mut Vec<u8>) {
        let words =
            [stamp.sequence, stamp.due, u64::from(stamp.producer) << 32 | u64::from(stamp.queue)];
        let checksum = checksum(self.run, words);
        let last = u64::from(self.run) << 32 | u64::from(checksum);
        let stamp = [words[0], words[1], words[2], last].map(u64::to_le_bytes);
        out.extend_from_slice(stamp.as_flattened());
        out.extend_from_slice(self.filler(checksum));
    }

    pub fn read(&self, body: &[u8]) -> Body {
        let Some((stamp, filler)) = body.split_first_chunk::<STAMP_BYTES>() else {
            return Body::Altered;
        };
        let (words, _) = stamp.as_chunks();
        let [sequence, due, origin, last] = std::array::from_fn(|n| u64::from_le_bytes(words[n]));
        let (run, stated) = ((last >> 32) as u32, last as u32);
        if stated != checksum(run, [sequence, due, origin]) {
            return Body::Altered;
        }
        if run != self.run {
            return Body::OfAnotherRun;
        }
        if filler != self.filler(stated) {
            return Body::Altered;
        }
        let (producer, queue) = ((origin >> 32) as u32, origin as u32);
        Body::Intact(Stamp { producer, queue, sequence, due })
    }

    fn filler(&self, checksum: u32) -> &[u8] {
        &self.pool[checksum as usize % POOL_STARTS..][..self.filler_bytes]
    }
}

fn checksum(run: u32, words: [u64; 3]) -> u32 {
    let mix = |state: u64, word: u64| {
        let product = (state ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        product ^ product >> 32
    };
    // Starting from non-zero keeps a zeroed body from passing as another run's.
    words.into_iter().fold(mix(!0, run.into()), mix) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_body_shows() {
        let payloads = Payloads::new(7, 100);
        let stamp = Stamp { producer: 1, queue: 2, sequence: 3, due: 4 };
        let mut body = Vec::new();
        payloads.write(stamp, &mut body);
        assert_eq!(body.len(), 100);
        assert_eq!(payloads.read(&body), Body::Intact(stamp));
        assert_eq!(Payloads::new(8, 64).read(&body), Body::OfAnotherRun);

        for bit in 0..800 {
            let mut changed = body.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(payloads.read(&changed), Body::Altered, "bit {bit}");
        }
        for changed in [&body[..99], &body[..5], &[&body[..], &[0]].concat(), &[0; 100]] {
            assert_eq!(payloads.read(changed), Body::Altered);
        }
    }
}
