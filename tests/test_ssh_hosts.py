"""Importing SSH keys in each file format, verified by a login, and pinning host keys."""

import subprocess

import pytest
from harness import Terminal, find_free_port
from sshd import add_host, compute_fingerprint, generate_key, generate_key_file, read_public_key

pytest_plugins = ["ssh_fixtures"]

KEY_PASSPHRASE = "the key's own phrase"


def get_exec_outcome(agent, host="web"):
    result = agent.call_tool("ssh_exec", host=host, command="true")
    return result.get("code", "done")


def add_unpinned(ssh_home, alias, server, *flags, **options):
    return ssh_home.run_sp("host", "add", alias, server.address, "--key", "deploy", *flags, **options)


def get_pinned_keys(ssh_home, alias):
    [host] = [host for host in ssh_home.run_json("host", "list") if host["alias"] == alias]
    return host["host_keys"], host["host_cas"]


def write_known_hosts(ssh_home, text):
    (ssh_home.directory / ".ssh").mkdir(exist_ok=True)
    (ssh_home.directory / ".ssh/known_hosts").write_text(text)
    return ssh_home.directory / ".ssh/known_hosts"


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa 256", "ecdsa 384", "ecdsa 521", "rsa 2048"])
def test_each_key_format_logs_in(ssh_home, server, kind):
    kind, *bits = kind.split()
    key = generate_key_file(ssh_home.directory / "key", "-t", kind, *(["-b", *bits] if bits else []))
    server.authorize(read_public_key(key))
    unencrypted, encodings = key.read_text(), []
    for encoding in ["RFC4716", "PEM", "PKCS8"] if bits else ["RFC4716"]:
        for passphrase in "", KEY_PASSPHRASE:
            key.write_text(unencrypted)
            convert = ["ssh-keygen", "-p", "-a", "1", "-m", encoding, "-N", passphrase, "-f", key]
            subprocess.run(convert, check=True, capture_output=True)
            encodings.append(key.read_text() + passphrase)
    encodings.append("\ufeff" + encodings[-1].replace("\n", "\r\n"))
    if bits:
        tool = ["openssl", kind.replace("ecdsa", "ec"), "-aes256", "-passout", f"pass:{KEY_PASSPHRASE}"]
        options = ["-traditional"] if kind == "rsa" else []
        converted = subprocess.run(
            [*tool, *options], input=encodings[2], capture_output=True, text=True, check=True
        )
        assert "DEK-Info: AES-256-CBC" in converted.stdout
        encodings.append(converted.stdout + KEY_PASSPHRASE)
    agent = ssh_home.start_mcp()
    for encoding in encodings:
        [rotated] = ssh_home.run_json("key", "rotate", "deploy", "--yes", input=encoding)
        assert rotated["public_key"].split()[:2] == read_public_key(key).split()[:2], encoding.splitlines()[
            :3
        ]
    assert get_exec_outcome(agent) == "done"
    assert server.get_login_fingerprints() == [compute_fingerprint(read_public_key(key))]


def test_unusable_key_is_rejected_without_being_printed(home):
    key = generate_key_file(home.directory / "key", "-a", "1", passphrase=KEY_PASSPHRASE)
    pem = generate_key_file(home.directory / "pem", "-t", "ecdsa", "-m", "PEM", passphrase=KEY_PASSPHRASE)
    weak = generate_key_file(home.directory / "weak", "-t", "rsa", "-b", "1024")
    for text, expected_message in [
        (read_public_key(key), "is a public key"),
        (key.read_text(), "protected by a passphrase"),
        (key.read_text() + "wrong guess", "not the key's passphrase"),
        (pem.read_text() + "wrong guess", "not the key's passphrase"),
        (key.read_text()[:300], "truncated"),
        (weak.read_text(), "2048 bits"),
        ("ghp_somethingElseEntirely", "not an SSH private key"),
        ("", "--generate"),
        ("x" * (2 << 20), "size limit of 1 MiB"),
    ]:
        error = home.run_sp("key", "add", "k", "--auth", "ssh", input=text, status=1).stderr
        assert expected_message in error
        assert not [word for word in text.split() if len(word) > 20 and word in error]
    assert home.run_json("key", "list") == []


def test_terminal_prompts_for_file_passphrase_and_host_key(home, server):
    key = generate_key_file(home.directory / "key", "-a", "1", passphrase=KEY_PASSPHRASE)
    terminal = Terminal(home, "key", "add", "deploy", "--auth", "ssh", authenticate=True)
    terminal.answer_prompt("private key's file", "~/key")
    terminal.answer_prompt("own passphrase", "wrong guess")
    terminal.answer_prompt("not the key's passphrase.\nThe key's own passphrase", KEY_PASSPHRASE)
    screen = terminal.wait_for_text("[exit 0]")
    assert read_public_key(key).split()[1] in screen and KEY_PASSPHRASE not in screen

    for answer, status, hosts in ("n", 1, 0), ("y", 0, 1):
        terminal = Terminal(home, "host", "add", "web", server.address, "--key", "deploy", authenticate=True)
        assert server.host_key_fingerprint in terminal.wait_for_text("Is that the server's key?")
        terminal.type_line(answer)
        terminal.wait_for_text(f"[exit {status}]")
        assert len(home.run_json("host", "list")) == hosts
    assert (
        get_pinned_keys(home, "web") == ([server.host_key_fingerprint], [])
        and server.get_login_fingerprints() == []
    )


def test_unknown_host_key_needs_confirmation(ssh_home, server):
    assert (
        f"--host-key {server.host_key_fingerprint}" in add_unpinned(ssh_home, "new", server, status=1).stderr
    )
    assert len(ssh_home.run_json("host", "list")) == 1
    add_unpinned(ssh_home, "new", server, "--yes")
    assert get_exec_outcome(ssh_home.start_mcp(), "new") == "done"


def test_hashed_known_hosts_entry_is_pinned_for_any_algorithm(ssh_home, server):
    rsa = generate_key_file(server.directory / "rsa", "-t", "rsa", "-b", "2048")
    server.restart(
        f"HostKey {rsa}", f"HostKey {generate_key_file(server.directory / 'ecdsa', '-t', 'ecdsa')}"
    )
    known_hosts = write_known_hosts(
        ssh_home,
        f"127.0.0.1 {read_public_key(server.host_key)}\n[127.0.0.1]:{server.port} {read_public_key(rsa)}\n",
    )
    subprocess.run(["ssh-keygen", "-Hf", known_hosts], check=True, capture_output=True)
    assert "127.0.0.1" not in known_hosts.read_text()
    assert "from known_hosts" in add_unpinned(ssh_home, "new", server).stdout
    assert get_pinned_keys(ssh_home, "new") == ([compute_fingerprint(read_public_key(rsa))], [])
    assert server.count_log_events() == (0, 0, 0)
    assert get_exec_outcome(ssh_home.start_mcp(), "new") == "done"
    connections = server.count_log_events()[0]
    assert get_exec_outcome(ssh_home.start_mcp(), "new") == "done"
    assert server.count_log_events()[0] == connections + 1


def test_changed_host_key_is_refused_before_login_until_repinned(ssh_home, server):
    assert "nothing was changed" in ssh_home.run_sp("host", "repin", "web").stdout
    write_known_hosts(ssh_home, f"[127.0.0.1]:{server.port} {read_public_key(server.host_key)}\n")
    server.host_key = generate_key_file(server.directory / "rebuilt")
    server.restart("LogLevel DEBUG1")
    agent = ssh_home.start_mcp()
    refusal = agent.call_tool("ssh_exec", host="web", command="true")
    assert refusal["code"] == "host_key_changed" and server.host_key_fingerprint in refusal["message"]
    assert ssh_home.run_agent("ssh", "web", "true", status=255).stderr.startswith("sp: host_key_changed:")
    assert "userauth-request" not in server.read_log()
    assert [row["code"] for row in ssh_home.run_json("activity")] == ["host_key_changed"] * 2
    ssh_home.run_sp("host", "repin", "web", status=1)
    ssh_home.run_sp("host", "repin", "web", "--yes")
    assert get_exec_outcome(agent) == "done" and "userauth-request" in server.read_log()


def test_host_certificate_needs_valid_ca_principal_and_dates(ssh_home, server):
    authority, untrusted_authority = (
        generate_key_file(ssh_home.directory / "authority"),
        generate_key_file(ssh_home.directory / "stranger"),
    )
    write_known_hosts(ssh_home, f"@cert-authority 127.0.0.* {read_public_key(authority)}\n")
    add_unpinned(ssh_home, "known", server)
    ssh_home.run_sp("host", "repin", "web", "--host-ca", f"{authority}.pub")
    assert (
        get_pinned_keys(ssh_home, "known")
        == get_pinned_keys(ssh_home, "web")
        == ([], [compute_fingerprint(read_public_key(authority))])
    )
    assert get_exec_outcome(ssh_home.start_mcp()) == "host_key_changed"
    for signer, options, expected in [
        (authority, "-h -n other,127.0.0.1", "done"),
        (authority, "-h -n 127.0.0.* -V -5m:+1h", "done"),
        (authority, "-h -n other", "host_key_changed"),
        (authority, "-h -n 127.0.0.1 -V -2h:-1h", "host_key_changed"),
        (untrusted_authority, "-h -n 127.0.0.1", "host_key_changed"),
    ]:
        sign = ["ssh-keygen", "-q", "-s", signer, "-I", "test", *options.split(), f"{server.host_key}.pub"]
        subprocess.run(sign, check=True)
        server.restart(f"HostCertificate {server.host_key}-cert.pub")
        assert get_exec_outcome(ssh_home.start_mcp()) == expected, options
    assert len(server.get_login_fingerprints()) == 2


def test_host_key_behind_jump_is_read_through_gateway(home, server, start_sshd):
    inner = start_sshd()
    server.authorize(generate_key(home, "deploy", "--per-call"))
    add_host(home, "web", server)
    assert "sp unlock" in add_unpinned(home, "inner", inner, "--jump", "web", "--yes", status=1).stderr
    assert server.count_log_events() == inner.count_log_events() == (0, 0, 0)
    home.run_sp("unlock")
    add_unpinned(home, "inner", inner, "--jump", "web", "--yes")
    assert get_pinned_keys(home, "inner") == ([inner.host_key_fingerprint], [])
    assert (server.count_log_events(), inner.count_log_events()) == ((1, 1, 0), (1, 0, 0))
    [row] = home.run_json("activity")
    assert (row["action"], row["outcome"]) == (f"[read the host key of 127.0.0.1:{inner.port}]", "done")


@pytest.mark.parametrize(
    "settings",
    [
        ["KexAlgorithms ecdh-sha2-nistp256", "Ciphers aes256-ctr", "MACs hmac-sha2-256"],
        ["KexAlgorithms diffie-hellman-group14-sha256", "Ciphers chacha20-poly1305@openssh.com"],
        ["RekeyLimit 256K", "MaxSessions 1"],
    ],
    ids=["fips", "chacha", "rekeying"],
)
def test_non_default_server_algorithms_and_limits(ssh_home, server, settings):
    server.restart(*settings)
    assert (
        ssh_home.start_shell()("for n in 1 2; do head -c 2000000 /dev/zero | ssh web cat; done | wc -c")
        == "4000000"
    )


def test_invalid_host_arguments_change_nothing(ssh_home, server):
    add_host(ssh_home, "inner", server, "--jump", "web")
    before = ssh_home.run_json("host", "list")
    for arguments, expected_message in [
        (f"add web {server.address} --key deploy", "already a host"),
        (f"add a/b {server.address} --key deploy", "cannot be a name"),
        (f"add new {server.address} --key missing", "needs an SSH key"),
        (f"add new {server.address} --key deploy --jump missing", "needs the jump host"),
        (f"add new {server.address} --key deploy --host-key MD5:00:11", "SHA256"),
        (f"add new {server.address} --key deploy --host-key {server.host_key}", "give a public key"),
        ("add new 127.0.0.1 --key deploy", "the user name is missing"),
        ("add new git@127.0.0.1:org/repo.git --key deploy", "no path"),
        (f"add new me@127.0.0.1:{find_free_port()} --key deploy", "--host-key"),
        ("repin missing", "there is no host"),
        ("remove web", "needs the jump host"),
    ]:
        assert expected_message in ssh_home.run_sp("host", *arguments.split(), status=1).stderr, arguments
    ssh_home.run_sp("host", "remove", "inner", authenticate=False, status=77)
    assert ssh_home.run_json("host", "list") == before and server.count_log_events() == (0, 0, 0)
