"""Locking on screen lock, sleep and timeout, asserted at the recording server."""

import itertools
import shutil
import subprocess

import pytest
from desktop import MockDesktop
from harness import Terminal, wait_until


class DesktopScenario:
    """A vault with one key, a desktop, and one agent."""

    def __init__(self, home, upstream):
        self.home, self.upstream, self.desktop = home, upstream, MockDesktop(home)
        home.add_key("api", upstream)
        self.agent, self.call_numbers = home.start_mcp(), itertools.count()

    def unlock_and_call(self, *flags):
        """Unlocks, and asserts that a call is delivered."""
        self.home.run_sp("unlock", *flags)
        assert self.call_upstream(approve_session=True) == "delivered"

    def unlock_with_desktop(self, *flags):
        self.desktop.start()
        self.unlock_and_call(*flags)
        self.wait_for_status(screen="unlocked")

    def call_upstream(self, approve_session=False):
        path = f"/attempt/{next(self.call_numbers)}"
        call_id = self.agent.start_http(self.upstream.url + path)
        if approve_session:
            self.home.approve_request()
        outcome = self.agent.wait_for_result(call_id).get("code", "delivered")
        allowed_counts = {"delivered": [1], "interrupted": [0, 1]}.get(outcome, [0])
        assert self.upstream.get_paths().count(path) in allowed_counts
        return outcome

    def set_screen(self, state):
        self.desktop.set_locked(state == "locked")
        self.wait_for_status(screen=state)

    def wait_for_status(self, **expected):
        wait_until(lambda: expected.items() <= self.home.get_status().items(), expected)

    def list_lock_events(self):
        """Returns the lock-related events, such as `screen locked` and `locked timer`."""
        kinds = {"screen", "locked", "unlocked", "sleep", "wake"}
        events = (row for row in self.home.run_json("audit", "export") if row["event"] in kinds)
        return [f"{row['event']} {row.get('state', row.get('cause', ''))}".strip() for row in events]


@pytest.fixture
def scenario(home, upstream):
    return DesktopScenario(home, upstream)


@pytest.mark.parametrize("policy", ["lock", "continue"])
def test_vault_and_screen_state_matrix(scenario, policy):
    scenario.home.run_sp("config", "set", "on-screen-lock", policy)
    scenario.unlock_with_desktop()
    assert scenario.call_upstream() == "delivered"
    scenario.home.run_sp("lock")
    assert scenario.call_upstream() == "locked"
    scenario.set_screen("locked")
    assert scenario.call_upstream() == "locked"
    scenario.set_screen("unlocked")
    assert scenario.call_upstream() == "locked"

    scenario.unlock_and_call()
    scenario.set_screen("locked")
    expected_outcome = "locked" if policy == "lock" else "delivered"
    assert scenario.call_upstream() == expected_outcome
    scenario.set_screen("unlocked")
    assert scenario.call_upstream() == expected_outcome

    events = scenario.list_lock_events()
    assert events[events.index("locked command") :] == [
        *["locked command", "screen locked", "screen unlocked", "unlocked", "screen locked"],
        *(["locked screen"] if policy == "lock" else []),
        "screen unlocked",
    ]


def test_sleep_locks_before_suspend_under_any_policy(scenario):
    scenario.home.run_sp("config", "set", "on-screen-lock", "continue")
    scenario.unlock_with_desktop("--away")
    for _ in range(2):
        scenario.desktop.sleep()
        assert scenario.home.get_status()["vault"] == "locked"
        scenario.desktop.wake()
        wait_until(scenario.desktop.is_sleep_delayed, "a new inhibitor")
        assert scenario.call_upstream() == "locked"
        assert scenario.list_lock_events()[-3:] == ["sleep", "locked sleep", "wake"]
        scenario.unlock_and_call()


def test_away_applies_to_one_unlock_and_keeps_setting(scenario):
    scenario.unlock_with_desktop("--for", "12h", "--away")
    scenario.set_screen("locked")
    assert scenario.call_upstream() == "delivered"
    assert scenario.home.get_status()["away"] is True
    assert "lock" in scenario.home.run_sp("config", "get", "on-screen-lock").stdout.split()

    scenario.home.run_sp("lock")
    assert "the screen is locked" in scenario.home.run_sp("unlock", status=1).stderr
    assert scenario.call_upstream() == "locked"
    scenario.set_screen("unlocked")
    scenario.unlock_and_call()
    scenario.set_screen("locked")
    assert scenario.call_upstream() == "locked"


def test_calls_do_not_extend_auto_lock(scenario):
    scenario.unlock_and_call()
    scenario.home.run_sp("config", "set", "auto-lock", "2s")
    scenario.home.run_sp("unlock")
    wait_until(lambda: scenario.call_upstream() == "locked", "the timer, under constant calls")
    assert scenario.list_lock_events()[-1] == "locked timer"


def test_unlock_extends_auto_lock_and_keeps_session(scenario):
    scenario.unlock_and_call()
    scenario.home.run_sp("unlock", "--for", "10s")
    first_deadline = scenario.home.get_status()["until"]
    scenario.home.run_sp("unlock")
    assert scenario.home.get_status()["until"] > first_deadline

    def is_delivered_after_first_deadline():
        assert scenario.call_upstream() == "delivered"
        return scenario.home.run_json("activity")[-1]["time"] > first_deadline

    wait_until(is_delivered_after_first_deadline)
    assert scenario.call_upstream() == "delivered"


def test_terminal_ui_warns_of_auto_lock_and_unmonitored_screen(home):
    home.run_sp("unlock", "--for", "9m")
    assert "not being watched" in home.run_sp("status").stdout
    assert "not being watched" in Terminal(home, "watch", authenticate=True, width=140).wait_for_text(
        "locks in 8m"
    )


def test_gateway_connects_to_bus_that_starts_later(scenario):
    scenario.unlock_and_call()
    assert scenario.home.get_status()["screen"] == "unwatched"
    scenario.desktop.start()
    scenario.wait_for_status(screen="unlocked")
    assert scenario.call_upstream() == "delivered"
    scenario.set_screen("locked")
    assert scenario.call_upstream() == "locked"


@pytest.mark.parametrize("service", ["bus", "logind"])
def test_losing_bus_or_logind_locks_and_allows_unlock(scenario, service):
    scenario.unlock_with_desktop()
    gateway_pid = scenario.home.get_status()["pid"]
    getattr(scenario.desktop, service).kill()
    scenario.wait_for_status(screen="unwatched", vault="locked", pid=gateway_pid)
    assert scenario.call_upstream() == "locked"
    assert scenario.list_lock_events()[-3:] == ["screen locked", "locked screen", "screen unwatched"]
    scenario.unlock_and_call()


def test_malformed_bus_signal_locks_vault(scenario):
    scenario.unlock_with_desktop()
    gateway_pid = scenario.home.get_status()["pid"]
    scenario.desktop.emit_signal("PrepareForSleep", "s", "[<'soon'>]")
    scenario.wait_for_status(screen="unlocked", vault="locked", pid=gateway_pid)
    assert scenario.call_upstream() == "locked"


def test_lock_request_without_locked_hint_expires(scenario):
    scenario.desktop.start("Hyprland")
    scenario.unlock_and_call()
    wait_until(scenario.desktop.is_sleep_delayed, "a connection to logind")
    scenario.desktop.request_lock()
    scenario.wait_for_status(vault="locked")
    wait_until(lambda: scenario.home.get_status()["screen"] != "locked", "the lock request's expiry")
    assert scenario.call_upstream() == "locked"
    scenario.unlock_and_call()


def test_desktop_without_locked_hint_is_unwatched_until_it_sets_one(scenario):
    scenario.desktop.start("sway")
    scenario.unlock_and_call()
    wait_until(scenario.desktop.is_sleep_delayed, "a connection to logind")
    assert scenario.home.get_status()["screen"] == "unwatched"

    locker_path = shutil.copy(shutil.which("cat"), scenario.home.directory / "swaylock")
    with subprocess.Popen([locker_path], stdin=subprocess.PIPE):
        scenario.wait_for_status(screen="locked", vault="locked")
        assert scenario.call_upstream() == "locked"
    scenario.wait_for_status(screen="unwatched")
    scenario.set_screen("locked")
    scenario.set_screen("unlocked")
