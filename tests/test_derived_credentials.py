"""Tokens and session cookies that a target issues stay in the gateway, and end with the lock."""

import base64
import gzip
import itertools
import json
import threading
from urllib.parse import parse_qs, urlencode

import pytest
from harness import KEY
from recording_server import RecordingServer

ACCESS_TOKEN = "at-9fK2mQ7xZ4bN8cV1rT6yW3pD5hJ0sL"
REFRESH_TOKEN = "rt-4Gd8Hs2Lq6Xv0Bn5Mz9Kc3Tw7Yp1Ru"
SESSION_ID = "s%3AJq7Vn2Xb9Lm4Kc8Rt1Wz6Yd3.Hf5Gp0"
GRANT = {
    "access_token": ACCESS_TOKEN,
    "refresh_token": REFRESH_TOKEN,
    "token_type": "Bearer",
    "expires_in": 600,
}
JSON_TYPE = {"Content-Type": "application/json"}


def respond_with_chunks(handler):
    handler.write_response(None, headers=JSON_TYPE)
    for chunk in (json.dumps(GRANT)[:30], json.dumps(GRANT)[30:], ""):
        handler.write_chunk(chunk)


GRANT_ROUTES = {
    "/oauth/token": lambda handler: handler.write_response(json.dumps(GRANT), headers=JSON_TYPE),
    "/compressed": lambda handler: handler.write_response(
        gzip.compress(json.dumps(GRANT).encode()), headers={**JSON_TYPE, "Content-Encoding": "gzip"}
    ),
    "/newline/access_token": lambda handler: handler.write_response(urlencode(GRANT) + "\n"),
    "/chunked": respond_with_chunks,
    "/form/access_token": lambda handler: handler.write_response(urlencode(GRANT)),
}


@pytest.fixture
def shell(approving_home, upstream):
    upstream.routes |= GRANT_ROUTES
    return approving_home.start_shell()


def request_grant(shell, url, form="grant_type=client_credentials"):
    body = shell(f"curl -s --compressed -D headers -d '{form}' {url}")
    assert "sealpoint-issued: token" in shell("cat headers")
    assert ACCESS_TOKEN not in body and REFRESH_TOKEN not in body
    return json.loads(body) if body[0] == "{" else {name: value for name, (value,) in parse_qs(body).items()}


@pytest.mark.parametrize("path", GRANT_ROUTES)
def test_access_token_works_only_until_the_lock(approving_home, upstream, shell, path):
    grant = request_grant(shell, upstream.url + path)
    assert int(grant["expires_in"]) == 600
    command = f"curl -s -H 'Authorization: Bearer {grant['access_token']}' {upstream.url}/echo"
    assert ACCESS_TOKEN not in shell(command)
    assert upstream.requests[1].headers["authorization"] == f"Bearer {ACCESS_TOKEN}"
    assert [row["key"] for row in approving_home.run_json("activity")] == ["api", "api"]

    approving_home.run_sp("lock")
    assert json.loads(shell(command))["code"] == "locked"
    approving_home.run_sp("unlock")
    assert json.loads(shell(command))["code"] == "revoked"
    assert len(upstream.requests) == 2


def test_access_token_has_the_rules_and_hosts_of_its_key(approving_home, upstream, certificates):
    upstream.routes |= GRANT_ROUTES
    approving_home.run_sp("key", "edit", "api", "--per-call=writes")
    with RecordingServer(certificates) as other:
        approving_home.add_key("other", other, value="another-key-5Tg8Yh2Uj6Ik")
        agent = approving_home.start_mcp()
        token = json.loads(agent.call_http(upstream.url + "/oauth/token")["body"])["access_token"]
        headers = {"Authorization": f"Bearer {token}"}
        assert agent.call_http(other.url, headers=headers)["code"] == "out_of_scope" and not other.requests
    call = agent.start_http(upstream.url + "/write", "DELETE", headers=headers)
    assert approving_home.approve_request("call")["key"] == "api"
    agent.wait_for_result(call)
    assert upstream.requests[1].headers["authorization"] == f"Bearer {ACCESS_TOKEN}"


def test_placeholder_is_replaced_only_at_its_position(upstream, shell):
    grant = request_grant(shell, upstream.url + "/oauth/token")
    access, refresh = grant["access_token"], grant["refresh_token"]
    form = f"refresh_token={refresh}&text={access}"
    shell(
        f"curl -s -H 'X-Note: {access}' -b 'session={access}' -d '{form}' '{upstream.url}/post?note={access}'"
    )
    request = upstream.requests[1]
    assert request.body.decode() == form and request.headers["authorization"] == f"Bearer {KEY}"
    assert ACCESS_TOKEN not in request.path + str(request.headers)
    assert "out_of_scope" in shell(f"curl -s -H 'Authorization: Bearer {refresh}' {upstream.url}")

    shell(f"curl -s -u x-access-token:{access} {upstream.url}/git")
    assert upstream.requests[2].headers["authorization"] == encode_basic(f"x-access-token:{ACCESS_TOKEN}")
    request_grant(shell, upstream.url + "/oauth/token", f"grant_type=refresh_token&refresh_token={refresh}")
    assert parse_qs(upstream.requests[3].body.decode())["refresh_token"] == [REFRESH_TOKEN]


def encode_basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def test_access_token_takes_the_position_of_a_header_key(approving_home, upstream):
    upstream.routes |= GRANT_ROUTES
    approving_home.run_sp("key", "remove", "api", "--yes")
    approving_home.add_key("api", upstream, "--auth", "header:X-Token", "--env", "API_KEY")
    shell = approving_home.start_shell()
    token = request_grant(shell, upstream.url + "/oauth/token")["access_token"]
    bearer = f"-H 'Authorization: Bearer {token}'"
    for options in (f"-H 'X-Token: {token}'", bearer, f'{bearer} -H "X-Token: $API_KEY"'):
        shell(f"curl -s {options} {upstream.url}")
    assert [
        (request.headers["x-token"], request.headers["authorization"]) for request in upstream.requests[1:]
    ] == [
        (ACCESS_TOKEN, None),
        (None, f"Bearer {ACCESS_TOKEN}"),
        (KEY, f"Bearer {ACCESS_TOKEN}"),
    ]


def test_session_cookie_works_only_until_the_lock(approving_home, upstream, shell):
    ordinary = ["lang=en", "csrftoken=Zx8Cv3Bn6Mq1Wr4Ty7Ui"]

    def set_cookies(handler):
        handler.send_response(204)
        for cookie in [f"connect.sid={SESSION_ID}; Path=/; HttpOnly", *ordinary]:
            handler.send_header("Set-Cookie", cookie)
        handler.end_headers()

    upstream.routes["/start"] = set_cookies
    headers = shell(f"curl -si -c jar {upstream.url}/start")
    assert SESSION_ID not in headers and "sealpoint-issued: cookie" in headers
    assert "; Path=/; HttpOnly" in headers and all(f"set-cookie: {cookie}" in headers for cookie in ordinary)
    command = f"curl -s -b jar {upstream.url}/echo"
    assert SESSION_ID not in shell(command)
    assert set(upstream.requests[1].headers["cookie"].split("; ")) == {f"connect.sid={SESSION_ID}", *ordinary}

    approving_home.run_sp("lock")
    assert json.loads(shell(command))["code"] == "locked" and len(upstream.requests) == 2
    approving_home.run_sp("unlock")
    shell(command)
    assert set(upstream.requests[2].headers["cookie"].split("; ")) == set(ordinary)


@pytest.mark.parametrize(
    ("options", "path", "body"),
    [
        ("", "/files/grant.json", json.dumps(GRANT, indent=3)),
        ("-d x", "/items", '{ "token": "page-2",  "access_token": "for-another-service", "n": 1.50 }'),
        ("-d x", "/login", '{"tokens_used":  1e3}'),
        ("", "/big/token", "token " * 50_000),
        ("", "/access_tokens", json.dumps({"items": ["name"] * 50_000})),
    ],
    ids=["download", "other fields", "no token", "large", "large listing"],
)
def test_response_that_issues_nothing_is_unchanged(approving_home, upstream, shell, options, path, body):
    headers = {**JSON_TYPE, "ETag": '"1"', "Sealpoint-Issued": "forged"}
    upstream.routes[path] = lambda handler: handler.write_response(body, headers=headers)
    head = shell(f"curl -s -D - -o body {options} {upstream.url}{path}")
    assert (approving_home.directory / "body").read_text() == body
    assert 'etag: "1"' in head and f"content-length: {len(body)}" in head and "sealpoint-issued" not in head


def test_json_stream_is_not_buffered(upstream, shell):
    is_received = threading.Event()

    def stream_json(handler):
        handler.write_response(None, headers=JSON_TYPE)
        handler.write_chunk("[1,\n")
        handler.write_chunk("2]" if is_received.wait(30) else "timeout]")
        handler.write_chunk("")

    upstream.routes["/stream"], upstream.routes["/seen"] = stream_json, lambda handler: is_received.set()
    reader = f"read -r line; curl -s -o /dev/null -m 1 {upstream.url}/seen; cat"
    assert shell(f"curl -sN -d x {upstream.url}/stream | {{ {reader}; }}") == "2]"


def test_oversized_token_is_withheld(upstream, shell):
    grant = json.dumps({"access_token": "Q7" * 10_000})
    upstream.routes["/big/token"] = lambda handler: handler.write_response(grant)
    refusal = json.loads(shell(f"curl -s {upstream.url}/big/token"))
    assert refusal["code"] == "interrupted" and "limit is 16 KiB" in refusal["message"]


@pytest.mark.parametrize(
    ("path", "request_body"),
    [("/oauth/token.json", "{}"), ("/exchange", '{"grant_type": "client_credentials"}')],
)
def test_chunked_response_to_a_json_request_is_inspected(upstream, shell, path, request_body):
    upstream.routes[path] = respond_with_chunks
    request_grant(shell, f"-H 'Content-Type: application/json' {upstream.url}{path}", request_body)


@pytest.mark.parametrize("encoding", ["identity", "chunked", "gzip"])
def test_oversized_token_response_is_withheld(upstream, shell, encoding):
    body = json.dumps({"padding": "x" * 140_000, **GRANT}).encode()

    def respond(handler):
        if encoding == "chunked":
            handler.write_response(None, headers=JSON_TYPE)
            handler.write_chunk(body)
            handler.write_chunk("")
        elif encoding == "gzip":
            handler.write_response(gzip.compress(body), headers={**JSON_TYPE, "Content-Encoding": "gzip"})
        else:
            handler.write_response(body, headers=JSON_TYPE)

    upstream.routes["/oauth/token"] = respond
    refusal = json.loads(shell(f"curl -s --compressed -d x {upstream.url}/oauth/token"))
    assert refusal["code"] == "interrupted" and "over 128 KiB" in refusal["message"]


def test_nested_access_token_is_replaced(upstream, shell):
    body = json.dumps({"ok": True, "authed_user": {"access_token": ACCESS_TOKEN, "token_type": "user"}})
    upstream.routes["/exchange"] = lambda handler: handler.write_response(body, headers=JSON_TYPE)
    token = request_grant(shell, upstream.url + "/exchange", "code=1")["authed_user"]["access_token"]
    shell(f"curl -s -H 'Authorization: Bearer {token}' {upstream.url}/echo")
    assert upstream.requests[1].headers["authorization"] == f"Bearer {ACCESS_TOKEN}"


def send_cookies(handler, cookies):
    handler.send_response(204)
    for cookie in cookies:
        handler.send_header("Set-Cookie", cookie)
    handler.end_headers()


def test_ordinary_cookie_values_are_not_redacted(upstream, shell):
    ordinary = ["last_author=alice@example.com", "sidebar_state=collapsed"]
    session_names = ["JSESSIONID", "PHPSESSID", "sessionid", "connect.sid", "authToken", "_app_session"]
    cookies = [*ordinary, "login=robert@example.com", *(f"{name}={SESSION_ID}" for name in session_names)]
    text = "alice@example.com collapsed robert@example.com"
    upstream.routes["/start"] = lambda handler: send_cookies(handler, cookies)
    upstream.routes["/text"] = lambda handler: handler.write_response(text)
    headers = shell(f"curl -si {upstream.url}/start")
    assert all(f"set-cookie: {cookie}" in headers for cookie in ordinary)
    assert headers.count("ISSUED") == len(session_names) + 1
    assert shell(f"curl -s {upstream.url}/text") == text


def test_rolling_session_cookie_works_past_the_limit(upstream, shell):
    # 540 values of 16,000 bytes exceed the limit of 8 MiB.
    indexes, padding = itertools.count(1), "-" * 16_000

    def rotate_cookie(handler):
        send_cookies(handler, [f"session={padding}{next(indexes)}" for _ in range(3)])

    upstream.routes["/start"] = lambda handler: send_cookies(handler, [f"sid={SESSION_ID}"])
    upstream.routes["/rotate"] = rotate_cookie
    shell(f"curl -s -c jar {upstream.url}/start")
    shell(f"curl -s -b jar -c jar $(yes {upstream.url}/rotate | head -180)")
    shell(f"curl -s -b jar -o /dev/null {upstream.url}/start")
    expected = {f"sid={SESSION_ID}", f"session={padding}540"}
    assert set(upstream.requests[-1].headers["cookie"].split("; ")) == expected
