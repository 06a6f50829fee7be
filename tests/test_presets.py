from harness import Terminal
from setup_helpers import ANTHROPIC, AWS_ID, AWS_SECRET, GITHUB, STRIPE, get_keys_by_name


def test_sixty_presets_exist_and_payment_and_package_writes_need_approval(empty_home):
    presets = empty_home.run_json("key", "presets", authenticate=False)
    assert len(presets) >= 60
    guarded = [preset for preset in presets if preset["category"] in ("payments", "packages")]
    assert guarded and all(preset["per_call"] == "writes" for preset in guarded)


def test_preset_name_sets_hosts_schemes_and_variables(home):
    home.run_sp("key", "add", "github", input=GITHUB)
    key = get_keys_by_name(home)["github"]
    schemes = {binding["host"]: (binding["auth"], binding["public"]) for binding in key["bindings"]}
    assert schemes["api.github.com"] == ("bearer", True)
    assert schemes["github.com"] == ("basic:x-access-token", True)
    assert {"GITHUB_TOKEN", "GH_TOKEN"} <= set(key["env"])
    assert key["placeholder"].startswith("ghp_SEALPOINT") and len(key["placeholder"]) == len(GITHUB)


def test_second_key_of_preset_gets_no_variables(home):
    home.run_sp("key", "add", "github", input=GITHUB)
    home.run_sp("key", "add", "work", "--preset", "GitHub", "--read-only", input=GITHUB + "2")
    first, second = get_keys_by_name(home).values()
    assert (second["hosts"], second["env"], second["read_only"]) == (first["hosts"], [], True)


def test_options_override_preset(home):
    home.run_sp("key", "add", "stripe", input=STRIPE)
    home.run_sp("key", "add", "test", "--preset", "stripe", "--per-call=never", input=STRIPE + "2")
    assert [key["per_call_mode"] for key in get_keys_by_name(home).values()] == ["writes", "never"]


def test_preset_scheme_applies_to_overridden_host(home, upstream):
    home.run_sp("unlock")
    home.auto_approve_sessions()
    flags = ["--preset", "anthropic", "--host", upstream.address, "--ca", upstream.ca]
    assert "its own model" in home.run_sp("key", "add", "model", *flags, input=ANTHROPIC).stderr
    home.run_agent("sh", "-c", f'curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" {upstream.url}')
    assert upstream.requests[0].headers["x-api-key"] == ANTHROPIC


def test_explicit_host_disables_preset_of_same_name(home):
    home.run_sp("key", "add", "github", "--host", "git.example.com", input=GITHUB)
    key = get_keys_by_name(home)["github"]
    assert (key["hosts"], key["env"]) == (["git.example.com"], [])


def test_aws_preset_reads_id_and_secret(home):
    home.run_sp("key", "add", "aws", input=f"{AWS_ID}\n{AWS_SECRET}\n")
    key = get_keys_by_name(home)["aws"]
    assert (key["auth"], key["placeholder"][:13]) == ("aws-sigv4", "AKIASEALPOINT")


def test_unknown_service_error_suggests_options(home):
    assert "--host HOST" in home.run_sp("key", "add", "acme", input=GITHUB, status=1).stderr
    assert "sp key presets" in home.run_sp("key", "add", "a", "--preset", "acme", status=2).stderr
    assert get_keys_by_name(home) == {}


def test_no_op_edit_succeeds(home):
    home.run_sp("key", "add", "stripe", input=STRIPE)
    assert "Nothing changed" in home.run_sp("key", "edit", "stripe", "--per-call=writes").stdout


def test_sp_up_adds_key_from_preset(empty_home):
    terminal = Terminal(empty_home, "up", authenticate=True)
    terminal.answer_prompt("Press Enter", "")
    terminal.answer_prompt("approval PIN?", "n")
    terminal.answer_prompt("screen locks?", "")
    terminal.answer_prompt("API key now?", "y")
    terminal.answer_prompt("name for the key", "github")
    terminal.answer_prompt("only to api.github.com", "")
    terminal.answer_prompt("Value of github", GITHUB)
    assert GITHUB not in terminal.wait_for_text("Added github")
