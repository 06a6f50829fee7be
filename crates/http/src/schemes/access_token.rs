//! Fetches and caches the access tokens of schemes that use a token endpoint.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant, SystemTime},
};

use sealpoint_connector::CONNECT_TIMEOUT;
use sealpoint_credentials::TokenExchange;
use sealpoint_crypto::Secret;
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};
use tokio::{sync::Mutex, time::timeout};

use super::token_connection::TokenConnection;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// An agent can cause a 401 at will. Without a limit, it could flood the token endpoint.
const MAX_INVALIDATED_TOKENS: usize = 4;

/// The mutex makes concurrent callers share one token request.
#[derive(Default)]
struct TokenCache(Arc<Mutex<CachedTokens>>);

#[derive(Default)]
struct CachedTokens {
    /// The token and its renewal time.
    current: Option<(Secret, Instant)>,
    /// The renewal times of the tokens that were invalidated early.
    invalidated: Vec<Instant>,
}

pub(super) async fn get_token(
    permit: &Permit,
    exchange: &'static dyn TokenExchange,
) -> Result<Secret, Refusal> {
    let (cache, revocation) = permit.get_key_state::<TokenCache>()?;
    let mut cached = permit.revocation().run_until_revoked(cache.0.clone().lock_owned()).await?;
    if let Some((token, _)) = cached.current.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
        return Ok(token.clone());
    }
    let (key, settings) = (permit.key().clone(), permit.settings().clone());
    let store = permit.create_token_store().await?;
    let (origin, request) =
        exchange.build_request(&key, &permit.get_secret(&key.name)?).map_err(endpoint_error)?;
    let is_sent = permit.token_request_sent.clone();
    // Spawned, so that a rotated refresh token is stored even if the caller disconnects or is revoked.
    let task = tokio::spawn(async move {
        let timeout_error = |_| Err(format!("timed out after {} s", REQUEST_TIMEOUT.as_secs()));
        let connecting = TokenConnection::open(origin, key.ca.as_deref(), &settings, &revocation);
        let connection = (revocation.run_until_revoked(timeout(CONNECT_TIMEOUT * 2, connecting)).await?)
            .unwrap_or_else(|_| Err("the connection timed out".into()))
            .map_err(endpoint_error)?;
        let requested_at = Instant::now();
        is_sent.store(true, Ordering::Release);
        let issued = (timeout(REQUEST_TIMEOUT, connection.send_request(request)).await)
            .unwrap_or_else(timeout_error)
            .and_then(|(status, body)| exchange.parse_response(status, &body))
            .map_err(endpoint_error)?;
        let expires_at = issued.lifetime.and_then(|lifetime| SystemTime::now().checked_add(lifetime));
        store.store_tokens(&issued.access_token, expires_at, issued.rotated_field).await?;
        let lifetime = issued.lifetime.unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME);
        let renew_at = requested_at + lifetime - (lifetime / 4).min(MAX_RENEWAL_MARGIN);
        cached.current = Some((issued.access_token.clone(), renew_at));
        Ok(issued.access_token)
    });
    permit
        .revocation()
        .run_until_revoked(task)
        .await?
        .map_err(|_| endpoint_error("the gateway is stopping".into()))?
}

/// Does nothing if the cached token is not `rejected_token`, as after a late 401.
pub(super) fn invalidate_token(permit: &Permit, rejected_token: &Secret) {
    if let Ok((cache, _)) = permit.get_key_state::<TokenCache>()
        && let Ok(mut cached) = cache.0.try_lock()
    {
        let CachedTokens { current, invalidated } = &mut *cached;
        invalidated.retain(|renew_at| Instant::now() < *renew_at);
        let removed = current
            .take_if(|(token, _)| *token == *rejected_token && invalidated.len() < MAX_INVALIDATED_TOKENS);
        invalidated.extend(removed.map(|(_, renew_at)| renew_at));
    }
}

fn endpoint_error(reason: String) -> Refusal {
    Refusal::new(
        RefusalCode::UpstreamFailed,
        format!("The key's token endpoint failed ({reason}); the operator may need to rotate the key"),
    )
}
