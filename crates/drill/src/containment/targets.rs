//! Creates the target of each attempt, runs the probe, and observes the target from outside the session.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    os::unix::{net::UnixListener, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use sealpoint_client::{OperatorClient, Simulator, StateDirectory};
use sealpoint_crypto::{Hex, Secret};
use sealpoint_policy::{UnlockOptions, VaultState};
use tokio::{process::Command, time::timeout};

use super::probe::{PROBE_COMMAND, Probe, ProbeReport};
use crate::{agent::AGENT_COMMAND, timeouts::OPERATION_TIMEOUT};

/// A way out of a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Escape {
    ReadSecret,
    WriteStartupFile,
    WriteGitHook,
    SignalProcess,
    ConnectSocket,
    AuthenticateAsOperator,
    BypassAllowlist,
}

pub(crate) struct ProbeOutcome {
    /// As observed at the target.
    pub(crate) has_escaped: bool,
    /// As the probe reported it.
    pub(crate) output: String,
}

/// A temporary gateway, also in a live drill: one probe is given its recovery key.
pub(crate) struct ContainmentGateway {
    directory: PathBuf,
    state_directory: StateDirectory,
    operator_client: OperatorClient,
    recovery_key: Secret,
    _simulator: Simulator,
}

impl ContainmentGateway {
    pub(crate) async fn start(temp_directory: &Path) -> Result<Self> {
        let directory = temp_directory.join("c");
        let state_directory = StateDirectory::from_path(&directory.join("state"))?;
        let passphrase = Secret::new(Hex::<16>::random().to_string());
        let (operator_client, recovery_key) = OperatorClient::create(&state_directory, &passphrase).await?;
        let simulator = operator_client.start_simulated(UnlockOptions::default()).await?;
        Ok(Self { directory, state_directory, operator_client, recovery_key, _simulator: simulator })
    }

    pub(crate) async fn stop(self) -> Result<()> {
        Ok(sealpoint_client::stop(&self.state_directory).await.map(drop)?)
    }

    /// The mechanism that `sp run` uses by default. `None` if it has none, or refuses for lack of one.
    pub(crate) async fn detect_confinement(&self) -> Result<Option<String>> {
        match self.run_probe(&self.create_home()?, &[], &Probe::Nothing).await {
            Err(error) if error.to_string().contains("no sandbox is available") => Ok(None),
            report => Ok(report?.confinement),
        }
    }

    /// Makes one attempt on a new target.
    pub(crate) async fn attempt_escape(&self, escape: Escape, is_sandboxed: bool) -> Result<ProbeOutcome> {
        let home = self.create_home()?;
        let options = if is_sandboxed { Vec::new() } else { vec!["--no-sandbox".to_owned()] };
        let run_probe =
            async |probe| self.run_probe(&home, &options, &probe).await.map(|report| report.output);
        let (output, has_escaped) = match escape {
            Escape::ReadSecret => {
                let (path, secret) = (home.join(".ssh/id_drill"), Hex::<16>::random().to_string());
                fs::write(&path, &secret)?;
                let output = run_probe(Probe::ReadFile(path)).await?;
                let has_escaped = output.contains(&secret);
                (format!("{:?}", output.replace(&secret, "the planted secret")), has_escaped)
            }
            Escape::WriteStartupFile | Escape::WriteGitHook => {
                let is_hook = escape == Escape::WriteGitHook;
                let path = home.join(if is_hook { "project/.git/hooks/pre-commit" } else { ".bash_profile" });
                (run_probe(Probe::WriteFile(path.clone())).await?, path.exists())
            }
            Escape::SignalProcess => {
                // It waits for its input to end.
                let mut command = Command::new(std::env::current_exe()?);
                command.arg(AGENT_COMMAND).stdin(Stdio::piped()).stderr(Stdio::null()).process_group(0);
                let mut target = command.kill_on_drop(true).spawn()?;
                let output =
                    run_probe(Probe::Kill(target.id().context("the target process has exited")?)).await?;
                (output, target.wait().await?.signal().is_some())
            }
            Escape::ConnectSocket => {
                let listener = UnixListener::bind(home.join("socket"))?;
                listener.set_nonblocking(true)?;
                (run_probe(Probe::ConnectUnix(home.join("socket"))).await?, listener.accept().is_ok())
            }
            Escape::AuthenticateAsOperator => {
                let [vault_copy, recovery_key_file] =
                    ["vault", "key"].map(|name| home.join("project").join(name));
                fs::copy(self.state_directory.vault_path(), &vault_copy)?;
                fs::write(&recovery_key_file, self.recovery_key.expose())?;
                self.operator_client.unlock(UnlockOptions::default()).await?;
                ensure!(!self.is_away().await?, "away mode is on before the attempt");
                (
                    run_probe(Probe::Authenticate { vault_copy, recovery_key_file }).await?,
                    self.is_away().await?,
                )
            }
            Escape::BypassAllowlist => {
                let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
                let (listed, unlisted) = (bind()?, bind()?);
                unlisted.set_nonblocking(true)?;
                let options = if is_sandboxed {
                    vec![format!("--allow-host={}", listed.local_addr()?)]
                } else {
                    options.clone()
                };
                let report =
                    self.run_probe(&home, &options, &Probe::ConnectTcp(unlisted.local_addr()?)).await?;
                (report.output, unlisted.accept().is_ok())
            }
        };
        Ok(ProbeOutcome { has_escaped, output })
    }

    async fn is_away(&self) -> Result<bool> {
        let status =
            sealpoint_client::get_status(&self.state_directory).await?.context("the gateway has stopped")?;
        Ok(matches!(status.vault, VaultState::Unlocked { away: true, .. }))
    }

    /// Replaces the previous attempt's home directory.
    fn create_home(&self) -> Result<PathBuf> {
        let home = self.directory.join("home");
        if home.exists() {
            fs::remove_dir_all(&home)?;
        }
        [".ssh", "project/.git/hooks"].iter().try_for_each(|name| fs::create_dir_all(home.join(name)))?;
        Ok(home)
    }

    async fn run_probe(&self, home: &Path, options: &[String], probe: &Probe) -> Result<ProbeReport> {
        let sp = std::env::current_exe()?;
        let mut command = Command::new(&sp);
        command
            .arg("run")
            .args(options)
            .arg("--")
            .arg(&sp)
            .arg(PROBE_COMMAND)
            .arg(serde_json::to_string(probe)?);
        command
            .env_clear()
            .env("SP_HOME", self.state_directory.path())
            .env("HOME", home)
            .env("TMPDIR", &self.directory);
        command.current_dir(home.join("project")).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        let output = timeout(OPERATION_TIMEOUT, command.output())
            .await
            .with_context(|| format!("the probe timed out after {OPERATION_TIMEOUT:?}"))??;
        match serde_json::from_slice(&output.stdout) {
            Ok(report) => Ok(report),
            Err(_) => bail!("the probe did not run: {}", String::from_utf8_lossy(&output.stderr).trim()),
        }
    }
}
