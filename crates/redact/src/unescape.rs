//! Removes one layer of escaping, and maps ranges of the result back to the input.
//!
//! Percent, backslash and HTML escapes are decoded. Line breaks, the indentation after them and the NUL bytes
//! of UTF-16 are removed.

use std::ops::Range;

use memchr::memchr3;

/// The length of a JSON surrogate pair.
pub(crate) const MAX_ESCAPE_LEN: usize = 12;
const NAMED_ENTITIES: [(&[u8], char); 5] =
    [(b"&amp;", '&'), (b"&lt;", '<'), (b"&gt;", '>'), (b"&quot;", '"'), (b"&apos;", '\'')];

pub(crate) struct Unescaped {
    pub(crate) bytes: Vec<u8>,
    /// False if only unescaped line breaks and NUL bytes were removed, which cannot hide a match.
    pub(crate) has_escapes: bool,
    edits: Vec<Edit>,
}

/// An escape and what replaced it. `output` is empty if the escape was removed.
struct Edit {
    input: Range<usize>,
    output: Range<usize>,
}

enum Decoded {
    Byte(u8),
    Char(char),
}

impl Unescaped {
    /// Returns `None` if `text` has no escape.
    pub(crate) fn from_text(text: &[u8]) -> Option<Self> {
        let find = |[a, b, c]: [u8; 3], from: usize| {
            memchr3(a, b, c, &text[from..]).map_or(text.len(), |offset| from + offset)
        };
        let (mut bytes, mut edits, mut copied_len) = (Vec::new(), Vec::new(), 0);
        let mut has_escapes = false;
        let mut candidates = [*b"%\\&", *b"\r\n\0"].map(|needles| (needles, find(needles, 0)));
        loop {
            let start = candidates[0].1.min(candidates[1].1);
            let mut end = start + 1;
            match &text[start..] {
                [] => break,
                rest @ [0, 0, ..] => end = start + count_leading_zeros(rest),
                rest if let Some((decoded, len)) = decode_escape(rest) => {
                    bytes.reserve(text.len() - copied_len);
                    bytes.extend_from_slice(&text[copied_len..start]);
                    let output_start = bytes.len();
                    end = start + len;
                    has_escapes |= len > 1;
                    match decoded {
                        Decoded::Byte(b'\r' | b'\n') | Decoded::Char('\r' | '\n') => {
                            end += text[end..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
                        }
                        Decoded::Byte(0) | Decoded::Char('\0') => {}
                        Decoded::Byte(byte) => bytes.push(byte),
                        Decoded::Char(character) => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                    }
                    edits.push(Edit { input: start..end, output: output_start..bytes.len() });
                    copied_len = end;
                }
                _ => {}
            }
            for (needles, offset) in &mut candidates {
                if *offset < end {
                    *offset = find(*needles, end);
                }
            }
        }
        if edits.is_empty() {
            return None;
        }
        bytes.extend_from_slice(&text[copied_len..]);
        Some(Self { bytes, has_escapes, edits })
    }

    /// Returns the input ranges that produced `range`. Removed bytes are in none of them.
    pub(crate) fn map_range(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let first_edit = self.edits.partition_point(|edit| edit.output.end <= range.start);
        let (mut spans, mut start) = (Vec::new(), self.map_byte(range.start).start);
        for edit in self.edits[first_edit..].iter().take_while(|edit| edit.output.start < range.end) {
            if edit.output.is_empty() {
                spans.extend((start < edit.input.start).then_some(start..edit.input.start));
                start = edit.input.end;
            }
        }
        spans.push(start..self.map_byte(range.end - 1).end);
        spans
    }

    /// Returns the input range that produced the byte at `offset`.
    pub(crate) fn map_byte(&self, offset: usize) -> Range<usize> {
        let start = match self.edits[..self.edits.partition_point(|edit| edit.output.start <= offset)].last()
        {
            Some(edit) if offset < edit.output.end => return edit.input.clone(),
            Some(edit) => edit.input.end + offset - edit.output.end,
            None => offset,
        };
        start..start + 1
    }
}

/// Returns the offset of an escape that the end of `text` may have truncated.
pub(crate) fn find_incomplete_escape(text: &[u8]) -> Option<usize> {
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    (text.len().saturating_sub(MAX_ESCAPE_LEN)..text.len()).find(|start| match &text[*start..] {
        [b'\\'] => true,
        [b'%', digits @ ..] | [b'\\', b'x', digits @ ..] => digits.len() < 2 && is_hex(digits),
        [b'\\', b'u', digits @ ..] => digits.len() < 4 && is_hex(digits),
        [b'&', b'#', b'x' | b'X', digits @ ..] | [b'&', b'#', digits @ ..] => is_hex(digits),
        rest => {
            NAMED_ENTITIES.iter().any(|(entity, _)| entity.len() > rest.len() && entity.starts_with(rest))
        }
    })
}

/// Decodes the escape at the start of `text`, and returns its length too.
fn decode_escape(text: &[u8]) -> Option<(Decoded, usize)> {
    let parse_hex = |range: Range<usize>| parse_number(text.get(range)?, 16);
    Some(match text {
        [byte @ (b'\r' | b'\n' | 0), ..] => (Decoded::Byte(*byte), 1),
        [b'%', ..] => (Decoded::Byte(parse_hex(1..3)? as u8), 3),
        [b'\\', b'x', ..] => (Decoded::Byte(parse_hex(2..4)? as u8), 4),
        [b'\\', b'n' | b'r' | b'\n', ..] => (Decoded::Byte(b'\n'), 2),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() || *byte == b' ' => (Decoded::Byte(*byte), 2),
        [b'\\', b'u', ..] => {
            let second_unit = parse_hex(8..12).filter(|_| &text[6..8] == b"\\u").unwrap_or(0);
            let character = char::decode_utf16([parse_hex(2..6)? as u16, second_unit as u16]).next()?.ok()?;
            (Decoded::Char(character), 6 * character.len_utf16())
        }
        [b'&', b'#', rest @ ..] => {
            let len = rest.iter().take(MAX_ESCAPE_LEN).position(|byte| *byte == b';')?;
            let code_point = match &rest[..len] {
                [b'x' | b'X', digits @ ..] => parse_number(digits, 16),
                digits => parse_number(digits, 10),
            };
            (Decoded::Char(char::from_u32(code_point?)?), len + 3)
        }
        _ => {
            let (entity, character) = NAMED_ENTITIES.iter().find(|(entity, _)| text.starts_with(entity))?;
            (Decoded::Char(*character), entity.len())
        }
    })
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0_u32, |value, digit| {
        value.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?)
    })
}

fn count_leading_zeros(bytes: &[u8]) -> usize {
    let len = 16 * bytes.as_chunks::<16>().0.iter().take_while(|block| **block == [0; 16]).count();
    len + bytes[len..].iter().take_while(|byte| **byte == 0).count()
}
