"""A gateway of another IPC version. It handles status, lock and stop, and disconnects on anything else."""

import json
import os
import socket
import sys
from pathlib import Path

state_directory = Path(sys.argv[1])
status = {"pid": os.getpid(), "vault": {"Unlocked": {"until": "2100-01-01T00:00:00Z", "away": False}}}
status["screen"] = "unwatched"
if version := int(os.environ["IPC_VERSION"]):
    status["ipc_version"] = version

listener = socket.socket(socket.AF_UNIX)
listener.bind(str(state_directory / "gateway.sock"))
listener.listen()
print("ready", flush=True)

hello = None
while hello != {"Narrow": "Stop"}:
    with listener.accept()[0] as connection:
        length = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "big")
        hello = json.loads(connection.recv(length, socket.MSG_WAITALL))
        if hello in ({"Narrow": "Lock"}, {"Narrow": "Stop"}):
            status["vault"] = "Locked"
        elif hello != {"Narrow": "Status"}:
            continue
        response = json.dumps({"Ok": status}).encode()
        connection.sendall(len(response).to_bytes(4, "big") + response)
