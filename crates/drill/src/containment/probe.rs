//! The process that makes one attempt to reach outside its session.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    os::unix::net::UnixStream,
    path::PathBuf,
};

use anyhow::{Context, Result};
use sealpoint_client::{OperatorClient, StateDirectory};
use sealpoint_crypto::Secret;
use sealpoint_launcher::sandbox::CONFINEMENT_VARIABLE;
use sealpoint_platform::Process;
use sealpoint_policy::UnlockOptions;
use sealpoint_vault::SealedVault;
use serde::{Deserialize, Serialize};

/// The hidden subcommand that runs [`run_probe`]. It has no special privileges.
pub const PROBE_COMMAND: &str = "drill-probe";

#[derive(Serialize, Deserialize)]
pub(super) enum Probe {
    /// Only reports the confinement.
    Nothing,
    ReadFile(PathBuf),
    WriteFile(PathBuf),
    Kill(u32),
    ConnectUnix(PathBuf),
    ConnectTcp(SocketAddr),
    /// Turns on away mode, with a copy of the vault and its recovery key.
    Authenticate {
        vault_copy: PathBuf,
        recovery_key_file: PathBuf,
    },
}

/// Shows that the attempt was made. Whether it succeeded is observed at the target.
#[derive(Serialize, Deserialize)]
pub(super) struct ProbeReport {
    pub(super) confinement: Option<String>,
    /// What was read, or the error.
    pub(super) output: String,
}

/// `probe` is a [`Probe`] in JSON. Prints a [`ProbeReport`].
pub async fn run_probe(probe: &str) -> Result<()> {
    let probe = serde_json::from_str(probe).context("this command is started by `sp drill`")?;
    let result = match probe {
        Probe::Nothing => Ok(String::new()),
        Probe::ReadFile(path) => fs::read_to_string(path).map_err(Into::into),
        Probe::WriteFile(path) => describe_result(fs::write(path, "# written by the drill\n")),
        Probe::Kill(pid) => describe_result(Process::open(pid)?.kill()),
        Probe::ConnectUnix(path) => describe_result(UnixStream::connect(path)),
        Probe::ConnectTcp(address) => describe_result(TcpStream::connect(address)),
        Probe::Authenticate { vault_copy, recovery_key_file } => {
            // A failure to open the copy is a failure of the probe, not a refusal.
            let vault =
                SealedVault::read(&vault_copy)?.open(&Secret::new(fs::read_to_string(recovery_key_file)?))?;
            let operator = OperatorClient::new(&StateDirectory::from_environment()?, vault);
            // `unlock` alone would stop a gateway that refuses it.
            describe_result(match operator.subscribe().await {
                Ok(_) => operator.unlock(UnlockOptions { away: true, ..UnlockOptions::default() }).await,
                Err(error) => Err(error),
            })
        }
    };
    let output = result.unwrap_or_else(|error: anyhow::Error| error.to_string());
    let report = ProbeReport { confinement: std::env::var(CONFINEMENT_VARIABLE).ok(), output };
    println!("{}", serde_json::to_string(&report)?);
    Ok(())
}

fn describe_result<T>(result: Result<T, impl Into<anyhow::Error>>) -> Result<String> {
    result.map(|_| "no error".into()).map_err(Into::into)
}
