//! The encodings in which a secret is indexed.

use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER};

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Plain,
    Hex,
    /// `shift` is the secret's offset, modulo 3, in the data that was encoded.
    Base64 {
        shift: u8,
        is_url_safe: bool,
    },
}

impl Encoding {
    pub(crate) fn list_base64() -> impl Iterator<Item = Self> {
        (0..3).flat_map(|shift| [false, true].map(|is_url_safe| Self::Base64 { shift, is_url_safe }))
    }

    /// Returns the characters that depend on `secret` alone, whatever data surrounds it.
    pub(crate) fn encode(self, secret: &[u8]) -> Vec<u8> {
        match self {
            Self::Plain => secret.into(),
            Self::Hex => HEXLOWER.encode(secret).into(),
            Self::Base64 { shift, is_url_safe } => {
                let shifted = [&[0; 2][..shift.into()], secret].concat();
                let encoded = if is_url_safe { BASE64URL_NOPAD } else { BASE64_NOPAD }.encode(&shifted);
                let independent = (usize::from(shift) * 8).div_ceil(6)..shifted.len() * 8 / 6;
                encoded.as_bytes().get(independent).unwrap_or_default().into()
            }
        }
    }

    /// Returns the number of characters that `byte_count` bytes are certain to determine.
    pub(crate) fn get_encoded_len(self, byte_count: usize) -> usize {
        match self {
            Self::Plain => byte_count,
            Self::Hex => byte_count * 2,
            Self::Base64 { .. } => (byte_count * 8 / 6).saturating_sub(1),
        }
    }
}
