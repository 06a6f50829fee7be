//! Desktop event types.

use sealpoint_types::ScreenState;

use std::fmt;

#[derive(Debug)]
pub enum DesktopEvent {
    /// `Locked` is repeated for each source that locks. Handle every one: otherwise a source that is stuck
    /// or spoofed at `Locked` would hide a real lock.
    Screen(ScreenState),
    /// The system is about to suspend, and waits until the inhibitor is dropped.
    Sleeping(SleepInhibitor),
    Woke,
}

/// Delays a suspend until it is dropped or the system's timeout expires.
pub struct SleepInhibitor {
    _release_on_drop: Option<Box<dyn Send + Sync>>,
}

impl SleepInhibitor {
    /// An inhibitor that delays nothing.
    pub fn none() -> SleepInhibitor {
        SleepInhibitor { _release_on_drop: None }
    }

    pub(crate) fn from_guard(guard: impl Send + Sync + 'static) -> SleepInhibitor {
        SleepInhibitor { _release_on_drop: Some(Box::new(guard)) }
    }
}

impl fmt::Debug for SleepInhibitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SleepInhibitor")
    }
}
