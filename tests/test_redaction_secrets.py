"""Which values are redacted, in which forms and on which channels, and which similar values are not."""

import base64
import html
import json
import secrets
import subprocess
from urllib.parse import quote

import pytest
from harness import KEY, build_marker, wait_until
from oauth_provider import add_rotating_key
from recording_server import RecordingServer
from sshd import generate_key_file, read_public_key

LONG_KEY = "sk-proj-Qw7Er9Ty2Ui4Op6As8Df1Gh3Jk5Lz0Xc7Vb9Nm2Qa4Ws6Ed8"


def serve_text(upstream, text, path="/text"):
    upstream.routes[path] = lambda handler: handler.write_response(text)
    return upstream.url + path


def fetch_text(home, upstream, text):
    return home.start_mcp().call_http(serve_text(upstream, text), key="api")["body"]


def add_remote_key(home, value):
    home.run_sp("key", "add", "remote", "--host", "unused.test", input=value)


def encode_jwt(claims):
    parts = b'{"alg":"HS256","typ":"JWT"}', json.dumps(claims).encode(), secrets.token_bytes(32)
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def test_key_of_another_host_is_redacted(approving_home, upstream):
    add_remote_key(approving_home, LONG_KEY)
    assert fetch_text(approving_home, upstream, LONG_KEY) == build_marker(LONG_KEY)


def test_proxy_password_is_redacted(approving_home, upstream):
    password = "Zq8!vTr2-proxy-Lm4x"
    approving_home.run_sp("config", "set", "no-proxy", "*")
    proxy_url = f"http://me:{quote(password)}@{upstream.address}"
    approving_home.run_sp("config", "set", "upstream-proxy", "-", input=proxy_url)
    assert fetch_text(approving_home, upstream, password) == build_marker(password)


@pytest.mark.parametrize(
    "options", ["-t ed25519", "-t rsa -b 2048", "-t ecdsa -m PEM", "-t rsa -b 2048 -m PKCS8"]
)
def test_ssh_private_key_is_redacted_and_public_key_is_intact(approving_home, upstream, options):
    path = generate_key_file(approving_home.directory / "id", *options.split())
    private_key, public_key = path.read_text(), read_public_key(path)
    approving_home.run_sp("key", "add", "deploy", "--auth", "ssh", input=private_key)
    assert fetch_text(approving_home, upstream, public_key) == public_key
    path.write_text(fetch_text(approving_home, upstream, private_key))
    assert "SP_REDACTED" in path.read_text().replace("\n", "")
    assert subprocess.run(["ssh-keygen", "-y", "-P", "", "-f", path], capture_output=True).returncode != 0


def test_response_to_own_credential_is_redacted(approving_home, upstream):
    command = "curl", "-si", "-H", "Authorization: Bearer my-own-token", serve_text(upstream, KEY)
    output = approving_home.run_agent(*command).stdout
    assert upstream.requests[0].headers["authorization"] == "Bearer my-own-token"
    assert output.endswith(build_marker(KEY)) and "sealpoint-redacted: 1" in output


def test_anonymous_response_is_redacted(approving_home, certificates):
    with RecordingServer(certificates) as public:
        approving_home.add_key("public", public, "--public", "--read-only", value=LONG_KEY)
        output = approving_home.run_agent("curl", "-s", "-d", "x", serve_text(public, KEY)).stdout
        assert "authorization" not in public.requests[0].headers and output == build_marker(KEY)
        assert approving_home.run_json("activity")[0]["redacted"] == 1


@pytest.mark.parametrize("part", [slice(53), slice(3, None), slice(20, 36)])
def test_long_part_of_key_is_redacted(approving_home, upstream, part):
    approving_home.run_sp("key", "rotate", "api", input=LONG_KEY)
    redacted = fetch_text(approving_home, upstream, f"invalid key '{LONG_KEY[part]}...'")
    assert redacted == f"invalid key '{build_marker(LONG_KEY)[part]}...'"


def test_key_in_wrapped_base64_is_redacted(approving_home, upstream):
    agent = approving_home.start_mcp()
    for offset in range(10, 55, 4):
        encoded = base64.b64encode(f"{'#' * offset}\nKEY={KEY}\nPORT=80\n".encode()).decode()
        content = "\n".join(encoded[start : start + 60] for start in range(0, len(encoded), 60))
        response = agent.call_http(serve_text(upstream, json.dumps({"content": content})))
        decoded = base64.b64decode(json.loads(response["body"])["content"]).decode()
        assert build_marker(KEY)[1:-1] in decoded and decoded.endswith("\nPORT=80\n")


def test_key_is_redacted_under_common_escapings(approving_home, upstream):
    secret = "p@ss/w+rd\"<9f8e&7d6c>'Qx"
    approving_home.run_sp("key", "rotate", "api", input=secret)
    forms = [
        html.escape(secret),
        json.dumps(json.dumps(secret)[1:-1])[1:-1],
        quote(quote(secret, safe="")),
        quote(json.dumps(secret)[1:-1]),
    ]
    for redacted in fetch_text(approving_home, upstream, " ".join(forms)).split(" "):
        assert set(redacted) == set(build_marker(secret))
    hexadecimal = fetch_text(approving_home, upstream, secret.encode().hex().upper())
    assert bytes.fromhex(hexadecimal).decode() == build_marker(secret)


def test_jwt_with_same_header_is_intact(approving_home, upstream):
    claims = {"iss": "https://issuer.example.com/projects/abcdefghijklmnopqrst"}
    key, other = encode_jwt({**claims, "role": "service"}), encode_jwt({**claims, "role": "anon"})
    approving_home.run_sp("key", "rotate", "api", input=key)
    assert fetch_text(approving_home, upstream, other) == other
    assert set(fetch_text(approving_home, upstream, key)) == set(build_marker(key))


@pytest.mark.parametrize(
    ("value", "auth", "sent_form"),
    [
        ("elastic", "basic:elastic", base64.b64encode(b"elastic:elastic").decode()),
        ("1234", "bearer", "Bearer 1234"),
        ("1234", "header:X-Api-Key", '"x-api-key": "1234'),
        ("1234", "query:token", "token=1234"),
    ],
)
def test_guessable_value_is_redacted_only_as_sent(home, upstream, value, auth, sent_form):
    flags = "--host", upstream.address, "--ca", upstream.ca, "--auth", auth
    added = home.run_sp("key", "add", "api", *flags, input=value)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    text, agent = "elasticsearch,1234,51234\n", home.start_mcp()
    upstream.routes["/text"] = lambda handler: handler.write_response(
        text, headers={"X-Elastic-Product": "1234"}
    )
    response = agent.call_http(upstream.url + "/text")
    assert (response["body"], response["headers"]["x-elastic-product"]) == (text, "1234")
    echo = agent.call_http(upstream.url + "/echo")
    assert sent_form not in echo["body"] and echo["redacted"] == 1
    assert "guessable" in added.stdout + added.stderr


def list_access_tokens(upstream):
    return [request.headers["authorization"] for request in upstream.requests if request.path == "/use"]


@pytest.mark.parametrize("command", ["lock", "stop"])
def test_access_token_is_redacted_after_relocking(home, upstream, command):
    add_rotating_key(home, upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    home.start_mcp().call_http(upstream.url + "/use")
    (token,) = (header.removeprefix("Bearer ") for header in list_access_tokens(upstream))
    home.run_sp(command)
    files = [path for path in home.state_directory.rglob("*") if path.is_file()]
    assert not any(token.encode() in path.read_bytes() for path in files)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    assert fetch_text(home, upstream, token) == build_marker(token)


def test_every_unexpired_access_token_is_redacted(home, upstream):
    add_rotating_key(home, upstream)
    tokens = []

    def grant_token(handler):
        tokens.append(secrets.token_hex(16))
        # The gateway soon replaces such a token, while a target may allow for clock skew.
        handler.write_response(json.dumps({"access_token": tokens[-1], "expires_in": 1}))

    upstream.routes["/token"] = grant_token
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()
    wait_until(lambda: agent.call_http(upstream.url + "/use") and len(tokens) >= 20, timeout=90, interval=0.2)
    assert fetch_text(home, upstream, " ".join(tokens[:20])) == " ".join([build_marker(tokens[0])] * 20)
