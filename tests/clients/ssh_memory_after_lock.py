"""KEY_FILE ADDRESS FINGERPRINT: logs in with an Ed25519 key over MCP and `ssh`.

Prints which encodings of the key are in gateway memory before and after a lock.
"""

import base64
import hashlib
import json
import sys
from pathlib import Path

from harness import Home


def derive_encodings(text):
    lines = text.splitlines()
    blob = base64.b64decode("".join(lines[1:-1]))
    # The private part is a 64-byte string: the seed, and then the public key.
    seed = blob[161:193]
    assert blob[157:161] == (64).to_bytes(4, "big")
    expanded = hashlib.sha512(seed).digest()
    return {
        "text": lines[4][:36].encode(),
        "seed": seed[16:],
        "scalar": expanded[8:24],
        "prefix": expanded[48:],
    }


def read_writable_memory(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, mode, *_ in map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines()):
            if mode.startswith("rw"):
                start, end = (int(address, 16) for address in span.split("-"))
                memory.seek(start)
                yield memory.read(end - start)


def find_encodings(encodings, pid):
    return sorted(
        {
            name
            for region in read_writable_memory(pid)
            for name, encoding in encodings.items()
            if encoding in region
        }
    )


key, address, host_key_fingerprint = Path(sys.argv[1]).read_text(), *sys.argv[2:]
home = Home()
try:
    home.init_vault().run_sp("unlock")
    home.run_sp("key", "add", "deploy", "--auth", "ssh", input=key)
    home.run_sp("host", "add", "web", address, "--key", "deploy", "--host-key", host_key_fingerprint)
    home.auto_approve_sessions()
    agent, shell, pid = home.start_mcp(), home.start_shell(), home.get_status()["pid"]
    assert agent.call_tool("ssh_exec", host="web", command="true")["exit_code"] == 0
    assert shell("ssh -F /dev/null web echo in") == "in"
    matches_while_unlocked = find_encodings(derive_encodings(key), pid)
    home.run_sp("lock")
    print(
        json.dumps({"unlocked": matches_while_unlocked, "locked": find_encodings(derive_encodings(key), pid)})
    )
finally:
    home.close()
