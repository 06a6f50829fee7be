//! The ways in which servers decode a path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

const MAX_PERCENT_DECODE_DEPTH: usize = 8;

/// Whether any server could interpret a segment of `path` as `.` or `..`.
pub(crate) fn has_dot_segment(path: &str) -> bool {
    let (decoded, is_complete) = decode_fully(path.as_bytes());
    // Some decoders accept overlong UTF-8 and `%u` escapes for a dot or a slash.
    let has_nonstandard_encoding =
        decoded.windows(2).any(|pair| matches!(pair, [0xC0 | 0xC1, 0x80..=0xBF] | [0xE0, 0x80]))
            || decoded.windows(4).any(|window| window.eq_ignore_ascii_case(b"%u00"));
    !is_complete
        || has_nonstandard_encoding
        || decoded
            .split(|byte| b"/\\".contains(byte))
            .any(|segment| matches!(trim_segment(segment), b"." | b".."))
}

/// Percent-decodes repeatedly. Returns false with the result if the depth limit was reached.
pub(super) fn decode_fully(bytes: &[u8]) -> (Cow<'_, [u8]>, bool) {
    let mut decoded = Cow::from(bytes);
    for _ in 0..MAX_PERCENT_DECODE_DEPTH {
        let Cow::Owned(next) = Cow::<[u8]>::from(percent_decode(&decoded)) else { return (decoded, true) };
        decoded = next.into();
    }
    (decoded, false)
}

/// Some servers ignore everything after these delimiters, and trim whitespace.
pub(super) fn trim_segment(segment: &[u8]) -> &[u8] {
    segment.split(|byte| b";?#\0".contains(byte)).next().unwrap_or(segment).trim_ascii()
}
