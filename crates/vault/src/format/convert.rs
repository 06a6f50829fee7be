//! Conversions between the domain types and the latest format.
//!
//! Both directions build their target field by field, so a new field that is not stored is a compile error.

use sealpoint_types::{Origin, Protocol};

use super::v2;
use crate::{
    Binding, Contents, CredentialSecret, Key, KeyInfo, OnScreenLock, OptionValue, PerCall, Settings, SshHost,
};

/// Implements `From` both ways between `$name` and `v2::$name`. `copied` fields have the same type on both
/// sides, `converted` ones convert with `Into`, and `lists` convert item by item.
macro_rules! convert_struct {
    ($name:ident, copied: [$($copied:ident),*], converted: [$($converted:ident),*], lists: [$($list:ident),*]) => {
        convert_struct!(@from $name => v2::$name, [$($copied),*], [$($converted),*], [$($list),*]);
        convert_struct!(@from v2::$name => $name, [$($copied),*], [$($converted),*], [$($list),*]);
    };
    (@from $source:path => $target:path, [$($copied:ident),*], [$($converted:ident),*], [$($list:ident),*]) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                Self {
                    $($copied: source.$copied,)*
                    $($converted: source.$converted.into(),)*
                    $($list: convert_items(source.$list),)*
                }
            }
        }
    };
}

/// Implements `From` both ways between `$name` and `v2::$name`.
macro_rules! convert_enum {
    ($name:ident, [$($variant:ident $(($value:ident))?),*]) => {
        impl From<$name> for v2::$name {
            fn from(source: $name) -> Self {
                match source { $($name::$variant $(($value))? => Self::$variant $(($value))?),* }
            }
        }

        impl From<v2::$name> for $name {
            fn from(source: v2::$name) -> Self {
                match source { $(v2::$name::$variant $(($value))? => Self::$variant $(($value))?),* }
            }
        }
    };
}

convert_struct!(
    Contents,
    copied: [generation, root, log_key, earlier_log_keys, anchor, quarantine, pin, approved_programs],
    converted: [settings],
    lists: [keys, hosts]
);
convert_struct!(
    Settings,
    copied: [auto_lock, approval_wait, upstream_proxy, no_proxy],
    converted: [on_screen_lock],
    lists: []
);
convert_struct!(SshHost, copied: [alias, user, host, port, key, host_keys, host_cas, jump], converted: [], lists: []);
convert_enum!(OnScreenLock, [Lock, Continue]);
convert_enum!(Protocol, [Http, Ssh]);
convert_enum!(PerCall, [Never, Writes, Always]);
convert_enum!(OptionValue, [Text(text), List(items), Flag(is_set)]);

impl From<Binding> for v2::Binding {
    fn from(Binding { origin: Origin { host, port, tls }, path, auth, public }: Binding) -> Self {
        Self { host, port, tls, path, auth, public }
    }
}

impl From<v2::Binding> for Binding {
    fn from(v2::Binding { host, port, tls, path, auth, public }: v2::Binding) -> Self {
        Self { origin: Origin { host, port, tls }, path, auth, public }
    }
}

impl From<Key> for v2::Key {
    fn from(Key { info, secret }: Key) -> Self {
        let fields = secret.fields().map(|(name, value)| (name.to_owned(), value.clone()));
        let (identifiers, secrets) = fields.partition(|(name, _)| secret.is_identifier(name));
        Self {
            name: info.name,
            protocol: info.protocol.into(),
            bindings: convert_items(info.bindings),
            unbound_auth: info.unbound_auth,
            per_call: info.per_call.into(),
            read_only: info.read_only,
            ca: info.ca,
            env: info.env,
            placeholder: info.placeholder,
            options: info.options.into_iter().map(|(name, value)| (name, value.into())).collect(),
            ssh_public: info.ssh_public,
            added: info.added,
            rotation_count: info.rotation_count,
            secrets,
            identifiers,
        }
    }
}

impl From<v2::Key> for Key {
    fn from(stored: v2::Key) -> Self {
        let mut secret = CredentialSecret::default();
        for (name, value) in stored.identifiers {
            secret = secret.with_identifier(&name, value);
        }
        for (name, value) in stored.secrets {
            secret = secret.with_secret(&name, value);
        }
        let info = KeyInfo {
            name: stored.name,
            protocol: stored.protocol.into(),
            bindings: convert_items(stored.bindings),
            unbound_auth: stored.unbound_auth,
            per_call: stored.per_call.into(),
            read_only: stored.read_only,
            ca: stored.ca,
            env: stored.env,
            placeholder: stored.placeholder,
            options: stored.options.into_iter().map(|(name, value)| (name, value.into())).collect(),
            ssh_public: stored.ssh_public,
            added: stored.added,
            rotation_count: stored.rotation_count,
        };
        Self { info, secret }
    }
}

fn convert_items<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}
