//! TLS client configuration and certificate verification for upstream servers.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sealpoint_connector::BoxError;

pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but starts at once and cross-compiles"
    )]
    let mut provider = ring::default_provider();
    // Prefer AES-128-GCM, the fastest suite.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

/// The gateway starts with an empty environment, so `SSL_CERT_FILE` cannot add roots.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Validates `pem` for `--ca`, and returns only its certificate blocks.
pub fn normalize_ca_pem(pem: &str) -> Result<String, String> {
    let lines: Vec<_> =
        pem.lines().map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')).collect();
    let certificates = parse_certificates(&lines.join("\n")).map_err(|error| error.to_string())?;
    build_root_store(&certificates).map_err(|error| error.to_string())?;
    let encode_pem = |certificate: &CertificateDer<'_>| {
        let body = data_encoding::BASE64_MIME.encode(certificate).replace('\r', "");
        format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n")
    };
    Ok(certificates.iter().map(encode_pem).collect())
}

/// Trusts only `ca` if it is set, and the system roots otherwise.
pub(crate) fn client_config(ca: Option<&str>, protocols: &[&[u8]]) -> Result<Arc<ClientConfig>, BoxError> {
    let builder =
        ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let builder = match ca {
        None => builder.with_root_certificates(SYSTEM_ROOTS.clone()),
        Some(pem) => {
            let trusted_certificates = parse_certificates(pem)?;
            let chain_verifier = WebPkiServerVerifier::builder_with_provider(
                build_root_store(&trusted_certificates)?,
                PROVIDER.clone(),
            )
            .build()?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(CustomCaVerifier {
                trusted_certificates,
                chain_verifier,
            }))
        }
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(Arc::new(config))
}

fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if certificates.is_empty() {
        return Err("it has no `-----BEGIN CERTIFICATE-----` block".into());
    }
    Ok(certificates)
}

fn build_root_store(certificates: &[CertificateDer<'static>]) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    certificates.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
    Ok(Arc::new(roots))
}

/// Accepts a chain to a trusted certificate, or that certificate itself: `openssl req -x509` sets the CA flag
/// on a self-signed server certificate, and webpki rejects a CA as an end entity.
#[derive(Debug)]
struct CustomCaVerifier {
    trusted_certificates: Vec<CertificateDer<'static>>,
    chain_verifier: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for CustomCaVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chain_verifier.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // webpki checks validity dates before the CA flag, and reports them as other variants.
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted_certificates.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain_verifier.supported_verify_schemes()
    }
}
