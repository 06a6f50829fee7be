"""A passkey assertion is bound to one challenge, one origin and one action."""

import json

import pytest
from playwright.sync_api import expect
from recording_server import RecordingServer

pytest_plugins = ["console_fixtures"]

# Requests an assertion as the console's script does, on the current page.
GET_ASSERTION_SCRIPT = """async ({ticket, options}) => {
    const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
    const credential = (await navigator.credentials.get({publicKey})).toJSON();
    const prf = credential.clientExtensionResults.prf.results.first;
    credential.response.userHandle ??= null;
    return {passkey: {ticket, answer: {credential, prf}}};
}"""
UNLOCK_FORM = {"step": "unlock"}


@pytest.fixture
def enrolled_console(console):
    return console.authenticate().enroll_passkey()


def get_assertion(console, fields, token=""):
    return console.page.evaluate(GET_ASSERTION_SCRIPT, console.server.post("challenge", fields, token))


def test_assertion_is_single_use_and_origin_bound(enrolled_console, unlocked_home):
    server = enrolled_console.server

    def submit_rejected_assertion(assertion):
        error = server.post("execute", UNLOCK_FORM, authentication=assertion)["error"]
        assert unlocked_home.get_status()["vault"] == "locked"
        return error

    unlocked_home.run_sp("lock")
    assertion = get_assertion(enrolled_console, UNLOCK_FORM)
    assert server.post("execute", UNLOCK_FORM, authentication=assertion)["notice"] == "Unlocked."
    unlocked_home.run_sp("lock")
    assert "used already" in submit_rejected_assertion(assertion)
    assertion["passkey"]["ticket"] = server.post("challenge", UNLOCK_FORM)["ticket"]
    assert "another challenge" in submit_rejected_assertion(assertion)

    wrong_output = get_assertion(enrolled_console, UNLOCK_FORM)
    wrong_output["passkey"]["answer"]["prf"] = "A" * 43
    assert "does not open" in submit_rejected_assertion(wrong_output)

    with RecordingServer() as other:
        other.routes["/"] = lambda handler: handler.write_response(
            "<p>Another page", headers={"Content-Type": "text/html"}
        )
        enrolled_console.page.goto(f"http://localhost:{other.server_port}/")
        foreign_assertion = get_assertion(enrolled_console, UNLOCK_FORM)
    assert "another origin" in submit_rejected_assertion(foreign_assertion)
    # The limit that docs/slots.md states.
    assert foreign_assertion["passkey"]["answer"]["prf"] == assertion["passkey"]["answer"]["prf"]


def test_assertion_approves_only_its_own_request(enrolled_console, unlocked_home, upstream):
    server = enrolled_console.server
    credentials = {"secret": unlocked_home.passphrase_file.read_text()}
    token = server.post("execute", {"step": "refresh"}, authentication=credentials)["token"]
    shown_agent, hidden_agent = unlocked_home.start_mcp(), unlocked_home.start_mcp()
    call_id = shown_agent.start_http(upstream.url + "/shown")
    approval_request = {"step": "approve", "id": unlocked_home.wait_for_approval_request()["id"]}
    hidden_agent.start_http(upstream.url + "/hidden")
    expect(enrolled_console.page.locator(".request")).to_have_count(2)
    [other] = [
        {**approval_request, "id": row["id"]}
        for row in unlocked_home.run_json("pending")
        if row["id"] != approval_request["id"]
    ]
    assertion = get_assertion(enrolled_console, approval_request, token)
    assert "another operation" in server.post("execute", other, token, authentication=assertion)["error"]
    server.post(
        "execute",
        approval_request,
        token,
        authentication=get_assertion(enrolled_console, approval_request, token),
    )
    assert shown_agent.wait_for_result(call_id)["status"] == 200
    assert upstream.get_paths() == ["/shown"]


def test_cancelled_or_unverified_assertion_changes_nothing(enrolled_console, unlocked_home):
    enrolled_console.click_button("Lock")
    enrolled_console.open_dialog("Unlock")
    enrolled_console.devtools.send(
        "WebAuthn.setResponseOverrideBits", {**enrolled_console.authenticator, "isBadUV": True}
    )
    enrolled_console.use_passkey()
    enrolled_console.expect_text("did not check a fingerprint", ".error")
    enrolled_console.devtools.send("WebAuthn.setResponseOverrideBits", enrolled_console.authenticator)
    enrolled_console.devtools.send(
        "WebAuthn.setUserVerified", {**enrolled_console.authenticator, "isUserVerified": False}
    )
    enrolled_console.use_passkey()
    enrolled_console.expect_text("Nothing was changed", ".error")
    assert unlocked_home.get_status()["vault"] == "locked"


def test_authenticator_without_prf_is_rejected(console, unlocked_home):
    console.authenticate().add_virtual_authenticator(prf=False)
    console.make_passkey()
    console.expect_text("has no PRF", ".error")
    assert "passkey" not in json.dumps(unlocked_home.run_json("slot", "list"))
