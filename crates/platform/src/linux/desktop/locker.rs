//! Detects screen lockers that report to no service, by their process names.

use std::time::Duration;

use sealpoint_types::ScreenState;
use tokio::sync::watch;

use crate::desktop::sources::ScreenSource;
use crate::os::handle::Handle;
use crate::os::proc;

/// Each runs only while the screen is locked.
const LOCKER_NAMES: [&str; 5] = ["swaylock", "hyprlock", "gtklock", "waylock", "i3lock"];
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Polls while `is_enabled`. It never reports `Unlocked`, because an unlisted locker would go unnoticed.
pub(super) async fn monitor_lockers(screen: ScreenSource, mut is_enabled: watch::Receiver<bool>) {
    loop {
        if !*is_enabled.borrow() {
            screen.set_state(ScreenState::Unwatched);
            if is_enabled.wait_for(|is_enabled| *is_enabled).await.is_err() {
                return;
            }
        }
        let is_locked = tokio::task::spawn_blocking(is_locker_running).await.unwrap_or(true);
        screen.set_state(if is_locked { ScreenState::Locked } else { ScreenState::Unwatched });
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn is_locker_running() -> bool {
    let own_uid = rustix::process::geteuid().as_raw();
    proc::list_pids().into_iter().any(|pid| {
        proc::read_effective_uid(pid).is_ok_and(|uid| uid == own_uid)
            && proc::read_name(pid).is_ok_and(|name| LOCKER_NAMES.contains(&name.as_str()))
            && Handle::open(pid).is_ok_and(|process| process.is_alive())
    })
}
