"""An OpenSSH server on loopback. Tests read its log to assert what reached it."""

import getpass
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import find_free_port, wait_until

USER = getpass.getuser()


def generate_key_file(path, *options, passphrase=""):
    """Generates a key (Ed25519 unless `options` override it) and returns its path."""
    command = ["ssh-keygen", "-q", "-t", "ed25519", *options, "-N", passphrase, "-f", path]
    subprocess.run(command, check=True)
    return Path(path)


def read_public_key(key):
    return Path(f"{key}.pub").read_text().strip()


def compute_fingerprint(public_key):
    return subprocess.check_output(["ssh-keygen", "-lf", "-"], input=public_key, text=True).split()[1]


class Sshd:
    """Runs as the current user. Remote commands get `directory` as HOME."""

    def __init__(self, *settings, prefix=()):
        self.directory = Path(tempfile.mkdtemp(prefix="sshd-"))
        self.port = find_free_port()
        self.address = f"{USER}@127.0.0.1:{self.port}"
        self.host_key = generate_key_file(self.directory / "host")
        self.process, self.prefix = None, prefix
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.restart(*settings)

    def restart(self, *settings):
        self.stop()
        default_settings = [
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.directory}/authorized_keys",
            f"SetEnv HOME={self.directory}",
            "Subsystem sftp internal-sftp",
            "AcceptEnv GIT_PROTOCOL LC_*",
            "LogLevel VERBOSE",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "PrintLastLog no",
            "PrintMotd no",
            "PidFile none",
        ]
        (self.directory / "config").write_text("\n".join([*settings, *default_settings, ""]))
        (self.directory / "log").touch()
        start_count = self.read_log().count("Server listening")
        self.process = subprocess.Popen(
            [
                *self.prefix,
                "/usr/sbin/sshd",
                "-D",
                "-f",
                self.directory / "config",
                "-E",
                self.directory / "log",
            ]
        )
        wait_until(lambda: self.read_log().count("Server listening") > start_count, "sshd")

    def stop(self):
        """Stops the listener. Established connections stay open."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    @property
    def host_key_fingerprint(self):
        return compute_fingerprint(read_public_key(self.host_key))

    def authorize(self, public_key):
        with open(self.directory / "authorized_keys", "a") as file:
            print(public_key, file=file)

    def read_log(self):
        return (self.directory / "log").read_text()

    def get_login_fingerprints(self):
        """Returns the key fingerprint of each accepted login."""
        return re.findall(r"Accepted \S+ for .* (\S+)\s*$", self.read_log(), re.MULTILINE)

    def count_log_events(self):
        """Returns the numbers of (connections, logins, SSH sessions)."""
        return tuple(
            self.read_log().count(line)
            for line in ("Connection from", "Accepted publickey", "Starting session")
        )

    def list_sockets(self):
        """Returns the established connections, as output lines of `ss`."""
        command = ["ss", "-Htn", "state", "established", f"sport = :{self.port}"]
        return subprocess.check_output(command, text=True).splitlines()

    def wait_for_file(self, name):
        wait_until((self.directory / name).exists, name)


def add_host(home, alias, server, *flags, key="deploy"):
    home.run_sp(
        "host", "add", alias, server.address, "--key", key, "--host-key", server.host_key_fingerprint, *flags
    )


def generate_key(home, name, *flags):
    """Generates an SSH key in the vault and returns its public key."""
    return home.run_json("key", "add", name, "--auth", "ssh", "--generate", *flags)[0]["public_key"]
