//! WebAuthn passkeys. The PRF output derives the slot key; the assertion verifies freshness and origin.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use sealpoint_crypto::{Hex, Secret, SymmetricKey, VerifyingKey};
use sealpoint_vault::{Error, Result, SealedVault, Slot, UnlockMethod, Vault};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use webauthn_rs::prelude::{
    Passkey, PasskeyAuthentication, PasskeyRegistration, PublicKeyCredential, RegisterPublicKeyCredential,
    Url, Uuid, Webauthn, WebauthnBuilder, WebauthnError,
};

use crate::{error::build_rejection_error, slot::open_slot};

/// How long a challenge stays valid.
pub const CHALLENGE_TIMEOUT: Duration = Duration::from_mins(3);
const MAX_NAME_LENGTH: usize = 64;

/// The WebAuthn relying party for one `localhost` origin, including its port.
pub struct RelyingParty(Webauthn);

/// Server-side state of a pending registration.
pub struct PendingRegistration(PasskeyRegistration);

/// Server-side state of a pending assertion. Verification consumes it, which prevents replay.
pub struct Challenge {
    state: PasskeyAuthentication,
    allowed_passkeys: Vec<(Passkey, UnlockMethod)>,
}

/// The browser's response to a [`Challenge`].
#[derive(Deserialize)]
pub struct AssertionResponse {
    credential: PublicKeyCredential,
    /// The PRF output in base64url; `None` if the authenticator or the browser lacks the extension.
    prf: Option<Secret>,
}

/// A registered passkey whose PRF extension is verified to work.
#[derive(Clone)]
pub struct EnrolledPasskey {
    method: UnlockMethod,
    key: SymmetricKey,
}

impl RelyingParty {
    pub fn new(port: u16) -> Self {
        let origin =
            Url::parse(&format!("http://localhost:{port}")).expect("the URL is valid for every port");
        let builder = WebauthnBuilder::new("localhost", &origin).expect("the origin is on localhost");
        Self(builder.rp_name("Sealpoint").timeout(CHALLENGE_TIMEOUT).build().expect("the settings are fixed"))
    }

    /// Also returns the options for `navigator.credentials.create`.
    pub fn start_registration(&self, sealed_vault: &SealedVault) -> Result<(PendingRegistration, Value)> {
        let excluded_ids =
            list_passkeys(sealed_vault).iter().map(|(passkey, _)| passkey.cred_id().clone()).collect();
        // A random user handle, because an authenticator overwrites a passkey with the same handle.
        let user_handle = Uuid::from_bytes(sealpoint_crypto::random_bytes());
        let (options, state) = (self.0)
            .start_passkey_registration(user_handle, "Sealpoint vault", "Sealpoint vault", Some(excluded_ids))
            .map_err(map_webauthn_error)?;
        let mut options = json!(options.public_key);
        options["extensions"]["prf"] = json!({});
        Ok((PendingRegistration(state), options))
    }

    /// Verifies the new credential and returns a challenge for it: only an assertion reliably yields PRF output.
    pub fn finish_registration(
        &self,
        registration: PendingRegistration,
        name: &str,
        credential: Value,
    ) -> Result<(Challenge, Value)> {
        let name = name.trim();
        if name.is_empty() || name.chars().count() > MAX_NAME_LENGTH || name.contains(char::is_control) {
            return Err(build_rejection_error(format!(
                "the passkey name must have 1 to {MAX_NAME_LENGTH} printable characters"
            )));
        }
        let credential: RegisterPublicKeyCredential = serde_json::from_value(credential).map_err(|_| {
            build_rejection_error("the browser's response is not a registration credential. Try again")
        })?;
        let passkey =
            self.0.finish_passkey_registration(&credential, &registration.0).map_err(map_webauthn_error)?;
        let method =
            UnlockMethod::Passkey { name: name.into(), credential: json!(passkey), salt: Hex::random() };
        self.create_challenge(vec![(passkey, method)])
    }

    pub fn finish_enrollment(
        &self,
        challenge: Challenge,
        response: &AssertionResponse,
    ) -> Result<EnrolledPasskey> {
        let (method, prf_output) = self.verify_assertion(challenge, response)?;
        Ok(EnrolledPasskey { key: method.derive_hardware_key(&prf_output), method })
    }

    /// Allows any of the vault's passkeys. Also returns the options for `navigator.credentials.get`.
    pub fn start_authentication(&self, sealed_vault: &SealedVault) -> Result<(Challenge, Value)> {
        let allowed_passkeys = list_passkeys(sealed_vault);
        if allowed_passkeys.is_empty() {
            return Err(build_rejection_error("this vault has no passkey. Add one in Settings"));
        }
        self.create_challenge(allowed_passkeys)
    }

    pub fn open_vault(
        &self,
        sealed_vault: &SealedVault,
        challenge: Challenge,
        response: &AssertionResponse,
    ) -> Result<Vault> {
        let (method, prf_output) = self.verify_assertion(challenge, response)?;
        // The public key comes from the unauthenticated header; the slot opens only with the enrolled key.
        let slot = sealed_vault.slots().find(|slot| json!(slot.method) == json!(method));
        open_slot(
            sealed_vault,
            slot.ok_or_else(|| build_rejection_error("that passkey was removed. Use another unlock method"))?,
            &prf_output,
        )
    }

    fn create_challenge(&self, allowed_passkeys: Vec<(Passkey, UnlockMethod)>) -> Result<(Challenge, Value)> {
        let passkeys: Vec<_> = allowed_passkeys.iter().map(|(passkey, _)| passkey.clone()).collect();
        let (options, state) = self.0.start_passkey_authentication(&passkeys).map_err(map_webauthn_error)?;
        let mut salts = Map::new();
        for (passkey, method) in &allowed_passkeys {
            if let UnlockMethod::Passkey { salt, .. } = method {
                let salt = json!({"first": BASE64URL_NOPAD.encode(&salt.0)});
                salts.insert(BASE64URL_NOPAD.encode(passkey.cred_id()), salt);
            }
        }
        let mut options = json!(options.public_key);
        options["extensions"] = json!({"prf": {"evalByCredential": salts}});
        Ok((Challenge { state, allowed_passkeys }, options))
    }

    /// Verifies the signature, challenge, origin and user verification flag. Returns the PRF output.
    fn verify_assertion(
        &self,
        challenge: Challenge,
        response: &AssertionResponse,
    ) -> Result<(UnlockMethod, Vec<u8>)> {
        let authentication = self
            .0
            .finish_passkey_authentication(&response.credential, &challenge.state)
            .map_err(map_webauthn_error)?;
        let (_, method) = (challenge.allowed_passkeys.into_iter())
            .find(|(passkey, _)| passkey.cred_id() == authentication.cred_id())
            .ok_or_else(|| map_webauthn_error(WebauthnError::CredentialNotFound))?;
        let prf_output = (response.prf.as_ref())
            .and_then(|prf| BASE64URL_NOPAD.decode(prf.expose().as_bytes()).ok())
            .filter(|prf_output| prf_output.len() == 32)
            .ok_or_else(|| {
                build_rejection_error(
                    "this authenticator or browser has no PRF extension, so it cannot derive a vault key. \
                     Use another one, or an age plugin",
                )
            })?;
        Ok((method, prf_output))
    }
}

impl EnrolledPasskey {
    pub fn into_slot(self, root_key: VerifyingKey) -> Slot {
        Slot::new(self.method, self.key, root_key)
    }
}

fn list_passkeys(sealed_vault: &SealedVault) -> Vec<(Passkey, UnlockMethod)> {
    let parse_passkey = |slot: &Slot| match &slot.method {
        UnlockMethod::Passkey { credential, .. } => {
            Some((Passkey::deserialize(credential).ok()?, slot.method.clone()))
        }
        _ => None,
    };
    sealed_vault.slots().filter_map(parse_passkey).collect()
}

fn map_webauthn_error(error: WebauthnError) -> Error {
    let reason = match error {
        WebauthnError::MismatchedChallenge => "it was signed for another challenge".into(),
        WebauthnError::InvalidRPOrigin => "it was signed for another origin".into(),
        WebauthnError::UserNotVerified => "the authenticator did not check a fingerprint, face or PIN".into(),
        error => error.to_string(),
    };
    build_rejection_error(format!("the passkey's response was refused: {reason}. Try again"))
}
