//! Screen lock and suspend events, from logind on the system bus and screensavers on the session bus.

mod bus;
mod locker;
mod logind;
mod monitor;
mod screensaver;

use std::time::Duration;

use tokio::sync::oneshot;
use zbus::connection::Builder;

use crate::desktop::sources::DesktopEventSender;
use logind::Logind;
use monitor::monitor_services;
use screensaver::Screensaver;

pub(crate) const DESKTOP_VARIABLES: &[&str] =
    &["DBUS_SYSTEM_BUS_ADDRESS", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// If a bus takes longer than this, its initial state is delivered as an event.
const INITIAL_STATE_TIMEOUT: Duration = Duration::from_millis(500);

/// One task per bus, so that a stalled session bus cannot delay logind events.
pub(crate) async fn watch_desktop(desktop: &DesktopEventSender) {
    let (system_sender, system_ready) = oneshot::channel();
    let (session_sender, session_ready) = oneshot::channel();
    desktop.spawn(monitor_services(Builder::system, vec![Logind::new(desktop)], system_sender));
    desktop.spawn(monitor_services(Builder::session, Screensaver::create_all(desktop), session_sender));
    let _ = tokio::time::timeout(INITIAL_STATE_TIMEOUT, async { (system_ready.await, session_ready.await) })
        .await;
}
