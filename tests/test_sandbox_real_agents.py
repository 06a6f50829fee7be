"""The real Claude Code and Codex in the sandbox, against a mock model server."""

import subprocess

from harness import KEY, Terminal, wait_until
from real_agents import CLAUDE, CODEX, mock_claude_model, mock_codex_model, run_offline
from recording_server import RecordingServer
from setup_helpers import write_file

AGENT_TIMEOUT = 180
MODEL_KEY = "sk-model-9Tb4Xq7Wd2Hs6Kf1Zc8"


def configure_agents(home, base_url):
    """Points both agents at `base_url`, with the key in MODEL_KEY or ANTHROPIC_API_KEY."""
    config = f"""
model = "mock"
model_provider = "mock"
sandbox_mode = "danger-full-access"
approval_policy = "never"
check_for_update_on_startup = false
model_providers.mock = {{ name = "mock", base_url = "{base_url}/v1", env_key = "MODEL_KEY" }}
projects."{home.directory}".trust_level = "trusted"
"""
    write_file(home, ".codex/config.toml", config)
    home.env |= {"ANTHROPIC_BASE_URL": base_url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


@run_offline
def test_two_of_each_agent_run_at_once_under_own_approvals(unlocked_home, upstream, certificates):
    home, model = unlocked_home, RecordingServer(certificates)
    home.add_key("model", model, "--env", "MODEL_KEY", "--env", "ANTHROPIC_API_KEY", value=MODEL_KEY)
    configure_agents(home, model.url)
    command = f"curl -sS {upstream.url}/$(printenv AGENT_NAME)"
    (home.directory / "task.sh").write_text(command)
    outputs = [mock_model(model, "sh task.sh") for mock_model in (mock_claude_model, mock_codex_model)]
    # Unlike the default route, a model server does not echo its key.
    model.routes["/"] = lambda handler: handler.write_response()
    commands = {
        "claude": [CLAUDE, "-p", "go", "--allowedTools", "Bash"],
        "codex": [CODEX, "exec", "--skip-git-repo-check", "go"],
    }
    agents = {}
    for name in "claude-1", "codex-1", "claude-2", "codex-2":
        arguments = ["run", "--", *commands[name.partition("-")[0]]]
        agents[name] = home.spawn(
            *arguments, authenticate=False, env={"AGENT_NAME": name}, stdin=subprocess.DEVNULL
        )
    requests = wait_until(lambda: len(rows := home.run_json("pending")) == 4 and rows, timeout=AGENT_TIMEOUT)
    assert {request["sandbox"] for request in requests} == {"namespaces"} and not model.requests

    # The last session stays unapproved until the others have finished.
    for request in requests[:3]:
        home.run_sp("approve", request["id"])
    wait_until(lambda: len(upstream.requests) == 3, timeout=AGENT_TIMEOUT)
    assert [request["id"] for request in home.run_json("pending")] == [requests[3]["id"]]
    home.run_sp("approve", requests[3]["id"])
    for agent in agents.values():
        assert "done" in agent.stdout.read() and agent.wait() == 0
    assert sorted(upstream.get_paths()) == sorted(f"/{name}" for name in agents)
    assert {request.headers["Authorization"] for request in upstream.requests} == {f"Bearer {KEY}"}
    assert all(f"/{name}" in str(outputs) for name in agents) and KEY not in str(outputs)
    assert len({row["session"] for row in home.run_json("activity")}) == 4


@run_offline
def test_interactive_codex_sessions_share_no_daemon(approving_home, upstream, certificates):
    home, model, other = approving_home, RecordingServer(), RecordingServer(certificates)
    home.add_key("other", other, value=MODEL_KEY)
    configure_agents(home, f"http://127.0.0.1:{model.server_port}")
    home.env["MODEL_KEY"] = "mock"
    outputs = mock_codex_model(model, f"curl -sS {upstream.url}/ {other.url}/")
    terminals = []
    for key, expected_counts in ("api", [1, 0]), ("other", [1, 1]):
        terminals.append(Terminal(home, "run", "--key", key, "--", CODEX, "go"))
        # Each session is refused the key of the other.
        wait_until(lambda: str(outputs).count("out_of_scope") >= len(terminals), timeout=AGENT_TIMEOUT)
        assert [len(server.requests) for server in (upstream, other)] == expected_counts

    terminals[0].kill()
    wait_until(lambda: len(home.run_json("sessions")) == 1)
    terminals[1].wait_for_text("done")
    terminals[1].press_keys("-l", "second turn")
    terminals[1].wait_for_text("second turn")

    def submit_prompt():
        terminals[1].press_keys("Enter")
        return any(b"second turn" in request.body for request in model.requests)

    wait_until(submit_prompt, interval=0.5)
