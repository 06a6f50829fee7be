//! Finds encoded patterns, and long parts of them, by sampling grams and extending each hit. ASCII case is
//! ignored, because header names and hexadecimal digits change case.

use std::{collections::BTreeSet, ops::Range};

use crate::{encoding::Encoding, gram_table::GramTable, marker::build_marker, patterns::Pattern};

type LongGrams = GramTable<8>;
type ShortGrams = GramTable<4>;

/// Indexing every third gram suffices for long matches, because 3 is coprime to the sampling stride.
const GRAM_INDEX_STRIDE: usize = 3;
const MIN_SPARSE_MATCH_LEN: usize = 8 * GRAM_INDEX_STRIDE + 7;
/// A part with fewer distinct bytes, such as a run of `A` in base64, also occurs in unrelated data.
const MIN_DISTINCT_BYTES: u32 = 5;

#[derive(Default)]
pub(crate) struct Index {
    /// The concatenation of all patterns.
    pattern_bytes: Vec<u8>,
    /// In the order of `pattern_bytes`.
    patterns: Vec<EncodedPattern>,
    long_grams: LongGrams,
    short_grams: ShortGrams,
    /// The first 8 bytes of each pattern, from [`pack_prefix`].
    prefixes: BTreeSet<u64>,
}

/// One pattern in one encoding.
struct EncodedPattern {
    range: Range<usize>,
    min_match_len: usize,
    pattern_len: usize,
    encoding: Encoding,
}

pub(crate) struct Occurrence {
    pub(crate) range: Range<usize>,
    pattern_index: usize,
    /// The offset in the pattern that corresponds to `range.start`.
    pattern_offset: usize,
}

impl Index {
    pub(crate) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub(crate) fn has_short_patterns(&self) -> bool {
        !self.short_grams.is_empty()
    }

    pub(crate) fn get_heap_size(&self) -> usize {
        let tables = self.long_grams.get_heap_size() + self.short_grams.get_heap_size();
        tables
            + self.pattern_bytes.len()
            + size_of_val(&self.patterns[..])
            + self.prefixes.len() * size_of::<u64>()
    }

    pub(crate) fn extend(&mut self, patterns: impl Iterator<Item = Pattern>) {
        for pattern in patterns {
            let mut previous = Vec::new();
            for encoding in [Encoding::Plain, Encoding::Hex].into_iter().chain(Encoding::list_base64()) {
                // The two base64 alphabets usually give the same text.
                let encoded = encoding.encode(&pattern.bytes);
                if encoded != previous {
                    self.push_pattern(&encoded, encoding, &pattern);
                }
                previous = encoded;
            }
        }
        self.long_grams.build_hash_chains(&self.pattern_bytes);
        self.short_grams.build_hash_chains(&self.pattern_bytes);
    }

    pub(crate) fn find_occurrences(&self, text: &[u8]) -> Vec<Occurrence> {
        let mut found: Vec<Occurrence> = Vec::new();
        let mut verify_hit = |text_offset: usize, buffer_offset: usize| {
            let pattern_index = self.find_pattern_index(buffer_offset);
            let pattern = &self.patterns[pattern_index];
            let is_known = found.iter().rev().take(4).any(|known| {
                known.pattern_index == pattern_index
                    && known.range.contains(&text_offset)
                    && known.pattern_offset + text_offset - known.range.start
                        == buffer_offset - pattern.range.start
            });
            if is_known {
                return;
            }
            let (range, pattern_offset) = self.extend_hit(text, text_offset, buffer_offset, pattern);
            if range.len() == pattern.range.len()
                || range.len() >= pattern.min_match_len && has_min_distinct_bytes(&text[range.clone()])
            {
                found.push(Occurrence { range, pattern_index, pattern_offset });
            }
        };
        self.long_grams.find_candidate_matches(&self.pattern_bytes, text, &mut verify_hit);
        self.short_grams.find_candidate_matches(&self.pattern_bytes, text, &mut verify_hit);
        found
    }

    /// Returns the length of the longest suffix of `text` that is a proper prefix of an encoded pattern.
    pub(crate) fn get_partial_match_len(&self, text: &[u8]) -> usize {
        let starts_pattern = |len: &usize| {
            let lowest = pack_prefix(&text[text.len() - len..]);
            self.prefixes.range(lowest + 1..=lowest | u64::MAX >> (8 * len)).next().is_some()
        };
        let is_printable = text.last().is_some_and(|byte| !byte.is_ascii_control() && *byte != u8::MAX);
        if !is_printable {
            return 0;
        }
        let mut longest = (1..=text.len().min(7)).rev().find(starts_pattern).unwrap_or(0);
        let mut verify_hit = |text_offset: usize, buffer_offset: usize| {
            let pattern = &self.patterns[self.find_pattern_index(buffer_offset)];
            let (range, pattern_offset) = self.extend_hit(text, text_offset, buffer_offset, pattern);
            if pattern_offset == 0 && range.end == text.len() && range.len() < pattern.range.len() {
                longest = longest.max(range.len());
            }
        };
        for start in (8..8 + GRAM_INDEX_STRIDE).filter_map(|distance| text.len().checked_sub(distance)) {
            self.long_grams.find_candidate_matches(&self.pattern_bytes, &text[start..], |_, offset| {
                verify_hit(start, offset)
            });
        }
        if let Some(start) = text.len().checked_sub(4) {
            self.short_grams.find_candidate_matches(&self.pattern_bytes, &text[start..], |_, offset| {
                verify_hit(start, offset)
            });
        }
        longest
    }

    /// Returns the ranges of `text` that equal the end of an encoded pattern. It searches only as far as a part
    /// that starts by `max_start` and is too short for [`Self::find_occurrences`] can reach.
    pub(crate) fn find_pattern_suffixes(
        &self,
        text: &[u8],
        max_start: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        self.patterns.iter().flat_map(move |pattern| {
            (1..=text.len().min(max_start + pattern.min_match_len))
                .map(move |end| self.extend_hit(text, end, pattern.range.end, pattern).0)
        })
    }

    /// Returns the marker in the occurrence's encoding, so that a client that decodes the text finds it.
    pub(crate) fn build_replacement(&self, occurrence: &Occurrence) -> Vec<u8> {
        let pattern = &self.patterns[occurrence.pattern_index];
        pattern.encoding.encode(&build_marker(pattern.pattern_len)).split_off(occurrence.pattern_offset)
    }

    fn push_pattern(&mut self, encoded: &[u8], encoding: Encoding, pattern: &Pattern) {
        let range = self.pattern_bytes.len()..self.pattern_bytes.len() + encoded.len();
        let min_match_len = if pattern.min_match_len < pattern.bytes.len() {
            encoding.get_encoded_len(pattern.min_match_len)
        } else {
            encoded.len()
        };
        if min_match_len >= LongGrams::MIN_MATCH_LEN {
            let step = if min_match_len >= MIN_SPARSE_MATCH_LEN { GRAM_INDEX_STRIDE } else { 1 };
            (range.start..=range.end - 8).step_by(step).for_each(|offset| self.long_grams.push(offset));
        } else if min_match_len >= ShortGrams::MIN_MATCH_LEN {
            (range.start..=range.end - 4).for_each(|offset| self.short_grams.push(offset));
        } else {
            return;
        }
        self.pattern_bytes.extend_from_slice(encoded);
        self.prefixes.insert(pack_prefix(encoded));
        self.patterns.push(EncodedPattern {
            range,
            min_match_len,
            pattern_len: pattern.bytes.len(),
            encoding,
        });
    }

    fn find_pattern_index(&self, buffer_offset: usize) -> usize {
        self.patterns.partition_point(|pattern| pattern.range.end <= buffer_offset)
    }

    /// Returns the maximal range of `text` around a hit that equals `pattern`, and its offset in `pattern`.
    fn extend_hit(
        &self,
        text: &[u8],
        text_offset: usize,
        buffer_offset: usize,
        pattern: &EncodedPattern,
    ) -> (Range<usize>, usize) {
        let is_equal = |(left, right): &(&u8, &u8)| left.eq_ignore_ascii_case(right);
        let (pattern_before, pattern_after) =
            self.pattern_bytes[pattern.range.clone()].split_at(buffer_offset - pattern.range.start);
        let before =
            text[..text_offset].iter().rev().zip(pattern_before.iter().rev()).take_while(is_equal).count();
        let after = text[text_offset..].iter().zip(pattern_after).take_while(is_equal).count();
        (text_offset - before..text_offset + after, pattern_before.len() - before)
    }
}

/// Packs up to 8 lowercased bytes so that integer order is lexicographic order.
fn pack_prefix(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word.iter_mut().zip(bytes).for_each(|(packed, byte)| *packed = byte.to_ascii_lowercase());
    u64::from_be_bytes(word)
}

fn has_min_distinct_bytes(bytes: &[u8]) -> bool {
    bytes.iter().fold(0_u128, |seen, byte| seen | 1 << (byte & 127)).count_ones() >= MIN_DISTINCT_BYTES
}
