"""Above each limit in docs/limits.md, calls get a refusal code, memory is bounded, and locking works."""

import contextlib
import json
import subprocess
import sys

import pytest
from harness import ROOT, read_memory_mib, wait_until

FLOOD_COMMAND = [sys.executable, ROOT / "tests/clients/flood.py"]


def flood_while_locked(home, kind, count):
    """Runs flood.py under `sp run` after a lock, and returns the count of each refusal code."""
    script = 'echo started; read -r _; exec "$@"'
    agent = home.spawn("run", "--", "sh", "-c", script, "sh", *FLOOD_COMMAND, kind, count, authenticate=False)
    agent.stdout.readline()
    home.run_sp("lock")
    print(file=agent.stdin, flush=True)
    return json.loads(agent.stdout.readline())


@contextlib.contextmanager
def flood_socket(home, kind, count):
    """Runs flood.py directly against the gateway's socket, and yields the count of each refusal code."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*FLOOD_COMMAND, kind, str(count)], env=home.env, **pipes) as agent:
        yield json.loads(agent.stdout.readline())


def assert_operator_can_lock(home, max_mib):
    pid = home.get_status()["pid"]
    assert read_memory_mib(pid, "VmHWM") < max_mib
    home.run_sp("unlock")
    home.run_sp("lock", authenticate=False)
    assert home.get_status().items() >= {"pid": pid, "vault": "locked"}.items()


def test_overflowing_timeout_is_rejected(approving_home, upstream):
    approving_home.env["TARGET"] = upstream.url
    with flood_socket(approving_home, "maximum_timeout", 1) as codes:
        assert codes == {"bad_request": 1} and upstream.connections == 0


def test_connection_limit(unlocked_home, upstream):
    # The launcher's IPC connection is one of the 8,192.
    assert flood_while_locked(unlocked_home, "connections", 8200) == {"locked": 8191, "busy": 9}
    assert_operator_can_lock(unlocked_home, max_mib=320)
    assert upstream.connections == 0


def test_session_limit(unlocked_home):
    unlocked_home.run_sp("lock")
    with flood_socket(unlocked_home, "sessions", 1030) as codes:
        assert codes == {"locked": 1024, "busy": 6}
        assert_operator_can_lock(unlocked_home, max_mib=128)


def test_approval_request_limit(approving_home, upstream):
    agents = [approving_home.start_mcp() for _ in range(9)]
    for agent in agents:
        agent.call_http(upstream.url)
    approving_home.run_sp("key", "edit", "api", "--per-call")
    for count, agent in enumerate(agents[:8], 1):
        for number in range(32):
            agent.start_http(f"{upstream.url}/{number}")
        wait_until(lambda count=count: len(approving_home.run_json("pending")) == 32 * count)
        assert agent.call_http(upstream.url)["code"] == "busy"
    assert agents[8].call_http(upstream.url)["code"] == "busy"
    assert_operator_can_lock(approving_home, max_mib=128)
    assert len(upstream.requests) == 9


@pytest.mark.parametrize("size_mib, expected_text", [(9, "too_large"), (100, "Invalid request")])
def test_mcp_message_size_limit(approving_home, upstream, size_mib, expected_text):
    agent = approving_home.start_mcp()
    assert expected_text in json.dumps(
        agent.wait_for_response(agent.start_http(upstream.url, "POST", body="x" * (size_mib << 20)))
    )
    assert read_memory_mib(agent.process.pid, "VmHWM") < 128 and upstream.connections == 0
    assert agent.call_http(upstream.url)["status"] == 200


def test_in_flight_mcp_bytes_limit(unlocked_home, upstream):
    unlocked_home.run_sp("lock")
    agent = unlocked_home.start_mcp()
    with flood_socket(unlocked_home, "messages", 30):
        assert agent.call_http(upstream.url, "POST", body="x" * (1 << 20))["code"] == "busy"
        assert agent.call_http(upstream.url)["code"] == "locked", "a small call must still be accepted"
        assert_operator_can_lock(unlocked_home, max_mib=224)


def test_refusal_flood_is_counted_and_log_size_is_bounded(unlocked_home, upstream):
    assert flood_while_locked(unlocked_home, "refusals", 6000) == {"locked": 6000}
    assert_operator_can_lock(unlocked_home, max_mib=128)
    assert sum(path.stat().st_size for path in (unlocked_home.state_directory / "audit").iterdir()) < 10 << 20
    events = unlocked_home.run_json("audit", "export")
    counted = sum(event["refusals"] for event in events if event["event"] == "flood")
    assert counted > 2000 and counted + sum(event["event"] == "refused" for event in events) == 6000
    assert upstream.connections == 0


def test_session_approval_requests_share_log_budget(unlocked_home, upstream):
    unlocked_home.run_sp("config", "set", "approval-wait", "1s")
    agents = [unlocked_home.start_mcp() for _ in range(3)]
    assert agents[0].call_http(f"{upstream.url}/{'x' * 60_000}")["code"] == "pending"

    def list_logged_requests():
        return [
            event for event in unlocked_home.run_json("audit", "export") if event["event"] == "card_shown"
        ]

    assert [len(event["call"]["target"]) for event in list_logged_requests()] == [2048]
    # Each of these refusals is charged about 12 KiB, so together they exhaust the budget of 8 MiB.
    for _ in range(700):
        agents[0].call_tool("ssh_exec", host="unknown", command="\x01" * 2048)
    for _ in range(10):
        agents[0].call_tool("ssh_exec", host="unknown", command="x" * 2048)
    for agent in agents[1:]:
        assert agent.call_http(f"{upstream.url}/{'x' * 60_000}")["code"] == "pending"
    _, denied, approved = unlocked_home.run_json("pending")
    unlocked_home.run_sp("approve", approved["id"])
    unlocked_home.run_sp("deny", denied["id"])
    assert agents[2].call_http(upstream.url)["status"] == 200
    assert [event["card"] for event in list_logged_requests()[1:]] == [approved["id"]]


@pytest.mark.parametrize("count", [101, 24_576])
def test_mcp_header_count_limit(approving_home, upstream, count):
    headers = {f"h{number}": "1" for number in range(count)}
    assert approving_home.start_mcp().call_http(upstream.url, headers=headers)["code"] == "too_large"
    assert upstream.connections == 0
