//! Prepares the sandbox of one session.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sealpoint_client::StateDirectory;
use sealpoint_credentials::PLACEHOLDER_MARK;
use sealpoint_policy::RoutingTable;
use sealpoint_sandbox::{Policy, PolicyOptions};
use sealpoint_types::Confinement;

/// Names the mechanism to programs inside. It is informational: nothing is enforced through it.
pub const CONFINEMENT_VARIABLE: &str = "SP_SANDBOX";
/// These name sockets that are hidden. Without them, programs choose their headless modes.
const DESKTOP_VARIABLES: [&str; 6] =
    ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "TMUX", "TMUX_PANE"];
const SSH_INCLUDE_DIRECTORY: &str = "/etc/ssh/ssh_config.d";

/// The options that change the rules for files.
#[derive(Clone, Default, clap::Args)]
pub struct PathOptions {
    /// Make a path writable in the sandbox; may be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Make a hidden path readable in the sandbox; may be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
}

impl PathOptions {
    /// The inputs of a policy for the current directory and environment. Building it creates no file.
    pub fn to_policy_options(&self, state_directory: &StateDirectory) -> Result<PolicyOptions> {
        Ok(PolicyOptions {
            working_directory: env::current_dir().context("cannot read the working directory")?,
            environment: env::vars_os().collect(),
            state_directory: state_directory.path().to_owned(),
            agent_socket_directory: state_directory.agent_socket_directory(),
            allow_read: self.allow_read.clone(),
            allow_write: self.allow_write.clone(),
            placeholder_markers: vec![PLACEHOLDER_MARK.into()],
            ..PolicyOptions::default()
        })
    }
}

/// Builds the policy for `command`, and adjusts its variables to the sandbox.
pub fn prepare_session(
    command: &mut Command,
    confinement: Confinement,
    mut options: PolicyOptions,
    routing_table: &RoutingTable,
    session_directory: &Path,
) -> Result<Policy> {
    options.command =
        [command.get_program()].into_iter().chain(command.get_args()).map(OsString::from).collect();
    options.session_directory = Some(std::path::absolute(session_directory)?);
    options.creates_directories = true;
    let placeholders = routing_table.keys.iter().map(|key| key.placeholder.clone());
    options
        .placeholder_markers
        .extend(placeholders.filter(|placeholder| !placeholder.contains(PLACEHOLDER_MARK)));
    let mut policy = Policy::new(&options)?;

    command.env(CONFINEMENT_VARIABLE, confinement.as_str());
    for name in DESKTOP_VARIABLES {
        command.env_remove(name);
    }
    if confinement == Confinement::Namespaces {
        overlay_ssh_includes(&mut policy, session_directory)
            .context("cannot copy the system's SSH configuration")?;
    } else {
        // Without mounts there is no private `/tmp`.
        let temporary_directory = std::path::absolute(session_directory)?.join("tmp");
        fs::create_dir(&temporary_directory).context("cannot write to the session directory")?;
        command.env("TMPDIR", temporary_directory);
    }
    Ok(policy)
}

/// In a user namespace root's files belong to `nobody`, and `ssh` rejects an included file of another user's.
fn overlay_ssh_includes(policy: &mut Policy, session_directory: &Path) -> io::Result<()> {
    for (index, entry) in fs::read_dir(SSH_INCLUDE_DIRECTORY).into_iter().flatten().flatten().enumerate() {
        if entry.path().is_file() && fs::File::open(entry.path()).is_ok() {
            let copy = session_directory.join(format!("ssh-include-{index}"));
            fs::copy(entry.path(), &copy)?;
            policy.add_overlay(&entry.path(), &copy);
        }
    }
    Ok(())
}
