"""Runs the built `sp` binary as an operator and as an agent."""

import itertools
import json
import os
import queue
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SP = os.environ.get("SP_BIN", str(ROOT / "target/debug/sp"))
TOOLS = Path(os.environ.get("SP_TOOLS", Path.home() / ".cache/sealpoint/tools"))
PASSPHRASE = "plum orchard lantern seventy"
KEY = "sk-live-7Hq2Zx9Lm4Vb8Nc1Rt6Yw3Pd5"
# Writable in every sandbox. conftest.py adds pytest's temporary directory.
SHARED_DIRECTORIES = []


def build_marker(secret):
    """Returns the text that replaces `secret` in a response."""
    unit = "****SP_REDACTED*" if len(secret) >= 16 else "*SP_RDT*"
    return (unit * (len(secret) // len(unit))).ljust(len(secret), "*")


def wait_until(condition, description="a condition", timeout=30, interval=0.02):
    """Polls `condition()` every `interval` seconds and returns its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval)
    return value


def find_free_port():
    """Leaves the port in TIME_WAIT, so that the kernel is unlikely to assign it to another socket."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def read_memory_mib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()).group(1)) / 1024


class Home:
    """A temporary home directory with its own state directory. `prefix` wraps each `sp` command."""

    def __init__(self, prefix=(), binary=SP):
        self.directory = Path(tempfile.mkdtemp(prefix="sp-"))
        self.state_directory = self.directory / ".sealpoint"
        self.passphrase_file = self.directory / "passphrase"
        self.passphrase_file.write_text(PASSPHRASE + "\n")
        self.sp_command = [*prefix, str(binary)]
        self.env = {
            "HOME": str(self.directory),
            "PATH": f"{Path(binary).parent}:{TOOLS}/venv/bin:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "NODE_PATH": str(TOOLS / "node_modules"),
            # Isolates the gateway from the host's D-Bus, whose screen lock would lock the vault.
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self.directory}/no-bus",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.directory}/no-bus",
        }
        self.children = []
        self.working_directory = self.directory
        # Tests exchange files with their agents through these directories, which may be inside /tmp.
        self.sandbox_options = [f"--allow-write={self.directory}"]
        if not prefix:
            self.sandbox_options += [
                f"--allow-read={ROOT}",
                *(f"--allow-write={path}" for path in SHARED_DIRECTORIES),
            ]

    def build_command(self, *args, authenticate=True):
        if args[:1] == ("run",) and "--no-sandbox" not in args:
            args = ("run", *self.sandbox_options, *args[1:])
        return [
            *self.sp_command,
            *(["--passphrase-file", str(self.passphrase_file)] if authenticate else []),
            *map(str, args),
        ]

    def run_sp(self, *args, input="", status=0, authenticate=True, env=None, timeout=90):
        """Runs `sp` and asserts its exit status. `status=None` accepts any."""
        completed = subprocess.run(
            self.build_command(*args, authenticate=authenticate),
            input=input,
            env={**self.env, **(env or {})},
            cwd=self.working_directory,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            start_new_session=True,
        )
        assert status in (None, completed.returncode), (
            f"sp {args}: {completed.returncode}\n{completed.stdout}{completed.stderr}"
        )
        return completed

    def spawn(self, *args, authenticate=True, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        child = subprocess.Popen(
            self.build_command(*args, authenticate=authenticate),
            env={**self.env, **(env or {})},
            cwd=self.working_directory,
            start_new_session=True,
            **{**pipes, **options},
        )
        self.children.append(child)
        return child

    def run_json(self, *args, **options):
        return [json.loads(line) for line in self.run_sp("--json", *args, **options).stdout.splitlines()]

    def init_vault(self):
        """Creates the vault. Later commands authenticate with the recovery key, which skips Argon2."""
        self.passphrase_file.write_text(self.run_json("init")[0]["recovery_key"])
        return self

    def get_status(self):
        return self.run_json("status", authenticate=False)[0]

    def add_key(self, name, server, *flags, value=KEY, path=""):
        """Adds a key bound to `server.address` that trusts `server.ca`."""
        self.run_sp(
            "key", "add", name, "--host", server.address + path, "--ca", server.ca, *flags, input=value
        )

    def get_intent_paths(self):
        """Returns the path of each HTTP call that has an `intent` event."""
        intents = (event for event in self.run_json("audit", "export") if event["event"] == "intent")
        return {"/" + intent["call"]["target"].partition("/")[2] for intent in intents}

    def wait_for_approval_request(self, kind="session"):
        """Returns the first pending approval request of `kind`."""
        return wait_until(
            lambda: [row for row in self.run_json("pending") if row["kind"] == kind],
            f"a {kind} approval request",
        )[0]

    def approve_request(self, kind="session"):
        approval_request = self.wait_for_approval_request(kind)
        self.run_sp("approve", approval_request["id"])
        return approval_request

    def auto_approve_sessions(self):
        """Approves every session request in a background thread until the gateway stops."""
        watch_ui = self.spawn("watch", "--json", stderr=subprocess.DEVNULL)

        def approve_each():
            for approval_request in map(json.loads, watch_ui.stdout):
                if approval_request["kind"] == "session":
                    self.run_sp("approve", approval_request["id"], status=None)

        threading.Thread(target=approve_each, daemon=True).start()

    def run_agent(self, *command, flags=(), **options):
        """Runs `command` under `sp run`, without operator authentication."""
        return self.run_sp("run", *flags, "--", *command, authenticate=False, **options)

    def start_shell(self, flags=(), env=None):
        return Shell(self.spawn("run", *flags, "--", "sh", authenticate=False, env=env))

    def start_mcp(self):
        return McpClient(self.spawn("mcp", authenticate=False))

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        self.run_sp("stop", authenticate=False, status=None)
        shutil.rmtree(self.directory, ignore_errors=True)


class Shell:
    """A long-lived shell process that executes one command at a time."""

    END_MARKER = "--end--"

    def __init__(self, process):
        self.process = process
        assert self("echo ready") == "ready"

    def start(self, command):
        self.process.stdin.write(f"{{ {command}\n}} </dev/null 2>&1; printf '\\n%s\\n' {self.END_MARKER}\n")
        self.process.stdin.flush()

    def read_output(self):
        lines = itertools.takewhile(lambda line: line != self.END_MARKER + "\n", self.process.stdout)
        return "".join(lines).strip()

    def __call__(self, command):
        self.start(command)
        return self.read_output()


class McpClient:
    """A minimal MCP client over the standard input and output of `process`."""

    def __init__(self, process, name="test-client"):
        self.process = process
        self.request_ids = itertools.count(1)
        self.response_queues = {}
        self.write_lock = threading.Lock()
        threading.Thread(target=self._read_responses, daemon=True).start()
        client = {"name": name, "version": "1"}
        parameters = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self.wait_for_response(self.send_request("initialize", parameters))
        self.send({"method": "notifications/initialized"})

    def _read_responses(self):
        for message in map(json.loads, self.process.stdout):
            self._get_response_queue(message.get("id")).put(message)

    def _get_response_queue(self, request_id):
        return self.response_queues.setdefault(request_id, queue.Queue())

    def send(self, message):
        with self.write_lock:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
            self.process.stdin.flush()

    def send_request(self, method, params):
        request_id = next(self.request_ids)
        self.send({"id": request_id, "method": method, "params": params})
        return request_id

    def wait_for_response(self, request_id):
        return self._get_response_queue(request_id).get(timeout=60)

    def start_tool_call(self, tool, **arguments):
        return self.send_request("tools/call", {"name": tool, "arguments": arguments})

    def wait_for_result(self, request_id):
        """Returns the call's structured result, which has a `code` if it was refused."""
        result = self.wait_for_response(request_id)["result"]
        assert result.get("isError", False) == ("code" in result["structuredContent"]), result
        return result["structuredContent"]

    def call_tool(self, tool, **arguments):
        return self.wait_for_result(self.start_tool_call(tool, **arguments))

    def start_http(self, url, method="GET", **arguments):
        return self.start_tool_call("http_request", method=method, url=url, **arguments)

    def call_http(self, url, method="GET", **arguments):
        return self.wait_for_result(self.start_http(url, method, **arguments))


class Terminal:
    """An `sp` command running in a dedicated tmux server."""

    def __init__(self, home, *args, width=110, height=40, authenticate=False):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(home.directory / f"tmux-{id(self)}")]
        command = (
            shlex.join(home.build_command(*args, authenticate=authenticate)) + '; echo "[exit $?]"; exec cat'
        )
        new_session = ["new-session", "-d", "-x", str(width), "-y", str(height), "sh", "-c", command]
        subprocess.run([*self.tmux, *new_session], env=home.env, cwd=home.working_directory, check=True)
        home.children.append(self)

    def capture_screen(self):
        return subprocess.check_output([*self.tmux, "capture-pane", "-p", "-J"], text=True)

    def wait_for_text(self, text):
        try:
            return wait_until(lambda: text in (screen := self.capture_screen()) and screen, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen shows:\n{self.capture_screen()}") from None

    def press_keys(self, *keys):
        subprocess.run([*self.tmux, "send-keys", *keys], check=True)

    def type_line(self, line):
        self.press_keys("-l", "--", line)
        self.press_keys("Enter")

    def answer_prompt(self, prompt, line):
        self.wait_for_text(prompt)
        self.type_line(line)

    def kill(self):
        subprocess.run([*self.tmux, "kill-server"], capture_output=True)

    def wait(self):
        pass
