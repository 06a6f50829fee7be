//! The authorization checks. `evaluate_policy` runs checks 1 to 4 and `Authorized::sync_intent` runs check 5.
//! The protocol performs steps 6 and 7 with the [`Permit`].

use std::{sync::Arc, time::Duration};

use sealpoint_audit::{ApprovalKind, Call, EndReason};
use sealpoint_types::{Channel, Effect, Origin, Refusal, RefusalCode};
use tokio::time::{Instant, timeout_at};

use crate::{
    access::Access,
    agent::Agent,
    approvals::PendingDecision,
    engine::PolicyEngine,
    permit::{Authorized, Permit},
    request::{ApprovalPayload, Request},
    routing::{ResolvedEndpoint, RoutingTable, key_scope_refusal},
    session::{Grant, to_refusal_code},
    state::State,
};

/// The size of the records that close an approval request and end its session.
const CLOSING_RECORD_BYTES: usize = 300;

enum Evaluation {
    AwaitingApproval(PendingDecision, Duration),
    PayloadRequired,
    Allowed(ResolvedEndpoint, Arc<Grant>, Arc<RoutingTable>),
}

/// Logs `Event::Refused` on drop unless authorization succeeded, so a cancelled request is recorded too.
struct AuthorizationAttempt<'a> {
    policy: &'a PolicyEngine,
    agent: &'a Arc<Agent>,
    call: Option<Call>,
    refusal_code: RefusalCode,
    approval_deadline: Option<Instant>,
}

impl PolicyEngine {
    /// Runs the authorization checks. Dropping the future cancels the request.
    ///
    /// `payload` is awaited only if a per-call approval is needed, so an unapproved agent cannot have a body buffered.
    pub async fn authorize(
        &self,
        agent: &Arc<Agent>,
        request: &Request,
        payload: impl Future<Output = Result<ApprovalPayload, Refusal>>,
    ) -> Result<Permit, Refusal> {
        let mut attempt = AuthorizationAttempt::new(self, agent);
        let result = attempt.run_checks(request, payload).await;
        let authorized = result.inspect_err(|refusal| {
            attempt.refusal_code = refusal.code;
            attempt.call.take_if(|_| request.continues_anonymously(refusal.code));
        })?;
        authorized.sync_intent(attempt.approval_deadline.is_some()).await
    }

    /// Records a request that its protocol rejected before authorization. A locked vault takes precedence as the reason.
    pub fn record_refusal(&self, agent: &Arc<Agent>, request: &Request, refusal: Refusal) -> Refusal {
        let mut state = self.state();
        let refusal = state.require_unlocked().err().map_or(refusal, Refusal::from);
        if !request.continues_anonymously(refusal.code)
            && let Ok((call, _)) = state.resolve_request(agent, request)
        {
            state.record_refusal(agent.id, call, refusal.code);
        }
        refusal
    }

    /// Asks the operator to add a key for `path` on `origin`, or for any path if it is empty. Returns true once there
    /// is one, and false if the operator declines.
    pub async fn request_credential(
        &self,
        agent: &Arc<Agent>,
        origin: &Origin,
        path: &str,
        purpose: &str,
    ) -> Result<bool, Refusal> {
        let mut attempt = AuthorizationAttempt::new(self, agent);
        loop {
            let evaluation = self.state().evaluate_credential_request(agent, origin, path, purpose)?;
            let Some((kind, pending, timeout)) = evaluation else { return Ok(true) };
            match attempt.await_decision(pending, timeout).await {
                Err(RefusalCode::Denied) if kind == ApprovalKind::Credential => return Ok(false),
                decision => decision?,
            }
        }
    }

    /// Lists what the agent's session may use. This is not an action, so it needs no approval.
    pub fn list_access(&self, agent: &Agent) -> Result<Access, Refusal> {
        let mut state = self.state();
        state.require_unlocked()?;
        let session = state.sessions.get(&agent.id);
        let is_approved = session.is_some_and(|session| session.is_approved && session.end_reason.is_none());
        match state.bans.get(&agent.process) {
            Some(reason) if !is_approved => Err(to_refusal_code(*reason).into()),
            _ => Ok(Access::new(&state.routing_table, &agent.scope)),
        }
    }
}

impl<'a> AuthorizationAttempt<'a> {
    fn new(policy: &'a PolicyEngine, agent: &'a Arc<Agent>) -> Self {
        Self { policy, agent, call: None, refusal_code: RefusalCode::Pending, approval_deadline: None }
    }

    async fn run_checks(
        &mut self,
        request: &Request,
        payload_future: impl Future<Output = Result<ApprovalPayload, Refusal>>,
    ) -> Result<Authorized, Refusal> {
        let (mut payload_future, mut payload) = (Some(payload_future), None);
        loop {
            // All checks run again after each wait, because any state may have changed during it.
            let evaluation =
                self.policy.state().evaluate_policy(self.agent, request, payload.as_ref(), &mut self.call)?;
            match evaluation {
                Evaluation::Allowed(endpoint, grant, routing_table) => {
                    let call = self.call.take().expect("evaluate_policy sets the call");
                    return Ok(Authorized::new(self.policy.clone(), call, endpoint, grant, routing_table));
                }
                Evaluation::PayloadRequired => {
                    payload =
                        Some(Box::pin(payload_future.take().expect("the payload is required once")).await?)
                }
                Evaluation::AwaitingApproval(pending, timeout) => {
                    let remaining = request.deadline.map_or(timeout, |deadline| deadline - Instant::now());
                    Box::pin(self.await_decision(pending, timeout.min(remaining))).await?
                }
            }
            if !self.agent.is_current() {
                self.policy.remove_agent(self.agent, EndReason::Exec);
                return Err(RefusalCode::Revoked.into());
            }
        }
    }

    async fn await_decision(
        &mut self,
        mut pending: PendingDecision,
        timeout: Duration,
    ) -> Result<(), RefusalCode> {
        let deadline = *self.approval_deadline.get_or_insert_with(|| Instant::now() + timeout);
        let received = timeout_at(deadline, pending.decision.wait_for(Option::is_some)).await;
        let decision = received.ok().and_then(|decision| *decision.ok()?).ok_or(RefusalCode::Pending)?;
        decision.inspect_err(|_| self.policy.state().approvals.remove_request(pending.request_id))
    }
}

impl Drop for AuthorizationAttempt<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.policy.state().record_refusal(self.agent.id, call, self.refusal_code);
        }
    }
}

impl State {
    /// Sets `logged_call` to the request's log entry, also when the request is refused.
    fn evaluate_policy(
        &mut self,
        agent: &Arc<Agent>,
        request: &Request,
        payload: Option<&ApprovalPayload>,
        logged_call: &mut Option<Call>,
    ) -> Result<Evaluation, Refusal> {
        let (call, endpoint) = self.resolve_request(agent, request)?;
        if logged_call.as_ref().is_some_and(|previous| previous.session != call.session) {
            // The vault was locked and unlocked during the wait. A request does not carry over.
            return Err(RefusalCode::Locked.into());
        }
        let call = logged_call.insert(call);

        // 1. The vault is unlocked.
        self.require_unlocked()?;

        // 2. A key is bound, and the action is in its scope.
        let (endpoint, effect) = (endpoint?, request.action.effect);
        if endpoint.key().read_only && effect != Effect::Read {
            let cause =
                format!("The key {} is read-only, and this action may be a write", endpoint.key().name);
            return Err(Refusal::new(RefusalCode::OutOfScope, cause));
        }

        // 3. The session is approved.
        let session = self.sessions.get_mut(&agent.id).ok_or(RefusalCode::Revoked)?;
        session.check_active()?;
        let required_approval = if !session.is_approved {
            Some((ApprovalKind::Session, None))
        // 4. The call is approved, if its key or its effect requires that.
        } else if endpoint.needs_call_approval(effect) {
            let Some(payload) = payload else { return Ok(Evaluation::PayloadRequired) };
            Some((ApprovalKind::Call, Some(payload)))
        } else {
            None
        };
        if let Some((kind, payload)) = required_approval
            && let Some(pending) = self.request_approval(agent, kind, call, payload, effect)?
        {
            return Ok(Evaluation::AwaitingApproval(pending, self.routing_table.settings.approval_wait));
        }
        let session = self.sessions.get_mut(&agent.id).ok_or(RefusalCode::Revoked)?;
        let grant = session.get_or_create_grant(&endpoint.key().name);
        Ok(Evaluation::Allowed(endpoint, grant, self.routing_table.clone()))
    }

    /// Any process can request a session approval, so its records are charged to the budget for refusals.
    fn request_approval(
        &mut self,
        agent: &Agent,
        kind: ApprovalKind,
        call: &Call,
        payload: Option<&ApprovalPayload>,
        effect: Effect,
    ) -> Result<Option<PendingDecision>, Refusal> {
        let session = self.sessions.get_mut(&agent.id).ok_or(RefusalCode::Revoked)?;
        let prepare_record = || {
            let (mut call, extra_bytes) =
                (call.clone(), session.estimate_unlogged_bytes() + CLOSING_RECORD_BYTES);
            (session.is_approved || self.refusal_limiter.try_charge(&mut call, extra_bytes, self.now.uptime))
                .then(|| {
                    session.ensure_logged(&self.log);
                    call
                })
        };
        let pending = self.approvals.request_approval(kind, call, payload, effect, prepare_record)?;
        self.notify_subscribers();
        Ok(pending)
    }

    /// Returns the decision to wait for, or `None` if a key exists. Only an approved session can show `purpose` to
    /// the operator.
    fn evaluate_credential_request(
        &mut self,
        agent: &Arc<Agent>,
        origin: &Origin,
        path: &str,
        purpose: &str,
    ) -> Result<Option<(ApprovalKind, PendingDecision, Duration)>, Refusal> {
        self.require_unlocked()?;
        let routing_table = self.routing_table.clone();
        let session = self.get_or_create_session(agent)?;
        session.check_active()?;
        let find_routes = |path| routing_table.find_path_routes(&origin.host, origin.port, path);
        if find_routes(path).any(|route| agent.scope.contains(&route.key.name)) {
            return Ok(None);
        } else if find_routes(path).next().is_some() {
            return Err(key_scope_refusal());
        }
        // The target prefills the new key's binding, and a host's first key should not be limited to one URL.
        let target = format!("{origin}{}", if find_routes("").next().is_some() { path } else { "" });
        let action = "request_credential".into();
        let digest = sealpoint_crypto::sha256(&[target.as_bytes()]);
        let payload = ApprovalPayload { digest, preview: purpose.into(), omitted_bytes: 0 };
        let (kind, payload) = if session.is_approved {
            (ApprovalKind::Credential, Some(&payload))
        } else {
            (ApprovalKind::Session, None)
        };
        let call = Call { session: session.id, channel: Channel::Mcp, key: None, target, action };
        let pending = self.request_approval(agent, kind, &call, payload, Effect::Read)?;
        Ok(pending.map(|pending| (kind, pending, routing_table.settings.approval_wait)))
    }

    /// Returns the request's log entry, and its endpoint or the reason why no key reaches that.
    pub(crate) fn resolve_request(
        &mut self,
        agent: &Arc<Agent>,
        request: &Request,
    ) -> Result<(Call, Result<ResolvedEndpoint, Refusal>), RefusalCode> {
        let session = self.get_or_create_session(agent)?.id;
        let endpoint = self.routing_table.resolve_endpoint(request, &agent.scope);
        let host_address = match &endpoint {
            Ok(ResolvedEndpoint::Host(hops)) => hops.last().map(|(host, _)| host.address()),
            Ok(ResolvedEndpoint::Address(..)) | Err(_) => None,
        };
        let call = Call {
            session,
            channel: request.channel,
            key: endpoint.as_ref().ok().map(|endpoint| endpoint.key().name.clone()),
            target: host_address.unwrap_or_else(|| request.action.endpoint.to_string()),
            action: request.action.operation.clone(),
        };
        Ok((call, endpoint))
    }
}
