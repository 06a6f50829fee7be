//! Removes the second copy of a placeholder that some clients send, which their service would reject.
//!
//! Only a field that holds the key's own placeholder is removed. The key is never written in its stead.

use http::{
    header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
    request::Parts,
    uri::PathAndQuery,
};
use sealpoint_credentials::{decode_header, presets};
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};

use crate::{headers, request_body::RequestBody};

/// Removes the placeholder from the service's `token_parameter`, in the query and in a form body.
pub(super) async fn remove_from_parameters(
    permit: &Permit,
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<(), Refusal> {
    let Some(name) = find_service(permit).and_then(|service| service.token_parameter.as_deref()) else {
        return Ok(());
    };
    let placeholder = &permit.key().placeholder;
    if let Some(query) = remove_pair(head.uri.query().unwrap_or("").as_bytes(), name, placeholder) {
        let separator: &[u8] = if query.is_empty() { b"" } else { b"?" };
        let target = PathAndQuery::try_from([head.uri.path().as_bytes(), separator, &query].concat());
        head.uri = target.map_err(|_| RefusalCode::BadRequest)?.into();
    }
    if headers::has_item(&head.headers, &CONTENT_TYPE, "application/x-www-form-urlencoded")
        && !head.headers.contains_key(CONTENT_ENCODING)
        && let (form, true) = permit.revocation().run_until_revoked(Box::pin(body.peek())).await??
        && let Some(form) = remove_pair(form, name, placeholder)
    {
        head.headers.insert(CONTENT_LENGTH, form.len().into());
        *body = RequestBody::from_bytes(form.into());
    }
    Ok(())
}

/// Call after the credential is attached: removes an `Authorization` header that the scheme did not replace.
pub(super) fn remove_from_authorization(permit: &Permit, head: &mut Parts) {
    let placeholder = &permit.key().placeholder;
    if head.headers.get(AUTHORIZATION).is_some_and(|value| decode_header(value).contains(placeholder))
        && find_service(permit).is_some()
    {
        head.headers.remove(AUTHORIZATION);
    }
}

fn find_service(permit: &Permit) -> Option<&'static presets::Preset> {
    presets::find_service(&permit.route()?.0.host, permit.key())
}

/// Returns `form` without the pairs `name=value`, or `None` if it has none. Other pairs keep their bytes.
fn remove_pair(form: &[u8], name: &str, value: &str) -> Option<Vec<u8>> {
    let (removed, kept): (Vec<_>, Vec<_>) = form.split(|byte| *byte == b'&').partition(|pair| {
        url::form_urlencoded::parse(pair).next().is_some_and(|pair| pair.0 == name && pair.1 == value)
    });
    (!removed.is_empty()).then(|| kept.join(&b'&'))
}
