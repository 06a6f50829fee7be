//! Screensaver services, which share the `GetActive` method and the `ActiveChanged` signal.

use sealpoint_types::ScreenState;
use zbus::{Message, Result};

use super::bus::Bus;
use super::monitor::Service;
use crate::desktop::sources::{DesktopEventSender, ScreenSource};

/// Each is the bus name, the interface and, with slashes for dots, the object path. KDE uses the first.
const SERVICE_NAMES: [&str; 5] = [
    "org.freedesktop.ScreenSaver",
    "org.gnome.ScreenSaver",
    "org.cinnamon.ScreenSaver",
    "org.mate.ScreenSaver",
    "org.xfce.ScreenSaver",
];

pub(super) struct Screensaver {
    name: &'static str,
    screen: ScreenSource,
}

impl Screensaver {
    pub(super) fn create_all(desktop: &DesktopEventSender) -> Vec<Screensaver> {
        SERVICE_NAMES.map(|name| Screensaver { name, screen: desktop.add_source() }).into()
    }
}

impl Service for Screensaver {
    fn name(&self) -> &'static str {
        self.name
    }

    async fn on_appeared(&mut self, bus: &Bus, owner: &str) -> Result<()> {
        let path = format!("/{}", self.name.replace('.', "/"));
        // Some desktops implement only `Inhibit` under this name, and report no state.
        if let Ok(response) = bus.call(owner, &path, self.name, "GetActive", &()).await {
            self.screen.set_state(if is_inactive(&response) {
                ScreenState::Unlocked
            } else {
                ScreenState::Locked
            });
        }
        Ok(())
    }

    async fn on_signal(&mut self, _: &Bus, _: &str, signal: &Message) -> Result<()> {
        let header = signal.header();
        if header.interface().is_some_and(|interface| interface.as_str() == self.name)
            && header.member().is_some_and(|member| member.as_str() == "ActiveChanged")
        {
            if is_inactive(signal) {
                self.screen.set_state(ScreenState::Unlocked)
            } else {
                self.screen.report_lock()
            }
        }
        Ok(())
    }

    fn on_vanished(&mut self) {
        self.screen.report_lost();
    }
}

/// False for a malformed body, which therefore counts as locked.
fn is_inactive(message: &Message) -> bool {
    matches!(message.body().deserialize(), Ok(false))
}
