"""`sp run` behaves as if the command had been run directly."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import KEY, Terminal, is_alive, wait_until

CA_VARIABLES = """SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS
    AWS_CA_BUNDLE PIP_CERT CARGO_HTTP_CAINFO DENO_CERT CODEX_CA_CERTIFICATE""".split()


def test_environment_sets_proxy_and_removes_ssh_agent(unlocked_home, certificates):
    inherited = {"SSH_AUTH_SOCK": "/agent", "NODE_EXTRA_CA_CERTS": str(certificates.ca)}
    shell = unlocked_home.start_shell(["--no-sandbox"], inherited)
    env = dict(line.split("=", 1) for line in shell("env").splitlines())
    assert len({env[name] for name in CA_VARIABLES}) == 1 and "SSH_AUTH_SOCK" not in env
    assert env["https_proxy"] == env["HTTPS_PROXY"] == env["http_proxy"]
    bundle = shell('cat "$SSL_CERT_FILE"')
    assert certificates.ca.read_text().strip() in bundle and bundle.count("BEGIN CERTIFICATE") > 50
    assert "PRIVATE" not in bundle
    shell.process.stdin.close()
    assert shell.process.wait() == 0 and not os.path.exists(env["SSL_CERT_FILE"])
    assert unlocked_home.start_shell(["--keep-ssh-agent"], inherited)("echo $SSH_AUTH_SOCK") == "/agent"


def test_run_fails_when_locked_or_key_is_unknown(unlocked_home):
    assert "no key" in unlocked_home.run_agent("touch", "ran", flags=["--key", "typo"], status=1).stderr
    for command in "lock", "stop":
        unlocked_home.run_sp(command)
        assert "locked" in unlocked_home.run_agent("touch", "ran", status=77).stderr
    assert not (unlocked_home.directory / "ran").exists()


def test_terminal_hint_appears_when_no_operator_ui_is_open(unlocked_home):
    def shows_hint():
        return "sp watch" in Terminal(unlocked_home, "run", "--", "true").wait_for_text("[exit 0]")

    assert shows_hint() and unlocked_home.run_agent("true").stderr == ""
    unlocked_home.auto_approve_sessions()
    wait_until(lambda: not shows_hint())


def test_child_forked_before_exec_is_outside_session(approving_home, upstream):
    child_script = (
        f"until [ -e env ]; do sleep 0.05; done; . ./env; curl -s {upstream.url}/helper >tmp; mv tmp answer"
    )
    agent = (
        f"curl -s {upstream.url}/agent; export -p >tmp; mv tmp env; until [ -e answer ]; do sleep 0.05; done"
    )
    script = f"({child_script}) & exec sp run --no-sandbox -- sh -c '{agent}; exit 7'"
    assert (
        subprocess.run(["sh", "-c", script], env=approving_home.env, cwd=approving_home.directory).returncode
        == 7
    )
    assert "out_of_scope" in (approving_home.directory / "answer").read_text() and upstream.get_paths() == [
        "/agent"
    ]


def test_stdio_and_exit_status_pass_through(unlocked_home):
    assert unlocked_home.run_agent("sh", "-c", "cat; exit 42", input="hello", status=42).stdout == "hello"
    unlocked_home.run_agent("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    unlocked_home.run_agent("no-such-program", status=127)
    limits = ["sh", "-c", "ulimit -n; ulimit -c; ls /proc/$$/fd"]
    assert unlocked_home.run_agent(*limits).stdout == subprocess.check_output(limits, text=True)


def test_run_works_in_pid_namespace_with_external_session_leader(home):
    container = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    script = "sp unlock --passphrase-file passphrase && sp run -- sh -c 'exit 42'"
    assert subprocess.run([*container, script], env=home.env, cwd=home.directory).returncode == 42


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signal_is_forwarded_to_command(unlocked_home, name):
    script = f"trap 'exit 7' {name}; echo ready; while :; do sleep 0.05; done"
    launcher = unlocked_home.spawn("run", "--", "sh", "-c", script, authenticate=False)
    launcher.stdout.readline()
    launcher.send_signal(signal.Signals["SIG" + name])
    assert launcher.wait() == 7


def test_killing_launcher_kills_command(unlocked_home):
    launcher = unlocked_home.spawn("run", "--", "sh", "-c", "echo $$; exec sleep 600", authenticate=False)
    command = int(launcher.stdout.readline())
    launcher.kill()
    wait_until(lambda: not is_alive(command))


def test_job_control_and_ctrl_c_work_in_terminal(unlocked_home):
    (unlocked_home.directory / "job").write_text(
        "import itertools, signal, sys\n"
        "count = itertools.count(1)\n"
        "signal.signal(signal.SIGINT, lambda *_: print('interrupts:', next(count)))\n"
        "print('is a terminal:', sys.stdin.isatty())\n"
        "print('read', input())\n"
        "print('next would be', next(count))\n"
    )
    terminal = Terminal(unlocked_home, "run", "--", "env", "PS1=ready>", "bash", "--norc", "-i")
    terminal.answer_prompt("ready>", "sp run -- python3 job")
    terminal.wait_for_text("is a terminal: True")
    terminal.press_keys("C-c")
    terminal.wait_for_text("interrupts: 1")
    terminal.press_keys("C-z")
    terminal.answer_prompt("Stopped", "fg")
    wait_until(lambda: terminal.capture_screen().count("python3 job") == 3)
    terminal.type_line("a line")
    assert "read a line" in terminal.wait_for_text("next would be 2")


def test_launcher_exits_after_command_is_stopped_and_continued(unlocked_home):
    launcher = unlocked_home.spawn(
        "run", "--", "sh", "-c", "echo $$; kill -STOP $$; exit 7", authenticate=False
    )
    pid = int(launcher.stdout.readline())
    wait_until(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    os.kill(pid, signal.SIGCONT)
    assert launcher.wait() == 7


def test_inherited_placeholder_is_kept_and_real_value_is_replaced(unlocked_home, upstream):
    unlocked_home.add_key("second", upstream, "--env", "SECOND", value="sk-second-4Rt8Yw2Pd6Lm9Vb3")
    first, second = unlocked_home.run_agent("printenv", "API_KEY", "SECOND").stdout.split()
    for inherited, expected in (second, second), (KEY, first):
        completed = unlocked_home.run_agent(
            "printenv", "API_KEY", flags=["--key", "second"], env={"API_KEY": inherited}
        )
        assert completed.stdout.strip() == expected
