"""The vault commands, including invalid input."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import KEY, PASSPHRASE, is_alive, wait_until


def test_status_tracks_vault_lifecycle(empty_home):
    home = empty_home

    def get_state():
        return home.get_status()["gateway"], home.get_status()["vault"]

    assert get_state() == ("stopped", "absent")
    home.init_vault()
    assert get_state() == ("stopped", "locked") and home.state_directory.stat().st_mode & 0o777 == 0o700
    for command, expected in [("unlock", "unlocked"), ("unlock", "unlocked"), ("lock", "locked")]:
        home.run_sp(command)
        assert get_state() == ("running", expected)
    pid = home.get_status()["pid"]
    home.run_sp("stop")
    assert get_state() == ("stopped", "locked") and not is_alive(pid)


def test_init_rejects_existing_vault_and_weak_passphrase(empty_home):
    empty_home.passphrase_file.write_text("password123")
    assert "guessed" in empty_home.run_sp("init", status=1).stderr
    assert empty_home.get_status()["vault"] == "absent"
    empty_home.passphrase_file.write_text(PASSPHRASE)
    before = (empty_home.init_vault().state_directory / "vault").read_bytes()
    assert "already a vault" in empty_home.run_sp("init", status=1).stderr
    assert (empty_home.state_directory / "vault").read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_passphrase_file_encodings(home, encoding):
    home.passphrase_file.write_bytes(f" {PASSPHRASE}\r\n\r\n".encode(encoding))
    home.run_sp("key", "list")


def test_recovery_key_ignores_case_and_separators(home):
    home.passphrase_file.write_text(home.passphrase_file.read_text().lower().replace("-", " "))
    home.run_sp("key", "list")


def test_operator_commands_require_authentication(home):
    home.passphrase_file.write_text("not the passphrase at all")
    for command in ["unlock", "key list", "pending", "activity", "sessions", "config get", "audit export"]:
        for authenticate in (True, False):
            assert (
                "not_operator" in home.run_sp(*command.split(), authenticate=authenticate, status=77).stderr
            )
    assert home.get_status()["gateway"] == "stopped"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "damaged"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "damaged"),
        (lambda data: data.replace(b"sealpoint vault ", b"sealpoint vault 99"), "Upgrade"),
    ],
)
def test_corrupt_vault_is_reported_and_not_modified(home, damage, message):
    vault = home.state_directory / "vault"
    vault.write_bytes(damaged := damage(vault.read_bytes()))
    assert message in home.run_sp("unlock", status=1).stderr
    assert vault.read_bytes() == damaged


def test_serve_runs_gateway_and_rejects_second_instance(home):
    server = home.spawn("serve")
    wait_until(lambda: home.get_status()["vault"] == "unlocked")
    assert home.get_status()["pid"] == server.pid
    assert "already running" in home.run_sp("serve", status=1).stderr
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert home.run_json("audit", "verify")[0]["closed"]


def test_stale_socket_is_ignored(home):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(home.state_directory / "gateway.sock"))
    assert home.get_status()["gateway"] == "stopped"
    home.run_sp("unlock")


def test_overlong_state_directory_is_reported(empty_home):
    completed = empty_home.run_sp("init", env={"SP_HOME": str(empty_home.directory / ("x" * 150))}, status=1)
    assert "too long" in completed.stderr


def test_concurrent_commands_all_take_effect(home, upstream):
    def run_command(number):
        home.run_sp("unlock") if number % 2 else home.add_key(f"key{number}", upstream)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_command, range(8)))
    assert len(home.run_json("key", "list")) == 4 and home.get_status()["vault"] == "unlocked"
    home.run_sp("audit", "verify")


def test_keys_are_added_edited_rotated_and_removed(approving_home, upstream):
    home, agent = approving_home, approving_home.start_mcp()
    assert agent.call_http(upstream.url)["status"] == 200
    home.run_sp("key", "rotate", "api", input="rotated-value-123\r\n")
    home.run_sp("key", "edit", "api", "--auth", "header:X-Api-Key", "--per-call=writes")
    agent.call_http(upstream.url)
    assert upstream.requests[1].headers["x-api-key"] == "rotated-value-123"
    [listed] = home.run_json("key", "list")
    assert (listed["name"], listed["hosts"], listed["per_call"]) == ("api", [upstream.address], True)
    assert "rotated-value" not in json.dumps(listed)
    assert "--yes" in home.run_sp("key", "remove", "api", status=1).stderr
    home.run_sp("key", "remove", "api", "--yes")
    assert agent.call_http(upstream.url)["code"] == "no_key" and len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("flags", "value", "message"),
    [
        (["--host", "example.com"], "first-half\nsecond-half", "control character"),
        (["--host", "example.com"], "\n", "empty"),
        (["--host", "example.com", "--plain-http"], KEY, "loopback"),
        (["--host", "*.com"], KEY, "too wide"),
        (["--host", "example.com", "--ca", "/etc/passwd"], KEY, "not a PEM"),
        (["--host", "example.com", "--env", f"TOKEN={KEY}"], KEY, "name alone"),
        ([], KEY, "--host"),
    ],
)
def test_invalid_key_is_rejected_without_being_printed(home, flags, value, message):
    error = home.run_sp("key", "add", "bad", *flags, input=value, status=1).stderr
    assert message in error and KEY not in error and "first-half" not in error
    assert home.run_json("key", "list") == []


def test_per_call_without_equals_sign_prints_hint(home):
    assert (
        "write --per-call=writes" in home.run_sp("key", "add", "a", "--per-call", "writes", status=2).stderr
    )


def test_settings_are_validated_and_persisted(home):
    home.run_sp("config", "set", "auto-lock", "90m")
    proxy = "http://me:hunter22@proxy.example.com:3128"
    assert "in an argument" in home.run_sp("config", "set", "upstream-proxy", proxy, status=1).stderr
    home.run_sp("config", "set", "upstream-proxy", "-", input=proxy)
    assert home.run_sp("config", "get", "auto-lock").stdout == "1h 30m\n"
    assert "hunter22" not in home.run_sp("config", "get").stdout + home.run_sp("audit", "export").stdout
    assert "such as 45s" in home.run_sp("config", "set", "auto-lock", "soon", status=1).stderr
    home.run_sp("config", "set", "no-such-setting", "1", status=2)


@pytest.mark.parametrize("running", [False, True])
def test_removed_slot_does_not_unlock_and_log_stays_readable(home, running):
    if running:
        home.run_sp("unlock")
    old_recovery_key = home.passphrase_file.read_text()
    home.run_sp("slot", "add", "passphrase", input="another quite different phrase")
    home.passphrase_file.write_text("another quite different phrase")
    home.run_sp("slot", "remove", "recovery", "--yes")
    home.passphrase_file.write_text(old_recovery_key)
    home.run_sp("unlock", status=77)
    home.passphrase_file.write_text("another quite different phrase")
    first = home.run_json("slot", "list")[0]["id"]
    home.run_sp("slot", "remove", first, "--yes")
    assert "last way" in home.run_sp("slot", "remove", "passphrase", "--yes", status=1).stderr
    home.run_sp("unlock")
    export = home.run_sp("audit", "export").stdout
    assert "created the vault" in export and "removed recovery slot" in export
    assert old_recovery_key not in export


def test_lock_kills_unreachable_gateway(unlocked_home):
    pid = unlocked_home.get_status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    (unlocked_home.state_directory / "gateway.sock").rename(unlocked_home.state_directory / "hidden.sock")
    unlocked_home.run_sp("lock", authenticate=False)
    assert not is_alive(pid)
