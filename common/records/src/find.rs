//! Finding a delimiter that is usually a few bytes away, sooner than a call to `memchr` would
//! have started.

use wide::u8x16;

/// The index of the first `a` or `b` at or after `from`.
#[inline(always)]
pub fn either(bytes: &[u8], mut from: usize, a: u8, b: u8) -> Option<usize> {
    let matches = |chunk: &[u8; 16]| {
        let chunk = u8x16::new(*chunk);
        (chunk.cmp_eq(u8x16::splat(a)) | chunk.cmp_eq(u8x16::splat(b))).move_mask() as u32
    };
    while let Some(chunk) = bytes.get(from..)?.first_chunk() {
        match matches(chunk) {
            0 => from += 16,
            found => return Some(from + found.trailing_zeros() as usize),
        }
    }
    let Some(last) = bytes.last_chunk() else {
        return (from..bytes.len()).find(|&at| bytes[at] == a || bytes[at] == b);
    };
    let found = matches(last) >> (from + 16 - bytes.len());
    (found != 0).then(|| from + found.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_a_plain_search_at_every_length_and_place() {
        for (len, at, from) in (0..50).flat_map(|len| {
            (0..=len).flat_map(move |at| (0..len + 2).map(move |from| (len, at, from)))
        }) {
            let bytes: Vec<u8> =
                (0..len).map(|n| u8::from(n == at) + 2 * u8::from(n == at + 20)).collect();
            let expected = (from..len).find(|&n| bytes[n] != 0);
            assert_eq!(super::either(&bytes, from, 1, 2), expected, "{bytes:?} from {from}");
        }
    }
}
