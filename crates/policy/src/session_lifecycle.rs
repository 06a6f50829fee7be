//! Creates, approves and ends sessions.

use std::sync::{Arc, atomic::Ordering};

use sealpoint_audit::{EndReason, Event};
use sealpoint_types::{Id, RefusalCode};

use crate::{
    agent::{Agent, AgentId},
    session::{Session, to_refusal_code},
    state::State,
};

const MAX_APPROVED_PROGRAMS: usize = 256;

impl State {
    /// Creates a session if the agent has none, or if its last one ended with an earlier lock.
    pub(crate) fn get_or_create_session(&mut self, agent: &Arc<Agent>) -> Result<&mut Session, RefusalCode> {
        if agent.has_ended.load(Ordering::Relaxed) {
            return Err(RefusalCode::Revoked);
        }
        let is_locked = self.require_unlocked().is_err();
        let current = self.sessions.get(&agent.id);
        if current.is_none_or(|session| session.end_reason == Some(EndReason::Locked) && !is_locked) {
            let end_reason =
                self.bans.get(&agent.process).copied().or(is_locked.then_some(EndReason::Locked));
            let was_approved_before =
                agent.identity.fingerprint().is_some_and(|digest| self.approved_programs.contains(&digest));
            let session = Session::new(agent.clone(), end_reason, was_approved_before);
            self.sessions.insert(agent.id, session);
            self.notify_subscribers();
        }
        self.sessions.get_mut(&agent.id).ok_or(RefusalCode::Revoked)
    }

    pub(crate) fn find_session(&self, id: Id) -> Option<&Session> {
        self.sessions.values().find(|session| session.id == id)
    }

    pub(crate) fn approve_session(&mut self, agent_id: AgentId) {
        let Some(session) = self.sessions.get_mut(&agent_id) else { return };
        session.ensure_logged(&self.log);
        session.is_approved = true;
        self.log.append_event(&Event::SessionApproved { session: session.id });
        if let Some(fingerprint) = session.agent.identity.fingerprint() {
            self.approved_programs.retain(|other| *other != fingerprint);
            self.approved_programs.push(fingerprint);
            self.approved_programs
                .drain(..self.approved_programs.len().saturating_sub(MAX_APPROVED_PROGRAMS));
        }
        self.notify_subscribers();
    }

    /// Closes the session's connections and cancels its approval requests.
    pub(crate) fn end_session(&mut self, agent_id: AgentId, reason: EndReason) {
        let Some(session) = self.sessions.get_mut(&agent_id).filter(|session| session.end_reason.is_none())
        else {
            return;
        };
        session.end_reason = Some(reason);
        session.revoke_grants(|_| true, to_refusal_code(reason));
        self.approvals.cancel_requests(|request| request.call.session == session.id, to_refusal_code(reason));
        if session.is_logged {
            self.log.append_event(&Event::SessionEnded { session: session.id, reason });
        }
        self.notify_subscribers();
    }

    /// Ends `agent`'s session and its process's unapproved sessions, and refuses new ones until the process exits.
    pub(crate) fn ban_process(&mut self, agent: &Agent, reason: EndReason) {
        self.bans.insert(agent.process, reason);
        let affected = self.sessions.values().filter(|session| {
            session.agent.id == agent.id || session.agent.process == agent.process && !session.is_approved
        });
        for agent_id in affected.map(|session| session.agent.id).collect::<Vec<_>>() {
            self.end_session(agent_id, reason);
        }
        self.notify_subscribers();
    }

    /// Sessions approved before the last lock whose agents still run. An unlock can approve them again.
    pub(crate) fn list_resumable_sessions(&self) -> impl Iterator<Item = &Session> {
        self.sessions.values().filter(|session| {
            session.is_approved
                && session.end_reason == Some(EndReason::Locked)
                && !self.bans.contains_key(&session.agent.process)
                && session.agent.is_current()
        })
    }
}
