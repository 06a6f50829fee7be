//! OAuth 2: the refresh-token grant if the key has a refresh token, and otherwise the client-credentials grant.

use std::{fmt, time::Duration};

use http::{
    Request, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
    request::Parts,
};
use sealpoint_crypto::Secret;
use sealpoint_types::{Origin, Protocol, Refusal, RefusalCode};
use sealpoint_vault::{CredentialSecret, KeyInfo};
use serde::Deserialize;

use crate::{
    Credential, Descriptor, Injector, IssuedToken, OptionField, OptionKind, Prerequisite, Scheme,
    SecretField, TokenExchange,
    request::{encode_basic, percent_encode, set_sensitive_header},
};

const CLIENT_SECRET: SecretField = SecretField::optional("client_secret", "Client secret");
const REFRESH_TOKEN: SecretField = SecretField::optional("refresh_token", "Refresh token");
const TOKEN_URL: OptionField = OptionField {
    name: "token_url",
    flag: "token-url",
    label: "Token URL",
    kind: OptionKind::Url,
    required: true,
};
const CLIENT_ID: OptionField = OptionField {
    name: "client_id",
    flag: "client-id",
    label: "Client ID",
    kind: OptionKind::Text,
    required: true,
};
const SCOPES: OptionField = OptionField {
    name: "scopes",
    flag: "scope",
    label: "Scopes to request",
    kind: OptionKind::List,
    required: false,
};
const AUDIENCE: OptionField = OptionField {
    name: "audience",
    flag: "audience",
    label: "Audience, if the provider requires one",
    kind: OptionKind::Text,
    required: false,
};
/// RFC 8707.
const RESOURCES: OptionField = OptionField {
    name: "resources",
    flag: "resource",
    label: "Resource URIs to request a token for",
    kind: OptionKind::List,
    required: false,
};
const SECRET_IN_BODY: OptionField = OptionField {
    name: "secret_in_body",
    flag: "secret-in-body",
    label: "Send the client secret in the form, not as Basic authentication",
    kind: OptionKind::Flag,
    required: false,
};

static DESCRIPTOR: Descriptor = Descriptor {
    name: "oauth2",
    title: "OAuth 2",
    syntax: "oauth2",
    protocol: Protocol::Http,
    parameter: None,
    secret_fields: &[CLIENT_SECRET, REFRESH_TOKEN],
    option_fields: &[TOKEN_URL, CLIENT_ID, SCOPES, AUDIENCE, RESOURCES, SECRET_IN_BODY],
    uses_bindings: true,
    rotates_fields_separately: true,
    field_separator: None,
};

/// The error codes of RFC 6749, section 5.2, and of RFC 8707. No other text from the provider is shown.
const STANDARD_ERRORS: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
];

pub(crate) struct OAuth2;

#[derive(Deserialize)]
struct TokenResponse {
    access_token: Option<Secret>,
    refresh_token: Option<Secret>,
    /// A number, or with some providers a string.
    #[serde(default)]
    expires_in: serde_json::Value,
    error: Option<String>,
}

impl IssuedToken {
    /// Parses `expires_in`. `None` if it states no expiry, for which some providers send 0.
    pub fn parse_lifetime(expires_in: &serde_json::Value) -> Option<Duration> {
        let seconds = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok())?;
        (seconds > 0).then(|| Duration::from_secs(seconds))
    }
}

impl Scheme for OAuth2 {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, _: Option<&str>) -> sealpoint_vault::Result<Option<Box<dyn Injector>>> {
        Ok(Some(Box::new(Self)))
    }
}

impl Injector for OAuth2 {
    fn get_prerequisite(&self, _: &Parts) -> Result<Prerequisite, Refusal> {
        Ok(Prerequisite::AccessToken(&Self))
    }

    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal> {
        let access_token = credential.prerequisite.ok_or(RefusalCode::NoKey)?;
        set_sensitive_header(head, AUTHORIZATION, ["Bearer ", access_token.expose()].concat())
    }
}

impl TokenExchange for OAuth2 {
    fn build_request(
        &self,
        key: &KeyInfo,
        secret: &CredentialSecret,
    ) -> Result<(Origin, Request<String>), String> {
        const INVALID_URL: &str = "the token URL is invalid";
        let origin = key.option_origin(TOKEN_URL.name).ok_or(INVALID_URL)?;
        let request = Request::post(key.text_option(TOKEN_URL.name).ok_or(INVALID_URL)?)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let (mut head, ()) = request.body(()).map_err(|_| INVALID_URL)?.into_parts();

        let mut form = url::form_urlencoded::Serializer::new(String::new());
        match secret.get(REFRESH_TOKEN.name) {
            Some(token) => {
                form.append_pair("grant_type", "refresh_token").append_pair("refresh_token", token.expose())
            }
            None => form.append_pair("grant_type", "client_credentials"),
        };
        let scopes = key.list_option(SCOPES.name);
        if !scopes.is_empty() {
            form.append_pair("scope", &scopes.join(" "));
        }
        form.extend_pairs(key.text_option(AUDIENCE.name).map(|audience| ("audience", audience)));
        form.extend_pairs(key.list_option(RESOURCES.name).iter().map(|resource| ("resource", resource)));
        let client_id = key.text_option(CLIENT_ID.name).unwrap_or_default();
        match secret.get(CLIENT_SECRET.name).map(Secret::expose) {
            Some(client_secret) if !key.flag_option(SECRET_IN_BODY.name) => {
                let value = encode_basic(&percent_encode(client_id), &percent_encode(client_secret));
                set_sensitive_header(&mut head, AUTHORIZATION, value).map_err(|refusal| refusal.message)?;
            }
            client_secret => {
                form.append_pair("client_id", client_id);
                form.extend_pairs(client_secret.map(|value| ("client_secret", value)));
            }
        }
        Ok((origin, Request::from_parts(head, form.finish())))
    }

    fn parse_response(&self, status: StatusCode, body: &[u8]) -> Result<IssuedToken, String> {
        let TokenResponse { access_token, refresh_token, expires_in, error } =
            serde_json::from_slice(body)
                .map_err(|_| format!("status {status}, with a body that is not a token response"))?;
        let standard_error = STANDARD_ERRORS.into_iter().find(|code| Some(*code) == error.as_deref());
        Ok(IssuedToken {
            access_token: access_token.ok_or(standard_error.unwrap_or("the response has no access_token"))?,
            lifetime: IssuedToken::parse_lifetime(&expires_in),
            rotated_field: refresh_token.map(|token| (REFRESH_TOKEN.name, token)),
        })
    }
}

impl fmt::Display for OAuth2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DESCRIPTOR.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expires_in_may_be_a_string() {
        let token =
            OAuth2.parse_response(StatusCode::OK, br#"{"access_token":"a","expires_in":"90"}"#).unwrap();
        assert_eq!(token.lifetime, Some(Duration::from_secs(90)));
    }

    #[test]
    fn errors_quote_only_standard_codes() {
        let get_error =
            |body: &str| OAuth2.parse_response(StatusCode::BAD_REQUEST, body.as_bytes()).err().unwrap();
        assert_eq!(get_error(r#"{"error":"invalid_grant","error_description":"LEAK"}"#), "invalid_grant");
        for body in [r#"{"error":"LEAK"}"#, r#"{"access_token":["LEAK"]}"#, "LEAK"] {
            assert!(!get_error(body).contains("LEAK"), "{body}");
        }
    }
}
