"""Uses a key over MCP and the proxy, and counts its copies in gateway memory before and after a lock."""

import base64
import contextlib
import json
import threading
from pathlib import Path

from harness import KEY, Home, wait_until
from recording_server import Certificates, RecordingServer

# The allocator overwrites the start of a freed block, so these patterns match the end of the key.
KEY_PATTERNS = [KEY[-14:].encode(), base64.b64encode(f"me:{KEY}".encode())[-20:-4]]


def count_key_copies(pid):
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for region in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in region.split()[0].split("-"))
            if region.split()[1].startswith("rw"):
                with contextlib.suppress(OSError):
                    memory.seek(start)
                    count += sum(map(memory.read(end - start).count, KEY_PATTERNS))
    return count


def stream_forever(handler):
    handler.write_response(None)
    handler.write_chunk(KEY + "\n")
    threading.Event().wait()


home = Home()
try:
    upstream = RecordingServer(Certificates(home.directory))
    upstream.routes["/endless"] = stream_forever
    home.init_vault().run_sp("unlock")
    home.add_key("bearer", upstream, path="/bearer")
    home.add_key("basic", upstream, "--auth", "basic:me", path="/basic")
    home.add_key("query", upstream, "--auth", "query:key", path="/endless")
    home.auto_approve_sessions()
    agent, shell = home.start_mcp(), home.start_shell()
    for path in "/bearer", "/basic":
        agent.call_http(upstream.url + path)
        shell(f"curl -s {upstream.url}{path}")
    shell.start(f"curl -s {upstream.url}/endless")
    wait_until(lambda: len(upstream.requests) == 5)
    pid = home.get_status()["pid"]
    matches_while_unlocked = count_key_copies(pid)
    home.run_sp("lock")
    shell.read_output()
    print(json.dumps({"unlocked": matches_while_unlocked, "locked": count_key_copies(pid)}))
finally:
    home.close()
