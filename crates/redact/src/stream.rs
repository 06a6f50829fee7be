//! Redacts a stream across chunk boundaries.

use std::{mem, ops::Range};

use bytes::Bytes;

use crate::redactor::{Redactor, Scan, merge_extents};

/// Holds the shortest identifying part of any token, even if each of its characters is a `\uXXXX` escape.
const CONTEXT_LEN: usize = 512;
/// Unrelated data often ends with fewer of a secret's first characters than this.
const MIN_SIGNIFICANT_LEN: usize = 6;
/// A line that ends with fewer is taken to be complete, not wrapped inside a secret.
const MIN_WRAPPED_LEN: usize = 8;

/// Buffers only a suffix that could be the start of a secret.
#[derive(Default)]
pub struct StreamRedactor {
    /// The last `context_len` bytes that were returned, before redaction, and then the buffered suffix.
    window: Vec<u8>,
    context_len: usize,
    /// The stream offset of `window`.
    window_offset: u64,
    counted_range: Option<Range<u64>>,
    /// The offset in `window` at which the last counted redaction ends.
    counted_end: usize,
    is_suffix_significant: bool,
    redaction_count: u64,
}

impl StreamRedactor {
    /// Counts only the secrets that overlap `range` of the stream, for a caller that discards the rest.
    pub fn counting_within(range: Option<Range<u64>>) -> Self {
        Self { counted_range: range, ..Self::default() }
    }

    /// Returns the redacted bytes that can be forwarded.
    pub fn push(&mut self, redactor: &Redactor, chunk: Bytes) -> Bytes {
        self.process_chunk(redactor, chunk, true)
    }

    /// Like [`Self::push`], but buffers nothing. If a secret continues in a later chunk, the rest is redacted.
    pub fn flush(&mut self, redactor: &Redactor, chunk: Bytes) -> Bytes {
        self.process_chunk(redactor, chunk, false)
    }

    pub fn get_buffered_len(&self) -> usize {
        self.window.len() - self.context_len
    }

    /// Whether the buffered suffix is so short that it should be flushed once the stream is idle.
    pub fn has_insignificant_suffix(&self) -> bool {
        self.get_buffered_len() > 0 && !self.is_suffix_significant
    }

    /// The number of secrets that were overwritten in the bytes returned so far.
    pub fn redaction_count(&self) -> u64 {
        self.redaction_count
    }

    fn process_chunk(&mut self, redactor: &Redactor, chunk: Bytes, may_buffer: bool) -> Bytes {
        if chunk.is_empty() && self.get_buffered_len() == 0 {
            return chunk;
        }
        // The window is the scan buffer, because allocating and zeroing one for each chunk costs more than the scan.
        let (has_buffered, mut window) = (self.get_buffered_len() > 0, mem::take(&mut self.window));
        let text = if window.is_empty() {
            &chunk[..]
        } else {
            window.extend_from_slice(&chunk);
            &window[..]
        };
        // A blank line ends a server-sent event, which must not be delayed.
        let may_buffer = may_buffer && !text.ends_with(b"\n\n") && !text.ends_with(b"\n\r\n");
        let Scan { matches, partial_suffix } = redactor.scan_text(text, may_buffer);
        let suffix =
            partial_suffix.filter(|suffix| suffix.matched_len >= MIN_WRAPPED_LEN || !text.ends_with(b"\n"));
        let (extents, start) = (merge_extents(&matches), self.context_len);
        let mut end = suffix.map_or(text.len(), |suffix| suffix.start.max(start));
        self.is_suffix_significant = suffix.is_some_and(|suffix| suffix.matched_len >= MIN_SIGNIFICANT_LEN);
        if let Some(extent) = extents.iter().find(|extent| (extent.start..=extent.end).contains(&end)) {
            // These bytes are overwritten whatever follows them.
            self.is_suffix_significant &= end == extent.end;
            end = extent.end;
        }
        let mut is_modified = false;
        for extent in extents.iter().filter(|extent| extent.end > start && extent.start < end) {
            is_modified = true;
            let [first, last] =
                [extent.start, extent.end - 1].map(|offset| self.window_offset + offset as u64);
            if self.counted_range.as_ref().is_none_or(|range| first < range.end && last >= range.start) {
                self.redaction_count += u64::from(extent.start >= self.counted_end);
                self.counted_end = extent.end;
            }
        }
        let window_start = end.saturating_sub(CONTEXT_LEN);
        self.window_offset += window_start as u64;
        (self.context_len, self.counted_end) =
            (end - window_start, self.counted_end.saturating_sub(window_start));
        let output = if is_modified {
            Bytes::from(redactor.overwrite_matches(text, matches)).slice(start..end)
        } else if has_buffered {
            Bytes::copy_from_slice(&text[start..end])
        } else {
            chunk.slice(..end - start)
        };
        if window.is_empty() {
            window.extend_from_slice(&chunk[window_start..]);
        } else {
            window.drain(..window_start);
        }
        self.window = window;
        output
    }
}
