//! The client against a scripted gateway of an older or newer IPC version.
#![cfg(test)]

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use sealpoint_client::{McpBackend, OperatorClient, StateDirectory, get_status, lock, stop};
use sealpoint_ipc::messages::IPC_VERSION;
use sealpoint_mcp::{Backend, ToolCall};
use sealpoint_policy::{UnlockOptions, VaultState};
use sealpoint_types::RefusalCode;
use sealpoint_vault::Vault;
use tempfile::TempDir;

const VERSIONS_AND_REMEDIES: [(u32, &str); 2] = [(0, "`sp up`"), (IPC_VERSION + 1, "upgrade")];

struct ScriptedGateway {
    process: Child,
    state_directory: StateDirectory,
    _directory: TempDir,
}

impl ScriptedGateway {
    /// With `script_name` "gateway", the process has the arguments by which the client finds a gateway.
    fn spawn(script_name: &str, version: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let state_directory = StateDirectory::from_path(directory.path()).unwrap();
        fs::write(directory.path().join(script_name), include_str!("scripted_gateway.py")).unwrap();
        let mut process = Command::new("python3")
            .arg(script_name)
            .arg(state_directory.path())
            .current_dir(directory.path())
            .env("IPC_VERSION", version.to_string())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        assert_eq!(BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        Self { process, state_directory, _directory: directory }
    }

    fn create_operator_client(&self) -> OperatorClient {
        let passphrase = sealpoint_crypto::Secret::new("copper lantern orbit walnut thistle".to_owned());
        let (vault, _) = Vault::create(&self.state_directory.vault_path(), &passphrase).unwrap();
        OperatorClient::new(&self.state_directory, vault)
    }
}

impl Drop for ScriptedGateway {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[tokio::test]
async fn lock_and_stop_work_across_versions_without_a_kill() {
    for (version, _) in VERSIONS_AND_REMEDIES {
        let mut gateway = ScriptedGateway::spawn("gateway", version);
        assert_eq!(lock(&gateway.state_directory).await.unwrap().unwrap().vault, VaultState::Locked);
        assert!(stop(&gateway.state_directory).await.unwrap());
        assert!(gateway.process.wait().unwrap().success());
    }
}

#[tokio::test]
async fn status_and_unlock_report_the_remedy_and_leave_the_gateway_running() {
    for (version, remedy) in VERSIONS_AND_REMEDIES {
        let gateway = ScriptedGateway::spawn("gateway", version);
        let unlock_error =
            gateway.create_operator_client().unlock(UnlockOptions::default()).await.unwrap_err();
        let status_error = get_status(&gateway.state_directory).await.unwrap_err();
        for error in [unlock_error, status_error] {
            assert!(error.message.contains(remedy) && error.message.contains("vault unlocked"), "{error}");
        }
    }
}

#[tokio::test]
async fn mcp_call_is_refused_with_the_remedy() {
    for (version, remedy) in VERSIONS_AND_REMEDIES {
        let gateway = ScriptedGateway::spawn("gateway", version);
        let refusal =
            McpBackend::new(gateway.state_directory.clone()).call(ToolCall::Access, None).await.unwrap_err();
        assert_eq!(refusal.code, RefusalCode::NotRunning);
        assert!(
            refusal.message.contains(remedy) && refusal.message.contains("IPC version"),
            "{}",
            refusal.message
        );
    }
}

#[tokio::test]
async fn version_reported_by_a_non_gateway_process_is_ignored() {
    let impostor = ScriptedGateway::spawn("impostor", 0);
    let error = impostor.create_operator_client().subscribe().await.err().unwrap();
    assert!(error.message.contains("`sp unlock` replaces it"), "{error}");
}
