//! Parser for the identity files that age plugins generate.

use sealpoint_vault::Result;

use crate::error::build_rejection_error;

pub struct Identity {
    /// `AGE-PLUGIN-NAME-1...`
    pub(crate) line: String,
    comments: Vec<String>,
}

impl Identity {
    pub fn parse(text: &str, plugin_name: &str) -> Result<Self> {
        let lines = text.split(['\r', '\n']).map(|line| line.trim_start_matches('\u{feff}').trim());
        let prefix = format!("AGE-PLUGIN-{}-1", plugin_name.to_uppercase());
        let mut identities = lines.clone().map(str::to_uppercase).filter(|line| line.starts_with(&prefix));
        let comments = lines.filter_map(|line| line.strip_prefix('#')).map(str::to_lowercase).collect();
        match (identities.next(), identities.next()) {
            (Some(line), None) if line.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self { line, comments })
            }
            (Some(_), Some(_)) => {
                Err(build_rejection_error("the file has several identities. Use a file with exactly one"))
            }
            _ => Err(build_rejection_error(format!(
                "there is no identity of age-plugin-{plugin_name} in the file: no line begins with {prefix}"
            ))),
        }
    }

    /// The first recipient of this plugin's type in the file's comments.
    pub(crate) fn find_recipient(&self, plugin_name: &str) -> Option<&str> {
        let prefix = format!("age1{plugin_name}1");
        self.comments.iter().flat_map(|line| line.split_whitespace()).find(|word| word.starts_with(&prefix))
    }

    /// Whether the comments declare a user presence check on every use. The hardware performs that check
    /// outside the plugin protocol, so it cannot be observed directly.
    pub fn declares_user_presence(&self, plugin_name: &str) -> bool {
        match plugin_name {
            "se" => self.find_comment_field("access control").is_some_and(|control| control != "none"),
            "yubikey" => {
                self.find_comment_field("touch policy").is_some_and(|policy| policy.starts_with("always"))
            }
            _ => false,
        }
    }

    fn find_comment_field(&self, name: &str) -> Option<&str> {
        let mut fields = self.comments.iter().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::Identity;

    #[test]
    fn declares_touch_requires_presence_check_on_every_use() {
        let declares_user_presence = |plugin_name: &str, comment: &str| {
            let text =
                format!("\u{feff}{comment}\r\n\r\n  AGE-PLUGIN-{}-1QQ \r\n", plugin_name.to_uppercase());
            Identity::parse(&text, plugin_name).unwrap().declares_user_presence(plugin_name)
        };
        assert!(declares_user_presence("se", "# access control: any biometry or passcode"));
        assert!(declares_user_presence("yubikey", "# Touch policy: Always (A physical touch is required)"));
        assert!(!declares_user_presence("se", "# access control: none"));
        assert!(!declares_user_presence("se", ""));
        assert!(!declares_user_presence("yubikey", "# Touch policy: Cached (cached for 15 seconds)"));
        assert!(!declares_user_presence("tpm", "# Touch policy: Always"));
    }

    #[test]
    fn parse_requires_exactly_one_identity_of_the_plugin() {
        for text in ["", "AGE-SECRET-KEY-1QQ", "AGE-PLUGIN-TPM-1QQ", "AGE-PLUGIN-SE-1QQ\nAGE-PLUGIN-SE-1PP"] {
            let message = Identity::parse(text, "se").err().unwrap().to_string();
            assert!(!message.contains("QQ"), "{message}");
        }
    }
}
