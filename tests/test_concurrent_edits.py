"""Edits of keys and hosts are patches: concurrent ones are merged, or one fails with a conflict."""

from urllib.parse import parse_qs

import pytest
from console_fixtures import ConsolePage
from harness import Terminal
from sshd import compute_fingerprint, generate_key, generate_key_file, read_public_key

pytest_plugins = ["console_fixtures", "ssh_fixtures"]

CONFLICT_MESSAGE = "changed elsewhere"


@pytest.fixture(params=["no gateway", "unlocked gateway"])
def key_home(request, home, upstream):
    """A vault with the key `api`, written either by the command itself or by the gateway."""
    if request.param == "unlocked gateway":
        home.run_sp("unlock")
    home.add_key("api", upstream, "--env", "OLD")
    return home


def get_key(home):
    [key] = home.run_json("key", "list")
    return key


def get_sent_authorization(home, upstream):
    home.run_sp("unlock")
    home.auto_approve_sessions()
    assert home.start_mcp().call_http(upstream.url)["status"] == 200
    return upstream.requests[-1].headers["Authorization"]


def open_edit_dialog(console, row):
    console.authenticate().navigate_to("Keys and hosts")
    console.open_dialog("Edit", row=row)


def test_edit_waiting_at_its_prompt_keeps_a_concurrent_restriction(key_home):
    terminal = Terminal(key_home, "key", "edit", "api", "--env", "NEW")
    terminal.wait_for_text("Passphrase")
    key_home.run_sp("key", "edit", "api", "--read-only")
    terminal.type_line(key_home.passphrase_file.read_text())
    assert "read-only" in terminal.wait_for_text("[exit 0]")
    assert get_key(key_home).items() >= {"env": ["NEW"], "read_only": True}.items()


def test_rotation_merges_with_a_concurrent_edit(key_home, upstream):
    terminal = Terminal(key_home, "key", "rotate", "api", authenticate=True)
    terminal.wait_for_text("Value of api")
    key_home.run_sp("key", "edit", "api", "--read-only")
    terminal.type_line("the-rotated-value")
    terminal.wait_for_text("[exit 0]")
    assert get_key(key_home)["read_only"]
    assert get_sent_authorization(key_home, upstream) == "Bearer the-rotated-value"


def test_rotation_conflicts_with_a_concurrent_rotation(key_home, upstream):
    terminal = Terminal(key_home, "key", "rotate", "api", authenticate=True)
    terminal.wait_for_text("Value of api")
    key_home.run_sp("key", "rotate", "api", input="the-concurrent-value")
    terminal.type_line("the-stale-value")
    assert CONFLICT_MESSAGE in terminal.wait_for_text("[exit 1]")
    assert get_sent_authorization(key_home, upstream) == "Bearer the-concurrent-value"


def test_oauth_rotation_changes_only_the_given_fields(home, upstream):
    def get_token_form():
        assert agent.call_http(upstream.url)["status"] == 200
        return {name: value for name, [value] in parse_qs(upstream.requests[-2].body.decode()).items()}

    upstream.routes["/token"] = lambda handler: handler.write_response('{"access_token": "an-access-token"}')
    flags = (
        "--auth",
        "oauth2",
        "--token-url",
        f"{upstream.url}/token",
        "--client-id",
        "id",
        "--secret-in-body",
    )
    home.add_key("api", upstream, *flags, value="old-client-secret the-refresh-token")
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()

    home.run_sp("key", "rotate", "api", input="client_secret=new-client-secret")
    expected = {"client_id": "id", "client_secret": "new-client-secret"}
    assert get_token_form() == {
        **expected,
        "grant_type": "refresh_token",
        "refresh_token": "the-refresh-token",
    }
    assert "nothing was rotated" in home.run_sp("key", "rotate", "api", status=1).stderr
    assert "no field" in home.run_sp("key", "rotate", "api", "--clear", "other", status=1).stderr
    home.run_sp("key", "rotate", "api", "--clear", "refresh_token")
    assert get_token_form() == {**expected, "grant_type": "client_credentials"}
    assert "no value" in home.run_sp("key", "rotate", "api", "--clear", "client_secret", status=1).stderr


def test_aws_rotation_drops_the_old_session_token(home, upstream):
    home.add_key("api", upstream, "--auth", "aws-sigv4", value="ASIAOLD old-secret old-session-token")
    assert "secret access key" in home.run_sp("key", "rotate", "api", input="AKIANEW", status=1).stderr
    home.run_sp("key", "rotate", "api", input="AKIANEW:new-secret")
    assert "Credential=AKIANEW/" in get_sent_authorization(home, upstream)
    assert "x-amz-security-token" not in upstream.requests[-1].headers


def test_edits_in_two_console_tabs_are_merged(browser, console, unlocked_home):
    second_tab = ConsolePage(browser, unlocked_home, console.server)
    for tab in (console, second_tab):
        open_edit_dialog(tab, "api")
    second_tab.dialog.get_by_label("Read-only").check()
    second_tab.submit_secret()
    second_tab.expect_text("Changed api")
    second_tab.context.close()
    console.fill(env="NEW")
    console.submit_secret()
    console.expect_text("Changed api")
    assert get_key(unlocked_home).items() >= {"env": ["NEW"], "read_only": True}.items()


def test_console_edit_of_a_changed_field_conflicts_and_can_be_repeated(console, unlocked_home, upstream):
    open_edit_dialog(console, "api")
    unlocked_home.run_sp("key", "edit", "api", "--host", f"{upstream.address}/narrow")
    console.fill(hosts=f"{upstream.address}\nother.localhost")
    console.submit_secret()
    console.expect_text(CONFLICT_MESSAGE, ".error")
    assert get_key(unlocked_home)["hosts"] == [f"{upstream.address}/narrow"]
    console.click_button("Cancel")
    console.open_dialog("Edit", row="api")
    console.fill(hosts=f"{upstream.address}/narrow\nother.localhost")
    console.submit_secret()
    console.expect_text("Changed api")
    assert get_key(unlocked_home)["hosts"] == [f"{upstream.address}/narrow", "other.localhost"]


def test_console_builds_oauth_forms_from_the_declared_fields(console, approving_home, upstream):
    upstream.routes["/token"] = lambda handler: handler.write_response('{"access_token": "an-access-token"}')
    flags = (
        "--auth",
        "oauth2",
        "--token-url",
        f"{upstream.url}/token",
        "--client-id",
        "id",
        "--secret-in-body",
    )
    approving_home.add_key("login", upstream, *flags, value="old-client-secret the-refresh-token")
    open_edit_dialog(console, "login")
    console.fill(scopes="read write")
    console.submit_secret()
    console.expect_text("Changed login")
    console.open_dialog("Rotate", row="login")
    console.fill(client_secret="new-client-secret")
    console.submit_secret()
    console.expect_text("Rotated login")
    assert approving_home.start_mcp().call_http(upstream.url, key="login")["status"] == 200
    form = parse_qs(upstream.requests[0].body.decode())
    sent_values = form["scope"] + form["client_secret"] + form["refresh_token"]
    assert sent_values == ["read write", "new-client-secret", "the-refresh-token"]


def test_console_host_edit_keeps_a_concurrent_repin(browser, locked_ssh_home, tmp_path):
    home = locked_ssh_home
    generate_key(home, "other")
    console = ConsolePage(browser, home)
    open_edit_dialog(console, "SHA256:")
    fingerprint = compute_fingerprint(read_public_key(generate_key_file(tmp_path / "rebuilt")))
    home.run_sp("host", "repin", "web", "--host-key", fingerprint)
    console.fill(key="other")
    console.submit_secret()
    console.expect_text("Changed web")
    console.context.close()
    assert home.run_json("host", "list")[0].items() >= {"key": "other", "host_keys": [fingerprint]}.items()


def test_repin_conflicts_with_a_concurrent_repin(locked_ssh_home, tmp_path):
    home = locked_ssh_home
    first_pin, second_pin = (
        compute_fingerprint(read_public_key(generate_key_file(tmp_path / name)))
        for name in ("first", "second")
    )
    home.run_sp("host", "repin", "web", "--host-key", first_pin)
    terminal = Terminal(home, "host", "repin", "web", authenticate=True)
    terminal.wait_for_text("Is that the server's key?")
    home.run_sp("host", "repin", "web", "--host-key", second_pin)
    terminal.type_line("y")
    assert CONFLICT_MESSAGE in terminal.wait_for_text("[exit 1]")
    assert home.run_json("host", "list")[0]["host_keys"] == [second_pin]
