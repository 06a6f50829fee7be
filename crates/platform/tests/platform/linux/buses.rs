//! Private D-Bus daemons with mock services, and a desktop event monitor for them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use sealpoint_platform::{DesktopEvent, watch_desktop};
use sealpoint_types::ScreenState;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::support::{
    PYTHON, TEST_TIMEOUT, TestChild, capture_stdout, create_temp_directory, run_in_subprocess, wait_until,
};

pub(super) const LOGIND_SERVICE: &str = "org.freedesktop.login1";
pub(super) const MANAGER_PATH: &str = "/org/freedesktop/login1";
const GNOME_SERVICE: &str = "org.gnome.ScreenSaver";
const GNOME_PATH: &str = "/org/gnome/ScreenSaver";

/// Runs `test` in a subprocess whose buses are the sockets `system` and `session` in its working directory.
pub(super) fn with_private_buses(test: impl FnOnce()) {
    let addresses =
        ["DBUS_SYSTEM_BUS_ADDRESS=unix:path=system", "DBUS_SESSION_BUS_ADDRESS=unix:path=session"];
    run_in_subprocess(&addresses, || {
        let (_temp_directory, directory) = create_temp_directory();
        env::set_current_dir(directory).unwrap();
        test();
    });
}

pub(super) fn start_bus(socket: &str) -> TestChild {
    let policy = r#"<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>"#;
    let config = Path::new(socket).with_extension("conf");
    fs::write(&config, format!("<busconfig><listen>unix:path={socket}</listen>{policy}</busconfig>"))
        .unwrap();
    TestChild::start_and_wait(
        Command::new("dbus-daemon").arg("--config-file").arg(config).arg("--print-address"),
    )
}

/// Arguments are in `gdbus_command`'s notation.
pub(super) fn call_method(bus: &str, name: &str, path: &str, method: &str, arguments: &[&str]) -> String {
    capture_stdout(
        gdbus_command(bus, "call")
            .args(["--dest", name, "--object-path", path, "--method", method])
            .args(arguments),
    )
}

pub(super) fn gdbus_command(bus: &str, subcommand: &str) -> Command {
    let mut command = Command::new("gdbus");
    command.args([subcommand, &format!("--{bus}")]);
    command
}

pub(super) struct MockLogind {
    _mock: TestChild,
}

impl MockLogind {
    pub(super) fn start() -> MockLogind {
        MockLogind { _mock: start_mock("system", LOGIND_SERVICE, &["--template", "logind"]) }
    }

    /// Starts the mock with one graphical session, `c1`, owned by the current user.
    pub(super) fn with_session() -> MockLogind {
        let logind = MockLogind::start();
        logind.add_session("c1", rustix::process::geteuid().as_raw());
        logind
    }

    pub(super) fn add_session(&self, id: &str, user: u32) {
        self.call_mock(MANAGER_PATH, "AddSession", &[id, "seat0", &user.to_string(), "someone", "true"]);
        let property = [&*format!("{LOGIND_SERVICE}.Session"), "Desktop", "<''>"];
        self.call_mock(&format!("{MANAGER_PATH}/session/{id}"), "AddProperty", &property);
        self.set_property(id, "Desktop", "'GNOME'");
        self.emit_signal(
            "SessionNew",
            "so",
            &format!("[<'{id}'>, <objectpath '{MANAGER_PATH}/session/{id}'>]"),
        );
    }

    pub(super) fn call_session(&self, id: &str, method: &str, arguments: &[&str]) {
        call_method(
            "system",
            LOGIND_SERVICE,
            &format!("{MANAGER_PATH}/session/{id}"),
            &format!("{LOGIND_SERVICE}.Session.{method}"),
            arguments,
        );
    }

    pub(super) fn set_property(&self, id: &str, name: &str, value: &str) {
        let arguments = [&*format!("{LOGIND_SERVICE}.Session"), &format!("{{'{name}': <{value}>}}")];
        self.call_mock(&format!("{MANAGER_PATH}/session/{id}"), "UpdateProperties", &arguments);
    }

    pub(super) fn emit_signal(&self, signal: &str, signature: &str, values: &str) {
        self.call_mock(
            MANAGER_PATH,
            "EmitSignal",
            &[&format!("{LOGIND_SERVICE}.Manager"), signal, signature, values],
        );
    }

    pub(super) fn call_mock(&self, path: &str, method: &str, arguments: &[&str]) {
        call_method(
            "system",
            LOGIND_SERVICE,
            path,
            &format!("org.freedesktop.DBus.Mock.{method}"),
            arguments,
        );
    }

    pub(super) fn has_sleep_inhibitor(&self) -> bool {
        let inhibitors = call_method(
            "system",
            LOGIND_SERVICE,
            MANAGER_PATH,
            &format!("{LOGIND_SERVICE}.Manager.ListInhibitors"),
            &[],
        );
        inhibitors.contains("'sleep', 'Sealpoint'") && inhibitors.contains("'delay'")
    }
}

pub(super) struct MockScreensaver {
    _mock: TestChild,
}

impl MockScreensaver {
    pub(super) fn start() -> MockScreensaver {
        MockScreensaver { _mock: start_mock("session", GNOME_SERVICE, &["--template", "gnome_screensaver"]) }
    }

    pub(super) fn set_active(&self, active: bool) {
        call_method(
            "session",
            GNOME_SERVICE,
            GNOME_PATH,
            &format!("{GNOME_SERVICE}.SetActive"),
            &[&active.to_string()],
        );
    }

    pub(super) fn emit_malformed_signal(&self) {
        let signal = [GNOME_SERVICE, "ActiveChanged", "s", "[<'false'>]"];
        call_method("session", GNOME_SERVICE, GNOME_PATH, "org.freedesktop.DBus.Mock.EmitSignal", &signal);
    }
}

pub(super) fn start_mock(bus: &str, name: &str, arguments: &[&str]) -> TestChild {
    let mut mock = Command::new(PYTHON);
    mock.args(["-m", "dbusmock", "--logfile", "/dev/null", &format!("--{bus}")]).args(arguments);
    let mock = TestChild::start(&mut mock);
    let (daemon, path) = ("org.freedesktop.DBus", "/org/freedesktop/DBus");
    wait_until(|| {
        call_method(bus, daemon, path, &format!("{daemon}.NameHasOwner"), &[name]).contains("true")
    });
    mock
}

pub(super) struct DesktopMonitor {
    pub(super) initial_state: ScreenState,
    pub(super) events: UnboundedReceiver<DesktopEvent>,
    runtime: Runtime,
}

impl DesktopMonitor {
    pub(super) fn start() -> DesktopMonitor {
        let runtime = Runtime::new().unwrap();
        let (initial_state, events) = runtime.block_on(watch_desktop());
        DesktopMonitor { initial_state, events, runtime }
    }

    /// Under load, the initial state can miss its timeout and arrive as an event.
    #[track_caller]
    pub(super) fn start_expecting(expected: ScreenState) -> DesktopMonitor {
        let mut monitor = DesktopMonitor::start();
        if monitor.initial_state == ScreenState::Unwatched {
            monitor.expect_state(expected);
        } else {
            assert_eq!(monitor.initial_state, expected);
        }
        monitor
    }

    pub(super) fn next_event(&mut self) -> DesktopEvent {
        let event =
            self.runtime.block_on(async { tokio::time::timeout(TEST_TIMEOUT, self.events.recv()).await });
        event.expect("timed out waiting for a desktop event").unwrap()
    }

    #[track_caller]
    pub(super) fn expect_state(&mut self, expected: ScreenState) {
        let event = self.next_event();
        assert!(
            matches!(event, DesktopEvent::Screen(screen) if screen == expected),
            "expected {expected:?}, got {event:?}"
        );
    }

    /// Uses a `Woke` event as a barrier, since logind's signals are handled in order.
    #[track_caller]
    pub(super) fn expect_no_events(&mut self, logind: &MockLogind) {
        logind.emit_signal("PrepareForSleep", "b", "[<false>]");
        let event = self.next_event();
        assert!(matches!(event, DesktopEvent::Woke), "{event:?}");
    }
}
