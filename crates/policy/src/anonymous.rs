//! Records a call to a public binding that is sent without its key, because authorization failed.

use std::sync::Arc;

use sealpoint_audit::{Call, Event};
use sealpoint_types::RefusalCode;

use crate::{
    agent::{Agent, AgentId},
    engine::PolicyEngine,
    request::Request,
};

/// Logs one record on drop: `Event::Anonymous` after [`Self::mark_sending`], and otherwise `Event::Refused`.
pub struct AnonymousCall {
    policy: PolicyEngine,
    /// `None` if the agent has ended, so that no session can hold the record.
    attribution: Option<(AgentId, Call)>,
    code: RefusalCode,
    is_sent: bool,
    /// The target's response status, once it is known.
    pub status: Option<u32>,
    /// The number of secrets that were redacted before the response's head was forwarded.
    pub redacted: u64,
}

impl PolicyEngine {
    /// Must follow each refusal for which [`Request::continues_anonymously`] is true: it has no other record.
    pub fn begin_anonymous_call(
        &self,
        agent: &Arc<Agent>,
        request: &Request,
        cause: RefusalCode,
    ) -> AnonymousCall {
        let attribution = self.state().resolve_request(agent, request).ok().map(|(call, _)| (agent.id, call));
        AnonymousCall {
            policy: self.clone(),
            attribution,
            code: cause,
            is_sent: false,
            status: None,
            redacted: 0,
        }
    }
}

impl AnonymousCall {
    pub fn mark_sending(&mut self) {
        self.is_sent = true;
    }

    /// Records that the call failed with `code` before any byte was sent.
    pub fn mark_unsent(&mut self, code: RefusalCode) {
        (self.is_sent, self.code) = (false, code);
    }
}

impl Drop for AnonymousCall {
    fn drop(&mut self) {
        let Some((agent_id, call)) = self.attribution.take() else { return };
        let (code, status, redacted, mut state) =
            (self.code, self.status, self.redacted, self.policy.state());
        if self.is_sent {
            state.record_rate_limited(agent_id, call, |call| Event::Anonymous {
                call,
                code,
                status,
                redacted,
            });
        } else {
            state.record_refusal(agent_id, call, code);
        }
    }
}
