//! The specified behaviour of the policy engine, independent of its implementation.

use sealpoint_audit::ApprovalKind;
use sealpoint_types::{Effect, RefusalCode};

pub(crate) const AGENT_COUNT: usize = 2;
const AUTO_LOCK_HOURS: u64 = 8;
const MAX_WRONG_PINS: u8 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Lock,
    Unlock,
    Sleep,
    LockScreen,
    AdvanceHours(u64),
    Call(usize, CallSpec),
    /// Approves the agent's oldest pending request.
    Approve(usize),
    Deny(usize),
    EnterPin {
        is_correct: bool,
    },
    EditKey(Target),
    Revoke(usize),
    Exit(usize),
    Exec(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CallSpec {
    pub(crate) target: Target,
    pub(crate) effect: Effect,
}

/// Each target except `Unbound` has its own key, with the restriction that it is named after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Unbound,
    Unrestricted,
    PerCall,
    PerWrite,
    ReadOnly,
    Ssh,
    SshPerCall,
    /// Has an unrestricted key, and `SshPerCall` as its jump host.
    SshBehindPerCall,
}

pub(crate) const TARGETS: [Target; 8] = {
    use Target::*;
    [Unbound, Unrestricted, PerCall, PerWrite, ReadOnly, Ssh, SshPerCall, SshBehindPerCall]
};

impl Target {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn is_ssh(self) -> bool {
        matches!(self, Self::Ssh | Self::SshPerCall | Self::SshBehindPerCall)
    }
}

#[derive(Default)]
pub(crate) struct Model {
    /// `None` while locked.
    remaining_hours: Option<u64>,
    wrong_pin_count: u8,
    agents: [AgentModel; AGENT_COUNT],
    pub(crate) permits: Vec<PermitModel>,
}

pub(crate) struct PermitModel {
    agent_index: usize,
    target: Target,
    pub(crate) is_valid: bool,
}

#[derive(Default)]
struct AgentModel {
    has_session: bool,
    is_approved: bool,
    has_session_request: bool,
    ban: Option<RefusalCode>,
    /// Per-call requests, oldest first, each with its unused decision.
    call_requests: Vec<(CallSpec, Option<Result<(), RefusalCode>>)>,
}

impl AgentModel {
    fn with_ban(ban: Option<RefusalCode>) -> Self {
        Self { ban, ..Self::default() }
    }

    fn decide_oldest_request(&mut self, decision: Result<(), RefusalCode>) {
        if std::mem::take(&mut self.has_session_request) {
            (self.is_approved, self.ban) = (decision.is_ok(), decision.err());
        } else if let Some((_, pending)) =
            self.call_requests.iter_mut().find(|(_, decision)| decision.is_none())
        {
            *pending = Some(decision);
        }
    }
}

impl Model {
    pub(crate) fn is_unlocked(&self) -> bool {
        self.remaining_hours.is_some()
    }

    pub(crate) fn list_pending_kinds(&self, agent_index: usize) -> Vec<ApprovalKind> {
        let agent = &self.agents[agent_index];
        let calls = agent.call_requests.iter().filter(|(_, decision)| decision.is_none());
        let session = agent.has_session_request.then_some(ApprovalKind::Session);
        session.into_iter().chain(calls.map(|_| ApprovalKind::Call)).collect()
    }

    pub(crate) fn authorize(&mut self, agent_index: usize, call: CallSpec) -> Result<(), RefusalCode> {
        self.remaining_hours.ok_or(RefusalCode::Locked)?;
        let agent = &mut self.agents[agent_index];
        agent.has_session = true;
        let needs_call_approval = match (call.target, call.effect) {
            (Target::Unbound, _) => return Err(RefusalCode::NoKey),
            (Target::ReadOnly, Effect::Write | Effect::CreateAccess) => return Err(RefusalCode::OutOfScope),
            (_, Effect::CreateAccess) => true,
            (Target::PerCall | Target::SshPerCall | Target::SshBehindPerCall, _) => true,
            (Target::PerWrite, effect) => effect == Effect::Write,
            (Target::Unrestricted | Target::ReadOnly | Target::Ssh, _) => false,
        };
        agent.ban.map_or(Ok(()), Err)?;
        if !agent.is_approved {
            agent.has_session_request = true;
            return Err(RefusalCode::Pending);
        }
        if needs_call_approval {
            let Some(index) = agent.call_requests.iter().position(|(requested, _)| *requested == call) else {
                agent.call_requests.push((call, None));
                return Err(RefusalCode::Pending);
            };
            let decision = agent.call_requests[index].1.ok_or(RefusalCode::Pending)?;
            agent.call_requests.remove(index);
            decision?;
        }
        self.permits.push(PermitModel { agent_index, target: call.target, is_valid: true });
        Ok(())
    }

    pub(crate) fn apply_step(&mut self, step: Step) {
        match step {
            Step::Call(..) | Step::EnterPin { is_correct: true } => {}
            Step::Lock | Step::Sleep | Step::LockScreen => self.lock(),
            Step::Unlock => self.remaining_hours = Some(AUTO_LOCK_HOURS),
            Step::AdvanceHours(hours) => {
                self.agents
                    .iter_mut()
                    .for_each(|agent| agent.call_requests.retain(|(_, decision)| decision.is_none()));
                match self.remaining_hours {
                    Some(remaining) if remaining > hours => self.remaining_hours = Some(remaining - hours),
                    _ => self.lock(),
                }
            }
            Step::Approve(index) => self.agents[index].decide_oldest_request(Ok(())),
            Step::Deny(index) => self.agents[index].decide_oldest_request(Err(RefusalCode::Denied)),
            Step::EnterPin { is_correct: false } => {
                self.wrong_pin_count += u8::from(self.is_unlocked());
                if self.wrong_pin_count == MAX_WRONG_PINS {
                    self.lock();
                }
            }
            Step::EditKey(edited) => {
                let is_affected = |target: Target| target == edited || target.is_ssh() && edited.is_ssh();
                self.permits.iter_mut().for_each(|permit| permit.is_valid &= !is_affected(permit.target));
                for agent in &mut self.agents {
                    agent.call_requests.retain(|(call, _)| !is_affected(call.target));
                }
            }
            Step::Revoke(index) => {
                if self.agents[index].has_session && self.agents[index].ban.is_none() {
                    self.agents[index] = AgentModel::with_ban(Some(RefusalCode::Revoked));
                }
            }
            Step::Exit(index) => self.agents[index] = AgentModel::default(),
            Step::Exec(index) => self.agents[index] = AgentModel::with_ban(self.agents[index].ban),
        }
        for permit in &mut self.permits {
            permit.is_valid &= self.agents[permit.agent_index].is_approved;
        }
    }

    fn lock(&mut self) {
        (self.remaining_hours, self.wrong_pin_count) = (None, 0);
        self.agents.iter_mut().for_each(|agent| *agent = AgentModel::with_ban(agent.ban));
    }
}
