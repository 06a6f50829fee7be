use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use sealpoint_audit::AgentIdentity;
use sealpoint_types::ProcessId;

use crate::routing::KeyScope;

/// One program running in one process. A process that execs becomes a new agent.
pub struct Agent {
    pub(crate) id: AgentId,
    pub(crate) process: ProcessId,
    pub(crate) identity: AgentIdentity,
    pub(crate) scope: KeyScope,
    pub(crate) has_ended: AtomicBool,
    runs_same_program: Box<dyn Fn() -> bool + Send + Sync>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AgentId(u64);

impl Agent {
    pub fn new(
        process: ProcessId,
        identity: AgentIdentity,
        scope: KeyScope,
        runs_same_program: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: AgentId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            process,
            identity,
            scope,
            has_ended: AtomicBool::new(false),
            runs_same_program: Box::new(runs_same_program),
        }
    }

    /// False once the process has called `exec` or exited.
    pub fn is_current(&self) -> bool {
        (self.runs_same_program)()
    }

    pub fn scope(&self) -> &KeyScope {
        &self.scope
    }
}
