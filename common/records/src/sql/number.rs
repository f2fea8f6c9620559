//! Numbers, read from text as Java reads them, in time linear in its length.

use std::cmp::Ordering;
use std::io::Write;

/// The zero of each script whose digits `Long.valueOf` takes.
const ZEROS: [u16; 37] = [
    0x0030, 0x0660, 0x06F0, 0x07C0, 0x0966, 0x09E6, 0x0A66, 0x0AE6, 0x0B66, 0x0BE6, 0x0C66, 0x0CE6,
    0x0D66, 0x0DE6, 0x0E50, 0x0ED0, 0x0F20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80,
    0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0,
    0xFF10,
];

/// The type decides how a property is read to compare with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

// No literal is NaN, and only literals are compared with `==`.
impl Eq for Number {}

impl Number {
    pub fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// As in Java, -0.0 is below 0.0, and NaN is above everything else.
    pub fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.double().total_cmp(&other.double()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

/// `Long.valueOf`.
pub(super) fn long(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let mut digits = str::from_utf8(digits).ok().filter(|digits| !digits.is_empty())?.chars();
    // Summed below zero, where there is room for one more value.
    let sum = digits.try_fold(0_i64, |sum, c| sum.checked_mul(10)?.checked_sub(digit(c)?))?;
    if negative { Some(sum) } else { sum.checked_neg() }
}

fn digit(c: char) -> Option<i64> {
    if let Some(digit) = c.to_digit(10) {
        return Some(digit.into());
    }
    let unit = u16::try_from(c).ok()?;
    let zero = ZEROS[..ZEROS.partition_point(|zero| *zero <= unit)].last()?;
    Some(i64::from(unit - zero)).filter(|digit| *digit < 10)
}

/// `Double.valueOf`.
pub(super) fn double(text: &[u8]) -> Option<f64> {
    let start = text.iter().position(|byte| *byte > b' ')?;
    let end = text.iter().rposition(|byte| *byte > b' ')?;
    let (negative, text) = split_sign(&text[start..=end]);
    let magnitude = match text {
        b"NaN" => return Some(f64::NAN.abs()),
        b"Infinity" => f64::INFINITY,
        [number @ .., b'f' | b'F' | b'd' | b'D'] | number => match number {
            [b'0', b'x' | b'X', digits @ ..] => hexadecimal(digits)?,
            digits => decimal(digits)?,
        },
    };
    Some(if negative { -magnitude } else { magnitude })
}

/// Keeps 19 digits: with more, the standard parser can take a path a thousand times slower.
fn decimal(text: &[u8]) -> Option<f64> {
    let (digits, rest) = Digits::read(text, 10, 19)?;
    let power = match rest {
        [] => 0,
        [b'e' | b'E', power @ ..] => exponent(power)?,
        _ => return None,
    };
    let mut buffer = [0_u8; 48];
    let mut free = &mut buffer[..];
    write!(free, "{}e{}", digits.leading, digits.scale + power).ok()?;
    let unused = free.len();
    str::from_utf8(&buffer[..buffer.len() - unused]).ok()?.parse().ok()
}

fn hexadecimal(text: &[u8]) -> Option<f64> {
    let (digits, [b'p' | b'P', power @ ..]) = Digits::read(text, 16, 16)? else { return None };
    // In two steps, since the whole power of two may be out of range where the result is not.
    let power = (4 * digits.scale + exponent(power)?).clamp(-2000, 2000);
    let two_to = |power: i64| f64::from_bits(((power + 1023) as u64) << 52);
    let rounded = (digits.leading | u64::from(digits.inexact)) as f64;
    Some(rounded * two_to(power / 2) * two_to(power - power / 2))
}

/// Digits with an optional point: `leading` times the radix to the power of `scale`.
#[derive(Default)]
struct Digits {
    leading: u64,
    scale: i64,
    inexact: bool,
}

impl Digits {
    /// Keeps `keep` significant digits, and returns the text that follows.
    fn read(mut text: &[u8], radix: u32, keep: u32) -> Option<(Self, &[u8])> {
        let full = u64::from(radix).pow(keep - 1);
        let (mut digits, mut any, mut after_point) = (Self::default(), false, false);
        while let [byte, rest @ ..] = text {
            match char::from(*byte).to_digit(radix) {
                Some(digit) if digits.leading < full => {
                    digits.leading = digits.leading * u64::from(radix) + u64::from(digit);
                    digits.scale -= i64::from(after_point);
                    any = true;
                }
                Some(digit) => {
                    digits.scale += i64::from(!after_point);
                    digits.inexact |= digit != 0;
                }
                None if *byte == b'.' && !after_point => after_point = true,
                None => break,
            }
            text = rest;
        }
        any.then_some((digits, text))
    }
}

fn exponent(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let step = |sum: i64, byte: &u8| {
        Some((sum * 10 + i64::from(char::from(*byte).to_digit(10)?)).min(i32::MAX.into()))
    };
    let sum = digits.iter().try_fold(0, step).filter(|_| !digits.is_empty())?;
    Some(if negative { -sum } else { sum })
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    }
}
