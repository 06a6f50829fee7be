//! The list of schemes, and the parser of their text form.

use std::{collections::HashSet, fmt, str::FromStr};

use sealpoint_vault::{Binding, CredentialSecret, Error, Result, require};

use crate::{Descriptor, Injector, OptionField, Scheme, SecretField, schemes};

pub static SCHEMES: &[&dyn Scheme] = &[
    &schemes::bearer::Bearer,
    &schemes::basic::Basic,
    &schemes::header::Header,
    &schemes::query::Query,
    &schemes::aws_sigv4::AwsSigv4,
    &schemes::oauth2::OAuth2,
    &schemes::ssh::Ssh,
];

/// The scheme of a key that names none.
pub const DEFAULT_AUTH: &str = "bearer";

/// A parsed `NAME[:PARAMETER]`. It displays as the canonical text form.
pub struct Auth {
    pub scheme: &'static dyn Scheme,
    pub injector: Option<Box<dyn Injector>>,
}

impl FromStr for Auth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        require!(!text.contains(char::is_control), "the scheme {text:?} has a control character");
        let (scheme, parameter) = (find_scheme(text)?, text.split_once(':').map(|(_, parameter)| parameter));
        let descriptor = scheme.descriptor();
        require!(
            descriptor.parameter.is_some() || parameter.is_none_or(str::is_empty),
            "{text:?} is not a scheme: {} takes no parameter",
            descriptor.name
        );
        Ok(Self { scheme, injector: scheme.parse_parameter(parameter)? })
    }
}

impl fmt::Display for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.injector {
            Some(injector) => injector.fmt(f),
            None => f.write_str(self.scheme.descriptor().name),
        }
    }
}

/// Finds the scheme that `auth` names, ignoring its parameter.
pub fn find_scheme(auth: &str) -> Result<&'static dyn Scheme> {
    let name = auth.split_once(':').map_or(auth, |(name, _)| name);
    let scheme = SCHEMES.iter().copied().find(|scheme| scheme.descriptor().name.eq_ignore_ascii_case(name));
    scheme.ok_or_else(|| Error::Invalid(format!("{auth:?} is not a scheme. Use {}", describe_syntax())))
}

/// Finds the first scheme that declares every field of `secret`.
pub fn find_scheme_for_secret(secret: &CredentialSecret) -> Option<&'static dyn Scheme> {
    SCHEMES.iter().copied().find(|scheme| scheme.descriptor().declares_fields(secret))
}

/// The secret fields of all schemes, once for each name.
pub fn list_secret_fields() -> impl Iterator<Item = &'static SecretField> {
    let mut seen = HashSet::new();
    SCHEMES
        .iter()
        .flat_map(|scheme| scheme.descriptor().secret_fields)
        .filter(move |field| seen.insert(field.name))
}

/// The option fields of all schemes, once for each name, with the first scheme that declares it.
pub fn list_option_fields() -> impl Iterator<Item = (&'static Descriptor, &'static OptionField)> {
    let mut seen = HashSet::new();
    let descriptors = SCHEMES.iter().map(|scheme| scheme.descriptor());
    descriptors
        .flat_map(|descriptor| descriptor.option_fields.iter().map(move |field| (descriptor, field)))
        .filter(move |(_, field)| seen.insert(field.name))
}

/// Every scheme's syntax, for help and error messages.
pub fn describe_syntax() -> String {
    SCHEMES.iter().map(|scheme| scheme.descriptor().syntax).collect::<Vec<_>>().join(", ")
}

/// Parses `HOST[:PORT][/PATH][#SCHEME]`. A URL is accepted too.
pub fn parse_binding(text: &str, default_auth: &str, plain_http: bool) -> Result<Binding> {
    let (address, auth) = text.trim().split_once('#').unwrap_or((text, default_auth));
    Binding::new(address, &auth.parse::<Auth>()?.to_string(), plain_http)
}
