"""Agent identification in approval requests. An approval applies to one program in one process."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from harness import SP, Home, McpClient


def start_agent_under(home, *program):
    """An MCP client whose `sp mcp` is a child of `program`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    child = subprocess.Popen([*program, SP, "mcp"], env=home.env, cwd=home.directory, **pipes)
    home.children.append(child)
    return McpClient(child)


def capture_approval_request(home, agent, upstream):
    """Returns the agent's approval request as JSON and as text lines, after denying it."""
    call_id = agent.start_http(upstream.url)
    approval_request, lines = home.wait_for_approval_request(), home.run_sp("pending").stdout
    home.run_sp("deny", approval_request["id"])
    assert agent.wait_for_result(call_id)["code"] == "denied"
    assert upstream.requests == []
    return approval_request, lines.splitlines()


def test_packaged_program_and_modified_copy_have_different_signers(unlocked_home, upstream):
    altered = unlocked_home.directory / "timeout"
    shutil.copy("/usr/bin/timeout", altered)
    with altered.open("ab") as file:
        file.write(b"\0")

    approval_request, lines = capture_approval_request(
        unlocked_home, start_agent_under(unlocked_home, "/usr/bin/timeout", "100"), upstream
    )
    version = subprocess.check_output(
        ["dpkg-query", "-W", "-f", "${source:Upstream-Version}", "coreutils"], text=True
    )
    assert lines[1].split(None, 1) == ["Signer", f"coreutils {version} (dpkg package)"]
    assert (approval_request["executable"], approval_request["directory"]) == (
        "/usr/bin/timeout",
        str(unlocked_home.directory),
    )
    assert approval_request["chain"][0].endswith(f"({os.getpid()})")

    approval_request, lines = capture_approval_request(
        unlocked_home, start_agent_under(unlocked_home, altered, "100"), upstream
    )
    assert lines[1].split() == ["Signer", "unsigned"]
    assert lines[2].split() == ["SHA-256", hashlib.sha256(altered.read_bytes()).hexdigest()]
    assert approval_request["executable"] == str(altered)


def test_script_does_not_inherit_interpreter_signer(unlocked_home, upstream):
    script = unlocked_home.directory / "agent.sh"
    script.write_text('"$@"\nexit\n')
    approval_request, _ = capture_approval_request(
        unlocked_home, start_agent_under(unlocked_home, "/usr/bin/bash", script), upstream
    )
    assert (approval_request["signer"], approval_request["script"]) == ("unsigned script", str(script))


def test_request_reports_prior_approval_of_same_program(unlocked_home, upstream):
    for was_approved in (False, True):
        agent = start_agent_under(unlocked_home, "/usr/bin/timeout", "100")
        call_id = agent.start_http(upstream.url)
        assert unlocked_home.approve_request()["approved_before"] == was_approved
        assert agent.wait_for_result(call_id)["status"] == 200


def test_exec_ends_approval(unlocked_home, upstream):
    shell = unlocked_home.start_shell()
    shell.start(f"curl -s {upstream.url}/before")
    first = unlocked_home.approve_request()
    shell.read_output()
    # The shell buffers its input, so the next command waits for output from the new shell.
    shell.process.stdin.write("exec sh -c 'echo replaced; exec sh'\n")
    shell.process.stdin.flush()
    assert shell.process.stdout.readline() == "replaced\n"

    shell.start(f"curl -s {upstream.url}/after")
    second = unlocked_home.wait_for_approval_request()
    assert second["pid"] == first["pid"] and second["session"] != first["session"]
    unlocked_home.run_sp("deny", second["id"])
    assert "denied" in shell.read_output()
    assert upstream.get_paths() == ["/before"]
    end_reasons = {row["id"]: row["end_reason"] for row in unlocked_home.run_json("sessions", "--all")}
    assert end_reasons[first["session"]] == "exec"


def test_reused_pid_inherits_no_approval(upstream):
    """Runs in a private PID namespace, where the next PID can be set."""
    namespaces = ["--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    namespace_process = subprocess.Popen(
        ["unshare", *namespaces, "sh", "-c", "echo; read _"], stdin=-1, stdout=-1
    )
    namespace_process.stdout.readline()
    init = Path(f"/proc/{namespace_process.pid}/task/{namespace_process.pid}/children").read_text().strip()
    enter = ["nsenter", "--target", init, "--user", "--pid", "--mount", "--preserve-credentials"]
    home = Home(prefix=enter)

    def start_agent_with_pid_500():
        script = 'echo 499 >/proc/sys/kernel/ns_last_pid; /usr/bin/timeout 100 "$@"; exit'
        return start_agent_under(home, *enter, "sh", "-c", script, "sh")

    try:
        home.init_vault().run_sp("unlock")
        home.add_key("api", upstream)
        first = start_agent_with_pid_500()
        call_id = first.start_http(upstream.url + "/first")
        approved = home.approve_request()
        assert first.wait_for_result(call_id)["status"] == 200
        first.process.stdin.close()
        first.process.wait()

        second = start_agent_with_pid_500()
        call_id = second.start_http(upstream.url + "/second")
        approval_request = home.wait_for_approval_request()
        assert (
            (approval_request["pid"], approval_request["executable"])
            == (approved["pid"], approved["executable"])
            == (500, "/usr/bin/timeout")
        )
        home.run_sp("deny", approval_request["id"])
        assert second.wait_for_result(call_id)["code"] == "denied"
        assert upstream.get_paths() == ["/first"]
    finally:
        home.close()
        namespace_process.kill()
        namespace_process.wait()
