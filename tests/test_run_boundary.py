"""What the launcher's port and the gateway's socket give to processes that hold no approval."""

import json
import os
import socket
import subprocess

from clients.socket_agent import receive_message, send_message
from harness import find_free_port
from recording_server import RecordingServer

AS_OTHER_USER = (
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if os.geteuid() == 0
    else ["sudo", "--non-interactive", "--user=nobody"]
)


def test_other_user_cannot_use_launcher_port(unlocked_home):
    proxy_url = unlocked_home.start_shell(["--no-sandbox"])("echo $HTTPS_PROXY")
    with RecordingServer() as unbound:
        curl = ["curl", "-qs", "--noproxy", "", "--proxy", proxy_url, unbound.url]
        assert json.loads(subprocess.check_output([*AS_OTHER_USER, *curl])).get("code") == "out_of_scope"
        assert subprocess.run([*AS_OTHER_USER, *curl, "--proxytunnel"]).returncode != 0
        assert unbound.connections == 0
        assert "headers" in json.loads(subprocess.check_output(curl))


def test_closed_port_is_a_failed_connection(unlocked_home):
    url = f"http://localhost:{find_free_port()}/"
    completed = unlocked_home.run_agent("curl", "-s", "-w", "%{http_code}", url, status=None)
    assert completed.returncode != 0 and completed.stdout == "000"


def read_attach_responses(home):
    """Returns the gateway's responses to the first message of a launcher, in each IPC version."""
    request = {"Run": {"scope": None, "authority": {"name": "00" * 6, "pem": ""}}}
    responses = b""
    for hello in request, {"Versioned": {"version": 1, "request": request}}:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(home.state_directory / "gateway.sock"))
            send_message(connection, hello)
            responses += receive_message(connection)
    return responses.decode()


def test_upstream_proxy_password_stays_in_gateway(unlocked_home):
    address = f"127.0.0.1:{find_free_port()}"
    proxy_url = f"http://proxy-user:proxy-password@{address}"
    unlocked_home.run_sp("config", "set", "upstream-proxy", "-", input=proxy_url)
    for command in "status", "lock":
        unlocked_home.run_sp(command)
        responses = read_attach_responses(unlocked_home)
        assert address in responses
        assert "proxy-password" not in responses and "proxy-user" not in responses
