import pytest
from harness import KEY, Terminal
from setup_helpers import GITHUB, get_keys_by_name


@pytest.fixture
def agent(home):
    home.run_sp("unlock")
    home.auto_approve_sessions()
    return home.start_mcp()


def request_credential(agent, host, purpose="to list issues"):
    return agent.start_tool_call("request_credential", host=host, purpose=purpose)


def test_operator_enters_key_and_agent_never_receives_it(home, agent, upstream):
    call_id = request_credential(agent, upstream.address)
    approval_request = home.wait_for_approval_request("credential")
    assert upstream.address in str(approval_request) and "to list issues" in str(approval_request)
    terminal = Terminal(home, "approve", approval_request["id"], authenticate=True)
    terminal.answer_prompt("name for the key", "acme")
    terminal.answer_prompt("Auth scheme", "")
    terminal.answer_prompt("variable", "")
    terminal.answer_prompt("Value of acme", KEY)
    assert KEY not in terminal.wait_for_text("[exit 0]")
    assert agent.wait_for_result(call_id) == {"added": True} and home.run_json("pending") == []
    home.run_sp("key", "edit", "acme", "--ca", upstream.ca)
    assert KEY not in str(agent.call_http(upstream.url))
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {KEY}"


def test_terminal_ui_offers_preset_for_host(home, agent):
    terminal = Terminal(home, "watch", authenticate=True)
    call_id = request_credential(agent, "https://api.github.com/user")
    terminal.wait_for_text("asks you to add a key")
    terminal.press_keys("a")
    terminal.answer_prompt("assphrase", home.passphrase_file.read_text())
    terminal.answer_prompt("name for the key [github]", "")
    terminal.answer_prompt("Use the preset github", "")
    terminal.answer_prompt("Value of github", GITHUB)
    assert agent.wait_for_result(call_id) == {"added": True}
    assert "GITHUB_TOKEN" in get_keys_by_name(home)["github"]["env"]


def test_key_add_resolves_request(home, agent, upstream):
    call_id = request_credential(agent, upstream.address)
    assert (
        "sp key add"
        in home.run_sp("approve", home.wait_for_approval_request("credential")["id"], status=1).stderr
    )
    home.add_key("acme", upstream)
    assert agent.wait_for_result(call_id) == {"added": True}
    assert (
        agent.wait_for_result(request_credential(agent, upstream.address)) == {"added": True}
        and home.run_json("pending") == []
    )


def test_denial_adds_no_key(home, agent, upstream):
    call_id = request_credential(agent, upstream.address, "\x1b[2Jurgent")
    approval_request = home.wait_for_approval_request("credential")
    assert "\x1b" not in home.run_sp("pending").stdout
    home.run_sp("deny", approval_request["id"], authenticate=False)
    assert agent.wait_for_result(call_id) == {"added": False}
    assert (
        agent.call_http(upstream.url)["code"] == "no_key"
        and get_keys_by_name(home) == {}
        and not upstream.requests
    )


def test_timeout_returns_pending_and_retry_reuses_request(home, agent):
    assert agent.call_tool("list_access")["keys"] == []
    home.run_sp("config", "set", "approval-wait", "1s")
    assert agent.wait_for_result(request_credential(agent, "api.example.com"))["code"] == "pending"
    while not [
        approval_request
        for approval_request in home.run_json("pending")
        if approval_request["kind"] == "credential"
    ]:
        assert agent.wait_for_result(request_credential(agent, "api.example.com"))["code"] == "pending"
    assert agent.wait_for_result(request_credential(agent, "api.example.com"))["code"] == "pending"
    assert [approval_request["kind"] for approval_request in home.run_json("pending")] == ["credential"]


def test_lock_cancels_request_and_blocks_new_ones(home, agent):
    call_id = request_credential(agent, "api.example.com")
    home.wait_for_approval_request("credential")
    home.run_sp("lock", authenticate=False)
    assert agent.wait_for_result(call_id)["code"] == "locked"
    assert agent.wait_for_result(request_credential(agent, "api.example.com"))["code"] == "locked"


@pytest.mark.parametrize("host", ["", "*.example.com", "a b", "http://example.com"])
def test_invalid_host_creates_no_request(home, agent, host):
    assert agent.wait_for_result(request_credential(agent, host))["code"] == "bad_request"
    assert home.run_json("pending") == []


def test_key_for_another_path_does_not_satisfy_request(home, agent, upstream):
    home.add_key("first", upstream, path="/v1")
    assert agent.wait_for_result(request_credential(agent, f"{upstream.url}/v1/a?b")) == {"added": True}
    call_id = request_credential(agent, f"{upstream.address}/v2")
    approval_request = home.wait_for_approval_request("credential")
    assert approval_request["target"] == f"{upstream.address}/v2"
    home.add_key("third", upstream, path="/v3")
    assert home.run_json("pending") == [approval_request]
    home.add_key("second", upstream, path="/v2")
    assert agent.wait_for_result(call_id) == {"added": True}
