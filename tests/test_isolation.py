"""Isolation from an agent that runs as the operator's user. Under root, the tests run as `nobody`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from harness import KEY, PASSPHRASE, ROOT, SP, Home, is_alive

NOBODY_UID = 65534
AS_USER = (
    ["setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", "--clear-groups"]
    if os.geteuid() == 0
    else []
)
AGENT_SOURCE = (ROOT / "tests/clients/socket_agent.py").read_text()


@pytest.fixture(scope="module")
def binary():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield shutil.copy(SP, directory)


@pytest.fixture
def user_home(binary, upstream):
    home = Home(AS_USER, binary)
    home.env["TMPDIR"] = str(home.directory)
    ca = shutil.copy(upstream.ca, home.directory)
    if AS_USER:
        os.chown(home.directory, NOBODY_UID, NOBODY_UID)
    home.init_vault().run_sp("key", "add", "secret-name", "--host", upstream.address, "--ca", ca, input=KEY)
    home.run_sp("unlock")
    yield home
    home.close()


def start_socket_agent(home, *args):
    command = [*AS_USER, "/usr/bin/python3", "-c", AGENT_SOURCE, str(home.state_directory), *args]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd="/")
    home.children.append(child)
    return child


def test_agent_cannot_approve_itself(user_home, upstream):
    shell = user_home.start_shell()
    shell.start(f"curl -s {upstream.url}")
    approval_request = user_home.wait_for_approval_request()["id"]
    user_home.run_sp("approve", approval_request, authenticate=False, status=77)
    assert start_socket_agent(user_home, "approve", approval_request).stdout.read().split() == ["closed"] * 3
    assert user_home.wait_for_approval_request()["id"] == approval_request and upstream.connections == 0


def test_agent_cannot_read_memory_of_sp_processes(user_home):
    shell, watch_ui = user_home.start_shell(), user_home.spawn("watch", "--json")
    shell.start("true")
    shell.read_output()
    user_home.run_json("pending")

    def is_readable(pid, name):
        open_command = [*AS_USER, "sh", "-c", f"exec 3< /proc/{pid}/{name}"]
        return subprocess.run(open_command, capture_output=True).returncode == 0

    assert is_readable(shell("echo $$"), "environ"), "the check must be able to succeed"
    for pid in user_home.get_status()["pid"], shell.process.pid, watch_ui.pid:
        assert not any(is_readable(pid, name) for name in ["mem", "environ", "maps", "fd"])


def test_no_file_contains_key_value_name_or_host(user_home, upstream):
    user_home.auto_approve_sessions()
    shell = user_home.start_shell()
    assert "****" in shell(f"curl -s {upstream.url}")
    files = [path for path in user_home.directory.rglob("*") if path.is_file()]
    assert {"vault", "ca-bundle.pem", "00000001.log"} <= {path.name for path in files}
    for path in files:
        for pattern in KEY, "secret-name", "api.localhost":
            assert pattern.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("command", [["unlock"], ["pin", "remove"], ["approve", "0123456789"]])
def test_impostor_gateway_receives_no_secret(user_home, command):
    user_home.run_sp("stop")
    user_home.passphrase_file.write_text(PASSPHRASE)
    impostor = start_socket_agent(user_home, "impersonate")
    assert impostor.stdout.readline() == "listening\n"
    replaced = command[0] != "approve"
    user_home.run_sp(*command, status=0 if replaced else 1)
    impostor.kill()
    received = {line.strip() for line in impostor.stdout}
    assert received - {'{"Narrow":"Stop"}'} == {'{"Versioned":{"version":1,"request":"Operator"}}'}
    assert (user_home.get_status()["vault"] == "unlocked") == (command == ["unlock"])


def test_gateway_of_another_vault_is_replaced(user_home, binary):
    user_home.run_sp("stop")
    other = {"SP_HOME": str(user_home.directory / "agents-own")}
    user_home.passphrase_file.write_text(PASSPHRASE)
    user_home.run_sp("init", env=other)
    user_home.run_sp("unlock", env=other)
    (user_home.state_directory / "gateway.sock").symlink_to(user_home.directory / "agents-own/gateway.sock")
    impostor = user_home.get_status()["pid"]
    user_home.run_sp("unlock")
    assert user_home.get_status()["pid"] != impostor and user_home.get_status()["vault"] == "unlocked"
    user_home.run_sp("stop", env=other)
    assert not is_alive(impostor)


def test_gateway_ignores_environment(home, upstream):
    home.run_sp("key", "add", "api", "--host", upstream.address, input=KEY)
    home.run_sp("unlock", env={"SSL_CERT_FILE": str(upstream.ca)})
    home.auto_approve_sessions()
    assert home.start_mcp().call_http(upstream.url)["code"] == "upstream_failed" and not upstream.requests


def test_lock_erases_key_from_gateway_memory(empty_home, upstream):
    """Only root can read the gateway's memory, so other users start it in a user namespace."""
    script = ROOT / "tests/clients/memory_after_lock.py"
    as_root = [] if AS_USER else ["unshare", "--user", "--map-root-user"]
    env = {**empty_home.env, "PYTHONPATH": str(ROOT / "tests"), "SP_BIN": SP}
    match_counts = json.loads(subprocess.check_output([*as_root, sys.executable, script], env=env))
    assert match_counts["unlocked"] > 0 and match_counts["locked"] == 0
