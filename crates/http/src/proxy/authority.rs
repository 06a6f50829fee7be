//! The certificate authority of one `sp run` session. Its key exists only in memory.

use std::{collections::HashMap, io, sync::Arc};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::{NamedGroup, ServerConfig, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer};
use sealpoint_connector::BoxError;
use sealpoint_crypto::{Hex, Secret};
use sealpoint_types::Origin;
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::tls::PROVIDER;

const MAX_CACHED_HOSTS: usize = 1024;

/// The CA's private key. The launcher sends it to the gateway, so that both issue under the same root.
#[derive(Clone, Serialize, Deserialize)]
pub struct CaKey {
    name: Hex<6>,
    pem: Secret,
}

pub struct CertificateAuthority {
    issuer: Issuer<'static, KeyPair>,
    configs: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

/// A client ended the TLS handshake as it does when it distrusts the certificate for this origin.
#[derive(Debug, thiserror::Error)]
#[error("the client rejected the certificate for {0}")]
pub struct CertificateRejected(pub Origin);

impl CertificateRejected {
    /// Returns `error` itself if the handshake failed for another reason.
    pub(super) fn from_handshake_error(error: io::Error, origin: &Origin) -> BoxError {
        // Some clients send no alert, and close the connection instead.
        match error.get_ref().and_then(|source| source.downcast_ref()) {
            None | Some(rustls::Error::AlertReceived(_) | rustls::Error::DecryptError) => {
                Self(origin.clone()).into()
            }
            Some(_) => error.into(),
        }
    }
}

impl CaKey {
    /// Returns a new CA key and its root certificate in PEM form.
    pub fn generate() -> Result<(Self, String), rcgen::Error> {
        let (name, key) = (Hex::random(), generate_key_pair()?);
        let certificate = build_root_params(name).self_signed(&key)?;
        Ok((Self { name, pem: Secret::new(key.serialize_pem()) }, certificate.pem()))
    }
}

impl CertificateAuthority {
    pub fn new(key: &CaKey) -> Result<Self, rcgen::Error> {
        Ok(Self {
            issuer: Issuer::new(build_root_params(key.name), KeyPair::from_pem(key.pem.expose())?),
            configs: Mutex::default(),
        })
    }

    pub fn get_server_config(&self, host: &str) -> Result<Arc<ServerConfig>, BoxError> {
        let mut configs = self.configs.lock();
        if let Some(config) = configs.get(host) {
            return Ok(config.clone());
        }
        let mut params = set_name_and_validity(CertificateParams::new([host.to_owned()])?, "Sealpoint");
        // Strict verifiers, such as Python 3.13 and later, require these extensions.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = generate_key_pair()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let mut config = ServerConfig::builder_with_provider(build_loopback_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config.ignore_client_order = true;
        // Short-lived clients never resume, and session tickets cost an extra write per connection.
        config.send_tls13_tickets = 0;
        if configs.len() >= MAX_CACHED_HOSTS {
            configs.clear();
        }
        Ok(configs.entry(host.into()).or_insert(Arc::new(config)).clone())
    }
}

/// Omits P-384: rustls would send a HelloRetryRequest for it, tripling the cost of a loopback handshake.
fn build_loopback_provider() -> Arc<CryptoProvider> {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    Arc::new(provider)
}

/// Uses P-256: every handshake needs a signature, and it signs much faster than rcgen's default.
fn generate_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn build_root_params(name: Hex<6>) -> CertificateParams {
    let mut params =
        set_name_and_validity(CertificateParams::default(), &format!("Sealpoint session {name}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn set_name_and_validity(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    params.not_after = params.not_before + Duration::days(365);
    params
}
