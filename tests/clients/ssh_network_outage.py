"""Aborts commands that wait in the socket's send queue, restores the network, and prints those that ran.

Requires a private network namespace.
"""

import json
import subprocess

from harness import Home, wait_until
from sshd import Sshd, add_host, generate_key

# Only packets longer than this are dropped, so the channel opens and only the command is queued.
PADDING = "x" * 600


def drop_commands():
    rule = f"tcp dport {server.port} ip length > {len(PADDING)} drop"
    subprocess.run(
        ["nft", f"table ip outage {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"],
        check=True,
    )


def is_command_queued():
    """Includes closed sockets, because the kernel keeps retransmitting after a graceful close."""
    sockets = subprocess.check_output(["ss", "-Htna", f"dport = :{server.port}"], text=True)
    return any(int(line.split()[2]) > len(PADDING) for line in sockets.splitlines())


def run_attempt(name, start, abort):
    drop_commands()
    call_id = start(f"touch ~/{name} # {PADDING}")
    wait_until(is_command_queued, "the command to be sent")
    abort(call_id)
    subprocess.run(["nft", "flush ruleset"], check=True)
    wait_until(lambda: not is_command_queued(), "the command to be delivered or dropped")
    # The next attempt needs an authenticated connection.
    assert agent.call_tool("ssh_exec", host="web", command="true")["exit_code"] == 0
    assert shell("ssh -F /dev/null web echo in") == "in"


def start_command(command, timeout_s=50):
    return agent.start_tool_call("ssh_exec", host="web", command=command, timeout_s=timeout_s)


def wrap_with_log_wait(action):
    def abort(call_id):
        interrupted_count = len([row for row in home.run_json("activity") if row["code"] == "interrupted"])
        action(call_id)
        wait_until(
            lambda: (
                len([row for row in home.run_json("activity") if row["code"] == "interrupted"])
                > interrupted_count
            )
        )

    return abort


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
home, server = Home(), Sshd()
try:
    home.init_vault().run_sp("unlock")
    server.authorize(generate_key(home, "deploy"))
    add_host(home, "web", server)
    home.auto_approve_sessions()
    agent, shell = home.start_mcp(), home.start_shell()
    agent.call_tool("ssh_exec", host="web", command="true")
    run_attempt("not-aborted", start_command, lambda _: None)
    server.wait_for_file("not-aborted")
    run_attempt("timeout", lambda command: start_command(command, timeout_s=6), agent.wait_for_result)
    cancel = wrap_with_log_wait(
        lambda request_id: agent.send(
            {"method": "notifications/cancelled", "params": {"requestId": request_id}}
        )
    )
    run_attempt("cancelled", start_command, cancel)
    kill = wrap_with_log_wait(lambda _: shell("kill -KILL $!"))
    run_attempt("killed", lambda command: shell(f"ssh -F /dev/null web '{command}' &"), kill)
    print(
        json.dumps(
            [
                name
                for name in ("not-aborted", "timeout", "cancelled", "killed")
                if (server.directory / name).exists()
            ]
        )
    )
finally:
    home.close()
    server.close()
