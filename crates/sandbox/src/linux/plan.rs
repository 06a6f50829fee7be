//! What the launcher tells the helper, as command-line arguments, and what the helper reports back.

use std::{ffi::OsString, os::fd::RawFd, path::PathBuf};

use crate::{Access, Confinement, Policy};

/// The first argument of the helper process.
pub(super) const HELPER_COMMAND: &str = "sandbox-helper";

/// The first byte of each message from the helper. The socket closes when the command is executed.
pub(super) mod message {
    /// The launcher writes the ID maps, and then sends this byte back.
    pub(crate) const UNSHARED: u8 = b'U';
    /// Carries one descriptor.
    pub(crate) const DESCRIPTOR: u8 = b'D';
    /// Followed by text.
    pub(crate) const UNAVAILABLE: u8 = b'N';
    /// Followed by text.
    pub(crate) const SETUP_FAILED: u8 = b'S';
    /// Followed by `errno` in decimal.
    pub(crate) const EXEC_FAILED: u8 = b'X';
}

const ACCESSES: [Access; 4] = [Access::Writable, Access::ReadOnly, Access::Private, Access::Hidden];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub(super) socket: RawFd,
    pub(super) uses_namespaces: bool,
    /// A directory comes before its contents.
    pub(super) rules: Vec<(PathBuf, Access)>,
    /// Pairs of a path and its source.
    pub(super) overlays: Vec<(PathBuf, PathBuf)>,
    /// Pairs of a symbolic link and its target.
    pub(super) aliases: Vec<(PathBuf, PathBuf)>,
    pub(super) agent_socket_directory: PathBuf,
    pub(super) proxy_port: Option<u16>,
}

impl Plan {
    pub(super) fn new(socket: RawFd, confinement: Confinement, policy: &Policy) -> Self {
        Self {
            socket,
            uses_namespaces: confinement == Confinement::Namespaces,
            rules: policy.rules.by_path.iter().map(|(path, rule)| (path.clone(), rule.access)).collect(),
            overlays: policy.overlays.clone(),
            aliases: policy.rules.aliases.clone().into_iter().collect(),
            agent_socket_directory: policy.agent_socket_directory.clone(),
            proxy_port: policy.proxy_port,
        }
    }

    pub(super) fn encode(self) -> Vec<OsString> {
        let mut arguments = vec![
            self.socket.to_string().into(),
            self.uses_namespaces.to_string().into(),
            self.proxy_port.unwrap_or(0).to_string().into(),
            self.agent_socket_directory.into(),
        ];
        for (path, access) in self.rules {
            arguments.extend([access.to_string().into(), path.into()]);
        }
        for (tag, pairs) in [("overlay", self.overlays), ("alias", self.aliases)] {
            arguments.extend(
                pairs.into_iter().flat_map(|(path, source)| [tag.into(), path.into(), source.into()]),
            );
        }
        arguments
    }

    /// Consumes `arguments` up to and including `--`.
    pub(super) fn decode(arguments: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let mut plan = Self {
            socket: arguments.next()?.to_str()?.parse().ok()?,
            uses_namespaces: arguments.next()?.to_str()?.parse().ok()?,
            proxy_port: Some(arguments.next()?.to_str()?.parse().ok()?).filter(|port| *port != 0),
            agent_socket_directory: arguments.next()?.into(),
            ..Self::default()
        };
        loop {
            match arguments.next()?.to_str()? {
                "--" => return Some(plan),
                "overlay" => plan.overlays.push((arguments.next()?.into(), arguments.next()?.into())),
                "alias" => plan.aliases.push((arguments.next()?.into(), arguments.next()?.into())),
                tag => {
                    let access = ACCESSES.into_iter().find(|access| access.to_string() == tag)?;
                    plan.rules.push((arguments.next()?.into(), access));
                }
            }
        }
    }
}
