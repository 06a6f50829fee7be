use crate::{Result, require};

const MAX_NAME_LENGTH: usize = 64;

/// Key names and host aliases appear unescaped in commands, URLs and approval requests.
pub fn validate_name(name: &str) -> Result<()> {
    require!(
        name.len() <= MAX_NAME_LENGTH
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "{name:?} cannot be a name. Use up to {MAX_NAME_LENGTH} letters, digits, '-', '_' and '.', starting with a \
         letter or digit"
    );
    Ok(())
}
