"""Helpers for the benchmarks, each of which measures Sealpoint and a baseline in the same run."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import SP, Home

Measurement = Callable[[], float]


def measure_seconds(action: Callable[[], object]) -> float:
    """Returns the wall-clock duration of `action()` in seconds."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_interleaved(rounds: int, **measurements: Measurement) -> dict[str, float]:
    """Returns the median of each function's results. Rounds are interleaved to spread noise evenly."""
    results: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(rounds):
        for name, measure in measurements.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def write_and_sync(fd: int, offset: int) -> None:
    os.pwrite(fd, b"x" * 400, offset)
    os.fdatasync(fd)


def measure_fdatasync(directory: Path) -> float:
    """Returns the median time to write 400 bytes to a preallocated file in `directory` and sync it."""
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(64):
            file.write(bytes(4096))
        os.fsync(fd := file.fileno())
        return statistics.median(
            measure_seconds(partial(write_and_sync, fd, offset)) for offset in range(0, 200_000, 400)
        )


def fill_log(home: Home, record_count: int) -> None:
    """Appends `record_count` synthetic records to the log. The gateway must be stopped."""
    command = [Path(SP).parent / "examples/fill_log", home.state_directory, str(record_count)]
    subprocess.run(command, input=home.passphrase_file.read_bytes(), check=True)


def format_duration(seconds: float) -> str:
    if abs(seconds) < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.2f} s"


def print_row(workload: str, measured: str, baseline: str, result: str, target: str, is_met: bool) -> None:
    """Prints one row of the table in docs/benchmarks.md."""
    print(
        f"| {workload} | {measured} | {baseline} | {result} | {target} | {'met' if is_met else 'missed'} |",
        flush=True,
    )


def print_ratio_row(workload: str, measured: float, baseline: float, name: str, max_ratio: float) -> None:
    """Prints a row whose target is `max_ratio` times the baseline."""
    ratio, baseline_text = measured / baseline, f"{format_duration(baseline)}, {name}"
    print_row(
        workload,
        format_duration(measured),
        baseline_text,
        f"{ratio:.2f}×",
        f"at most {max_ratio}×",
        ratio <= max_ratio,
    )


def print_deadline_row(
    workload: str, measured: float, baseline: float, name: str, max_seconds: float
) -> None:
    """Prints a row whose target is `max_seconds`."""
    result, target = f"{measured / baseline:.1f}×", f"under {format_duration(max_seconds)}"
    print_row(
        workload,
        format_duration(measured),
        f"{format_duration(baseline)}, {name}",
        result,
        target,
        measured < max_seconds,
    )


def print_overhead_row(workload: str, times: dict[str, float], max_seconds: float) -> None:
    """Prints a row whose target is `max_seconds` over a direct call plus one sync."""
    overhead = times["sp"] - times["direct"] - times["sync"]
    baseline = f"direct {format_duration(times['direct'])} + sync {format_duration(times['sync'])}"
    print_row(
        workload,
        format_duration(times["sp"]),
        baseline,
        f"+{format_duration(overhead)}",
        f"+{format_duration(max_seconds)}",
        overhead <= max_seconds,
    )
