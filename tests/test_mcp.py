"""`sp mcp`: auth schemes, scopes, approvals, redaction and invalid input. The drill covers locking."""

import base64
import gzip
import json
import socket
import subprocess
import sys
import threading
from urllib.parse import quote

import pytest
from harness import KEY, ROOT, SP, build_marker, wait_until
from recording_server import Certificates, RecordingServer

CLIENT_DIRECTORY = ROOT / "tests/clients"


@pytest.mark.parametrize(
    "client",
    [
        [sys.executable, CLIENT_DIRECTORY / "mcp_client.py", "legacy"],
        [sys.executable, CLIENT_DIRECTORY / "mcp_client.py", "2026-07-28"],
        ["node", CLIENT_DIRECTORY / "mcp_client.cjs"],
    ],
    ids=["python-initialize", "python-discover", "typescript"],
)
def test_official_clients_list_tools_and_call(approving_home, upstream, client):
    report = json.loads(
        subprocess.check_output([*client, SP, upstream.url + "/official"], env=approving_home.env)
    )
    assert {"http_request", "list_access"} <= set(report["tools"]) and report["annotated"]
    assert report["result"]["status"] == 200
    assert [(request.path, request.headers["authorization"]) for request in upstream.requests] == [
        ("/official", f"Bearer {KEY}")
    ]


@pytest.mark.parametrize(
    ("auth", "has_credential"),
    [
        (
            "basic:me",
            lambda request: (
                request.headers["authorization"] == "Basic " + base64.b64encode(b"me:a+b/c=d&e").decode()
            ),
        ),
        ("header:X-Api-Key", lambda request: request.headers.get_all("x-api-key") == ["a+b/c=d&e"]),
        ("header:Authorization:Token", lambda request: request.headers["authorization"] == "Token a+b/c=d&e"),
        ("query:token", lambda request: request.path == "/x?a=%20&token=a%2Bb%2Fc%3Dd%26e"),
    ],
)
def test_each_auth_scheme_sets_its_own_field(approving_home, upstream, auth, has_credential):
    approving_home.add_key("other", upstream, "--auth", auth, value="a+b/c=d&e")
    response = approving_home.start_mcp().call_http(
        upstream.url + "/x?a=%20&token=mine", key="other", headers={"X-Api-Key": "x"}
    )
    assert has_credential(upstream.requests[0]) and response["redacted"] == 1


def test_two_keys_for_one_host_require_key_name(approving_home, upstream):
    approving_home.add_key("second", upstream, value="second-key-value")
    agent = approving_home.start_mcp()
    refusal = agent.call_http(upstream.url)
    assert refusal["code"] == "bad_request" and "api, second" in refusal["message"] and not upstream.requests
    agent.call_http(upstream.url, key="second")
    assert upstream.requests[0].headers["authorization"] == "Bearer second-key-value"
    assert [key["name"] for key in agent.call_tool("list_access")["keys"]] == ["api", "second"]


def test_out_of_scope_call_creates_no_request_or_connection(home, upstream, certificates):
    home.add_key("api", upstream, "--read-only", path="/repos/me")
    home.run_sp("unlock")
    agent = home.start_mcp()
    paths = ["/", "/repos/media", "/repos/me/../you", "/repos/me/%2e%2e/you", "/repos/me/%252e%252e%2fyou"]
    for path in paths:
        assert agent.call_http(upstream.url + path)["code"] == "out_of_scope", path
    url = upstream.url + "/repos/me"
    assert agent.call_http(url, "DELETE")["code"] == "out_of_scope"
    assert agent.call_http(url + "/graphql", "POST", body='{"query":"mutation{a}"}')["code"] == "out_of_scope"
    assert agent.call_http(url, headers={"Host": "elsewhere.localhost"})["code"] == "bad_request"
    assert agent.call_http(url.replace("https", "http"))["code"] == "no_key"
    with RecordingServer(certificates) as other:
        assert agent.call_http(other.url + "/repos/me")["code"] == "no_key"
        assert other.connections == 0
    assert upstream.connections == 0 and home.run_json("pending") == []
    assert [row["outcome"] for row in home.run_json("activity")] == ["refused"] * 10


def test_redirect_is_returned_and_not_followed(approving_home, upstream):
    upstream.routes["/old"] = lambda handler: handler.write_response(status=302, headers={"Location": "/new"})
    response = approving_home.start_mcp().call_http(upstream.url + "/old")
    assert (response["status"], response["headers"]["location"], upstream.get_paths()) == (
        302,
        "/new",
        ["/old"],
    )


def test_echoed_key_is_redacted_in_every_encoding(approving_home, upstream):
    secret = 'p@ss/w+rd"<9f8e7d6c>'
    approving_home.run_sp("key", "rotate", "api", input=secret)
    encoded = [base64.b64encode(b"x" * n + secret.encode()).decode() for n in range(3)]
    encodings = [secret, quote(secret, safe=""), json.dumps(secret)[1:-1], *encoded]

    def echo_secret(handler):
        handler.write_response(None, headers={"X-Echo": secret, "Content-Encoding": "gzip"})
        for byte in gzip.compress(" ".join(encodings).encode()):
            handler.write_chunk(bytes([byte]))
        handler.write_chunk(b"")

    upstream.routes["/"] = echo_secret
    response = approving_home.start_mcp().call_http(upstream.url)
    redacted = [response["headers"]["x-echo"], *response["body"].split(" ")]
    assert len(redacted) == 7 and set("".join(redacted[:4])) == set(build_marker(secret))
    assert all(b"**SP_REDACTED*" in base64.b64decode(encoded) for encoded in redacted[4:])
    assert response["redacted"] == 7


def test_long_response_is_paginated_after_redaction(approving_home, upstream):
    text = "é" * 14_995 + KEY + "z" * 40_000
    upstream.routes["/"] = lambda handler: handler.write_response(text)
    agent = approving_home.start_mcp()
    page = agent.call_http(upstream.url)
    assert page["truncated"] and "read_more" in page["notice"] and KEY[:8] not in page["body"]
    full_text = page["body"]
    while page["more"]:
        page = agent.call_tool("read_more", id=page["more"]["id"], offset=page["more"]["offset"])
        full_text += page["text"]
    assert full_text == text.replace(KEY, build_marker(KEY)) and len(upstream.requests) == 1


def test_binary_response_is_base64(approving_home, upstream):
    upstream.routes["/"] = lambda handler: handler.write_response(b"\xff\x00\xfe")
    response = approving_home.start_mcp().call_http(upstream.url)
    assert (response["body_encoding"], base64.b64decode(response["body"])) == ("base64", b"\xff\x00\xfe")


def test_connections_are_reused_only_within_session(approving_home, upstream):
    first, second = approving_home.start_mcp(), approving_home.start_mcp()
    for agent in (first, first, second):
        agent.call_http(upstream.url)
    a, b, c = (request.connection for request in upstream.requests)
    assert a == b != c


def test_parallel_calls_and_retry_share_approval_request(unlocked_home, upstream):
    unlocked_home.run_sp("config", "set", "approval-wait", "100ms")
    agent = unlocked_home.start_mcp()
    call_ids = [agent.start_http(upstream.url) for _ in range(8)]
    assert {agent.wait_for_result(call_id)["code"] for call_id in call_ids} == {"pending"}
    assert agent.call_http(upstream.url)["code"] == "pending"
    [approval_request] = unlocked_home.run_json("pending")
    unlocked_home.run_sp("approve", approval_request["id"])
    assert agent.call_http(upstream.url + "/retry")["status"] == 200 and upstream.get_paths() == ["/retry"]


def test_call_approval_covers_exact_request_once(approving_home, upstream):
    agent = approving_home.start_mcp()
    agent.call_http(upstream.url + "/session")
    approving_home.run_sp("key", "edit", "api", "--per-call")
    approving_home.run_sp("config", "set", "approval-wait", "100ms")

    def request_payment(amount):
        return agent.call_http(upstream.url + "/pay", "POST", body={"amount": amount})

    assert request_payment(5)["code"] == "pending"
    assert '{"amount":5}' in approving_home.approve_request("call")["preview"]
    assert request_payment(5000)["code"] == "pending"
    assert request_payment(5)["status"] == 200
    assert request_payment(5)["code"] == "pending"
    assert [request.body for request in upstream.requests[1:]] == [b'{"amount":5}']


def test_cancelled_call_is_not_sent(unlocked_home, upstream):
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url + "/cancelled")
    approval_request = unlocked_home.wait_for_approval_request()
    agent.send({"method": "notifications/cancelled", "params": {"requestId": call_id}})
    wait_until(lambda: unlocked_home.run_json("activity"), "the withdrawal")
    unlocked_home.run_sp("approve", approval_request["id"])
    agent.call_http(upstream.url + "/later")
    assert upstream.get_paths() == ["/later"]


@pytest.mark.parametrize("code", ["denied", "revoked"])
def test_denial_applies_to_parent_process_and_survives_lock(unlocked_home, upstream, code):
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url)
    approval_request = unlocked_home.wait_for_approval_request()
    unlocked_home.run_sp(
        *(["deny", approval_request["id"]] if code == "denied" else ["revoke", approval_request["session"]]),
        authenticate=False,
    )
    assert agent.wait_for_result(call_id)["code"] == code
    unlocked_home.run_sp("lock")
    unlocked_home.run_sp("unlock")
    assert (
        agent.call_http(upstream.url)["code"]
        == unlocked_home.start_mcp().call_http(upstream.url)["code"]
        == code
    )
    assert unlocked_home.run_json("pending") == [] and upstream.connections == 0


def test_lock_interrupts_call_in_flight(approving_home, upstream):
    release = threading.Event()
    upstream.routes["/"] = lambda h: release.wait()
    agent = approving_home.start_mcp()
    call_id = agent.start_http(upstream.url)
    wait_until(lambda: upstream.requests)
    approving_home.run_sp("lock")
    assert agent.wait_for_result(call_id)["code"] == "interrupted"
    release.set()
    assert [(row["outcome"], row["code"]) for row in approving_home.run_json("activity")] == [
        ("unknown", "interrupted")
    ]


def test_untrusted_or_unreachable_upstream_is_reported(approving_home, upstream, tmp_path):
    agent = approving_home.start_mcp()
    approving_home.run_sp("key", "edit", "api", "--ca", Certificates(tmp_path).ca)
    refusal = agent.call_http(upstream.url)
    assert (
        refusal["code"] == "upstream_failed" and "certificate" in refusal["message"] and not upstream.requests
    )
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        approving_home.run_sp("key", "edit", "api", "--host", address)
        assert "refused" in agent.call_http(f"https://{address}")["message"]
    assert [row["outcome"] for row in approving_home.run_json("activity")] == ["failed", "failed"]


def test_self_signed_certificate_is_accepted_as_ca(approving_home, tmp_path):
    files = Certificates(tmp_path)
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:api.localhost"]
    generate_command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", *names]
    subprocess.run(
        [*generate_command, "-keyout", files.pem, "-out", files.ca], check=True, capture_output=True
    )
    files.pem.write_text(files.pem.read_text() + files.ca.read_text())
    with RecordingServer(files) as server:
        approving_home.add_key("self", server, "--host", f"localhost:{server.server_port}")
        agent = approving_home.start_mcp()
        assert agent.call_http(server.url)["status"] == 200
        assert agent.call_http(f"https://localhost:{server.server_port}")["code"] == "upstream_failed"


def test_malformed_messages_do_not_stop_server(approving_home, upstream):
    agent = approving_home.start_mcp()
    agent.process.stdin.write('not json\n{"jsonrpc":"2.0"}\n' + "[" * 100_000 + "\n")
    assert agent.call_tool("http_request", url=5)["code"] == "bad_request"
    assert agent.call_http("ftp://example.com")["code"] == "bad_request"
    assert agent.call_http(upstream.url, headers={"a": "b\r\nc: d"})["code"] == "bad_request"
    assert agent.call_http(upstream.url, headers={"a": "b" * 100_000})["code"] == "too_large"
    assert agent.call_http(upstream.url, "POST", body="x" * (9 << 20))["code"] == "too_large"
    assert "error" in agent.wait_for_response(agent.start_tool_call("no_such_tool"))
    assert agent.call_http(upstream.url)["status"] == 200 and len(upstream.requests) == 1


def test_mcp_never_starts_the_gateway(home, upstream):
    assert home.start_mcp().call_http(upstream.url)["code"] == "not_running"
    assert home.get_status()["gateway"] == "stopped"
