//! The session's `ssh` wrapper. It executes the real `ssh`: with unchanged arguments for a host that is not in the
//! vault, otherwise with [`Proxy`] as its `ProxyCommand`.

use std::{
    ffi::OsString,
    fs, io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStringExt, fs::FileTypeExt, process::CommandExt},
    },
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result};
use sealpoint_client::StateDirectory;
use sealpoint_types::{Refusal, RefusalCode};

use super::{
    arguments::Arguments,
    connection::{open_ssh_connection, pass_stdout},
    hosts,
    quoting::join_shell_args,
    target,
};

/// Passed first, because `ssh` uses the first value of each option. They disable the user's proxies, jump hosts,
/// connection sharing and keys.
const FORCED_OPTIONS: [&str; 18] = [
    "ProxyUseFdpass=yes",
    "ControlPath=none",
    "ControlMaster=no",
    "ControlPersist=no",
    "CanonicalizeHostname=no",
    "PubkeyAuthentication=no",
    "ForwardAgent=no",
    "HostKeyAlias=sealpoint",
    "HostKeyAlgorithms=ssh-ed25519",
    "GlobalKnownHostsFile=/dev/null",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "VerifyHostKeyDNS=no",
    "CheckHostIP=no",
    // This connection is local, so use the fastest algorithms.
    "KexAlgorithms=curve25519-sha256",
    "Ciphers=aes128-gcm@openssh.com",
    "MACs=hmac-sha2-256",
    "Compression=no",
];
/// Options that would override `FORCED_OPTIONS`: jump host, master, control socket, cipher, MAC and identity.
const CONFLICTING_FLAGS: &str = "JMScmi";

#[derive(clap::Args)]
pub struct Shim {
    state_directory: PathBuf,
    session_directory: PathBuf,
    ssh: PathBuf,
    #[arg(last = true)]
    ssh_args: Vec<OsString>,
}

/// Passes a socket connected to the gateway to `ssh` (`ProxyUseFdpass`), and exits once `ssh` has it.
#[derive(clap::Args)]
pub struct Proxy {
    /// Run as `LocalCommand`, and pass the standard output of `ssh` to the gateway.
    #[arg(long)]
    pass_stdout: bool,
    state_directory: PathBuf,
    host: String,
}

impl Shim {
    pub async fn exec_ssh(&self) -> Result<!> {
        let mut ssh = Command::new(&self.ssh);
        // For a jump host, `ssh` executes its own `argv[0]`, which must be the shim too.
        ssh.arg0(self.session_directory.join("bin/ssh"));
        let mut gateway_target = None;
        if let Some(arguments) = Arguments::parse(&self.ssh_args) {
            let hosts = hosts::fetch_hosts(&self.session_directory)
                .map_err(|_| Refusal::from(RefusalCode::Revoked))?;
            gateway_target = target::find_gateway_target(
                &self.ssh,
                &self.ssh_args,
                &arguments.parse_destination(),
                &hosts,
            )?
            .map(|host| (host, arguments));
        }
        match gateway_target {
            Some((host, arguments)) => self.route_through_gateway(&mut ssh, &host, &arguments).await?,
            None => drop(ssh.args(&self.ssh_args)),
        }
        Err(ssh.exec()).with_context(|| format!("cannot run {}", self.ssh.display()))
    }

    async fn route_through_gateway(
        &self,
        ssh: &mut Command,
        host: &str,
        arguments: &Arguments,
    ) -> Result<()> {
        // Fail here: if the proxy reported this, `ssh` would append a misleading error.
        sealpoint_client::get_status(&StateDirectory::from_path(&self.state_directory)?)
            .await?
            .ok_or(Refusal::from(RefusalCode::NotRunning))?;
        let known_hosts = self.session_directory.join("known_hosts");
        if !known_hosts.exists() {
            // Write atomically, because concurrent shims read this file.
            let temporary_file = tempfile::NamedTempFile::new_in(&self.session_directory)?;
            fs::write(&temporary_file, format!("sealpoint {}\n", sealpoint_ssh::get_local_host_key()))?;
            temporary_file.persist(&known_hosts)?;
        }
        let sp = std::env::current_exe()?;
        let proxy =
            join_shell_args(&[&sp, &"ssh-proxy".into(), &"--".into(), &self.state_directory, &host.into()]);
        let known_hosts = join_shell_args(&[known_hosts]);
        let mut options = vec![("-oProxyCommand=", proxy), ("-oUserKnownHostsFile=", known_hosts)];
        if is_stdout_pipe().unwrap_or(false) {
            let command = join_shell_args(&[
                &sp,
                &"ssh-proxy".into(),
                &"--pass-stdout".into(),
                &"--".into(),
                &self.state_directory,
                &host.into(),
            ]);
            options.extend([("-oPermitLocalCommand=", b"yes".into()), ("-oLocalCommand=exec ", command)]);
        }
        for (name, value) in options {
            let escaped = value.split(|byte| *byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
            ssh.arg(OsString::from_vec([name.as_bytes(), &escaped].concat()));
        }
        ssh.args(FORCED_OPTIONS.map(|setting| format!("-o{setting}")))
            .args(arguments.serialize_options_except(CONFLICTING_FLAGS));
        // The proxy's command line is quoted for this shell.
        ssh.env("SHELL", "/bin/sh").args(["--", &arguments.destination]).args(&arguments.command);
        Ok(())
    }
}

/// Whether standard output is of a type that can lose its reader.
fn is_stdout_pipe() -> io::Result<bool> {
    let file_type = fs::File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?.file_type();
    Ok(file_type.is_fifo() || file_type.is_socket())
}

impl Proxy {
    pub async fn pass_connection(self) -> Result<()> {
        if self.pass_stdout {
            // If the gateway is gone, the connection reports that.
            pass_stdout(&StateDirectory::from_path(&self.state_directory)?).await;
            return Ok(());
        }
        let stream =
            open_ssh_connection(&StateDirectory::from_path(&self.state_directory)?, &self.host).await?;
        sealpoint_platform::send_with_descriptor(io::stdout().as_fd(), &[0], stream.as_fd())?;
        // macOS may close an in-flight socket that no process holds. `ssh` closes standard input once it has it.
        io::copy(&mut io::stdin(), &mut io::sink())?;
        Ok(())
    }
}
