//! Shared server state, read tokens and operator authentication.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sealpoint_authenticators::{
    passkey::{AssertionResponse, Challenge, EnrolledPasskey, PendingRegistration, RelyingParty},
    plugin::{self, NonInteractivePrompter},
};
use sealpoint_client::{Error, OperatorClient, Result, StateDirectory};
use sealpoint_crypto::{Digest, Hex, Secret, sha256};
use sealpoint_policy::UnlockOptions;
use sealpoint_types::RefusalCode;
use sealpoint_vault::{SealedVault, SlotId, Vault};
use serde::Deserialize;

use crate::{
    ceremonies::{CeremonyStore, Ticket},
    form::Form,
    state::{StateStore, VaultMetadata, compute_fingerprint, not_found_error},
};

/// An open page polls far more often, so only the token of a closed page expires.
const TOKEN_IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) struct App {
    pub(crate) state_directory: StateDirectory,
    pub(crate) port: u16,
    /// The command line's unlock options, reset after the first unlock.
    pub(crate) unlock_options: Mutex<UnlockOptions>,
    pub(crate) store: StateStore,
    pub(crate) site: RelyingParty,
    /// Each challenge is bound to the digest of one form.
    pub(crate) challenges: CeremonyStore<(Digest, Challenge)>,
    /// Passkey enrollment passes through these three stores in order.
    pub(crate) creations: CeremonyStore<PendingRegistration>,
    pub(crate) pending_assertions: CeremonyStore<Challenge>,
    pub(crate) enrolled: CeremonyStore<EnrolledPasskey>,
    /// Last use of each read token, keyed by the hash of the vault fingerprint and the token.
    read_tokens: Mutex<HashMap<Digest, Instant>>,
    /// Serializes authentication: each attempt costs 64 MiB, and plugin prompts must not overlap.
    authentication_lock: Arc<tokio::sync::Mutex<()>>,
}

/// The credential that a page submits to authenticate the operator.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuthenticationInput {
    /// The passphrase, a recovery key or the approval PIN.
    Secret(Secret),
    Passkey {
        ticket: Ticket,
        answer: Box<AssertionResponse>,
    },
    Plugin {
        slot: SlotId,
        pin: Secret,
    },
}

impl App {
    pub(crate) fn new(state_directory: StateDirectory, port: u16, unlock_options: UnlockOptions) -> Self {
        Self {
            state_directory,
            port,
            unlock_options: unlock_options.into(),
            store: StateStore::new(),
            site: RelyingParty::new(port),
            challenges: CeremonyStore::new(),
            creations: CeremonyStore::new(),
            pending_assertions: CeremonyStore::new(),
            enrolled: CeremonyStore::new(),
            read_tokens: Mutex::default(),
            authentication_lock: Arc::default(),
        }
    }

    pub(crate) fn read_sealed_vault(&self) -> Result<SealedVault> {
        Ok(SealedVault::read(&self.state_directory.vault_path())?)
    }

    /// Opens the vault with `authentication`. A passkey assertion is valid only for this `form`.
    pub(crate) async fn authenticate(
        &self,
        authentication: AuthenticationInput,
        form: &Form,
    ) -> Result<OperatorClient> {
        let vault = match authentication {
            AuthenticationInput::Secret(secret) => {
                self.open_vault(move |sealed| Ok(sealed.open(&Secret::from_trimmed(secret.expose()))?))
                    .await?
            }
            AuthenticationInput::Passkey { ticket, answer } => {
                let (form_digest, challenge) = self.challenges.finish(ticket)?;
                if form_digest != form.digest() {
                    return Err(Error::failed(
                        "the passkey assertion was issued for another operation. Try again",
                    ));
                }
                self.site.open_vault(&self.read_sealed_vault()?, challenge, &answer)?
            }
            AuthenticationInput::Plugin { slot, pin } => {
                let mut prompter = NonInteractivePrompter(Some(pin).filter(|pin| !pin.expose().is_empty()));
                self.open_vault(move |sealed| {
                    let slot = sealed
                        .slots()
                        .find(|candidate| candidate.id == slot)
                        .ok_or_else(|| not_found_error("unlock method"))?;
                    Ok(plugin::open_vault(sealed, slot, &mut prompter)?)
                })
                .await?
            }
        };
        Ok(OperatorClient::new(&self.state_directory, vault))
    }

    /// Issues a read token that is valid for this vault only.
    pub(crate) fn issue_read_token(&self, vault: &Vault) -> String {
        let token = Hex::<32>::random().to_string();
        self.read_tokens
            .lock()
            .insert(sha256(&[&compute_fingerprint(vault).0, token.as_bytes()]), Instant::now());
        token
    }

    pub(crate) fn validate_read_token(&self, token: &[u8], metadata: &VaultMetadata) -> bool {
        let mut read_tokens = self.read_tokens.lock();
        read_tokens.retain(|_, last_used| last_used.elapsed() < TOKEN_IDLE_TIMEOUT);
        read_tokens
            .get_mut(&sha256(&[&metadata.fingerprint.0, token]))
            .map(|last_used| *last_used = Instant::now())
            .is_some()
    }

    pub(crate) fn revoke_read_tokens(&self) {
        self.read_tokens.lock().clear();
    }

    async fn open_vault(
        &self,
        open_fn: impl FnOnce(&SealedVault) -> Result<Vault> + Send + 'static,
    ) -> Result<Vault> {
        // The guard moves into the blocking task, which outlives a cancelled request.
        let (guard, sealed) =
            (self.authentication_lock.clone().lock_owned().await, self.read_sealed_vault()?);
        let task = move || {
            let _guard = guard;
            open_fn(&sealed)
        };
        tokio::task::spawn_blocking(task).await.map_err(Error::failed)?
    }
}

pub(crate) fn unauthenticated_error() -> Error {
    Error::refused(
        RefusalCode::NotOperator,
        "this page is not authenticated, or its token has expired. Reload it",
    )
}
