//! Operator access to the gateway under test: a temporary one, or the operator's own.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, Result};
use sealpoint_audit::Record;
use sealpoint_client::{
    OperatorClient, SimulatedEvent, Simulator, StateDirectory, StateSubscriber, VaultOperation,
};
use sealpoint_crypto::{Hex, Secret};
use sealpoint_policy::{ApprovalRequestView, Snapshot, UnlockOptions};
use sealpoint_types::ScreenState;
use sealpoint_vault::{Change, OnScreenLock};
use tempfile::TempDir;

use crate::{keys::TestKeys, recording::Ticket};

/// With the subdirectories appended, a longer path would exceed the Unix socket address limit.
const MAX_TEMP_PATH_LENGTH: usize = 50;

/// Options for a drill on the operator's own gateway and screen.
pub struct LiveOptions {
    pub state_directory: StateDirectory,
    pub operator_client: OperatorClient,
    /// How long the screen stays locked before the calls.
    pub screen_lock_duration: Duration,
    /// The ticket of a remote recording server.
    pub ticket: Option<Ticket>,
    /// Whether to resume a drill that paused for a reboot.
    pub resume: bool,
}

pub(crate) struct TestGateway {
    pub(crate) state_directory: StateDirectory,
    pub(crate) operator_client: OperatorClient,
    /// How long the real screen stays locked; `Some` only in a live drill.
    pub(crate) live_lock_duration: Option<Duration>,
    /// The sequence number of the last audit record before the drill.
    pub(crate) records_before: u64,
    /// The audit records after `records_before`, as of the last [`TestGateway::read_log`].
    pub(crate) records: Vec<Record>,
    /// The gateway's record count at the last [`TestGateway::refresh_state`]; `None` if it is not running.
    record_count: Option<u64>,
    pub(crate) snapshot: Option<Snapshot>,
    subscriber: Option<StateSubscriber>,
    simulator: Option<Simulator>,
}

pub(crate) fn create_temp_directory() -> Result<TempDir> {
    let default_directory =
        Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= MAX_TEMP_PATH_LENGTH);
    let parent = default_directory.unwrap_or_else(|| "/tmp".into());
    let directory = tempfile::Builder::new().prefix("sp-drill-").tempdir_in(&parent);
    // Agent executables are copied here, so a `noexec` mount is unusable.
    let checked_directory = directory.and_then(|directory| {
        let program =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&directory)?;
        rustix::fs::access(program.path(), rustix::fs::Access::EXEC_OK)?;
        Ok(directory)
    });
    checked_directory.with_context(|| {
        format!("cannot create an executable file in {}. Set TMPDIR to another directory", parent.display())
    })
}

impl TestGateway {
    /// Creates a vault in `directory` with a random passphrase, which is discarded.
    pub(crate) async fn create_temporary(directory: &Path) -> Result<Self> {
        let state_directory = StateDirectory::from_path(&directory.join("home"))?;
        let (operator_client, _) =
            OperatorClient::create(&state_directory, &Secret::new(Hex::<16>::random().to_string())).await?;
        Ok(Self::new(state_directory, operator_client, None, 0))
    }

    /// `resumed_from` is the `records_before` of a paused drill.
    pub(crate) fn from_live_options(
        LiveOptions { state_directory, operator_client, screen_lock_duration, .. }: LiveOptions,
        resumed_from: Option<u64>,
    ) -> Result<Self> {
        let records_before = match resumed_from {
            Some(seq) => seq,
            None => operator_client
                .create_log_reader()
                .read_newest_first()
                .next()
                .transpose()?
                .map_or(0, |record| record.seq),
        };
        Ok(Self::new(state_directory, operator_client, Some(screen_lock_duration), records_before))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.live_lock_duration.is_some()
    }

    /// The operator's `on-screen-lock` setting; `Some` only in a live drill.
    pub(crate) fn live_policy(&self) -> Option<OnScreenLock> {
        self.live_lock_duration.map(|_| self.operator_client.vault().contents.settings.on_screen_lock)
    }

    /// Also removes keys left by a killed drill.
    pub(crate) async fn add_keys(&self, keys: &TestKeys) -> Result<()> {
        let contents = &self.operator_client.vault().contents;
        let stale_removals = TestKeys::list_removals().filter(|change| match change {
            Change::RemoveHost(alias) => contents.host(alias).is_ok(),
            Change::RemoveKey(name) => contents.key(name).is_ok(),
            _ => false,
        });
        self.apply_changes(stale_removals.chain(keys.additions.clone()).collect()).await
    }

    pub(crate) async fn apply_changes(&self, changes: Vec<Change>) -> Result<()> {
        Ok(self.operator_client.apply_operation(VaultOperation::Change(changes)).await?)
    }

    pub(crate) async fn unlock(&mut self) -> Result<()> {
        if !self.is_live() && sealpoint_client::get_status(&self.state_directory).await?.is_none() {
            self.simulator = Some(self.operator_client.start_simulated(UnlockOptions::default()).await?);
            return Ok(());
        }
        Ok(self.operator_client.unlock(UnlockOptions::default()).await?)
    }

    /// Keeps the vault unlocked while the screen is locked.
    pub(crate) async fn enable_away_mode(&self) -> Result<()> {
        Ok(self.operator_client.unlock(UnlockOptions { away: true, ..UnlockOptions::default() }).await?)
    }

    pub(crate) async fn stop(&mut self) -> Result<()> {
        sealpoint_client::stop(&self.state_directory).await?;
        (self.simulator, self.subscriber) = (None, None);
        Ok(())
    }

    /// Does nothing unless a simulated gateway is running.
    pub(crate) async fn simulate(&mut self, event: SimulatedEvent) -> Result<()> {
        let Some(simulator) = &mut self.simulator else { return Ok(()) };
        Ok(simulator.send(event).await?)
    }

    pub(crate) async fn refresh_state(&mut self) -> Result<()> {
        // Taken while in use, because a cancelled request would leave the connection out of sync.
        let subscriber = match self.subscriber.take() {
            Some(subscriber) => Some(subscriber),
            None => self.operator_client.subscribe().await?,
        };
        let mut update = None;
        if let Some(mut subscriber) = subscriber {
            update = subscriber.get_state().await.ok();
            self.subscriber = update.is_some().then_some(subscriber);
        }
        (self.record_count, self.snapshot) =
            update.map(|update| (update.record_count, update.snapshot)).unzip();
        Ok(())
    }

    /// Refreshes the state and reads new audit records.
    pub(crate) async fn read_log(&mut self) -> Result<()> {
        self.refresh_state().await?;
        let last_seq = self.records.last().map_or(self.records_before, |record| record.seq);
        if self.record_count.is_none_or(|record_count| record_count > last_seq) {
            self.records.extend(self.operator_client.create_log_reader().read_after(last_seq)?);
        }
        Ok(())
    }

    pub(crate) fn approval_requests(&self) -> &[ApprovalRequestView] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.approval_requests)
    }

    pub(crate) fn screen(&self) -> ScreenState {
        self.snapshot.as_ref().map_or(ScreenState::Unwatched, |snapshot| snapshot.screen)
    }

    pub(crate) fn vault_state(&self) -> &'static str {
        self.snapshot.as_ref().map_or("locked", |snapshot| snapshot.vault.as_str())
    }

    fn new(
        state_directory: StateDirectory,
        operator_client: OperatorClient,
        live_lock_duration: Option<Duration>,
        records_before: u64,
    ) -> Self {
        Self {
            state_directory,
            operator_client,
            live_lock_duration,
            records_before,
            records: Vec::new(),
            record_count: None,
            snapshot: None,
            subscriber: None,
            simulator: None,
        }
    }
}
