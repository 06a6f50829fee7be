//! The request-time half of a scheme.

use std::{fmt::Display, time::Duration};

use http::{Request, StatusCode, request::Parts};
use sealpoint_crypto::Secret;
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::{CredentialSecret, KeyInfo};

use crate::SecretField;

/// A scheme with its parameter parsed. It displays as the canonical text form.
pub trait Injector: Display + Send + Sync {
    /// Passes `visit` each value at this scheme's position in the request. `Authorization` is always examined
    /// by the caller.
    fn find_presented(&self, _head: &Parts, _visit: &mut dyn FnMut(&str)) {}

    /// What the caller must obtain before it connects to the target.
    fn get_prerequisite(&self, _head: &Parts) -> Result<Prerequisite, Refusal> {
        Ok(Prerequisite::None)
    }

    /// Writes the credential to its one position in the request. It must not search and replace.
    fn attach(&self, head: &mut Parts, credential: &Credential) -> Result<(), Refusal>;
}

#[derive(Clone, Copy)]
pub enum Prerequisite {
    None,
    /// The SHA-256 of the whole request body, in hexadecimal.
    BodyHash,
    /// A token from a token endpoint. The caller caches it, and drops it after a 401.
    AccessToken(&'static dyn TokenExchange),
}

pub struct Credential<'a> {
    pub origin: &'a Origin,
    pub secret: &'a CredentialSecret,
    /// The value that the [`Prerequisite`] asked for.
    pub prerequisite: Option<&'a Secret>,
}

/// Exchanges a stored secret for a short-lived token. An error must not quote the response, which may hold a
/// token that is not being redacted yet.
pub trait TokenExchange: Sync {
    fn build_request(
        &self,
        key: &KeyInfo,
        secret: &CredentialSecret,
    ) -> Result<(Origin, Request<String>), String>;

    fn parse_response(&self, status: StatusCode, body: &[u8]) -> Result<IssuedToken, String>;
}

pub struct IssuedToken {
    pub access_token: Secret,
    pub lifetime: Option<Duration>,
    /// The name and new value of a stored secret field that the provider has rotated.
    pub rotated_field: Option<(&'static str, Secret)>,
}

impl Credential<'_> {
    pub(crate) fn get_field(&self, field: &SecretField) -> Result<&str, Refusal> {
        let value = self.secret.get(field.name).map(Secret::expose);
        value
            .ok_or_else(|| Refusal::new(RefusalCode::NoKey, format!("The key has no field `{}`", field.name)))
    }
}
