use sealpoint_vault::{CredentialSecret, KeyInfo, Result};

use crate::{Descriptor, Injector, PlaceholderFormat, SecretField};

pub trait Scheme: Sync {
    fn descriptor(&self) -> &'static Descriptor;

    /// Parses the text after the first colon, if there is a colon. A scheme of another protocol than HTTP returns `None`.
    fn parse_parameter(&self, parameter: Option<&str>) -> Result<Option<Box<dyn Injector>>>;

    /// Checks the rules that the descriptor cannot express.
    fn validate_key(&self, _key: &KeyInfo) -> Result<()> {
        Ok(())
    }

    /// By default, a placeholder has the prefix and length of the token.
    fn get_placeholder_format<'a>(&self, secret: &'a CredentialSecret) -> PlaceholderFormat<'a> {
        secret.get(SecretField::TOKEN.name).map(PlaceholderFormat::from_token).unwrap_or_default()
    }

    /// The environment variables that this scheme's clients read as a set, if any.
    fn variable_group(&self) -> Option<&'static VariableGroup> {
        None
    }
}

pub struct VariableGroup {
    /// Assigned to a new key that names no variable.
    pub default_variable: &'static str,
    /// The group applies to a key that has a variable with this prefix.
    pub prefix: &'static str,
    /// All are set to the placeholder.
    pub placeholder_variables: &'static [&'static str],
    pub removed_variables: &'static [&'static str],
    /// A variable that selects an account. The group would override it, so the group is not added while it is set.
    pub profile_variable: &'static str,
}
