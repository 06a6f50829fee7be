//! Operator authentication through an age plugin, with its prompts shown at the terminal.

use anyhow::{Result, anyhow};
use sealpoint_authenticators::plugin::{self, Prompter};
use sealpoint_client::{OperatorClient, StateDirectory, text::escape_control_chars};
use sealpoint_crypto::Secret;
use sealpoint_vault::{SealedVault, SlotId, Vault};

use crate::{output, prompt};

/// Shows a plugin's messages and prompts, prefixed with its name.
pub(crate) struct PluginPrompter {
    pub(crate) plugin_name: String,
}

/// Tries each plugin unlock method except `skipped_slot`. Returns `None` if there is none.
pub(crate) fn authenticate(
    state_directory: &StateDirectory,
    sealed_vault: &SealedVault,
    skipped_slot: Option<SlotId>,
) -> Option<Result<OperatorClient>> {
    let mut last_error = None;
    for slot in plugin::list_slots(sealed_vault).into_iter().filter(|slot| Some(slot.id) != skipped_slot) {
        if let Some(error) = last_error.take() {
            output::print_warning(&output::format_sentence(error));
        }
        let plugin_name = escape_control_chars(&slot.method.label().unwrap_or_default());
        output::print_warning(&format!("Asking {plugin_name}; touch it if it waits."));
        match plugin::open_vault(sealed_vault, slot, &mut PluginPrompter { plugin_name }) {
            Ok(vault) => {
                // Anyone can encrypt a substitute vault to the plugin, but its root key fingerprint would differ.
                output::print_warning(&format!("Opened {}.", format_fingerprint(&vault)));
                return Some(Ok(OperatorClient::new(state_directory, vault)));
            }
            Err(error) => last_error = Some(anyhow!(escape_control_chars(&error.to_string()))),
        }
    }
    last_error.map(Err)
}

pub(crate) fn format_fingerprint(vault: &Vault) -> String {
    let root_key = vault.root().0.to_string();
    format!("vault {}", [0, 4, 8, 12].map(|start| &root_key[start..start + 4]).join("-"))
}

impl Prompter for PluginPrompter {
    fn show_message(&mut self, message: &str) {
        output::print_warning(&format!("{} says: {}", self.plugin_name, escape_control_chars(message)));
    }

    fn prompt_secret(&mut self, question: &str) -> Option<Secret> {
        let question = escape_control_chars(question.trim_end_matches([':', ' ']));
        prompt::read_hidden(&format!("{} asks: {question}", self.plugin_name))
            .ok()
            .filter(|input| !input.expose().is_empty())
    }

    fn confirm(&mut self, question: &str, yes_label: &str) -> bool {
        let question = format!(
            "{} asks: {} ({})",
            self.plugin_name,
            escape_control_chars(question),
            escape_control_chars(yes_label)
        );
        prompt::ask_yes_no(&question, false).unwrap_or(false)
    }
}
