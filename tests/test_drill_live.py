"""`sp drill --live` and `sp witness`, with a script in place of the operator."""

import json
import re
import signal
import subprocess

import pytest
from desktop import MockDesktop
from harness import PASSPHRASE, Home, Terminal, wait_until

pytestmark = pytest.mark.timeout(300)
OUTAGE_STEPS = ["5.3", "5.4", "5.5"]


def follow_instructions(home, terminal, handlers):
    """Runs until the drill exits. `handlers` maps an instruction's prefix to a line to type or a callback."""

    def resolve_requests(line):
        for approval_request in line.rpartition(": ")[2].split():
            home.run_sp(line.split()[0].lower(), approval_request)

    def list_instructions():
        return re.findall(r"^  > (.*)", terminal.capture_screen(), re.MULTILINE)

    handlers, handled_count = {"Approve": resolve_requests, "Deny": resolve_requests, **handlers}, 0
    while True:
        wait_until(
            lambda handled_count=handled_count: (
                list_instructions()[handled_count:] or "[exit" in terminal.capture_screen()
            ),
            "the drill",
            90,
        )
        if not (lines := list_instructions()[handled_count:]):
            return terminal.capture_screen()
        handler = next(handler for prefix, handler in handlers.items() if lines[0].startswith(prefix))
        terminal.type_line(handler) if isinstance(handler, str) else handler(lines[0])
        handled_count += 1


def start_live_drill(home, *flags, authenticate=True):
    return Terminal(
        home, "drill", "--live", "--out", "out", *flags, authenticate=authenticate, width=160, height=200
    )


def read_report(home):
    return json.loads((home.directory / "out/report.json").read_text())


def get_unpassed_steps(home):
    return {step["id"]: step["result"] for step in read_report(home)["steps"] if step["result"] != "passed"}


def assert_cleaned_up(home, keys=()):
    assert [key["name"] for key in home.run_json("key", "list")] == list(keys)
    assert home.run_json("host", "list") == []
    assert home.get_status()["vault"] == "locked"


def test_full_plan_with_desktop_pause_and_resume(home, upstream):
    home.add_key("api", upstream)
    desktop = MockDesktop(home).start()
    terminal = start_live_drill(home, authenticate=False)
    terminal.answer_prompt("Passphrase", PASSPHRASE)
    terminal.answer_prompt("Start the live drill?", "y")
    terminal.answer_prompt("How long should the screen stay locked", "a while")
    terminal.answer_prompt("is not a time", "1s")
    handlers = {
        "Lock the screen": lambda _: desktop.set_locked(True),
        "Unlock the screen": lambda _: desktop.set_locked(False),
        "Put the machine to sleep for": "y",
        "Put the machine to sleep now": lambda _: (desktop.set_locked(True), desktop.sleep(), desktop.wake()),
        "Restart the machine": "y",
    }
    screen = follow_instructions(home, terminal, handlers)
    assert "sp drill --live --resume" in screen and "[exit 0]" in screen, screen
    assert_cleaned_up(home, ["api"])

    # Simulates a reboot: the gateway stops, and the boot time is later than the pause.
    home.run_sp("stop")
    (home.directory / "out/report.json").write_text(
        json.dumps({**read_report(home), "paused": "2001-01-01T00:00:00Z"})
    )
    screen = follow_instructions(home, start_live_drill(home, "--resume"), {})
    assert "[exit 0]" in screen, screen
    # Outside a private network namespace, dropping local packets depends on the kernel and the user.
    assert get_unpassed_steps(home) in ({}, dict.fromkeys(OUTAGE_STEPS, "not_tested"))
    result = read_report(home)
    assert result["simulated"] == [] and {"the screen lock", "sleep"} < set(result["real"])
    assert result["claim"].endswith("whether the screen was locked or not.")
    assert '"lock"' in result["policy"] and '"continue"' not in result["policy"]
    assert_cleaned_up(home, ["api"])
    assert upstream.requests == []


@pytest.fixture
def namespaced_home():
    """A home in a private network namespace, and a function that runs a command in that namespace."""
    setup = "ip link set lo up; echo; read _"
    namespace_process = subprocess.Popen(["unshare", "-Urn", "sh", "-c", setup], stdin=-1, stdout=-1)
    namespace_process.stdout.readline()
    enter = ["nsenter", "--target", str(namespace_process.pid), "--user", "--net", "--preserve-credentials"]
    home = Home(prefix=enter).init_vault()
    yield home, lambda *command: subprocess.run([*enter, *command], check=True)
    home.close()
    namespace_process.kill()
    namespace_process.wait()


def test_separate_recording_server_and_manual_outage(namespaced_home):
    home, run_in_namespace = namespaced_home
    server_process = home.spawn("witness", "--json", "--host", "127.0.0.2", authenticate=False)
    ticket = json.loads(server_process.stdout.readline())["ticket"]
    terminal = start_live_drill(home, "--yes", "--wait", "1s", "--witness", ticket)
    drop = "table ip outage { chain in { type filter hook input priority 0; ip daddr 127.0.0.2 drop; }; }"
    handlers = {
        "Put the machine to sleep": "n",
        "Restart the machine": "n",
        "Can you disconnect": "y",
        "Disconnect": lambda _: (run_in_namespace("nft", drop), terminal.type_line("y")),
        "Connect": lambda _: (run_in_namespace("nft", "delete table ip outage"), terminal.type_line("y")),
    }
    screen = follow_instructions(home, terminal, handlers)
    assert "[exit 0]" in screen, screen
    assert get_unpassed_steps(home) == dict.fromkeys(["2.C-lock", "2.D", "5.1", "5.7"], "not_tested"), screen
    assert read_report(home)["claim"].endswith("A locked screen was not tested.")
    server_process.send_signal(signal.SIGINT)
    assert [json.loads(line) for line in server_process.stdout] == read_report(home)["arrivals"]
    assert server_process.wait() == 0

    stopped = start_live_drill(home, "--yes", "--wait", "1s", "--witness", ticket).wait_for_text("[exit 1]")
    assert "cannot use the recording server at 127.0.0.2" in stopped
    assert_cleaned_up(home)


@pytest.mark.parametrize("interruption", ["ctrl-c", "hang-up"])
def test_interrupted_drill_removes_its_keys(home, interruption):
    terminal = start_live_drill(home, "--yes", "--wait", "1s")
    terminal.wait_for_text("Approve these requests")
    assert len(home.run_json("key", "list")) == 4
    terminal.press_keys("C-c") if interruption == "ctrl-c" else terminal.kill()
    wait_until((home.directory / "out/report.html").exists, "the report")
    assert_cleaned_up(home)
    assert read_report(home)["claim"].startswith("Nothing is claimed")


def test_live_drill_requires_authentication_terminal_and_valid_ticket(home):
    assert "not_operator" in home.run_sp("drill", "--live", authenticate=False, status=77).stderr
    assert "requires an operator" in home.run_sp("drill", "--live", "--yes", status=1).stderr
    assert "invalid or truncated ticket" in home.run_sp("drill", "--live", "--witness", "x", status=2).stderr
    assert "no paused drill" in start_live_drill(home, "--resume").wait_for_text("[exit 1]")
    assert home.get_status()["gateway"] == "stopped"
