"""`sp console` in real Chromium, with a virtual authenticator."""

import json
import shutil
import urllib.error
import urllib.request

import pytest
from harness import TOOLS
from playwright.sync_api import expect, sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
expect.set_options(timeout=30_000)


def launch_chromium(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


class ConsoleServer:
    """An `sp console` process and an HTTP client for it."""

    def __init__(self, home, *args, authenticate=False):
        self.process = home.spawn("--json", *(args or ["console", "--no-open"]), authenticate=authenticate)
        self.url = json.loads(self.process.stdout.readline())["url"]

    def request(self, path, body=None, token="", **headers):
        """Returns (status, headers, body). A header whose value is None is omitted."""
        default_headers = {
            "Origin": self.url[:-1],
            "Content-Type": "application/json",
            "Authorization": f"Bearer {token}",
        }
        headers = {name: value for name, value in {**default_headers, **headers}.items() if value is not None}
        request = urllib.request.Request(
            self.url + path, None if body is None else json.dumps(body).encode(), headers
        )
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read().decode()

    def post(self, path, fields=(), token="", **extra_fields):
        return json.loads(self.request(path, {"form": list(dict(fields).items()), **extra_fields}, token)[2])


class ConsolePage:
    """Page object for the console in a browser."""

    def __init__(self, browser, home, server=None):
        self.home, self.server = home, server or ConsoleServer(home)
        self.context = browser.new_context(viewport={"width": 1200, "height": 800})
        self.page = self.context.new_page()
        self.dialog = self.page.locator("#dialog")
        self.page_errors = []
        self.page.on("pageerror", lambda error: self.page_errors.append(str(error)))
        self.page.on(
            "console", lambda line: "Content Security" in line.text and self.page_errors.append(line.text)
        )
        self.page.goto(self.server.url)

    def add_virtual_authenticator(self, prf=True):
        self.devtools = self.context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        options = {"protocol": "ctap2", "ctap2Version": "ctap2_1", "transport": "internal", "hasPrf": prf}
        options |= {"hasResidentKey": True, "hasUserVerification": True, "isUserVerified": True}
        self.authenticator = self.devtools.send("WebAuthn.addVirtualAuthenticator", {"options": options})

    def click_button(self, label, row=None):
        """Clicks `label` in the open dialog, else in the row that contains `row`, else in the page."""
        scope = self.page.locator("tr, li", has_text=row) if row else self.page.locator("body")
        scope = self.dialog if self.dialog.is_visible() else scope
        scope.get_by_role("button", name=label, exact=True).first.click()

    def open_dialog(self, label, row=None):
        expect(self.dialog).to_be_hidden()
        self.click_button(label, row)
        expect(self.dialog).to_be_visible()

    def fill(self, **fields):
        for name, value in fields.items():
            control = self.dialog.locator(f"[name={name.replace('_', '-')}]:visible")
            is_select = control.evaluate("control => control.tagName") == "SELECT"
            control.select_option(value) if is_select else control.fill(value)

    def submit_secret(self, secret=None):
        field = self.page.locator("[data-secret]")
        field.fill(secret or self.home.passphrase_file.read_text().strip())
        field.press("Enter")

    def use_passkey(self):
        self.page.locator("[data-auth-method=passkey]").click()

    def authenticate(self):
        self.submit_secret()
        self.expect_text("Keys and hosts", "#nav")
        return self

    def navigate_to(self, screen):
        self.page.locator("#nav").get_by_role("link", name=screen).click()
        expect(self.page.locator("h1")).to_have_text(screen)

    def expect_text(self, text, selector="body"):
        expect(self.page.locator(selector)).to_contain_text(text)

    def make_passkey(self):
        self.navigate_to("Settings")
        self.open_dialog("Add a passkey")
        self.click_button("Make the passkey")

    def enroll_passkey(self):
        self.add_virtual_authenticator()
        self.make_passkey()
        self.expect_text("The new passkey works")
        self.submit_secret()
        self.expect_text("Passkey: This computer")
        self.navigate_to("Approvals")
        return self

    def find_serious_violations(self):
        """Returns the serious and critical axe violations in the dark and light themes."""
        self.page.evaluate((TOOLS / "node_modules/axe-core/axe.min.js").read_text())
        violations = []
        for theme in ("dark", "light"):
            self.page.emulate_media(color_scheme=theme)
            violations += self.page.evaluate("axe.run({preload: false})")["violations"]
        serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
        return [(violation["id"], node["html"]) for violation in serious for node in violation["nodes"]]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def console(browser, unlocked_home):
    """An unauthenticated console page for `unlocked_home`."""
    console = ConsolePage(browser, unlocked_home)
    yield console
    console.context.close()
    assert console.page_errors == []
