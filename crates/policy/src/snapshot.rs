//! The policy engine's state, as the operator's views show it.

use std::time::Duration;

use jiff::Timestamp;
use sealpoint_audit::{AgentIdentity, ApprovalKind, Call};
use sealpoint_types::{Effect, Id, ScreenState};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    engine::PolicyEngine,
    session::Session,
    state::{LockState, State},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub vault: VaultState,
    pub screen: ScreenState,
    pub has_pin: bool,
    /// The default duration of an unlock.
    pub auto_lock: Duration,
    pub approval_requests: Vec<ApprovalRequestView>,
    pub sessions: Vec<SessionView>,
    /// Approved before the last lock, and still running.
    pub resumable_sessions: Vec<SessionView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum VaultState {
    Locked,
    Quarantined,
    Unlocked { until: Timestamp, away: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequestView {
    pub id: Id,
    pub kind: ApprovalKind,
    #[serde(flatten)]
    pub agent: AgentIdentity,
    #[serde(flatten)]
    pub call: Call,
    /// The exact content that a per-call approval covers.
    pub preview: Option<String>,
    /// Number of bytes that the approval covers and `preview` omits.
    #[serde(rename = "unshown")]
    pub omitted_bytes: u64,
    /// Whether approving the call creates access that a lock does not end.
    pub outlives_lock: bool,
    /// The keys that the session is limited to; `None` allows every key.
    pub scope: Option<Vec<String>>,
    #[serde(rename = "raised")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionView {
    pub id: Id,
    pub approved: bool,
    pub agent: AgentIdentity,
}

impl PolicyEngine {
    pub fn vault_state(&self) -> VaultState {
        self.state().vault_state()
    }

    pub fn screen_state(&self) -> ScreenState {
        self.state().screen
    }

    pub fn take_snapshot(&self) -> Snapshot {
        let state = self.state();
        let approval_requests = state.approvals.pending().filter_map(|request| {
            let session = state.find_session(request.call.session)?;
            Some(ApprovalRequestView {
                id: request.id,
                kind: request.kind,
                agent: session.identity(),
                call: request.call.clone(),
                preview: request.payload.as_ref().map(|payload| payload.preview.clone()),
                omitted_bytes: request.payload.as_ref().map_or(0, |payload| payload.omitted_bytes),
                outlives_lock: request.kind == ApprovalKind::Call && request.effect == Effect::CreateAccess,
                scope: session.agent.scope.0.clone(),
                created_at: request.created_at,
            })
        });
        let active_sessions = state.sessions.values().filter(|session| session.end_reason.is_none());
        Snapshot {
            vault: state.vault_state(),
            screen: state.screen,
            has_pin: matches!(&state.lock_state, LockState::Unlocked(unlocked) if unlocked.pin.is_some()),
            auto_lock: state.routing_table.settings.auto_lock,
            approval_requests: approval_requests.collect(),
            sessions: active_sessions.map(SessionView::from_session).collect(),
            resumable_sessions: state.list_resumable_sessions().map(SessionView::from_session).collect(),
        }
    }

    /// Notifies whenever the snapshot or the routing table may have changed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.state().change_notifier.subscribe()
    }
}

impl VaultState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Locked => "locked",
            Self::Quarantined => "quarantined",
            Self::Unlocked { .. } => "unlocked",
        }
    }

    pub fn is_unlocked(self) -> bool {
        matches!(self, Self::Unlocked { .. })
    }
}

impl State {
    fn vault_state(&self) -> VaultState {
        match &self.lock_state {
            LockState::Locked => VaultState::Locked,
            LockState::Quarantined => VaultState::Quarantined,
            LockState::Unlocked(unlocked) => {
                VaultState::Unlocked { until: unlocked.until, away: unlocked.away }
            }
        }
    }
}

impl SessionView {
    fn from_session(session: &Session) -> Self {
        Self { id: session.id, approved: session.is_approved, agent: session.identity() }
    }
}
