"""An age plugin with a mock device. `MockDevice` adds it to the PATH of a test's home.

The device is a directory: `device` holds its key, `pin` its optional PIN, and `invocations` one line per run.
A file `cancel` makes user verification fail; a file `caches_pin` makes it request the PIN only once.
A file `requires_labels` makes it refuse a client without `extension-labels`, as the `age-plugin` crate does.
"""

import base64
import hashlib
import os
import sys
from pathlib import Path

CHARSET = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
# The plugin slot in fixtures/v1-full stores this value.
STANZA_TYPE = "pretend"
# For each real plugin: the arguments that generate an identity, and its touch policy comment.
GENERATE = {
    "se": ("keygen --access-control any-biometry-or-passcode", "# access control: any biometry or passcode"),
    "yubikey": ("--generate --pin-policy once --touch-policy always", "# Touch policy: Always (A touch)"),
    "tpm": ("--generate --pin --tpm-recipient --output", "# Created: today"),
}


class MockDevice:
    def __init__(self, home, name, pin=None):
        self.name, self.directory = name, home.directory / f"hardware-{name}"
        self.program = home.directory / "bin" / f"age-plugin-{name}"
        self.directory.mkdir()
        self.program.parent.mkdir(exist_ok=True)
        (self.directory / "device").write_bytes(os.urandom(32))
        (self.directory / "invocations").touch()
        if pin:
            (self.directory / "pin").write_text(pin)
        self.program.write_text(
            f'#!/bin/sh\nexec {sys.executable} -S {__file__} {name} {self.directory} "$@"\n'
        )
        self.program.chmod(0o755)
        home.env["PATH"] = f"{self.program.parent}:{home.env['PATH']}"

    def count_invocations(self):
        return len((self.directory / "invocations").read_text().splitlines())


def encode_bech32(prefix):
    """Encodes an empty payload with `prefix` and its checksum (BIP 173)."""
    checksum = 1
    for value in [*(ord(c) >> 5 for c in prefix), 0, *(ord(c) & 31 for c in prefix), *[0] * 6]:
        top, checksum = checksum >> 25, (checksum & 0x1FFFFFF) << 5 ^ value
        for bit, term in enumerate([0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3]):
            checksum ^= term if top >> bit & 1 else 0
    return prefix + "1" + "".join(CHARSET[(checksum ^ 1) >> 5 * (5 - i) & 31] for i in range(6))


def format_identity(name, comment=""):
    recipient, identity = encode_bech32(f"age1{name}"), encode_bech32(f"age-plugin-{name}-").upper()
    return f"{comment}\n# Recipient: {recipient}\n{identity}\n"


def read_stanza():
    arguments, lines = input().split(" ")[1:], [input()]
    while len(lines[-1]) == 64:
        lines.append(input())
    return arguments, base64.b64decode("".join(lines) + "==")


def send_command(command, body=b""):
    text = base64.b64encode(body).decode().rstrip("=")
    print(
        f"-> {command}",
        *(text[offset : offset + 64] for offset in range(0, len(text) + 1, 64)),
        sep="\n",
        flush=True,
    )
    return command == "done" or read_stanza()


def run_protocol(directory):
    def xor_with_device_key(salt, key):
        pad = hashlib.sha256((directory / "device").read_bytes() + salt.encode()).digest()
        return bytes(a ^ b for a, b in zip(key, pad, strict=False))

    initial_stanzas = list(iter(read_stanza, (["done"], b"")))
    send_command("unknown-command")
    commands = [arguments[0] for arguments, _ in initial_stanzas]
    if "wrap-file-key" in commands and (directory / "requires_labels").exists():
        if "extension-labels" not in commands:
            send_command("error internal", b"the client lacks extension-labels")
            return send_command("done")
        assert send_command("labels mock-label") == (["ok"], b"")
    for arguments, body in initial_stanzas:
        if arguments == ["wrap-file-key"]:
            salt = os.urandom(8).hex()
            send_command(f"recipient-stanza 0 {STANZA_TYPE} {salt}", xor_with_device_key(salt, body))
        elif arguments[:3] == ["recipient-stanza", "0", STANZA_TYPE]:
            if error_message := verify_user(directory):
                send_command("error identity 0", error_message)
            else:
                send_command("file-key 0", xor_with_device_key(arguments[3], body))
    return send_command("done")


def verify_user(directory):
    if (directory / "cancel").exists():
        return b"Canceled by user \x1b[2J"
    pin = directory / "pin"
    if pin.exists() and send_command("request-secret", b"Enter the PIN:") != (["ok"], pin.read_bytes()):
        return b"wrong PIN"
    if (directory / "caches_pin").exists():
        pin.unlink(missing_ok=True)
    return None


def main(name, directory, *arguments):
    with open(Path(directory, "invocations"), "a") as invocation_log:
        print(*arguments, file=invocation_log)
    if arguments[0].startswith("--age-plugin="):
        return run_protocol(Path(directory))
    expected, comment = GENERATE[name]
    assert " ".join(arguments).startswith(expected), arguments
    write_output = Path(arguments[-1]).write_text if name == "tpm" else print
    write_output(format_identity(name, comment))


if __name__ == "__main__":
    main(*sys.argv[1:])
