//! Unlock methods backed by an age plugin (Secure Enclave, YubiKey, TPM). All functions block.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use sealpoint_crypto::{Digest, VerifyingKey, sha256};
use sealpoint_vault::{Result, SealedVault, Slot, UnlockMethod, Vault};

pub use crate::prompter::{NonInteractivePrompter, Prompter};
use crate::{error::build_rejection_error, identity::Identity, protocol, slot::open_slot};

const PROGRAM_PREFIX: &str = "age-plugin-";

/// A plugin executable on the operator's `PATH`.
pub struct Plugin {
    name: String,
    path: PathBuf,
    sha256: Digest,
}

/// The vault's plugin slots, newest first.
pub fn list_slots(sealed_vault: &SealedVault) -> Vec<&Slot> {
    let mut slots: Vec<_> =
        sealed_vault.slots().filter(|slot| matches!(slot.method, UnlockMethod::Plugin { .. })).collect();
    slots.reverse();
    slots
}

/// Runs the slot's plugin only if its path and SHA-256 match the enrolled values.
pub fn open_vault(sealed_vault: &SealedVault, slot: &Slot, prompter: &mut dyn Prompter) -> Result<Vault> {
    let UnlockMethod::Plugin { path, sha256, identity, stanzas } = &slot.method else {
        return Err(build_rejection_error(format!("slot {} has no plugin", slot.id)));
    };
    // The stored path is unauthenticated, so it is only compared with the result of the PATH lookup.
    let plugin = Plugin::find(&slot.method.label().unwrap_or_default())?;
    if (&plugin.path, &plugin.sha256) != (path, sha256) {
        return Err(build_rejection_error(format!(
            "{} is not the program that was enrolled, so it was not run. If you upgraded or moved it, run \
             `sp slot add plugin {}` and then `sp slot remove {}`",
            plugin.path.display(),
            plugin.name,
            slot.id
        )));
    }
    open_slot(sealed_vault, slot, &protocol::unwrap_file_key(path, identity, stanzas, prompter)?)
}

impl Plugin {
    /// Looks up `name` on `PATH`, with or without the `age-plugin-` prefix.
    pub fn find(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        let name = name.strip_prefix(PROGRAM_PREFIX).unwrap_or(&name).to_owned();
        if sealpoint_vault::validate_name(&name).is_err() {
            return Err(build_rejection_error(
                "give the plugin's name, such as se, yubikey or tpm, and put it on PATH",
            ));
        }
        let path = which::which(format!("{PROGRAM_PREFIX}{name}"))
            .ok()
            .filter(|path| path.is_absolute() && path.to_str().is_some())
            .ok_or_else(|| {
                build_rejection_error(format!(
                    "{PROGRAM_PREFIX}{name} is not on PATH. Install it, or use another unlock method"
                ))
            })?;
        let executable = fs::read(&path)
            .map_err(|error| build_rejection_error(format!("cannot read {}: {error}", path.display())))?;
        Ok(Self { name, sha256: sha256(&[&executable]), path })
    }

    /// `age-plugin-NAME`
    pub fn program_name(&self) -> String {
        format!("{PROGRAM_PREFIX}{}", self.name)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Generates an identity that requires a touch or a PIN. The plugin may prompt on the terminal.
    pub fn generate_identity(&self) -> Result<String> {
        let generation_error = |reason: &dyn ToString| {
            build_rejection_error(format!(
                "{PROGRAM_PREFIX}{} failed to generate an identity: {}. Nothing was changed",
                self.name,
                reason.to_string()
            ))
        };
        let run_plugin = |arguments: &[&str], stdout: Stdio| {
            let mut command = Command::new(&self.path);
            match command
                .args(arguments)
                .stdin(Stdio::inherit())
                .stderr(Stdio::inherit())
                .stdout(stdout)
                .output()
            {
                Ok(output) if output.status.success() => Ok(String::from_utf8_lossy_owned(output.stdout)),
                Ok(output) => Err(generation_error(&output.status)),
                Err(error) => Err(generation_error(&error)),
            }
        };
        match self.name.as_str() {
            "se" => run_plugin(&["keygen", "--access-control", "any-biometry-or-passcode"], Stdio::piped()),
            "yubikey" => run_plugin(
                &["--generate", "--pin-policy", "once", "--touch-policy", "always"],
                Stdio::piped(),
            ),
            // This plugin prompts on standard output, so the identity is written to a file.
            "tpm" => {
                let temp_directory = tempfile::tempdir().map_err(|error| generation_error(&error))?;
                let identity_path = temp_directory.path().join("identity").display().to_string();
                run_plugin(
                    &["--generate", "--pin", "--tpm-recipient", "--output", &identity_path],
                    std::io::stderr().into(),
                )?;
                fs::read_to_string(identity_path).map_err(|error| generation_error(&error))
            }
            name => Err(build_rejection_error(format!(
                "generate an identity with {PROGRAM_PREFIX}{name} that requires a PIN, and pass it with --identity FILE"
            ))),
        }
    }

    /// Creates a slot after verifying that the identity unwraps a key, and only with user presence.
    pub fn enroll_identity(
        &self,
        identity_text: &str,
        root_key: VerifyingKey,
        prompter: &mut dyn Prompter,
    ) -> Result<Slot> {
        let identity = Identity::parse(identity_text, &self.name)?;
        let file_key = sealpoint_crypto::random_bytes::<16>();
        let recipient = identity.find_recipient(&self.name);
        let recipient_command =
            recipient.map_or(("add-identity", &*identity.line), |recipient| ("add-recipient", recipient));
        let stanzas = protocol::wrap_file_key(&self.path, recipient_command, &file_key, prompter)?;
        let unwrap_key = |prompter: &mut dyn Prompter| {
            protocol::unwrap_file_key(&self.path, &identity.line, &stanzas, prompter)
        };
        if unwrap_key(prompter)? != file_key {
            return Err(build_rejection_error(
                "the unwrapped key differs from the wrapped key. Nothing was changed",
            ));
        }
        // Runs after the interactive unwrap, to detect hardware that caches the PIN.
        if !identity.declares_user_presence(&self.name)
            && unwrap_key(&mut NonInteractivePrompter(None)).is_ok()
        {
            return Err(build_rejection_error(
                "this identity is not known to need a touch or a PIN on every use, so an agent could use it \
                 too. Make one that does",
            ));
        }
        let method = UnlockMethod::Plugin {
            path: self.path.clone(),
            sha256: self.sha256,
            identity: identity.line,
            stanzas,
        };
        let key = method.derive_hardware_key(&file_key);
        Ok(Slot::new(method, key, root_key))
    }
}
