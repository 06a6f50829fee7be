import json

import pytest
from harness import Terminal
from setup_helpers import (
    ACME,
    ANTHROPIC,
    AWS_ID,
    AWS_SECRET,
    GITHUB,
    RANDOM,
    STRIPE,
    build_upstream_flags,
    contains_no_secret,
    get_keys_by_name,
    get_skip_reasons,
    write_file,
)

ENV = f"# keys\nPORT=3000\nGITHUB_TOKEN={GITHUB}\nSTRIPE_SECRET_KEY={STRIPE}\n"
AWS = f"[default]\naws_access_key_id = {AWS_ID}\naws_secret_access_key = {AWS_SECRET}\n"


def test_imported_key_reaches_upstream(home, upstream):
    file = write_file(home, ".env", f"ACME_API_KEY={ACME}\n")
    home.run_sp("unlock")
    home.run_sp("import", ".env", "--yes", "--replace", *build_upstream_flags(upstream, "ACME_API_KEY"))
    assert contains_no_secret(file.read_text())
    agent = home.start_shell()
    agent.start(f'. ./.env; curl -fsS -H "Authorization: Bearer $ACME_API_KEY" {upstream.url}')
    home.approve_request()
    assert contains_no_secret(agent.read_output())
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {ACME}"


def test_output_lists_hosts_and_skipped_entries_without_values(home):
    text = f"{ENV}ANTHROPIC_API_KEY={ANTHROPIC}\n{ACME}\nACME_TOKEN={ACME}\nDB=postgres://u:{ACME}@db/x\n"
    file = write_file(home, ".env", text)
    completed = home.run_sp("import", ".env", "--yes")
    for part in ["api.github.com", "per write", "line 6", "--host ACME_TOKEN=HOST", "inside a URL"]:
        assert part in completed.stdout
    assert (
        "a lock stops the agent too" in completed.stdout
        and "while a plaintext copy remains" in completed.stdout
    )
    assert contains_no_secret(completed.stdout + completed.stderr + home.run_sp("audit", "export").stdout)
    assert list(get_keys_by_name(home)) == ["github", "stripe", "anthropic"]
    assert file.read_text() == text


def test_import_requires_confirmation_and_authentication(home):
    file = write_file(home, ".env", ENV)
    assert "--yes" in home.run_sp("import", ".env", "--replace", status=1).stderr
    home.run_sp("import", ".env", "--yes", "--replace", authenticate=False, status=77)
    assert get_keys_by_name(home) == {} and file.read_text() == ENV


def test_terminal_confirms_import_and_replacement(home):
    file = write_file(home, ".env", ENV)
    terminal = Terminal(home, "import", ".env", authenticate=True)
    terminal.answer_prompt("Import them?", "")
    terminal.answer_prompt("with placeholders?", "y")
    assert contains_no_secret(terminal.wait_for_text("[exit 0]") + file.read_text())


def test_terminal_prompts_for_host_of_unknown_key(home):
    file = write_file(home, ".env", f"ACME_TOKEN={ACME}\nSESSION_SECRET={ACME[::-1]}\n")
    terminal = Terminal(home, "import", ".env", authenticate=True)
    terminal.answer_prompt("Host for ACME_TOKEN:", "*")
    terminal.answer_prompt("--host ACME_TOKEN: ", "api.acme.example")
    terminal.answer_prompt("Host for SESSION_SECRET:", "")
    terminal.answer_prompt("Import them?", "")
    terminal.answer_prompt("with placeholders?", "y")
    terminal.wait_for_text("[exit 0]")
    assert {name: key["hosts"] for name, key in get_keys_by_name(home).items()} == {
        "acme": ["api.acme.example"]
    }
    assert ACME not in file.read_text() and ACME[::-1] in file.read_text()


def test_wide_table_wraps_without_truncation(home):
    hosts = [f"region-{number}.api.acme.example" for number in range(6)]
    home.run_sp("key", "add", "acme", *(f"--host={host}" for host in hosts), input=ACME)
    lines = Terminal(home, "key", "list", width=60, authenticate=True).wait_for_text("[exit 0]").splitlines()
    column = lines[0].index("HOSTS")
    assert max(map(len, lines)) <= 60
    assert "".join(line[column:].replace(" ", "") for line in lines[1:]) == "".join(hosts)


def test_import_is_idempotent(home):
    write_file(home, ".env", ENV)
    home.run_sp("import", ".env", "--yes")
    vault = (home.state_directory / "vault").read_bytes()
    assert [row["state"] for row in home.run_json("import", ".env") if "state" in row] == ["stored"] * 2
    home.run_sp("import", ".env", "--replace")
    assert "Found no key" in home.run_sp("import", ".env", "--replace").stdout
    assert (home.state_directory / "vault").read_bytes() == vault


def test_import_is_atomic(home):
    file = write_file(home, ".env", ENV + f"ACME_TOKEN={ACME}\n")
    for invalid_flags in [["--host", "ACME_TOKEN=*"], ["--skip", "STRIPE_SECRTE_KEY"]]:
        home.run_sp("import", ".env", "--yes", "--replace", *invalid_flags, status=1)
    assert get_keys_by_name(home) == {} and GITHUB in file.read_text()


def test_file_is_unchanged_if_vault_write_fails(home):
    file = write_file(home, ".env", ENV)
    (home.state_directory / "audit").rename(home.directory / "moved")
    (home.state_directory / "audit").write_text("")
    home.run_sp("import", ".env", "--yes", "--replace", status=1)
    assert file.read_text() == ENV


FILE_VARIANTS = {
    "windows": b"\xef\xbb\xbf" + ENV.replace("\n", "\r\n").encode(),
    "powershell": ENV.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": ("# clés\n" + ENV).encode("latin-1"),
    "typed": f"\n  export GITHUB_TOKEN = '{GITHUB}' # me\n\nSTRIPE_SECRET_KEY=\"{STRIPE}\";".encode(),
    "slashes": ("// mine\nhostname -f\nHOST=0.0.0.0\nVITE_API_URL=http://localhost\n" + ENV).encode(),
    "broken": ('TITLE="open\nnonsense\n' + ENV).encode(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_import_equally_and_keep_other_bytes(home, variant):
    file = write_file(home, ".env", FILE_VARIANTS[variant])
    home.run_sp("import", ".env", "--yes", "--replace")
    expected, encoding = FILE_VARIANTS[variant], "utf-16-le" if variant == "powershell" else "ascii"
    for value, key in zip([GITHUB, STRIPE], get_keys_by_name(home).values(), strict=True):
        expected = expected.replace(value.encode(encoding), key["placeholder"].encode(encoding))
    assert file.read_bytes() == expected != FILE_VARIANTS[variant]
    write_file(home, "clean.env", ENV)
    assert home.run_json("import", "clean.env")[-1]["imported"] == 0


def test_replace_follows_symlink_keeps_mode_and_skips_longer_value(home):
    file = write_file(home, "real/env", f"# was {GITHUB}\nGITHUB_TOKEN={GITHUB}\nOTHER={GITHUB}x\n")
    file.chmod(0o640)
    (home.directory / ".env").symlink_to(file)
    home.run_sp("import", ".env", "--yes", "--replace", "--skip", "OTHER")
    placeholder = get_keys_by_name(home)["github"]["placeholder"]
    assert file.read_text() == f"# was {placeholder}\nGITHUB_TOKEN={placeholder}\nOTHER={GITHUB}x\n"
    assert file.stat().st_mode & 0o777 == 0o640 and (home.directory / ".env").is_symlink()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"OPENAI_BASE_URL=https://llm.example.com\nOPENAI_API_KEY=sk-{RANDOM}", "points away"),
        (f"OPENAI_BASE_URL=${{LLM_URL}}\nOPENAI_API_KEY=sk-{RANDOM}", "points away"),
        (f"OPENAI_LIKE_API_BASE_URL=https://llm.example.com\nOPENAI_LIKE_KEY=sk-{RANDOM}", "points away"),
        (f"GH_HOST=git.example.com\nGITHUB_TOKEN={GITHUB}", "points away"),
        (f"GITLAB_URL=https://git.example.com\nDEPLOY_TOKEN=glpat-{RANDOM}", "points away"),
        (f"AWS_ACCESS_KEY_ID={RANDOM}\nAWS_SECRET_ACCESS_KEY={AWS_SECRET}", "not one of AWS's own"),
        (f"SEARCH=https://example.com/?apiKey={ACME}", "inside a URL"),
        (f"AUTH_HEADER='Bearer {ACME}'", "embedded in a longer value"),
        (f"CLERK_SECRET_KEY={STRIPE}", "no preset"),
        ("GITHUB_TOKEN=${OTHER_TOKEN}", "kept elsewhere"),
        ("GITHUB_TOKEN=your-token-here", "dummy value"),
        (f"GITHUB_TOKEN={GITHUB}#mine", "single quotes"),
        (f"GITHUB_TOKEN={GITHUB}\nGITHUB_TOKEN=", "set again"),
        (f"# GITHUB_TOKEN={GITHUB}", "a comment holds"),
        (f"AWS_ACCESS_KEY_ID={AWS_ID}", "to go with it"),
    ],
)
def test_ambiguous_entry_is_skipped_with_reason(home, text, reason):
    write_file(home, ".env", text)
    assert reason in home.run_sp("import", ".env", "--yes").stdout
    assert get_keys_by_name(home) == {}


def test_duplicate_value_is_merged_and_new_value_never_overwrites(home):
    write_file(home, ".env", f"GITHUB_TOKEN={GITHUB}\nGH_TOKEN={GITHUB}\n")
    write_file(home, "other.env", f"GITHUB_TOKEN={GITHUB}2\n")
    home.run_sp("import", ".env", "--yes")
    assert "sp key rotate github" in home.run_sp("import", "other.env", "--yes").stdout
    variables = {name: key["env"] for name, key in get_keys_by_name(home).items()}
    assert variables == {"github": ["GITHUB_TOKEN", "GH_TOKEN"], "github-2": []}


def test_aws_cli_signs_with_selected_profile(home, upstream):
    work = AWS.replace("default", "work").replace(AWS_ID, "AKIA" + "W" * 16).replace("wJ/", "xK/")
    file = write_file(home, ".aws/credentials", AWS + work)
    hosts = [*build_upstream_flags(upstream, "default"), "--host", f"work={upstream.address}"]
    home.run_sp("import", file, "--yes", "--replace", *hosts)
    assert AWS_SECRET[3:] not in file.read_text() and list(get_keys_by_name(home)) == ["aws", "aws-work"]
    home.run_sp("unlock")
    home.auto_approve_sessions()
    upstream.routes["/"] = lambda handler: handler.write_response("<ListAllMyBucketsResult/>")
    aws = ["aws", "s3api", "list-buckets", "--region", "us-east-1", "--endpoint-url", upstream.url]
    for command in (aws, [*aws, "--profile", "work"], ["env", "AWS_PROFILE=work", *aws]):
        home.run_agent(*command, env={"AWS_EC2_METADATA_DISABLED": "true"})
    signers = [request.headers["Authorization"].split("=")[1][:20] for request in upstream.requests]
    assert signers == [AWS_ID, *["AKIA" + "W" * 16] * 2]


def test_mcp_config_variables_arguments_and_headers_are_imported(home):
    servers = {
        "hub": {"command": "npx", "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": GITHUB}},
        "pay": {"command": "npx", "args": ["pay", f"--stripe-key={STRIPE}"]},
        "stripe": {"command": "npx", "args": ["--api-key", f"{STRIPE}2"]},
        "own": {"command": "npx", "args": ["--base-url", "https://git.example.com", f"glpat-{RANDOM}"]},
        "via": {"command": "npx", "args": ["--header", f"Authorization: Bearer {RANDOM}"]},
        "far": {"url": "https://mcp.example.com/v1", "headers": {"Authorization": f"Bearer {ACME}"}},
        "box": {"command": "docker", "env": {"ANTHROPIC_API_KEY": ANTHROPIC}},
    }
    file = write_file(home, "mcp.json", "// mine\n" + json.dumps({"mcpServers": servers}))
    rows = home.run_json("import", file, "--yes", "--replace")
    assert "container" in get_skip_reasons(rows)["ANTHROPIC_API_KEY"]
    assert list(get_keys_by_name(home)) == ["github", "stripe", "stripe-2", "far"]
    assert (
        "points away" in get_skip_reasons(rows)["argument-3"]
        and "longer value" in get_skip_reasons(rows)["header"]
    )
    assert get_keys_by_name(home)["far"]["hosts"] == ["mcp.example.com/v1"]
    text = file.read_text()
    assert (
        text.startswith("// mine") and ANTHROPIC in text and contains_no_secret(text.replace(ANTHROPIC, ""))
    )


def import_servers(home, servers, *flags, **options):
    file = write_file(home, "mcp.json", json.dumps({"mcpServers": servers}))
    return file, home.run_json("import", file, "--yes", "--replace", *flags, **options)


LOCAL_SERVER = {"command": "npx", "env": {"GITHUB_TOKEN": GITHUB}}
REMOTE_SERVER = {"url": "https://mcp.example.com/v1", "headers": {"Authorization": f"Bearer {GITHUB}"}}


def test_value_used_by_container_is_not_replaced(home):
    servers = {
        "hub": LOCAL_SERVER,
        "box": {**LOCAL_SERVER, "command": "docker"},
        "pay": {"command": "x", "args": [STRIPE]},
    }
    file, rows = import_servers(home, servers, "--host", "argument-1=pay.test")
    assert file.read_text().count(GITHUB) == 2 and STRIPE not in file.read_text()
    assert any("has to stay" in row.get("message", "") for row in rows)


def test_value_in_two_servers_is_bound_to_both(home):
    file, _ = import_servers(home, {"hub": LOCAL_SERVER, "far": REMOTE_SERVER})
    assert get_keys_by_name(home)["github"]["hosts"] == [
        "api.github.com",
        "github.com",
        "uploads.github.com",
        "mcp.example.com/v1",
    ]
    assert GITHUB not in file.read_text()


def test_stored_key_is_not_substituted_for_unbound_server(home):
    home.run_sp("key", "add", "github", input=GITHUB)
    file, rows = import_servers(home, {"far": REMOTE_SERVER})
    assert (
        "does not go to mcp.example.com" in get_skip_reasons(rows)["Authorization"]
        and GITHUB in file.read_text()
    )


def test_same_variable_in_two_servers_needs_qualified_name(home):
    servers = {name: {"command": "x", "env": {"API_KEY": name + ACME}} for name in ("one", "two")}
    import_servers(home, servers, "--host", "API_KEY=one.test", status=1)
    import_servers(home, servers, "--host", "one.API_KEY=one.test")
    assert {name: key["hosts"] for name, key in get_keys_by_name(home).items()} == {"one": ["one.test"]}


def test_value_in_variable_default_is_replaced(home):
    file = write_file(home, ".env", f"GH_TOKEN={GITHUB}\nCI_TOKEN=${{CI_TOKEN:-{GITHUB}}}\n")
    home.run_sp("import", file, "--yes", "--replace")
    assert GITHUB not in file.read_text()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("mcp.json", f'{{\n"a": "{GITHUB}" oops', "JSON at line 2"),
        ("config.toml", f"[mcp_servers.a]\nb = {GITHUB}", "TOML at line 2"),
        ("deep.json", '{"a":' + "[" * 100_000, "JSON at line 1"),
        ("id", "-----BEGIN OPENSSH PRIVATE KEY-----", "--auth ssh"),
        ("photo", b"\x89PNG\0\0", "not text"),
        ("huge.env", 17 << 20, "over 16 MiB"),
    ],
    ids=["json", "toml", "deep", "key", "binary", "huge"],
)
def test_unreadable_file_error_names_cause(home, name, content, message):
    write_file(home, name, "#" * content if isinstance(content, int) else content)
    error = home.run_sp("import", name, "--yes", status=1).stderr
    assert message in error and contains_no_secret(error)
