use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sealpoint_audit::Log;
use sealpoint_redact::SharedRedactor;

use crate::{
    redaction::Redaction,
    routing::RoutingTable,
    sealed_secrets::SealedSecrets,
    state::{ClockReading, State},
};

/// A shared handle to a gateway's authorization state.
#[derive(Clone)]
pub struct PolicyEngine(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    log: Log,
    redaction: Redaction,
    clock: Box<dyn Fn() -> ClockReading + Send + Sync>,
}

impl PolicyEngine {
    /// Starts in the locked state.
    pub fn new(log: Log, clock: impl Fn() -> ClockReading + Send + Sync + 'static) -> Self {
        let redaction = Redaction::default();
        let state = Mutex::new(State::new(log.clone(), clock(), redaction.redactor.clone()));
        Self(Arc::new(Shared { state, log, redaction, clock: Box::new(clock) }))
    }

    pub fn routing_table(&self) -> Arc<RoutingTable> {
        self.0.state.lock().routing_table.clone()
    }

    /// Returns the redactor for traffic that carries no key. It redacts nothing while the vault is locked.
    pub fn get_keyless_redactor(&self) -> SharedRedactor {
        self.0.redaction.redactor.to_optional()
    }

    /// Call before the first unlock, with the last result of [`Self::take_unsaved_derived_secrets`].
    pub fn restore_derived_secrets(&self, sealed: SealedSecrets) {
        self.0.redaction.restore_sealed(sealed);
    }

    /// Returns all derived secrets, sealed, if they changed since the last call.
    pub fn take_unsaved_derived_secrets(&self) -> Option<SealedSecrets> {
        self.0.redaction.take_unsaved_sealed()
    }

    /// Call if the result of [`Self::take_unsaved_derived_secrets`] could not be written.
    pub fn mark_derived_secrets_unsaved(&self) {
        self.0.redaction.mark_unsaved();
    }

    pub(crate) fn redaction(&self) -> &Redaction {
        &self.0.redaction
    }

    /// Reads the clock first, so that an expired timer or an unreported sleep has already locked the vault.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        state.advance_clock((self.0.clock)());
        state
    }

    pub(crate) fn log(&self) -> &Log {
        &self.0.log
    }
}
