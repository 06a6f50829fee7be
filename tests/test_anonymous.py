"""Calls to a public binding that go on without the key: what the client and the log are told."""

import json

import pytest
from harness import wait_until


def fetch(shell, arguments):
    """Returns the body, the status, and the `sealpoint-refusal` and `sealpoint-anonymous` headers."""
    trailer = "|%{http_code}|%header{sealpoint-refusal}|%header{sealpoint-anonymous}"
    return shell(f"curl -s -w '{trailer}' {arguments}").rsplit("|", 3)


def wait_for_activity(home, *flags):
    rows = wait_until(lambda: home.run_json("activity", *flags), "an activity row")
    return [(row["outcome"], row["code"], row["status"]) for row in rows]


@pytest.fixture
def public_home(unlocked_home):
    unlocked_home.run_sp("key", "edit", "api", "--public")
    return unlocked_home


def test_ambiguous_request_is_refused_with_key_names(public_home, upstream):
    for name in "second", "third":
        public_home.add_key(name, upstream, "--public", value=f"value-of-the-{name}-key")
    body, status, code, _ = fetch(public_home.start_shell(), upstream.url)
    assert (status, code) == ("403", "bad_request") and upstream.connections == 0
    assert "api, second, third" in json.loads(body)["message"]
    assert wait_for_activity(public_home) == [("refused", "bad_request", None)]


def test_anonymous_call_is_signalled_and_recorded(public_home, upstream):
    shell = public_home.start_shell()
    public_home.run_sp("lock")
    assert fetch(shell, upstream.url)[1:] == ["200", "", "locked"]
    assert [request.headers["authorization"] for request in upstream.requests] == [None]
    assert wait_for_activity(public_home) == [("anonymous", "locked", 200)]
    assert wait_for_activity(public_home, "--outcome", "anonymous") == [("anonymous", "locked", 200)]
    assert public_home.run_json("activity", "--outcome", "refused") == []
    public_home.run_sp("stop")
    assert fetch(shell, upstream.url)[1:] == ["200", "", "not_running"]


def test_login_demand_becomes_refusal_with_cause(public_home, upstream):
    upstream.routes["/"] = lambda handler: handler.write_response(status=401)
    public_home.run_sp("config", "set", "approval-wait", "1s")
    body, *signals = fetch(public_home.start_shell(), upstream.url)
    assert signals == ["403", "pending", "pending"]
    message = json.loads(body)["message"].lower()
    assert "sent without a key" in message and "nothing was sent" not in message
    assert wait_for_activity(public_home) == [("anonymous", "pending", 401)]


def test_unreachable_target_is_recorded_as_failed(public_home, upstream):
    shell = public_home.start_shell()
    public_home.run_sp("lock")
    upstream.__exit__()
    assert fetch(shell, upstream.url)[1:3] == ["502", "upstream_failed"]
    assert wait_for_activity(public_home) == [("failed", "upstream_failed", None)]
