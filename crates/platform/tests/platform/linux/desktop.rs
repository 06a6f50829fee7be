//! Screen lock and suspend events, tested against `dbus-daemon` and python-dbusmock.

use std::io::Write;
use std::os::unix::net::UnixListener;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sealpoint_platform::DesktopEvent;
use sealpoint_types::ScreenState::{Locked, Unlocked, Unwatched};

use super::buses::{
    DesktopMonitor, LOGIND_SERVICE, MANAGER_PATH, MockLogind, MockScreensaver, call_method, gdbus_command,
    start_bus, start_mock, with_private_buses,
};
use crate::support::{capture_stdout, wait_until};

#[test]
fn logind_locks_by_hint_and_by_signal() {
    with_private_buses(|| {
        let (_bus, logind) = (start_bus("system"), MockLogind::with_session());
        logind.call_session("c1", "SetLockedHint", &["true"]);
        let mut monitor = DesktopMonitor::start_expecting(Locked);
        for (method, arguments, screen) in [
            ("SetLockedHint", &["false"][..], Unlocked),
            ("SetLockedHint", &["true"], Locked),
            ("Unlock", &[], Unlocked),
            ("Lock", &[], Locked),
            ("Lock", &[], Locked),
            ("SetLockedHint", &["false"], Unlocked),
        ] {
            logind.call_session("c1", method, arguments);
            monitor.expect_state(screen);
        }
    });
}

#[test]
fn only_own_graphical_sessions_are_monitored() {
    with_private_buses(|| {
        let (_bus, logind) = (start_bus("system"), MockLogind::with_session());
        logind.set_property("c1", "Type", "'tty'");
        let mut monitor = DesktopMonitor::start();
        assert_eq!(monitor.initial_state, Unwatched);
        wait_until(|| logind.has_sleep_inhibitor());
        logind.add_session("other", geteuid().as_raw() + 1);
        logind.call_session("other", "Lock", &[]);
        monitor.expect_no_events(&logind);

        logind.add_session("c2", geteuid().as_raw());
        monitor.expect_state(Unlocked);
        logind.call_mock(MANAGER_PATH, "RemoveObject", &[&format!("{MANAGER_PATH}/session/c2")]);
        logind.emit_signal("SessionRemoved", "so", "[<'c2'>, <objectpath '/'>]");
        monitor.expect_state(Locked);
        monitor.expect_state(Unwatched);
        monitor.expect_no_events(&logind);
    });
}

#[test]
fn every_suspend_waits_for_inhibitor() {
    with_private_buses(|| {
        let (_bus, logind) = (start_bus("system"), MockLogind::with_session());
        let mut monitor = DesktopMonitor::start_expecting(Unlocked);
        for _ in 0..2 {
            wait_until(|| logind.has_sleep_inhibitor());
            logind.emit_signal("PrepareForSleep", "b", "[<true>]");
            let DesktopEvent::Sleeping(inhibitor) = monitor.next_event() else {
                panic!("expected a Sleeping event")
            };
            assert!(logind.has_sleep_inhibitor());
            drop(inhibitor);
            wait_until(|| !logind.has_sleep_inhibitor());
            logind.emit_signal("PrepareForSleep", "b", "[<false>]");
            assert!(matches!(monitor.next_event(), DesktopEvent::Woke));
        }
        wait_until(|| logind.has_sleep_inhibitor());
        monitor.events.close();
        wait_until(|| !logind.has_sleep_inhibitor());
    });
}

#[test]
fn screensaver_cannot_hide_logind_lock() {
    with_private_buses(|| {
        let _buses = [start_bus("system"), start_bus("session")];
        let (logind, screensaver) = (MockLogind::with_session(), MockScreensaver::start());
        screensaver.set_active(true);
        let mut monitor = DesktopMonitor::start();
        while monitor.initial_state != Locked && !matches!(monitor.next_event(), DesktopEvent::Screen(Locked))
        {
        }
        wait_until(|| logind.has_sleep_inhibitor());
        monitor.expect_no_events(&logind);

        logind.call_session("c1", "SetLockedHint", &["true"]);
        monitor.expect_state(Locked);
        screensaver.set_active(false);
        screensaver.set_active(true);
        monitor.expect_state(Locked);
        screensaver.set_active(false);
        logind.call_session("c1", "SetLockedHint", &["false"]);
        monitor.expect_state(Unlocked);
    });
}

#[test]
fn signal_from_other_sender_is_ignored() {
    with_private_buses(|| {
        let (_bus, logind) = (start_bus("system"), MockLogind::with_session());
        logind.call_session("c1", "SetLockedHint", &["true"]);
        let mut monitor = DesktopMonitor::start_expecting(Locked);
        let names = call_method("system", "org.freedesktop.DBus", "/", "org.freedesktop.DBus.ListNames", &[]);
        for name in names.split('\'').filter(|name| name.starts_with(':')) {
            let (path, signal) =
                (format!("{MANAGER_PATH}/session/c1"), format!("{LOGIND_SERVICE}.Session.Unlock"));
            capture_stdout(gdbus_command("system", "emit").args([
                "--dest",
                name,
                "--object-path",
                &path,
                "--signal",
                &signal,
            ]));
        }
        monitor.expect_no_events(&logind);
    });
}

#[test]
fn malformed_logind_message_reports_locked() {
    with_private_buses(|| {
        let (_bus, logind) = (start_bus("system"), MockLogind::with_session());
        let mut monitor = DesktopMonitor::start_expecting(Unlocked);
        logind.emit_signal("PrepareForSleep", "s", "[<'soon'>]");
        monitor.expect_state(Locked);
        monitor.expect_state(Unwatched);
        monitor.expect_state(Unlocked);
        logind.set_property("c1", "LockedHint", "'no'");
        monitor.expect_state(Locked);
    });
}

#[test]
fn malformed_signal_or_screensaver_exit_reports_locked() {
    with_private_buses(|| {
        let (_bus, screensaver) = (start_bus("session"), MockScreensaver::start());
        let mut monitor = DesktopMonitor::start_expecting(Unlocked);
        screensaver.emit_malformed_signal();
        monitor.expect_state(Locked);
        screensaver.set_active(false);
        monitor.expect_state(Unlocked);
        drop(screensaver);
        monitor.expect_state(Locked);
        monitor.expect_state(Unwatched);
        let _screensaver = MockScreensaver::start();
        monitor.expect_state(Unlocked);
    });
}

#[test]
fn remaining_source_determines_state_after_loss() {
    with_private_buses(|| {
        let _buses = [start_bus("system"), start_bus("session")];
        let (logind, screensaver) = (MockLogind::with_session(), MockScreensaver::start());
        let mut monitor = DesktopMonitor::start_expecting(Unlocked);
        wait_until(|| logind.has_sleep_inhibitor());
        screensaver.set_active(true);
        monitor.expect_state(Locked);
        monitor.expect_no_events(&logind);
        drop(screensaver);
        monitor.expect_state(Locked);
        monitor.expect_state(Unlocked);
    });
}

#[test]
fn service_without_get_active_is_ignored() {
    with_private_buses(|| {
        let _bus = start_bus("session");
        let name = "org.freedesktop.ScreenSaver";
        let _inhibit_only_mock = start_mock("session", name, &[name, "/org/freedesktop/ScreenSaver", name]);
        let mut monitor = DesktopMonitor::start();
        assert_eq!(monitor.initial_state, Unwatched);
        let _screensaver = MockScreensaver::start();
        monitor.expect_state(Unlocked);
    });
}

#[test]
fn reconnects_after_late_start_or_restart_of_bus() {
    with_private_buses(|| {
        let mut monitor = DesktopMonitor::start();
        assert_eq!(monitor.initial_state, Unwatched);
        for _ in 0..2 {
            let (bus, logind) = (start_bus("system"), MockLogind::with_session());
            monitor.expect_state(Unlocked);
            assert!(logind.has_sleep_inhibitor());
            drop(bus);
            monitor.expect_state(Locked);
            monitor.expect_state(Unwatched);
        }
    });
}

#[test]
fn stalled_bus_is_reported_lost() {
    with_private_buses(|| {
        let (bus, _logind) = (start_bus("system"), MockLogind::with_session());
        let mut monitor = DesktopMonitor::start_expecting(Unlocked);
        kill_process(Pid::from_child(&bus.child), Signal::STOP).unwrap();
        monitor.expect_state(Locked);
        monitor.expect_state(Unwatched);
        kill_process(Pid::from_child(&bus.child), Signal::CONT).unwrap();
        monitor.expect_state(Unlocked);
    });
}

#[test]
fn unresponsive_or_invalid_bus_is_retried_without_blocking() {
    with_private_buses(|| {
        let (system, _session) =
            (UnixListener::bind("system").unwrap(), UnixListener::bind("session").unwrap());
        let monitor = DesktopMonitor::start();
        let handshake = "OK 0123456789abcdef0123456789abcdef\r\nAGREE_UNIX_FD\r\n";
        for prefix in ["", handshake, &format!("{handshake}l\x02\0\x01")] {
            let (mut connection, _) = system.accept().unwrap();
            connection.write_all(&[prefix.as_bytes(), &[0xff; 64], b"\r\n"].concat()).unwrap();
            let _ = std::io::copy(&mut connection, &mut std::io::sink());
        }
        system.accept().unwrap();
        assert!(monitor.initial_state == Unwatched && monitor.events.is_empty());
    });
}
