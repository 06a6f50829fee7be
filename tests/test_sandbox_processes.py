"""The sandbox's boundary for processes and sockets, what the gateway shows of it, and its fallbacks."""

import json
import os
import shlex
import socket
import subprocess

import pytest
from harness import KEY, McpClient, Terminal, is_alive, wait_until

pytest_plugins = ["sandbox_fixtures"]

CONNECT = "python3 -c " + shlex.quote(
    r"import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', '\0'))"
)
START_DAEMON = "setsid -f sh -c 'echo $$; exec sleep 600 >&- 2>&-' </dev/null | head -1"
REQUEST_CHALLENGE = """
import json, socket, struct, sys
message = json.dumps({"Versioned": {"version": 1, "request": "Operator"}}).encode()
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    connection.sendall(struct.pack(">I", len(message)) + message)
    print(b"challenge" in connection.recv(4096))
"""


@pytest.fixture(params=["namespaces", "landlock"])
def confined_home(request, ordinary_home):
    if request.param == "landlock":
        ordinary_home.deny_syscalls("unshare")
    ordinary_home.confinement = request.param
    return ordinary_home


def test_outside_process_cannot_be_signalled_or_inspected(any_home):
    target = subprocess.Popen([*any_home.prefix, "cat"], stdin=subprocess.PIPE)
    any_home.children.append(target)
    for script in ("kill -0 {}", "cat /proc/{}/environ", "ls /proc/{}/root/", "prlimit --core=0 --pid {}"):
        assert not any_home.is_denied(script.format(target.pid), flags=["--no-sandbox"]), script
        assert any_home.is_denied(script.format(target.pid)), script
    any_home.run_inside("sleep 60 & kill $!")


def test_terminal_input_cannot_be_injected(any_home):
    inject = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    Terminal(any_home, "run", "--", "python3", "-c", inject).wait_for_text("Operation not permitted")
    assert any_home.run_inside("ls /dev/pts").stdout == "ptmx\n"


def test_kernel_settings_and_disks_are_not_writable(any_home):
    assert any_home.is_denied("test -w /proc/sys/kernel/core_pattern")
    assert any_home.is_denied("unshare -Urmpf --mount-proc test -w /proc/sys/kernel/core_pattern")
    assert any_home.run_inside("find /dev -type b").stdout == ""


@pytest.mark.parametrize("name", ["{}/socket", "../socket", "@{}"])
def test_outside_socket_is_unreachable(confined_home, name, monkeypatch):
    monkeypatch.chdir(confined_home.project)
    name = name.format(confined_home.directory)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name.replace("@", "\0"))
        listener.listen()
        if not name.startswith("@"):
            os.chmod(name, 0o777)
        assert not confined_home.is_denied(f"{CONNECT} {name}", flags=["--no-sandbox"])
        completed = confined_home.run_inside(f"{CONNECT} {name}", status=None)
        is_declared = not name.startswith("@") and "needs Landlock ABI 9" in completed.stderr
        assert is_declared or "Error: [Errno" in completed.stderr


def test_daemon_ends_with_the_session(confined_home):
    assert not is_alive(int(confined_home.run_inside(START_DAEMON).stdout))


def test_daemon_ends_when_the_launcher_is_killed(any_home, upstream):
    any_home.run_sp("key", "add", "api", "--host", upstream.address, input=KEY)
    client = McpClient(
        any_home.spawn("run", "--", "sh", "-c", f"{START_DAEMON} >pid; sp mcp", authenticate=False)
    )
    # An approval request shows that the gateway knows the session.
    client.start_http(upstream.url)
    any_home.wait_for_approval_request()
    pid = int((any_home.project / "pid").read_text())
    assert is_alive(pid)
    client.process.kill()
    wait_until(lambda: not is_alive(pid), "the daemon to end")


def test_operator_authentication_is_unreachable_and_narrowing_works(confined_home):
    home = confined_home
    assert (
        home.run_outside(f"python3 -c {shlex.quote(REQUEST_CHALLENGE)} ~/.sealpoint/gateway.sock") == "True\n"
    )
    shell = home.start_shell()
    for name in ("gateway.sock", "ipc/agent"):
        assert shell(f"python3 -c {shlex.quote(REQUEST_CHALLENGE)} ~/.sealpoint/{name} 2>/dev/null") in (
            "",
            "False",
        )
    assert "not_operator" in shell("sp --passphrase-file ~/passphrase pending")
    home.run_sp("stop")
    home.run_sp("unlock")
    assert json.loads(shell("sp --json status"))["vault"] == "unlocked"
    shell("sp lock")
    assert home.get_status()["vault"] == "locked"


def test_approval_request_and_session_show_the_confinement(confined_home, upstream):
    home = confined_home
    home.run_sp("key", "add", "api", "--host", upstream.address, input=KEY)
    for arguments, expected in [
        (["run", "--", "sp", "mcp"], home.confinement),
        (["run", "--no-sandbox", "--", "sp", "mcp"], "none"),
        (["mcp"], "none"),
    ]:
        client = McpClient(home.spawn(*arguments, authenticate=False))
        call = client.start_http(upstream.url)
        request = home.wait_for_approval_request()
        assert request["sandbox"] == expected
        assert f"Sandbox       {expected}" in home.run_sp("pending").stdout
        assert home.run_json("sessions")[-1]["sandbox"] == expected
        home.run_sp("deny", request["id"])
        assert client.wait_for_result(call)["code"] == "denied"


def test_landlock_fallback_confines_files_and_says_what_it_lacks(ordinary_home):
    home = ordinary_home
    home.run_outside("mkdir ../.ssh; echo secret >../.ssh/id; echo text >../file")
    home.deny_syscalls("unshare")
    completed = home.run_inside('touch file "$TMPDIR/file"; cat ../file >/dev/null; echo $HTTPS_PROXY')
    assert completed.stdout.startswith("http://127.0.0.1:")
    assert "cannot create a user namespace" in completed.stderr and "proxy variables" in completed.stderr
    for script in ("cat ~/.ssh/id", "cat ~/.sealpoint/vault", "touch ~/.bash_profile", "echo x >../file"):
        assert home.is_denied(script), script


def test_command_is_refused_without_any_sandbox(ordinary_home):
    ordinary_home.deny_syscalls("unshare,landlock_create_ruleset")
    error = ordinary_home.run_inside("touch file", status=1).stderr
    assert "no sandbox is available" in error and "--no-sandbox" in error
    assert not (ordinary_home.project / "file").exists()
    ordinary_home.run_inside("touch file", flags=["--no-sandbox"])
    assert (ordinary_home.project / "file").exists()
