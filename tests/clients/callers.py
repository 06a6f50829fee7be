"""URL CHANNEL=COUNT...: runs COUNT calling threads per channel until standard input closes.

Each call has a unique name, which its target records. Prints [name, start time, outcome] for each.
"""

import http.client
import itertools
import json
import ssl
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

from harness import McpClient

URL = sys.argv[1]
TLS_CONTEXT = ssl.create_default_context()
# Seconds to back off after a refusal, which leaves CPU time for the operator's commands.
BACKOFF_SECONDS = {"proxy": 0.1, "http_request": 0.1, "ssh_exec": 0.1, "ssh": 0.3}
mcp = McpClient(subprocess.Popen(["sp", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
call_numbers, calls, stop_event, thread_state = itertools.count(), [], threading.Event(), threading.local()


def call_proxy(name):
    if not hasattr(thread_state, "connection"):
        thread_state.connection = http.client.HTTPSConnection(urlsplit(URL).netloc, context=TLS_CONTEXT)
    try:
        thread_state.connection.request("POST", f"/{name}", "body")
        response = thread_state.connection.getresponse()
        response.read()
        return response.getheader("sealpoint-refusal", "done")
    except (OSError, http.client.HTTPException):
        thread_state.connection.close()
        return "broken"


def build_timestamp_command(name):
    return f'echo {name} $(date +%s.%N) >>"$HOME/arrivals"'


def call_ssh(name):
    completed = subprocess.run(
        ["ssh", "-n", "web", build_timestamp_command(name)], capture_output=True, text=True
    )
    return "locked" if "locked:" in completed.stderr else "broken" if completed.returncode else "done"


CHANNELS = {
    "proxy": call_proxy,
    "http_request": lambda name: mcp.call_http(f"{URL}/{name}", "POST", body="body").get("code", "done"),
    "ssh_exec": lambda name: mcp.call_tool("ssh_exec", host="web", command=build_timestamp_command(name)).get(
        "code", "done"
    ),
    "ssh": call_ssh,
}


def call_until_stopped(channel):
    while not stop_event.is_set():
        name, start_time = f"{channel}-{next(call_numbers)}", time.time()
        calls.append([name, start_time, outcome := CHANNELS[channel](name)])
        if outcome != "done":
            stop_event.wait(BACKOFF_SECONDS[channel])


counts = [argument.split("=") for argument in sys.argv[2:]]
threads = [
    threading.Thread(target=call_until_stopped, args=[name])
    for name, count in counts
    for _ in range(int(count))
]
for thread in threads:
    thread.start()
print("calling", flush=True)
sys.stdin.read()
stop_event.set()
for thread in threads:
    thread.join()
json.dump(calls, sys.stdout)
