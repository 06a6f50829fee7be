"""Loads the fixture sets that a released version wrote, and emulates their hardware authenticators."""

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from pathlib import Path

import reference_reader
from age_plugin import MockDevice
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from harness import ROOT

FIXTURE_DIRECTORY = ROOT / "tests/fixtures"
# The plugin slot of v1-full stores this path and the SHA-256 of the file there.
PLUGIN_PATH = Path("/tmp/sealpoint-fixture/bin/age-plugin-se")
USER_PRESENT_AND_VERIFIED = b"\x05"


class FixtureSet:
    """A vault, its log, and the values that a reader must get from them."""

    def __init__(self, name):
        self.name, self.directory = name, FIXTURE_DIRECTORY / name
        self.checkpoint = self.directory / "checkpoint"
        self.secrets = json.loads((self.directory / "secrets.json").read_text())
        self.events = list(map(json.loads, (self.directory / "events.jsonl").read_text().splitlines()))
        self.listings = json.loads((FIXTURE_DIRECTORY / "v1-listings.json").read_text())[name]

    def decrypt_contents(self, kind="recovery"):
        return reference_reader.open_vault((self.directory / "vault").read_text(), kind, self.secrets[kind])

    def install(self, home):
        """Copies the vault and the log into the state directory of `home`."""
        shutil.copytree(self.directory / "audit", home.state_directory / "audit")
        shutil.copy(self.directory / "vault", home.state_directory)
        home.state_directory.chmod(0o700)
        home.passphrase_file.write_text(self.secrets["recovery"])
        return home


@contextlib.contextmanager
def install_plugin(home, fixture_set):
    """Puts the enrolled plugin at PLUGIN_PATH, under a lock because parallel tests share that path."""
    device = MockDevice(home, "se")
    (device.directory / "device").write_bytes(bytes.fromhex(fixture_set.secrets["plugin"]["device_key"]))
    # The enrolled script executes `age-plugin-fixture` from PATH.
    device.program.rename(device.program.with_name("age-plugin-fixture"))
    home.env["PATH"] = f"{PLUGIN_PATH.parent}:{home.env['PATH']}"
    PLUGIN_PATH.parent.mkdir(parents=True, exist_ok=True)
    lock_descriptor = os.open(PLUGIN_PATH.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        shutil.copyfile(fixture_set.directory / PLUGIN_PATH.name, PLUGIN_PATH)
        PLUGIN_PATH.chmod(0o755)
        yield
    finally:
        PLUGIN_PATH.unlink(missing_ok=True)
        os.close(lock_descriptor)


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def sign_passkey_challenge(passkey, challenge, origin):
    """Builds the WebAuthn assertion in Python, because Chromium cannot import a credential's PRF secret."""
    client_data = {"type": "webauthn.get", "challenge": challenge["options"]["challenge"], "origin": origin}
    client_data_json = json.dumps(client_data).encode()
    signature_counter = (1000).to_bytes(4)
    authenticator_data = hashlib.sha256(b"localhost").digest() + USER_PRESENT_AND_VERIFIED + signature_counter
    private_key = serialization.load_der_private_key(base64.b64decode(passkey["private_key"]), None)
    message = authenticator_data + hashlib.sha256(client_data_json).digest()
    response = {
        "authenticatorData": encode_base64url(authenticator_data),
        "clientDataJSON": encode_base64url(client_data_json),
        "signature": encode_base64url(private_key.sign(message, padding.PKCS1v15(), hashes.SHA256())),
        "userHandle": None,
    }
    credential_id = encode_base64url(base64.b64decode(passkey["credential_id"]))
    credential = {"id": credential_id, "rawId": credential_id, "type": "public-key", "response": response}
    assertion = {"credential": credential, "prf": passkey["prf_output"]}
    return {"passkey": {"ticket": challenge["ticket"], "answer": assertion}}
