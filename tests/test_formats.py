"""Files in format 1 open in every later version. Never regenerate a fixture: add a directory instead.

v1-listings.json holds what the version that wrote the fixtures printed for them. `sp` saves the vault at each
unlock, so the tests that unlock twice read both the original file and a saved one.
"""

import base64
import hashlib
import hmac
import json
from urllib.parse import parse_qs, urlsplit

import pytest
import reference_reader
from console_fixtures import ConsoleServer
from harness import Terminal
from sshd import add_host, compute_fingerprint
from stored_vaults import FixtureSet, install_plugin, sign_passkey_challenge

pytest_plugins = ["ssh_fixtures"]

V1, V1_FULL = FixtureSet("v1"), FixtureSet("v1-full")
VECTORS = json.loads((V1.directory / "vectors.json").read_text())
# A later version may add fields to a listing, and may drop those that are not named here.
REQUIRED_FIELDS = {
    "key list": {"name", "hosts", "auth", "env", "per_call", "read_only"},
    "host list": {"alias", "address", "key", "jump", "host_keys", "host_cas"},
    "config get": {"value"},
    "slot list": {"id", "kind"},
}
EVENT_KINDS = """started stopped recovered unlocked locked quarantined accepted screen sleep wake changed
    change_failed pruned wrong_pin session_opened session_approved session_ended card_shown card_closed
    refused intent outcome flood lost""".split()

each_fixture_set = pytest.mark.parametrize("fixture_set", [V1, V1_FULL], ids=lambda value: value.name)


def save_vault(home):
    """Unlocks and stops, which rewrites the vault in the current format."""
    original_bytes = (home.state_directory / "vault").read_bytes()
    home.run_sp("unlock")
    home.run_sp("stop")
    assert (home.state_directory / "vault").read_bytes() != original_bytes


def assert_matches_fixture(home, fixture_set):
    for command, expected_rows in fixture_set.listings.items():
        for row, expected_row in zip(home.run_json(*command.split()), expected_rows, strict=True):
            fields = expected_row.keys() & (REQUIRED_FIELDS[command] | row.keys())
            assert {name: row[name] for name in fields} == {name: expected_row[name] for name in fields}
    assert home.run_json("audit", "export")[: len(fixture_set.events)] == fixture_set.events
    home.run_sp("audit", "verify", "--checkpoint", fixture_set.checkpoint)


def assert_sigv4_signature(request, secret):
    algorithm, _, parameters = request.headers["Authorization"].partition(" ")
    fields = dict(part.strip().split("=", 1) for part in parameters.split(","))
    access_key_id, scope = fields["Credential"].split("/", 1)
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in fields["SignedHeaders"].split(";"))
    payload_hash = request.headers.get("x-amz-content-sha256", hashlib.sha256(b"").hexdigest())
    canonical = "\n".join([request.method, request.path, "", headers, fields["SignedHeaders"], payload_hash])
    canonical_hash = hashlib.sha256(canonical.encode()).hexdigest()
    string_to_sign = "\n".join([algorithm, request.headers["x-amz-date"], scope, canonical_hash])
    digest = f"AWS4{secret['secret_access_key']}".encode()
    for message in [*scope.split("/"), string_to_sign]:
        digest = hmac.digest(digest, message.encode(), "sha256")
    assert (access_key_id, fields["Signature"]) == (secret["access_key_id"], digest.hex())
    assert request.headers["x-amz-security-token"] == secret["session_token"]


def format_basic_auth(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def assert_token_request(request, oauth, secret):
    form = {name: value for name, [value] in parse_qs(request.body.decode()).items()}
    assert form.get("refresh_token") == secret["refresh_token"]
    assert secret["refresh_token"] or form["scope"].split() == oauth["scopes"]
    if oauth["secret_in_body"]:
        assert (form["client_id"], form["client_secret"]) == (oauth["client_id"], secret["client_secret"])
    else:
        expected = format_basic_auth(oauth["client_id"], secret["client_secret"])
        assert request.headers["Authorization"] == expected


def assert_token_sent(request, auth, token):
    match auth.split(":"):
        case ["bearer"]:
            assert request.headers["Authorization"] == f"Bearer {token}"
        case ["basic", user]:
            assert request.headers["Authorization"] == format_basic_auth(user, token)
        case ["header", name, *prefix]:
            assert request.headers[name].split() == [*prefix, token]
        case ["query", name]:
            assert parse_qs(urlsplit(request.path).query) == {name: [token]}
        case _:
            pytest.fail(f"unknown auth scheme {auth!r}")


@pytest.mark.parametrize("kind", ["passphrase", "recovery"])
def test_reference_reader_reads_the_fixtures(kind):
    contents = V1.decrypt_contents(kind)
    assert contents["keys"][0]["material"] == {"token": "fixture-bearer-value"}
    assert contents["anchor"] == V1.checkpoint.read_text().strip()
    segments = [path.read_bytes() for path in sorted((V1.directory / "audit").iterdir())]
    records = reference_reader.read_log(segments, contents)
    assert [{"seq": seq, **record} for seq, record in enumerate(records, 1)] == V1.events
    assert V1_FULL.decrypt_contents(kind) == json.loads((V1_FULL.directory / "contents.json").read_text())


def test_full_fixture_has_every_event_kind():
    assert {event["event"] for event in V1_FULL.events} == set(EVENT_KINDS)


@each_fixture_set
@pytest.mark.parametrize("kind", ["passphrase", "recovery"])
def test_listings_events_and_checkpoint_match_before_and_after_a_save(empty_home, fixture_set, kind):
    home = fixture_set.install(empty_home)
    home.passphrase_file.write_text(fixture_set.secrets[kind])
    assert_matches_fixture(home, fixture_set)
    save_vault(home)
    assert_matches_fixture(home, fixture_set)


@each_fixture_set
def test_save_migrates_every_field_to_version_2(empty_home, fixture_set):
    def read_slots(text):
        slots = json.loads(text.splitlines()[1])["slots"]
        return [slot | {"capsule": None, "data_key": None} for slot in slots]

    home = fixture_set.install(empty_home)
    original_text = (home.state_directory / "vault").read_text()
    home.run_sp("key", "list")
    assert (home.state_directory / "vault").read_text() == original_text
    save_vault(home)
    text = (home.state_directory / "vault").read_text()
    assert text.startswith("sealpoint vault 2\n") and read_slots(text) == read_slots(original_text)
    original = fixture_set.decrypt_contents()
    saved = reference_reader.open_vault(text, "recovery", fixture_set.secrets["recovery"])
    assert saved["generation"] > original["generation"]
    expected = original | {"keys": list(map(reference_reader.migrate_key, original["keys"]))}
    assert saved == expected | {"generation": saved["generation"], "anchor": saved["anchor"]}


def test_activity_is_derived_from_stored_events(empty_home):
    assert [row["outcome"] for row in V1.install(empty_home).run_json("activity")] == [
        "done",
        "refused",
        "refused",
    ]


@each_fixture_set
def test_http_secrets_are_intact_after_a_save(empty_home, upstream, fixture_set):
    home = fixture_set.install(empty_home)
    save_vault(home)
    upstream.routes["/token"] = lambda handler: handler.write_response(
        '{"access_token": "fixture-access-token"}'
    )
    home.run_sp("unlock")
    home.auto_approve_sessions()
    agent = home.start_mcp()
    for key in fixture_set.decrypt_contents()["keys"]:
        [(kind, secret)] = key["material"].items()
        if kind == "ssh":
            continue
        flags = ["--host", upstream.address, "--ca", upstream.ca, "--plain-http=false", "--per-call=never"]
        flags += {
            "aws": ["--auth", "aws-sigv4:us-east-1:s3"],
            "oauth": ["--token-url", f"{upstream.url}/token"],
        }.get(kind, [])
        home.run_sp("key", "edit", key["name"], *flags)
        assert agent.call_http(upstream.url + "/call", key=key["name"]).get("status") == 200, key["name"]
        if kind == "aws":
            assert_sigv4_signature(upstream.requests[-1], secret)
        elif kind == "oauth":
            assert_token_request(upstream.requests[-2], key["oauth"], secret)
        else:
            assert_token_sent(upstream.requests[-1], key["bindings"][0]["auth"], secret)


@each_fixture_set
def test_ssh_keys_log_in_after_a_save(empty_home, server, fixture_set):
    home = fixture_set.install(empty_home)
    save_vault(home)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    keys = [key for key in fixture_set.decrypt_contents()["keys"] if key["ssh_public"]]
    for key in keys:
        server.authorize(key["ssh_public"])
        home.run_sp("key", "edit", key["name"], "--per-call=never")
        add_host(home, alias := f"via-{key['name']}", server, key=key["name"])
        assert home.start_mcp().call_tool("ssh_exec", host=alias, command="true")["exit_code"] == 0
    assert keys and server.get_login_fingerprints() == [
        compute_fingerprint(key["ssh_public"]) for key in keys
    ]


@each_fixture_set
def test_pin_approves_before_and_after_a_save(empty_home, fixture_set):
    home, pin = fixture_set.install(empty_home), fixture_set.decrypt_contents()["pin"]
    for _ in range(2):
        home.run_sp("unlock")
        console_server, agent = ConsoleServer(home), home.start_mcp()
        token = console_server.post(
            "execute", {"step": "refresh"}, authentication={"secret": home.passphrase_file.read_text()}
        )["token"]
        agent.start_tool_call("request_credential", host="new.localhost", purpose="to test the PIN")
        form = {"step": "approve", "id": home.wait_for_approval_request()["id"]}
        assert "error" in console_server.post("execute", form, token, authentication={"secret": "0000"})
        assert "error" not in console_server.post("execute", form, token, authentication={"secret": pin})
        # The credential request is created only after its session is approved.
        assert home.wait_for_approval_request("credential")
        home.run_sp("stop")


def test_passkey_unlocks_before_and_after_a_save(empty_home):
    home, form = V1_FULL.install(empty_home), {"step": "unlock"}
    for _ in range(2):
        console_server = ConsoleServer(home)
        challenge = console_server.post("challenge", form)
        assertion = sign_passkey_challenge(V1_FULL.secrets["passkey"], challenge, console_server.url[:-1])
        response = console_server.post("execute", form, authentication=assertion)
        assert home.get_status()["vault"] == "unlocked", response
        home.run_sp("stop")
    assert_matches_fixture(home, V1_FULL)


def test_plugin_unlocks_before_and_after_a_save(empty_home):
    home = V1_FULL.install(empty_home)
    with install_plugin(home, V1_FULL):
        for _ in range(2):
            Terminal(home, "unlock").wait_for_text("[exit 0]")
            assert home.get_status()["vault"] == "unlocked"
            home.run_sp("stop")
    assert_matches_fixture(home, V1_FULL)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_vector(empty_home, vector):
    home = V1.install(empty_home)
    path = home.state_directory / vector["file"]
    if vector.get("delete"):
        path.unlink()
    else:
        data = path.read_bytes()
        offset = vector["offset"] % len(data)
        path.write_bytes(data[:offset] + bytes.fromhex(vector["hex"]) + data[offset + vector["length"] :])
    checkpoint = ["--checkpoint", V1.checkpoint] if vector.get("checkpoint") else []
    command = ["key", "list"] if vector["file"] == "vault" else ["audit", "verify", *checkpoint]
    completed = home.run_sp(*command, status=0 if vector["valid"] else 1)
    assert vector["says"] in completed.stdout + completed.stderr
