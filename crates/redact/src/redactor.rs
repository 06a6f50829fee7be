//! Scans a buffer for secrets under several layers of escaping.

use std::{iter, ops::Range};

use crate::{
    index::{Index, Occurrence},
    marker::PADDING,
    patterns::{Pattern, derive_patterns},
    unescape::{MAX_ESCAPE_LEN, Unescaped, find_incomplete_escape},
};

/// Covers, for example, JSON inside JSON inside a URL.
const MAX_ESCAPE_DEPTH: usize = 3;
/// Below this length, skipping binary data saves nothing.
const MIN_SKIPPING_LEN: usize = 4096;
/// Every match of a long pattern is at least this long, so it contains an aligned 8-byte word.
const MIN_ASCII_RUN_LEN: usize = 15;
/// With a lower limit, the boundaries of unrelated data would often match a secret.
const MIN_BOUNDARY_MATCH_LEN: usize = 4;
/// The limit after a truncated escape. It is higher because the match may start at several offsets.
const MIN_OFFSET_MATCH_LEN: usize = 6;

/// A set of secrets. Adding one takes time in proportion to its length, amortized.
#[derive(Default)]
pub struct Redactor {
    index: Index,
    /// False while every pattern is long and ASCII, in which case only runs of ASCII are scanned.
    scans_binary_data: bool,
}

#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) matches: Vec<Match>,
    pub(crate) partial_suffix: Option<PartialSuffix>,
}

pub(crate) struct Match {
    /// Ascending and not empty. Line breaks inside a match lie between its spans.
    spans: Vec<Range<usize>>,
    occurrence: Occurrence,
}

/// The end of a text that more input may turn into a match.
#[derive(Clone, Copy)]
pub(crate) struct PartialSuffix {
    pub(crate) start: usize,
    /// The number of unescaped bytes that equal the start of a secret.
    pub(crate) matched_len: usize,
}

impl Redactor {
    /// Adds secrets, which are also found in long parts. A guessable value is ignored.
    pub fn add_secrets<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>) {
        self.add_patterns(secrets.into_iter().flat_map(derive_patterns));
    }

    /// Adds texts of 7 bytes or more that are found only as a whole, such as `Bearer 1234`.
    pub fn add_literals<'a>(&mut self, literals: impl IntoIterator<Item = &'a str>) {
        self.add_patterns(literals.into_iter().map(|literal| Pattern::from_whole(literal.as_bytes())));
    }

    pub fn get_heap_size(&self) -> usize {
        self.index.get_heap_size()
    }

    pub fn contains_secret(&self, text: &[u8]) -> bool {
        !self.scan_text(text, false).matches.is_empty()
    }

    /// Whether `text`, a slice of longer data, starts with the last characters of a secret.
    pub fn starts_inside_secret(&self, text: &[u8]) -> bool {
        let unescape = |layer: &Vec<u8>| Unescaped::from_text(layer).map(|unescaped| unescaped.bytes);
        let is_at_start = |found: Range<usize>| match found.start {
            0 => found.len() >= MIN_BOUNDARY_MATCH_LEN,
            start => start <= MAX_ESCAPE_LEN && found.len() >= MIN_OFFSET_MATCH_LEN,
        };
        iter::successors(Some(text.trim_ascii_start().to_vec()), unescape)
            .take(MAX_ESCAPE_DEPTH + 1)
            .any(|layer| self.index.find_pattern_suffixes(&layer, MAX_ESCAPE_LEN).any(is_at_start))
    }

    /// Whether `text`, a slice of longer data, ends with the first characters of a secret.
    pub fn ends_inside_secret(&self, text: &[u8]) -> bool {
        let suffix = self.scan_text(text, true).partial_suffix;
        suffix.is_some_and(|suffix| suffix.matched_len >= MIN_BOUNDARY_MATCH_LEN)
    }

    /// Returns `text` with its secrets overwritten and their count, or `None` if it has none.
    pub fn redact(&self, text: &[u8]) -> Option<(Vec<u8>, u64)> {
        let matches = Some(self.scan_text(text, false).matches).filter(|matches| !matches.is_empty())?;
        let count = merge_extents(&matches).len() as u64;
        Some((self.overwrite_matches(text, matches), count))
    }

    pub fn redact_text(&self, text: String) -> String {
        self.redact(text.as_bytes()).map_or(text, |(redacted, _)| String::from_utf8_lossy_owned(redacted))
    }

    /// Skips binary data, although a short pattern directly between binary bytes is then missed.
    pub(crate) fn into_text_only(self) -> Self {
        Self { scans_binary_data: false, ..self }
    }

    /// `is_open` says that more input may follow `text`.
    pub(crate) fn scan_text(&self, text: &[u8], is_open: bool) -> Scan {
        if self.index.is_empty() {
            return Scan::default();
        }
        if self.scans_binary_data || text.len() < MIN_SKIPPING_LEN {
            return self.scan_layer(text, 0, is_open);
        }
        let mut scan = Scan::default();
        for run in find_ascii_runs(text) {
            let Scan { mut matches, partial_suffix } =
                self.scan_layer(&text[run.clone()], 0, is_open && run.end == text.len());
            for span in matches.iter_mut().flat_map(|found| &mut found.spans) {
                *span = run.start + span.start..run.start + span.end;
            }
            scan.matches.append(&mut matches);
            scan.partial_suffix =
                partial_suffix.map(|suffix| PartialSuffix { start: run.start + suffix.start, ..suffix });
        }
        scan
    }

    pub(crate) fn overwrite_matches(&self, text: &[u8], mut matches: Vec<Match>) -> Vec<u8> {
        let mut redacted = text.to_vec();
        // The longest of overlapping matches is written last, so that its marker stays whole.
        matches.sort_by_key(|found| found.get_extent().len());
        for Match { spans, occurrence } in matches {
            let replacement =
                self.index.build_replacement(&occurrence).into_iter().chain(iter::repeat(PADDING));
            spans.into_iter().flatten().zip(replacement).for_each(|(offset, byte)| redacted[offset] = byte);
        }
        redacted
    }

    fn add_patterns(&mut self, patterns: impl Iterator<Item = Pattern>) {
        let patterns = patterns.flat_map(Pattern::expand_variants);
        self.index.extend(patterns.inspect(|pattern| self.scans_binary_data |= !pattern.bytes.is_ascii()));
        self.scans_binary_data |= self.index.has_short_patterns();
    }

    fn scan_layer(&self, text: &[u8], depth: usize, is_open: bool) -> Scan {
        let to_match = |occurrence: Occurrence| Match { spans: vec![occurrence.range.clone()], occurrence };
        let unescaped = (depth < MAX_ESCAPE_DEPTH).then(|| Unescaped::from_text(text)).flatten();
        let mut matches = Vec::new();
        if unescaped.as_ref().is_none_or(|unescaped| unescaped.has_escapes) {
            matches.extend(self.index.find_occurrences(text).into_iter().map(to_match));
        }
        let mut suffixes = [None; 3];
        if is_open {
            let measure_suffix = |end: usize| {
                let matched_len = self.index.get_partial_match_len(&text[..end]);
                PartialSuffix { start: end - matched_len, matched_len }
            };
            suffixes[0] = Some(measure_suffix(text.len())).filter(|suffix| suffix.matched_len > 0);
            suffixes[1] = find_incomplete_escape(text).map(measure_suffix);
        }
        if let Some(unescaped) = unescaped {
            let inner = self.scan_layer(&unescaped.bytes, depth + 1, is_open);
            let map_match = |Match { spans, occurrence }| Match {
                spans: spans.into_iter().flat_map(|span| unescaped.map_range(span)).collect(),
                occurrence,
            };
            let inner_matches: Vec<_> = inner.matches.into_iter().map(map_match).collect();
            // A match that an unescaped one covers may include half of an escape, which must stay intact.
            let extents = merge_extents(&inner_matches);
            matches.retain(|found: &Match| {
                let Range { start, end } = found.get_extent();
                extents
                    .get(extents.partition_point(|extent| extent.end < end))
                    .is_none_or(|extent| extent.start > start)
            });
            matches.extend(inner_matches);
            suffixes[2] = inner
                .partial_suffix
                .map(|suffix| PartialSuffix { start: unescaped.map_byte(suffix.start).start, ..suffix });
        }
        let partial_suffix = suffixes.into_iter().flatten().reduce(|left, right| PartialSuffix {
            start: left.start.min(right.start),
            matched_len: left.matched_len.max(right.matched_len),
        });
        Scan { matches, partial_suffix }
    }
}

impl Match {
    fn get_extent(&self) -> Range<usize> {
        self.spans[0].start..self.spans[self.spans.len() - 1].end
    }
}

/// Returns the ranges that `matches` cover, in order. Overlapping matches pattern one range.
pub(crate) fn merge_extents(matches: &[Match]) -> Vec<Range<usize>> {
    let mut extents: Vec<_> = matches.iter().map(Match::get_extent).collect();
    extents.sort_by_key(|extent| extent.start);
    extents.dedup_by(|next, merged| {
        let overlaps = next.start < merged.end;
        if overlaps {
            merged.end = merged.end.max(next.end);
        }
        overlaps
    });
    extents
}

/// Returns the long runs of ASCII bytes, and last the run of any length that ends `text`.
fn find_ascii_runs(text: &[u8]) -> Vec<Range<usize>> {
    let words = text.as_chunks::<8>().0;
    let is_ascii = |word: &[u8; 8]| u64::from_ne_bytes(*word) & 0x8080_8080_8080_8080 == 0;
    let find_start = |end: usize| end - text[..end].iter().rev().take_while(|byte| byte.is_ascii()).count();
    let (mut runs, mut index) = (Vec::new(), 0);
    while let Some(skipped) = words[index..].iter().position(is_ascii) {
        let start = find_start((index + skipped) * 8);
        index += skipped + words[index + skipped..].iter().take_while(|word| is_ascii(word)).count();
        let end = index * 8 + text[index * 8..].iter().take_while(|byte| byte.is_ascii()).count();
        runs.extend((end - start >= MIN_ASCII_RUN_LEN).then_some(start..end));
    }
    if runs.last().is_none_or(|run| run.end < text.len()) {
        runs.push(find_start(text.len())..text.len());
    }
    runs
}
