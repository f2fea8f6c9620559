//! Any bytes as the name or the value of a property, reversibly. Plain text stays as it is.

use std::borrow::Cow;

use crate::{hex, properties};

const NULL: &[u8] = br"\N";
/// Before hexadecimal digits.
const BINARY: &[u8] = br"\x";
/// Before text that would otherwise be misread.
const QUOTED: &[u8] = br"\=";

/// Appends the bytes. Returns whether that took an escape, as it does for text that `is_reserved`.
pub(super) fn push(out: &mut Vec<u8>, bytes: Option<&[u8]>, is_reserved: bool) -> bool {
    match bytes {
        None => out.extend_from_slice(NULL),
        Some(bytes) if !properties::is_storable(bytes) || str::from_utf8(bytes).is_err() => {
            out.extend_from_slice(BINARY);
            out.extend(bytes.iter().flat_map(|&byte| hex::digits(byte)));
        }
        Some(text) => {
            let is_quoted =
                is_reserved || [NULL, BINARY, QUOTED].iter().any(|it| text.starts_with(it));
            out.extend_from_slice(if is_quoted { QUOTED } else { b"" });
            out.extend_from_slice(text);
            return is_quoted;
        }
    }
    true
}

pub(super) fn undo(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    let binary = text.strip_prefix(BINARY).and_then(|digits| {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        digits.chunks(2).map(byte).collect::<Option<Vec<_>>>()
    });
    let plain = || text.strip_prefix(QUOTED).unwrap_or(text).into();
    (text != NULL).then(|| binary.map_or_else(plain, Cow::Owned))
}
