"""A mock desktop: python-dbusmock's logind on a private `dbus-daemon`."""

import os
import subprocess

from harness import wait_until

LOGIND = "org.freedesktop.login1"
MANAGER = "/org/freedesktop/login1"
POLICY = '<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>'


class MockDesktop:
    """Has one graphical session after `start`. Gateways that `home` starts afterwards monitor it."""

    def __init__(self, home):
        self.home = home
        self.address = f"unix:path={home.directory}/bus"
        home.env["DBUS_SYSTEM_BUS_ADDRESS"] = self.address

    def start(self, desktop_name="GNOME"):
        config = self.home.directory / "bus.conf"
        policy = f'<policy context="default">{POLICY}</policy>'
        config.write_text(f"<busconfig><listen>{self.address}</listen>{policy}</busconfig>")
        self.bus = self._spawn("dbus-daemon", "--config-file", config, "--print-address")
        self.bus.stdout.readline()
        self.logind = self._spawn(
            "/usr/bin/python3", "-m", "dbusmock", "--system", "--template", "logind", "--logfile", os.devnull
        )
        daemon = "org.freedesktop.DBus"
        wait_until(
            lambda: "true" in self._call_method("/", f"{daemon}.NameHasOwner", LOGIND, name=daemon), "logind"
        )
        self._call_mock("AddSession", "c1", "seat0", str(os.geteuid()), "someone", "true")
        session, mock, interface = f"{MANAGER}/session/c1", "org.freedesktop.DBus.Mock", f"{LOGIND}.Session"
        self._call_method(session, f"{mock}.AddProperty", interface, "Desktop", "<''>")
        self._call_method(
            session, f"{mock}.UpdateProperties", interface, f"{{'Desktop': <'{desktop_name}'>}}"
        )
        self.emit_signal("SessionNew", "so", f"[<'c1'>, <objectpath '{MANAGER}/session/c1'>]")
        return self

    def set_locked(self, locked):
        self._call_method(f"{MANAGER}/session/c1", f"{LOGIND}.Session.SetLockedHint", str(locked).lower())

    def request_lock(self):
        """Does what `loginctl lock-session` does."""
        self._call_method(f"{MANAGER}/session/c1", f"{LOGIND}.Session.Lock")

    def sleep(self):
        """Emits PrepareForSleep and waits until the gateway releases its sleep inhibitor."""
        wait_until(self.is_sleep_delayed, "an inhibitor")
        self.emit_signal("PrepareForSleep", "b", "[<true>]")
        wait_until(lambda: not self.is_sleep_delayed(), "the inhibitor's release")

    def wake(self):
        self.emit_signal("PrepareForSleep", "b", "[<false>]")

    def is_sleep_delayed(self):
        return "Sealpoint" in self._call_method(MANAGER, f"{LOGIND}.Manager.ListInhibitors")

    def emit_signal(self, signal, signature, values):
        self._call_mock("EmitSignal", f"{LOGIND}.Manager", signal, signature, values)

    def _call_mock(self, method, *arguments):
        self._call_method(MANAGER, f"org.freedesktop.DBus.Mock.{method}", *arguments)

    def _call_method(self, path, method, *arguments, name=LOGIND):
        destination = ["--system", "--dest", name, "--object-path", path, "--method", method]
        return subprocess.check_output(
            ["gdbus", "call", *destination, *arguments], env=self.home.env, text=True
        )

    def _spawn(self, *command):
        child = subprocess.Popen(
            command, env=self.home.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.home.children.append(child)
        return child
