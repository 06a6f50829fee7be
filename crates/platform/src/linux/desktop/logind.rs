//! Session lock and suspend events from logind. See `org.freedesktop.login1(5)`.

use std::collections::HashMap;
use std::time::Duration;

use sealpoint_types::ScreenState;
use tokio::sync::{oneshot, watch};
use zbus::{Message, OwnedFd, OwnedObjectPath, OwnedVariant, Result};

use super::bus::Bus;
use super::locker::monitor_lockers;
use super::monitor::Service;
use crate::desktop::event::{DesktopEvent, SleepInhibitor};
use crate::desktop::sources::{DesktopEventSender, ScreenSource};

const MANAGER_PATH: &str = "/org/freedesktop/login1";
const MANAGER_INTERFACE: &str = "org.freedesktop.login1.Manager";
const SESSION_INTERFACE: &str = "org.freedesktop.login1.Session";
const PROPERTIES_INTERFACE: &str = "org.freedesktop.DBus.Properties";
/// Prefixes of the `Desktop` property of desktops that maintain `LockedHint`. sway, Hyprland and i3 do not.
const HINT_SETTING_DESKTOPS: [&str; 5] = ["gnome", "kde", "plasma", "niri", "pantheon"];
/// How long a `Lock` signal counts as a lock. It only requests one, and no `Unlock` signal need follow.
const LOCK_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Logind {
    desktop: DesktopEventSender,
    screen: ScreenSource,
    lock_request: ScreenSource,
    /// Dropping it cancels the expiry of `lock_request`.
    lock_request_timer: Option<oneshot::Sender<()>>,
    is_locker_polling_enabled: watch::Sender<bool>,
    /// The current user's sessions, by object path.
    sessions: HashMap<String, Session>,
    inhibitor: Option<OwnedFd>,
    suspended: bool,
}

#[derive(Default)]
struct Session {
    graphical: bool,
    locked: bool,
    /// Whether the desktop is known, or has been seen, to set `LockedHint`.
    sets_hint: bool,
}

type Properties = HashMap<String, OwnedVariant>;

impl Logind {
    pub(super) fn new(desktop: &DesktopEventSender) -> Logind {
        let (is_locker_polling_enabled, receiver) = watch::channel(false);
        desktop.spawn(monitor_lockers(desktop.add_source(), receiver));
        Logind {
            desktop: desktop.clone(),
            screen: desktop.add_source(),
            lock_request: desktop.add_source(),
            lock_request_timer: None,
            is_locker_polling_enabled,
            sessions: HashMap::new(),
            inhibitor: None,
            suspended: false,
        }
    }

    fn prepare_for_sleep(&mut self) {
        self.suspended = true;
        let inhibitor = self.inhibitor.take().map_or_else(SleepInhibitor::none, SleepInhibitor::from_guard);
        self.desktop.send_event(DesktopEvent::Sleeping(inhibitor));
    }

    /// If polkit denies the inhibitor, a suspend is still reported but not delayed.
    async fn handle_awake_state(&mut self, bus: &Bus, owner: &str, resumed: bool) {
        self.suspended = false;
        if resumed {
            self.desktop.send_event(DesktopEvent::Woke);
        }
        let request = ("sleep", "Sealpoint", "Lock the vault before sleeping", "delay");
        let response = bus.call(owner, MANAGER_PATH, MANAGER_INTERFACE, "Inhibit", &request).await;
        self.inhibitor = response.and_then(|response| response.body().deserialize()).ok();
    }

    async fn refresh_sessions(&mut self, bus: &Bus, owner: &str) -> Result<()> {
        let paths = list_user_sessions(bus, owner).await?;
        if self
            .sessions
            .extract_if(|path, _| !paths.contains(path))
            .filter(|(_, removed)| removed.graphical)
            .count()
            > 0
        {
            self.screen.report_lost();
        }
        for path in paths {
            if !self.sessions.contains_key(&path) {
                self.read_session(bus, owner, &path).await?;
            }
        }
        Ok(())
    }

    async fn read_session(&mut self, bus: &Bus, owner: &str, path: &str) -> Result<()> {
        match bus.call(owner, path, PROPERTIES_INTERFACE, "GetAll", &SESSION_INTERFACE).await {
            Ok(response) => {
                let properties = response.body().deserialize()?;
                self.sessions.entry(path.to_owned()).or_default();
                self.apply_properties(path, &properties);
                Ok(())
            }
            // The session may have ended since it was listed.
            Err(_) if !list_user_sessions(bus, owner).await?.iter().any(|listed| listed == path) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn handle_session_signal(
        &mut self,
        bus: &Bus,
        owner: &str,
        path: &str,
        signal: &Message,
    ) -> Result<()> {
        match signal.header().member().map(|member| member.as_str()) {
            Some("Lock") => self.report_lock_request(),
            Some("Unlock") => self.set_locked(path, false),
            Some("PropertiesChanged") => {
                // Use the values in the signal: the screen could unlock again before a query returns.
                let (_, changed, invalidated): (String, Properties, Vec<String>) =
                    signal.body().deserialize()?;
                self.apply_properties(path, &changed);
                if invalidated.iter().any(|name| name == "LockedHint" || name == "Type") {
                    self.read_session(bus, owner, path).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn apply_properties(&mut self, path: &str, properties: &Properties) {
        if let (Some(session_type), Some(session)) = (properties.get("Type"), self.sessions.get_mut(path)) {
            session.graphical = !matches!(<&str>::try_from(session_type), Ok("tty" | "unspecified"));
        }
        if let (Some(desktop), Some(session)) = (properties.get("Desktop"), self.sessions.get_mut(path)) {
            let desktop = <&str>::try_from(desktop).unwrap_or_default().to_ascii_lowercase();
            session.sets_hint |= HINT_SETTING_DESKTOPS.iter().any(|prefix| desktop.starts_with(prefix));
        }
        if let Some(hint) = properties.get("LockedHint") {
            self.set_locked(path, bool::try_from(hint).unwrap_or(true));
        }
    }

    fn set_locked(&mut self, path: &str, locked: bool) {
        if let Some(session) = self.sessions.get_mut(path) {
            session.locked = locked;
            session.sets_hint |= locked;
            if locked {
                self.screen.report_lock();
            } else {
                self.lock_request.set_state(ScreenState::Unwatched);
            }
        }
    }

    fn report_lock_request(&mut self) {
        let (timer, cancellation) = oneshot::channel();
        self.lock_request_timer = Some(timer);
        self.lock_request.report_lock();
        let lock_request = self.lock_request.clone();
        self.desktop.spawn(async move {
            if tokio::time::timeout(LOCK_REQUEST_TIMEOUT, cancellation).await.is_err() {
                lock_request.set_state(ScreenState::Unwatched);
            }
        });
    }

    /// Reports `Unlocked` only if a graphical session would report its lock.
    fn report_screen_state(&mut self) {
        let needs_polling = self.sessions.values().any(|session| session.graphical && !session.sets_hint);
        self.is_locker_polling_enabled.send_replace(needs_polling);
        if self.sessions.values().any(|session| session.locked) {
            self.screen.set_state(ScreenState::Locked);
        } else if self.sessions.values().any(|session| session.graphical && session.sets_hint) {
            self.screen.set_state(ScreenState::Unlocked);
        } else {
            self.screen.report_lost();
        }
    }
}

impl Service for Logind {
    fn name(&self) -> &'static str {
        "org.freedesktop.login1"
    }

    async fn on_appeared(&mut self, bus: &Bus, owner: &str) -> Result<()> {
        self.handle_awake_state(bus, owner, self.suspended).await;
        self.refresh_sessions(bus, owner).await?;
        self.report_screen_state();
        Ok(())
    }

    async fn on_signal(&mut self, bus: &Bus, owner: &str, signal: &Message) -> Result<()> {
        let header = signal.header();
        let (Some(path), Some(member)) = (header.path(), header.member()) else { return Ok(()) };
        match (path.as_str(), member.as_str()) {
            (MANAGER_PATH, "PrepareForSleep") => match signal.body().deserialize()? {
                true => self.prepare_for_sleep(),
                false => self.handle_awake_state(bus, owner, true).await,
            },
            (MANAGER_PATH, "SessionNew" | "SessionRemoved") => self.refresh_sessions(bus, owner).await?,
            (path, _) if path.starts_with("/org/freedesktop/login1/session/") => {
                if !self.sessions.contains_key(path) {
                    self.refresh_sessions(bus, owner).await?;
                }
                if self.sessions.contains_key(path) {
                    self.handle_session_signal(bus, owner, path, signal).await?;
                }
            }
            _ => {}
        }
        self.report_screen_state();
        Ok(())
    }

    fn on_vanished(&mut self) {
        self.sessions.clear();
        self.inhibitor = None;
        self.screen.report_lost();
    }
}

async fn list_user_sessions(bus: &Bus, owner: &str) -> Result<Vec<String>> {
    let response = bus.call(owner, MANAGER_PATH, MANAGER_INTERFACE, "ListSessions", &()).await?;
    let sessions: Vec<(String, u32, String, String, OwnedObjectPath)> = response.body().deserialize()?;
    let own_uid = rustix::process::geteuid().as_raw();
    Ok(sessions
        .into_iter()
        .filter(|(_, uid, ..)| *uid == own_uid)
        .map(|(.., path)| path.to_string())
        .collect())
}
