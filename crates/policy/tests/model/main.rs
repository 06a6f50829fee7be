//! Checks the policy engine against a reference model, over random sequences of events.
#![allow(clippy::unwrap_used)]

mod reference;

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use reference::{AGENT_COUNT, CallSpec, Model, Step, TARGETS, Target};
use sealpoint_audit::{AgentIdentity, EndReason, LockCause, Log, LogSigner, LogTail};
use sealpoint_crypto::{Secret, sha256};
use sealpoint_policy::*;
use sealpoint_types::{
    Action, Channel, Effect, Endpoint, Origin, ProcessId, Protocol, RefusalCode, ScreenState,
};
use sealpoint_vault::{Binding, Contents, CredentialSecret, Key, KeyInfo, PerCall, SshHost, Vault};
use tempfile::TempDir;

const PIN: &str = "4821";

static CONTENTS: LazyLock<Contents> = LazyLock::new(|| {
    let directory = TempDir::new().unwrap();
    let passphrase = Secret::new("plum orchard lantern seventy");
    let mut contents = Vault::create(&directory.path().join("vault"), &passphrase).unwrap().0.contents;
    for target in TARGETS.into_iter().filter(|target| *target != Target::Unbound) {
        let name = target.name();
        let secret = CredentialSecret::default().with_secret("value", Secret::new("a key's value"));
        let info = if target.is_ssh() {
            contents.hosts.push(SshHost {
                alias: name.clone(),
                user: "deploy".into(),
                host: name.clone(),
                port: 22,
                key: name.clone(),
                host_keys: vec!["SHA256:pinned".into()],
                host_cas: Vec::new(),
                jump: (target == Target::SshBehindPerCall).then(|| Target::SshPerCall.name()),
            });
            KeyInfo { protocol: Protocol::Ssh, ..KeyInfo::new(&name) }
        } else {
            KeyInfo { bindings: vec![Binding::new(&name, "bearer", false).unwrap()], ..KeyInfo::new(&name) }
        };
        let mut key = Key { info, secret };
        key.info.read_only = target == Target::ReadOnly;
        key.info.per_call = match target {
            Target::PerCall | Target::SshPerCall => PerCall::Always,
            Target::PerWrite => PerCall::Writes,
            _ => PerCall::Never,
        };
        contents.keys.push(key);
    }
    contents.pin = Some(Secret::new(PIN));
    contents.settings.approval_wait = Duration::ZERO;
    contents
});

struct TestAgent {
    agent: Arc<Agent>,
    is_running: Arc<AtomicBool>,
    process: ProcessId,
}

impl TestAgent {
    fn new(process: ProcessId) -> Self {
        let is_running = Arc::new(AtomicBool::new(true));
        let (identity, flag) =
            (AgentIdentity { pid: process.pid, ..AgentIdentity::default() }, is_running.clone());
        let agent = Agent::new(process, identity, KeyScope::default(), move || flag.load(Ordering::Relaxed));
        Self { agent: Arc::new(agent), is_running, process }
    }
}

struct Harness {
    policy: PolicyEngine,
    contents: Contents,
    clock: Arc<Mutex<ClockReading>>,
    /// An agent's PID is its index.
    agents: Vec<TestAgent>,
    /// Every permit issued, in the order of `Model::permits`.
    permits: Vec<Permit>,
}

impl Harness {
    fn list_requests(&self, agent_index: usize) -> Vec<ApprovalRequestView> {
        let requests = self.policy.take_snapshot().approval_requests;
        requests.into_iter().filter(|request| request.agent.pid == agent_index as u32).collect()
    }

    async fn authorize_call(&mut self, agent_index: usize, call: CallSpec) -> Result<(), RefusalCode> {
        let name = call.target.name();
        let (protocol, endpoint) = if call.target.is_ssh() {
            (Protocol::Ssh, Endpoint::Host(name))
        } else {
            (Protocol::Http, Endpoint::Address { origin: Origin::new(&name, 443, true), path: "/".into() })
        };
        let operation = format!("{:?}", call.effect);
        let digest = sha256(&[operation.as_bytes()]);
        let action = Action { protocol, endpoint, operation, effect: call.effect };
        let request =
            Request { channel: Channel::Mcp, action, key: None, deadline: None, allows_anonymous: false };
        let payload = async { Ok(ApprovalPayload { digest, preview: String::new(), omitted_bytes: 0 }) };
        let permit = self.policy.authorize(&self.agents[agent_index].agent, &request, payload).await;
        self.permits.push(permit.map_err(|refusal| refusal.code)?);
        Ok(())
    }

    async fn apply_step(&mut self, step: Step, model: &mut Model) {
        match step {
            Step::Lock => self.policy.lock(LockCause::Command),
            Step::Sleep => self.clock.lock().suspended += Duration::from_secs(5),
            Step::LockScreen => {
                self.policy.set_screen_state(ScreenState::Locked);
                self.policy.set_screen_state(ScreenState::Unlocked);
            }
            Step::Unlock => self.policy.unlock(&self.contents, &UnlockOptions::default()).unwrap(),
            Step::AdvanceHours(hours) => {
                self.clock.lock().uptime += Duration::from_hours(hours);
                self.policy.tick();
            }
            Step::Call(index, call) => {
                assert_eq!(self.authorize_call(index, call).await, model.authorize(index, call))
            }
            Step::Approve(index) => {
                if let Some(request) = self.list_requests(index).first() {
                    self.policy.approve_request(request.id).unwrap();
                }
            }
            Step::Deny(index) => {
                if let Some(request) = self.list_requests(index).first() {
                    self.policy.deny_request(request.id).unwrap();
                }
            }
            Step::EnterPin { is_correct } => {
                let result = self.policy.check_pin(&Secret::new(if is_correct { PIN } else { "0000" }));
                assert_eq!(result.is_ok(), is_correct && model.is_unlocked());
            }
            Step::EditKey(target) => {
                let key = self.contents.keys.iter_mut().find(|key| key.info.name == target.name()).unwrap();
                key.info.env.push("EDITED".into());
                self.policy.reload_contents(&self.contents);
            }
            Step::Revoke(index) => {
                let sessions = self.policy.take_snapshot().sessions;
                if let Some(session) = sessions.iter().find(|session| session.agent.pid == index as u32) {
                    self.policy.revoke_session(session.id).unwrap();
                }
            }
            Step::Exit(index) | Step::Exec(index) => {
                let TestAgent { agent, is_running, process } = &self.agents[index];
                let is_exec = matches!(step, Step::Exec(_));
                is_running.store(false, Ordering::Relaxed);
                self.policy.remove_agent(agent, if is_exec { EndReason::Exec } else { EndReason::Exited });
                // After an exit, the next process reuses the PID.
                let start_marker = process.start_marker + u64::from(!is_exec);
                self.agents[index] = TestAgent::new(ProcessId { start_marker, ..*process });
            }
        }
        model.apply_step(step);
    }

    fn assert_matches_model(&self, model: &Model) {
        assert_eq!(self.policy.vault_state().is_unlocked(), model.is_unlocked());
        for index in 0..AGENT_COUNT {
            let kinds: Vec<_> = self.list_requests(index).iter().map(|request| request.kind).collect();
            assert_eq!(kinds, model.list_pending_kinds(index));
        }
        assert_eq!(self.permits.len(), model.permits.len());
        for (permit, expected) in self.permits.iter().zip(&model.permits) {
            assert_eq!(permit.get_secret(&permit.key().name).is_ok(), expected.is_valid);
            assert_eq!(permit.revocation().register(()).with(|()| ()).is_some(), expected.is_valid);
        }
    }
}

fn generate_step() -> impl Strategy<Value = Step> {
    let call = (select(&TARGETS), select(&[Effect::Read, Effect::Write, Effect::CreateAccess]))
        .prop_map(|(target, effect)| CallSpec { target, effect });
    prop_oneof![
        2 => select(&[Step::Lock, Step::Sleep, Step::LockScreen, Step::AdvanceHours(3), Step::AdvanceHours(5)]),
        4 => Just(Step::Unlock),
        30 => (0..AGENT_COUNT, call).prop_map(|(index, call)| Step::Call(index, call)),
        12 => (0..AGENT_COUNT).prop_map(Step::Approve),
        4 => any::<bool>().prop_map(|is_correct| Step::EnterPin { is_correct }),
        3 => select(&TARGETS[1..]).prop_map(Step::EditKey),
        3 => (0..AGENT_COUNT).prop_flat_map(|index| {
            select(vec![Step::Deny(index), Step::Revoke(index), Step::Exit(index), Step::Exec(index)])
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 150, ..ProptestConfig::default() })]

    #[test]
    fn policy_engine_matches_reference_model(steps in prop::collection::vec(generate_step(), 1..160)) {
        let (directory, clock) = (TempDir::new().unwrap(), Arc::new(Mutex::new(ClockReading::default())));
        let tail = LogTail::find(directory.path(), CONTENTS.root.verifying_key(), 0, None).unwrap();
        let signer = LogSigner::endorsed_by(&CONTENTS.root);
        let log = Log::open(directory.path(), signer, CONTENTS.log_recipient(), &tail).unwrap();
        let policy = PolicyEngine::new(log.clone(), { let clock = clock.clone(); move || *clock.lock() });
        let agents = (0..AGENT_COUNT as u32).map(|pid| TestAgent::new(ProcessId { pid, start_marker: 0 })).collect();
        let mut harness = Harness { policy, contents: CONTENTS.clone(), clock, agents, permits: Vec::new() };
        let mut model = Model::default();
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            for step in steps {
                harness.apply_step(step, &mut model).await;
                harness.assert_matches_model(&model);
            }
        });
        log.close().wait().unwrap();
    }
}
