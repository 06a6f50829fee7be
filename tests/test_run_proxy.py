"""The `sp run` proxy: which requests it forwards, with which credential, and malformed traffic."""

import gzip
import json
import os
import select
import signal
import socket
import subprocess
import threading
import zlib

import brotli
import pytest
import zstandard
from harness import KEY, build_marker, wait_until
from recording_server import RecordingServer

BEARER = f"Bearer {KEY}"
CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}


def get_refusal_code(shell, arguments):
    """Runs curl with `arguments`, validates the refusal's format, and returns its code."""
    output = shell(f"curl -s -w ' %{{http_code}} %header{{sealpoint-refusal}}' {arguments}")
    body, status, code = output.rsplit(" ", 2)
    assert json.loads(body)["code"] == code
    assert status == ("502" if code in ("upstream_failed", "interrupted") else "403")
    return code


def get_auth_headers(upstream):
    return [request.headers["authorization"] for request in upstream.requests]


@pytest.fixture
def shell(approving_home, certificates):
    return approving_home.start_shell(env={"SSL_CERT_FILE": str(certificates.ca)})


@pytest.fixture
def proxied_shell(approving_home, certificates):
    """A shell that reaches the gateway through proxy variables."""
    return approving_home.start_shell(["--no-sandbox"], env={"SSL_CERT_FILE": str(certificates.ca)})


def test_unbound_hosts_pass_through_during_lock_and_restart(approving_home, shell, upstream, certificates):
    with RecordingServer(certificates) as other, RecordingServer() as http_server:
        for command, code in [("lock", "locked"), ("stop", "not_running")]:
            approving_home.run_sp(command)
            assert get_refusal_code(shell, upstream.url) == code
            # With only the server's own CA, this works only if nothing intercepts it.
            assert "headers" in shell(f"curl -sS --cacert {certificates.ca} {other.url}")
            assert "headers" in shell(f"curl -sS {other.url}") and "headers" in shell(
                f"curl -sS {http_server.url}"
            )
        assert get_auth_headers(other) == [None] * 4 and upstream.connections == 0
    approving_home.run_sp("unlock")
    shell.start(f"curl -s {upstream.url}")
    approving_home.approve_request()
    assert "****" in shell.read_output()


def test_agent_credential_is_forwarded_unchanged(approving_home, shell, upstream):
    for command in "status", "lock", "stop":
        approving_home.run_sp(command)
        assert "Bearer my-own" in shell(f"curl -sS -H 'Authorization: Bearer my-own' {upstream.url}")
    assert get_auth_headers(upstream) == ["Bearer my-own"] * 3 and approving_home.run_json("activity") == []


def test_public_binding_forwards_without_key(approving_home, shell, upstream):
    approving_home.run_sp("key", "edit", "api", "--public")
    for command in "status", "lock", "stop":
        shell(f"curl -s {upstream.url}/warm") if command == "status" else approving_home.run_sp(command)
        assert "headers" in shell(f"curl -sS -d body {upstream.url}")
    assert get_refusal_code(shell, f'-H "Authorization: Bearer $API_KEY" {upstream.url}') == "not_running"
    assert (
        get_auth_headers(upstream) == [BEARER, BEARER, None, None] and upstream.requests[-1].body == b"body"
    )


def test_placeholder_selects_key_and_only_auth_field_is_replaced(approving_home, upstream):
    approving_home.add_key("second", upstream, "--env", "SECOND", value="ghp_" + "s" * 36)
    shell = approving_home.start_shell(env={"SECOND": "the inherited real value"})
    placeholder = shell("echo $SECOND")
    assert placeholder.startswith("ghp_") and len(placeholder) == 40 and "s" * 8 not in placeholder
    assert get_refusal_code(shell, upstream.url) == "bad_request"
    shell(f'curl -s -H "Authorization: token $SECOND" -H "X-Note: $SECOND" -d $SECOND {upstream.url}/$SECOND')
    [request] = upstream.requests
    assert request.headers["authorization"] == "Bearer ghp_" + "s" * 36
    assert request.headers["x-note"] == request.body.decode() == request.path[1:] == placeholder

    scoped_shell = approving_home.start_shell(flags=["--key", "api"])
    assert (
        get_refusal_code(scoped_shell, f'-H "Authorization: Bearer $SECOND" {upstream.url}') == "out_of_scope"
    )
    approving_home.run_sp("key", "rotate", "second", input="a-new-value")
    assert approving_home.start_shell()("echo $SECOND") == placeholder


def test_process_outside_session_is_refused(unlocked_home, upstream):
    env = json.loads(
        unlocked_home.start_shell(["--no-sandbox"])(
            "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'"
        )
    )
    for url in upstream.url, env["SP_URL_API"]:
        output = subprocess.check_output(["curl", "-s", url], env=env)
        assert json.loads(output)["code"] == "out_of_scope"
    assert unlocked_home.run_json("pending") == [] and upstream.connections == 0


def test_connect_target_sni_and_host_header_must_match(proxied_shell, upstream):
    port = upstream.server_port
    for arguments in [
        f"-H 'Host: other.localhost:{port}' {upstream.url}",
        f"--http1.1 -H 'Host: api.localhost:1' {upstream.url}",
        f"-k --connect-to ::{upstream.address} -H 'Host: {upstream.address}' https://other.localhost:{port}",
    ]:
        assert get_refusal_code(proxied_shell, arguments) == "bad_request"
    assert get_refusal_code(proxied_shell, f"-p http://{upstream.address}") == "no_key"
    assert upstream.connections == 0


def test_redirect_to_another_host_carries_no_key(shell, upstream, certificates):
    with RecordingServer(certificates) as other:
        upstream.routes["/"] = lambda handler: handler.write_response(
            status=307, headers={"Location": other.url}
        )
        shell(f"curl -sL --location-trusted {upstream.url}")
        assert (get_auth_headers(upstream), get_auth_headers(other)) == ([BEARER], [None])


def test_paths_are_forwarded_verbatim_unless_they_escape_scope(approving_home, shell, upstream):
    approving_home.run_sp("key", "edit", "api", "--host", upstream.address + "/scope")
    shell(f"curl -s '{upstream.url}/scope/@a%2fb?x=%zz'")
    for path in "/scope/../x", "/scope/%2E%2e/x", "/scope%2fx":
        assert get_refusal_code(shell, f"--path-as-is {upstream.url}{path}") == "out_of_scope"
    assert upstream.get_paths() == ["/scope/@a%2fb?x=%zz"]


def test_plain_http_keys_work_by_proxy_tunnel_and_base_url(approving_home):
    with RecordingServer() as http_server:
        approving_home.run_sp("key", "add", "plain", "--host", http_server.address, "--plain-http", input=KEY)
        url = http_server.url
        approving_home.start_shell()(f"curl -s {url} {url}; curl -sp {url}; curl -s $SP_URL_PLAIN/base")
        assert get_auth_headers(http_server) == [BEARER] * 4 and http_server.get_paths()[-1] == "/base"


@pytest.mark.parametrize("flags", ["--http1.1 -H 'Expect: 100-continue'", "--http2"])
def test_large_upload_of_unknown_length_is_complete(approving_home, shell, upstream, flags):
    (approving_home.directory / "data").write_bytes(data := os.urandom(8 << 20))
    assert "****" in shell(f"curl -sS --expect100-timeout 100 {flags} -T - {upstream.url} <data")
    assert upstream.requests[0].body == data and approving_home.run_json("activity")[0]["sent"] == len(data)
    approving_home.run_sp("lock")
    assert get_refusal_code(shell, f"{flags} -T data {upstream.url}/x") == "locked"


@pytest.mark.parametrize("coding", CODINGS)
def test_compressed_responses_are_redacted(shell, upstream, coding):
    body = CODINGS[coding](f"a {KEY} b".encode())
    upstream.routes["/"] = lambda handler: handler.write_response(body, headers={"Content-Encoding": coding})
    redacted = f"a {build_marker(KEY)} b"
    assert shell(f"curl -sS --compressed {upstream.url}") == redacted
    # A client that did not ask for the coding still gets it, as it would directly.
    assert shell(f"curl -sS --compressed -H 'Accept-Encoding: identity' -D head {upstream.url}") == redacted
    assert coding in shell("cat head")


def create_aborting_route(headers, data):
    def send_partial_response(handler):
        handler.write_response(None, headers=headers)
        handler.write_chunk(data)
        handler.close_connection = True

    return send_partial_response


BROKEN_ROUTES = {
    "connection closed": create_aborting_route({}, "start " + KEY[:20]),
    "truncated zstd": lambda handler: handler.write_response(
        zstandard.compress(os.urandom(999).hex().encode())[:500], headers={"Content-Encoding": "zstd"}
    ),
    "bomb": lambda handler: handler.write_response(
        zstandard.compress(bytes(80 << 20)) * 100, headers={"Content-Encoding": "zstd"}
    ),
}


@pytest.mark.parametrize("protocol", ["--http1.1", "--http2"])
@pytest.mark.parametrize("fault", BROKEN_ROUTES)
def test_truncated_response_fails_at_client(shell, upstream, fault, protocol):
    upstream.routes["/broken"] = BROKEN_ROUTES[fault]
    assert shell(f"curl -sf --compressed {protocol} -o out {upstream.url}/broken; echo $?") != "0"
    assert KEY[:20] not in shell("head -c 100 out")
    assert "****" in shell(f"curl -s {upstream.url}")


def test_malformed_requests_are_isolated_and_not_forwarded(proxied_shell, upstream):
    assert (
        get_refusal_code(
            proxied_shell, f"--http1.1 -H \"X-Big: $(printf %70000s x | tr ' ' x)\" {upstream.url}"
        )
        == "too_large"
    )
    port = int(proxied_shell("echo $HTTPS_PROXY").rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"CONNECT api.loc")
        for lengths in (
            "Content-Length: 1\\r\\nContent-Length: 2",
            "Content-Length: 1\\r\\nTransfer-Encoding: chunked",
        ):
            request = f"POST /api/x HTTP/1.1\\r\\nHost: x\\r\\n{lengths}\\r\\n\\r\\n0\\r\\n\\r\\n"
            script = f'exec 3<>/dev/tcp/127.0.0.1/{port}; printf "{request}" >&3; head -1 <&3'
            assert proxied_shell(f"bash -c '{script}'").split()[1] == "403"
        assert upstream.connections == 0
        assert "****" in proxied_shell(f"curl -s {upstream.url}")


def test_slow_reader_receives_full_response_after_close(shell, upstream):
    upstream.routes["/"] = lambda handler: handler.write_response(bytes(8 << 20))
    assert shell("curl -s --http1.0 --limit-rate 20M $SP_URL_API/ | wc -c") == str(8 << 20)


@pytest.mark.parametrize("ending", ["lock", "revoke", "exit", "stop"])
@pytest.mark.parametrize("curl_arguments", ["--http2 {}", "--http1.0 $SP_URL_API/"])
def test_open_streams_close_on_revocation(approving_home, request, upstream, ending, curl_arguments):
    # The sandbox would kill curl when its session exits.
    shell = request.getfixturevalue("proxied_shell" if ending == "exit" else "shell")
    closed = threading.Event()

    def stream_forever(handler):
        handler.write_response(None)
        handler.write_chunk("first\n")
        select.select([handler.connection], [], [])
        closed.set()

    upstream.routes["/"] = stream_forever
    shell(f"(curl -sN {curl_arguments.format(upstream.url)} & echo $! >pid; wait $!; echo status $?) >out &")
    wait_until(lambda: "first" in shell("cat out"))
    # SIGSTOP makes curl read the end of the stream and the connection reset together.
    os.kill(curl_pid := int(wait_until(lambda: shell("cat pid 2>/dev/null"))), signal.SIGSTOP)
    if ending == "exit":
        shell.process.stdin.close()
    else:
        approving_home.run_sp(
            *(["revoke", approving_home.run_json("sessions")[0]["id"]] if ending == "revoke" else [ending])
        )
    assert closed.wait(30)
    os.kill(curl_pid, signal.SIGCONT)
    assert "status 0" not in wait_until(
        lambda: "status" in (out := (approving_home.directory / "out").read_text()) and out
    )


def test_upstream_proxy_and_no_proxy_are_honoured(approving_home, upstream, certificates):
    def serve_tunnel(handler):
        with socket.create_connection(("127.0.0.1", int(handler.path.rpartition(":")[2]))) as target_socket:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            peers = {target_socket: handler.connection, handler.connection: target_socket}
            while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)

    with RecordingServer() as corporate_proxy, RecordingServer(certificates) as other:
        corporate_proxy.routes["localhost"] = corporate_proxy.routes["api."] = serve_tunnel
        address = f"http://me:pw@127.0.0.1:{corporate_proxy.server_port}"
        approving_home.run_sp("config", "set", "upstream-proxy", "-", input=address)
        env = {"HTTPS_PROXY": address, "NO_PROXY": "api.localhost", "SSL_CERT_FILE": str(certificates.ca)}
        direct, proxied = other.address, f"localhost:{other.server_port}"
        approving_home.start_shell(env=env)(f"curl -s {upstream.url} https://{direct} https://{proxied}")
        assert get_auth_headers(upstream) == [BEARER] and len(other.requests) == 2
        assert corporate_proxy.get_paths() == [upstream.address, proxied]
        assert {request.headers["proxy-authorization"] for request in corporate_proxy.requests} == {
            "Basic bWU6cHc="
        }


@pytest.mark.parametrize("size", [10, 5000, 50_000, 3 << 20, 20 << 20])
def test_request_is_not_sent_if_client_disconnects_before_approval(unlocked_home, upstream, size):
    (unlocked_home.directory / "body").write_bytes(b"x" * size)
    shell, post = (
        unlocked_home.start_shell(),
        f"curl -s --http1.1 -H Expect: --data-binary @body {upstream.url}",
    )
    shell(f"{post}/gone & gone=$!")
    approval_request = unlocked_home.wait_for_approval_request()
    shell("kill $gone; wait $gone")
    shell.start(f"{post}/staying")
    unlocked_home.run_sp("approve", approval_request["id"])
    shell.read_output()
    wait_until(lambda: sum(row["outcome"] != "unknown" for row in unlocked_home.run_json("activity")) == 2)
    assert [(request.path, len(request.body)) for request in upstream.requests] == [("/staying", size)]
    assert upstream.connections == 1


def test_continuous_upload_starts_after_approval(unlocked_home, upstream):
    shell = unlocked_home.start_shell()
    shell.start(f"until [ -e stop ]; do echo line; sleep 0.05; done | curl -s --http1.1 -T - {upstream.url}/")
    unlocked_home.approve_request()
    wait_until(lambda: upstream.connections)
    (unlocked_home.directory / "stop").touch()
    shell.read_output()
    assert set(upstream.requests[0].body.splitlines()) == {b"line"}


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_get_keeps_body_of_unknown_length(approving_home, upstream, version):
    approving_home.run_agent("curl", "-s", version, "-X", "GET", "-T", "-", upstream.url, input="a search")
    with RecordingServer() as unbound:
        approving_home.run_agent("curl", "-s", "-X", "GET", "-T", "-", unbound.url, input="a search")
    assert [request.body for request in upstream.requests + unbound.requests] == [b"a search"] * 2
