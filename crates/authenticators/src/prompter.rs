//! User interaction on behalf of an age plugin.

use sealpoint_crypto::Secret;

/// Handles a plugin's prompts. The text comes from the plugin and must be displayed as such.
pub trait Prompter {
    fn show_message(&mut self, message: &str);
    /// `None` declines the request.
    fn prompt_secret(&mut self, prompt: &str) -> Option<Secret>;
    fn confirm(&mut self, question: &str, confirm_label: &str) -> bool;
}

/// Supplies its PIN, if any, to the first secret prompt, and declines all other prompts.
pub struct NonInteractivePrompter(pub Option<Secret>);

impl Prompter for NonInteractivePrompter {
    fn show_message(&mut self, _: &str) {}

    fn prompt_secret(&mut self, _: &str) -> Option<Secret> {
        // At most once, because each wrong PIN decrements the hardware's retry counter.
        self.0.take()
    }

    fn confirm(&mut self, _: &str, _: &str) -> bool {
        false
    }
}
