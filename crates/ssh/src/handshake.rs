//! Key exchange and host key verification with one server. No vault key is used here.

use std::{borrow::Cow, sync::Arc, time::Duration};

use parking_lot::Mutex;
use russh::{
    Preferred, SshId, cipher,
    client::{self, Config, Handle},
    kex,
    keys::{Algorithm, PublicKeyOrCertificate},
};
use sealpoint_connector::CONNECT_TIMEOUT;
use sealpoint_types::{Origin, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};

use crate::pins::{HostKeyPins, compute_fingerprint};

pub(crate) const BANNER: SshId = SshId::Standard(Cow::Borrowed("SSH-2.0-Sealpoint"));
/// russh reads each packet in two steps, which unbuffered would be two system calls.
pub(crate) const READ_BUFFER_BYTES: usize = 64 << 10;
/// The connection is closed after three consecutive keepalives without a response.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// AES-GCM is first because it is hardware-accelerated.
const CIPHERS: &[cipher::Name] = &[
    cipher::AES_128_GCM,
    cipher::AES_256_GCM,
    cipher::CHACHA20_POLY1305,
    cipher::AES_256_CTR,
    cipher::AES_128_CTR,
];
/// Not in russh's defaults, but a server in FIPS mode may support no others.
const EXTRA_KEX_ALGORITHMS: &[kex::Name] =
    &[kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521, kex::DH_G16_SHA512];

/// The host key that a server presented.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostKey {
    /// Such as `ssh-ed25519`.
    pub algorithm: String,
    pub fingerprint: String,
}

pub(crate) type Client = Handle<HostKeyVerifier>;

pub(crate) enum HandshakeError {
    /// The server authenticated with this key, which is not pinned.
    Unpinned(HostKey),
    /// The server closed the connection, as OpenSSH does above `MaxStartups`.
    Disconnected,
    Other(String),
}

/// The host key algorithms to offer, in order of preference.
#[derive(Clone)]
pub(crate) struct HostKeyAlgorithms {
    keys: Vec<Algorithm>,
    certificates: Vec<Algorithm>,
}

/// The default handler methods reject every channel that the server opens.
pub(crate) struct HostKeyVerifier {
    pins: HostKeyPins,
    host: String,
    unpinned_key: Arc<Mutex<Option<HostKey>>>,
}

pub(crate) async fn perform_handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    origin: &Origin,
    pins: &HostKeyPins,
    algorithms: &HostKeyAlgorithms,
) -> Result<Client, HandshakeError> {
    let preferred = Preferred {
        kex: [&Preferred::DEFAULT.kex, EXTRA_KEX_ALGORITHMS].concat().into(),
        key: algorithms.keys.clone().into(),
        host_key_certificates: algorithms.certificates.clone().into(),
        cipher: CIPHERS.into(),
        ..Preferred::DEFAULT
    };
    let mut config = Config::default();
    (config.client_id, config.preferred, config.keepalive_interval) =
        (BANNER, preferred, Some(KEEPALIVE_INTERVAL));
    let unpinned_key = Arc::<Mutex<_>>::default();
    let verifier = HostKeyVerifier {
        pins: pins.clone(),
        host: origin.bare_host().into(),
        unpinned_key: unpinned_key.clone(),
    };
    let connect_future =
        client::connect_stream(config.into(), BufReader::with_capacity(READ_BUFFER_BYTES, stream), verifier);
    let result = tokio::time::timeout(CONNECT_TIMEOUT, connect_future).await;
    result
        .map_err(|_| HandshakeError::Other(format!("the SSH handshake timed out after {CONNECT_TIMEOUT:?}")))?
        .map_err(|error| match (unpinned_key.lock().take(), error) {
            (Some(key), _) => HandshakeError::Unpinned(key),
            (_, russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP) => {
                HandshakeError::Disconnected
            }
            (_, russh::Error::Version) => HandshakeError::Other("it is not an SSH server".into()),
            (_, russh::Error::NoCommonAlgo { kind, .. }) => {
                HandshakeError::Other(format!("it offers no {kind:?} algorithm that Sealpoint accepts"))
            }
            (_, error) => HandshakeError::Other(error.to_string()),
        })
}

impl HandshakeError {
    pub(crate) fn into_refusal(self, origin: &Origin) -> Refusal {
        let reason = match self {
            Self::Unpinned(HostKey { algorithm, fingerprint }) => {
                let message = format!(
                    "{origin} presented a host key that is not the pinned one: {algorithm} {fingerprint}"
                );
                return Refusal::new(RefusalCode::HostKeyChanged, message);
            }
            Self::Disconnected => "it disconnected during the SSH handshake".into(),
            Self::Other(reason) => reason,
        };
        Refusal::new(RefusalCode::UpstreamFailed, format!("Cannot reach {origin}: {reason}"))
    }
}

impl HostKeyAlgorithms {
    pub(crate) fn from_pins(pins: &HostKeyPins) -> Self {
        // `Rsa { hash: None }` signs with SHA-1.
        let mut keys = Preferred::DEFAULT.key.to_vec();
        keys.retain(|kind| *kind != Algorithm::Rsa { hash: None });
        Self { certificates: if pins.authorities.is_empty() { Vec::new() } else { keys.clone() }, keys }
    }

    /// Removes the algorithm of `presented`. Returns false if none remains, or if it was never offered.
    pub(crate) fn exclude(&mut self, presented: &HostKey) -> bool {
        let initial_count = self.count();
        let without_hash = |kind: &Algorithm| {
            if kind.clone().is_rsa() { Algorithm::Rsa { hash: None } } else { kind.clone() }
        };
        self.keys.retain(|kind| without_hash(kind).as_str() != presented.algorithm);
        self.certificates.retain(|kind| without_hash(kind).to_certificate_type() != presented.algorithm);
        (1..initial_count).contains(&self.count())
    }

    fn count(&self) -> usize {
        self.keys.len() + self.certificates.len()
    }
}

impl client::Handler for HostKeyVerifier {
    type Error = russh::Error;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        if self.pins.accepts(&self.host, presented) {
            return Ok(true);
        }
        let (key, is_certificate) = (presented.public_key(), presented.certificate().is_some());
        let algorithm =
            if is_certificate { key.algorithm().to_certificate_type() } else { key.algorithm().to_string() };
        *self.unpinned_key.lock() = Some(HostKey { algorithm, fingerprint: compute_fingerprint(&key) });
        Ok(false)
    }
}
