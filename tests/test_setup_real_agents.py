import json
import shutil
import subprocess
import sys

from harness import KEY, ROOT
from real_agents import CLAUDE, CODEX, mock_claude_model, mock_codex_model, run_offline
from recording_server import RecordingServer
from setup_helpers import ACME, build_upstream_flags, write_file


def list_mcp_servers(home, agent):
    completed = subprocess.run(
        [agent, "mcp", "list"], env=home.env, cwd=home.directory, capture_output=True, text=True
    )
    return completed.stdout


def build_client_script(upstream):
    # Claude Code's sandbox puts `*.localhost` in NO_PROXY, which would not match a real host.
    return f"export NO_PROXY= no_proxy=; curl -sS {upstream.url}/curl; git ls-remote {upstream.url}/git"


def get_authenticated_clients(upstream):
    return {
        request.path.split("/")[1]
        for request in upstream.requests
        if request.headers["Authorization"] == f"Bearer {KEY}"
    }


@run_offline
def test_claude_code_connects_to_sealpoint_and_wrapped_server(unlocked_home, upstream):
    # The wrapped server has a sandbox of its own, which hides a checkout under /tmp.
    script = shutil.copy(ROOT / "tests/mcp_server_with_key.py", unlocked_home.directory)
    server = [sys.executable, script, upstream.url]
    add = [CLAUDE, "mcp", "add", "acme", "-e", f"ACME_API_KEY={ACME}", "--", *server]
    subprocess.run(add, env=unlocked_home.env, cwd=unlocked_home.directory, check=True)
    unlocked_home.run_sp(
        "import", ".claude.json", "--yes", "--replace", *build_upstream_flags(upstream, "ACME_API_KEY")
    )
    unlocked_home.run_sp("setup", "claude-code", authenticate=False)
    for text in (
        list_mcp_servers(unlocked_home, CLAUDE),
        unlocked_home.run_agent(CLAUDE, "mcp", "list").stdout,
    ):
        lines = {line.partition(":")[0]: line for line in text.splitlines()}
        assert lines["sealpoint"].endswith(" Connected") and lines["acme"].endswith(" Connected")
        assert "--key acme --" in lines["acme"]
    unlocked_home.run_sp("setup", "claude-code", "--undo", authenticate=False)
    assert "sealpoint:" not in list_mcp_servers(unlocked_home, CLAUDE)


@run_offline
def test_codex_lists_sealpoint(empty_home):
    empty_home.run_sp("setup", "codex", "--yes", authenticate=False)
    row = list_mcp_servers(empty_home, CODEX).splitlines()[1].split()
    assert row[0] == "sealpoint" and "enabled" in row


@run_offline
def test_curl_and_git_work_in_claude_code_sandbox_after_setup(approving_home, upstream):
    # For root, a nested bubblewrap can mount /proc only with this option.
    approving_home.sandbox_options.append("--allow-write=/proc")
    write_file(approving_home, ".claude/settings.json", json.dumps({"sandbox": {"enabled": True}}))
    with RecordingServer() as model:
        outputs = mock_claude_model(model, build_client_script(upstream))
        env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}", "ANTHROPIC_API_KEY": "mock"}
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        approving_home.run_agent(CLAUDE, "-p", "go", "--allowedTools", "Bash", env=env)
        assert "sandbox_violations" in outputs[0] and not upstream.requests
        approving_home.run_sp("setup", "claude-code", "--yes", authenticate=False)
        approving_home.run_agent(CLAUDE, "-p", "go", "--allowedTools", "Bash", env=env)
    assert get_authenticated_clients(upstream) == {"curl", "git"} and KEY not in str(outputs)


@run_offline
def test_curl_and_git_work_in_codex_sandbox_after_setup(approving_home, upstream):
    with RecordingServer() as model:
        outputs = mock_codex_model(model, build_client_script(upstream))
        provider = (
            f'[model_providers.mock]\nname = "mock"\nbase_url = "http://127.0.0.1:{model.server_port}/v1"'
        )
        write_file(
            approving_home, ".codex/config.toml", f'model = "mock"\nmodel_provider = "mock"\n{provider}\n'
        )
        codex = [CODEX, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "go"]
        approving_home.run_agent(*codex)
        assert "Failed to connect" in outputs[0] and not upstream.requests
        approving_home.run_sp("setup", "codex", "--yes", authenticate=False)
        approving_home.run_agent(*codex)
    assert get_authenticated_clients(upstream) == {"curl", "git"} and KEY not in str(outputs)
