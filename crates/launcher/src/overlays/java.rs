//! Adds the session's CA to the trust store of each installed Java runtime.
//!
//! The overlay is in JKS format, which every version reads as its `cacerts`.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha1::{Digest, Sha1};

use super::files::{Overlays, resolve_paths};

/// The magic number and version 2.
const JKS_HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const JKS_CHECKSUM_BYTES: usize = 20;
const TRUSTED_CERTIFICATE_TAG: u32 = 2;
const DEFAULT_PASSWORD: &str = "changeit";
/// The format's checksum covers the password, this constant and the data.
const CHECKSUM_SALT: &str = "Mighty Aphrodite";
/// The DER encoding of PKCS #9's `x509Certificate` identifier, which precedes each certificate in a PKCS #12 file.
const CERTIFICATE_BAG_OID: &[u8] = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
const SYSTEM_RUNTIME_DIRECTORY: &str = "/usr/lib/jvm";
const USER_RUNTIME_DIRECTORIES: [&str; 5] = [
    ".sdkman/candidates/java",
    ".gradle/jdks",
    ".jdks",
    ".asdf/installs/java",
    ".local/share/mise/installs/java",
];

/// `bundle` is the session's PEM bundle, which starts with `session_ca`.
pub(super) fn add_trust_stores(overlays: &mut Overlays, session_ca: &str, bundle: &Path) -> io::Result<()> {
    // An earlier session can have planted a symlink under `~/.gradle`.
    let is_trust_store = |path: &PathBuf| {
        path.is_file() && path.file_name().is_some_and(|name| name.to_string_lossy().contains("cacerts"))
    };
    for path in find_trust_stores().into_iter().filter(is_trust_store) {
        let Ok(original) = fs::read(&path) else { continue };
        let store = match split_jks(&original) {
            Some((count, entries)) => encode_jks(count, entries, &parse_pem(session_ca.as_bytes())),
            // An encrypted PKCS #12 file yields no certificate, so the system's roots are included too.
            None => encode_jks(0, &[], &[parse_pem(&fs::read(bundle)?), scan_pkcs12(&original)].concat()),
        };
        overlays.add_file(&path, &store)?;
    }
    Ok(())
}

fn find_trust_stores() -> Vec<PathBuf> {
    let home = env::home_dir().unwrap_or_default();
    let parents = USER_RUNTIME_DIRECTORIES.map(|directory| home.join(directory));
    let parents = parents.into_iter().chain([SYSTEM_RUNTIME_DIRECTORY.into()]);
    let installed =
        parents.filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten().map(|entry| entry.path());
    let path = env::var_os("PATH").unwrap_or_default();
    let executable =
        env::split_paths(&path).map(|directory| directory.join("java")).find(|file| file.is_file());
    let on_path =
        executable.and_then(|file| Some(fs::canonicalize(file).ok()?.parent()?.parent()?.to_owned()));
    let runtimes = installed.chain(on_path).chain(env::var_os("JAVA_HOME").map(PathBuf::from));
    resolve_paths(
        runtimes.flat_map(|runtime| ["lib", "jre/lib"].map(|lib| runtime.join(lib).join("security/cacerts"))),
    )
}

fn parse_pem(pem: &[u8]) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem).flatten().map(|certificate| certificate.to_vec()).collect()
}

/// Returns the entry count and the encoded entries.
fn split_jks(store: &[u8]) -> Option<(u32, &[u8])> {
    let (count, rest) = store.strip_prefix(JKS_HEADER)?.split_first_chunk()?;
    Some((u32::from_be_bytes(*count), rest.split_last_chunk::<JKS_CHECKSUM_BYTES>()?.0))
}

/// Returns the certificates of an unencrypted PKCS #12 file, which is the format of `cacerts` since Java 18.
fn scan_pkcs12(store: &[u8]) -> Vec<Vec<u8>> {
    let read_certificate = |offset: usize| match store.get(offset + CERTIFICATE_BAG_OID.len()..)? {
        // An explicit tag and an octet string, each with a two-byte length.
        [0xa0, 0x82, _, _, 0x04, 0x82, high, low, rest @ ..] => {
            rest.get(..u16::from_be_bytes([*high, *low]).into())
        }
        _ => None,
    };
    memchr::memmem::find_iter(store, CERTIFICATE_BAG_OID)
        .filter_map(read_certificate)
        .map(Vec::from)
        .collect()
}

fn encode_jks(entry_count: u32, entries: &[u8], certificates: &[Vec<u8>]) -> Vec<u8> {
    let encode_string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let total_count = entry_count.saturating_add(certificates.len() as u32);
    let mut store = [JKS_HEADER, &total_count.to_be_bytes(), entries].concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let creation_time = 0u64;
        store.extend(TRUSTED_CERTIFICATE_TAG.to_be_bytes());
        store.extend(encode_string(&format!("sealpoint-{entry_count}-{index}")));
        store.extend(creation_time.to_be_bytes());
        store.extend(encode_string("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    let password: Vec<u8> = DEFAULT_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum =
        Sha1::new().chain_update(password).chain_update(CHECKSUM_SALT).chain_update(&store).finalize();
    store.extend(checksum);
    store
}
