//! The policy engine's state, behind one mutex, and its transition to locked.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use sealpoint_audit::{Call, EndReason, Event, LockCause, Log};
use sealpoint_crypto::{Digest, Secret};
use sealpoint_redact::SharedRedactor;
use sealpoint_types::{ProcessId, RefusalCode, ScreenState};
use sealpoint_vault::OnScreenLock;
use tokio::sync::watch;

use crate::{
    agent::AgentId,
    approvals::Approvals,
    keyring::{Keyring, SecretReplacement},
    redaction::ActiveSecrets,
    refusal_limiter::RefusalLimiter,
    routing::RoutingTable,
    session::Session,
    token_requests::TokenRequests,
};

/// The two clocks are read one after the other, so they differ slightly even without a suspend.
const SLEEP_THRESHOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockReading {
    /// Monotonic, and includes time spent suspended.
    pub uptime: Duration,
    /// The part of `uptime` spent suspended.
    pub suspended: Duration,
}

pub(crate) struct State {
    pub(crate) log: Log,
    pub(crate) now: ClockReading,
    pub(crate) lock_state: LockState,
    pub(crate) routing_table: Arc<RoutingTable>,
    pub(crate) screen: ScreenState,
    /// The newest session of each running agent.
    pub(crate) sessions: BTreeMap<AgentId, Session>,
    pub(crate) approvals: Approvals,
    pub(crate) bans: HashMap<ProcessId, EndReason>,
    pub(crate) approved_programs: Vec<Digest>,
    pub(crate) change_notifier: watch::Sender<()>,
    pub(crate) token_requests: TokenRequests,
    pub(crate) unsaved_secrets: Vec<SecretReplacement>,
    pub(crate) refusal_limiter: RefusalLimiter,
    pub(crate) redactor: SharedRedactor,
}

pub(crate) enum LockState {
    Locked,
    Quarantined,
    Unlocked(Box<UnlockedState>),
}

pub(crate) struct UnlockedState {
    pub(crate) keyring: Keyring,
    pub(crate) _redacted_secrets: Arc<ActiveSecrets>,
    pub(crate) pin: Option<Secret>,
    pub(crate) wrong_pin_count: u8,
    /// The uptime at which the vault locks automatically.
    pub(crate) deadline: Duration,
    /// `deadline` as wall-clock time.
    pub(crate) until: Timestamp,
    pub(crate) away: bool,
}

impl State {
    pub(crate) fn new(log: Log, now: ClockReading, redactor: SharedRedactor) -> Self {
        Self {
            redactor,
            approvals: Approvals::new(log.clone()),
            log,
            now,
            lock_state: LockState::Locked,
            routing_table: Arc::default(),
            screen: ScreenState::Unwatched,
            sessions: BTreeMap::new(),
            bans: HashMap::new(),
            approved_programs: Vec::new(),
            change_notifier: watch::Sender::new(()),
            token_requests: TokenRequests::default(),
            unsaved_secrets: Vec::new(),
            refusal_limiter: RefusalLimiter::new(now.uptime),
        }
    }

    pub(crate) fn advance_clock(&mut self, now: ClockReading) {
        let previous = mem::replace(&mut self.now, now);
        let has_slept = now.suspended.saturating_sub(previous.suspended) > SLEEP_THRESHOLD;
        match &self.lock_state {
            LockState::Unlocked(_) if has_slept => self.lock(LockCause::Sleep),
            LockState::Unlocked(unlocked) if now.uptime >= unlocked.deadline => self.lock(LockCause::Timer),
            LockState::Unlocked(_) | LockState::Locked | LockState::Quarantined => {}
        }
    }

    pub(crate) fn require_unlocked(&mut self) -> Result<&mut UnlockedState, RefusalCode> {
        match &mut self.lock_state {
            LockState::Unlocked(unlocked) => Ok(unlocked),
            LockState::Locked => Err(RefusalCode::Locked),
            LockState::Quarantined => Err(RefusalCode::Quarantined),
        }
    }

    /// On return, every connection is closed, every approval request is cancelled and every secret is dropped.
    pub(crate) fn lock(&mut self, cause: LockCause) {
        let unlocked = match mem::replace(&mut self.lock_state, LockState::Locked) {
            LockState::Unlocked(unlocked) => unlocked,
            unchanged => return self.lock_state = unchanged,
        };
        self.sessions.values_mut().for_each(|session| session.revoke_grants(|_| true, RefusalCode::Locked));
        self.redactor.clear();
        // Last, because it can wait for the acknowledgement of a token request.
        unlocked.keyring.revoke_all(RefusalCode::Locked);
        self.log.append_event(&Event::Locked { cause });
        for agent_id in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.end_session(agent_id, EndReason::Locked);
        }
        self.notify_subscribers();
    }

    pub(crate) fn screen_requires_lock(&self, away: bool) -> bool {
        self.screen == ScreenState::Locked
            && self.routing_table.settings.on_screen_lock == OnScreenLock::Lock
            && !away
    }

    pub(crate) fn enforce_screen_policy(&mut self) {
        if matches!(&self.lock_state, LockState::Unlocked(unlocked) if self.screen_requires_lock(unlocked.away))
        {
            self.lock(LockCause::Screen);
        }
    }

    pub(crate) fn record_refusal(&mut self, agent_id: AgentId, call: Call, code: RefusalCode) {
        self.record_rate_limited(agent_id, call, |call| Event::Refused { call, code });
    }

    /// Logs an event that an unapproved process can cause, or only counts it if the budget is exhausted.
    pub(crate) fn record_rate_limited(
        &mut self,
        agent_id: AgentId,
        mut call: Call,
        build_event: impl FnOnce(Call) -> Event,
    ) {
        let session = self.sessions.get_mut(&agent_id).filter(|session| session.id == call.session);
        let session_bytes = session.as_ref().map_or(0, |session| session.estimate_unlogged_bytes());
        if self.refusal_limiter.try_acquire(&mut call, session_bytes, self.now.uptime) {
            session.into_iter().for_each(|session| session.ensure_logged(&self.log));
            self.log.append_event(&build_event(call));
        }
    }

    pub(crate) fn record_suppressed_count(&mut self) {
        if let Some(refusals) = self.refusal_limiter.take_suppressed_count(self.now.uptime) {
            self.log.append_event(&Event::RefusalsSuppressed { refusals });
        }
    }

    pub(crate) fn notify_subscribers(&self) {
        self.change_notifier.send_replace(());
    }
}
