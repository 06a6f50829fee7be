import subprocess

import pytest
from harness import Terminal
from setup_helpers import get_keys_by_name, get_skip_reasons, write_file

CONFIG = """\
Include conf.d/*
Host web
    HostName web.example.com
    ProxyJump bastion
Match host somewhere
    Port 9
Host new odd
    HostName %h.example.com
Host odd
    ProxyCommand nc %h %p
Host * !bastion
    User deploy
    IdentityFile ~/.ssh/absent
    IdentityFile ~/.ssh/work
"""


def generate_key_pair(path, passphrase=""):
    """Returns the public key and its fingerprint."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    listed = subprocess.check_output(["ssh-keygen", "-lf", path], text=True)
    return path.with_suffix(".pub").read_text(), listed.split()[1]


@pytest.fixture
def host_fingerprints(home):
    write_file(home, ".ssh/config", CONFIG)
    write_file(
        home, ".ssh/conf.d/bastion", "host=bastion\r\n\tport 2222\r\n\tuser=me\r\n\thostname 192.0.2.1\r\n"
    )
    generate_key_pair(home.directory / ".ssh/id_ed25519")
    web, bastion = generate_key_pair(home.directory / "web"), generate_key_pair(home.directory / "bastion")
    known_hosts = write_file(
        home, ".ssh/known_hosts", f"web.example.com {web[0]}[192.0.2.1]:2222 {bastion[0]}"
    )
    subprocess.run(["ssh-keygen", "-qHf", known_hosts], check=True, capture_output=True)
    return {"web": web[1], "bastion": bastion[1]}


def test_hosts_are_imported_with_keys_jumps_and_fingerprints(home, host_fingerprints):
    public_key, _ = generate_key_pair(home.directory / ".ssh/work")
    rows = home.run_json("import", ".ssh/config", "--yes", "--replace")
    hosts = [(row["name"], row["address"], row["key"], row["jump"]) for row in rows if row["kind"] == "host"]
    assert hosts == [
        ("bastion", "me@192.0.2.1:2222", "id-ed25519", None),
        ("web", "deploy@web.example.com:22", "work", "bastion"),
    ]
    assert all(host_fingerprints[host["alias"]] in str(host) for host in home.run_json("host", "list"))
    assert get_keys_by_name(home)["work"]["public_key"].split()[1] == public_key.split()[1]
    skip_reasons = get_skip_reasons(rows)
    assert "sp host add new deploy@new.example.com" in skip_reasons["Host new"]
    assert "ProxyCommand" in skip_reasons["Host odd"] and "Match" in skip_reasons[".ssh/config line 5"]
    assert (home.directory / ".ssh/work").exists()
    assert home.run_json("import", ".ssh/config")[-1]["imported"] == 0


def test_code_host_defaults_to_git_user(home):
    write_file(home, ".ssh/config", "Host github.com\n  IdentityFile ~/key\n")
    write_file(home, ".ssh/known_hosts", f"github.com {generate_key_pair(home.directory / 'key')[0]}")
    home.run_sp("import", ".ssh/config", "--yes", env={"USER": "me"})
    assert [host["address"] for host in home.run_json("host", "list")] == ["git@github.com:22"]


def test_key_passphrase_is_requested_once(home, host_fingerprints):
    generate_key_pair(home.directory / ".ssh/work", "open sesame")
    assert "terminal" in get_skip_reasons(home.run_json("import", ".ssh/config", "--yes"))["Host web"]
    terminal = Terminal(home, "import", ".ssh/config", "--yes", authenticate=True)
    terminal.answer_prompt("Passphrase of ~/.ssh/work", "open sesame")
    assert "while a plaintext copy remains" in terminal.wait_for_text("[exit 0]")
    assert "web" in get_keys_by_name(home)["work"]["hosts"]


def test_jump_and_include_cycles_are_detected(home):
    write_file(home, "jumps", "Host a\nUser u\nProxyJump b\nHost b\nUser u\nProxyJump a\n")
    assert set(get_skip_reasons(home.run_json("import", "jumps", "--yes"))) == {"Host a", "Host b"}
    write_file(home, ".ssh/config", "Include config\n")
    assert "loop" in home.run_sp("import", ".ssh/config", "--yes", status=1).stderr
