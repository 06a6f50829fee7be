"""The console's access control for unauthenticated clients, and desktop notifications."""

import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from console_fixtures import ConsoleServer
from harness import Terminal, wait_until

VIEW_FORM = {"step": "refresh"}


def test_unauthenticated_client_cannot_read_or_act(unlocked_home, upstream):
    server = ConsoleServer(unlocked_home)
    token = server.post(
        "execute", VIEW_FORM, authentication={"secret": unlocked_home.passphrase_file.read_text()}
    )["token"]
    unlocked_home.start_mcp().start_http(upstream.url)
    approval_request = unlocked_home.wait_for_approval_request()
    for screen in ("approvals", "sessions", "activity", "keys", "settings"):
        for invalid_token in ("", "0" * 64):
            regions = server.post("view", {"screen": screen}, invalid_token)["regions"]
            assert "Open the console" in regions["body"]
            assert approval_request["id"] not in str(regions) and upstream.address not in str(regions)
    wait_until(lambda: approval_request["id"] in str(server.post("view", {}, token)))
    approve = {"step": "approve", "id": approval_request["id"]}
    for path in ("dialog", "verify", "probe", "loss", "challenge", "restrict", "passkey/create"):
        assert server.post(path, approve)["code"] == "not_operator", path
    # A token grants read access only.
    assert server.post("execute", approve, token, authentication={"secret": token})["code"] == "not_operator"
    assert server.request("execute", {"form": list(approve.items())}, token)[0] == 422
    assert server.request("view", {"form": [["screen", "x" * (1 << 20)]]})[0] == 413
    assert upstream.connections == 0


def test_token_is_valid_only_for_issuing_vault(unlocked_home, upstream):
    vault, server = unlocked_home.state_directory / "vault", ConsoleServer(unlocked_home)
    old_bytes, removed_key = vault.read_bytes(), unlocked_home.passphrase_file.read_text()
    old_slot = next(slot for slot in unlocked_home.run_json("slot", "list") if slot["kind"] == "recovery")
    unlocked_home.passphrase_file.write_text(
        unlocked_home.run_json("slot", "add", "recovery")[0]["recovery_key"]
    )
    unlocked_home.run_sp("slot", "remove", old_slot["id"], "--yes")
    current_bytes = vault.read_bytes()

    def request_token(secret):
        return server.post("execute", VIEW_FORM, authentication={"secret": secret}).get("token") or ""

    def can_read(token):
        return upstream.address in str(server.post("view", {"screen": "keys"}, token))

    assert can_read(request_token(unlocked_home.passphrase_file.read_text()))
    vault.write_bytes(old_bytes)
    assert not can_read(request_token(removed_key))
    vault.write_bytes(current_bytes)

    # Without a gateway the old copy is readable, but its token must expire when the vault changes.
    unlocked_home.run_sp("stop")
    current_bytes = vault.read_bytes()
    vault.write_bytes(old_bytes)
    stale_token = request_token(removed_key)
    assert can_read(stale_token)
    vault.write_bytes(current_bytes)
    assert can_read(request_token(unlocked_home.passphrase_file.read_text()))
    assert not can_read(stale_token)


def test_foreign_host_and_origin_are_rejected(unlocked_home):
    server = ConsoleServer(unlocked_home)
    port, lock = urlsplit(server.url).port, {"form": [["step", "lock"]]}
    for origin in (None, "null", f"http://localhost:{port + 1}", f"http://127.0.0.1:{port}"):
        assert server.request("restrict", lock, Origin=origin)[0] == 403
    for host in (f"rebound.example:{port}", f"127.0.0.1:{port}", "localhost"):
        assert server.request("restrict", lock, Host=host)[0] == 403
        assert server.request("", Host=host, Origin=None)[0] == 403
    assert unlocked_home.get_status()["vault"] == "unlocked"
    status, headers, _ = server.request("restrict", lock)
    assert (status, unlocked_home.get_status()["vault"]) == (200, "locked")
    policy = headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy and "default-src 'none'" in policy and "unsafe" not in policy
    # The console also holds this port on the IPv6 loopback address.
    with pytest.raises(OSError), socket.socket(socket.AF_INET6) as other_socket:
        other_socket.bind(("::1", port))


def test_missing_vault_error_suggests_sp_up(empty_home):
    assert "sp up" in empty_home.run_sp("console", "--no-open", authenticate=False, status=1).stderr


@pytest.fixture
def run_dunstctl(unlocked_home):
    """dunst on a private bus and display, and a mock `xdg-open` that records its URL."""
    home = unlocked_home

    def start_process(*command):
        home.children.append(subprocess.Popen(command, env=home.env, stdout=subprocess.PIPE, text=True))
        return home.children[-1].stdout

    def run_command(*args):
        return subprocess.run(["dunstctl", *args], env=home.env, capture_output=True, text=True).stdout

    bus = start_process(
        "dbus-daemon", "--session", "--print-address", f"--address=unix:path={home.directory}/bus"
    )
    home.env["DBUS_SESSION_BUS_ADDRESS"] = bus.readline().strip()
    home.env["DISPLAY"] = (
        ":" + start_process("Xvfb", "-displayfd", "1", "-nolisten", "tcp").readline().strip()
    )
    # A context menu that selects the button named in the file `press`.
    (home.directory / "menu").write_text(
        f'#!/bin/sh\ntee {home.directory}/buttons | grep -F "$(cat {home.directory}/press)"\n'
    )
    (home.directory / "xdg-open").write_text(f'#!/bin/sh\necho "$1" >{home.directory}/opened\n')
    for script in ("menu", "xdg-open"):
        (home.directory / script).chmod(0o755)
    home.env["PATH"] = f"{home.directory}:{home.env['PATH']}"
    (home.directory / "dunstrc").write_text(f"[global]\ndmenu = {home.directory}/menu\n")
    start_process("dunst", "-config", home.directory / "dunstrc")
    wait_until(lambda: run_command("count", "displayed").strip() == "0", "dunst")
    yield run_command
    # Xvfb removes its socket on SIGTERM, but not on SIGKILL.
    for child in home.children:
        if isinstance(child, subprocess.Popen):
            child.terminate()
            child.wait()


@pytest.mark.parametrize("view", ["watch", "console"])
def test_notification_denies_or_opens_console_and_never_approves(run_dunstctl, unlocked_home, upstream, view):
    opened = unlocked_home.directory / "opened"

    def wait_for_notifications(count):
        wait_until(lambda: run_dunstctl("count", "displayed").strip() == str(count), f"{count} notifications")

    def select_action(button):
        wait_for_notifications(1)
        (unlocked_home.directory / "press").write_text(button)
        run_dunstctl("context")
        wait_for_notifications(0)

    if view == "watch":
        Terminal(unlocked_home, "watch", authenticate=True).wait_for_text("Nothing is waiting")
    else:
        ConsoleServer(unlocked_home, "up", "--console", authenticate=True)
        wait_until(opened.exists)
        opened.unlink()
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url)
    wait_for_notifications(1)
    unlocked_home.approve_request()
    wait_for_notifications(0)
    assert agent.wait_for_result(call_id)["status"] == 200

    unlocked_home.run_sp("key", "edit", "api", "--per-call")
    call_id = agent.start_http(upstream.url + "/denied")
    select_action("Deny")
    assert agent.wait_for_result(call_id)["code"] == "denied"
    assert "approve" not in (unlocked_home.directory / "buttons").read_text().lower().replace("approved", "")
    agent.start_http(upstream.url + "/reviewed")
    select_action("Review")
    assert wait_until(lambda: opened.exists() and opened.read_text()).startswith("http://localhost:")
    assert unlocked_home.wait_for_approval_request("call")
    assert upstream.get_paths() == ["/"]
