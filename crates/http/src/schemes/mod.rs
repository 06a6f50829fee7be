//! Runs a binding's auth scheme for a request, and performs the I/O that the scheme asks for.

mod access_token;
mod duplicates;
mod token_connection;

use http::request::Parts;
use sealpoint_credentials::{Auth, Credential, Injector, Prerequisite};
use sealpoint_crypto::Secret;
use sealpoint_policy::{Permit, Route};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::CredentialSecret;

use crate::request_body::RequestBody;

/// The scheme's prerequisite, and the value that satisfies it.
pub(crate) struct Prepared {
    prerequisite: Prerequisite,
    value: Option<Secret>,
}

/// `None` if this binary has no such HTTP scheme. The text form is parsed once for each route.
pub(crate) fn find_injector(route: &Route) -> Option<&dyn Injector> {
    route.get_or_init_state(|binding| binding.auth.parse::<Auth>().ok()?.injector)?.as_deref()
}

/// Obtains what the scheme needs before a connection is made.
pub(crate) async fn prepare_credential(
    permit: &Permit,
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<Prepared, Refusal> {
    duplicates::remove_from_parameters(permit, head, body).await?;
    let prerequisite = get_injector(permit)?.1.get_prerequisite(head)?;
    let value = match prerequisite {
        Prerequisite::None => None,
        Prerequisite::BodyHash => {
            let summary = permit.revocation().run_until_revoked(Box::pin(body.buffer_and_hash())).await??;
            Some(Secret::new(summary.sha256.to_string()))
        }
        Prerequisite::AccessToken(exchange) => {
            Some(Box::pin(access_token::get_token(permit, exchange)).await?)
        }
    };
    Ok(Prepared { prerequisite, value })
}

/// Fails if `permit` has been revoked.
pub(crate) fn attach_credential(
    permit: &Permit,
    prepared: &Prepared,
    head: &mut Parts,
) -> Result<(), Refusal> {
    attach_secret(permit, prepared, &permit.get_secret(&permit.key().name)?, head)
}

/// Writes `secret` to the position of the permit's key.
pub(crate) fn attach_secret(
    permit: &Permit,
    prepared: &Prepared,
    secret: &CredentialSecret,
    head: &mut Parts,
) -> Result<(), Refusal> {
    let (origin, injector) = get_injector(permit)?;
    let credential = Credential { origin, secret, prerequisite: prepared.value.as_ref() };
    crate::response::attach_with_sent_forms(permit, secret, head, |head| injector.attach(head, &credential))?;
    duplicates::remove_from_authorization(permit, head);
    Ok(())
}

/// Call after a 401. The request is not retried, but the next one gets a new access token.
pub(crate) fn handle_unauthorized(permit: &Permit, prepared: &Prepared) {
    if matches!(prepared.prerequisite, Prerequisite::AccessToken(_))
        && let Some(token) = &prepared.value
    {
        access_token::invalidate_token(permit, token);
    }
}

fn get_injector(permit: &Permit) -> Result<(&Origin, &dyn Injector), Refusal> {
    let (origin, route) = permit.route().ok_or(RefusalCode::BadRequest)?;
    let injector = find_injector(route).ok_or_else(|| {
        Refusal::new(RefusalCode::NoKey, "This version of Sealpoint lacks the key's auth scheme")
    })?;
    Ok((origin, injector))
}
