"""Plugin slots, over the real age plugin protocol. Passkeys are in test_console_passkeys.py."""

import subprocess

import pytest
from age_plugin import MockDevice, format_identity
from harness import KEY, PASSPHRASE, Terminal

PIN = "246810"


def enroll_plugin(home, device, *flags, pin=None):
    terminal = Terminal(home, "slot", "add", "plugin", device.name, *flags, authenticate=True)
    if pin:
        terminal.answer_prompt("asks: Enter the PIN", pin)
    return terminal.wait_for_text("[exit")


def list_slot_kinds(home):
    return [slot["kind"] for slot in home.run_json("slot", "list")]


@pytest.fixture
def touch_id(home):
    device = MockDevice(home, "se")
    assert "[exit 0]" in enroll_plugin(home, device)
    return device


def test_age_accepts_mock_plugin(home):
    MockDevice(home, "se")
    (home.directory / "identity").write_text(format_identity("se"))
    round_trip = "echo through | age -e -i identity | age -d -i identity"
    assert subprocess.check_output(round_trip, shell=True, env=home.env, cwd=home.directory) == b"through\n"


@pytest.mark.parametrize(("name", "pin"), [("se", None), ("yubikey", None), ("tpm", PIN)])
def test_each_plugin_unlocks_without_passphrase_slot(home, name, pin):
    assert "[exit 0]" in enroll_plugin(home, MockDevice(home, name, pin), pin=pin)
    home.run_sp("slot", "remove", "passphrase", "--yes")
    terminal = Terminal(home, "unlock")
    if pin:
        terminal.answer_prompt("asks: Enter the PIN", pin)
    terminal.wait_for_text("[exit 0]")
    assert home.get_status()["vault"] == "unlocked"


def test_plugin_that_requires_labels_is_enrolled(home):
    device = MockDevice(home, "yubikey")
    (device.directory / "requires_labels").touch()
    assert "[exit 0]" in enroll_plugin(home, device)
    Terminal(home, "unlock").wait_for_text("[exit 0]")
    assert home.get_status()["vault"] == "unlocked"


def test_plugin_approves_in_terminal_ui(touch_id, unlocked_home, upstream):
    watch_ui = Terminal(unlocked_home, "watch")
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url + "/touched")
    watch_ui.wait_for_text("A program wants")
    invocation_count = touch_id.count_invocations()
    (touch_id.directory / "cancel").touch()
    watch_ui.press_keys("a")
    watch_ui.answer_prompt("Press Enter to use age-plugin-se", "")
    watch_ui.wait_for_text("Canceled by user")
    assert upstream.requests == []
    (touch_id.directory / "cancel").unlink()
    watch_ui.press_keys("a")
    watch_ui.answer_prompt("Press Enter to use age-plugin-se", "")
    assert agent.wait_for_result(call_id)["status"] == 200
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert touch_id.count_invocations() == invocation_count + 2


def test_sp_up_offers_touch_id(empty_home):
    MockDevice(empty_home, "se")
    terminal = Terminal(empty_home, "up")
    terminal.answer_prompt("New passphrase", PASSPHRASE)
    terminal.answer_prompt("Again", PASSPHRASE)
    terminal.answer_prompt("Press Enter once", "")
    terminal.answer_prompt("with Touch ID?", "y")
    terminal.wait_for_text("Touch ID now unlocks")
    assert list_slot_kinds(empty_home) == ["passphrase", "recovery", "plugin"]


@pytest.mark.parametrize("case", ["no pin", "cached pin", "no touch", "cancelled"])
def test_device_without_user_verification_is_not_enrolled(home, case):
    pin = PIN if case == "cached pin" else None
    device = MockDevice(home, "tpm" if "pin" in case else "se", pin)
    (device.directory / ("cancel" if case == "cancelled" else "caches_pin")).touch()
    (home.directory / "identity").write_text(format_identity("se", "# access control: none"))
    before = (home.state_directory / "vault").read_bytes()
    screen = enroll_plugin(home, device, *(["--identity", "identity"] if case == "no touch" else []), pin=pin)
    assert "[exit 1]" in screen
    assert (r"Canceled by user \u{1b}[2J" if case == "cancelled" else "need a touch or a PIN") in screen
    assert (home.state_directory / "vault").read_bytes() == before


@pytest.mark.parametrize("case", ["changed", "shadowed", "missing", "cancelled", "other device"])
def test_plugin_failure_is_reported_and_falls_back_to_passphrase(home, touch_id, case):
    if case == "changed":
        touch_id.program.write_text(touch_id.program.read_text() + "\n")
    elif case == "shadowed":
        (home.directory / touch_id.program.name).symlink_to(touch_id.program)
        home.env["PATH"] = f"{home.directory}:{home.env['PATH']}"
    elif case == "missing":
        touch_id.program.unlink()
    else:
        (touch_id.directory / ("cancel" if case == "cancelled" else "device")).write_text("another")
    expected_messages = {
        "missing": "is not on PATH",
        "cancelled": "Canceled by user",
        "other device": "does not open",
    }
    invocation_count = touch_id.count_invocations()
    terminal = Terminal(home, "unlock")
    assert expected_messages.get(case, "so it was not run") in terminal.wait_for_text("Passphrase:")
    assert touch_id.count_invocations() == invocation_count + (case in ("cancelled", "other device"))
    assert home.get_status()["vault"] == "locked"
    terminal.type_line(PASSPHRASE)
    terminal.wait_for_text("[exit 0]")


def test_plugin_is_not_run_without_terminal(home, touch_id):
    invocation_count = touch_id.count_invocations()
    home.run_sp("unlock", authenticate=False, status=77)
    assert touch_id.count_invocations() == invocation_count


def test_removed_slots_do_not_unlock_and_last_slot_is_kept(home, touch_id):
    home.run_sp("slot", "remove", "passphrase", "--yes")
    Terminal(home, "slot", "remove", "recovery", "--yes").wait_for_text("[exit 0]")
    home.run_sp("unlock", status=77)
    home.passphrase_file.write_text(PASSPHRASE)
    home.run_sp("unlock", status=77)
    assert "last way to unlock" in Terminal(home, "slot", "remove", "plugin", "--yes").wait_for_text(
        "[exit 1]"
    )


def test_missing_plugin_is_reported_before_authentication(home):
    refused = home.run_sp("slot", "add", "plugin", "yubikey", authenticate=False, status=1)
    assert "age-plugin-yubikey is not on PATH" in refused.stderr
