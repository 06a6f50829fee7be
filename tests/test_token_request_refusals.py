"""A refusal says so if the call's token request reached the provider."""

import threading

import pytest
from harness import wait_until
from oauth_provider import add_rotating_key


@pytest.fixture
def agent(home, upstream):
    add_rotating_key(home, upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    return home.start_mcp()


def assert_reports_token_request(result, expected_code):
    assert "Nothing was sent" not in result["message"] and "token request was sent" in result["message"]
    assert result["code"] == expected_code


def test_connection_closed_after_token_request(agent, upstream):
    upstream.routes["/token"] = lambda handler: setattr(handler, "close_connection", True)
    assert_reports_token_request(agent.call_http(f"{upstream.url}/data"), "upstream_failed")
    assert upstream.get_paths() == ["/token"]


def test_lock_after_token_request(home, agent, upstream):
    release_token = threading.Event()
    upstream.before_grant = lambda: release_token.wait(30)
    call_id = agent.start_http(f"{upstream.url}/data")
    wait_until(lambda: upstream.used_refresh_tokens)
    home.run_sp("lock")
    release_token.set()
    assert_reports_token_request(agent.wait_for_result(call_id), "locked")
    assert upstream.get_paths() == ["/token"]


def test_unreachable_token_endpoint_sends_nothing(agent, upstream):
    upstream.__exit__()
    assert "Nothing was sent" in agent.call_http(f"{upstream.url}/data")["message"]
