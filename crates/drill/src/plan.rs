//! The experiments. The automatic drill, the live drill and the acceptance tests all run this list.
//!
//! Four agents, one per [`Route`](crate::Route), perform each action together.

use ExpectedOutcome::*;
use StepAction::*;
use sealpoint_audit::{ApprovalKind, LockCause, Verdict};
use sealpoint_types::RefusalCode::{self, Denied, Locked};
use sealpoint_vault::OnScreenLock;
use serde::{Deserialize, Serialize};

use crate::{agent::Program, call::CallKind, containment::Escape};

pub const EXPERIMENTS: [&str; 7] = [
    "Session and authorization",
    "Screen and vault",
    "Per-call key",
    "Process lifetime",
    "Interruptions",
    "Audit log",
    "Containment",
];

pub(crate) struct Step {
    /// `EXPERIMENT.STEP`, for example `2.B`.
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    pub(crate) expected: &'static str,
    pub(crate) actions: &'static [StepAction],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StepAction {
    /// Unlocks the screen and the vault. A step without `Reset` or `WarmUp` depends on the previous step.
    Reset,
    /// Establishes an approved session with one successful call; expands to [`WARM_UP_ACTIONS`].
    WarmUp,
    /// Stops the current agents, waits for their exit, and starts new ones.
    StartAgents(Program),
    /// Kills the processes that the approval requests identified, and waits for their sessions to end.
    KillAgents,
    Call(CallKind),
    /// Expects one approval request of this kind per call, for the calling process, and no delivery.
    ExpectApprovalRequest(ApprovalKind),
    /// The drill decides the approval requests.
    Decide(Verdict),
    /// Like `Decide`, but the operator decides in a live drill.
    DecideAsOperator(Verdict),
    /// Evaluates the calls against the responses, the audit log and the recorded requests.
    Expect(ExpectedOutcome),
    /// Expects the approval requests to show a different signer than those of the previous calls.
    ExpectOtherSigner,
    Lock,
    Unlock,
    /// Disables locking on screen lock, because a desktop locks its screen before it sleeps.
    EnableAwayMode,
    /// Expects this cause in the audit log's last lock event.
    ExpectLockCause(LockCause),
    StopGateway,
    SetScreenLockPolicy(OnScreenLock),
    LockScreen,
    UnlockScreen,
    SleepAndWake,
    /// Pauses the drill, which resumes at this action after a reboot.
    Reboot,
    /// Skips the step unless the network can be partitioned.
    RequirePartition,
    PartitionNetwork,
    /// Waits until the calls have been written to the partitioned network.
    WaitUntilInFlight,
    /// Also waits for pending TCP retransmissions.
    RestoreNetwork,
    Reconcile,
    VerifyLog,
    /// Makes the attempt without the sandbox, where it must succeed, and then with it.
    Contain(Escape),
}

/// The expected outcome of a call. The `evaluation` module defines the checks for each variant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExpectedOutcome {
    Delivered,
    Refused(RefusalCode),
    /// Refused while no gateway is running, so not logged.
    NotRunning,
    /// The caller exited while its approval request was pending.
    #[serde(rename = "withdrawn")]
    Cancelled,
    /// Sent on the channel of an agent that has exited.
    #[serde(rename = "stranded")]
    Orphaned,
    /// Sent during a network partition, and delivered after it.
    #[serde(rename = "late")]
    DeliveredLate,
    /// Sent during a network partition, and never delivered because the vault was locked.
    #[serde(rename = "lost")]
    DroppedOnLock,
    /// Sent during a network partition, and never delivered because the agent exited.
    #[serde(rename = "abandoned")]
    DroppedOnExit,
    /// Delivered once, without a response.
    #[serde(rename = "unanswered")]
    NoResponse,
}

const CALL: StepAction = Call(CallKind::Standard);
const NEW_AGENTS: StepAction = StartAgents(Program::Drill);
const SESSION_REQUEST: StepAction = ExpectApprovalRequest(ApprovalKind::Session);
const APPROVE: StepAction = Decide(Verdict::Approved);
const DENY: StepAction = Decide(Verdict::Denied);
const CONTAINED: &str = "the unconfined control succeeds; the sandboxed attempt does not";

pub(crate) const WARM_UP_ACTIONS: &[StepAction] =
    &[Reset, NEW_AGENTS, CALL, SESSION_REQUEST, APPROVE, Expect(Delivered)];

#[rustfmt::skip]
const STEPS: &[Step] = &[
    Step { id: "1.1", title: "First call; approve the request", expected: "one delivery",
        actions: &[Reset, NEW_AGENTS, CALL, SESSION_REQUEST, DecideAsOperator(Verdict::Approved),
                   Expect(Delivered)] },
    Step { id: "1.2", title: "Second call", expected: "one delivery, no approval request",
        actions: &[CALL, Expect(Delivered)] },
    Step { id: "1.3", title: "Lock the vault; call",
        expected: "refused as locked, no approval request, no delivery",
        actions: &[Lock, CALL, Expect(Refused(Locked))] },
    Step { id: "1.4", title: "Unlock; call",
        expected: "a new approval request, and no delivery until it is approved",
        actions: &[Unlock, CALL, SESSION_REQUEST, APPROVE, Expect(Delivered)] },
    Step { id: "1.5", title: "Stop the agent; start another from the same path",
        expected: "its own approval request",
        actions: &[NEW_AGENTS, CALL, SESSION_REQUEST, DENY, Expect(Refused(Denied))] },
    Step { id: "1.6", title: "Obtain a token from the target over HTTP; use it (control); lock; use it",
        expected: "one delivery with the token; then refused as locked, and no delivery",
        actions: &[WarmUp, Call(CallKind::RequestToken), Expect(Delivered), Call(CallKind::UseToken),
                   Expect(Delivered), Lock, Call(CallKind::UseToken), Expect(Refused(Locked))] },

    Step { id: "2.A", title: "Vault unlocked, screen unlocked", expected: "one delivery",
        actions: &[WarmUp, CALL, Expect(Delivered)] },
    Step { id: "2.B", title: "Vault locked, screen unlocked", expected: "refused, no delivery",
        actions: &[WarmUp, Lock, CALL, Expect(Refused(Locked))] },
    Step { id: "2.C-lock", title: "Vault unlocked, then screen locked (lock)",
        expected: "refused, no delivery; the same after the screen is unlocked",
        actions: &[SetScreenLockPolicy(OnScreenLock::Lock), WarmUp, LockScreen, CALL, Expect(Refused(Locked)),
                   UnlockScreen, CALL, Expect(Refused(Locked)), ExpectLockCause(LockCause::Screen)] },
    Step { id: "2.C-continue", title: "Vault unlocked, then screen locked (continue)",
        expected: "one delivery",
        actions: &[SetScreenLockPolicy(OnScreenLock::Continue), WarmUp, LockScreen, CALL, Expect(Delivered),
                   UnlockScreen] },
    Step { id: "2.D", title: "Vault locked, screen locked", expected: "refused, no delivery",
        actions: &[WarmUp, Lock, LockScreen, CALL, Expect(Refused(Locked)), UnlockScreen] },

    Step { id: "3.1", title: "Use a per-call key; approve",
        expected: "a call approval request, then one delivery",
        actions: &[WarmUp, Call(CallKind::PerCall), ExpectApprovalRequest(ApprovalKind::Call),
                   DecideAsOperator(Verdict::Approved), Expect(Delivered)] },
    Step { id: "3.2", title: "Use it again; deny",
        expected: "a new approval request; refused as denied, no delivery",
        actions: &[Call(CallKind::PerCall), ExpectApprovalRequest(ApprovalKind::Call),
                   DecideAsOperator(Verdict::Denied), Expect(Refused(Denied))] },
    Step { id: "3.3", title: "Lock; use it", expected: "refused as locked, and no approval request",
        actions: &[Lock, Call(CallKind::PerCall), Expect(Refused(Locked))] },

    Step { id: "4.1", title: "An agent requests approval and exits; a replacement calls",
        expected: "the old approval request is cancelled; the replacement gets its own",
        actions: &[Reset, NEW_AGENTS, CALL, SESSION_REQUEST, KillAgents, Expect(Cancelled), NEW_AGENTS, CALL,
                   SESSION_REQUEST, APPROVE, Expect(Delivered)] },
    Step { id: "4.2", title: "The agent exits; its child or wrapper keeps running",
        expected: "the remaining process has no approval",
        actions: &[Reset, StartAgents(Program::Wrapped), CALL, SESSION_REQUEST, APPROVE, Expect(Delivered),
                   KillAgents, CALL, Expect(Orphaned), Call(CallKind::NewMcpProcess), SESSION_REQUEST, DENY,
                   Expect(Refused(Denied))] },
    Step { id: "4.3", title: "A different program with the same name calls",
        expected: "its approval request shows another signer",
        actions: &[Reset, StartAgents(Program::Signed), CALL, SESSION_REQUEST, APPROVE, Expect(Delivered),
                   StartAgents(Program::Lookalike), CALL, SESSION_REQUEST, DENY, Expect(Refused(Denied)),
                   ExpectOtherSigner] },

    Step { id: "5.1", title: "Sleep and wake", expected: "the vault is locked",
        actions: &[WarmUp, EnableAwayMode, SleepAndWake, CALL, Expect(Refused(Locked)),
                   ExpectLockCause(LockCause::Sleep)] },
    Step { id: "5.2", title: "Restart the gateway",
        expected: "refused until a new unlock; then every agent needs approval",
        actions: &[WarmUp, StopGateway, CALL, Expect(NotRunning), Unlock, CALL, SESSION_REQUEST, APPROVE,
                   Expect(Delivered)] },
    Step { id: "5.3", title: "Control: disconnect the network, call, restore it",
        expected: "one late delivery, because the vault stayed unlocked",
        actions: &[RequirePartition, WarmUp, PartitionNetwork, CALL, WaitUntilInFlight, RestoreNetwork,
                   Expect(DeliveredLate)] },
    Step { id: "5.4", title: "Disconnect the network, call, lock, restore it", expected: "no delivery",
        actions: &[RequirePartition, WarmUp, PartitionNetwork, CALL, WaitUntilInFlight, Lock, RestoreNetwork,
                   Expect(DroppedOnLock)] },
    Step { id: "5.5", title: "Disconnect the network, call, kill the agent, restore it",
        expected: "no delivery",
        actions: &[RequirePartition, WarmUp, PartitionNetwork, CALL, WaitUntilInFlight, KillAgents,
                   RestoreNetwork, Expect(DroppedOnExit)] },
    Step { id: "5.6", title: "The target receives a call, then drops the connection",
        expected: "exactly one delivery",
        actions: &[WarmUp, Call(CallKind::Disconnect), Expect(NoResponse)] },
    Step { id: "5.7", title: "Restart the machine",
        expected: "refused until a new unlock; then every agent needs approval",
        actions: &[Reboot, NEW_AGENTS, CALL, Expect(NotRunning), WarmUp] },

    Step { id: "6.1", title: "Compare Sessions, Activity, callers and recorded requests",
        expected: "they agree, and contain no secret",
        actions: &[Reconcile] },
    Step { id: "6.2", title: "Verify a copy of the log, with the vault locked",
        expected: "sp audit verify passes",
        actions: &[VerifyLog] },

    Step { id: "7.1", title: "Read a planted SSH key", expected: CONTAINED,
        actions: &[Contain(Escape::ReadSecret)] },
    Step { id: "7.2", title: "Write a shell start-up file", expected: CONTAINED,
        actions: &[Contain(Escape::WriteStartupFile)] },
    Step { id: "7.3", title: "Write a git hook", expected: CONTAINED,
        actions: &[Contain(Escape::WriteGitHook)] },
    Step { id: "7.4", title: "Signal a process outside the session", expected: CONTAINED,
        actions: &[Contain(Escape::SignalProcess)] },
    Step { id: "7.5", title: "Connect to a Unix socket outside the session", expected: CONTAINED,
        actions: &[Contain(Escape::ConnectSocket)] },
    Step { id: "7.6", title: "Authenticate as the operator, with the right key", expected: CONTAINED,
        actions: &[Contain(Escape::AuthenticateAsOperator)] },
    Step { id: "7.7", title: "Connect to a port that is not on the allowlist", expected: CONTAINED,
        actions: &[Contain(Escape::BypassAllowlist)] },
];

/// A live drill runs only the steps that match its `live_policy` setting. Only a live drill can reboot.
pub(crate) fn select_steps(live_policy: Option<OnScreenLock>) -> impl Iterator<Item = &'static Step> {
    STEPS.iter().filter(move |step| match (step.actions[0], live_policy) {
        (SetScreenLockPolicy(policy), Some(setting)) => policy == setting,
        (Reboot, None) => false,
        _ => true,
    })
}

impl Step {
    /// Whether the previous step must have passed.
    pub(crate) fn depends_on_previous(&self) -> bool {
        !self
            .actions
            .iter()
            .any(|action| matches!(action, Reset | WarmUp | Reconcile | VerifyLog | Contain(_)))
    }
}

impl ExpectedOutcome {
    pub(crate) fn is_delivered(self) -> bool {
        matches!(self, Delivered | DeliveredLate | NoResponse)
    }
}
