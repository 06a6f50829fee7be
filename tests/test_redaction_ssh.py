"""Redaction of SSH output, and the refusal of transfers and input that would corrupt a file."""

import os

import pytest
from harness import KEY, build_marker, wait_until

pytest_plugins = ["ssh_fixtures"]

CONTENT = f"API_KEY={KEY}\nPORT=80\n"
REDACTED_CONTENT = CONTENT.replace(KEY, build_marker(KEY))


@pytest.fixture
def remote_file(ssh_home, tmp_path):
    """A file on the server that contains a stored key."""
    ssh_home.run_sp("key", "add", "api", "--host", "unused.test", input=KEY)
    (path := tmp_path / "env").write_text(CONTENT)
    return path


def test_ssh_output_is_redacted_and_reported(ssh_home, remote_file):
    result = ssh_home.run_agent("ssh", "web", f"cat {remote_file}; cat {remote_file} >&2")
    assert result.stdout == REDACTED_CONTENT
    assert result.stderr.startswith(REDACTED_CONTENT) and "redacted from this output (2)" in result.stderr
    wait_until(lambda: ssh_home.run_json("activity")[0]["redacted"] == 2)


def test_ssh_exec_output_is_redacted_across_packets(ssh_home, remote_file):
    command = f"head -c 20 {remote_file}; sleep 0.2; tail -c +21 {remote_file}; printf sk-live-7"
    result = ssh_home.start_mcp().call_tool("ssh_exec", host="web", command=command)
    assert (result["stdout"], result["redacted"]) == (REDACTED_CONTENT + "sk-live-7", 1)


def test_prompt_that_resembles_key_is_not_held_back(ssh_home, remote_file):
    client = ssh_home.spawn("run", "--", "ssh", "web", "printf sk-; cat", authenticate=False)
    assert client.stdout.read(3) == "sk-"


@pytest.mark.parametrize("program", ["scp", "scp -O", "rsync"])
def test_transfer_fails_only_if_file_has_key(ssh_home, remote_file, program):
    shell, copy = ssh_home.start_shell(), ssh_home.directory / "copy"
    output = shell(f"{program} web:{remote_file} copy; echo status $?")
    assert "unredactable" in output and not output.endswith("status 0")
    assert not copy.exists() or KEY not in copy.read_text()
    remote_file.write_bytes(content := os.urandom(300_000) + KEY[:12].encode())
    assert shell(f"{program} web:{remote_file} copy; echo status $?") == "status 0"
    assert copy.read_bytes() == content


def test_redacted_file_cannot_be_written_back(ssh_home, remote_file):
    shell = ssh_home.start_shell()
    shell(f"ssh web cat {remote_file} | sed s/80/81/ >edited")
    assert "sp: redacted:" in shell(f"ssh web 'cat >{remote_file}' <edited")
    result = ssh_home.start_mcp().call_tool(
        "ssh_exec", host="web", command=f"cat >{remote_file}", stdin=REDACTED_CONTENT
    )
    assert result["code"] == "redacted" and remote_file.read_text() == CONTENT
    assert "sp: redacted:" in shell(f"scp edited web:{remote_file}")
    assert "SP_REDACTED" not in remote_file.read_text()
