//! State shared by all commands: global options, the state directory and operator authentication.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Context as _, Result, bail};
use sealpoint_client::{Error, OperatorClient, PreparedChange, StateDirectory};
use sealpoint_crypto::Secret;
use sealpoint_launcher::sandbox::CONFINEMENT_VARIABLE;
use sealpoint_types::RefusalCode;
use sealpoint_vault::{SealedVault, SlotId};
use serde::Serialize;

use crate::{output, plugin_auth, prompt};

const MAX_ATTEMPTS: usize = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Options {
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
    /// Answer yes to a confirmation
    #[arg(long, short, global = true)]
    yes: bool,
    /// Read the passphrase or recovery key from a file, which must be inaccessible to the agent
    #[arg(long, global = true, value_name = "PATH")]
    passphrase_file: Option<PathBuf>,
}

pub(crate) struct Context {
    pub(crate) json: bool,
    pub(crate) yes: bool,
    pub(crate) passphrase_file: Option<PathBuf>,
}

impl Context {
    pub(crate) fn new(Options { json, yes, passphrase_file }: Options) -> Self {
        Self { json, yes, passphrase_file }
    }

    pub(crate) fn find_state_directory(&self) -> Result<StateDirectory> {
        Ok(StateDirectory::from_environment()?)
    }

    /// Decrypts the vault with a hardware plugin or, failing that, the passphrase.
    pub(crate) fn authenticate(&self) -> Result<OperatorClient> {
        self.authenticate_without_plugin(None)
    }

    /// Like [`Self::authenticate`], but does not run the plugin of `skipped_slot`.
    pub(crate) fn authenticate_without_plugin(&self, skipped_slot: Option<SlotId>) -> Result<OperatorClient> {
        harden_process()?;
        let state_directory = self.find_state_directory()?;
        if std::env::var_os(CONFINEMENT_VARIABLE).is_some()
            && std::fs::File::open(state_directory.vault_path()).is_err()
        {
            let message =
                "operator commands are unavailable inside the sandbox. Run this in another terminal";
            return Err(Error::refused(RefusalCode::NotOperator, message).into());
        }
        // Report a missing or corrupt vault before prompting.
        let sealed_vault = SealedVault::read(&state_directory.vault_path())?;
        let open = |passphrase: &Secret| {
            sealed_vault
                .open(passphrase)
                .map(|vault| OperatorClient::new(&state_directory, vault))
                .map_err(Error::from)
        };
        if let Some(passphrase) = self.read_passphrase_file()? {
            return Ok(open(&passphrase)?);
        }
        if !prompt::has_terminal() {
            let message = "this command requires the operator's passphrase. Run it at a terminal, or give --passphrase-file PATH";
            return Err(Error::refused(RefusalCode::NotOperator, message).into());
        }
        // Runs after the terminal check, so that an agent's command cannot trigger a hardware prompt.
        match plugin_auth::authenticate(&state_directory, &sealed_vault, skipped_slot) {
            Some(Ok(operator)) => return Ok(operator),
            Some(Err(error)) => output::print_warning(&output::format_sentence(error)),
            None => {}
        }
        sealed_vault.check_accepts_secret()?;
        let label = sealed_vault.secret_label();
        for _ in 1..MAX_ATTEMPTS {
            match open(&prompt::read_hidden(label)?) {
                Err(error) if error.code == Some(RefusalCode::NotOperator) => {
                    output::print_warning("Wrong passphrase or recovery key.")
                }
                result => return Ok(result?),
            }
        }
        Ok(open(&prompt::read_hidden(label)?)?)
    }

    pub(crate) fn read_passphrase_file(&self) -> Result<Option<Secret>> {
        self.passphrase_file.as_deref().map(prompt::read_secret_file).transpose()
    }

    /// Whether prompts are possible and standard output is a terminal, without `--json`.
    pub(crate) fn is_interactive(&self) -> bool {
        prompt::has_terminal() && std::io::stdout().is_terminal() && !self.json
    }

    /// Fails unless the operator confirms or passed `--yes`.
    pub(crate) fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            Ok(())
        } else if !prompt::has_terminal() {
            bail!("{question} There is no terminal to ask at: add --yes to confirm")
        } else if prompt::ask_yes_no(question, false)? {
            Ok(())
        } else {
            bail!("nothing was changed")
        }
    }

    /// Asks for confirmation if there is a `question` or `prepared` has a loss. Returns the message to print.
    pub(crate) async fn apply_change(
        &self,
        operator: &OperatorClient,
        prepared: PreparedChange,
        question: Option<&str>,
    ) -> Result<String> {
        let loss = operator.find_loss(&prepared)?;
        loss.iter().for_each(|loss| output::print_warning(loss));
        if loss.is_some() || question.is_some() {
            self.confirm(question.unwrap_or("Continue?"))?;
        }
        Ok(operator.apply_confirmed(prepared, loss.as_deref()).await?)
    }

    /// Prints `object` under `--json`, otherwise `message`.
    pub(crate) fn print_result(&self, message: impl AsRef<str>, object: impl Serialize) {
        if self.json { output::print_json(&object) } else { output::print_line(message.as_ref()) }
    }
}

/// Protects this process's memory. Call before loading a secret.
pub(crate) fn harden_process() -> Result<()> {
    sealpoint_platform::harden_process().context("cannot protect this process's memory")
}
