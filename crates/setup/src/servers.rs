//! Reads the MCP servers of an agent's config.

use std::path::Path;

use sealpoint_credentials::contains_placeholder;
use serde_json::Value;

use crate::config::{get_at_path, to_strings};

pub(crate) struct Server<'a> {
    /// The key path in the config, ending with the server's name.
    pub(crate) path: Vec<&'a str>,
    pub(crate) entry: &'a Value,
}

/// Searches the config locations of all supported agents.
pub(crate) fn list_servers(config: &Value) -> Vec<Server<'_>> {
    let mut tables = vec![vec!["mcpServers"], vec!["servers"], vec!["mcp_servers"], vec!["mcp", "servers"]];
    tables.extend(
        object_fields(&config["projects"]).map(|(project, _)| vec!["projects", project, "mcpServers"]),
    );
    let servers = tables.iter().flat_map(|table| {
        object_fields(get_at_path(config, table))
            .map(|(name, entry)| Server { path: [&table[..], &[name]].concat(), entry })
    });
    servers.collect()
}

pub(crate) fn string_fields(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    object_fields(object).filter_map(|(name, value)| Some((name, value.as_str()?)))
}

impl<'a> Server<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.path.last().copied().unwrap_or_default()
    }

    /// `None` for a remote server.
    pub(crate) fn command(&self) -> Option<&'a str> {
        self.entry["command"].as_str()
    }

    pub(crate) fn args(&self) -> Vec<String> {
        to_strings(&self.entry["args"])
    }

    pub(crate) fn field_path(&self, name: &'a str) -> Vec<&'a str> {
        [&self.path[..], &[name]].concat()
    }

    pub(crate) fn contains_placeholder(&self) -> bool {
        contains_placeholder(&self.entry.to_string())
    }

    /// A container has its own network and trust store, so `sp run` has no effect inside it.
    pub(crate) fn is_in_container(&self) -> bool {
        self.command()
            .is_some_and(|command| ["docker", "podman"].iter().any(|name| is_program(command, name)))
    }

    /// If the server runs under `sp run`, returns the index of its original command in `args`.
    pub(crate) fn wrapped_command_index(&self) -> Option<usize> {
        let args = self.args();
        let is_wrapped = is_program(self.command()?, "sp") && args.first()? == "run";
        args.iter()
            .position(|arg| arg == "--")
            .map(|end| end + 1)
            .filter(|&index| is_wrapped && index < args.len())
    }
}

fn is_program(command: &str, name: &str) -> bool {
    Path::new(command).file_name().is_some_and(|file| file == name)
}

fn object_fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}
