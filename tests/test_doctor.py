import json
import socket
import subprocess

from setup_helpers import ACME, AWS_ID, AWS_SECRET, GITHUB, STRIPE, contains_no_secret, write_file


def get_findings(home, level, **options):
    rows = home.run_json("doctor", authenticate=False, status=None, **options)
    assert contains_no_secret(str(rows)) and all((row["level"] == "ok") != bool(row["fix"]) for row in rows)
    return [row for row in rows if row["level"] == level]


def get_check_names(home, level, **options):
    return [finding["check"] for finding in get_findings(home, level, **options)]


def test_missing_vault_suggests_sp_up(empty_home):
    assert "fix: sp up" in empty_home.run_sp("doctor", authenticate=False, status=1).stdout
    assert not empty_home.state_directory.exists()


def test_healthy_setup_passes(unlocked_home):
    unlocked_home.run_sp("setup", "cursor")
    unlocked_home.run_sp("doctor", authenticate=False)
    expected_checks = ["home", "gateway", "log", "errors", "agent", "keys", "ssh-agent"]
    assert get_check_names(unlocked_home, "ok") == expected_checks
    assert "screen" in get_check_names(unlocked_home, "warning")
    unlocked_home.run_sp("lock")
    assert get_findings(unlocked_home, "warning")[0]["fix"] == "sp unlock"


def test_diagnostic_log_is_named(home):
    assert "~/.sealpoint/gateway.log" in home.run_sp("doctor", authenticate=False).stdout


def test_suggested_fixes_resolve_problems(home):
    home.state_directory.chmod(0o755)
    write_file(home, ".env.my app", f"STRIPE_SECRET_KEY={STRIPE}\n")
    write_file(
        home, ".aws/credentials", f"[a]\naws_access_key_id={AWS_ID}\naws_secret_access_key={AWS_SECRET}\n"
    )
    servers = {"hub": {"command": "x", "env": {"GITHUB_TOKEN": GITHUB}}, "sealpoint": {"command": "/gone/sp"}}
    servers["far"] = {"url": "https://mcp.example.com", "headers": {"Authorization": f"Bearer {ACME}"}}
    servers["sealpoint"]["args"] = ["mcp"]
    write_file(home, ".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    for expected in (["home", "agent", "keys", "keys", "keys"], ["agent"]):
        problems = get_findings(home, "problem")
        assert [problem["check"] for problem in problems] == expected
        for problem in problems:
            script = f'sp() {{ command sp --yes --passphrase-file passphrase "$@"; }}; {problem["fix"]}'
            subprocess.run(["sh", "-c", script], env=home.env, cwd=home.directory, check=True)
    home.run_sp("doctor", authenticate=False)


def test_keys_are_found_in_tool_files_and_environment(home):
    write_file(home, ".git-credentials", f"https://me:{GITHUB}@github.com\n")
    write_file(home, ".env.example", "GITHUB_TOKEN=your-token\n")
    (home.directory / ".ssh").mkdir()
    for name, passphrase in [("open", ""), ("locked", "open sesame")]:
        subprocess.run(
            ["ssh-keygen", "-qted25519", "-N", passphrase, "-f", home.directory / ".ssh" / name], check=True
        )
    messages = [problem["message"] for problem in get_findings(home, "problem", env={"GH_TOKEN": GITHUB})]
    for message, part in zip(messages, [".git-credentials", ".ssh/open", "GH_TOKEN"], strict=True):
        assert part in message


def test_corrupt_log_and_invalid_config_are_reported(home):
    segment = max((home.state_directory / "audit").iterdir())
    data = bytearray(segment.read_bytes())
    data[200] ^= 1
    segment.write_bytes(data)
    write_file(home, ".codex/config.toml", "[oops")
    assert get_check_names(home, "problem") == ["log", "agent"]


def test_ssh_agent_is_reported_only_while_listening(home):
    env = {"SSH_AUTH_SOCK": str(home.directory / "agent.sock")}
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(env["SSH_AUTH_SOCK"])
        agent.listen()
        assert "ssh-agent" in get_check_names(home, "warning", env=env)
    assert "ssh-agent" in get_check_names(home, "ok", env=env)


def test_secret_of_unknown_service_is_a_warning(home):
    write_file(home, ".env", f"ACME_API_KEY={ACME}\nPORT=3000\n")
    [finding] = [finding for finding in get_findings(home, "warning") if finding["check"] == "keys"]
    assert finding["fix"].endswith("--host ACME_API_KEY=HOST") and "keys" not in get_check_names(home, "ok")
