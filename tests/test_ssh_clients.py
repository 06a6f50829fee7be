"""Real ssh, scp, sftp, rsync and git under `sp run`, against real OpenSSH servers."""

import filecmp
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Terminal, find_free_port, is_alive, wait_until
from sshd import USER, add_host, compute_fingerprint, generate_key, generate_key_file, read_public_key

pytest_plugins = ["ssh_fixtures"]

PRINT_STATUS = "; echo status $?"


@pytest.fixture
def user_key(ssh_home, server):
    """Configures a user key that the server also accepts, so that bypassing the gateway would succeed."""
    key = generate_key_file(ssh_home.directory / "own")
    server.authorize(read_public_key(key))
    ssh_home.ssh_config.write_text(
        f"IdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\n"
        f"LogLevel ERROR\nHost mine\nHostName 127.0.0.1\nPort {server.port}\nHost *\n"
    )
    return key


def append_ssh_config(ssh_home, text):
    with open(ssh_home.ssh_config, "a") as config:
        print(text, file=config)


def test_ssh_as_launched_command(ssh_home, server):
    completed = ssh_home.run_agent("ssh", "web", "tr a-z A-Z; echo oops >&2; exit 7", input="hello", status=7)
    assert (completed.stdout, completed.stderr) == ("HELLO", "oops\n")
    [row] = ssh_home.run_json("activity")
    assert (
        row.items()
        >= {"channel": "ssh", "target": server.address, "status": 7, "sent": 5, "received": 10}.items()
    )
    assert ssh_home.run_json("sessions", "--all")[0]["executable"] == shutil.which("ssh")


def test_every_host_spelling_uses_vault_key(ssh_home, server, user_key):
    shell = ssh_home.start_shell()
    names = [
        "web",
        f"{USER}@web",
        "mine",
        f"-p {server.port} {USER}@127.0.0.1",
        f"{USER}@127.0.0.1",
        f"ssh://{server.address}",
        f"-i {user_key} -o ProxyCommand=false -c aes256-ctr mine -C",
        "-J nowhere.invalid -- web",
    ]
    for name in names:
        assert shell(f"ssh {name} echo -- hello") == "-- hello", name
    assert server.get_login_fingerprints() == [compute_fingerprint(ssh_home.public_key)]
    assert server.count_log_events() == (1, 1, len(names))


def test_vault_user_is_default_unless_overridden(ssh_home, server, start_sshd, user_key):
    other = start_sshd()
    ssh_home.run_sp(
        "host",
        "add",
        "code",
        f"git@127.0.0.1:{other.port}",
        "--key",
        "deploy",
        "--host-key",
        other.host_key_fingerprint,
    )
    append_ssh_config(ssh_home, f"Host admin\nHostName 127.0.0.1\nPort {other.port}\nUser admin")
    shell = ssh_home.start_shell()
    for name in "other@web", "-l other mine", "admin", f"-p {other.port} {USER}@127.0.0.1":
        assert shell(f"ssh {name} true").startswith("sp: no_key:"), name
    assert server.count_log_events() == other.count_log_events() == (0, 0, 0)
    shell(f"ssh -p {other.port} 127.0.0.1 true")
    assert ssh_home.run_json("activity")[-1]["target"] == f"git@127.0.0.1:{other.port}"


def test_scp_sftp_and_rsync_copy_in_both_directions(ssh_home, server, user_key):
    original = ssh_home.directory / "original"
    original.write_bytes(os.urandom(5 << 20))
    shell, remote_directory = ssh_home.start_shell(), server.directory
    copies = {
        "scp": "scp {0} web:{1} && scp web:{1} {2}",
        "old-scp": "scp -O {0} web:{1} && scp -O mine:{1} {2}",
        "sftp": "printf 'put {0} {1}\\nget {1} {2}\\n' | sftp -q -b - web >/dev/null",
        "rsync": "rsync -a {0} web:{1} && rsync -e 'ssh -T' web:{1} {2}",
    }
    for name, copy in copies.items():
        assert shell(copy.format(original, remote_directory / name, name) + PRINT_STATUS) == "status 0", name
        assert filecmp.cmp(original, remote_directory / name, False) and filecmp.cmp(
            original, ssh_home.directory / name, False
        )
    assert server.get_login_fingerprints() == [compute_fingerprint(ssh_home.public_key)]
    rows = ssh_home.run_json("activity")
    assert [row["outcome"] for row in rows] == ["done"] * 7
    assert rows[0]["action"] == "[subsystem sftp]" and rows[0]["sent"] > 5 << 20 < rows[1]["received"]


def test_git_pushes_and_clones_with_reset_path(ssh_home, server, user_key):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", server.directory / "repo.git"], check=True)
    (ssh_home.directory / "file").write_bytes(os.urandom(3 << 20))
    script = f"""
        git init -q -b main && git add file && git -c user.name=a -c user.email=a@a commit -qm one &&
        git push -q {USER}@127.0.0.1:{server.directory}/repo.git main &&
        PATH=/usr/bin:/bin git clone -q ssh://web{server.directory}/repo.git copy &&
        PATH=/usr/bin:/bin rsync copy/file web:{server.directory}/file"""
    assert ssh_home.start_shell()(script + PRINT_STATUS) == "status 0"
    assert filecmp.cmp(ssh_home.directory / "file", server.directory / "file", False)
    assert server.get_login_fingerprints() == [compute_fingerprint(ssh_home.public_key)]


def test_pty_window_size_and_ctrl_c_pass_through(ssh_home, server):
    terminal = Terminal(ssh_home, "run", "--", "ssh", "web", width=100, height=30)
    wait_until(lambda: "Starting session: shell on pts" in server.read_log(), "the shell")
    terminal.type_line("stty size")
    terminal.wait_for_text("30 100")
    subprocess.run([*terminal.tmux, "resize-window", "-x", "90", "-y", "20"], check=True)
    terminal.type_line(
        "until stty size | grep 90; do sleep 0.1; done; sh -c 'echo slee$0; exec sleep 500' ping"
    )
    assert "20 90" in terminal.wait_for_text("sleeping")
    terminal.press_keys("C-c")
    terminal.wait_for_text("^C")
    terminal.type_line("exit 9")
    terminal.wait_for_text("[exit 9]")
    assert [(row["action"], row["status"]) for row in ssh_home.run_json("activity")] == [("[shell]", 9)]


def test_variables_and_early_eof_pass_through(ssh_home):
    shell = ssh_home.start_shell()
    assert shell("ssh -o SetEnv=LC_TEST=yes web 'echo $LC_TEST'") == "yes"
    assert shell("ssh web 'exec >&- 2>&-; sleep 0.3; exit 5'" + PRINT_STATUS) == "status 5"
    assert shell("ssh web 'kill -TERM $$'" + PRINT_STATUS) == "status 255"
    assert "declined" in shell("ssh -s web no-such-subsystem")


def test_closed_stdout_ends_remote_command(ssh_home, server):
    shell = ssh_home.start_shell()
    assert shell("ssh web 'echo $$ > ~/pid; while echo tick; do sleep 0.05; done' | head -1") == "tick"
    wait_until(lambda: not is_alive(int((server.directory / "pid").read_text())), "the command's end")
    assert shell("(ssh web 'echo one; sleep 1.5; exit 6'; echo $? >status) | true; cat status") == "6"


def test_closed_stdout_ends_continuous_output(ssh_home):
    assert ssh_home.start_shell()("ssh web yes 2>&1 | head -1") == "y"


def test_concurrent_clients_all_succeed(ssh_home, server):
    output = ssh_home.start_shell()("for n in $(seq 25); do ssh web echo $n & done; wait")
    assert sorted(map(int, output.split())) == list(range(1, 26))
    assert server.count_log_events()[2] == 25


def test_each_jump_uses_its_own_key_and_fingerprint(ssh_home, server, start_sshd):
    middle, inner = start_sshd(), start_sshd()
    keys = [generate_key(ssh_home, name) for name in ("middle", "inner")]
    middle.authorize(keys[0])
    inner.authorize(keys[1])
    add_host(ssh_home, "middle", middle, "--jump", "web", key="middle")
    add_host(ssh_home, "inner", inner, "--jump", "middle", key="inner")
    shell = ssh_home.start_shell()
    assert shell("head -c 9000000 /dev/zero | ssh inner cat | wc -c") == "9000000"
    assert (
        ssh_home.start_mcp().call_tool("ssh_exec", host="inner", command="echo ~")["stdout"]
        == f"{inner.directory}\n"
    )
    for hop, key in zip((server, middle, inner), (ssh_home.public_key, *keys), strict=True):
        assert hop.get_login_fingerprints() == [compute_fingerprint(key)] * 2
    assert server.count_log_events()[2] == middle.count_log_events()[2] == 0

    ssh_home.run_sp("host", "repin", "inner", "--host-key", middle.host_key_fingerprint)
    assert shell("ssh inner true").startswith(f"sp: host_key_changed: 127.0.0.1:{inner.port}")
    middle.restart("AllowTcpForwarding no")
    assert "does not allow forwarding" in shell("ssh inner true")
    assert (
        "out_of_scope"
        in ssh_home.run_agent("ssh", "inner", "true", flags=["--key", "inner"], status=255).stderr
    )
    assert len(inner.get_login_fingerprints()) == 2


def test_unknown_host_uses_user_config(ssh_home, start_sshd, user_key):
    other = start_sshd()
    other.authorize(read_public_key(user_key))
    append_ssh_config(ssh_home, f"Host other\nHostName 127.0.0.1\nPort {other.port}")
    config, shell = ssh_home.ssh_config.read_text(), ssh_home.start_shell()
    assert (
        shell(f"ssh other echo one && scp own.pub other:{other.directory}/copy" + PRINT_STATUS)
        == "one\nstatus 0"
    )
    assert shell("ssh -V").startswith("OpenSSH")
    assert "Bad configuration option" in shell("ssh -o Nonsense=1 other true")
    ssh_home.run_sp("stop")
    assert shell(f"ssh -p {other.port} 127.0.0.1 echo two") == "two"
    assert other.get_login_fingerprints() == [compute_fingerprint(read_public_key(user_key))] * 3
    assert ssh_home.run_json("activity") == [] and ssh_home.ssh_config.read_text() == config


def test_known_host_never_falls_back_to_user_key(ssh_home, server, start_sshd, user_key):
    shell, added_server = ssh_home.start_shell(), start_sshd()
    add_host(ssh_home, "later", added_server)
    added_server.authorize(read_public_key(user_key))
    for command, code in ("lock", "locked"), ("stop", "not_running"):
        ssh_home.run_sp(command)
        for client in (
            "ssh web true",
            "ssh mine true",
            f"ssh -p {added_server.port} 127.0.0.1 true",
            "scp own mine:/dev/null",
        ):
            output = shell(client + PRINT_STATUS)
            assert output.startswith(f"sp: {code}:") and output.endswith("status 255"), output
    assert server.count_log_events() == added_server.count_log_events() == (0, 0, 0)
    ssh_home.run_sp("unlock")
    shell.start("ssh web echo back")
    ssh_home.approve_request()
    assert shell.read_output() == "back"


def test_control_master_is_neither_used_nor_created(ssh_home, server, user_key):
    append_ssh_config(
        ssh_home, f"ControlMaster auto\nControlPersist 60\nControlPath {ssh_home.directory}/master-%n"
    )
    master = subprocess.Popen(["ssh", "-o", "ControlPersist=no", "-N", "mine"], env=ssh_home.env)
    ssh_home.children.append(master)
    wait_until((ssh_home.directory / "master-mine").exists, "the user's master")
    shell = ssh_home.start_shell()
    assert shell("ssh web true && ssh -M -S master-asked web true" + PRINT_STATUS) == "status 0"
    assert [path.name for path in ssh_home.directory.glob("master-*")] == ["master-mine"]
    ssh_home.run_sp("lock")
    for options in "", "-S master-mine", "-o ControlPath=master-mine":
        assert shell(f"ssh {options} mine true").startswith("sp: locked:")
    assert server.count_log_events() == (2, 2, 2)


@pytest.mark.parametrize("revocation", ["lock", "revoke", "remove"])
def test_revocation_ends_running_command(ssh_home, server, revocation):
    shell = ssh_home.start_shell()
    shell.start("ssh web 'touch ~/running; while echo tick; do sleep 0.1; done' >/dev/null" + PRINT_STATUS)
    server.wait_for_file("running")
    session = ssh_home.run_json("sessions")[0]["id"]
    ssh_home.run_sp(
        *{"lock": ["lock"], "revoke": ["revoke", session], "remove": ["host", "remove", "web"]}[revocation]
    )
    assert server.list_sockets() == []
    output = shell.read_output()
    assert output.startswith("sp: interrupted:") and output.endswith("status 255")
    assert ssh_home.run_json("activity")[0]["outcome"] == "unknown"
    assert server.count_log_events() == (1, 1, 1)


def test_per_call_key_needs_approval_for_each_command(ssh_home, server):
    ssh_home.run_sp("key", "edit", "deploy", "--per-call")
    shell = ssh_home.start_shell()
    shell.start("ssh -o SetEnv=LC_TEST=1 web 'echo one'; ssh web 'echo two'" + PRINT_STATUS)
    approval_request = ssh_home.wait_for_approval_request("call")
    assert approval_request["preview"].splitlines()[:2] == ["echo one", "[with LC_TEST=1]"]
    assert server.count_log_events() == (0, 0, 0)
    ssh_home.run_sp("approve", approval_request["id"])
    ssh_home.run_sp("deny", ssh_home.wait_for_approval_request("call")["id"])
    assert shell.read_output().splitlines()[::2] == ["one", "status 255"]

    shell("ssh web 'echo gone' & client=$!")
    approval_request = ssh_home.wait_for_approval_request("call")
    shell("kill -KILL $client")
    wait_until(lambda: len(ssh_home.run_json("activity")) == 3, "the withdrawal")
    ssh_home.run_sp("approve", approval_request["id"])
    assert [row["code"] for row in ssh_home.run_json("activity")] == [None, "denied", "pending"]
    assert server.count_log_events() == (1, 1, 1)


def test_forwarding_is_refused(ssh_home, server, start_sshd):
    forward_target, shell = start_sshd(), ssh_home.start_shell()
    assert "out_of_scope" in shell(f"ssh -W 127.0.0.1:{forward_target.port} web")
    remote = f"-R {find_free_port()}:127.0.0.1:{forward_target.port} -o ExitOnForwardFailure=yes"
    assert "remote port forwarding failed" in shell(f"ssh -N {remote} web")
    # Bypasses the tests' `ssh` wrapper, because `ssh` re-executes itself for a jump.
    jump = ["ssh", "-F", "/dev/null", "-J", "web", "-p", forward_target.port, "127.0.0.1", "true"]
    assert "out_of_scope" in ssh_home.run_agent(*jump, env={"PATH": os.environ["PATH"]}, status=255).stderr
    assert server.count_log_events() == forward_target.count_log_events() == (0, 0, 0)
    assert [row["code"] for row in ssh_home.run_json("activity")] == ["out_of_scope"] * 3

    server.restart("X11Forwarding yes")
    output = shell("DISPLAY=:0 ssh-agent ssh -A -Y web 'echo \"[$SSH_AUTH_SOCK$DISPLAY]\"'")
    assert "X11 forwarding request failed" in output and "[]" in output.splitlines()


def test_no_file_contains_host_or_key_name(ssh_home, server):
    server.authorize(generate_key(ssh_home, "marker-key"))
    add_host(ssh_home, "marker-host", server, key="marker-key")
    directory = ssh_home.directory / ("it's 100% a $long subdir " * 5)
    directory.mkdir()
    shell = ssh_home.start_shell(env={"TMPDIR": str(directory)})
    assert shell(f"ssh marker-host echo hello && scp passphrase marker-host:{server.directory}/a") == "hello"
    assert shell(f"rsync passphrase marker-host:{server.directory}/b" + PRINT_STATUS) == "status 0"
    files = [path for path in Path(ssh_home.directory).rglob("*") if path.is_file()]
    assert any(directory in path.parents for path in files)
    assert not [path for path in files if b"marker" in path.read_bytes()]


def test_ssh_proxy_holds_socket_until_standard_input_ends(ssh_home):
    """macOS may close an in-flight socket whose sender has exited."""
    script = f"""
import socket, subprocess
parent, child = socket.socketpair()
proxy = subprocess.Popen(["sp", "ssh-proxy", "{ssh_home.state_directory}", "web"], stdin=child, stdout=child)
child.close()
print(len(socket.recv_fds(parent, 1, 1)[1]))
# More than the socket buffers hold, so it completes only if the proxy is still reading.
parent.sendall(bytes(8 << 20))
parent.close()
print(proxy.wait())
"""
    assert ssh_home.run_agent("python3", "-c", script).stdout.split() == ["1", "0"]
