//! Detects a redaction marker in data that is on its way to a target.

use std::sync::LazyLock;

use crate::{marker::MARKER_SIGNATURES, redactor::Redactor};

/// Exceeds the length of a signature in which every character is escaped.
const CONTEXT_LEN: usize = 128;

static MARKERS: LazyLock<Redactor> = LazyLock::new(|| {
    let mut markers = Redactor::default();
    markers.add_literals(MARKER_SIGNATURES);
    markers.into_text_only()
});

/// Finds markers in every encoding in which secrets are found, and across chunks.
#[derive(Default)]
pub struct MarkerDetector {
    context: Vec<u8>,
}

impl MarkerDetector {
    /// Returns whether a marker ends in `chunk`, which must then not be forwarded.
    pub fn detect_marker(&mut self, chunk: &[u8]) -> bool {
        self.context.extend_from_slice(&chunk[..chunk.len().min(CONTEXT_LEN)]);
        let is_long = chunk.len() > CONTEXT_LEN;
        let has_marker = MARKERS.contains_secret(&self.context) || is_long && MARKERS.contains_secret(chunk);
        if is_long {
            self.context.extend_from_slice(&chunk[chunk.len() - CONTEXT_LEN..]);
        }
        self.context.drain(..self.context.len().saturating_sub(CONTEXT_LEN));
        has_marker
    }
}
