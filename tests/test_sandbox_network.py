"""The sandbox's network: capture, DNS, unbound hosts, loopback in both directions and the allowlist."""

import contextlib
import hashlib
import json
import random
import socket
import struct
import subprocess
import threading
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import KEY, Shell, find_free_port, wait_until
from network_fixtures import SERVER_ADDRESS, get_egress_denials, serve_tunnel, wait_for_egress_denials
from real_agents import run_offline
from recording_server import RecordingServer

pytest_plugins = ["network_fixtures", "sandbox_fixtures"]

PROBE_PORT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], sys.argv[2])).close()
    print("connected")
except OSError as error:
    print(type(error).__name__)
"""
REFUSED = "ConnectionRefusedError"


def probe_port(home, host, port, flags=()):
    return home.run_agent("python3", "-c", PROBE_PORT, host, port, flags=flags)


def allow_hosts(*hosts):
    return [f"--allow-host={host}" for host in hosts]


def get_authorizations(server):
    return {request.path: request.headers["Authorization"] for request in server.requests}


def read_url(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.read()
    except OSError:
        return None


def test_bound_host_is_captured_without_proxy_variables(approving_home, upstream):
    shell = approving_home.start_shell(env={"ALL_PROXY": "socks5://127.0.0.1:9", "NO_PROXY": "*"})
    assert shell("env | grep -i _proxy") == ""
    output = shell(f'curl -sS {upstream.url}/direct; curl -sS "$SP_URL_API/base"')
    assert get_authorizations(upstream) == {"/direct": f"Bearer {KEY}", "/base": f"Bearer {KEY}"}
    assert KEY not in output and upstream.connections == 1


def test_bound_host_gets_no_connection_before_approval_or_while_locked(unlocked_home, upstream):
    shell = unlocked_home.start_shell()
    shell.start(f"curl -sS {upstream.url}/pending")
    unlocked_home.wait_for_approval_request()
    unlocked_home.run_sp("lock")
    assert "locked" in shell.read_output()
    unlocked_home.run_sp("stop")
    assert "not_running" in shell(f"curl -sS {upstream.url}/stopped") and upstream.connections == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_closed_port_refuses_connection(unlocked_home, host):
    assert probe_port(unlocked_home, host, find_free_port()).stdout.strip() == REFUSED


def test_unbound_connection_keeps_bytes_half_close_and_reset(unlocked_home):
    client = """
import random, socket, sys
connection = socket.create_connection(("127.0.0.1", sys.argv[1]))
print(connection.recv(100).decode())
connection.sendall(random.Random(1).randbytes(8 << 20))
connection.shutdown(socket.SHUT_WR)
print(connection.recv(100).decode(), flush=True)
try:
    connection.recv(1)
except ConnectionResetError:
    print("reset")
"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        agent = unlocked_home.spawn("run", "--", "python3", "-c", client, port, authenticate=False)
        with listener.accept()[0] as connection, connection.makefile("rb") as reader:
            connection.sendall(b"server first")
            assert reader.read() == random.Random(1).randbytes(8 << 20)
            connection.sendall(b"after half-close")
            assert [agent.stdout.readline(), agent.stdout.readline()] == [
                "server first\n",
                "after half-close\n",
            ]
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert agent.stdout.read() == "reset\n"


def test_data_sent_just_before_exit_is_delivered(unlocked_home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"head -c 4000000 /dev/zero >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        unlocked_home.spawn("run", "--", "bash", "-c", script, authenticate=False)
        with listener.accept()[0] as connection:
            assert connection.makefile("rb").read() == bytes(4_000_000)


@pytest.mark.parametrize(
    ("bind_address", "host"),
    [("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.1"), ("::1", "[::1]"), ("::", "127.0.0.1")],
)
def test_server_in_sandbox_is_reachable_from_both_sides(unlocked_home, bind_address, host):
    port, shell = find_free_port(), unlocked_home.start_shell()
    content = random.Random(2).randbytes(3 << 20)
    (unlocked_home.directory / "asset").write_bytes(content)
    shell(f"python3 -m http.server --bind {bind_address} {port} >/dev/null 2>&1 &")
    url = f"http://{host}:{port}/asset"
    assert wait_until(lambda: read_url(url)) == content
    assert all(read_url(url) == content for _ in range(5))
    assert shell(f"curl -sS '{url}' | sha256sum").split()[0] == hashlib.sha256(content).hexdigest()
    shell("kill $!; wait")
    assert shell(f"curl -s '{url}'; echo $?") == "7"

    def is_port_closed():
        with socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET) as client:
            return client.connect_ex((host.strip("[]"), port)) != 0

    wait_until(is_port_closed)


def test_server_of_another_session_is_refused_unless_listed(unlocked_home):
    port = find_free_port()
    unlocked_home.start_shell().start(f"python3 -m http.server --bind 127.0.0.1 {port}")
    wait_until(lambda: read_url(f"http://127.0.0.1:{port}/"))
    completed = probe_port(unlocked_home, "127.0.0.1", port)
    assert completed.stdout.strip() == REFUSED and "another session" in completed.stderr
    assert (
        probe_port(unlocked_home, "127.0.0.1", port, allow_hosts(f"localhost:{port}")).stdout == "connected\n"
    )


def test_console_is_unreachable_even_if_listed_or_started_later(unlocked_home):
    shell = unlocked_home.start_shell()
    console = unlocked_home.spawn("--json", "console", "--no-open", authenticate=False)
    url = json.loads(console.stdout.readline())["url"]
    port = urllib.parse.urlsplit(url).port
    assert read_url(url)
    for host in "localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::ffff:127.0.0.1]":
        assert shell(f"curl -s 'http://{host}:{port}/'; echo $?") == "7", host
    completed = probe_port(unlocked_home, "localhost", port, allow_hosts(f"localhost:{port}"))
    assert completed.stdout.strip() == REFUSED and "is the console" in completed.stderr
    wait_for_egress_denials(unlocked_home, f"127.0.0.1:{port}")


def test_allowlist_limits_loopback_and_keeps_bound_hosts(approving_home, upstream):
    with RecordingServer() as listed, RecordingServer() as unlisted:
        listed_address, unlisted_address = (
            f"127.0.0.1:{server.server_port}" for server in (listed, unlisted)
        )
        script = f"curl -s {listed_address}/listed {upstream.url}/bound {unlisted_address}/unlisted"
        completed = approving_home.run_agent("sh", "-c", script, flags=allow_hosts(listed_address), status=7)
    assert (listed.get_paths(), upstream.get_paths(), unlisted.connections) == (["/listed"], ["/bound"], 0)
    [notice] = completed.stderr.splitlines()
    assert "egress_denied" in notice and f"--allow-host {unlisted_address}" in notice
    assert wait_until(lambda: get_egress_denials(approving_home)) == {unlisted_address}


def test_allowlist_excludes_hosts_of_keys_outside_session(approving_home, upstream, certificates):
    with RecordingServer(certificates) as other:
        approving_home.add_key("other", other, value="sk-other-4Rt8Yw2Pd6Lm9Vb3")
        shell = approving_home.start_shell(["--key", "api", *allow_hosts("unused.test")])
        curl = "curl -sS -H 'Authorization: Bearer own'"
        assert "Failed to connect" in shell(f"{curl} {other.url}/")
        assert "egress_denied" in shell(f'{curl} "$SP_URL_API@{other.address}/"')
        assert "/own" in shell(f'{curl} "$SP_URL_API/own"') and other.connections == 0


@pytest.mark.parametrize("confinement", ["namespaces", "landlock"])
def test_ordinary_user_reaches_only_bound_and_listed_hosts(ordinary_home, confinement):
    home = ordinary_home
    with RecordingServer() as bound, RecordingServer() as listed, RecordingServer() as unlisted:
        home.run_sp("key", "add", "api", "--host", bound.address, "--plain-http", input=KEY)
        home.auto_approve_sessions()
        if confinement == "landlock":
            home.deny_syscalls("unshare")
        listed_address, unlisted_address = (
            f"127.0.0.1:{server.server_port}" for server in (listed, unlisted)
        )
        shell = home.start_shell(allow_hosts(listed_address))
        assert shell("echo $SP_SANDBOX") == confinement
        shell(f"curl -s {bound.url}/bound {listed_address}/listed {unlisted_address}")
        assert shell(f"curl -s --noproxy '*' {unlisted_address}; echo $?") == "7"
    assert get_authorizations(bound) == {"/bound": f"Bearer {KEY}"}
    assert (listed.get_paths(), unlisted.connections) == (["/listed"], 0)
    wait_for_egress_denials(home, unlisted_address)


def test_server_in_sandbox_serves_concurrent_clients(unlocked_home):
    port = find_free_port()
    server = f'require("http").createServer((request, response) => response.end(request.url)).listen({port})'
    unlocked_home.spawn("run", "--", "node", "-e", server, authenticate=False)
    wait_until(lambda: read_url(f"http://127.0.0.1:{port}/"))
    with ThreadPoolExecutor(32) as pool:
        responses = pool.map(read_url, (f"http://127.0.0.1:{port}/{index}" for index in range(300)))
        assert list(responses) == [b"/%d" % index for index in range(300)]


def test_port_conflict_is_reported_and_each_side_keeps_its_server(unlocked_home):
    for port in range(20000, 21000):
        with contextlib.suppress(OSError):
            outside = RecordingServer(listen_address=("127.0.0.1", port))
            break
    with outside:
        command = ["run", "--", "sh"]
        shell = Shell(unlocked_home.spawn(*command, authenticate=False, stderr=subprocess.PIPE))
        shell(f"python3 -m http.server --bind 127.0.0.1 {port} >/dev/null 2>&1 &")
        assert f"port {port} is in use outside the sandbox" in shell.process.stderr.readline()
        assert "Directory listing" in shell(f"curl -sS 127.0.0.1:{port}")
        assert b'"/outside"' in read_url(f"http://127.0.0.1:{port}/outside")


def test_malformed_dns_queries_and_greetings_do_not_stop_launcher(unlocked_home, upstream):
    client = r"""
import random, socket, sys
generator, udp = random.Random(3), socket.socket(type=socket.SOCK_DGRAM)
query = b"\0\1\1\0\0\1\0\0\0\0\0\0\x09localhost\0\0\1\0\1"
for length in range(len(query) - 4):
    udp.sendto(query[:length], ("127.0.0.1", 53))
    for prefix in b"\x16\3\1\0\x10", b"GET ", b"CONNECT :":
        with socket.create_connection(("127.0.0.1", sys.argv[1])) as connection:
            connection.sendall(prefix + generator.randbytes(length))
udp.sendto(query, ("127.0.0.1", 53))
print(socket.inet_ntoa(udp.recv(512)[-4:]))
"""
    assert unlocked_home.run_agent("python3", "-c", client, upstream.server_port).stdout == "127.0.0.1\n"
    assert not upstream.requests


@pytest.mark.parametrize("flags", [["--allow-host=https://a.test"], ["--allow-host=a.test", "--no-sandbox"]])
def test_invalid_allowlist_is_usage_error(unlocked_home, flags):
    assert "--allow-host" in unlocked_home.run_agent("true", flags=flags, status=2).stderr


def test_concurrent_children_do_not_stall_unbound_traffic(approving_home, upstream):
    """Bound calls are held at the upstream until an unbound call has completed."""
    child_count, is_released = 100, threading.Event()
    upstream.routes["/"] = lambda handler: (is_released.wait(120), handler.write_response("ok\n"))
    shell = approving_home.start_shell()
    shell(f"for _ in $(seq {child_count}); do curl -sS $SP_URL_API/ >>/tmp/responses & done")
    wait_until(lambda: len(upstream.requests) == child_count, timeout=90)
    with RecordingServer() as unbound:
        assert "/unbound" in shell(f"curl -sS {unbound.url}/unbound")
    is_released.set()
    assert shell("wait; grep -c ok /tmp/responses") == str(child_count)


@run_offline
def test_names_resolve_and_only_bound_ones_are_captured(approving_home, private_network):
    server, ca = private_network.start_server(443), private_network.certificates.ca
    shell = approving_home.start_shell(env={"SSL_CERT_FILE": str(ca)})
    # The keys are added after the session has started.
    approving_home.run_sp("key", "add", "dns", "--host", "api.example.test", "--ca", ca, input=KEY + "1")
    approving_home.run_sp("key", "add", "static", "--host", "static.test", "--ca", ca, input=KEY + "2")
    for host in "api.example.test", "www.example.test", "static.test", "static-other.test":
        assert f'"/{host}"' in shell(f"curl -sS https://{host}/{host}")
    shell(f"curl -sS --resolve api.example.test:443:{SERVER_ADDRESS} https://api.example.test/by-address")
    assert get_authorizations(server) == {
        "/api.example.test": f"Bearer {KEY}1",
        "/by-address": f"Bearer {KEY}1",
        "/static.test": f"Bearer {KEY}2",
        "/www.example.test": None,
        "/static-other.test": None,
    }
    assert "trustme" in shell("curl -sv https://www.example.test/ 2>&1 | grep issuer")
    assert shell("getent ahostsv4 wiki").split()[0] == SERVER_ADDRESS
    for options in "", "+tcp", f"@{SERVER_ADDRESS}", "@::1":
        assert shell(f"dig +short {options} www.example.test text.test TXT").split() == [
            SERVER_ADDRESS,
            '"hello"',
        ]
    assert "NXDOMAIN" in shell("dig missing.test")
    assert shell("curl -s http://www.example.test:81/; echo $?") == "7"


@run_offline
def test_allowlist_blocks_lookups_addresses_and_other_server_names(approving_home, private_network):
    server, ca = private_network.start_server(443), private_network.certificates.ca
    shell = approving_home.start_shell(allow_hosts("www.example.test:443", "*.cdn.example.test"))
    assert '"/listed"' in shell("curl -sSk https://www.example.test/listed")
    assert '"/subdomain"' in shell("curl -sSk https://a.cdn.example.test/subdomain")
    for options, expected_status in [
        ("https://unlisted.example.test/", "6"),
        (f"https://{SERVER_ADDRESS}/", "7"),
        ("https://www.example.test:444/", "7"),
        ("--connect-to ::www.example.test: https://other.example.test/", "35"),
    ]:
        assert shell(f"curl -s --cacert {ca} -k {options}; echo $?") == expected_status, options
    assert "NXDOMAIN" in shell(f"dig @{SERVER_ADDRESS} text.test TXT")
    assert server.get_paths() == ["/listed", "/subdomain"]
    queries = private_network.query_log.read_text()
    assert "www.example.test" in queries and "unlisted" not in queries and "text.test" not in queries
    targets = [
        "unlisted.example.test",
        f"{SERVER_ADDRESS}:443",
        "www.example.test:444",
        "other.example.test:443",
    ]
    wait_for_egress_denials(approving_home, *targets)


@run_offline
def test_metadata_address_is_refused_unless_listed(unlocked_home, private_network):
    address = "169.254.169.254"
    private_network.add_address(address)
    server = private_network.start_server(80, address)
    for host, flags in (address, []), ("metadata.test", []), ("metadata.test", allow_hosts("*.test")):
        completed = probe_port(unlocked_home, host, 80, flags)
        assert completed.stdout.strip() == REFUSED and "cloud metadata address" in completed.stderr
    assert server.connections == 0
    unlocked_home.run_agent("curl", "-sS", f"http://{address}/listed", flags=allow_hosts(address))
    assert server.get_paths() == ["/listed"]


@run_offline
def test_company_proxy_carries_unbound_traffic(unlocked_home, private_network):
    secure, plain = private_network.start_server(443), private_network.start_server(80)
    proxy = private_network.start_server(3128)
    proxy.routes["external.invalid:443"] = lambda handler: serve_tunnel(handler, secure.server_address)
    proxy_url = f"http://me:pw@{SERVER_ADDRESS}:3128"
    env = {"HTTPS_PROXY": proxy_url, "http_proxy": proxy_url, "NO_PROXY": "www.example.test"}
    shell = unlocked_home.start_shell(env=env)
    assert shell("env | grep -i _proxy") == ""
    shell(
        "curl -sSk https://external.invalid/tunnel http://external.invalid/plain http://www.example.test/direct"
    )
    with RecordingServer() as dev_server:
        assert '"/loopback"' in shell(f"curl -sS {dev_server.url}/loopback")
    assert proxy.get_paths() == ["external.invalid:443", "http://external.invalid/plain"]
    assert {request.headers["Proxy-Authorization"] for request in proxy.requests} == {"Basic bWU6cHc="}
    assert (secure.get_paths(), plain.get_paths()) == (["/tunnel"], ["/direct"])

    # An allowed address does not let a client choose the proxy's target by name.
    shell = unlocked_home.start_shell(allow_hosts(SERVER_ADDRESS), env)
    assert "egress_denied" in shell(f"curl -sS -H 'Host: external.invalid' http://{SERVER_ADDRESS}/")
    assert "egress_denied" in shell(f"curl -sS -x {proxy_url} http://external.invalid/")
    assert len(proxy.requests) == 2
