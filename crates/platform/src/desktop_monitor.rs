//! Monitors the screen lock and system suspend.

use sealpoint_types::ScreenState;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::desktop::event::DesktopEvent;
use crate::desktop::sources::DesktopEventSender;
use crate::os;

/// The environment variables that [`watch_desktop`] reads.
pub const DESKTOP_VARIABLES: &[&str] = os::DESKTOP_VARIABLES;

/// Returns the current screen state and a channel of later events. Dropping the receiver stops monitoring.
pub async fn watch_desktop() -> (ScreenState, UnboundedReceiver<DesktopEvent>) {
    let (events, receiver) = mpsc::unbounded_channel();
    let desktop = DesktopEventSender::new(events);
    os::watch_desktop(&desktop).await;
    (desktop.enable_events(), receiver)
}

/// Runs `main_function` and returns its exit status. Call it on the main thread around any use of
/// [`watch_desktop`]: macOS delivers notifications on that thread, so `main_function` runs on another.
pub fn run_main_loop(main_function: impl FnOnce() -> i32 + Send + 'static) -> i32 {
    os::run_main_loop(main_function)
}
