//! Upper-case hexadecimal, as message ids are written.

#[inline]
pub fn digits(byte: u8) -> [u8; 2] {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]
}

/// Makes eight digits at a time. The length must be a multiple of four.
#[inline(always)]
pub fn push(out: &mut Vec<u8>, bytes: &[u8]) {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, []) = bytes.as_chunks() else { panic!("hosts and offsets are whole words") };
    for &word in words {
        let word = u64::from(u32::from_be_bytes(word));
        let halves = (word << 16 | word) & 0x0000_FFFF_0000_FFFF;
        let bytes = (halves << 8 | halves) & 0x00FF_00FF_00FF_00FF;
        let nibbles = (bytes << 4 | bytes) & (0xF * ONES);
        let letters = (nibbles + 6 * ONES) >> 4 & ONES;
        let digits = nibbles + u64::from(b'0') * ONES + u64::from(b'A' - b'9' - 1) * letters;
        out.extend_from_slice(&digits.to_be_bytes());
    }
}

/// The value of at most eight digits of either case.
#[inline]
pub fn parse(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_are_written_as_format_writes_them() {
        for word in [0, 0x0123_4567, 0x89AB_CDEF, 0x9A0F_F0A9, u32::MAX] {
            let mut out = Vec::new();
            super::push(&mut out, &word.to_be_bytes());
            assert_eq!(out, format!("{word:08X}").as_bytes());
        }
    }
}
