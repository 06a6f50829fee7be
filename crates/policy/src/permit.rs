//! The right to perform one action, and the only access to a secret's bytes.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use http::Extensions;
use sealpoint_audit::{Call, CallResult, Event};
use sealpoint_crypto::Secret;
use sealpoint_redact::SharedRedactor;
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::{CredentialSecret, KeyInfo, Settings, SshHost};
use tokio::sync::{OwnedMutexGuard, oneshot};

use crate::{
    engine::PolicyEngine,
    keyring::{Keyring, SecretReplacement},
    revocation::RevocationScope,
    routing::{ResolvedEndpoint, Route, RoutingTable},
    session::Grant,
};

/// An action that passed the policy checks, and whose intent is not yet synced.
pub(crate) struct Authorized {
    call: Call,
    context: PermitContext,
}

/// An action whose intent is synced to the log. Dropping it records the outcome.
pub struct Permit {
    context: PermitContext,
    /// 0 if the log rejected the intent.
    intent_seq: u64,
    /// Whether authorization waited for the operator, during which the caller may have disconnected.
    pub awaited_approval: bool,
    /// The outcome to be logged. It is `upstream_failed` until the protocol updates it.
    pub result: CallResult,
    /// Set by the task that requests an access token for this action, before it writes the first byte.
    pub token_request_sent: Arc<AtomicBool>,
}

/// Stores the tokens obtained with a key. It outlives its permit, since losing a refresh token loses the key.
pub struct TokenStore {
    policy: PolicyEngine,
    key: String,
    /// The secret with which the tokens were requested.
    secret: CredentialSecret,
    request_guard: OwnedMutexGuard<()>,
}

struct PermitContext {
    policy: PolicyEngine,
    endpoint: ResolvedEndpoint,
    grant: Arc<Grant>,
    routing_table: Arc<RoutingTable>,
}

impl Authorized {
    pub(crate) fn new(
        policy: PolicyEngine,
        call: Call,
        endpoint: ResolvedEndpoint,
        grant: Arc<Grant>,
        routing_table: Arc<RoutingTable>,
    ) -> Self {
        Self { call, context: PermitContext { policy, endpoint, grant, routing_table } }
    }

    /// Check 5: writes the intent to the log and waits for the sync.
    pub(crate) async fn sync_intent(self, awaited_approval: bool) -> Result<Permit, Refusal> {
        let receipt = self.context.policy.log().commit(&Event::Intent { call: self.call });
        // Created before the await, so that an outcome is recorded even if the caller cancels during the sync.
        let result = CallResult { code: Some(RefusalCode::UpstreamFailed), ..CallResult::default() };
        let mut permit = Permit {
            context: self.context,
            intent_seq: receipt.seq,
            awaited_approval,
            result,
            token_request_sent: Arc::default(),
        };
        match receipt.synced().await {
            Ok(()) => permit.revocation().check().map(|()| permit),
            Err(error) => {
                let refusal =
                    Refusal::new(RefusalCode::AuditFailed, format!("Sealpoint refuses, because {error}"));
                Err(permit.record_failure(refusal))
            }
        }
    }
}

impl Permit {
    /// Revoked by a lock, `sp revoke`, the agent's exit or a change to the key. Register every connection with it.
    pub fn revocation(&self) -> &RevocationScope {
        &self.context.grant.revocation
    }

    /// The key that is presented to the final target.
    pub fn key(&self) -> &Arc<KeyInfo> {
        self.context.endpoint.key()
    }

    pub fn settings(&self) -> &Settings {
        &self.context.routing_table.settings
    }

    /// For an `Endpoint::Address`: the authorized origin, and the binding that matched it.
    pub fn route(&self) -> Option<(&Origin, &Route)> {
        match &self.context.endpoint {
            ResolvedEndpoint::Address(origin, route) => Some((origin, route)),
            ResolvedEndpoint::Host(_) => None,
        }
    }

    /// For an `Endpoint::Host`: the jump hosts in connection order, and then the target.
    pub fn hops(&self) -> impl Iterator<Item = &SshHost> {
        let hops = match &self.context.endpoint {
            ResolvedEndpoint::Host(hops) => &hops[..],
            ResolvedEndpoint::Address(..) => &[],
        };
        hops.iter().map(|(host, _)| host)
    }

    /// Step 6: returns the secret of one of this action's keys, unless the permit is revoked.
    pub fn get_secret(&self, key_name: &str) -> Result<CredentialSecret, Refusal> {
        self.context.endpoint.keys().find(|key| key.name == key_name).ok_or(RefusalCode::OutOfScope)?;
        self.with_keyring(|keyring| keyring.get(key_name).map(|credential| credential.secret().clone()))
    }

    /// Step 7: returns the redactor for every stored and derived secret. It fails once the vault is locked.
    pub fn get_redactor(&self) -> SharedRedactor {
        self.context.policy.redaction().redactor.clone()
    }

    /// Redacts a secret that a target issued until `expires_at` (30 days if `None`), also across locks.
    pub fn register_derived_secret(
        &self,
        value: &Secret,
        expires_at: Option<SystemTime>,
    ) -> Result<(), Refusal> {
        self.context.policy.redaction().add_derived(value, expires_at)
    }

    /// Redacts the exact texts in which a guessable value is sent, such as `Bearer 1234`, until the lock.
    pub fn register_sent_forms(&self, forms: Vec<String>) -> Result<(), Refusal> {
        self.context.policy.redaction().add_sent_forms(forms)
    }

    /// Returns the protocol's state for this session and key, such as a pool. It is dropped on revocation.
    pub fn get_session_state<T: Default + Send + Sync + 'static>(&self) -> Result<Arc<T>, Refusal> {
        self.context.grant.protocol_state.with(get_or_create_state).ok_or_else(|| self.revocation_refusal())
    }

    /// Returns the protocol's state for this key across sessions, and the revocation scope for work on it.
    pub fn get_key_state<T: Default + Send + Sync + 'static>(
        &self,
    ) -> Result<(Arc<T>, RevocationScope), Refusal> {
        self.with_keyring(|keyring| {
            let credential = keyring.get(&self.key().name)?;
            Some((get_or_create_state(&mut credential.shared), credential.revocation.clone()))
        })
    }

    /// Waits until the key's previous token request is stored. Read the secret only after this.
    pub async fn create_token_store(&self) -> Result<TokenStore, Refusal> {
        let key = self.key().name.clone();
        let mutex = self.context.policy.state().token_requests.get_mutex(&key);
        let request_guard = self.revocation().run_until_revoked(mutex.lock_owned()).await?;
        Ok(TokenStore {
            policy: self.context.policy.clone(),
            secret: self.get_secret(&key)?,
            key,
            request_guard,
        })
    }

    /// Call before the first byte is written. The outcome is then `interrupted` until [`Self::mark_completed`].
    pub fn mark_sending(&mut self) {
        self.result.code = Some(RefusalCode::Interrupted);
    }

    pub fn mark_completed(&mut self) {
        self.result.code = None;
    }

    /// Sets `refusal` as the outcome, and returns it with a note of any token request that was sent.
    pub fn record_failure(&mut self, mut refusal: Refusal) -> Refusal {
        if self.token_request_sent.load(Ordering::Acquire)
            && self.result.code == Some(RefusalCode::UpstreamFailed)
        {
            // A revocation closes the token endpoint's connection, which must not be blamed on the endpoint.
            refusal = self.revocation().check().err().unwrap_or(refusal).with_delivery_note(
                "A token request was sent to the key's token endpoint; the call itself was not sent.",
            );
        }
        self.result.code = Some(refusal.code);
        refusal
    }

    fn with_keyring<T>(&self, read: impl FnOnce(&mut Keyring) -> Option<T>) -> Result<T, Refusal> {
        let mut state = self.context.policy.state();
        self.revocation().check()?;
        read(&mut state.require_unlocked()?.keyring).ok_or_else(|| self.revocation_refusal())
    }

    fn revocation_refusal(&self) -> Refusal {
        self.revocation().check().err().unwrap_or_else(|| RefusalCode::Locked.into())
    }
}

impl TokenStore {
    /// Adds `access_token` to the redactor, and saves the new value of `rotated_field` if the key has that field.
    /// Await it before using either. The field is saved even if the vault has been locked meanwhile.
    pub async fn store_tokens(
        self,
        access_token: &Secret,
        expires_at: Option<SystemTime>,
        rotated_field: Option<(&'static str, Secret)>,
    ) -> Result<(), Refusal> {
        let Self { policy, key, secret, request_guard: _request_guard } = self;
        // These fail only after a lock, which discards the access token unused.
        let _ = policy.redaction().add_derived(access_token, expires_at);
        let _ = rotated_field.as_ref().map(|(_, new)| policy.redaction().add_derived(new, None));
        let (saved, save_result) = oneshot::channel();
        let replacement = rotated_field.and_then(|(field, new)| {
            let old = secret.get(field).filter(|old| **old != new)?.clone();
            Some(SecretReplacement { key: key.clone(), field, old, new, saved })
        });
        drop(secret);
        {
            let mut state = policy.state();
            // Memory is updated first: if the disk fails, the key still works and the next save stores it.
            let Some(replacement) = replacement else { return Ok(()) };
            if let Ok(unlocked) = state.require_unlocked() {
                unlocked.keyring.apply_replacement(&replacement);
            }
            state.unsaved_secrets.push(replacement);
            state.notify_subscribers();
        }
        save_result.await.unwrap_or_else(|_| Err("the gateway is stopping".into())).map_err(|reason| {
            Refusal::new(
                RefusalCode::AuditFailed,
                format!("The key's rotated token could not be saved: {reason}"),
            )
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut result = mem::take(&mut self.result);
        if result.code == Some(RefusalCode::UpstreamFailed)
            && let Err(refusal) = self.revocation().check()
        {
            result.code = Some(refusal.code);
        }
        if self.intent_seq != 0 {
            self.context.policy.log().append_event(&Event::Outcome { intent: self.intent_seq, result });
        }
    }
}

fn get_or_create_state<T: Default + Send + Sync + 'static>(states: &mut Extensions) -> Arc<T> {
    states.get_or_insert_default::<Arc<T>>().clone()
}
