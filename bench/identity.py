"""Time to identify a 200 MiB program: uncached, cached, and its effect on another session's calls."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import format_duration, measure_interleaved, measure_seconds, print_ratio_row, print_row
from harness import SP, Home, McpClient
from recording_server import Certificates, RecordingServer

PROGRAM_SIZE = 200 << 20
ROUNDS = 7


def measure_first_call(home: Home, program: Path, url: str) -> float:
    """Times a new agent's first call, which identifies it. No key matches `url`, so nothing is approved."""
    with subprocess.Popen(
        [program, "100", SP, "mcp"], env=home.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        agent = McpClient(child)
        results: list[dict[str, object]] = []
        seconds = measure_seconds(lambda: results.append(agent.call_http(url)))
        assert results[0]["code"] == "no_key", results
        agent.process.stdin.close()
        child.wait()
    return seconds


def measure_sha256(path: Path) -> float:
    with open(path, "rb") as file:
        return measure_seconds(lambda: hashlib.file_digest(file, "sha256"))


def main(home: Home, upstream: RecordingServer) -> None:
    small, large = home.directory / "small", home.directory / "large"
    for program in (small, large):
        shutil.copy("/usr/bin/timeout", program)
    with large.open("ab") as file:
        file.write(os.urandom(PROGRAM_SIZE))
        os.fsync(file.fileno())
    unbound_url = f"https://localhost:{upstream.server_port}/"

    def measure_uncached() -> float:
        os.utime(large)
        return measure_first_call(home, large, unbound_url)

    times = measure_interleaved(ROUNDS, hashing=lambda: measure_sha256(large), changed=measure_uncached)
    print_ratio_row("Identify a 200 MiB program", times["changed"], times["hashing"], "hashing it", 1.5)

    measure_first_call(home, large, unbound_url)
    cached_times = measure_interleaved(
        ROUNDS, **{path.name: partial(measure_first_call, home, path, unbound_url) for path in (small, large)}
    )
    fraction = cached_times["large"] / times["hashing"]
    baseline = f"{format_duration(cached_times['small'])} for a small one"
    print_row(
        "The same, unchanged",
        format_duration(cached_times["large"]),
        baseline,
        f"{fraction:.0%} of a hash",
        "under 10%",
        fraction < 0.1,
    )

    other_agent = home.start_mcp()
    call_id = other_agent.start_http(upstream.url)
    home.approve_request()
    assert other_agent.wait_for_result(call_id)["status"] == 200

    def measure_slowest_call_during(workload: Callable[[], object]) -> float:
        worker = threading.Thread(target=workload)
        latencies: list[float] = []
        worker.start()
        while worker.is_alive() or not latencies:
            latencies.append(measure_seconds(lambda: other_agent.call_http(upstream.url)))
        return max(latencies)

    slowest = measure_interleaved(
        ROUNDS,
        identifying=lambda: measure_slowest_call_during(measure_uncached),
        idle=lambda: measure_slowest_call_during(lambda: time.sleep(times["changed"])),
    )
    fraction = (slowest["identifying"] - slowest["idle"]) / times["changed"]
    workload, baseline = (
        "Another session's slowest call meanwhile",
        f"{format_duration(slowest['idle'])} with none",
    )
    result = f"held up for {max(fraction, 0):.0%} of it"
    print_row(
        workload, format_duration(slowest["identifying"]), baseline, result, "under 10%", fraction < 0.1
    )


with tempfile.TemporaryDirectory() as directory, RecordingServer(Certificates(directory)) as upstream:
    home = Home()
    try:
        home.init_vault().run_sp("unlock")
        home.add_key("api", upstream)
        main(home, upstream)
    finally:
        home.close()
