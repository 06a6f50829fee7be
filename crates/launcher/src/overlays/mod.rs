//! The files that replace the host's inside the sandbox: CA bundles, and the resolver's and SSH's configuration.

mod files;
mod java;
mod ssh;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use files::Overlays;
use files::resolve_paths;
use sealpoint_crypto::Hex;
use sealpoint_policy::RoutingTable;
use tokio::sync::watch;

pub(crate) const RESOLVER_CONFIG_PATH: &str = "/etc/resolv.conf";
/// No search domains: the launcher's own lookup applies the host's.
const RESOLVER_CONFIG: &str = "nameserver 127.0.0.1\nsearch .\noptions timeout:15\n";

/// The name of the session's CA bundle in the session directory.
pub(crate) const CA_BUNDLE_NAME: &str = "ca-bundle.pem";
/// The CA bundles of OpenSSL and GnuTLS: Debian and Arch, Fedora (two paths), SUSE, and macOS and Alpine.
pub(crate) const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// `session_directory` must already contain the CA bundle. Must be called in a Tokio runtime.
pub(crate) fn create_overlays(
    session_directory: &Path,
    session_ca: &str,
    routing_table: watch::Receiver<Arc<RoutingTable>>,
    ssh_host_key_seed: Hex<32>,
) -> io::Result<Overlays> {
    let bundle = session_directory.join(CA_BUNDLE_NAME);
    let system_bundles = resolve_paths(SYSTEM_BUNDLES.map(PathBuf::from));
    let mut overlays =
        Overlays::new(system_bundles.into_iter().map(|path| (path, bundle.clone())).collect())?;
    overlays.add_file(RESOLVER_CONFIG_PATH.as_ref(), RESOLVER_CONFIG.as_bytes())?;
    java::add_trust_stores(&mut overlays, session_ca, &bundle)?;
    ssh::add_client_files(&mut overlays, session_directory, routing_table, ssh_host_key_seed)?;
    Ok(overlays)
}
