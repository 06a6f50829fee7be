//! Extracts the private numbers from PEM private keys. The rest of such a file is public: it also appears in
//! `authorized_keys`, in certificates and in other keys of the same type.

use data_encoding::BASE64;

use crate::unescape::Unescaped;

/// Shorter fields are versions, exponents and identifiers.
const MIN_FIELD_LEN: usize = 28;
const MAX_DER_DEPTH: usize = 8;
const DER_INTEGER: u8 = 0x02;
const DER_OCTET_STRING: u8 = 0x04;
const DER_SEQUENCE: u8 = 0x30;

/// Returns the private fields of each unencrypted private key in `text`.
pub(crate) fn extract_private_fields(text: &str) -> Vec<Vec<u8>> {
    let mut fields = Vec::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let mut sections = block.split("-----");
        let Some((label, body)) = sections.next().zip(sections.next()) else { continue };
        let body = Unescaped::from_text(body.as_bytes()).map_or_else(|| body.into(), |body| body.bytes);
        let body: Vec<_> = body.into_iter().filter(|byte| !byte.is_ascii_whitespace()).collect();
        match BASE64.decode(&body) {
            Ok(bytes) if label == "OPENSSH PRIVATE KEY" => {
                fields.extend(parse_openssh(&bytes).into_iter().flatten())
            }
            Ok(bytes) if label.ends_with("PRIVATE KEY") => collect_der_fields(&bytes, 0, &mut fields),
            _ => {}
        }
    }
    fields
}

/// The layout is that of OpenSSH's `PROTOCOL.key`.
fn parse_openssh(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut rest = bytes.strip_prefix(b"openssh-key-v1\0")?;
    for _cipher_kdf_and_options in 0..3 {
        read_ssh_string(&mut rest)?;
    }
    let _key_count = rest.split_off(..4)?;
    let _public_key = read_ssh_string(&mut rest)?;
    let mut private_section = read_ssh_string(&mut rest)?.get(8..)?;
    let strings: Vec<_> = std::iter::from_fn(|| read_ssh_string(&mut private_section)).collect();
    let fields = match &strings[..] {
        [b"ssh-ed25519", _public, pair, ..] => vec![pair.get(..32)?],
        [b"ssh-rsa", _modulus, _exponent, d, iqmp, p, q, ..] => {
            [d, iqmp, p, q].map(|field| trim_sign(field)).into()
        }
        [_ecdsa, _curve, _public, scalar, ..] => vec![trim_sign(scalar)],
        _ => return None,
    };
    Some(fields.into_iter().map(Vec::from).collect())
}

fn read_ssh_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..len as usize)
}

/// Handles PKCS#1, SEC1 and PKCS#8. The first long integer of a sequence is the public RSA modulus.
fn collect_der_fields(mut rest: &[u8], depth: usize, fields: &mut Vec<Vec<u8>>) {
    let mut has_modulus = false;
    while let Some((tag, value)) = read_der_element(&mut rest).filter(|_| depth < MAX_DER_DEPTH) {
        let mut after_nested = value;
        let is_nested =
            matches!(read_der_element(&mut after_nested), Some((DER_SEQUENCE | DER_OCTET_STRING, _)))
                && after_nested.is_empty();
        match tag {
            _ if value.len() < MIN_FIELD_LEN => {}
            DER_SEQUENCE => collect_der_fields(value, depth + 1, fields),
            DER_OCTET_STRING if is_nested => collect_der_fields(value, depth + 1, fields),
            DER_INTEGER if !has_modulus => has_modulus = true,
            DER_INTEGER | DER_OCTET_STRING => fields.push(trim_sign(value).into()),
            _ => {}
        }
    }
}

fn read_der_element<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let tag = *rest.split_off_first()?;
    let len = match *rest.split_off_first()? {
        len @ ..=0x7f => len.into(),
        marker @ 0x81..=0x82 => rest
            .split_off(..usize::from(marker & 3))?
            .iter()
            .fold(0, |len, byte| len << 8 | usize::from(*byte)),
        _ => return None,
    };
    Some((tag, rest.split_off(..len)?))
}

fn trim_sign(integer: &[u8]) -> &[u8] {
    integer.strip_prefix(&[0]).unwrap_or(integer)
}
