//! Handles screen lock and sleep events, real or simulated.

use std::sync::Arc;

use sealpoint_audit::{Event, LockCause};
use sealpoint_ipc::{IpcConnection, messages::SimulatedEvent};
use sealpoint_platform::{DesktopEvent, SleepInhibitor, watch_desktop};
use sealpoint_types::ScreenState;

use crate::{diagnostics::report_io_error, gateway::Gateway};

/// Returns after the initial screen state has been applied.
pub(crate) async fn monitor_desktop(gateway: &Arc<Gateway>) {
    let (screen, mut events) = watch_desktop().await;
    handle_event(gateway, DesktopEvent::Screen(screen)).await;
    let gateway = gateway.clone();
    tokio::spawn(async move {
        while let Some(event) = events.recv().await {
            handle_event(&gateway, event).await;
        }
        tracing::info!("the desktop event stream ended");
    });
}

pub(crate) async fn simulate_desktop(gateway: Arc<Gateway>, mut parent_connection: IpcConnection) {
    while let Ok(simulated) = parent_connection.receive().await {
        let event = match simulated {
            SimulatedEvent::ScreenLocked => DesktopEvent::Screen(ScreenState::Locked),
            SimulatedEvent::ScreenUnlocked => DesktopEvent::Screen(ScreenState::Unlocked),
            SimulatedEvent::Sleep => DesktopEvent::Sleeping(SleepInhibitor::none()),
            SimulatedEvent::Wake => DesktopEvent::Woke,
        };
        handle_event(&gateway, event).await;
        report_io_error("simulated event response", parent_connection.send(&()).await);
    }
    gateway.shutdown.cancel();
}

async fn handle_event(gateway: &Gateway, event: DesktopEvent) {
    match event {
        DesktopEvent::Screen(state) => {
            gateway.policy.set_screen_state(state);
            sealpoint_ssh::close_signalling_sockets().await;
        }
        // Sleep is inhibited until `_hold` is dropped.
        DesktopEvent::Sleeping(_hold) => {
            gateway.log.append_event(&Event::Sleep);
            gateway.lock(LockCause::Sleep).await;
        }
        DesktopEvent::Woke => gateway.log.append_event(&Event::Wake),
    }
}
