//! Decides which parts of a secret identify it. The other parts also occur in data that must stay intact.

use percent_encoding::percent_decode_str;

use crate::{encoding::Encoding, private_key::extract_private_fields, unescape::Unescaped};

const MIN_UNGUESSABLE_LEN: usize = 8;
const MIN_PART_LEN: usize = 16;
/// Long tokens of one issuer share up to about 60 leading characters.
const MAX_MIN_PART_LEN: usize = 64;

pub(crate) struct Pattern {
    pub(crate) bytes: Vec<u8>,
    /// The length of the shortest part of `bytes` that is redacted.
    pub(crate) min_match_len: usize,
}

impl Pattern {
    pub(crate) fn from_whole(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), min_match_len: bytes.len() }
    }

    fn from_token(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), min_match_len: (bytes.len() / 4).clamp(MIN_PART_LEN, MAX_MIN_PART_LEN) }
    }

    /// Adds the text that the pattern becomes in a form field, in JSON, and when the scanner unescapes it.
    pub(crate) fn expand_variants(self) -> Vec<Self> {
        let with_bytes = |bytes| Self { bytes, min_match_len: self.min_match_len };
        let unescape = |bytes: &Vec<u8>| Unescaped::from_text(bytes).map(|unescaped| unescaped.bytes);
        let mut variants: Vec<_> =
            std::iter::successors(unescape(&self.bytes), unescape).take(2).map(with_bytes).collect();
        if self.bytes.contains(&b' ') {
            variants.push(with_bytes(
                self.bytes.iter().map(|&byte| if byte == b' ' { b'+' } else { byte }).collect(),
            ));
        }
        if self.bytes.contains(&b'\\') {
            // The scanner could pair the backslashes of this value's JSON form in another way than its encoder.
            let escape = |&byte: &u8| matches!(byte, b'\\' | b'"').then_some(b'\\').into_iter().chain([byte]);
            variants.push(Self::from_whole(&self.bytes.iter().flat_map(escape).collect::<Vec<_>>()));
        }
        variants.push(self);
        variants
    }
}

/// Whether `value` may occur in unrelated data: it is under 8 bytes, or under 16 and a word, a number or both.
pub fn is_guessable(value: &str) -> bool {
    let word = value.trim_end_matches(|character: char| character.is_ascii_digit());
    value.len() < MIN_UNGUESSABLE_LEN || value.len() < MIN_PART_LEN && is_words(word)
}

pub(crate) fn derive_patterns(secret: &str) -> Vec<Pattern> {
    let private_fields = extract_private_fields(secret);
    if !private_fields.is_empty() {
        // Every container format and every copy of the key has these characters, at one of three alignments.
        let encode_field = |field: Vec<u8>| {
            Encoding::list_base64().map(move |encoding| Pattern::from_token(&encoding.encode(&field)))
        };
        return private_fields.into_iter().flat_map(encode_field).collect();
    }
    let mut patterns = vec![Pattern::from_whole(secret.as_bytes())];
    match secret.split('.').collect::<Vec<_>>()[..] {
        _ if is_guessable(secret) => return Vec::new(),
        // The header and most claims of a JWT are the same in other tokens of its issuer.
        [header, _, signature] if header.starts_with("eyJ") => patterns.extend(derive_patterns(signature)),
        _ if let Some((_, address)) = secret.split_once("://") => {
            let password = address.rsplit_once('@').and_then(|(user_info, _)| user_info.split_once(':'));
            let password = password.map(|(_, password)| percent_decode_str(password).decode_utf8_lossy());
            let token = address.rsplit_once(['/', '=']).map(|(_, token)| token);
            let token = token.filter(|token| token.len() >= MIN_PART_LEN && !is_words(token));
            patterns.extend(password.as_deref().into_iter().chain(token).flat_map(derive_patterns));
        }
        _ if is_words(secret) || secret.contains(' ') => {
            patterns[0].min_match_len = (secret.len() * 3 / 4).max(MIN_PART_LEN);
        }
        _ => return vec![Pattern::from_token(secret.as_bytes())],
    }
    patterns
}

/// Whether `text` consists of lowercase, capitalized or uppercase words and separators.
fn is_words(text: &str) -> bool {
    text.split([' ', '-', '_', '.']).all(|word| {
        word.chars().all(char::is_alphabetic)
            && (word.chars().skip(1).all(char::is_lowercase) || word.chars().all(char::is_uppercase))
    })
}
