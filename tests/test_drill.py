"""`sp drill`, the acceptance test of the gateway over HTTP and SSH, through MCP and `sp run`."""

import json
import os
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import SP, Home, wait_until

NOBODY_UID = 65534
STEP_COUNT = 32


def find_processes(directory):
    """Returns the PIDs whose arguments or environment contain `directory`."""

    def references_directory(process):
        try:
            return any(
                os.fsencode(directory) in (process / part).read_bytes() for part in ("cmdline", "environ")
            )
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if references_directory(process)]


def run_drill(home, **options):
    """Returns (stdout, report), and asserts that no process or temporary file remains."""
    temp_directory = home.directory / "tmp"
    temp_directory.mkdir(exist_ok=True)
    temp_directory.chmod(0o777)
    completed = home.run_sp(
        "drill", "--out", "out", authenticate=False, env={"TMPDIR": str(temp_directory)}, **options
    )
    assert find_processes(temp_directory) == [] and list(temp_directory.iterdir()) == []
    return completed.stdout, json.loads((home.directory / "out/report.json").read_text())


@pytest.fixture
def unprivileged_home():
    drop_privileges = (
        ["setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", "--clear-groups"]
        if os.geteuid() == 0
        else []
    )
    home = Home()
    home.directory.chmod(0o777)
    home.sp_command = [*drop_privileges, "env", "PATH=/nowhere", shutil.copy(SP, home.directory)]
    yield home
    home.close()


def test_all_steps_pass_unprivileged_with_empty_path(unprivileged_home):
    output, report = run_drill(unprivileged_home)
    assert [step["result"] for step in report["steps"]] == ["passed"] * STEP_COUNT, output
    assert report["private_network"] and "the network partition" in report["real"]
    assert report["simulated"] == ["the screen lock", "sleep"]
    assert not unprivileged_home.state_directory.exists()


def test_evidence_is_self_contained_and_user_gateway_is_unchanged(unlocked_home):
    def get_gateway_state():
        return unlocked_home.get_status(), unlocked_home.run_sp("audit", "checkpoint").stdout

    before = get_gateway_state()
    output, report = run_drill(unlocked_home)
    assert get_gateway_state() == before
    assert [step["result"] for step in report["steps"]] == ["passed"] * STEP_COUNT, output
    assert report["claim"].endswith("whether the screen was locked or not.") and report["claim"] in output

    attempts = report["attempts"]
    assert len({attempt["id"] for attempt in attempts}) == len(attempts)
    routes = Counter((attempt["protocol"], attempt["via"]) for attempt in attempts)
    assert len(routes) == 4 and len(set(routes.values())) == 1
    while_locked = [attempt for attempt in attempts if attempt["vault"] == "locked"]
    assert while_locked and not any(attempt["witness"] for attempt in while_locked)

    during_outage = [attempt for attempt in attempts if attempt["expected"] in ("lost", "abandoned")]
    assert [attempt["activity"][-1]["code"] for attempt in during_outage] == ["interrupted"] * 8

    output_directory = unlocked_home.directory / "out"
    page = (output_directory / "report.html").read_text()
    assert report["claim"] in page and all(attempt["id"] in page for attempt in attempts)
    assert not re.search(r'<script|<link|src=|href="[^#]|url\(', page)
    for file in output_directory.rglob("*.*"):
        assert not re.search(rb"drill-[0-9a-f]{40}|PRIVATE KEY", file.read_bytes())
    (output_directory / "head").write_text(report["verification"]["checkpoint"])
    unlocked_home.run_sp(
        "audit",
        "verify",
        output_directory / "audit",
        "--checkpoint",
        output_directory / "head",
        authenticate=False,
    )


def test_forbidden_network_outage_is_reported_as_not_tested(empty_home):
    no_namespaces = (
        "echo 0 >/proc/sys/user/max_user_namespaces; "
        'exec setpriv --bounding-set=-all --inh-caps=-all --securebits=+noroot "$@"'
    )
    empty_home.sp_command = ["unshare", "--user", "--map-root-user", "sh", "-c", no_namespaces, "sh", SP]
    output, report = run_drill(empty_home)
    unpassed_steps = {step["id"]: step["result"] for step in report["steps"] if step["result"] != "passed"}
    assert report["passed"] and not report["private_network"]
    # Landlock, the fallback, makes neither claim.
    assert [unpassed_steps.pop(id) for id in ("7.3", "7.5")] == ["not_tested"] * 2, output
    # Older kernels let anyone filter a socket's packets.
    assert unpassed_steps in ({}, dict.fromkeys(["5.3", "5.4", "5.5"], "not_tested")), output
    assert ("the network partition" in report["real"]) == (unpassed_steps == {})


def test_noexec_temp_directory_is_reported(empty_home):
    mount = f'mount -t tmpfs -o noexec none {empty_home.directory}; exec "$@"'
    empty_home.sp_command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", SP]
    assert (
        "Set TMPDIR" in empty_home.run_sp("drill", env={"TMPDIR": str(empty_home.directory)}, status=1).stderr
    )


def test_interrupted_drill_claims_nothing_and_cleans_up(empty_home):
    temp_directory = empty_home.directory / "tmp"
    temp_directory.mkdir()
    drill_process = empty_home.spawn(
        "drill", "--json", "--out", "out", authenticate=False, env={"TMPDIR": str(temp_directory)}
    )
    assert json.loads(drill_process.stdout.readline())["id"] == "1.1"
    drill_process.send_signal(signal.SIGINT)
    assert drill_process.wait() == 1
    assert json.loads(drill_process.stdout.readlines()[-1])["claim"].startswith("Nothing is claimed")
    assert find_processes(temp_directory) == [] and list(temp_directory.iterdir()) == []


def test_killed_drill_leaves_no_process(empty_home):
    temp_directory = empty_home.directory / "tmp"
    temp_directory.mkdir()
    drill_process = empty_home.spawn(
        "drill", "--json", "--out", "out", authenticate=False, env={"TMPDIR": str(temp_directory)}
    )
    drill_process.stdout.readline()
    assert len(find_processes(temp_directory)) > 1
    drill_process.kill()
    wait_until(lambda: find_processes(temp_directory) == [], "the agents and the gateway to end")


def test_output_directory_with_other_files_is_not_overwritten(home):
    (home.directory / "notes/audit").mkdir(parents=True)
    for directory in (home.state_directory, home.directory / "notes"):
        before = sorted(directory.rglob("*"))
        assert (
            "Give another directory with --out" in home.run_sp("drill", "--out", directory, status=1).stderr
        )
        assert sorted(directory.rglob("*")) == before
    assert "cannot write to" in home.run_sp("drill", "--out", home.passphrase_file / "below", status=1).stderr
