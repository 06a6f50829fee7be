"""An independent reader of the vault and log formats, written from docs/formats.md to test it."""

import base64
import hashlib
import hmac
import json
import struct
import unicodedata

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

HEADER, FRAME = struct.Struct(">14sHQQ32sB32s32s64s32s32s"), struct.Struct(">IBIQQ")
unhex, unbase64 = bytes.fromhex, base64.b64decode


def sha256(data):
    return hashlib.sha256(data).digest()


def derive_key(key, purpose, context=b""):
    return hmac.digest(key, purpose + b"\0" + context, "sha256")


def unseal(key, ciphertext):
    return ChaCha20Poly1305(key).decrypt(bytes(12), ciphertext, None)


def verify_signature(key, purpose, message, signature):
    Ed25519PublicKey.from_public_bytes(key).verify(signature, purpose + b"\0" + message)


def derive_public_key(private):
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def export_hpke_key(private, capsule, info):
    """RFC 9180's key schedule, as far as an export of one hash's length."""

    def labeled_extract(suite, salt, label, material):
        return hmac.digest(salt, b"HPKE-v1" + suite + label + material, "sha256")

    def labeled_expand(suite, key, label, context):
        return hmac.digest(key, b"\0\x20HPKE-v1" + suite + label + context + b"\1", "sha256")

    kem, suite = b"KEM\0\x20", b"HPKE\0\x20\0\1\xff\xff"
    point = X25519PrivateKey.from_private_bytes(private).exchange(X25519PublicKey.from_public_bytes(capsule))
    shared = labeled_expand(
        kem,
        labeled_extract(kem, b"", b"eae_prk", point),
        b"shared_secret",
        capsule + derive_public_key(private),
    )
    context = (
        b"\0"
        + labeled_extract(suite, b"", b"psk_id_hash", b"")
        + labeled_extract(suite, b"", b"info_hash", info)
    )
    return labeled_expand(
        suite,
        labeled_expand(suite, labeled_extract(suite, shared, b"secret", b""), b"exp", context),
        b"sec",
        b"",
    )


def derive_slot_key(slot, secret):
    if slot["kind"] == "recovery":
        return sha256(b"sealpoint v1 recovery\0" + base64.b32decode(secret[4:].replace("-", "")))
    cost = slot["cost"]
    cost_parameters = {
        "iterations": cost["passes"],
        "lanes": cost["lanes"],
        "memory_cost": cost["memory_kib"],
    }
    kdf = Argon2id(salt=unhex(slot["salt"]), length=32, **cost_parameters)
    return kdf.derive(unicodedata.normalize("NFKC", secret).encode())


def open_vault(text, kind, secret):
    version, line, signature = text.splitlines()
    body = json.loads(line)
    assert version in ("sealpoint vault 1", "sealpoint vault 2")
    assert version.endswith("1") or set(body["required_features"]) <= {"oauth-target"}
    digest = sha256(f"{version}\n{line}\n".encode())
    verify_signature(unhex(body["root"]), b"sealpoint v1 vault", digest, unhex(signature))
    slot = next(slot for slot in body["slots"] if slot["kind"] == kind)
    inner = json.loads(unseal(derive_slot_key(slot, secret), unbase64(slot["inner"])))
    assert inner["root"] == body["root"]
    wrapping_key = export_hpke_key(unhex(inner["private"]), unhex(slot["capsule"]), b"sealpoint v1 data key")
    data_key = unhex(json.loads(unseal(wrapping_key, unbase64(slot["data_key"]))))
    key = derive_key(data_key, b"sealpoint v1 contents", unhex(body["salt"]))
    return json.loads(unseal(key, unbase64(body["contents"])))


def migrate_key(key):
    """Converts a key of version 1 to version 2."""
    key = dict(key)
    [(kind, material)], oauth = key.pop("material").items(), key.pop("oauth") or {}
    fields = {"token": {"value": material}, "ssh": {"private_key": material}}.get(kind, material)
    secrets = {name: value for name, value in fields.items() if value is not None}
    identifiers = {"access_key_id": secrets.pop("access_key_id")} if kind == "aws" else {}
    return key | {
        "protocol": "ssh" if kind == "ssh" else "http",
        "unbound_auth": "ssh" if kind == "ssh" else None,
        "options": {name: value for name, value in oauth.items() if value},
        "rotation_count": 0,
        "secrets": secrets,
        "identifiers": identifiers,
    }


def read_log(segments, contents):
    """Returns the records of a closed log that was never pruned."""
    private_keys = map(unhex, [contents["log_key"], *contents["earlier_log_keys"]])
    log_keys = {derive_public_key(key): key for key in private_keys}
    records, previous_hash = [], bytes(32)
    for number, data in enumerate(segments, 1):
        *header_fields, _, root, signer, endorsement, recipient, capsule = HEADER.unpack_from(data)
        assert header_fields == [b"sealpoint log\n", 1, number, len(records), previous_hash]
        verify_signature(root, b"sealpoint v1 log signer", signer, endorsement)
        key = export_hpke_key(log_keys[recipient], capsule, b"sealpoint v1 log segment")
        digest, signature, remaining = sha256(data[: HEADER.size]), bytes(64), data[HEADER.size :]
        while remaining:
            length, closing, count, *_ = FRAME.unpack_from(remaining)
            frame, remaining = remaining[:length], remaining[length:]
            digest, signature = sha256(digest + signature + frame[:-64]), frame[-64:]
            verify_signature(signer, b"sealpoint v1 log frame", digest, signature)
            lines = unseal(key, frame[FRAME.size : -64]).splitlines()
            assert len(lines) == count
            records += map(json.loads, lines)
            key = derive_key(key, b"sealpoint v1 log ratchet")
        previous_hash = sha256(digest + signature)
    assert closing
    return records
