//! Maps processes, as the kernel identifies them, to sessions.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use sealpoint_audit::{AgentIdentity, EndReason};
use sealpoint_platform::Process;
use sealpoint_policy::{Agent, KeyScope, PolicyEngine};
use sealpoint_sandbox::{SessionNamespace, verify_confinement};
use sealpoint_types::{Confinement, ProcessId, Refusal, RefusalCode};
use tokio::sync::SetOnce;

use crate::blocking::run_blocking;

const MAX_CLIENTS: usize = 1024;
const MAX_ANCESTOR_DEPTH: usize = 128;
const MAX_CLIENT_NAME_BYTES: usize = 200;

/// Registrations keyed by the connected process: `sp mcp` or the `sp run` launcher.
#[derive(Default)]
pub(crate) struct ClientRegistry(Mutex<HashMap<ProcessId, Arc<ClientRegistration>>>);

/// A launcher registers before it spawns its command, so that no descendant can register first.
pub(crate) struct ClientRegistration {
    client: Process,
    is_launcher: bool,
    /// Set before `session_process`, for a launcher.
    sandbox: OnceLock<(Confinement, Option<SessionNamespace>)>,
    session_process: SetOnce<Arc<SessionProcess>>,
}

/// The process shown in approval requests. Each exec gives it a new agent identity.
pub(crate) struct SessionProcess {
    process: Arc<Process>,
    via: &'static str,
    confinement: Confinement,
    scope: KeyScope,
    client_name: Option<String>,
    current: Mutex<Result<Option<Arc<Agent>>, RefusalCode>>,
    identify_mutex: tokio::sync::Mutex<()>,
}

impl ClientRegistry {
    /// Returns the session process of the enclosing `sp run`, or registers the parent of `mcp_process`.
    pub(crate) async fn resolve_mcp_session(
        self: &Arc<Self>,
        policy: &PolicyEngine,
        mcp_process: Process,
        client_name: Option<String>,
    ) -> Result<Arc<SessionProcess>, Refusal> {
        if let Some(session_process) = self.find_enclosing_session(&mcp_process).await {
            return session_process;
        }
        let parent = mcp_process.parent().map_err(|_| RefusalCode::Revoked)?;
        let registration = self.register(policy, mcp_process, false)?;
        Ok(registration.set_session_process(parent, KeyScope::default(), client_name))
    }

    /// Returns the session process of the nearest `sp run` ancestor of `process`.
    pub(crate) async fn find_enclosing_session(
        &self,
        process: &Process,
    ) -> Option<Result<Arc<SessionProcess>, Refusal>> {
        let mut ancestors = std::iter::successors(process.parent().ok(), |process| process.parent().ok())
            .take(MAX_ANCESTOR_DEPTH);
        let registration = ancestors.find_map(|ancestor| {
            self.0.lock().get(&ancestor.id()).filter(|registration| registration.is_launcher).cloned()
        })?;
        Some(tokio::select! {
            session_process = registration.session_process.wait() => Ok(session_process.clone()),
            () = registration.client.wait_for_exit() => Err(RefusalCode::Revoked.into()),
        })
    }

    /// Whether any `sp run` among the ancestors of `process` has a sandbox.
    pub(crate) async fn is_inside_sandbox(&self, process: &Process) -> bool {
        for ancestor in std::iter::successors(process.parent().ok(), |process| process.parent().ok()) {
            let registration =
                self.0.lock().get(&ancestor.id()).filter(|registration| registration.is_launcher).cloned();
            let Some(registration) = registration else { continue };
            tokio::select! {
                session_process = registration.session_process.wait() => if session_process.confinement != Confinement::None {
                    return true;
                },
                () = registration.client.wait_for_exit() => return true,
            }
        }
        false
    }

    /// Registers `client` until it exits. Its session ends when it or the session process exits.
    pub(crate) fn register(
        self: &Arc<Self>,
        policy: &PolicyEngine,
        client: Process,
        is_launcher: bool,
    ) -> Result<Arc<ClientRegistration>, Refusal> {
        let mut registrations = self.0.lock();
        if let Some(registration) = registrations.get(&client.id()) {
            return Ok(registration.clone());
        }
        if registrations.len() >= MAX_CLIENTS {
            return Err(Refusal::new(
                RefusalCode::Busy,
                format!("The session limit ({MAX_CLIENTS}) is reached"),
            ));
        }
        let registration = Arc::new(ClientRegistration {
            client,
            is_launcher,
            sandbox: OnceLock::new(),
            session_process: SetOnce::new(),
        });
        registrations.insert(registration.client.id(), registration.clone());
        tokio::spawn(registration.clone().monitor_exit(self.clone(), policy.clone()));
        Ok(registration)
    }

    /// Ends the sessions of processes that have called exec, and drops the bans of exited processes.
    pub(crate) fn remove_stale(&self, policy: &PolicyEngine) {
        let processes: Vec<_> = self
            .0
            .lock()
            .values()
            .filter_map(|registration| registration.session_process.get().cloned())
            .collect();
        processes.iter().for_each(|session_process| drop(session_process.get_current_agent(policy)));
        policy.retain_bans(|id| Process::open(id.pid).is_ok_and(|process| process.id() == id));
    }
}

impl ClientRegistration {
    /// Records what the kernel confirms of the confinement that the launcher claims for `command`.
    pub(crate) fn set_sandbox(&self, command: &Process, claimed: Confinement) {
        let confinement = verify_confinement(claimed, command.pid(), self.client.pid());
        let namespace =
            (confinement == Confinement::Namespaces).then(|| SessionNamespace::open(command.pid())).flatten();
        // Otherwise the PID may have named another process.
        if command.is_alive() {
            let _ = self.sandbox.set((confinement, namespace));
        }
    }

    /// Sets the session process. Later calls return the first value.
    pub(crate) fn set_session_process(
        &self,
        process: Process,
        scope: KeyScope,
        mut client_name: Option<String>,
    ) -> Arc<SessionProcess> {
        client_name.iter_mut().for_each(|client_name| {
            client_name.truncate(client_name.floor_char_boundary(MAX_CLIENT_NAME_BYTES))
        });
        let via = if self.is_launcher { "sp run" } else { "sp mcp" };
        let session_process = Arc::new(SessionProcess {
            process: process.into(),
            via,
            confinement: self.sandbox.get().map_or(Confinement::None, |(confinement, _)| *confinement),
            scope,
            client_name,
            current: Mutex::new(Ok(None)),
            identify_mutex: Default::default(),
        });
        let _ = self.session_process.set(session_process.clone());
        self.session_process.get().cloned().unwrap_or(session_process)
    }

    pub(crate) fn is_parent_of(&self, process: &Process) -> bool {
        process.parent().is_ok_and(|parent| parent.id() == self.client.id())
    }

    async fn monitor_exit(self: Arc<Self>, registry: Arc<ClientRegistry>, policy: PolicyEngine) {
        tokio::select! {
            () = self.client.wait_for_exit() => {}
            () = async { self.session_process.wait().await.process.wait_for_exit().await } => {}
        }
        if let Some(session_process) = self.session_process.get()
            && let Ok(Some(agent)) =
                std::mem::replace(&mut *session_process.current.lock(), Err(RefusalCode::Revoked))
        {
            policy.remove_agent(&agent, EndReason::Exited);
        }
        self.client.wait_for_exit().await;
        registry.0.lock().remove(&self.client.id());
        // A launcher that was killed could not end the session's daemons itself.
        if let Some((_, Some(_))) = self.sandbox.get() {
            run_blocking(move || self.sandbox.get()?.1.as_ref().map(SessionNamespace::kill_members)).await;
        }
    }
}

impl SessionProcess {
    /// Returns the agent for the process's current executable image.
    pub(crate) async fn resolve_agent(&self, policy: &PolicyEngine) -> Result<Arc<Agent>, Refusal> {
        match self.get_current_agent(policy)? {
            Some(agent) => Ok(agent),
            None => Box::pin(self.identify(policy)).await,
        }
    }

    fn get_current_agent(&self, policy: &PolicyEngine) -> Result<Option<Arc<Agent>>, RefusalCode> {
        let mut current = self.current.lock();
        if let Some(stale) = current.as_mut().map_err(|code| *code)?.take_if(|agent| !agent.is_current()) {
            policy.remove_agent(
                &stale,
                if self.process.is_alive() { EndReason::Exec } else { EndReason::Exited },
            );
        }
        current.clone()
    }

    async fn identify(&self, policy: &PolicyEngine) -> Result<Arc<Agent>, Refusal> {
        let _guard = self.identify_mutex.lock().await;
        loop {
            if let Some(agent) = self.get_current_agent(policy)? {
                return Ok(agent);
            }
            if !self.process.is_alive() {
                return Err(RefusalCode::Revoked.into());
            }
            // Capture the image first, so that an exec during identification causes a retry.
            let (process, image) = (self.process.clone(), self.process.image());
            let identity = self.build_identity(run_blocking(move || process.identify()).await);

            let agent =
                Agent::new(self.process.id(), identity, self.scope.clone(), move || image.is_current());
            if let Ok(current) = &mut *self.current.lock() {
                *current = Some(Arc::new(agent));
            }
        }
    }

    /// Omits the command-line arguments, which may contain secrets.
    fn build_identity(&self, identity: sealpoint_platform::Identity) -> AgentIdentity {
        let to_text = |path: Option<std::path::PathBuf>| path.map(|path| path.to_string_lossy().into_owned());
        AgentIdentity {
            signer: identity.signer.to_string(),
            signed: identity.signer.is_signed(),
            executable: to_text(identity.executable),
            pid: identity.pid,
            sha256: identity.sha256,
            script: to_text(identity.script),
            script_sha256: identity.script_sha256,
            chain: identity
                .ancestors
                .iter()
                .map(|ancestor| format!("{} ({})", ancestor.name, ancestor.pid))
                .collect(),
            directory: to_text(identity.directory),
            approved_before: false,
            via: self.via.into(),
            sandbox: Some(self.confinement),
            claim: self.client_name.clone(),
        }
    }
}
