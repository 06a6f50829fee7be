"""The fixtures of the SSH tests."""

import shutil

import pytest
from sshd import Sshd, add_host, generate_key


def install_ssh_wrapper(home):
    """Wraps `ssh` to read a temporary config and returns its path, because `ssh` ignores HOME."""
    (home.directory / "bin").mkdir()
    config, ssh = home.directory / "ssh_config", home.directory / "bin/ssh"
    config.touch()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
    ssh.chmod(0o755)
    home.env["PATH"] = f"{ssh.parent}:{home.env['PATH']}"
    return config


@pytest.fixture
def start_sshd():
    """A factory that starts an `Sshd` with the given settings."""
    started = []
    yield lambda *settings, **options: started.append(Sshd(*settings, **options)) or started[-1]
    for server in started:
        server.close()


@pytest.fixture
def server(start_sshd):
    return start_sshd()


@pytest.fixture
def locked_ssh_home(home, server):
    """A locked vault whose host `web` is `server`, with the key `deploy`."""
    home.public_key = generate_key(home, "deploy")
    home.ssh_config = install_ssh_wrapper(home)
    server.authorize(home.public_key)
    add_host(home, "web", server)
    return home


@pytest.fixture
def ssh_home(locked_ssh_home):
    """`locked_ssh_home` after an unlock, with automatic approval of every session."""
    locked_ssh_home.run_sp("unlock")
    locked_ssh_home.auto_approve_sessions()
    return locked_ssh_home
