//! A guessable value, such as `1234`, also occurs in unrelated data, so it is redacted only together with the
//! text in which it was sent.

use http::request::Parts;
use percent_encoding::percent_decode_str;
use sealpoint_credentials::decode_header;
use sealpoint_policy::Permit;
use sealpoint_redact::is_guessable;
use sealpoint_types::Refusal;
use sealpoint_vault::CredentialSecret;

/// Runs `attach`, and adds to the redactor each header or URL component in which it put a guessable value.
pub(crate) fn attach_with_sent_forms(
    permit: &Permit,
    secret: &CredentialSecret,
    head: &mut Parts,
    attach: impl FnOnce(&mut Parts) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let guessable: Vec<_> =
        secret.secrets().map(|value| value.expose()).filter(|value| is_guessable(value)).collect();
    if guessable.is_empty() {
        return attach(head);
    }
    let (original_headers, original_uri) = (head.headers.clone(), head.uri.to_string());
    attach(head)?;
    let has_value = |text: &str| guessable.iter().any(|value| text.contains(value));
    let mut forms = Vec::new();
    for (name, value) in
        head.headers.iter().filter(|(name, value)| original_headers.get(*name) != Some(value))
    {
        let (text, decoded) = (String::from_utf8_lossy(value.as_bytes()), decode_header(value));
        if has_value(&decoded) {
            if guessable.contains(&&*text) {
                // The header as a line, and as a JSON member.
                forms.extend([": ", "\": \"", "\":\""].map(|separator| format!("{name}{separator}{text}")));
            }
            forms.extend([text.into_owned(), decoded.into_owned()]);
        }
    }
    let uri = head.uri.to_string();
    let added_components = uri
        .split(['/', '?', '&'])
        .filter(|added| !original_uri.split(['/', '?', '&']).any(|original| original == *added));
    forms.extend(
        added_components
            .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
            .filter(|text| has_value(text)),
    );
    forms.retain(|form| !guessable.contains(&form.as_str()));
    permit.register_sent_forms(forms)
}
