//! Reads and writes the positions in a request that can hold a credential.

use std::borrow::Cow;

use data_encoding::BASE64;
use http::{HeaderName, HeaderValue, request::Parts, uri::PathAndQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sealpoint_types::{Refusal, RefusalCode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The header's text. Basic credentials are decoded to `USER:PASSWORD`.
pub fn decode_header(value: &HeaderValue) -> Cow<'_, str> {
    let basic =
        value.as_bytes().split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
    match basic.and_then(|(_, encoded)| BASE64.decode(encoded.trim_ascii()).ok()) {
        Some(decoded) => String::from_utf8_lossy_owned(decoded).into(),
        None => String::from_utf8_lossy(value.as_bytes()),
    }
}

pub(crate) fn encode_basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))
}

pub(crate) fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) fn set_sensitive_header(head: &mut Parts, name: HeaderName, value: String) -> Result<(), Refusal> {
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        Refusal::new(RefusalCode::NoKey, format!("The key is not a valid value for the header {name}"))
    })?;
    // Keeps it out of the HPACK table, where an agent could guess it from compressed lengths.
    value.set_sensitive(true);
    head.headers.insert(name, value);
    Ok(())
}

/// The decoded values of the query parameter `name`.
pub(crate) fn find_query_values<'a>(head: &'a Parts, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    let pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
    pairs.filter(move |(parameter, _)| parameter == name).map(|(_, value)| value)
}

/// Removes the parameters named in `removed` and appends the encoded pair `appended`. Others keep their bytes.
pub(crate) fn edit_query(head: &mut Parts, removed: &[&str], appended: Option<&str>) -> Result<(), Refusal> {
    let kept = head.uri.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| {
        url::form_urlencoded::parse(pair.as_bytes())
            .next()
            .is_some_and(|(name, _)| !removed.contains(&&*name))
    });
    let query = kept.chain(appended).collect::<Vec<_>>().join("&");
    let target = format!("{}{}{query}", head.uri.path(), if query.is_empty() { "" } else { "?" });
    let target = PathAndQuery::try_from(target)
        .map_err(|_| Refusal::new(RefusalCode::TooLarge, "The URL with the key added is over 64 KiB"))?;
    head.uri = target.into();
    Ok(())
}
