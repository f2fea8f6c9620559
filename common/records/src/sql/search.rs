//! Looks for one string in another, at a bounded cost for each byte.

use super::tree::Anchor;

const WORD_BITS: usize = u64::BITS as usize;
/// `memmem` is quickest on ordinary text, but made-up text can hold it for 4 ns a byte.
const MEMMEM_MAX_BYTES: usize = 4096;

/// What a search counts towards [`super::MAX_SEARCHES`].
pub(super) fn weight(anchor: Anchor, needle: &[u8]) -> usize {
    match anchor {
        Anchor::Anywhere if needle.len() > WORD_BITS => 4,
        Anchor::Anywhere => 1,
        Anchor::Start | Anchor::End => 0,
    }
}

/// `needle` is not empty.
pub(super) fn finds(text: &[u8], anchor: Anchor, needle: &[u8]) -> bool {
    match anchor {
        Anchor::Start => text.starts_with(needle),
        Anchor::End => text.ends_with(needle),
        _ if text.len() > MEMMEM_MAX_BYTES && needle.len() <= WORD_BITS => shift_or(text, needle),
        Anchor::Anywhere => memchr::memmem::find(text, needle).is_some(),
    }
}

/// Bit `n` of the state is clear while the text so far ends with the needle's first `n + 1` bytes.
fn shift_or(text: &[u8], needle: &[u8]) -> bool {
    let mut mismatches = [u64::MAX; 256];
    for (bit, byte) in needle.iter().enumerate() {
        mismatches[usize::from(*byte)] &= !(1 << bit);
    }
    let (mut state, whole) = (u64::MAX, 1_u64 << (needle.len() - 1));
    text.iter().any(|byte| {
        state = state << 1 | mismatches[usize::from(*byte)];
        state & whole == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_give_the_same_answers() {
        let mut rng = fastrand::Rng::with_seed(1);
        let text: Vec<u8> = (0..2 * MEMMEM_MAX_BYTES).map(|_| rng.u8(b'a'..=b'b')).collect();
        for length in 1..=WORD_BITS + 2 {
            let random: Vec<u8> = (0..length).map(|_| rng.u8(b'a'..=b'b')).collect();
            for needle in [&text[..length], &text[text.len() - length..], &random] {
                let expected = text.windows(length).any(|window| window == needle);
                assert_eq!(finds(&text, Anchor::Anywhere, needle), expected, "{length}");
            }
        }
    }
}
