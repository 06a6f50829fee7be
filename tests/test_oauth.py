"""A rotated refresh token survives whatever happens while its response is in transit."""

import json
import os
import subprocess
import sys
import threading
from urllib.parse import parse_qs

import pytest
from harness import ROOT, SP, wait_until
from oauth_provider import add_rotating_key


@pytest.fixture
def pending_refresh(home, upstream):
    """Starts a call whose token response is withheld until the returned event is set."""
    release = threading.Event()
    add_rotating_key(home, upstream)
    upstream.before_grant = release.wait
    home.run_sp("unlock")
    home.auto_approve_sessions()
    home.start_mcp().start_http(upstream.url + "/first")
    wait_until(lambda: upstream.used_refresh_tokens)
    yield release
    release.set()


def assert_key_survived(home, upstream):
    assert home.start_mcp().call_http(upstream.url + "/next")["status"] == 200
    assert len(set(upstream.used_refresh_tokens)) == len(upstream.used_refresh_tokens)
    assert "/first" not in upstream.get_paths()


def test_key_survives_a_lock_and_a_crash(home, upstream, pending_refresh):
    home.run_sp("lock")
    pending_refresh.set()
    deferred = home.state_directory / "rotated-secrets"
    wait_until(deferred.exists, "the rotated token to be stored")
    assert b"refresh" not in deferred.read_bytes()
    os.kill(home.get_status()["pid"], 9)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    assert_key_survived(home, upstream)
    assert not deferred.exists()
    home.run_sp("audit", "verify")


def test_key_survives_a_lock(home, upstream, pending_refresh):
    home.run_sp("lock")
    pending_refresh.set()
    home.run_sp("key", "list")
    home.run_sp("unlock")
    assert_key_survived(home, upstream)


@pytest.mark.parametrize("commands", [[["lock"], ["unlock"]], [["key", "edit", "api", "--env", "NEW"]]])
def test_next_call_waits_for_the_pending_refresh(home, upstream, pending_refresh, commands):
    for command in commands:
        home.run_sp(*command)
    agent = home.start_mcp()
    call_id = agent.start_http(upstream.url + "/second")
    wait_until(lambda: "/second" in home.get_intent_paths())
    pending_refresh.set()
    assert agent.wait_for_result(call_id)["status"] == 200
    assert_key_survived(home, upstream)


def test_key_survives_a_stop(home, upstream, pending_refresh):
    stop = home.spawn("stop", authenticate=False)
    wait_until(lambda: not (home.state_directory / "gateway.sock").exists())
    pending_refresh.set()
    assert stop.wait() == 0
    home.run_sp("unlock")
    home.auto_approve_sessions()
    assert_key_survived(home, upstream)


def test_operators_rotation_wins_over_the_providers(home, upstream, pending_refresh):
    home.run_sp("lock")
    home.run_sp("key", "rotate", "api", input="refresh_token=the-operators-token")
    pending_refresh.set()
    home.run_sp("unlock")
    assert_key_survived(home, upstream)
    assert upstream.used_refresh_tokens[1] == "the-operators-token"


def test_unacknowledged_token_request_is_not_delivered_after_a_lock():
    with_capabilities = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    script = ROOT / "tests/clients/oauth_network_outage.py"
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "SP_BIN": SP}
    output = subprocess.check_output(
        ["unshare", "--net", *with_capabilities, sys.executable, script], env=env
    )
    assert json.loads(output) == {"delivered_during_lock": 0, "status_after_unlock": 200}


def test_audience_and_resources_are_requested(approving_home, upstream):
    upstream.routes["/token"] = lambda handler: handler.write_response('{"access_token": "issued-token"}')
    flags = ["--auth", "oauth2", "--token-url", f"{upstream.url}/token", "--client-id", "agent"]
    flags += ["--audience", "https://api.test/", "--resource", "urn:a", "--resource", "urn:b"]
    approving_home.add_key("oauth", upstream, *flags, path="/oauth")
    assert approving_home.start_mcp().call_http(upstream.url + "/oauth", key="oauth")["status"] == 200
    form = parse_qs(upstream.requests[0].body.decode())
    assert (form["audience"], form["resource"]) == (["https://api.test/"], ["urn:a", "urn:b"])
