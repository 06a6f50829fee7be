"""Unmodified clients under `sp run`: the server receives the real key and the client never does."""

import base64
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import KEY, build_marker, wait_until
from servers import create_git_route, describe_target
from websockets.sync.server import serve

BEARER = f"Bearer {KEY}"
REDACTED = "Bearer " + build_marker(KEY)
FETCH = """const headers = {authorization: `Bearer ${process.env.API_KEY}`};
const url = process.argv[1] ?? process.env.SP_URL_API + "/x";
fetch(url, {headers}).then(response => response.text()).then(console.log)"""


def build_python_command(code):
    return [sys.executable, "-c", f"import os, sys\nurl, key = sys.argv[1], os.environ['API_KEY']\n{code}"]


CLIENTS = {
    "curl": ["curl", "-sS"],
    "curl-http1": ["curl", "-sS", "--http1.1"],
    "curl-basic": ["sh", "-c", 'curl -sS -u "me:$API_KEY" "$0"'],
    "requests": build_python_command(
        "import requests; print(requests.get(url, headers={'Authorization': key}).text)"
    ),
    "httpx": build_python_command("import httpx; print(httpx.get(url).text)"),
    "httpx-http2": build_python_command(
        "import httpx; r = httpx.Client(http2=True).get(url)\n"
        "assert r.http_version == 'HTTP/2'; print(r.text)"
    ),
    "python-strict": build_python_command(
        "import ssl, urllib.request as u; c = ssl.create_default_context()\n"
        "c.verify_flags |= ssl.VERIFY_X509_STRICT; print(u.urlopen(url, context=c).read())"
    ),
    "node": ["node", "-e", FETCH],
    "node-by-base-url": ["sh", "-c", 'env -u NODE_USE_ENV_PROXY node -e "$0"', FETCH],
    "gh": ["sh", "-c", 'GH_TOKEN=$API_KEY GH_ENTERPRISE_TOKEN=$API_KEY gh api "$0"'],
}


@pytest.mark.parametrize("client", CLIENTS)
def test_server_receives_key_and_client_receives_redaction(approving_home, upstream, client):
    output = approving_home.run_agent(*CLIENTS[client], upstream.url + "/x").stdout
    assert [(request.path, request.headers.get_all("authorization")) for request in upstream.requests] == [
        ("/x", [BEARER])
    ]
    assert REDACTED in output and KEY not in output


@pytest.fixture
def git_shell(approving_home, upstream, tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", tmp_path / "r.git"], check=True)
    upstream.routes["/r.git"] = create_git_route(tmp_path)
    approving_home.run_sp("key", "edit", "api", "--host", f"{upstream.address}#basic:x-access-token")
    (approving_home.directory / "big").write_bytes(os.urandom(20 << 20))
    shell = approving_home.start_shell()
    identity = "-c user.name=Test -c user.email=test@example.com"
    cloned = shell(f"git clone -q {upstream.url}/r.git && cd r && mv ../big . && git add big; echo $?")
    assert cloned.endswith("0") and shell(f"git {identity} commit -qm big; echo $?") == "0"
    return shell


def test_git_pushes_and_clones_20_mib(git_shell, upstream):
    assert git_shell("git push -q origin HEAD:main; echo $?") == "0"
    assert git_shell(f"git clone -q {upstream.url}/r.git again && cmp big again/big; echo $?") == "0"
    basic_auth = "Basic " + base64.b64encode(f"x-access-token:{KEY}".encode()).decode()
    assert {request.headers["authorization"] for request in upstream.requests} == {basic_auth}


def test_git_fetch_is_read_and_push_is_write(approving_home, git_shell, upstream):
    approving_home.run_sp("key", "edit", "api", "--read-only")
    assert git_shell("git fetch -q; echo $?") == "0"
    assert "403" in git_shell("git push origin HEAD:main")
    assert max(len(request.body) for request in upstream.requests) < 1000

    approving_home.run_sp("key", "edit", "api", "--read-only=false", "--per-call=writes")
    git_shell.start("git push -q origin HEAD:main; echo $?")
    approval_request = approving_home.approve_request("call")
    assert "refs/heads/main" in approval_request["preview"] and approval_request["unshown"] > 0
    assert git_shell.read_output() == "0"


OPENAI = """import openai
client = openai.OpenAI(base_url=url, api_key=key)
for chunk in client.chat.completions.create(model="m", messages=[], stream=True):
    print(chunk.choices[0].delta.content, flush=True)"""
ANTHROPIC = """import anthropic
client = anthropic.Anthropic(base_url=url, api_key=key)
for event in client.messages.create(model="m", max_tokens=1, messages=[], stream=True):
    print(event.delta.text, flush=True)"""


@pytest.mark.parametrize(
    ("program", "auth", "header", "event"),
    [
        (OPENAI, "bearer", "authorization", 'data: {"choices": [{"delta": {"content": "%s"}}]}\n\n'),
        (
            ANTHROPIC,
            "header:x-api-key",
            "x-api-key",
            'event: content_block_delta\ndata: {"type": "content_block_delta", "index": 0, '
            '"delta": {"type": "text_delta", "text": "%s"}}\n\n',
        ),
    ],
    ids=["openai", "anthropic"],
)
def test_model_sdks_stream(approving_home, upstream, program, auth, header, event):
    first_was_read = threading.Event()

    def send_events(handler):
        handler.write_response(None, headers={"Content-Type": "text/event-stream"})
        handler.write_chunk(event % "first")
        first_was_read.wait()
        handler.write_chunk(event % KEY)
        handler.write_chunk("")

    upstream.routes["/"] = send_events
    approving_home.run_sp("key", "edit", "api", "--auth", auth, "--env", "API_KEY", "--env", "MODEL_KEY")
    client = approving_home.spawn(
        "run", "--", *build_python_command(program), upstream.url, authenticate=False
    )
    assert client.stdout.readline() == "first\n"
    first_was_read.set()
    assert client.stdout.read() == build_marker(KEY) + "\n" and upstream.requests[0].headers[header].endswith(
        KEY
    )


WEBSOCKET = """from websockets.sync.client import connect
with connect(url.replace("https", "wss")) as socket:
    for line in sys.stdin:
        socket.send(line.strip())
        print(socket.recv(), flush=True)"""


def test_websocket_is_redacted_and_closed_on_lock(approving_home, certificates):
    received_headers = []

    def echo_messages(socket):
        for message in socket:
            received_headers.append(socket.request.headers["authorization"])
            # Two fragments, the second of which ends in a prefix of the key.
            socket.send([f"{message} {KEY[:9]}", f"{KEY[9:]} {KEY[:3]}"])

    with serve(echo_messages, "127.0.0.1", 0, ssl=certificates.create_context()) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        websocket_target = describe_target(server.socket.getsockname()[1], certificates)
        approving_home.add_key("sockets", websocket_target)
        for termination in "close", "lock":
            client = approving_home.spawn(
                "run", "--", *build_python_command(WEBSOCKET), websocket_target.url, authenticate=False
            )
            print("hello", file=client.stdin, flush=True)
            assert client.stdout.readline() == f"hello {build_marker(KEY)} {KEY[:3]}\n"
            if termination == "lock":
                approving_home.run_sp("lock")
                print("too late", file=client.stdin)
            client.stdin.close()
            assert (client.wait() == 0) == (termination == "close")
    assert received_headers == [BEARER] * 2
    assert approving_home.run_json("activity")[-1]["code"] == "interrupted"


GRPC = """import grpc, queue
requests = queue.Queue()
channel = grpc.secure_channel(url.removeprefix("https://"), grpc.ssl_channel_credentials())
call = channel.stream_stream("/test.Echo/Chat")(iter(requests.get, None))
for message in b"one", b"two":
    requests.put(message)
    print(next(call).decode())
requests.put(None)
try:
    next(call)
except grpc.RpcError as error:
    print(error.code().name, error.details(), dict(error.trailing_metadata())["echo"])"""


def test_grpc_streams_bidirectionally_with_trailers(approving_home, certificates):
    received_headers = []

    def echo_stream(requests, context):
        received_headers.append(dict(context.invocation_metadata())["authorization"])
        for request in requests:
            yield request + f" {KEY} {KEY[:3]}".encode()
        context.set_trailing_metadata([("echo", KEY)])
        context.abort(grpc.StatusCode.NOT_FOUND, KEY)

    methods = {"Chat": grpc.stream_stream_rpc_method_handler(echo_stream)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("test.Echo", methods)])
    pem = certificates.pem.read_bytes()
    service = describe_target(
        server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)])), certificates
    )
    server.start()
    try:
        approving_home.add_key("grpc", service)
        lines = approving_home.run_agent(*build_python_command(GRPC), service.url).stdout.splitlines()
    finally:
        server.stop(None)
    redacted = build_marker(KEY)
    assert lines == [
        f"one {redacted} sk-",
        f"two {redacted} sk-",
        f"NOT_FOUND {redacted} {redacted}",
    ] and received_headers == [BEARER]


def test_nested_mcp_server_joins_session(unlocked_home, upstream):
    unlocked_home.add_key("other", upstream, path="/other", value="other-key-value")
    shell = unlocked_home.start_shell(flags=["--key", "api"])
    shell.start(f"curl -s {upstream.url}/curl")
    unlocked_home.approve_request()
    shell.read_output()
    client = f"{sys.executable} {os.path.dirname(__file__)}/clients/mcp_client.py legacy sp"
    assert json.loads(shell(f"{client} {upstream.url}/other"))["result"]["status"] == 200
    assert upstream.requests[1].headers["authorization"] == BEARER
    assert wait_until(lambda: unlocked_home.run_json("sessions", "--all"))[0]["calls"] == 2
