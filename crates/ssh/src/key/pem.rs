//! PEM framing of private keys. russh requires the exact layout that `ssh-keygen` writes, and supports
//! OpenSSL's legacy encryption for only one cipher and only for RSA keys.

use aes::{
    Aes128, Aes192, Aes256,
    cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7},
};
use data_encoding::{BASE64, HEXUPPER_PERMISSIVE};
use md5::{Digest, Md5};
use russh::keys::PrivateKey;

use super::decode::{KeyError, decode_private_key};

const LABELS: [&str; 5] =
    ["OPENSSH PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "PRIVATE KEY", "ENCRYPTED PRIVATE KEY"];

pub(super) struct PemBlock {
    label: &'static str,
    /// The value of the `DEK-Info` header: a cipher's name, a comma and an IV.
    encryption: Option<String>,
    bytes: Vec<u8>,
}

impl PemBlock {
    /// Finds the single private key in `text`. Line breaks may be spaces or a literal `\n`, as in a variable.
    pub(super) fn find(text: &str) -> Result<Self, KeyError> {
        let text = text.replace("\\r", " ").replace("\\n", " ");
        let mut blocks = text
            .split("-----BEGIN ")
            .skip(1)
            .filter_map(|block| block.split_once("-----"))
            .filter(|(label, _)| label.ends_with("PRIVATE KEY"));
        let Some((label, rest)) = blocks.next() else {
            let is_public = text.contains("PUBLIC KEY")
                || text.contains("ssh-") && text.contains(" AAAA")
                || text.contains("ecdsa-sha2-");
            return Err(if is_public { KeyError::PublicKey } else { KeyError::NotAKey });
        };
        if blocks.next().is_some() {
            return Err(KeyError::MultipleKeys);
        }
        let label = LABELS.into_iter().find(|known| *known == label).ok_or(KeyError::Unsupported)?;
        let mut words = rest.split_once("-----END ").ok_or(KeyError::Damaged)?.0.split_whitespace();
        let (mut encryption, mut base64) = (None, String::new());
        while let Some(word) = words.next() {
            match word {
                "Proc-Type:" => drop(words.next()),
                "DEK-Info:" => encryption = words.next().map(String::from),
                _ => base64 += word,
            }
        }
        Ok(Self {
            label,
            encryption,
            bytes: BASE64.decode(base64.as_bytes()).map_err(|_| KeyError::Damaged)?,
        })
    }

    pub(super) fn decode(mut self, passphrase: Option<&str>) -> Result<PrivateKey, KeyError> {
        let Some(encryption) = self.encryption.take() else {
            let Self { label, bytes, .. } = self;
            let text = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(&bytes));
            return decode_private_key(&text, label.starts_with("ENCRYPTED"), passphrase);
        };
        let (cipher, iv) = encryption.split_once(',').ok_or(KeyError::Damaged)?;
        let decrypt = match cipher {
            "AES-128-CBC" => decrypt::<cbc::Decryptor<Aes128>>,
            "AES-192-CBC" => decrypt::<cbc::Decryptor<Aes192>>,
            "AES-256-CBC" => decrypt::<cbc::Decryptor<Aes256>>,
            _ => return Err(KeyError::UnsupportedCipher),
        };
        let iv = HEXUPPER_PERMISSIVE.decode(iv.as_bytes()).ok().and_then(|iv| iv.try_into().ok());
        let (iv, passphrase) = (iv.ok_or(KeyError::Damaged)?, passphrase.ok_or(KeyError::NeedsPassphrase)?);
        self.bytes = decrypt(&mut self.bytes, passphrase, &iv).ok_or(KeyError::WrongPassphrase)?;
        self.decode(None).map_err(|_| KeyError::WrongPassphrase)
    }
}

/// The key comes from OpenSSL's `EVP_BytesToKey`: one round of MD5, salted with the start of the IV.
fn decrypt<C: KeyIvInit + BlockModeDecrypt>(
    bytes: &mut [u8],
    passphrase: &str,
    iv: &[u8; 16],
) -> Option<Vec<u8>> {
    let hash_round = |previous_digest: &[u8]| {
        Md5::new().chain_update(previous_digest).chain_update(passphrase).chain_update(&iv[..8]).finalize()
    };
    let first = hash_round(&[]);
    let key = [first, hash_round(&first)].concat();
    Some(C::new_from_slices(&key[..C::key_size()], iv).ok()?.decrypt_padded::<Pkcs7>(bytes).ok()?.into())
}
