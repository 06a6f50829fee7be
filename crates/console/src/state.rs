//! The state that the console displays, updated in the background. It holds nothing that can widen access.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use sealpoint_audit::{LogReader, VerificationReport};
use sealpoint_client::{Error, OperatorClient, Result, StateSubscriber, approvals};
use sealpoint_crypto::{Digest, Secret};
use sealpoint_policy::{ApprovalRequestView, SessionView, Snapshot};
use sealpoint_types::Id;
use sealpoint_vault::{KeyInfo, Settings, Slot, SshHost, Vault};
use tokio::{
    sync::{Mutex, watch},
    task::JoinHandle,
};

pub(crate) struct StateStore {
    view_state: watch::Sender<ViewState>,
    subscription: Mutex<Option<Subscription>>,
}

#[derive(Clone, Default)]
pub(crate) struct ViewState {
    /// Incremented on each change.
    pub(crate) version: u64,
    /// `None` while not subscribed to a gateway.
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    /// `None` before the first authentication.
    pub(crate) metadata: Option<Arc<VaultMetadata>>,
    pub(crate) chain: ChainStatus,
}

/// Vault metadata as of the last authentication, without secrets.
pub(crate) struct VaultMetadata {
    pub(crate) fingerprint: Digest,
    pub(crate) loaded_at: Timestamp,
    pub(crate) keys: Vec<KeyInfo>,
    pub(crate) hosts: Vec<SshHost>,
    pub(crate) settings: Settings,
    pub(crate) slots: Vec<Slot>,
    pub(crate) has_pin: bool,
    pub(crate) quarantine: Option<String>,
    pub(crate) log_reader: LogReader,
}

/// The result of verifying the audit log's hash chain.
#[derive(Clone, Default)]
pub(crate) enum ChainStatus {
    #[default]
    Unchecked,
    Checking,
    Valid(Timestamp, Arc<VerificationReport>),
    Invalid(String),
}

struct Subscription {
    task: JoinHandle<()>,
    pin_client: StateSubscriber,
}

impl StateStore {
    pub(crate) fn new() -> Self {
        Self { view_state: watch::Sender::default(), subscription: Mutex::default() }
    }

    pub(crate) fn subscribe_to_state(&self) -> watch::Receiver<ViewState> {
        self.view_state.subscribe()
    }

    pub(crate) fn current_state(&self) -> ViewState {
        self.view_state.borrow().clone()
    }

    /// Reloads the vault metadata and subscribes to the running gateway, if any.
    pub(crate) async fn attach(&self, operator: &OperatorClient) -> Result<()> {
        let mut subscription = self.subscription.lock().await;
        let mut subscribers = operator.subscribe().await?.zip(operator.subscribe().await?);
        let snapshot = match &mut subscribers {
            Some((subscriber, _)) => Some(Arc::new(subscriber.get_state().await?.snapshot)),
            None => None,
        };
        if let Some(previous) = subscription.take() {
            previous.task.abort();
        }
        let metadata = Arc::new(VaultMetadata::from_vault(operator.vault(), operator.create_log_reader()));
        update_state(&self.view_state, |view_state| {
            (view_state.snapshot, view_state.metadata) = (snapshot, Some(metadata))
        });
        *subscription = subscribers.map(|(subscriber, pin_client)| Subscription {
            task: tokio::spawn(forward_updates(subscriber, self.view_state.clone())),
            pin_client,
        });
        Ok(())
    }

    pub(crate) async fn approve_with_pin(&self, request_id: Id, pin: Secret) -> Result<()> {
        let mut subscription = self.subscription.lock().await;
        subscription
            .as_mut()
            .ok_or_else(Error::not_running)?
            .pin_client
            .approve_with_pin(request_id, pin)
            .await
    }

    /// Verifies in the background, since it reads the entire log.
    pub(crate) fn verify_log(&self, log_directory: PathBuf) {
        if matches!(self.view_state.borrow().chain, ChainStatus::Checking) {
            return;
        }
        let view_state = self.view_state.clone();
        update_state(&view_state, |view_state| view_state.chain = ChainStatus::Checking);
        tokio::task::spawn_blocking(move || {
            let chain = match sealpoint_client::audit::verify_log(&log_directory, &[]) {
                Ok(report) => ChainStatus::Valid(Timestamp::now(), report.into()),
                Err(error) => ChainStatus::Invalid(error.to_string()),
            };
            update_state(&view_state, |view_state| view_state.chain = chain);
        });
    }
}

impl ViewState {
    pub(crate) fn approval_requests(&self) -> &[ApprovalRequestView] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.approval_requests)
    }

    pub(crate) fn sessions(&self) -> &[SessionView] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.sessions)
    }

    pub(crate) fn find_approval_request(&self, id: Id) -> Result<&ApprovalRequestView> {
        let request = self.approval_requests().iter().find(|request| request.id == id);
        request.ok_or_else(|| not_found_error("approval request"))
    }

    pub(crate) fn accepts_pin(&self, request_id: Id) -> bool {
        let request = self.find_approval_request(request_id).ok();
        self.snapshot
            .as_ref()
            .zip(request)
            .is_some_and(|(snapshot, request)| approvals::accepts_pin(snapshot, request))
    }
}

impl VaultMetadata {
    pub(crate) fn find_key(&self, name: &str) -> Result<&KeyInfo> {
        self.keys.iter().find(|key| key.name == name).ok_or_else(|| not_found_error("key"))
    }

    pub(crate) fn find_host(&self, alias: &str) -> Result<&SshHost> {
        self.hosts.iter().find(|host| host.alias == alias).ok_or_else(|| not_found_error("host"))
    }

    fn from_vault(vault: &Vault, log_reader: LogReader) -> Self {
        let contents = &vault.contents;
        Self {
            fingerprint: compute_fingerprint(vault),
            loaded_at: Timestamp::now(),
            keys: contents.keys.iter().map(|key| key.info.clone()).collect(),
            hosts: contents.hosts.clone(),
            settings: contents.settings.clone(),
            slots: vault.slots().to_vec(),
            has_pin: contents.pin.is_some(),
            quarantine: contents.quarantine.clone(),
            log_reader,
        }
    }
}

/// Distinguishes a vault from a substituted file, including an old copy that a removed slot still opens.
pub(crate) fn compute_fingerprint(vault: &Vault) -> Digest {
    vault.data_key().compute_mac("sealpoint v1 console", &[])
}

pub(crate) fn not_found_error(entity: &str) -> Error {
    Error::failed(format!("the {entity} does not exist or has been removed"))
}

async fn forward_updates(mut subscriber: StateSubscriber, view_state: watch::Sender<ViewState>) {
    while let Ok(update) = subscriber.wait_for_update().await {
        update_state(&view_state, |view_state| view_state.snapshot = Some(update.snapshot.into()));
    }
    update_state(&view_state, |view_state| view_state.snapshot = None);
}

fn update_state(view_state: &watch::Sender<ViewState>, change: impl FnOnce(&mut ViewState)) {
    view_state.send_modify(|view_state| {
        change(view_state);
        view_state.version += 1;
    });
}
