//! A session is one agent between two locks: from its first call until its exit, a denial or the lock.

use std::{collections::HashMap, mem, sync::Arc};

use http::Extensions;
use sealpoint_audit::{AgentIdentity, EndReason, Event, Log};
use sealpoint_types::{Id, RefusalCode};

use crate::{
    agent::Agent,
    revocation::{Revocable, RevocationScope},
};

pub(crate) struct Session {
    pub(crate) id: Id,
    pub(crate) agent: Arc<Agent>,
    pub(crate) is_approved: bool,
    pub(crate) end_reason: Option<EndReason>,
    /// A session is logged together with its first record, so the refusal rate limit covers sessions too.
    pub(crate) is_logged: bool,
    was_approved_before: bool,
    grants: HashMap<String, Arc<Grant>>,
}

/// One session's use of one key. It owns the connections, so none is shared across sessions or locks.
pub(crate) struct Grant {
    pub(crate) revocation: RevocationScope,
    pub(crate) protocol_state: Revocable<Extensions>,
}

impl Session {
    /// An unapproved session. With an `end_reason`, it exists only to attribute refusals.
    pub(crate) fn new(agent: Arc<Agent>, end_reason: Option<EndReason>, was_approved_before: bool) -> Self {
        Self {
            id: Id::random(),
            agent,
            is_approved: false,
            end_reason,
            is_logged: false,
            was_approved_before,
            grants: HashMap::new(),
        }
    }

    pub(crate) fn identity(&self) -> AgentIdentity {
        AgentIdentity { approved_before: self.was_approved_before, ..self.agent.identity.clone() }
    }

    pub(crate) fn check_active(&self) -> Result<(), RefusalCode> {
        self.end_reason.map_or(Ok(()), |reason| Err(to_refusal_code(reason)))
    }

    pub(crate) fn get_or_create_grant(&mut self, key: &str) -> Arc<Grant> {
        if let Some(grant) = self.grants.get(key) {
            return grant.clone();
        }
        let revocation = RevocationScope::default();
        let grant = Arc::new(Grant { protocol_state: revocation.register(Extensions::new()), revocation });
        self.grants.insert(key.into(), grant.clone());
        grant
    }

    pub(crate) fn revoke_grants(&mut self, key_filter: impl Fn(&str) -> bool, reason: RefusalCode) {
        self.grants
            .extract_if(|key, _| key_filter(key))
            .for_each(|(_, grant)| grant.revocation.revoke(reason));
    }

    pub(crate) fn ensure_logged(&mut self, log: &Log) {
        if !mem::replace(&mut self.is_logged, true) {
            log.append_event(&Event::SessionOpened { session: self.id, agent: Box::new(self.identity()) });
            if let Some(reason) = self.end_reason {
                log.append_event(&Event::SessionEnded { session: self.id, reason });
            }
        }
    }

    /// Estimates how many bytes [`Self::ensure_logged`] would add to the log.
    pub(crate) fn estimate_unlogged_bytes(&self) -> usize {
        const RECORD_OVERHEAD: usize = 200;
        if self.is_logged {
            return 0;
        }
        RECORD_OVERHEAD + serde_json::to_vec(&self.agent.identity).map_or(0, |json| json.len())
    }
}

/// The code that callers receive when their session ends for `reason`.
pub(crate) fn to_refusal_code(reason: EndReason) -> RefusalCode {
    match reason {
        EndReason::Locked => RefusalCode::Locked,
        EndReason::Denied => RefusalCode::Denied,
        EndReason::Revoked | EndReason::Exited | EndReason::Exec | EndReason::Restart => RefusalCode::Revoked,
    }
}
