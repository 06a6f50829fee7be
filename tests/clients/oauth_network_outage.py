"""Locks while a token request is in the send queue, restores the network, and prints what arrived.

Requires a private network namespace.
"""

import json
import subprocess

from harness import Home, wait_until
from oauth_provider import add_rotating_key
from recording_server import Certificates, RecordingServer

# Only packets longer than this are dropped, so the TLS handshake completes and only the request is queued.
SCOPE = "x" * 3000


def is_request_queued():
    """Includes closed sockets, because the kernel keeps retransmitting after a graceful close."""
    sockets = subprocess.check_output(["ss", "-Htna", f"dport = :{upstream.server_port}"], text=True)
    return any(int(line.split()[2]) > len(SCOPE) for line in sockets.splitlines())


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
home = Home()
try:
    upstream = RecordingServer(Certificates(home.directory))
    add_rotating_key(home.init_vault(), upstream)
    home.run_sp("key", "edit", "api", "--scope", SCOPE)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    rule = f"tcp dport {upstream.server_port} ip length > {len(SCOPE)} drop"
    table = f"table ip outage {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
    subprocess.run(["nft", table], check=True)
    home.start_mcp().start_http(upstream.url)
    wait_until(is_request_queued, "the token request to be sent")
    home.run_sp("lock")
    subprocess.run(["nft", "flush ruleset"], check=True)
    wait_until(lambda: not is_request_queued(), "the token request to be delivered or dropped")
    home.run_sp("unlock")
    delivered_count = len(upstream.requests)
    status = home.start_mcp().call_http(upstream.url)["status"]
    print(json.dumps({"delivered_during_lock": delivered_count, "status_after_unlock": status}))
finally:
    home.close()
