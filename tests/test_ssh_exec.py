"""`ssh_exec` against a real OpenSSH server."""

import base64
import fcntl
import hashlib
import socket
import threading

import pytest
from harness import is_alive, wait_until
from sshd import USER, add_host, compute_fingerprint, generate_key

pytest_plugins = ["ssh_fixtures"]


def exec_command(agent, command, host="web", **arguments):
    return agent.call_tool("ssh_exec", host=host, command=command, **arguments)


def test_output_status_and_input_are_relayed_and_logged(ssh_home, server):
    command = "tr a-z A-Z; echo oops >&2; exit 3"
    result = exec_command(ssh_home.start_mcp(), command, stdin="héllo")
    assert result == {"exit_code": 3, "stdout": "HéLLO", "stderr": "oops\n", "truncated": False}
    assert server.get_login_fingerprints() == [compute_fingerprint(ssh_home.public_key)]
    [row] = ssh_home.run_json("activity")
    expected = {"channel": "mcp", "key": "deploy", "target": server.address, "action": command}
    assert row.items() >= {**expected, "outcome": "done", "status": 3, "sent": 6, "received": 11}.items()


def test_signal_is_reported(ssh_home):
    result = exec_command(ssh_home.start_mcp(), "kill -KILL $$")
    assert (result["exit_code"], result["signal"]) == (None, "KILL")


def test_connection_is_reused_only_within_session(ssh_home, server):
    agent = ssh_home.start_mcp()
    for host in "web", server.address, f"{USER}@127.0.0.1":
        assert exec_command(agent, "true", host)["exit_code"] == 0
    assert server.count_log_events() == (1, 1, 3)
    assert exec_command(ssh_home.start_mcp(), "true")["exit_code"] == 0
    assert server.count_log_events() == (2, 2, 4)


def test_broken_idle_connection_is_replaced(ssh_home, server):
    agent = ssh_home.start_mcp()
    exec_command(agent, "(while [ ! -e ~/go ]; do sleep 0.05; done; kill $PPID) </dev/null >/dev/null 2>&1 &")
    (server.directory / "go").touch()
    wait_until(lambda: not server.list_sockets(), "the connection's end")
    assert exec_command(agent, "echo again")["stdout"] == "again\n"
    assert server.count_log_events() == (2, 2, 2)


def test_commands_run_concurrently(ssh_home, server):
    agent, count = ssh_home.start_mcp(), 30
    barrier_command = "touch ~/in-{0}; flock -s ~/barrier echo {0}"
    with open(server.directory / "barrier", "w") as barrier:
        fcntl.flock(barrier, fcntl.LOCK_EX)
        calls = [
            agent.start_tool_call("ssh_exec", host="web", command=barrier_command.format(n))
            for n in range(count)
        ]
        wait_until(lambda: len(list(server.directory.glob("in-*"))) == count, "every command", timeout=50)
    assert [agent.wait_for_result(call)["stdout"] for call in calls] == [f"{n}\n" for n in range(count)]
    assert "MaxStartups" not in server.read_log()


def test_no_connection_before_session_approval(home, server):
    home.run_sp("unlock")
    server.authorize(generate_key(home, "deploy"))
    add_host(home, "web", server)
    agent = home.start_mcp()
    call = agent.start_tool_call("ssh_exec", host="web", command="true")
    home.run_sp("deny", home.wait_for_approval_request()["id"])
    assert agent.wait_for_result(call)["code"] == "denied"
    assert server.count_log_events() == (0, 0, 0)


def test_lock_closes_active_and_idle_connections(ssh_home, server):
    agent = ssh_home.start_mcp()
    call = agent.start_tool_call(
        "ssh_exec", host="web", command="touch ~/running; while echo tick; do sleep 0.1; done"
    )
    server.wait_for_file("running")
    exec_command(agent, "true")
    assert len(server.list_sockets()) == 2
    ssh_home.run_sp("lock")
    assert server.list_sockets() == []
    result = agent.wait_for_result(call)
    assert result["code"] == "interrupted" and "locked" in result["message"]
    assert exec_command(agent, "true")["code"] == "locked"
    assert server.count_log_events() == (2, 2, 2)
    outcomes = [(row["outcome"], row["code"]) for row in ssh_home.run_json("activity")]
    assert outcomes == [("unknown", "interrupted"), ("done", None), ("refused", "locked")]


def test_call_approval_covers_one_command_and_its_input(ssh_home, server):
    ssh_home.run_sp("key", "edit", "deploy", "--per-call")
    agent, command = ssh_home.start_mcp(), f"cat >> ~/notes # {'x' * 5000} end"
    call = agent.start_tool_call("ssh_exec", host="web", command=command, stdin="first")
    approval_request = ssh_home.wait_for_approval_request("call")
    assert approval_request["action"] == f"{server.address}: {command}"
    assert approval_request["preview"] == f"{command}\n[standard input, 5 bytes]\nfirst"
    agent.send({"method": "notifications/cancelled", "params": {"requestId": call}})
    wait_until(lambda: ssh_home.run_json("activity"), "the withdrawal")
    ssh_home.run_sp("approve", approval_request["id"])

    other = agent.start_tool_call("ssh_exec", host="web", command=command, stdin="other")
    ssh_home.run_sp("deny", ssh_home.wait_for_approval_request("call")["id"])
    assert agent.wait_for_result(other)["code"] == "denied"
    assert server.count_log_events() == (0, 0, 0)
    assert exec_command(agent, command, stdin="first")["exit_code"] == 0
    again = agent.start_tool_call("ssh_exec", host="web", command=command, stdin="first")
    ssh_home.run_sp("deny", ssh_home.wait_for_approval_request("call")["id"])
    assert agent.wait_for_result(again)["code"] == "denied"
    assert (server.directory / "notes").read_text() == "first"


def test_timeout_closes_connection_and_keeps_output(ssh_home, server):
    agent = ssh_home.start_mcp()
    exec_command(agent, "true")
    result = exec_command(
        agent, "echo $$ > ~/pid; echo begun; while echo tick >&2; do sleep 0.1; done", timeout_s=6
    )
    assert (result["code"], result["stdout"], result["truncated"]) == ("interrupted", "begun\n", True)
    assert "timed out" in result["message"]
    assert ssh_home.run_json("activity")[-1]["outcome"] == "unknown"
    wait_until(lambda: not is_alive(int((server.directory / "pid").read_text())), "the command's end")
    assert exec_command(agent, "echo next")["stdout"] == "next\n"


def test_cancellation_closes_connection(ssh_home, server):
    agent = ssh_home.start_mcp()
    call = agent.start_tool_call(
        "ssh_exec", host="web", command="touch ~/running; while echo tick; do sleep 0.1; done"
    )
    server.wait_for_file("running")
    agent.send({"method": "notifications/cancelled", "params": {"requestId": call}})
    wait_until(lambda: not server.list_sockets(), "the connection's end")


def test_long_output_is_paginated(ssh_home, server):
    agent = ssh_home.start_mcp()
    result = exec_command(agent, "seq 30000; seq 30000 >&2")
    assert result["truncated"] and "read_more" in result["notice"]
    assert len(result["stdout"]) + len(result["stderr"]) == 30_000
    for name in "stdout", "stderr":
        text, more = result[name], result[f"{name}_more"]
        while more:
            page = agent.call_tool("read_more", id=more["id"], offset=more["offset"])
            text, more = text + page["text"], page["more"]
        assert text.split() == [str(n + 1) for n in range(30000)]
    assert server.count_log_events()[2] == 1


def test_binary_large_and_unbounded_data(ssh_home):
    agent, large = ssh_home.start_mcp(), "0123456789abcdef" * (1 << 19)
    binary = exec_command(agent, r"printf '\377\000\376'")
    assert (binary["stdout_encoding"], base64.b64decode(binary["stdout"])) == ("base64", b"\xff\0\xfe")
    assert (
        exec_command(agent, "sha256sum", stdin=large)["stdout"][:64]
        == hashlib.sha256(large.encode()).hexdigest()
    )
    assert exec_command(agent, "true", stdin=large)["exit_code"] == 0
    long_result = exec_command(agent, "yes | head -c 6000000; exit 4")
    assert long_result["exit_code"] == 4 and "of its 6000000 bytes" in long_result["notice"]
    unbounded_result = exec_command(agent, "yes")
    assert unbounded_result["code"] == "interrupted" and "256 MiB" in unbounded_result["message"]


def test_invalid_calls_reach_no_server(ssh_home, server):
    agent = ssh_home.start_mcp()
    for code, arguments in [
        ("no_key", {"host": "elsewhere"}),
        ("no_key", {"host": f"other@127.0.0.1:{server.port}"}),
        ("bad_request", {"command": " "}),
        ("bad_request", {"command": "true\0; false"}),
        ("bad_request", {"timeout_s": 0}),
        ("too_large", {"command": "x" * (128 << 10)}),
        ("too_large", {"stdin": "x" * ((8 << 20) + 1)}),
    ]:
        assert agent.call_tool("ssh_exec", **{"host": "web", "command": "true", **arguments})["code"] == code
    assert server.count_log_events() == (0, 0, 0)


def test_rejected_login_error_names_key(ssh_home, server):
    (server.directory / "authorized_keys").unlink()
    result = exec_command(ssh_home.start_mcp(), "true")
    assert (
        result["code"] == "upstream_failed" and "refused the login with the key deploy" in result["message"]
    )
    assert server.count_log_events() == (1, 0, 0)


@pytest.mark.parametrize(
    "greeting, timeout, expected_message",
    [
        (b"", 30, "handshake timed out"),
        (b"SSH-2.0-Slow\r\n", 1, "timed out after 1 s"),
        (b"220 mail\r\n" * 5000, 30, "not an SSH server"),
    ],
    ids=["silent", "stalls", "other-protocol"],
)
def test_unresponsive_or_non_ssh_server_is_reported(ssh_home, server, greeting, timeout, expected_message):
    agent = ssh_home.start_mcp()
    server.stop()
    assert exec_command(agent, "true")["code"] == "upstream_failed", "this call gets the session approved"
    with socket.create_server(("127.0.0.1", server.port)) as listener:
        connections = []

        def send_greeting():
            connections.append(listener.accept()[0])
            connections[0].sendall(greeting)

        threading.Thread(target=send_greeting, daemon=True).start()
        result = exec_command(agent, "true", timeout_s=timeout)
    assert result["code"] == "upstream_failed" and expected_message in result["message"]
    assert ssh_home.run_json("activity")[-1]["outcome"] == "failed"
