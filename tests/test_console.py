"""The console's screens in Chromium. The recording server shows which calls were sent."""

from age_plugin import MockDevice
from console_fixtures import ConsolePage, ConsoleServer
from harness import KEY, PASSPHRASE, McpClient, Terminal, wait_until
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures", "ssh_fixtures"]

MARKUP = '</dd><img src=/planted onerror="window.planted=1"><button data-post=/restrict>'
SECOND_KEY = "sk-second-4Rt8Yw2Pd6Lm9Vb3"


def test_passkey_workflow_from_enrollment_to_revocation(console, unlocked_home, upstream):
    console.authenticate().enroll_passkey()
    console.click_button("Lock")
    console.expect_text("Locked", "#vault-state")
    agent = unlocked_home.start_mcp()
    assert agent.call_http(upstream.url + "/locked")["code"] == "locked"

    console.page.reload()
    console.use_passkey()
    console.expect_text("Nothing is waiting")
    call_id = agent.start_http(upstream.url + "/approved")
    console.expect_text("A program wants to use your keys")
    assert console.find_serious_violations() == []
    console.open_dialog("Approve")
    assert console.find_serious_violations() == []
    assert upstream.connections == 0
    console.use_passkey()
    assert agent.wait_for_result(call_id)["status"] == 200

    console.navigate_to("Keys and hosts")
    console.open_dialog("Add a key")
    console.dialog.get_by_text("More options").click()
    console.fill(
        name="second", value=SECOND_KEY, hosts=upstream.address + "/second", ca=upstream.ca.read_text()
    )
    console.fill(per_call="always")
    assert console.find_serious_violations() == []
    console.use_passkey()
    console.expect_text("Added second:")
    console.navigate_to("Approvals")
    call_id = agent.start_http(upstream.url + "/second/denied", key="second")
    console.expect_text("/second/denied")
    console.click_button("Deny")
    assert agent.wait_for_result(call_id)["code"] == "denied"
    call_id = agent.start_http(upstream.url + "/second/allowed", key="second")
    console.expect_text("/second/allowed")
    console.open_dialog("Approve")
    console.use_passkey()
    assert agent.wait_for_result(call_id)["status"] == 200

    for screen in ("Activity", "Keys and hosts", "Settings", "Sessions"):
        console.navigate_to(screen)
        assert console.find_serious_violations() == []
        assert KEY not in console.page.content() and SECOND_KEY not in console.page.content()
    console.click_button("Revoke")
    console.expect_text("No agent is connected")
    assert agent.call_http(upstream.url + "/revoked")["code"] == "revoked"

    sent = [(request.path, request.headers["Authorization"]) for request in upstream.requests]
    assert sent == [("/approved", f"Bearer {KEY}"), ("/second/allowed", f"Bearer {SECOND_KEY}")]
    assert console.context.cookies() == []
    assert console.page.evaluate("localStorage.length + sessionStorage.length") == 0
    assert console.page.url == console.server.url + "#sessions"


def test_agent_markup_is_escaped(console, unlocked_home, upstream):
    unlocked_home.run_sp("key", "edit", "api", "--per-call")
    console.authenticate()
    agent = McpClient(unlocked_home.spawn("mcp", authenticate=False), name=MARKUP)
    call_id = agent.start_http(upstream.url + "/<b>x", "POST", body=MARKUP + "\u202e")
    console.expect_text(MARKUP[:30], ".claim")
    unlocked_home.approve_request()
    console.expect_text(MARKUP, "pre")
    assert "\u202e" not in console.page.content()
    console.open_dialog("Approve")
    console.expect_text(MARKUP, "#dialog pre")
    assert console.page.locator("main img, dialog img").count() == 0
    assert console.page.evaluate("window.planted") is None
    console.click_button("Cancel")
    console.click_button("Deny")
    assert agent.wait_for_result(call_id)["code"] == "denied"
    assert upstream.requests == []


def test_pin_approves_and_resumable_sessions_start_unchecked(console, unlocked_home, upstream):
    console.authenticate().navigate_to("Settings")
    console.open_dialog("Change", row="Approval PIN")
    console.fill(new="4711", again="4711")
    console.submit_secret()
    console.expect_text("The approval PIN is set")
    console.navigate_to("Approvals")
    agent = unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url + "/first")
    console.open_dialog("Approve")
    console.submit_secret("0000")
    console.expect_text("Wrong PIN", ".error")
    assert upstream.requests == []
    console.submit_secret("4711")
    assert agent.wait_for_result(call_id)["status"] == 200

    expect(console.dialog).to_be_hidden()
    console.click_button("Lock")
    console.open_dialog("Unlock")
    resumable_session = console.dialog.locator("[name=resume-session]")
    expect(resumable_session).not_to_be_checked()
    expect(console.page.locator("[data-secret]")).to_be_focused()
    resumable_session.check()
    console.submit_secret("4711")
    console.expect_text("Wrong passphrase", ".error")
    console.submit_secret(PASSPHRASE)
    console.expect_text("Unlocked", "#vault-state")
    assert agent.call_http(upstream.url + "/second")["status"] == 200
    assert upstream.get_paths() == ["/first", "/second"]


def test_keys_are_edited_rotated_removed_and_requested(console, approving_home, upstream):
    agent = approving_home.start_mcp()
    console.authenticate().navigate_to("Keys and hosts")
    console.open_dialog("Rotate", row="api")
    console.fill(value=f" {SECOND_KEY} ")
    console.submit_secret()
    console.expect_text("Rotated api.")
    console.open_dialog("Edit", row="api")
    console.dialog.get_by_label("Read-only").check()
    console.submit_secret()
    console.expect_text("read-only", "table")
    assert agent.call_http(upstream.url + "/write", "POST")["code"] == "out_of_scope"
    assert agent.call_http(upstream.url + "/read")["status"] == 200
    console.open_dialog("Remove", row="api")
    console.submit_secret()
    console.expect_text("No keys yet")
    assert agent.call_http(upstream.url + "/removed")["code"] == "no_key"
    assert [request.headers["Authorization"] for request in upstream.requests] == [f"Bearer {SECOND_KEY}"]

    call_id = agent.start_tool_call("request_credential", host=upstream.address, purpose="to list issues")
    console.navigate_to("Approvals")
    console.expect_text("to list issues")
    console.open_dialog("Add a key")
    console.fill(name="asked", kind="header", detail="X-Api-Key")
    console.submit_secret()
    console.expect_text("The key's value is empty", ".error")
    console.fill(value=KEY)
    console.submit_secret()
    assert agent.wait_for_result(call_id)["added"]
    assert approving_home.run_json("key", "list")[0]["auth"] == "header:x-api-key"


def test_unlock_options_of_up_apply_to_one_unlock(browser, home):
    console = ConsolePage(browser, home, ConsoleServer(home, "up", "--console", "--away"))
    expect(console.page.locator("[name=away]")).to_be_checked()
    expect(console.page.locator("[data-secret]")).to_be_focused()
    console.authenticate()
    assert home.get_status()["away"]
    home.run_sp("lock")
    console.page.reload()
    console.authenticate()
    assert not home.get_status()["away"]
    console.context.close()


def test_credential_request_for_known_host_offers_preset(console, approving_home):
    agent = approving_home.start_mcp()
    call_id = agent.start_tool_call("request_credential", host="api.github.com", purpose="to list issues")
    console.authenticate().expect_text("to list issues")
    console.open_dialog("Add a key")
    console.expect_text("It goes only to api.github.com", "#dialog")
    console.fill(value=SECOND_KEY)
    console.submit_secret()
    assert agent.wait_for_result(call_id)["added"]
    assert [key["name"] for key in approving_home.run_json("key", "list")] == ["api", "github"]


def test_activity_filters_paginates_and_verifies_log(console, approving_home, upstream):
    agent = approving_home.start_mcp()
    for number in range(55):
        agent.call_http(f"{upstream.url}/item/{number}")
    agent.call_http("https://unbound.localhost/nothing")
    console.authenticate().navigate_to("Activity")
    console.expect_text("The chain verifies")
    console.expect_text("/item/54")
    console.click_button("Older")
    console.expect_text("/item/0")
    console.page.locator("select[name=outcome]").select_option("refused")
    expect(console.page.locator("tbody tr")).to_have_count(1)
    console.expect_text("no_key", "tbody")

    segment = min((approving_home.state_directory / "audit").glob("*.log"))
    segment.write_bytes(segment.read_bytes()[:-1])
    console.click_button("Verify")
    console.expect_text("The chain does not verify")


def test_settings_unlock_methods_and_reconnection(console, unlocked_home):
    console.authenticate().navigate_to("Settings")
    console.open_dialog("Change", row="Lock after")
    console.fill(value="soon")
    console.submit_secret()
    console.expect_text("is not a time", ".error")
    console.fill(value="30m")
    console.submit_secret()
    console.expect_text("auto-lock is now 30m")
    assert unlocked_home.run_json("config", "get", "auto-lock")[0]["value"] == "30m"
    console.open_dialog("Add a recovery key")
    console.submit_secret()
    unlocked_home.passphrase_file.write_text(console.dialog.locator("pre").inner_text())
    console.click_button("Done")

    unlocked_home.run_sp("stop")
    unlocked_home.run_sp("unlock")
    console.open_dialog("Connect")
    console.submit_secret()
    expect(console.page.locator("#banner")).to_be_empty()
    console.open_dialog("Remove", row="ID " + unlocked_home.run_json("slot", "list")[0]["id"])
    console.submit_secret()
    console.expect_text("Open the console")
    assert console.find_serious_violations() == []
    console.submit_secret(PASSPHRASE)
    console.expect_text("Wrong passphrase", ".error")
    console.authenticate()

    console.server.process.terminate()
    expect(console.page.locator("#offline")).to_be_visible()
    assert unlocked_home.get_status()["vault"] == "unlocked"


def test_plugin_unlocks_console(browser, home):
    MockDevice(home, "se")
    Terminal(home, "slot", "add", "plugin", "se", authenticate=True).wait_for_text("[exit 0]")
    console = ConsolePage(browser, home)
    console.click_button("Unlock with age-plugin-se")
    console.expect_text("Start with a key")
    wait_until(lambda: home.get_status()["vault"] == "unlocked")
    console.context.close()


def test_ssh_key_and_host_are_added(console, approving_home, server):
    console.authenticate().navigate_to("Keys and hosts")
    console.open_dialog("Add a key")
    console.fill(name="deploy", kind="ssh")
    console.submit_secret()
    console.expect_text("Public key")
    server.authorize(console.dialog.locator("pre").inner_text())
    console.click_button("Done")
    console.open_dialog("Add a host")
    console.fill(name="web", address=server.address)
    console.click_button("Ask the server")
    expect(console.dialog.locator("[name=pins]")).to_have_value(server.host_key_fingerprint)
    console.submit_secret()
    console.expect_text("Added web:")
    agent = approving_home.start_mcp()
    assert agent.call_tool("ssh_exec", host="web", command="echo in")["stdout"] == "in\n"
    console.open_dialog("Remove", row="SHA256:")
    console.submit_secret()
    console.expect_text("No SSH hosts yet")
    assert agent.call_tool("ssh_exec", host="web", command="echo in")["code"] == "no_key"
    assert len(server.get_login_fingerprints()) == 1


def test_activity_filters_anonymous_calls(unlocked_home, console, upstream):
    unlocked_home.run_sp("key", "edit", "api", "--public")
    unlocked_home.run_sp("config", "set", "approval-wait", "1s")
    unlocked_home.run_agent("curl", "-s", f"{upstream.url}/public")
    unlocked_home.start_mcp().call_http("https://unbound.localhost/nothing")
    console.authenticate().navigate_to("Activity")
    console.page.locator("select[name=outcome]").select_option("anonymous")
    expect(console.page.locator("tbody tr")).to_have_count(1)
    console.expect_text("/public", "tbody")
