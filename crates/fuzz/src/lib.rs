//! Fuzz targets. Each passes arbitrary bytes to a group of parsers, which must not panic, hang or fail an
//! assertion.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, path::Path, sync::LazyLock};

use sealpoint_audit::Checkpoint;
use sealpoint_client::text;
use sealpoint_credentials::{Auth, DEFAULT_AUTH, parse_binding};
use sealpoint_crypto::Secret;
use sealpoint_drill::Ticket;
use sealpoint_http::proxy::{ConnectionPreface, parse_origin};
use sealpoint_redact::{Redactor, StreamRedactor};
use sealpoint_setup::import::{ImportOptions, Source};
use sealpoint_ssh::{Address, HostKeyPins, StoredKey};
use sealpoint_vault::{Contents, SealedVault, Settings, Vault};
use tempfile::TempDir;

pub type FuzzTarget = fn(&[u8]);

/// `seeds/NAME` contains each target's seed corpus, including regression inputs.
pub const TARGETS: [(&str, FuzzTarget); 8] = [
    ("capture", sealpoint_launcher::fuzzing::fuzz_capture),
    ("storage", fuzz_storage),
    ("http", fuzz_http),
    ("response", fuzz_response),
    ("import", fuzz_import),
    ("ssh", fuzz_ssh),
    ("ipc", fuzz_ipc),
    ("text", fuzz_text),
];

static TEMP_DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary directory"));
static EMPTY_VAULT: LazyLock<Contents> = LazyLock::new(|| {
    let passphrase = Secret::new("plum orchard lantern seventy");
    Vault::create(&TEMP_DIRECTORY.path().join("vault"), &passphrase).expect("a new vault").0.contents
});

/// Vault files and audit log segments.
fn fuzz_storage(input: &[u8]) {
    let _ = SealedVault::parse(input);
    with_temp_file("00000001.log", input, |_| {
        // Only the unmodified, signed seed segment may verify as closed.
        if sealpoint_audit::verify_log(TEMP_DIRECTORY.path(), &[]).is_ok_and(|report| report.closed) {
            assert_eq!(input, include_bytes!("../seeds/storage/segment"));
        }
    });
}

/// HTTP request heads and bodies, and gRPC responses.
fn fuzz_http(input: &[u8]) {
    let _ = ConnectionPreface::parse(input, 8080);
    sealpoint_http::fuzzing::fuzz_request(input);
    sealpoint_http::fuzzing::fuzz_issued_credentials(input);
    sealpoint_http::fuzzing::fuzz_grpc_framing(input);
}

/// Compressed bodies, ranges, escapes and private keys. The text before the first NUL byte is a secret.
fn fuzz_response(input: &[u8]) {
    sealpoint_http::fuzzing::fuzz_inspection(input);
    sealpoint_http::fuzzing::fuzz_ranges(input);
    let secret = String::from_utf8_lossy(input.split(|byte| *byte == 0).next().unwrap_or(input));
    let (mut redactor, mut stream) = (Redactor::default(), StreamRedactor::default());
    redactor.add_secrets([&*secret]);
    let mut output: Vec<u8> =
        input.chunks(7).flat_map(|chunk| stream.push(&redactor, chunk.to_vec().into())).collect();
    output.extend(stream.flush(&redactor, Vec::new().into()));
    assert!(output.len() == input.len() && (output == input || stream.redaction_count() > 0));
}

/// `.env` files, AWS credentials, SSH configs and MCP configs.
fn fuzz_import(input: &[u8]) {
    with_temp_file("input", input, |path| {
        let no_passphrase = |_: &Path| anyhow::bail!("passphrase prompts are unavailable while fuzzing");
        let Ok(source) = Source::read(path) else { return };
        if let Ok(plan) = source.create_plan(&EMPTY_VAULT, &ImportOptions::default(), &no_passphrase) {
            let _ = source.replace_values(&plan);
        }
    });
}

/// Private keys, `known_hosts`, host key pins and `ssh` arguments.
fn fuzz_ssh(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = StoredKey::import("key", &text, None);
    let _ = HostKeyPins::parse_fingerprint(&text);
    HostKeyPins::from_known_hosts_text(&text, &Address::new("me", "web.test", 2222));
    if let Some(arguments) = sealpoint_launcher::ssh::arguments::Arguments::parse(&split_arguments(input)) {
        arguments.parse_destination();
    }
}

/// IPC messages from an agent to the gateway.
fn fuzz_ipc(input: &[u8]) {
    sealpoint_ipc::fuzzing::read_messages(input);
}

/// Text values from operators and agents, and interpreter arguments.
fn fuzz_text(input: &[u8]) {
    let input_text = String::from_utf8_lossy(input);
    assert!(text::escape_control_chars(&input_text).chars().all(text::is_visible));
    if let Ok(auth) = input_text.parse::<Auth>() {
        assert_eq!(
            auth.to_string().parse::<Auth>().ok().map(|reparsed| reparsed.to_string()),
            Some(auth.to_string()),
            "the vault stores it as text"
        );
    }
    if let Ok(binding) = parse_binding(&input_text, DEFAULT_AUTH, false) {
        assert!(binding.covers_path(&binding.path));
    }
    if let Ok(address) = input_text.parse::<Address>() {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    if let Some(origin) = parse_origin(&input_text, true) {
        origin.is_loopback();
    }
    if let Ok(ticket) = input_text.parse::<Ticket>() {
        assert_eq!(ticket.to_string().parse(), Ok(ticket));
    }
    for name in Settings::NAMES {
        let _ = Settings::default().set(name, &input_text);
    }
    let _ = Checkpoint::parse_all(&input_text);
    let _ = sealpoint_authenticators::Identity::parse(&input_text, "se")
        .map(|identity| identity.declares_user_presence("se"));
    sealpoint_platform::find_script_argument(&split_arguments(input));
}

fn split_arguments(input: &[u8]) -> Vec<OsString> {
    input.split(|byte| *byte == b' ').map(|argument| OsString::from_vec(argument.into())).collect()
}

fn with_temp_file(name: &str, input: &[u8], parse: impl FnOnce(&Path)) {
    let path = TEMP_DIRECTORY.path().join(name);
    fs::write(&path, input).expect("the temporary directory is writable");
    parse(&path);
}

#[test]
fn every_seed_passes() {
    for (name, target) in TARGETS {
        let seeds = fs::read_dir(Path::new("seeds").join(name)).expect("each target has seeds");
        seeds.flatten().for_each(|seed| target(&fs::read(seed.path()).expect("a seed is a file")));
    }
}

#[test]
fn ipc_seeds_parse_completely() {
    let seeds: [&[u8]; _] = [include_bytes!("../seeds/ipc/mcp"), include_bytes!("../seeds/ipc/run")];
    assert_eq!(seeds.map(sealpoint_ipc::fuzzing::read_messages), [5, 4]);
}
