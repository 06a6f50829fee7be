"""`sp up` and the terminal UI, in a real terminal."""

import re

import pytest
from harness import KEY, PASSPHRASE, McpClient, Terminal, wait_until


@pytest.fixture
def watch_ui(unlocked_home):
    unlocked_home.run_sp("pin", "set", input="4711")
    terminal = Terminal(unlocked_home, "watch", authenticate=True)
    terminal.wait_for_text("UNLOCKED")
    return terminal


def test_first_run_from_init_to_approved_call_and_lock(empty_home, upstream):
    home, terminal = empty_home, Terminal(empty_home, "up")
    terminal.answer_prompt("New passphrase", "letmein")
    terminal.answer_prompt("could be guessed", PASSPHRASE)
    terminal.answer_prompt("Again", PASSPHRASE)
    recovery_key = re.search(r"SPR[-A-Z0-9]+", terminal.wait_for_text("written it down")).group()
    terminal.type_line("")
    assert recovery_key not in terminal.wait_for_text("Set an approval PIN?")
    for prompt, answer in [
        ("Set an approval PIN?", ""),
        ("New PIN", "4711"),
        ("Again", "4711"),
        ("when the screen locks?", ""),
        ("key now?", "y"),
        ("name for the key", "demo"),
        ("host that it is for", upstream.address),
        ("Auth scheme", ""),
        ("variable", "DEMO_KEY"),
        ("Value of demo", KEY),
        ("Add another?", ""),
    ]:
        terminal.answer_prompt(prompt, answer)
    terminal.wait_for_text("UNLOCKED")
    home.passphrase_file.write_text(recovery_key)
    home.run_sp("key", "edit", "demo", "--ca", upstream.ca)

    agent = home.start_mcp()
    call_id = agent.start_http(upstream.url + "/first")
    terminal.wait_for_text("wants to use your keys")
    terminal.press_keys("a")
    terminal.answer_prompt("PIN or passphrase", "4711")
    assert agent.wait_for_result(call_id)["status"] == 200
    terminal.wait_for_text("done")
    terminal.press_keys("l")
    terminal.wait_for_text("no agent can use any key")
    assert agent.call_http(upstream.url + "/second")["code"] == "locked"
    assert [(request.path, request.headers["authorization"]) for request in upstream.requests] == [
        ("/first", f"Bearer {KEY}")
    ]


def test_keystrokes_do_not_approve_and_three_wrong_pins_lock(unlocked_home, watch_ui, upstream):
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url)
    watch_ui.wait_for_text("wants to use your keys")
    watch_ui.press_keys("Enter", "y", "Space", "a", "Enter", "Enter")
    watch_ui.type_line("0000")
    watch_ui.answer_prompt("after 2 more", "a guess at the passphrase")
    watch_ui.answer_prompt("Wrong passphrase", "1234")
    watch_ui.answer_prompt("after 1 more", "1111")
    assert agent.wait_for_result(call_id)["code"] == "locked"
    assert unlocked_home.get_status()["vault"] == "locked" and upstream.connections == 0


def test_single_keys_deny_and_revoke(unlocked_home, watch_ui, upstream):
    shells = [unlocked_home.start_shell(), unlocked_home.start_shell()]
    for shell, key, code in zip(shells, "dr", ["denied", "revoked"], strict=True):
        shell.start(f"curl -s {upstream.url}")
        watch_ui.wait_for_text(f"{unlocked_home.wait_for_approval_request()['id']} · 1 of 1")
        watch_ui.press_keys(key)
        assert code in shell.read_output()
    assert upstream.connections == 0


def test_unlock_resumes_only_selected_sessions(unlocked_home, watch_ui, upstream):
    agents = [unlocked_home.start_mcp(), unlocked_home.start_mcp()]
    for agent in agents:
        call_id = agent.start_http(upstream.url)
        unlocked_home.approve_request()
        agent.wait_for_result(call_id)
    unlocked_home.run_sp("config", "set", "approval-wait", "100ms")
    unlocked_home.run_sp("lock")
    watch_ui.wait_for_text("no agent can use any key")
    watch_ui.press_keys("u")
    assert watch_ui.wait_for_text("Passphrase, to unlock").count("[ ]") == 2
    watch_ui.press_keys("Tab")
    watch_ui.answer_prompt("[x]", PASSPHRASE)
    wait_until(lambda: unlocked_home.get_status()["vault"] == "unlocked")
    assert [agent.call_http(upstream.url).get("code") for agent in agents] == [None, "pending"]


def test_agent_control_characters_are_escaped(unlocked_home, watch_ui, upstream):
    escape_sequences = "\x1b[2J\x1b[H\r\nSigner       Apple\u202e\x9b2J"
    unlocked_home.run_sp("key", "edit", "api", "--per-call")
    agent = McpClient(unlocked_home.spawn("mcp", authenticate=False), name=escape_sequences)
    agent.start_http(upstream.url, "POST", body=escape_sequences)
    unlocked_home.approve_request()
    watch_ui.wait_for_text("Allow this one call?")
    for screen in watch_ui.wait_for_text("d deny"), unlocked_home.run_sp("pending").stdout:
        assert r"\u{1b}[2J" in screen and r"\u{202e}" in screen
        assert len(re.findall(r"^(?:│ |  )Signer", screen, re.MULTILINE)) == 1
    assert not set("\x1b\u202e\x9b") & set(unlocked_home.run_sp("pending", "--json").stdout)


def test_run_offers_unlock_in_terminal(home):
    terminal = Terminal(home, "run", "--", "echo", "the command ran")
    terminal.answer_prompt("Unlock it?", "y")
    terminal.answer_prompt("Passphrase", PASSPHRASE)
    assert "the command ran" in terminal.wait_for_text("[exit 0]")


def test_passphrase_typed_without_pending_request_is_not_read_as_shortcuts(unlocked_home, watch_ui):
    watch_ui.press_keys("a")
    watch_ui.answer_prompt("No approval request was pending", "a quiet lane")
    watch_ui.press_keys("u")
    watch_ui.wait_for_text("to stay unlocked for 8h")
    assert unlocked_home.get_status()["vault"] == "unlocked"


def test_externally_started_gateway_is_shown_unlocked(unlocked_home, watch_ui, upstream):
    unlocked_home.run_sp("stop")
    watch_ui.wait_for_text("the gateway is stopped")
    unlocked_home.run_sp("unlock", "--for", "1h")
    until = unlocked_home.get_status()["until"]
    assert "UNLOCKED" in watch_ui.wait_for_text("started elsewhere")
    watch_ui.press_keys("u")
    watch_ui.answer_prompt("to see approval requests", PASSPHRASE)
    unlocked_home.start_mcp().start_http(upstream.url)
    watch_ui.wait_for_text("wants to use your keys")
    assert unlocked_home.get_status()["until"] == until


def test_approval_request_reports_omitted_byte_count(approving_home, upstream):
    approving_home.run_sp("key", "edit", "api", "--per-call")
    approving_home.start_mcp().start_http(
        upstream.url, "POST", body="{" + " " * (16 << 10) + '"to": "other"}'
    )
    approving_home.wait_for_approval_request("call")
    screen = Terminal(approving_home, "watch", authenticate=True).wait_for_text("Allow this one call?")
    assert re.search(r"NOT SHOWN +the last 15 bytes", screen)


def test_recovery_key_is_cleared_from_screen(home):
    terminal = Terminal(home, "slot", "add", "recovery")
    terminal.answer_prompt("Passphrase", PASSPHRASE)
    assert "SPR" in terminal.wait_for_text("written it down")
    terminal.type_line("")
    assert "SPR" not in terminal.wait_for_text("[exit 0]")
