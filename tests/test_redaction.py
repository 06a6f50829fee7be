"""Redaction of secrets that are added or changed while responses are in flight."""

import base64
import os
import threading

import pytest
from harness import KEY, build_marker, read_memory_mib, wait_until
from oauth_provider import add_rotating_key

OTHER_KEY = "sk-two-9Zz8Yy7Xx6Ww5Vv4Uu3Tt2Ss1"
REDACTED_BEARER = "Bearer " + build_marker("0" * 32)


@pytest.fixture
def oauth_agent(home, upstream):
    """An agent that has made one call. /log responds with that call's access token."""
    upstream.routes["/log"] = lambda handler: handler.write_response(
        upstream.requests[1].headers["authorization"]
    )
    add_rotating_key(home, upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()
    assert agent.call_http(upstream.url)["status"] == 200
    return agent


def open_stream(agent, upstream):
    """Starts a streaming call whose response ends with the credential of the first call to /later."""

    def stream_later_credential(handler):
        handler.write_response(None)
        later = wait_until(lambda: [request for request in upstream.requests if request.path == "/later"])
        handler.write_chunk(later[0].headers["authorization"])
        handler.write_chunk("")

    upstream.routes["/tail"] = stream_later_credential
    stream = agent.start_http(upstream.url + "/tail")
    wait_until(lambda: "/tail" in upstream.get_paths())
    return stream


def test_key_added_during_call_is_redacted(approving_home, upstream):
    agent, added = approving_home.start_mcp(), threading.Event()
    upstream.routes["/slow"] = lambda handler: (added.wait(), handler.write_response())
    stream, slow = open_stream(agent, upstream), agent.start_http(upstream.url + "/slow")
    wait_until(lambda: "/slow" in upstream.get_paths())
    approving_home.add_key("other", upstream, value=OTHER_KEY)
    added.set()
    agent.wait_for_result(slow)
    redacted = "Bearer " + build_marker(OTHER_KEY)
    assert redacted in agent.call_http(upstream.url + "/later", key="other")["body"]
    assert agent.wait_for_result(stream)["body"] == redacted


@pytest.mark.parametrize("change", ["rotate other", "remove other --yes", "edit other --host far.test"])
def test_key_stays_redacted_after_change(approving_home, upstream, change):
    upstream.routes["/log"] = lambda handler: handler.write_response(OTHER_KEY)
    approving_home.add_key("other", upstream, value=OTHER_KEY)
    approving_home.run_sp("key", *change.split(), input="a-newer-value")
    assert approving_home.start_mcp().call_http(upstream.url + "/log", key="api")["body"] == build_marker(
        OTHER_KEY
    )


def test_stream_redacts_token_issued_after_it_started(oauth_agent, upstream):
    stream = open_stream(oauth_agent, upstream)
    oauth_agent.call_http(upstream.url + "/401")
    oauth_agent.call_http(upstream.url + "/later")
    assert (
        len(upstream.used_refresh_tokens) == 2
        and oauth_agent.wait_for_result(stream)["body"] == REDACTED_BEARER
    )


def test_valid_token_stays_redacted_after_refreshes_and_edit(oauth_agent, home, upstream):
    for _ in range(20):
        oauth_agent.call_http(upstream.url + "/401")
    home.run_sp("key", "edit", "api", "--env", "API_KEY")
    assert oauth_agent.call_http(upstream.url + "/log")["body"] == REDACTED_BEARER


def test_wildcard_hosts_share_one_redactor(home, upstream):
    value = f"AKIAABCDEFGHIJKLMNOP\n{KEY}\n{base64.b64encode(os.urandom(750)).decode()}"
    flags = "--host", f"*.{upstream.address}", "--ca", upstream.ca, "--auth", "aws-sigv4:us-east-1:s3"
    home.run_sp("key", "add", "aws", *flags, input=value)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent, pid = home.start_mcp(), home.get_status()["pid"]
    agent.call_http(f"https://first.{upstream.address}")
    before = read_memory_mib(pid)
    for number in range(40):
        assert agent.call_http(f"https://bucket{number}.{upstream.address}")["status"] == 200
    assert read_memory_mib(pid) < before + 8
    assert agent.call_http(f"https://first.{upstream.address}/?a={',' * 22_000}")["code"] == "too_large"
