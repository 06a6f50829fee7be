"""An SSH key is erased from memory on lock, and an aborted command is never delivered."""

import json
import os
import subprocess
import sys

from harness import ROOT, SP
from sshd import generate_key_file, read_public_key

pytest_plugins = ["ssh_fixtures"]


def run_script(name, unshare, *arguments):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "SP_BIN": SP}
    command = ["unshare", *unshare, sys.executable, ROOT / "tests/clients" / name, *arguments]
    return json.loads(subprocess.check_output(command, env=env))


def test_lock_erases_ssh_key_from_gateway_memory(server):
    key = generate_key_file(server.directory / "key")
    server.authorize(read_public_key(key))
    as_root = ["--map-root-user"] if os.geteuid() else []
    encodings = run_script(
        "ssh_memory_after_lock.py", as_root, key, server.address, server.host_key_fingerprint
    )
    assert encodings == {"unlocked": ["text"], "locked": []}


def test_aborted_command_is_never_delivered():
    with_capabilities = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    assert run_script("ssh_network_outage.py", ["--net", *with_capabilities]) == ["not-aborted"]
