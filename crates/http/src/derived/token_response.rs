//! The response of a token endpoint, and the request that redeems its refresh token. Each is JSON or a form.

use sealpoint_credentials::IssuedToken;
use sealpoint_crypto::Secret;
use sealpoint_types::Refusal;
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::store::{DerivedCredential, StoreCredential};

const TOKEN_PATH_SEGMENTS: [&str; 10] = [
    "access_token",
    "access_tokens",
    "accesstoken",
    "auth",
    "authenticate",
    "login",
    "oauth",
    "refresh",
    "signin",
    "token",
];
const ACCESS_TOKEN_FIELDS: [&str; 2] = ["access_token", "accessToken"];
pub(super) const REFRESH_TOKEN_FIELDS: [&str; 2] = ["refresh_token", "refreshToken"];
const LIFETIME_FIELDS: [&str; 2] = ["expires_in", "expiresIn"];

/// The top-level fields of a body.
pub(super) enum Fields {
    Json(Map<String, Value>),
    Form(Vec<(String, Value)>),
}

impl Fields {
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let body = body.trim_ascii();
        let parse_form =
            || form_urlencoded::parse(body).map(|(name, value)| (name.into(), value.into())).collect();
        serde_json::from_slice(body)
            .ok()
            .map(Self::Json)
            .or_else(|| is_form(body).then(|| Self::Form(parse_form())))
    }

    pub(super) fn find_mut(&mut self, expected: &str) -> Option<&mut Value> {
        match self {
            Self::Json(object) => object.get_mut(expected),
            Self::Form(pairs) => pairs.iter_mut().find(|(name, _)| name == expected).map(|(_, value)| value),
        }
    }

    pub(super) fn serialize(self) -> Vec<u8> {
        match self {
            Self::Json(object) => Value::Object(object).to_string().into_bytes(),
            Self::Form(pairs) => {
                let pairs = pairs.iter().map(|(name, value)| (name, value.as_str().unwrap_or_default()));
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into_bytes()
            }
        }
    }
}

fn is_form(body: &[u8]) -> bool {
    body.iter().all(|byte| byte.is_ascii_graphic() && !b"{[\"<".contains(byte))
}

/// Whether a body that starts with `prefix` can be a JSON object or a form.
pub(super) fn may_have_fields(prefix: &[u8]) -> bool {
    let prefix = prefix.trim_ascii();
    prefix.first().is_none_or(|byte| *byte == b'{') || is_form(prefix) && prefix.contains(&b'=')
}

/// Returns the entry of [`TOKEN_PATH_SEGMENTS`] that `path` ends in. An extension is ignored only in a
/// `POST`, because a `GET` of `auth.json` downloads a file.
pub(super) fn find_token_segment(path: &str, is_post: bool) -> Option<&'static str> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let segment =
        crate::headers::strip_parameters(decoded.trim_end_matches('/').rsplit('/').next().unwrap_or(""));
    let stem = if is_post { segment.split('.').next()? } else { segment };
    TOKEN_PATH_SEGMENTS.into_iter().find(|name| stem.eq_ignore_ascii_case(name))
}

/// Returns `body` with placeholders for its tokens, or `None` if it issues none. Away from a token path, only the
/// form of RFC 6749 counts: other APIs have fields with these names for tokens that are not sent as credentials.
pub(super) fn replace_tokens(
    body: &[u8],
    endpoint: &str,
    has_token_path: bool,
    store: &mut StoreCredential,
) -> Result<Option<Vec<u8>>, Refusal> {
    // The substring test spares most responses the parse.
    let text = String::from_utf8_lossy(body);
    if !has_token_path && !ACCESS_TOKEN_FIELDS.iter().any(|name| text.contains(name)) {
        return Ok(None);
    }
    let Some(mut fields) = Fields::parse(body) else { return Ok(None) };
    let is_issuing = has_token_path || is_grant(&mut fields);
    let mut is_replaced = is_issuing && replace_fields(&mut fields, endpoint, store)?;
    if let Fields::Json(parent) = &mut fields {
        for object in parent.values_mut().filter_map(Value::as_object_mut) {
            let mut child = Fields::Json(object.clone());
            if (is_issuing && has_any_field(&mut child, &ACCESS_TOKEN_FIELDS) || is_grant(&mut child))
                && replace_fields(&mut child, endpoint, store)?
                && let Fields::Json(replaced) = child
            {
                *object = replaced;
                is_replaced = true;
            }
        }
    }
    Ok(is_replaced.then(|| fields.serialize()))
}

fn has_any_field(fields: &mut Fields, names: &[&str]) -> bool {
    names.iter().any(|name| fields.find_mut(name).is_some())
}

fn is_grant(fields: &mut Fields) -> bool {
    has_any_field(fields, &ACCESS_TOKEN_FIELDS)
        && (has_any_field(fields, &["token_type", "tokenType"]) || has_any_field(fields, &LIFETIME_FIELDS))
}

/// Returns whether `fields` had a token.
fn replace_fields(fields: &mut Fields, endpoint: &str, store: &mut StoreCredential) -> Result<bool, Refusal> {
    let lifetime =
        LIFETIME_FIELDS.iter().find_map(|name| IssuedToken::parse_lifetime(fields.find_mut(name)?));
    let mut is_replaced = false;
    for name in ACCESS_TOKEN_FIELDS.iter().chain(&REFRESH_TOKEN_FIELDS).chain(&["token"]) {
        if let Some(Value::String(text)) = fields.find_mut(name)
            && !text.is_empty()
        {
            let value = Secret::new(std::mem::take(text));
            *text = if REFRESH_TOKEN_FIELDS.contains(name) {
                store(DerivedCredential::RefreshToken { value, endpoint: endpoint.into() }, None)?
            } else {
                store(DerivedCredential::AccessToken(value), lifetime)?
            };
            is_replaced = true;
        }
    }
    Ok(is_replaced)
}
