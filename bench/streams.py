"""Event streams under `sp run`: added latency per event, and the time to close 1,000 streams on lock."""

import http.client
import os
import resource
import ssl
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

from common import format_duration, measure_interleaved, measure_seconds, print_deadline_row, print_row
from harness import Home
from recording_server import Certificates, RecordingHandler, RecordingServer

EVENT_COUNT = 300
STREAM_COUNT = 1000
TLS_CONTEXT = ssl.create_default_context()


def open_stream(address: str, path: str) -> http.client.HTTPResponse:
    """Uses the proxy in HTTPS_PROXY, if it is set."""
    proxy = urlsplit(os.environ.get("HTTPS_PROXY", "")).netloc
    connection = http.client.HTTPSConnection(proxy or address, context=TLS_CONTEXT)
    if proxy:
        connection.set_tunnel(address)
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == 200
    return response


def print_median_delay(address: str) -> None:
    events = open_stream(address, "/events")
    print(statistics.median(time.monotonic() - float(line[6:]) for line in events if line.strip()))


def hold_streams(address: str) -> None:
    streams = [open_stream(address, "/silent") for _ in range(STREAM_COUNT)]
    print("open", flush=True)
    for stream in streams:
        try:
            stream.read()
        except (OSError, http.client.HTTPException):
            continue
        sys.exit("an aborted stream ended without an error")
    print("closed")


def send_events(handler: RecordingHandler) -> None:
    handler.write_response(None, headers={"Content-Type": "text/event-stream"})
    for _ in range(EVENT_COUNT):
        time.sleep(0.002)
        handler.write_chunk(f"data: {time.monotonic()}\n\n")
    handler.write_chunk("")


def block_forever(handler: RecordingHandler) -> None:
    """Blocks without reading, or a lock would wake 1,000 threads that compete with it for the CPU."""
    handler.write_response(None, headers={"Content-Type": "text/event-stream"})
    threading.Event().wait()


def main(home: Home, upstream: RecordingServer) -> None:
    upstream.routes["/events"] = send_events
    upstream.routes["/silent"] = block_forever
    address = upstream.address = f"localhost:{upstream.server_port}"
    home.init_vault().add_key("api", upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    shell = home.start_shell(["--no-sandbox"], env={"PYTHONPATH": os.path.abspath(os.environ["PYTHONPATH"])})

    def build_client_command(role: str, variables: str = "") -> str:
        return f"{variables} {sys.executable} {os.path.abspath(__file__)} {role} {address}"

    times = measure_interleaved(
        5,
        sp=lambda: float(shell(build_client_command("delay"))),
        direct=lambda: float(
            shell(build_client_command("delay", f"HTTPS_PROXY= SSL_CERT_FILE={upstream.ca}"))
        ),
    )
    added_delay, direct = times["sp"] - times["direct"], f"{format_duration(times['direct'])}, direct"
    print_row(
        "An event's delay",
        format_duration(times["sp"]),
        direct,
        f"+{format_duration(added_delay)}",
        "+1 ms",
        added_delay <= 1e-3,
    )

    def measure_lock() -> float:
        seconds = measure_seconds(lambda: home.run_sp("lock", authenticate=False))
        home.run_sp("unlock")
        return seconds

    def measure_lock_with_streams() -> float:
        shell.start(build_client_command("hold"))
        assert shell.process.stdout.readline() == "open\n"
        seconds = measure_lock()
        assert shell.read_output() == "closed"
        return seconds

    times = measure_interleaved(5, streams=measure_lock_with_streams, idle=measure_lock)
    print_deadline_row(
        "`sp lock` with 1,000 live streams", times["streams"], times["idle"], "with none", 0.05
    )


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
if sys.argv[1:]:
    {"delay": print_median_delay, "hold": hold_streams}[sys.argv[1]](sys.argv[2])
else:
    with tempfile.TemporaryDirectory() as directory, RecordingServer(Certificates(directory)) as upstream:
        with closing(Home()) as home:
            main(home, upstream)
