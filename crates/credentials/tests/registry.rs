#![allow(clippy::unwrap_used)]

use sealpoint_credentials::{
    Auth, PLACEHOLDER_MARK, SCHEMES, SecretField, create_key, parse_binding, schemes::aws_sigv4, validate_key,
};
use sealpoint_crypto::Secret;
use sealpoint_vault::{CredentialSecret, Key, KeyInfo, OptionValue};

fn create_bound_key(hosts: &[&str], secret: CredentialSecret) -> Key {
    let bindings = hosts.iter().map(|host| parse_binding(host, "bearer", false).unwrap()).collect();
    create_key(KeyInfo { bindings, ..KeyInfo::new("key") }, secret)
}

fn create_token(value: &str) -> CredentialSecret {
    SecretField::TOKEN.to_secret(Secret::new(value))
}

fn get_validation_error(key: &Key) -> String {
    validate_key(key).unwrap_err().to_string()
}

#[test]
fn text_forms_are_canonicalized() {
    for (text, expected) in [
        ("Bearer:", "bearer"),
        ("basic:", "basic:"),
        ("HEADER: X-Api-Key : Token ", "header:x-api-key:Token"),
        ("query:Key", "query:Key"),
        ("aws-sigv4:", "aws-sigv4"),
        ("aws-sigv4:eu-west-1:s3", "aws-sigv4:eu-west-1:s3"),
        ("oauth2", "oauth2"),
        ("SSH", "ssh"),
    ] {
        assert_eq!(text.parse::<Auth>().unwrap().to_string(), expected);
    }
}

#[test]
fn malformed_text_forms_are_rejected() {
    for text in [
        "",
        "digest",
        "bearer:x",
        "basic",
        "basic:a:b",
        "header:",
        "header:host",
        "query",
        "query:a\n",
        "aws-sigv4:s3",
    ] {
        assert!(text.parse::<Auth>().is_err(), "{text:?}");
    }
}

/// The views show one input for each field name, whichever schemes declare it.
#[test]
fn scheme_names_are_unique_and_shared_fields_are_identical() {
    for (index, first) in SCHEMES.iter().map(|scheme| scheme.descriptor()).enumerate() {
        for second in SCHEMES[..index].iter().map(|scheme| scheme.descriptor()) {
            assert_ne!(first.name, second.name);
            for field in first.secret_fields {
                assert!(second.secret_fields.iter().all(|other| other.name != field.name || other == field));
            }
            for field in first.option_fields {
                let mut same_name = second.option_fields.iter().filter(|other| other.name == field.name);
                assert!(same_name.all(|other| other.flag == field.flag && other.kind == field.kind));
            }
        }
    }
}

#[test]
fn a_placeholder_has_only_the_published_prefix_and_the_length_of_the_token() {
    let get_placeholder = |token: &str| create_bound_key(&["a.test"], create_token(token)).info.placeholder;
    let placeholder = get_placeholder(&format!("ghp_{}", "x".repeat(36)));
    assert!(
        placeholder.starts_with("ghp_SEALPOINT") && placeholder.len() == 40 && !placeholder.contains('x')
    );
    assert!(get_placeholder("unlisted_xxxx").starts_with(PLACEHOLDER_MARK));
}

#[test]
fn every_binding_must_accept_the_secret() {
    validate_key(&create_bound_key(&["a.test", "b.test#basic:me", "c.test#query:k"], create_token("token")))
        .unwrap();
    for auth in ["aws-sigv4", "oauth2", "ssh"] {
        let key = create_bound_key(&["a.test", &format!("b.test#{auth}")], create_token("token"));
        assert_eq!(get_validation_error(&key), format!("this key's value cannot be sent as {auth}"));
    }
    let aws_secret = aws_sigv4::create_secret("AKIA", Secret::new("secret"), None);
    assert!(get_validation_error(&create_bound_key(&["a.test"], aws_secret)).ends_with("as bearer"));
}

#[test]
fn a_secret_cannot_be_exempted_from_redaction() {
    let secret = CredentialSecret::default().with_identifier("value", Secret::new("token"));
    assert!(get_validation_error(&create_bound_key(&["a.test"], secret)).contains("cannot be sent"));
}

#[test]
fn options_are_checked_against_the_descriptor() {
    let secret = CredentialSecret::default().with_secret("client_secret", Secret::new("secret"));
    let mut key = create_bound_key(&["a.test#oauth2"], secret);
    assert_eq!(get_validation_error(&key), "the scheme oauth2 needs --token-url and --client-id");
    key.info.set_option("client_id", OptionValue::Text("id".into()));
    key.info.set_option("token_url", OptionValue::Text("http://login.test/token".into()));
    assert!(get_validation_error(&key).starts_with("plain HTTP is for loopback hosts only"));
    key.info.set_option("token_url", OptionValue::Text("https://login.test/token".into()));
    validate_key(&key).unwrap();
    assert!(key.info.is_sent_to("login.test") && !key.info.is_sent_to("other.test"));

    let mut token_key = create_bound_key(&["a.test"], create_token("token"));
    token_key.info.set_option("client_id", OptionValue::Text("id".into()));
    assert_eq!(get_validation_error(&token_key), "--client-id goes with --auth oauth2");
}
