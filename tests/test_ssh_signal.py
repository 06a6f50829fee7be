"""A lock signals running SSH commands, unless input is still on its way to them."""

import os
import signal

import pytest
from harness import is_alive, wait_until
from sshd import USER, add_host

pytest_plugins = ["ssh_fixtures"]

# Writes no output, so that a closed connection alone does not end it.
SILENT_COMMAND = "echo $$ >~/pid; touch ~/running; exec sleep 100"


@pytest.fixture
def server(start_sshd, tmp_path):
    """Runs with a nonzero user ID in a user namespace, because OpenSSH 9.2 does not signal for root."""
    (tmp_path / "passwd").write_text(f"{USER}:x:1000:1000::{tmp_path}:/bin/sh\n")
    script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"'
    return start_sshd(
        prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "passwd"]
    )


def wait_for_pid(server):
    server.wait_for_file("running")
    return int((server.directory / "pid").read_text())


def assert_lock_ends_process(home, server, pid):
    try:
        home.run_sp("lock")
        wait_until(lambda: not is_alive(pid), "the command's end", timeout=10)
        assert server.list_sockets() == []
    finally:
        if is_alive(pid):
            os.kill(pid, signal.SIGKILL)


def test_lock_signals_command_that_has_received_its_input(ssh_home, server):
    agent = ssh_home.start_mcp()
    command = f"read line; sleep 1; {SILENT_COMMAND}"
    call_id = agent.start_tool_call("ssh_exec", host="web", command=command, stdin="input\n")
    assert_lock_ends_process(ssh_home, server, wait_for_pid(server))
    assert agent.wait_for_result(call_id)["code"] == "interrupted"


@pytest.mark.parametrize("alias", ["web", "behind-jump"])
def test_lock_signals_command_of_real_client(ssh_home, server, alias):
    add_host(ssh_home, "behind-jump", server, "--jump", "web")
    ssh_home.start_shell().start(f"ssh {alias} '{SILENT_COMMAND}'")
    assert_lock_ends_process(ssh_home, server, wait_for_pid(server))


def test_lock_sends_no_signal_behind_queued_input(ssh_home, server):
    shell = ssh_home.start_shell()
    # The command reads nothing, so the input fills the channel's window and waits in the gateway.
    shell.start(f"cat /dev/zero | ssh web 'sleep 2; {SILENT_COMMAND}'")
    pid = wait_for_pid(server)
    try:
        ssh_home.run_sp("lock")
        assert server.list_sockets() == [] and "interrupted" in shell.read_output()
        assert is_alive(pid)
    finally:
        os.kill(pid, signal.SIGKILL)
