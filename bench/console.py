"""Latency of showing an approval request in the console, and of opening Activity on a million records."""

import tempfile
import time
from collections.abc import Callable

from common import fill_log, measure_interleaved, print_deadline_row
from console_fixtures import ConsolePage, launch_chromium
from harness import Home
from playwright.sync_api import Browser, sync_playwright
from recording_server import Certificates, RecordingServer

RECORD_COUNT = 1_000_000
ROUNDS = 15
# Resolves `window.painted` with the time of the first frame that contains `selector`.
OBSERVER_SCRIPT = """selector => {
    window.painted = new Promise(resolve => new MutationObserver((_, observer) => {
        if (!document.querySelector(selector)) return;
        observer.disconnect();
        requestAnimationFrame(() => resolve(Date.now() / 1000));
    }).observe(document.body, {childList: true, subtree: true}));
}"""


def measure_until_painted(console: ConsolePage, selector: str, action: Callable[[], object]) -> float:
    console.page.evaluate(OBSERVER_SCRIPT, selector)
    start = time.time()
    action()
    return console.page.evaluate("window.painted") - start


def measure_activity_load(console: ConsolePage) -> float:
    console.navigate_to("Approvals")
    return measure_until_painted(
        console, ".timeline", lambda: console.page.evaluate("location.hash = 'activity'")
    )


def measure_approval_latency(console: ConsolePage, upstream: RecordingServer) -> dict[str, float]:
    home, agent = console.home, console.home.start_mcp()
    watch_ui = home.spawn("watch", "--json")

    def deny_request() -> None:
        console.click_button("Deny")
        console.expect_text("Nothing is waiting")

    def measure_in_page() -> float:
        seconds = measure_until_painted(console, ".request", lambda: agent.start_http(upstream.url))
        watch_ui.stdout.readline()
        deny_request()
        return seconds

    def measure_in_terminal() -> float:
        start = time.time()
        agent.start_http(upstream.url)
        watch_ui.stdout.readline()
        seconds = time.time() - start
        deny_request()
        return seconds

    console.navigate_to("Approvals")
    agent.start_http(upstream.url)
    watch_ui.stdout.readline()
    home.approve_request()
    watch_ui.stdout.readline()
    console.expect_text("Allow this one call?")
    deny_request()
    return measure_interleaved(ROUNDS, page=measure_in_page, terminal=measure_in_terminal)


def main(large_home: Home, small_home: Home, browser: Browser, upstream: RecordingServer) -> None:
    fill_log(large_home, RECORD_COUNT)
    large_home.add_key("api", upstream, "--per-call")
    large_console, small_console = (
        ConsolePage(browser, home).authenticate() for home in (large_home, small_home)
    )
    large_console.navigate_to("Activity")
    large_console.expect_text("The chain verifies")
    times = measure_interleaved(
        ROUNDS,
        large=lambda: measure_activity_load(large_console),
        small=lambda: measure_activity_load(small_console),
    )
    print_deadline_row(
        "Console: Activity on a million records", times["large"], times["small"], "a new log", 0.2
    )
    times = measure_approval_latency(large_console, upstream)
    print_deadline_row(
        "Console: from a call to its approval request",
        times["page"],
        times["terminal"],
        "`sp watch --json`",
        0.1,
    )


homes = [Home().init_vault(), Home().init_vault()]
try:
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        with RecordingServer(Certificates(directory)) as upstream:
            main(homes[0], homes[1], launch_chromium(playwright), upstream)
finally:
    for home in homes:
        home.close()
