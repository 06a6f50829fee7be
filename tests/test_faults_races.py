"""Locks and kills at random times under concurrent calls. scripts/stress runs these tests."""

import bisect
import collections
import json
import os
import random
import signal
import sys
import time

import pytest
from harness import ROOT, is_alive, wait_until

pytest_plugins = ["ssh_fixtures"]
pytestmark = pytest.mark.stress

STRESS_PERCENT = int(os.environ.get("SP_STRESS_PERCENT", "100"))
KILL_COUNT = 200 * STRESS_PERCENT // 100
LOCK_COUNT = 1000 * STRESS_PERCENT // 100


def start_callers(home, upstream, **counts):
    script, env = ROOT / "tests/clients/callers.py", {"PYTHONPATH": str(ROOT / "tests")}
    channels = [f"{channel}={count}" for channel, count in counts.items()]
    agent = home.spawn(
        "run", "--", sys.executable, script, upstream.url, *channels, authenticate=False, env=env
    )
    assert agent.stdout.readline() == "calling\n"
    return agent


def collect_calls(agent, home):
    """Stops the callers, and returns [name, start time, outcome] for each call."""
    home.run_sp("stop")
    return json.loads(agent.communicate()[0])


def wait_for_traffic(upstream):
    before = len(upstream.requests)
    wait_until(lambda: len(upstream.requests) > before, "a call", interval=0.001)


def wait_for_ssh(arrival_log):
    before = arrival_log.read_text().count("ssh-")
    wait_until(lambda: arrival_log.read_text().count("ssh-") > before, "a command")


@pytest.mark.timeout(900)
def test_sigkill_loses_no_record_and_repeats_no_call(unlocked_home, upstream):
    rng = random.Random(1)
    agent = start_callers(unlocked_home, upstream, proxy=6, http_request=6)
    for _ in range(KILL_COUNT):
        pid = unlocked_home.get_status()["pid"]
        unlocked_home.approve_request()
        wait_for_traffic(upstream)
        time.sleep(rng.uniform(0, 0.03))
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_alive(pid), interval=0.001)
        unlocked_home.run_sp("audit", "verify")
        unlocked_home.run_sp("unlock")
    outcomes = {outcome for *_, outcome in collect_calls(agent, unlocked_home)}

    assert {"done", "interrupted", "broken"} <= outcomes, "some kills must land in the middle of a call"
    assert unlocked_home.run_json("audit", "verify")[0]["closed"]
    assert len(set(upstream.get_paths())) == len(upstream.requests) >= KILL_COUNT
    assert set(upstream.get_paths()) <= unlocked_home.get_intent_paths()


@pytest.mark.timeout(1800)
def test_call_started_after_lock_is_not_delivered(locked_ssh_home, server, upstream):
    home, rng = locked_ssh_home, random.Random(2)
    home.add_key("api", upstream)
    home.run_sp("unlock")
    watch_ui = home.spawn("watch", "--json")
    agent = start_callers(home, upstream, proxy=32, http_request=24, ssh_exec=6, ssh=2)
    arrival_log = server.directory / "arrivals"
    arrival_log.touch()
    # No call may be delivered between the return of a lock and the start of the next approval.
    lock_times, approval_times = [], []
    for iteration in range(LOCK_COUNT):
        approval_request = json.loads(watch_ui.stdout.readline())
        approval_times.append(time.time())
        home.run_sp("approve", approval_request["id"])
        if iteration % 20 == 0:
            # A login takes longer than most rounds last.
            wait_for_ssh(arrival_log)
        time.sleep(rng.uniform(0, 0.01))
        home.run_sp("lock", authenticate=False)
        lock_times.append(time.time())
        home.run_sp("unlock")
    approval_times.append(float("inf"))
    calls = collect_calls(agent, home)

    arrival_times = {request.path[1:]: request.time for request in upstream.requests}
    arrival_times |= {
        name: float(timestamp) for name, timestamp in map(str.split, arrival_log.read_text().splitlines())
    }
    delivered, refused = collections.Counter(), collections.Counter()
    for name, start_time, outcome in calls:
        channel, lock_count = name.partition("-")[0], bisect.bisect(lock_times, start_time)
        assert outcome != "locked" or name not in arrival_times, name
        if name in arrival_times:
            delivered[channel] += 1
            assert arrival_times[name] > approval_times[lock_count], (
                f"{name} began after lock {lock_count}, and was delivered"
            )
        elif lock_count and start_time < approval_times[lock_count]:
            refused[channel] += outcome == "locked"
    for channel in "proxy", "http_request", "ssh_exec", "ssh":
        assert delivered[channel] and refused[channel], f"{channel} did not race: {delivered}, {refused}"
