//! Puts derived credentials in a request, each only at the position where its kind belongs.

use data_encoding::BASE64;
use http::{
    HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_LENGTH},
    request::Parts,
};
use sealpoint_credentials::{SecretField, decode_header, schemes::aws_sigv4};
use sealpoint_crypto::Secret;
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};
use sealpoint_vault::CredentialSecret;
use serde_json::Value;

use super::{
    cookie::restore_cookies,
    placeholder::{contains_key_placeholder, find_placeholder, may_contain_placeholder},
    response::{Inspection, format_endpoint, is_short},
    store::{DerivedCredential, find_credential},
    token_response::{Fields, REFRESH_TOKEN_FIELDS},
};
use crate::{
    aws::{self, FormCredential},
    request_body::RequestBody,
    schemes::{self, Prepared},
};

/// What authenticates a request.
pub(crate) enum Substitution {
    Key,
    /// Takes the key's place, at the key's position.
    Secret(CredentialSecret),
    /// An access token. The key is attached too only if the request also has its placeholder.
    Authorization {
        value: HeaderValue,
        has_key: bool,
    },
    /// A signature in the query or the form, which AWS rejects next to another one.
    ClientOwned,
}

/// Restores the request's cookies and its refresh token. Returns what authenticates the request, and what its
/// response is examined for.
pub(crate) async fn prepare_request(
    permit: &Permit,
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<(Substitution, Inspection), Refusal> {
    let preparation = async {
        let inspection = Inspection::from_request(permit, head, body).await?;
        if matches!(inspection, Inspection::Token(_)) && head.method == Method::POST {
            restore_refresh_token(permit, head, body).await?;
        }
        restore_cookies(permit, head)?;
        Ok((Substitution::from_request(permit, head, body).await?, inspection))
    };
    permit.revocation().run_until_revoked(Box::pin(preparation)).await?
}

impl Substitution {
    async fn from_request(permit: &Permit, head: &Parts, body: &mut RequestBody) -> Result<Self, Refusal> {
        let (_, route) = permit.route().ok_or(RefusalCode::BadRequest)?;
        let is_aws = aws_sigv4::is_scheme_of(&route.binding().auth);
        let key_placeholder = &permit.key().placeholder;
        let mut bound_values = Vec::new();
        if let Some(injector) = schemes::find_injector(route) {
            injector.find_presented(head, &mut |value| bound_values.push(value.to_owned()));
        }
        if is_aws {
            return Self::from_aws_request(permit, head, body, &bound_values).await;
        }
        for header in head.headers.get_all(AUTHORIZATION) {
            if let Some(placeholder) = find_placeholder(&decode_header(header), key_placeholder) {
                let value =
                    build_authorization(header, placeholder, &get_access_token(permit, placeholder)?)?;
                let has_key =
                    bound_values.iter().any(|value| contains_key_placeholder(value, key_placeholder));
                return Ok(Self::Authorization { value, has_key });
            }
        }
        Ok(match bound_values.iter().find_map(|value| find_placeholder(value, key_placeholder)) {
            Some(placeholder) => {
                Self::Secret(SecretField::TOKEN.to_secret(get_access_token(permit, placeholder)?))
            }
            None => Self::Key,
        })
    }

    async fn from_aws_request(
        permit: &Permit,
        head: &Parts,
        body: &mut RequestBody,
        bound_values: &[String],
    ) -> Result<Self, Refusal> {
        let headers =
            head.headers.get_all(AUTHORIZATION).into_iter().map(|value| decode_header(value).into());
        let presented = headers.chain(bound_values.iter().cloned()).collect::<Vec<String>>().join(" ");
        if let Some(secret) = find_aws_secret(permit, &presented)? {
            return Ok(Self::Secret(secret));
        }
        if !presented.is_empty() {
            let is_own = !bound_values.is_empty() && !presented.contains(&permit.key().placeholder);
            return Ok(if is_own { Self::ClientOwned } else { Self::Key });
        }
        match aws::find_form_credential(head, body).await? {
            None => Ok(Self::Key),
            Some(FormCredential::ClientOwned) => Ok(Self::ClientOwned),
            Some(FormCredential::Placeholder) => Err(Refusal::new(
                RefusalCode::BadRequest,
                "The form is signed with the placeholder, and Sealpoint cannot sign a form. Use SigV4 in a header, \
                 or a presigned PUT URL",
            )),
        }
    }

    /// Fails if `permit` has been revoked.
    pub(crate) fn attach(
        &self,
        permit: &Permit,
        prepared: &Prepared,
        head: &mut Parts,
    ) -> Result<(), Refusal> {
        permit.revocation().check()?;
        match self {
            Self::Key => schemes::attach_credential(permit, prepared, head),
            Self::Secret(secret) => schemes::attach_secret(permit, prepared, secret, head),
            Self::Authorization { value, has_key } => {
                if *has_key {
                    schemes::attach_credential(permit, prepared, head)?;
                }
                head.headers.insert(AUTHORIZATION, value.clone());
                Ok(())
            }
            Self::ClientOwned => Ok(()),
        }
    }
}

/// Returns the temporary credentials whose placeholder is in `text`, if there is one.
pub(crate) fn find_aws_secret(permit: &Permit, text: &str) -> Result<Option<CredentialSecret>, Refusal> {
    let Some(placeholder) = find_placeholder(text, &permit.key().placeholder) else { return Ok(None) };
    match find_credential(permit, placeholder)? {
        Some(DerivedCredential::Aws(secret)) => Ok(Some(secret)),
        Some(_) => Err(position_error()),
        None => Err(ended_error("Request new ones. The AWS CLI does so once ~/.aws/cli/cache is deleted.")),
    }
}

fn get_access_token(permit: &Permit, placeholder: &str) -> Result<Secret, Refusal> {
    match find_credential(permit, placeholder)? {
        Some(DerivedCredential::AccessToken(token)) => Ok(token),
        Some(_) => Err(position_error()),
        None => Err(ended_error("Request a new token with the key.")),
    }
}

/// Accepts `[SCHEME] PLACEHOLDER`, and Basic credentials with the placeholder as one of their two parts.
fn build_authorization(
    header: &HeaderValue,
    placeholder: &str,
    token: &Secret,
) -> Result<HeaderValue, Refusal> {
    let (text, token) = (decode_header(header), token.expose());
    let value = if text.as_bytes() == header.as_bytes() {
        let scheme = text.strip_suffix(placeholder);
        let is_scheme = |scheme: &&str| scheme.trim_end().bytes().all(|byte| byte.is_ascii_alphabetic());
        scheme.filter(is_scheme).map(|scheme| format!("{scheme}{token}"))
    } else {
        let user_and_password = match text.split_once(':') {
            Some((user, password)) if password == placeholder => Some(format!("{user}:{token}")),
            Some((user, password)) if user == placeholder => Some(format!("{token}:{password}")),
            _ => None,
        };
        user_and_password.map(|text| format!("Basic {}", BASE64.encode(text.as_bytes())))
    };
    let mut value = value.and_then(|value| HeaderValue::try_from(value).ok()).ok_or_else(position_error)?;
    value.set_sensitive(true);
    Ok(value)
}

/// A placeholder from before a lock is sent as it is. The endpoint's `invalid_grant` makes a client start again.
async fn restore_refresh_token(
    permit: &Permit,
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<(), Refusal> {
    let Some((origin, _)) = permit.route().filter(|_| is_short(body)) else { return Ok(()) };
    let (bytes, _) = body.peek().await?;
    if !may_contain_placeholder(bytes) {
        return Ok(());
    }
    let Some(mut fields) = Fields::parse(bytes) else { return Ok(()) };
    let request_endpoint = format_endpoint(origin, head);
    for name in REFRESH_TOKEN_FIELDS {
        if let Some(Value::String(text)) = fields.find_mut(name)
            && let Some(DerivedCredential::RefreshToken { value, endpoint }) = find_credential(permit, text)?
            && endpoint == request_endpoint
        {
            *text = value.expose().into();
            let bytes = fields.serialize();
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
            *body = RequestBody::from_bytes(bytes.into());
            break;
        }
    }
    Ok(())
}

fn position_error() -> Refusal {
    Refusal::new(
        RefusalCode::OutOfScope,
        "The credential that this placeholder stands for is not sent at this position",
    )
}

fn ended_error(remedy: &str) -> Refusal {
    let cause =
        "The temporary credential of this placeholder has expired, or a lock or a key change ended it";
    Refusal { code: RefusalCode::Revoked, message: format!("{cause}. {remedy}") }
}
