"""MCP call overhead, start-up times, idle memory, and 1,000 keys compared with 10."""

import json
import secrets
import socket
import ssl
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import closing

from common import (
    Measurement,
    measure_fdatasync,
    measure_interleaved,
    measure_seconds,
    print_deadline_row,
    print_overhead_row,
    print_ratio_row,
    print_row,
)
from harness import Home, read_memory_mib
from recording_server import HOST, Certificates, RecordingServer

ROUNDS = 41
CALL_COUNT = 200
BODY = b"x" * 1023 + b"!"
CLIENT = {"name": "bench", "version": "1"}
INITIALIZE = "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}


def encode_request(method: str, params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


def start_mcp(home: Home) -> Callable[[bytes], bytes]:
    """Returns a function that sends one line and reads one. Like the direct call, it parses no JSON."""
    process = home.spawn("mcp", authenticate=False, text=False)

    def exchange_line(line: bytes) -> bytes:
        process.stdin.write(line)
        process.stdin.flush()
        return process.stdout.readline()

    assert b"sealpoint" in exchange_line(encode_request(*INITIALIZE))
    return exchange_line


def create_median_timer(send_call: Callable[[], None]) -> Measurement:
    return lambda: statistics.median(measure_seconds(send_call) for _ in range(CALL_COUNT))


def prepare_mcp_call(home: Home, upstream: RecordingServer) -> Callable[[], None]:
    exchange_line, arguments = start_mcp(home), {"method": "GET", "url": upstream.url}
    line = encode_request("tools/call", {"name": "http_request", "arguments": arguments})

    def send_call() -> None:
        assert BODY in exchange_line(line)

    return send_call


def prepare_direct_call(upstream: RecordingServer) -> Callable[[], None]:
    tcp_socket = socket.create_connection(("127.0.0.1", upstream.server_port))
    connection = ssl.create_default_context(cafile=upstream.ca).wrap_socket(tcp_socket, server_hostname=HOST)

    def send_call() -> None:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: {upstream.address}\r\n\r\n".encode())
        while not connection.recv(4096).endswith(b"!"):
            pass

    return send_call


def create_command_timer(home: Home, *args: str) -> Measurement:
    return lambda: measure_seconds(
        lambda: subprocess.run(args, env=home.env, capture_output=True, check=True)
    )


def set_up_keys(home: Home, upstream: RecordingServer, count: int) -> None:
    home.init_vault().add_key("api", upstream)
    names = [f"SERVICE{number}_KEY" for number in range(count - 1)]
    (home.directory / ".env").write_text("".join(f"{name}={secrets.token_hex(20)}\n" for name in names))
    home.run_sp(
        "import", ".env", "--yes", *(f"--host={name}={name.replace('_', '.')}.test" for name in names)
    )
    assert len(home.run_json("key", "list")) == count
    home.run_sp("stop")
    home.run_sp("unlock")
    home.auto_approve_sessions()


def main(small_home: Home, large_home: Home, upstream: RecordingServer) -> None:
    upstream.routes["/"] = lambda handler: handler.write_response(BODY)
    set_up_keys(small_home, upstream, 10)
    set_up_keys(large_home, upstream, 1000)
    total_mib, private_mib = (
        read_memory_mib(small_home.get_status()["pid"], field) for field in ("VmRSS", "RssAnon")
    )
    print_row(
        "Gateway's memory, idle",
        f"{total_mib:.1f} MiB, {private_mib:.1f} of it private",
        "",
        "",
        "15 MiB",
        total_mib <= 15,
    )

    times = measure_interleaved(
        9,
        sp=create_median_timer(prepare_mcp_call(small_home, upstream)),
        many=create_median_timer(prepare_mcp_call(large_home, upstream)),
        direct=create_median_timer(prepare_direct_call(upstream)),
        sync=lambda: measure_fdatasync(small_home.directory),
    )
    print_overhead_row("One `http_request` at a time", times, 250e-6)
    print_ratio_row("The same with 1,000 keys", times["many"], times["sp"], "with 10", 2)

    times = measure_interleaved(
        ROUNDS,
        true=create_command_timer(small_home, "true"),
        mcp=lambda: measure_seconds(lambda: start_mcp(small_home)),
        status=create_command_timer(small_home, "sp", "status"),
        run=create_command_timer(small_home, "sp", "run", "--", "true"),
        many=create_command_timer(large_home, "sp", "run", "--", "true"),
    )
    for name, workload in ("mcp", "`sp mcp` start"), ("status", "`sp status`"), ("run", "`sp run -- true`"):
        print_deadline_row(workload, times[name], times["true"], "`true`", 0.01)
    print_ratio_row("The same with 1,000 keys", times["many"], times["run"], "with 10", 2)


with tempfile.TemporaryDirectory() as directory, RecordingServer(Certificates(directory)) as upstream:
    with closing(Home()) as small_home, closing(Home()) as large_home:
        main(small_home, large_home, upstream)
