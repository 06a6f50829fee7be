//! The text that replaces a secret.

pub(crate) const PADDING: u8 = b'*';
const LONG_MARKER: &str = "****SP_REDACTED*";
const SHORT_MARKER: &str = "*SP_RDT*";
/// Base64 garbles the first byte of a marker, so the long one is recognized without its leading padding.
pub(crate) const MARKER_SIGNATURES: [&str; 2] = ["**SP_REDACTED", SHORT_MARKER];

/// Returns `len` bytes. The marker is repeated, so that it is also present when only a part is overwritten.
pub(crate) fn build_marker(len: usize) -> Vec<u8> {
    let unit = if len >= LONG_MARKER.len() { LONG_MARKER } else { SHORT_MARKER };
    let mut marker = unit.as_bytes().repeat(len / unit.len());
    marker.resize(len, PADDING);
    marker
}
