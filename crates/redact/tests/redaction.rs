//! The redactor, over random secrets, encodings and chunk boundaries.
#![allow(clippy::unwrap_used)]

use bytes::Bytes;
use data_encoding::{BASE64, BASE64URL, HEXUPPER_PERMISSIVE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sealpoint_redact::{MarkerDetector, Redactor, StreamRedactor, is_guessable};

const KEY: &str = "sk-live-7Hq2Zx9Lm4Vb8Nc1Rt6Yw3Pd5";

fn build_redactor(secret: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add_secrets([secret]);
    redactor
}

fn redact_in_chunks(redactor: &Redactor, text: &[u8], sizes: &[usize]) -> (Vec<u8>, u64) {
    let (mut stream, mut rest, mut output) =
        (StreamRedactor::default(), Bytes::copy_from_slice(text), Vec::new());
    for size in sizes.iter().cycle() {
        if rest.is_empty() {
            break;
        }
        output.extend(stream.push(redactor, rest.split_to(rest.len().min(*size))));
    }
    output.extend(stream.flush(redactor, Bytes::new()));
    (output, stream.redaction_count())
}

fn escape_json(text: &str) -> String {
    let quoted = serde_json::to_string(text).unwrap();
    quoted[1..quoted.len() - 1].replace('/', "\\/")
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn escaped_secret_is_overwritten_exactly(secret in "[A-Z]9[!-$'-\\[\\]-~é]{8,48}", sizes in vec(1..20_usize, 1..5)) {
        let percent = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
        let html = secret.replace('<', "&lt;").replace('"', "&quot;").replace('\'', "&#x27;");
        let unicode: String = secret.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        for form in [&secret, &escape_json(&secret), &escape_json(&escape_json(&secret)), &percent, &html, &unicode] {
            let (output, count) = redact_in_chunks(&build_redactor(&secret), format!("a {form} z").as_bytes(), &sizes);
            prop_assert_eq!((output.len(), count), (form.len() + 4, 1), "{}", form);
            let is_overwritten = output[2..output.len() - 2].iter().all(|byte| b"*SP_REDACT".contains(byte));
            prop_assert!(is_overwritten && output.starts_with(b"a ") && output.ends_with(b" z"), "{} {}", form, output.escape_ascii());
        }
    }

    #[test]
    fn secret_with_escape_characters_is_found(secret in "[a-c1-4%\\\\&\"n]{12,30}", sizes in vec(1..20_usize, 1..5)) {
        prop_assume!(!is_guessable(&secret));
        for form in [&secret, &escape_json(&secret), &utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string()] {
            let (_, count) = redact_in_chunks(&build_redactor(&secret), format!("< {form} >").as_bytes(), &sizes);
            prop_assert!(count > 0, "{}", form);
        }
    }

    #[test]
    fn encoded_secret_decodes_to_marker(secret in "[!-~]{20,60}7", before in "[a-z]{0,50}", width in 20..80_usize, sizes in vec(1..99_usize, 1..5)) {
        for encoding in [BASE64, BASE64URL, HEXUPPER_PERMISSIVE] {
            let encoded = encoding.encode(format!("{before}{secret} end").as_bytes());
            let wrapped = encoded.as_bytes().chunks(width).collect::<Vec<_>>().join(&b"\\n"[..]);
            let (output, _) = redact_in_chunks(&build_redactor(&secret), &wrapped, &sizes);
            prop_assert!(MarkerDetector::default().detect_marker(&output), "{}", output.escape_ascii());
            let decoded = encoding.decode(String::from_utf8(output).unwrap().replace("\\n", "").as_bytes()).unwrap();
            prop_assert!(decoded.starts_with(before.as_bytes()) && decoded.ends_with(b" end"));
            prop_assert!(decoded[before.len() + 1..][..secret.len() - 2].iter().all(|byte| b"*SP_REDACT".contains(byte)), "{}", decoded.escape_ascii());
        }
    }

    #[test]
    fn part_is_redacted_from_sixteen_characters(start in 0..17_usize, len in 1..17_usize, noise in vec(128..=255_u8, 0..9000), split in 0..9000_usize) {
        let (before, after) = noise.split_at(split.min(noise.len()));
        let text = [before, &KEY.as_bytes()[start..start + len], after].concat();
        let (output, count) = redact_in_chunks(&build_redactor(KEY), &text, &[5000]);
        prop_assert_eq!((output == text, count), (len < 16, u64::from(len == 16)));
    }

    #[test]
    fn data_without_secret_is_unchanged(text in "(sk-live-|7Hq2Zx|[%&\\\\\r\n\0 ux#;0-9a-fé]){0,200}", sizes in vec(1..40_usize, 1..5)) {
        prop_assert_eq!(redact_in_chunks(&build_redactor(KEY), text.as_bytes(), &sizes), (text.into_bytes(), 0));
    }
}

#[test]
fn only_possible_start_of_secret_is_buffered() {
    let (redactor, mut stream) = (build_redactor(KEY), StreamRedactor::default());
    assert_eq!(stream.push(&redactor, "data: sk-live-7Hq\n\n".into()), "data: sk-live-7Hq\n\n");
    assert_eq!(stream.push(&redactor, "line sk\n".into()), "line sk\n");
    assert_eq!(stream.push(&redactor, "data: sk-l".into()), "data: ");
    assert!(stream.has_insignificant_suffix());
    assert_eq!(stream.push(&redactor, "ive-7".into()), "");
    assert!(!stream.has_insignificant_suffix());
    assert_eq!(stream.push(&redactor, "!".into()), "sk-live-7!");
}

#[test]
fn rest_of_secret_is_redacted_after_flush() {
    let (redactor, mut stream) = (build_redactor(KEY), StreamRedactor::default());
    assert_eq!(stream.flush(&redactor, KEY[..4].into()), "sk-l");
    assert_eq!(stream.push(&redactor, KEY[4..].into()), "SP_REDACTED*****SP_REDACTED**");
}

#[test]
fn utf16_secret_is_redacted() {
    let encode = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let expected = encode("a ****SP_REDACTED*****SP_REDACTED** z");
    assert_eq!(redact_in_chunks(&build_redactor(KEY), &encode(&format!("a {KEY} z")), &[3]), (expected, 1));
}

#[test]
fn every_key_with_common_prefix_is_found() {
    let keys: Vec<_> = (0..3000).map(|index| format!("Key-{index:04}-a")).collect();
    let mut redactor = Redactor::default();
    keys.iter().for_each(|key| redactor.add_secrets([key.as_str()]));
    assert!(keys.iter().step_by(7).all(|key| redactor.contains_secret(key.as_bytes())));
    assert!(!redactor.contains_secret(b"Key-3000-a"));
}

#[test]
fn url_is_identified_by_its_password_only() {
    let redactor = build_redactor("postgres://app:x9%21Tq7LmZ@database.internal.example.com:5432/production");
    assert!(redactor.contains_secret(b"password x9!Tq7LmZ"));
    assert!(!redactor.contains_secret(b"postgres://app@database.internal.example.com:5432/production"));
}

#[test]
fn short_words_and_numbers_are_guessable() {
    assert!(
        ["1234", "x9!Tq", "elastic", "Password123", "my-secret", "123456789012"]
            .into_iter()
            .all(is_guessable)
    );
    assert!(!["x9!Tq7Lm", "aBcDeFgHiJ", "correct-horse-battery", KEY].into_iter().any(is_guessable));
}
