"""Disk failures, and SIGKILL during each kind of vault write."""

import contextlib
import itertools
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from console_fixtures import ConsoleServer
from harness import KEY, PASSPHRASE, Home, is_alive, wait_until
from oauth_provider import add_rotating_key
from recording_server import RecordingServer

# Large enough that the log soon exceeds its preallocated space or needs a new segment.
PADDING = "x" * 60_000


class FaultNamespace:
    """A user and mount namespace, in which any user may mount and trace."""

    def __init__(self):
        namespace_process = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo; exec cat"]
        self.process = subprocess.Popen(namespace_process, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self.enter = [
            "nsenter",
            f"--target={self.process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        self.home = Home(self.enter)

    def run_shell(self, command):
        subprocess.run([*self.enter, "sh", "-c", command], check=True)

    def mount_small_disk(self):
        directory = self.home.state_directory
        self.run_shell(f"mkdir {directory} && mount -t tmpfs -o size=16m,mode=700 small {directory}")

    @contextlib.contextmanager
    def fill_disk(self):
        self.run_shell(f"! cat /dev/zero >{self.home.state_directory}/filler 2>/dev/null")
        yield
        self.run_shell(f"rm {self.home.state_directory}/filler")

    @contextlib.contextmanager
    def mount_read_only(self):
        self.run_shell(f"mount --bind -o ro {self.home.state_directory} {self.home.state_directory}")
        yield
        self.run_shell(f"umount {self.home.state_directory}")

    def fail_syncs(self):
        return self.inject_fault(self.home.get_status()["pid"], "fsync,fdatasync", "error=EIO")

    @contextlib.contextmanager
    def inject_fault(self, pid, syscalls, fault):
        """`sp` refuses to start under a tracer, so this attaches to one that runs."""
        faults = ["-e", f"trace={syscalls}", "-e", f"inject={syscalls}:{fault}"]
        tracer = subprocess.Popen(
            [*self.enter, "strace", "-qq", "-f", "-o", "/dev/null", *faults, f"-p{pid}"]
        )

        def is_attached():
            # A thread may exit while its status is read.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                statuses = Path(f"/proc/{pid}/task").glob("*/status")
                return all("TracerPid:\t0" not in status.read_text() for status in statuses)

        wait_until(is_attached)
        try:
            yield
        finally:
            # On SIGTERM, strace can hang while detaching from a thread that it killed.
            tracer.kill()
            tracer.wait()


@pytest.fixture
def namespace():
    namespace = FaultNamespace()
    yield namespace
    namespace.home.close()
    namespace.process.communicate()


@pytest.mark.parametrize("lock", [False, True], ids=["unlocked", "locked"])
@pytest.mark.parametrize("fault", ["fill_disk", "mount_read_only", "fail_syncs"])
def test_disk_failure_blocks_calls_and_gateway_recovers(namespace, upstream, fault, lock):
    home = namespace.home
    namespace.mount_small_disk()
    home.init_vault()
    upstream.routes["/"] = lambda handler: handler.write_response()
    home.add_key("api", upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent, shell, pid = home.start_mcp(), home.start_shell(), home.get_status()["pid"]
    assert agent.call_http(upstream.url)["status"] == 200 and shell(f"curl -s {upstream.url}") == ""

    with getattr(namespace, fault)():
        # The first calls may still succeed, in space that the log has preallocated.
        results = (agent.call_http(f"{upstream.url}/{number}/{PADDING}") for number in range(200))
        assert next(result["code"] for result in results if "code" in result) == "audit_failed"
        request_count = len(upstream.requests)
        assert agent.call_http(upstream.url)["code"] == "audit_failed"
        assert "audit_failed" in shell(f"curl -s {upstream.url}")
        if lock:
            home.run_sp("lock", authenticate=False)
            assert agent.call_http(upstream.url)["code"] == "locked"
            home.run_sp("unlock", status=1)
            assert home.get_status()["vault"] == "locked"
        assert len(upstream.requests) == request_count

    if lock:
        home.run_sp("unlock")
    assert agent.call_http(upstream.url + "/again")["status"] == 200 and home.get_status()["pid"] == pid
    home.run_sp("stop")
    assert home.run_json("audit", "verify")[0]["closed"]
    assert set(upstream.get_paths()) <= home.get_intent_paths()


def test_log_verifies_after_slow_disk_failures_under_concurrent_load(namespace, upstream):
    home = namespace.home.init_vault()
    upstream.routes["/"] = lambda handler: handler.write_response()
    home.add_key("api", upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()
    assert agent.call_http(upstream.url)["status"] == 200

    # Records arrive during each slow sync and join the failed batch, which must not outgrow one frame.
    with namespace.inject_fault(home.get_status()["pid"], "fsync,fdatasync", "error=EIO:delay_exit=1s"):
        calls = [agent.start_http(f"{upstream.url}/{number}/{PADDING}") for number in range(250)]
        assert {agent.wait_for_result(call)["code"] for call in calls} == {"audit_failed"}
        for _ in range(2):
            calls = [agent.start_http(f"{upstream.url}/{number}/{PADDING}") for number in range(70)]
            assert {agent.wait_for_result(call)["code"] for call in calls} == {"audit_failed"}

    wait_until(lambda: agent.call_http(upstream.url).get("status") == 200, "a call after the disk recovered")
    home.run_sp("stop")
    assert home.run_json("audit", "verify")[0]["closed"]
    assert any(event["event"] == "lost" for event in home.run_json("audit", "export"))


@pytest.mark.parametrize("last_command", ["stop", "unlock"])
def test_prune_works_on_full_disk(namespace, last_command):
    home = namespace.home
    namespace.mount_small_disk()
    home.init_vault()
    for command in "unlock", "stop", "unlock", last_command:
        home.run_sp(command)

    with namespace.fill_disk():
        home.run_sp("audit", "prune", "--before", "0s", "--yes")
        namespace.run_shell(f"test ! -e {home.state_directory}/audit/00000001.log")
        home.run_sp("audit", "verify")
    assert_opens_and_verifies(home)


def test_refresh_token_received_during_slow_write_is_kept(namespace, upstream):
    home = namespace.home.init_vault()
    add_rotating_key(home, upstream)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()
    upstream.before_grant = lambda: wait_until(
        lambda: list(home.state_directory.glob(".vault-*")), "a write of the vault"
    )
    syscall = agent.start_http(upstream.url + "/401")
    wait_until(lambda: upstream.used_refresh_tokens)
    with namespace.inject_fault(home.get_status()["pid"], "fsync", "delay_enter=500ms"):
        home.run_sp("unlock")
    assert agent.wait_for_result(syscall)["status"] == 401
    upstream.before_grant = lambda: None
    assert agent.call_http(upstream.url)["status"] == 200
    assert len(set(upstream.used_refresh_tokens)) == len(upstream.used_refresh_tokens) == 2


HOST_KEY_FINGERPRINT = "SHA256:" + "A" * 43
APPROVAL_PIN = "2468"


@dataclass
class Baseline:
    """The state immediately before a write, and the server that the key `api` is bound to."""

    upstream: RecordingServer
    vault_bytes: bytes
    event_count: int

    @classmethod
    def capture(cls, home, upstream):
        event_count = len(home.run_json("audit", "export"))
        return cls(upstream, (home.state_directory / "vault").read_bytes(), event_count)

    def has_new_event(self, home, kind):
        events = home.run_json("audit", "export")
        return any(event["event"] == kind and event["seq"] > self.event_count for event in events)


def read_listing(command, home, _baseline):
    """Returns the rows of `command`, without the random fields of a new entry."""
    return str([row.get("kind") or {**row, "placeholder": 0} for row in home.run_json(*command.split())])


def read_sent_credential(home, baseline):
    home.run_sp("unlock")
    agent = home.start_mcp()
    call_id = agent.start_http(baseline.upstream.url)
    home.approve_request()
    assert agent.wait_for_result(call_id)["status"] == 200
    return baseline.upstream.requests[-1].headers["Authorization"]


def is_pin_accepted(home, baseline):
    home.run_sp("unlock")
    console_server, credentials = ConsoleServer(home), {"secret": home.passphrase_file.read_text()}
    token = console_server.post("execute", {"step": "refresh"}, authentication=credentials)["token"]
    home.start_mcp().start_http(baseline.upstream.url)
    form = {"step": "approve", "id": home.wait_for_approval_request()["id"]}
    response = console_server.post("execute", form, token, authentication={"secret": APPROVAL_PIN})
    console_server.process.kill()
    return "error" not in response


def is_vault_saved(event_kind, home, baseline):
    """Also asserts the write order: a saved vault implies that `event_kind` is in the log."""
    is_saved = (home.state_directory / "vault").read_bytes() != baseline.vault_bytes
    assert not is_saved or baseline.has_new_event(home, event_kind)
    return is_saved


def is_prune_committed(home, baseline):
    """Also asserts that no segment is deleted before the vault is anchored after the `pruned` event."""
    is_committed = is_vault_saved("pruned", home, baseline)
    assert is_committed or (home.state_directory / "audit/00000001.log").exists()
    return is_committed


list_keys, list_slots = partial(read_listing, "key list"), partial(read_listing, "slot list")
# The command, its standard input, and a function that returns the state that the command changes.
WRITES = {
    "key add": ("key add new --host new.test", KEY, list_keys),
    "key edit": ("key edit api --read-only", "", list_keys),
    "key rotate": ("key rotate api", "another-value", read_sent_credential),
    "key remove": ("key remove api --yes", "", list_keys),
    "host add": (
        f"host add web me@web.test --key deploy --host-key {HOST_KEY_FINGERPRINT}",
        "",
        partial(read_listing, "host list"),
    ),
    "config set": ("config set auto-lock 1h", "", partial(read_listing, "config get")),
    "pin set": ("pin set", APPROVAL_PIN, is_pin_accepted),
    "slot add": ("slot add recovery", "", list_slots),
    "slot remove": ("slot remove passphrase --yes", "", list_slots),
    "prune": ("audit prune --before 0s --yes", "", is_prune_committed),
    "unlock": ("unlock", "", partial(is_vault_saved, "unlocked")),
    "lock": ("lock", "", partial(is_vault_saved, "locked")),
}


def kill_at_each_sync(run_trial):
    """Calls `run_trial` with SIGKILL at the first sync, the second, and so on until the process survives.

    The vault is synced before and after its rename, and the log before and after the vault.
    """
    for syscall in "fsync", "fdatasync":
        first_survived = next(
            sync_index
            for sync_index in itertools.count(1)
            if run_trial(syscall, f"signal=KILL:when={sync_index}")
        )
        assert first_survived > 1, f"the process was never killed at {syscall}"


def assert_opens_and_verifies(home):
    home.run_sp("unlock")
    home.run_sp("stop")
    assert home.run_json("audit", "verify")[0]["closed"]


@pytest.mark.parametrize("write", WRITES)
def test_killed_write_is_atomic(namespace, upstream, write):
    home, (command, input, read_state) = namespace.home.init_vault(), WRITES[write]
    home.add_key("api", upstream)
    home.run_sp("key", "add", "deploy", "--auth", "ssh", "--generate")
    backup = shutil.copytree(home.state_directory, home.directory / "backup")

    def run_trial(syscall, fault):
        shutil.rmtree(home.state_directory)
        shutil.copytree(backup, home.state_directory)
        home.run_sp("unlock")
        baseline = Baseline.capture(home, upstream)
        with namespace.inject_fault(pid := home.get_status()["pid"], syscall, fault):
            home.run_sp(*command.split(), input=input, status=None)
        survived = home.get_status().get("pid") == pid
        wait_until(lambda: survived or not is_alive(pid))
        (completed_states if survived else killed_states).add(read_state(home, baseline))
        assert_opens_and_verifies(home)
        return survived

    initial_state = read_state(home, Baseline.capture(home, upstream))
    home.run_sp("stop")
    killed_states, completed_states = set(), set()
    kill_at_each_sync(run_trial)
    [final_state] = completed_states
    assert final_state != initial_state, f"read_state does not show the effect of `{command}`"
    assert killed_states == {initial_state, final_state}


def test_killed_init_leaves_complete_vault_or_none(namespace):
    home = namespace.home
    os.mkfifo(pipe := home.directory / "pipe")

    def run_trial(syscall, fault):
        shutil.rmtree(home.state_directory, ignore_errors=True)
        init = home.spawn("init", "--passphrase-file", pipe, authenticate=False)
        with pipe.open("w") as passphrase, namespace.inject_fault(init.pid, syscall, fault):
            passphrase.write(PASSPHRASE)
            passphrase.close()
            init.wait()
        if home.get_status()["vault"] == "absent":
            home.run_sp("init")
        assert_opens_and_verifies(home)
        return init.returncode == 0

    kill_at_each_sync(run_trial)
