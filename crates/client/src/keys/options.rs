//! Applies the options that an operator gave to a key's metadata.

use sealpoint_credentials::{Auth, DEFAULT_AUTH, parse_binding};
use sealpoint_ipc::{Error, Result};
use sealpoint_vault::{Binding, KeyInfo, OptionValue, PerCall};

/// A field that is `None` keeps its value.
#[derive(Clone, Default)]
pub struct KeyOptions {
    /// Each as `HOST[:PORT][/PATH][#SCHEME]`.
    pub hosts: Option<Vec<String>>,
    /// The scheme of every host that names none.
    pub auth: Option<String>,
    pub env: Option<Vec<String>>,
    /// PEM certificates, or `Some(None)` for the system's trust roots.
    pub ca: Option<Option<String>>,
    /// Applies to every host that is not given as an `https://` URL.
    pub plain_http: Option<bool>,
    pub public: Option<bool>,
    pub per_call: Option<PerCall>,
    pub read_only: Option<bool>,
    /// Values for the option fields that the scheme declares, by name.
    pub scheme_options: Vec<(&'static str, OptionValue)>,
}

impl KeyOptions {
    pub(super) fn apply(self, mut key: KeyInfo) -> Result<KeyInfo> {
        self.apply_to_bindings(&mut key)?;
        if let Some(ca) = self.ca {
            key.ca =
                ca.as_deref().map(sealpoint_http::normalize_ca_pem).transpose().map_err(|reason| {
                    Error::failed(format!("the trusted certificates are not PEM: {reason}"))
                })?;
        }
        key.env = self.env.unwrap_or(key.env);
        key.per_call = self.per_call.unwrap_or(key.per_call);
        key.read_only = self.read_only.unwrap_or(key.read_only);
        self.scheme_options.into_iter().for_each(|(name, value)| key.set_option(name, value));
        Ok(key)
    }

    fn apply_to_bindings(&self, key: &mut KeyInfo) -> Result<()> {
        let current_auth = Some(key.auth()).filter(|auth| !auth.is_empty()).unwrap_or(DEFAULT_AUTH);
        let auth: Auth = self.auth.as_deref().unwrap_or(current_auth).parse()?;
        let (descriptor, auth) = (auth.scheme.descriptor(), auth.to_string());
        if !descriptor.uses_bindings {
            if self.hosts.is_some() || !key.bindings.is_empty() {
                return Err(Error::failed(format!("a key of the scheme {auth} takes no --host or --preset")));
            }
            key.unbound_auth = Some(auth);
            return Ok(());
        }
        if let Some(hosts) = &self.hosts {
            let bindings = hosts.iter().map(|host| self.build_binding(host, &auth, &key.bindings));
            key.bindings = bindings.collect::<Result<_>>()?;
        } else {
            for binding in &mut key.bindings {
                binding.origin.tls = self.plain_http.map_or(binding.origin.tls, |plain_http| !plain_http);
                if self.auth.is_some() {
                    binding.auth.clone_from(&auth);
                }
            }
        }
        if key.bindings.is_empty() {
            return Err(Error::failed("the key requires a host. Give at least one, or use a preset"));
        }
        key.bindings.iter_mut().for_each(|binding| binding.public = self.public.unwrap_or(binding.public));
        Ok(())
    }

    /// A host that is among `previous` keeps the settings that are not given.
    fn build_binding(&self, host: &str, default_auth: &str, previous: &[Binding]) -> Result<Binding> {
        let was_plain_http = previous.first().is_some_and(|binding| !binding.origin.tls);
        let plain_http = self.plain_http.unwrap_or(was_plain_http) && !host.trim().starts_with("https://");
        let mut binding = parse_binding(host, default_auth, plain_http)?;
        let same_origin = previous.iter().filter(|existing| existing.origin == binding.origin);
        if let Some(existing) = same_origin.min_by_key(|existing| existing.path != binding.path) {
            binding.public = existing.public;
            if self.auth.is_none() && !host.contains('#') {
                binding.auth.clone_from(&existing.auth);
            }
        }
        Ok(binding)
    }
}

#[cfg(test)]
mod tests {
    use sealpoint_credentials::presets;

    use super::*;

    #[test]
    fn hosts_on_one_origin_keep_their_own_schemes() {
        let key = presets::find_by_name("gitlab").unwrap().to_key_info("gitlab", &[]);
        let hosts = key.bindings.iter().map(ToString::to_string).collect();
        assert_ne!(key.bindings[0].auth, key.bindings[1].auth);
        assert_eq!(
            KeyOptions { hosts: Some(hosts), ..KeyOptions::default() }.apply(key.clone()).unwrap(),
            key
        );
    }
}
