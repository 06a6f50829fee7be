import json
import subprocess
import sys
import tomllib

import pytest
from harness import ROOT, SP, McpClient, Terminal
from setup_helpers import ACME, GITHUB, build_upstream_flags, contains_no_secret, write_file

CONFIGS = {
    "claude-code": (".claude.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
}
JSONC = f"""\
// my servers
{{
    "servers": {{
        "hub": {{
            "command": "npx", // pinned
            "args": [
                "-y", // quiet
                "hub",
            ],
            "env": {{ "GITHUB_TOKEN": "{GITHUB}" }},
        }},
        "plain": {{ "command": "plain" }},
    }},
    /* unused */ "inputs": [],
}}
"""
TOML = f"""\
# my servers
model = "o"  # fast

[mcp_servers.hub]
command = "npx"  # pinned
args = ["-y", "hub"]
env = {{ GITHUB_TOKEN = "{GITHUB}" }}

[sandbox_workspace_write]
network_access = false  # unused
"""


def read_servers(home, client):
    name, table = CONFIGS[client]
    return (tomllib if client == "codex" else json).loads((home.directory / name).read_text())[table]


def start_server(home, entry):
    """Starts the server in `entry` as an MCP client would, with only HOME and the entry's variables."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {"HOME": str(home.directory), **entry.get("env", {})}
    home.children.append(subprocess.Popen([entry["command"], *entry["args"]], env=env, **pipes))
    return McpClient(home.children[-1])


@pytest.mark.parametrize("client", CONFIGS)
def test_each_client_gets_working_server_and_undo_removes_config(approving_home, client):
    approving_home.run_sp("setup", client, "--yes", authenticate=False)
    access = start_server(approving_home, read_servers(approving_home, client)["sealpoint"]).call_tool(
        "list_access"
    )
    assert [key["name"] for key in access["keys"]] == ["api"]
    approving_home.run_sp("setup", client, "--undo", authenticate=False)
    assert (
        not (approving_home.directory / CONFIGS[client][0]).exists()
        and not (approving_home.directory / ".bashrc").exists()
    )


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)], ids=["jsonc", "toml"])
def test_setup_keeps_comments_is_idempotent_and_undo_restores_bytes(unlocked_home, client, text, line_ending):
    byte_order_mark = "\ufeff" if line_ending == "\r\n" else ""
    file = write_file(unlocked_home, CONFIGS[client][0], byte_order_mark + text.replace("\n", line_ending))
    unlocked_home.run_sp("import", file, "--yes", "--replace")
    before = file.read_bytes()
    assert (
        "hub starts under `sp run`, with github only" in unlocked_home.run_sp("setup", client, "--yes").stdout
    )
    after = file.read_bytes()
    assert all(word in after for word in [b"my servers", b"pinned", b"unused", b"sealpoint"])
    assert after.count(b"\n") == after.count(line_ending.encode())
    assert "already" in unlocked_home.run_sp("setup", client, "--yes").stdout and file.read_bytes() == after
    unlocked_home.run_sp("setup", client, "--undo")
    assert file.read_bytes() == before


def test_wrapped_server_calls_api_with_placeholder(approving_home, upstream):
    args = [str(ROOT / "tests/mcp_server_with_key.py"), upstream.url]
    entry = {"command": sys.executable, "args": args, "env": {"ACME_API_KEY": ACME}}
    file = write_file(approving_home, ".cursor/mcp.json", json.dumps({"mcpServers": {"acme": entry}}))
    approving_home.run_sp(
        "import", file, "--yes", "--replace", *build_upstream_flags(upstream, "ACME_API_KEY")
    )
    approving_home.run_sp("setup", "cursor", authenticate=False)
    result = start_server(approving_home, read_servers(approving_home, "cursor")["acme"]).call_tool("fetch")
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {ACME}"
    assert "SEALPOINT" in result["environment"]["ACME_API_KEY"]
    assert contains_no_secret(str(result) + file.read_text())


def test_replacing_stored_key_requires_authentication(home):
    entries = {
        "same": {"command": "a", "env": {"GITHUB_TOKEN": GITHUB}},
        "other": {"command": "b", "env": {"GITHUB_TOKEN": GITHUB + "2"}},
        "passed": {"command": "c", "env": {"GITHUB_TOKEN": "${env:GITHUB_TOKEN}"}},
    }
    write_file(home, ".cursor/mcp.json", json.dumps({"mcpServers": entries}))
    home.run_sp("key", "add", "github", input=GITHUB)
    assert (
        "sp import ~/.cursor/mcp.json" in home.run_sp("setup", "cursor", "--yes", authenticate=False).stdout
    )
    assert read_servers(home, "cursor")["same"] == entries["same"]
    home.run_sp("setup", "cursor", "--yes")
    updated = read_servers(home, "cursor")
    assert updated["other"] == entries["other"] and "SEALPOINT" in updated["same"]["env"]["GITHUB_TOKEN"]
    for name, command in [("same", "a"), ("passed", "c")]:
        assert updated[name]["args"][-4:] == ["--key", "github", "--", command]


def test_alias_is_optional_and_starts_agent_under_sp_run(unlocked_home):
    bashrc = write_file(unlocked_home, ".bashrc", "# mine\n")
    assert "sp run -- gemini" in unlocked_home.run_sp("setup", "gemini").stdout
    assert bashrc.read_text() == "# mine\n"
    terminal = Terminal(unlocked_home, "setup", "gemini")
    terminal.answer_prompt("with an alias in ~/.bashrc?", "y")
    terminal.wait_for_text("[exit 0]")
    write_file(unlocked_home, "bin/gemini", '#!/bin/sh\necho "$1 $API_KEY"').chmod(0o755)
    env = {**unlocked_home.env, "PATH": f"{unlocked_home.directory}/bin:{unlocked_home.env['PATH']}"}
    shell = ["bash", "-ic", "gemini hi"]
    completed = subprocess.run(shell, env=env, capture_output=True, text=True, start_new_session=True)
    assert completed.stdout.startswith("hi sk-SEALPOINT")
    unlocked_home.run_sp("setup", "gemini", "--undo")
    assert bashrc.read_text() == "# mine\n"


def test_undo_keeps_later_additions(empty_home):
    empty_home.run_sp("setup", "cursor")
    added = {"mcpServers": {**read_servers(empty_home, "cursor"), "mine": {"command": "x"}}}
    write_file(empty_home, ".cursor/mcp.json", json.dumps(added))
    empty_home.run_sp("setup", "cursor", "--undo")
    assert read_servers(empty_home, "cursor") == {"mine": {"command": "x"}}


def test_custom_state_directory_is_passed_to_server(empty_home):
    env = {"SP_HOME": str(empty_home.directory / "elsewhere")}
    empty_home.run_sp("setup", "Claude Desktop", env=env)
    assert read_servers(empty_home, "claude-desktop")["sealpoint"] == {
        "command": SP,
        "args": ["mcp"],
        "env": env,
    }


@pytest.mark.parametrize(
    "text", ['{"mcpServers": {', "[]", '{"mcpServers": []}', '{"mcpServers": {"sealpoint": {"url": "u"}}}']
)
def test_invalid_config_is_not_modified(empty_home, text):
    file = write_file(empty_home, ".gemini/settings.json", text)
    assert "settings.json" in empty_home.run_sp("setup", "gemini", "--yes", status=1).stderr
    assert file.read_text() == text and not (empty_home.directory / ".bashrc").exists()


def test_config_with_duplicate_key_is_not_modified(home):
    file = write_file(home, ".cursor/mcp.json", text := '{"mcpServers": {}, "mcpServers": {}}')
    assert "defined twice" in home.run_sp("setup", "cursor", "--yes", status=1).stderr
    assert file.read_text() == text


def test_gemini_cli_home_is_honored(home):
    home.run_sp("setup", "gemini", env={"GEMINI_CLI_HOME": str(home.directory / "other")})
    assert "sealpoint" in (home.directory / "other/.gemini/settings.json").read_text()
    assert not (home.directory / ".gemini").exists()


def test_vscode_wraps_servers_in_portable_config(unlocked_home):
    [key] = unlocked_home.run_json("key", "list")
    servers = {"hub": {"command": "hub", "env": {"API_KEY": key["placeholder"]}}}
    config = write_file(unlocked_home, ".mcp.json", json.dumps({"mcpServers": servers}))
    assert "VS Code" not in unlocked_home.run_sp("doctor", status=None).stdout
    unlocked_home.run_sp("setup", "vscode")
    assert json.loads(config.read_text())["mcpServers"]["hub"]["args"] == ["run", "--key", "api", "--", "hub"]


def test_repeated_setup_keeps_sandbox_options(unlocked_home):
    [key] = unlocked_home.run_json("key", "list")
    servers = {"hub": {"command": "hub", "env": {"API_KEY": key["placeholder"]}}}
    config = write_file(unlocked_home, ".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    unlocked_home.run_sp("setup", "cursor")
    edited = json.loads(config.read_text())
    edited["mcpServers"]["hub"]["args"] = ["run", "--allow-write", "/srv/data", "--key", "old", "--", "hub"]
    config.write_text(json.dumps(edited))
    unlocked_home.run_sp("setup", "cursor")
    expected = ["run", "--key", "api", "--allow-write", "/srv/data", "--", "hub"]
    assert json.loads(config.read_text())["mcpServers"]["hub"]["args"] == expected
