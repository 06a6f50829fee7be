"""Changes that lose something need a confirmation that names it, and concurrent changes are not lost."""

from age_plugin import MockDevice
from console_fixtures import ConsolePage, ConsoleServer
from harness import PASSPHRASE, Terminal
from playwright.sync_api import expect
from sshd import generate_key_file

pytest_plugins = ["console_fixtures", "ssh_fixtures"]


def list_slot_kinds(home):
    return [slot["kind"] for slot in home.run_json("slot", "list")]


def get_public_key(home):
    return home.run_json("key", "list")[0]["public_key"]


def rebuild_server(server):
    """Gives `server` a new host key, and returns the old fingerprint."""
    old_fingerprint = server.host_key_fingerprint
    server.host_key = generate_key_file(server.directory / "rebuilt")
    server.restart()
    return old_fingerprint


def confirm_loss(console, expected_text, secret=None):
    """Asserts that the open dialog names the loss and requires its checkbox, then submits it."""
    console.expect_text(expected_text, ".loss")
    console.submit_secret(secret)
    console.expect_text("Tick the box", ".error")
    console.dialog.locator("[name=confirmed-loss]").check()
    console.submit_secret(secret)


def test_rotating_ssh_key_names_its_hosts(locked_ssh_home):
    home, old_key = locked_ssh_home, get_public_key(locked_ssh_home)
    assert "Logins to web" in home.run_sp("key", "rotate", "deploy", "--generate", status=1).stderr
    assert get_public_key(home) == old_key
    home.run_sp("key", "rotate", "deploy", "--generate", "--yes")
    assert get_public_key(home) != old_key
    home.run_sp("host", "remove", "web")
    home.run_sp("key", "rotate", "deploy", "--generate")


def test_repin_names_replaced_pin(locked_ssh_home, server):
    old_fingerprint = rebuild_server(server)
    terminal = Terminal(locked_ssh_home, "host", "repin", "web", authenticate=True)
    assert f"loses its pin {old_fingerprint}" in terminal.wait_for_text("[y/N]")
    terminal.type_line("n")
    terminal.wait_for_text("[exit 1]")
    assert locked_ssh_home.run_json("host", "list")[0]["host_keys"] == [old_fingerprint]


def test_removing_last_recovery_key_warns(home):
    home.passphrase_file.write_text(PASSPHRASE)
    second = home.run_json("slot", "add", "recovery")[0]["id"]
    assert "last recovery key" not in home.run_sp("slot", "remove", second, "--yes").stderr
    assert "last recovery key" in home.run_sp("slot", "remove", "recovery", status=1).stderr
    assert list_slot_kinds(home) == ["passphrase", "recovery"]


def test_unlock_method_cannot_authenticate_its_own_removal(home):
    assert "one that stays" in home.run_sp("slot", "remove", "recovery", "--yes", status=1).stderr
    assert list_slot_kinds(home) == ["passphrase", "recovery"]


def test_removing_plugin_asks_for_passphrase(home):
    device = MockDevice(home, "se")
    Terminal(home, "slot", "add", "plugin", "se", authenticate=True).wait_for_text("[exit 0]")
    invocation_count = device.count_invocations()
    terminal = Terminal(home, "slot", "remove", "plugin", "--yes")
    terminal.answer_prompt("Passphrase:", PASSPHRASE)
    terminal.wait_for_text("[exit 0]")
    assert device.count_invocations() == invocation_count
    assert list_slot_kinds(home) == ["passphrase", "recovery"]


def test_change_after_concurrent_slot_removal_leaves_gateway_running(unlocked_home):
    gateway_pid = unlocked_home.get_status()["pid"]
    terminal = Terminal(unlocked_home, "key", "remove", "api", authenticate=True)
    terminal.wait_for_text("[y/N]")
    unlocked_home.run_sp("slot", "remove", "passphrase", "--yes")
    terminal.type_line("y")
    assert "removed after you authenticated" in terminal.wait_for_text("[exit 1]")
    assert unlocked_home.get_status()["pid"] == gateway_pid


def test_console_confirms_rotation_and_new_host_key(browser, locked_ssh_home, server):
    home, old_key = locked_ssh_home, get_public_key(locked_ssh_home)
    console = ConsolePage(browser, home).authenticate()
    console.navigate_to("Keys and hosts")
    old_fingerprint = rebuild_server(server)
    console.open_dialog("Edit", row=old_fingerprint)
    console.click_button("Ask the server")
    confirm_loss(console, f"loses its pin {old_fingerprint}")
    console.expect_text("Changed web.")
    assert home.run_json("host", "list")[0]["host_keys"] == [server.host_key_fingerprint]

    console.open_dialog("Rotate", row="deploy")
    console.expect_text("Logins to web", ".loss")
    assert console.find_serious_violations() == []
    confirm_loss(console, "Logins to web")
    console.expect_text("Rotated deploy.")
    assert get_public_key(home) != old_key
    console.context.close()
    assert console.page_errors == []


def test_console_confirms_removal_of_last_recovery_key(console, unlocked_home):
    console.authenticate().navigate_to("Settings")
    console.open_dialog("Remove", row="Recovery key")
    confirm_loss(console, "last recovery key")
    console.expect_text("one that stays", ".error")
    console.submit_secret(PASSPHRASE)
    console.expect_text("Open the console")
    unlocked_home.passphrase_file.write_text(PASSPHRASE)
    assert list_slot_kinds(unlocked_home) == ["passphrase"]


def test_console_server_rejects_unconfirmed_loss(home):
    server, authentication = ConsoleServer(home), {"secret": PASSPHRASE}
    token = server.post("execute", {"step": "refresh"}, authentication=authentication)["token"]
    form = {"step": "remove-slot", "id": home.run_json("slot", "list")[1]["id"], "confirmed-loss": "on"}
    assert "not confirmed" in server.post("execute", form, token, authentication=authentication)["error"]
    assert list_slot_kinds(home) == ["passphrase", "recovery"]


def test_two_settings_tabs_do_not_undo_each_other(browser, console, unlocked_home):
    tabs = [console, ConsolePage(browser, unlocked_home, console.server)]
    for tab, value in zip(tabs, ["first.test", "second.test"], strict=True):
        tab.authenticate().navigate_to("Settings")
        tab.open_dialog("Change", row="Hosts without the proxy")
        tab.fill(value=value)
    tabs[0].submit_secret()
    expect(tabs[0].dialog).to_be_hidden()
    tabs[1].submit_secret()
    tabs[1].expect_text("changed elsewhere", ".error")

    tabs[1].click_button("Cancel")
    tabs[1].open_dialog("Change", row="Lock after")
    tabs[1].fill(value="30m")
    tabs[1].submit_secret()
    expect(tabs[1].dialog).to_be_hidden()
    settings = {row["name"]: row["value"] for row in unlocked_home.run_json("config", "get")}
    assert (settings["no-proxy"], settings["auto-lock"]) == ("first.test", "30m")
    tabs[1].context.close()
