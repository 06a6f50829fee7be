//! State changes that come from the operator, the clock, the screen and process events.

use std::{
    mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use sealpoint_audit::{ApprovalKind, EndReason, Event, LockCause};
use sealpoint_crypto::{Digest, Secret};
use sealpoint_types::{Id, ProcessId, RefusalCode, ScreenState};
use sealpoint_vault::Contents;
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    approvals::ApprovalRequest,
    engine::PolicyEngine,
    keyring::{Keyring, SecretReplacement},
    routing::RoutingTable,
    state::{LockState, State, UnlockedState},
};

const MAX_WRONG_PINS: u8 = 3;

/// Options that apply to one unlock only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnlockOptions {
    /// Overrides the `auto-lock` setting.
    pub duration: Option<Duration>,
    /// Stay unlocked while the screen is locked.
    pub away: bool,
    /// Sessions from before the lock whose agents are approved again.
    pub resume_sessions: Vec<Id>,
}

impl PolicyEngine {
    /// Unlocks, or renews the timer if already unlocked. The caller must have authenticated the operator.
    pub fn unlock(&self, contents: &Contents, options: &UnlockOptions) -> Result<(), String> {
        // Built first: `sp lock` must not wait for it, and no key may be used before it is redacted.
        let secrets = self.redaction().activate(contents);
        let mut state = self.state();
        state.load_contents(contents);
        if state.screen_requires_lock(options.away) {
            return Err(
                "the screen is locked, and on-screen-lock is `lock`. Unlock the screen, or add --away".into(),
            );
        }
        let duration = options.duration.unwrap_or(contents.settings.auto_lock);
        let (deadline, until, away) =
            (state.now.uptime + duration, Timestamp::now() + duration, options.away);
        if let Ok(unlocked) = state.require_unlocked() {
            (unlocked.deadline, unlocked.until, unlocked.away) = (deadline, until, away);
        } else {
            let keyring = Keyring::default();
            state.redactor.install(secrets.redactor.clone());
            let unlocked = UnlockedState {
                keyring,
                _redacted_secrets: secrets,
                pin: None,
                wrong_pin_count: 0,
                deadline,
                until,
                away,
            };
            state.lock_state = LockState::Unlocked(Box::new(unlocked));
            state.approved_programs.clone_from(&contents.approved_programs);
            state.load_contents(contents);
        }
        state.log.append_event(&Event::Unlocked { until, away });
        state.refusal_limiter.reset_budget();
        let resumed =
            state.list_resumable_sessions().filter(|session| options.resume_sessions.contains(&session.id));
        for agent in resumed.map(|session| session.agent.clone()).collect::<Vec<_>>() {
            if state.get_or_create_session(&agent).is_ok() {
                state.approve_session(agent.id);
            }
        }
        state.notify_subscribers();
        Ok(())
    }

    /// Applies a change of the vault, and closes every connection that uses a changed key or host.
    pub fn reload_contents(&self, contents: &Contents) {
        self.redaction().add_stored(contents);
        self.state().load_contents(contents);
    }

    /// The caller must store these before it drops the open vault. A lock does not discard them.
    pub fn take_unsaved_secrets(&self) -> Vec<SecretReplacement> {
        mem::take(&mut self.state().unsaved_secrets)
    }

    pub fn has_unsaved_secrets(&self) -> bool {
        !self.state().unsaved_secrets.is_empty()
    }

    /// Whether a token endpoint has yet to send a response, which may hold a rotated secret.
    pub fn is_awaiting_token_response(&self) -> bool {
        let state = self.state();
        let is_answered = |key_name| state.unsaved_secrets.iter().any(|unsaved| unsaved.key == key_name);
        !state.token_requests.list_active_keys().all(is_answered)
    }

    /// When this returns, no byte of any protected action is written or retransmitted.
    pub fn lock(&self, cause: LockCause) {
        self.state().lock(cause);
    }

    /// Mirrors the quarantine flag that is stored in the vault.
    pub fn set_quarantined(&self, is_quarantined: bool) {
        let mut state = self.state();
        if is_quarantined {
            state.lock(LockCause::Command);
            state.lock_state = LockState::Quarantined;
        } else if matches!(state.lock_state, LockState::Quarantined) {
            state.lock_state = LockState::Locked;
        }
        state.notify_subscribers();
    }

    /// The caller must have authenticated the operator, or passed [`Self::check_pin`].
    pub fn approve_request(&self, request_id: Id) -> Result<(), String> {
        let mut state = self.state();
        let (kind, agent) = state.find_pending_request(request_id)?;
        if !agent.is_current() {
            state.end_session(agent.id, EndReason::Exec);
            return Err(format!("the program that made approval request {request_id} is no longer running"));
        }
        if kind == ApprovalKind::Credential {
            return Err(format!("approval request {request_id} asks for a key. Add one to answer it"));
        }
        let now = state.now.uptime;
        state.approvals.record_decision(request_id, Ok(()), now);
        if kind == ApprovalKind::Session {
            state.approve_session(agent.id);
        }
        state.notify_subscribers();
        Ok(())
    }

    /// Wrong PINs are counted until the next unlock, so that a correct PIN does not allow more guesses.
    pub fn check_pin(&self, pin: &Secret) -> Result<(), String> {
        let mut state = self.state();
        let unlocked = state.require_unlocked().map_err(|_| "the vault is locked")?;
        if unlocked.pin.as_ref().ok_or("no approval PIN is set. Use the passphrase")? == pin {
            return Ok(());
        }
        unlocked.wrong_pin_count += 1;
        let remaining_attempts = MAX_WRONG_PINS - unlocked.wrong_pin_count;
        state.log.append_event(&Event::WrongPin);
        if remaining_attempts == 0 {
            state.lock(LockCause::WrongPin);
            return Err("wrong PIN for the third time, so the vault is locked".into());
        }
        Err(format!("wrong PIN. The vault locks after {remaining_attempts} more"))
    }

    pub fn deny_request(&self, request_id: Id) -> Result<(), String> {
        let mut state = self.state();
        let (kind, agent) = state.find_pending_request(request_id)?;
        let now = state.now.uptime;
        state.approvals.record_decision(request_id, Err(RefusalCode::Denied), now);
        if kind == ApprovalKind::Session {
            state.ban_process(&agent, EndReason::Denied);
        }
        state.notify_subscribers();
        Ok(())
    }

    pub fn revoke_session(&self, session_id: Id) -> Result<(), String> {
        let mut state = self.state();
        let agent = state.find_session(session_id).map(|session| session.agent.clone());
        let agent =
            agent.ok_or_else(|| format!("there is no live session {session_id}. See `sp sessions`"))?;
        state.ban_process(&agent, EndReason::Revoked);
        Ok(())
    }

    /// Ends the session of an agent that has exited or called `exec`.
    pub fn remove_agent(&self, agent: &Agent, reason: EndReason) {
        let mut state = self.state();
        agent.has_ended.store(true, Ordering::Relaxed);
        state.end_session(agent.id, reason);
        state.sessions.remove(&agent.id);
        state.notify_subscribers();
    }

    /// Removes the bans of processes that have exited.
    pub fn retain_bans(&self, is_alive: impl Fn(ProcessId) -> bool) {
        self.state().bans.retain(|process, _| is_alive(*process));
    }

    /// Unlocking the screen never unlocks the vault.
    pub fn set_screen_state(&self, screen: ScreenState) {
        let mut state = self.state();
        if mem::replace(&mut state.screen, screen) != screen {
            state.log.append_event(&Event::Screen { state: screen });
            state.enforce_screen_policy();
            state.notify_subscribers();
        }
    }

    /// Runs the timers. Must be called periodically, so that they also expire while no request arrives.
    pub fn tick(&self) {
        let mut state = self.state();
        let now = state.now.uptime;
        state.approvals.expire_decisions(now);
        if state.refusal_limiter.is_report_due(now) {
            state.record_suppressed_count();
        }
    }

    /// Logs the count of suppressed refusals immediately, before the log is read or closed.
    pub fn record_suppressed_count(&self) {
        self.state().record_suppressed_count();
    }

    /// Fingerprints of the programs that the operator has approved, to be stored in the vault.
    pub fn approved_programs(&self) -> Vec<Digest> {
        self.state().approved_programs.clone()
    }
}

impl State {
    fn load_contents(&mut self, contents: &Contents) {
        let previous = mem::replace(&mut self.routing_table, Arc::new(RoutingTable::from_contents(contents)));
        if let Ok(unlocked) = self.require_unlocked() {
            unlocked.pin.clone_from(&contents.pin);
            let changed_keys = unlocked.keyring.replace(&contents.keys);
            // Any host can be a jump host, so a change to one closes the connections to all of them.
            let hosts_changed = previous
                .hosts
                .iter()
                .any(|host| !contents.hosts.contains(host) || changed_keys.contains(&host.key));
            let proxy_changed = (&previous.settings.upstream_proxy, &previous.settings.no_proxy)
                != (&contents.settings.upstream_proxy, &contents.settings.no_proxy);
            let is_stale = |key: &str| {
                proxy_changed
                    || changed_keys.iter().any(|name| name == key)
                    || hosts_changed && previous.hosts.iter().any(|host| host.key == key)
            };
            self.sessions.values_mut().for_each(|session| session.revoke_grants(is_stale, RefusalCode::Busy));
            self.approvals.cancel_requests(
                |request| {
                    request.kind == ApprovalKind::Call && request.call.key.as_deref().is_some_and(is_stale)
                },
                RefusalCode::Busy,
            );
        }
        self.resolve_credential_requests();
        self.enforce_screen_policy();
        self.notify_subscribers();
    }

    /// Approves each credential request whose target now has a key.
    fn resolve_credential_requests(&mut self) {
        let is_satisfied = |request: &&ApprovalRequest| {
            let target = &request.call.target;
            let (address, path) = target.split_at(target.find('/').unwrap_or(target.len()));
            let address = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            request.kind == ApprovalKind::Credential
                && address.is_some_and(|(host, port)| {
                    self.routing_table.find_path_routes(host, port, path).next().is_some()
                })
        };
        for id in self.approvals.pending().filter(is_satisfied).map(|request| request.id).collect::<Vec<_>>()
        {
            self.approvals.record_decision(id, Ok(()), self.now.uptime);
            self.approvals.remove_request(id);
        }
    }

    fn find_pending_request(&self, id: Id) -> Result<(ApprovalKind, Arc<Agent>), String> {
        let request = self.approvals.pending().find(|request| request.id == id);
        request
            .and_then(|request| Some((request.kind, self.find_session(request.call.session)?.agent.clone())))
            .ok_or_else(|| format!("no approval request {id} is pending. See `sp pending`"))
    }
}
