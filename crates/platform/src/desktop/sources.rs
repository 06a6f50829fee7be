//! Aggregates the screen state from several sources. `Locked` from any source takes precedence.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sealpoint_types::ScreenState;
use tokio::sync::mpsc::UnboundedSender;

use super::event::DesktopEvent;

/// The sending side of a desktop event channel.
#[derive(Clone)]
pub(crate) struct DesktopEventSender {
    events: UnboundedSender<DesktopEvent>,
    state: Arc<Mutex<AggregateState>>,
}

/// The handle through which one source reports its screen state.
#[derive(Clone)]
pub(crate) struct ScreenSource {
    desktop: DesktopEventSender,
    index: usize,
}

#[derive(Default)]
struct AggregateState {
    source_states: Vec<ScreenState>,
    events_enabled: bool,
}

impl DesktopEventSender {
    pub(crate) fn add_source(&self) -> ScreenSource {
        let mut state = self.lock_state();
        state.source_states.push(ScreenState::Unwatched);
        ScreenSource { desktop: self.clone(), index: state.source_states.len() - 1 }
    }

    /// If the receiver is closed, `event` is dropped, which releases any inhibitor in it.
    pub(crate) fn send_event(&self, event: DesktopEvent) {
        let _ = self.events.send(event);
    }

    /// Runs `task` in the background until the receiver is closed.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let events = self.events.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = task => {}
                () = events.closed() => {}
            }
        });
    }

    pub(crate) fn new(events: UnboundedSender<DesktopEvent>) -> DesktopEventSender {
        DesktopEventSender { events, state: Arc::default() }
    }

    /// Enables screen events and returns the initial state.
    pub(crate) fn enable_events(&self) -> ScreenState {
        let mut state = self.lock_state();
        state.events_enabled = true;
        state.aggregate_screen_state()
    }

    fn lock_state(&self) -> MutexGuard<'_, AggregateState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ScreenSource {
    /// Updates this source's state. An unchanged state emits no event.
    pub(crate) fn set_state(&self, screen: ScreenState) {
        let mut state = self.desktop.lock_state();
        if state.source_states[self.index] != screen {
            self.update_state(&mut state, screen);
        }
    }

    /// Reports a lock, and emits an event even if the state is already `Locked`.
    pub(crate) fn report_lock(&self) {
        self.update_state(&mut self.desktop.lock_state(), ScreenState::Locked);
    }

    /// Reports `Locked`, because losing a source could hide a lock, and then `Unwatched`, because a source
    /// left at `Locked` would prevent the operator from unlocking.
    pub(crate) fn report_lost(&self) {
        let mut state = self.desktop.lock_state();
        if state.source_states[self.index] != ScreenState::Unwatched {
            self.update_state(&mut state, ScreenState::Locked);
            self.update_state(&mut state, ScreenState::Unwatched);
        }
    }

    fn update_state(&self, state: &mut AggregateState, screen: ScreenState) {
        let before = state.aggregate_screen_state();
        state.source_states[self.index] = screen;
        let after = state.aggregate_screen_state();
        if state.events_enabled && (after != before || screen == ScreenState::Locked) {
            self.desktop.send_event(DesktopEvent::Screen(after));
        }
    }
}

impl AggregateState {
    fn aggregate_screen_state(&self) -> ScreenState {
        let is_reported = |screen: &ScreenState| self.source_states.contains(screen);
        [ScreenState::Locked, ScreenState::Unlocked]
            .into_iter()
            .find(is_reported)
            .unwrap_or(ScreenState::Unwatched)
    }
}
