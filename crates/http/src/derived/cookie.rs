//! Session cookies, in `Set-Cookie` and `Cookie` headers.

use std::time::Duration;

use http::{HeaderValue, header::COOKIE, request::Parts};
use sealpoint_crypto::Secret;
use sealpoint_policy::{Permit, Route};
use sealpoint_types::Refusal;

use super::{
    placeholder::find_placeholder,
    store::{DerivedCredential, StoreCredential, find_credential},
};

/// Compared with the end of each segment of a name, which covers `JSESSIONID` and `PHPSESSID` but not `author`.
const SESSION_SEGMENT_SUFFIXES: [&str; 13] = [
    "auth",
    "authentication",
    "authorization",
    "jwt",
    "login",
    "remember",
    "rememberme",
    "sess",
    "session",
    "sessionid",
    "sessionkey",
    "sid",
    "token",
];
/// A client must read a CSRF token to repeat it. The others belong to load balancers and bot filters.
const EXEMPT_NAME_PARTS: [&str; 8] =
    ["csrf", "xsrf", "__cf", "_cfuvid", "awsalb", "awselb", "arraffinity", "gclb"];
/// Shorter values are flags and preferences, such as `logged_in=yes`.
const MIN_NAMED_VALUE_BYTES: usize = 8;
const MIN_HTTP_ONLY_VALUE_BYTES: usize = 16;

/// Returns the `Set-Cookie` value with a placeholder, or `None` if it does not set a session cookie.
pub(super) fn replace_set_cookie(
    header: &str,
    store: &mut StoreCredential,
) -> Result<Option<String>, Refusal> {
    let (pair, attributes) = header.split_at(header.find(';').unwrap_or(header.len()));
    let Some((name, value)) = pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) else {
        return Ok(None);
    };
    let (lowercase_name, lowercase_attributes) = (name.to_ascii_lowercase(), attributes.to_ascii_lowercase());
    let is_http_only = lowercase_attributes.split(';').any(|attribute| attribute.trim() == "httponly");
    let is_session = is_session_name(name) && value.len() >= MIN_NAMED_VALUE_BYTES
        || is_http_only && value.len() >= MIN_HTTP_ONLY_VALUE_BYTES;
    if !is_session || EXEMPT_NAME_PARTS.iter().any(|part| lowercase_name.contains(part)) {
        return Ok(None);
    }
    let max_age =
        lowercase_attributes.split(';').find_map(|attribute| attribute.trim().strip_prefix("max-age="));
    let lifetime = max_age.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    let placeholder =
        store(DerivedCredential::Cookie { name: name.into(), value: Secret::new(value) }, lifetime)?;
    Ok(Some(format!("{name}={placeholder}{attributes}")))
}

/// A segment ends at a character that is not a letter, or at a camel-case boundary.
fn is_session_name(name: &str) -> bool {
    let is_same_segment = |left: &u8, right: &u8| {
        left.is_ascii_alphabetic()
            && right.is_ascii_alphabetic()
            && !(left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    name.to_ascii_lowercase().starts_with("aspsessionid")
        || name
            .as_bytes()
            .chunk_by(is_same_segment)
            .map(<[u8]>::to_ascii_lowercase)
            .any(|segment| SESSION_SEGMENT_SUFFIXES.iter().any(|suffix| segment.ends_with(suffix.as_bytes())))
}

/// Finds the key, among `routes`, that a cookie's placeholder is derived from.
pub(crate) fn find_cookie_key<'a>(
    head: &Parts,
    mut routes: impl Iterator<Item = &'a Route>,
) -> Option<String> {
    head.headers.get(COOKIE)?;
    let route = routes.find(|route| {
        route.binding().covers_path(head.uri.path())
            && list_cookies(head).any(|cookie| find_placeholder(&cookie, &route.key.placeholder).is_some())
    });
    route.map(|route| route.key.name.clone())
}

/// Gives each cookie its real value. One from before a lock is removed, as if it had expired.
pub(super) fn restore_cookies(permit: &Permit, head: &mut Parts) -> Result<(), Refusal> {
    let key_placeholder = &permit.key().placeholder;
    let headers: Vec<_> = list_cookies(head).collect();
    if !headers.iter().any(|header| find_placeholder(header, key_placeholder).is_some()) {
        return Ok(());
    }
    let mut cookies = Vec::new();
    for cookie in headers.iter().flat_map(|header| header.split(';')).map(str::trim) {
        let (sent_name, sent_value) = cookie.split_once('=').unwrap_or_default();
        match find_placeholder(sent_value, key_placeholder).filter(|found| *found == sent_value) {
            None => cookies.push(cookie.to_owned()),
            Some(placeholder) => match find_credential(permit, placeholder)? {
                Some(DerivedCredential::Cookie { name, value }) if name == sent_name => {
                    cookies.push(format!("{name}={}", value.expose()))
                }
                Some(_) => cookies.push(cookie.to_owned()),
                None => {}
            },
        }
    }
    head.headers.remove(COOKIE);
    if let Some(mut value) = HeaderValue::try_from(cookies.join("; ")).ok().filter(|value| !value.is_empty())
    {
        value.set_sensitive(true);
        head.headers.insert(COOKIE, value);
    }
    Ok(())
}

fn list_cookies(head: &Parts) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    head.headers.get_all(COOKIE).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
}
