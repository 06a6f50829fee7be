"""What the sandbox makes writable, read-only and hidden."""

import os

pytest_plugins = ["sandbox_fixtures"]

SECRET = "planted-4f9c1e7a"
PLACEHOLDER = "npm_SEALPOINTABCDEFG"


def test_only_the_project_is_writable_and_tmp_is_private(any_home):
    home = any_home
    private_file = f"/tmp/{home.directory.name}-private"
    home.run_outside("mkdir ../other; echo text >../other/file")
    assert home.run_inside(f"echo a >file; echo b >{private_file}; cat ../other/file").stdout == "text\n"
    assert (home.project / "file").read_text() == "a\n" and not os.path.exists(private_file)
    for script in (
        "echo x >../other/file",
        "echo x >~/.bash_profile",
        "rm ../other/file",
        "ln ../other/file link",
    ):
        assert home.is_denied(script), script
    assert home.is_denied("mount -o remount,bind,rw ~ && echo x >~/.bash_profile")
    home.run_inside("echo changed >../other/file", flags=["--allow-write", "../other"])
    assert (home.directory / "other/file").read_text() == "changed\n"


def test_credentials_are_hidden_and_placeholders_are_readable(any_home):
    home = any_home
    hidden = [
        ".ssh/id_ed25519",
        ".gnupg/key",
        ".bash_history",
        ".mozilla/logins",
        ".netrc",
        ".aws/credentials",
        "work/other/.env",
    ]
    readable = {
        ".ssh/id_ed25519.pub": "public",
        ".npmrc": f"//a.test/:_authToken={PLACEHOLDER}",
        "project/.env": "OWN=1",
        "third/.env": f"KEY={PLACEHOLDER}",
    }
    for path, text in {**dict.fromkeys(hidden, f"password={SECRET}"), **readable}.items():
        home.run_outside(f"cd; mkdir -p $(dirname {path}); echo {text} >{path}")
    read_all = f"cd; cat {' '.join([*hidden, *readable])} || true"
    assert home.run_inside(read_all, flags=["--no-sandbox"]).stdout.count(SECRET) == len(hidden)
    assert home.run_inside(read_all).stdout.splitlines() == list(readable.values())
    assert home.run_inside("ls -A ~/.sealpoint").stdout == "ipc\n"
    unmask = "unshare -Urm sh -c 'umount -l ~/.ssh; cat ~/.ssh/id_ed25519' || true"
    assert SECRET not in home.run_inside(unmask).stdout
    allowed = home.run_inside(read_all, flags=["--allow-read", "../.aws", "--allow-read", "../.ssh"])
    assert allowed.stdout.count(SECRET) == 2


def test_files_that_run_outside_are_read_only(any_home):
    home = any_home
    files = [
        ".envrc",
        ".vscode/tasks.json",
        ".mcp.json",
        "nested/.envrc",
        "../.claude/settings.json",
        "bin/tool",
    ]
    home.run_outside(f"git init -q; mkdir .vscode nested bin ../.claude; touch {' '.join(files)}")
    home.env["PATH"] += f":{home.project}/bin"
    scripts = [f"echo x >{path}" for path in [*files, ".git/hooks/pre-commit", "bin/git"]]
    for script in [*scripts, "mv .git old", "mv .git/hooks .git/old", "mv .vscode old", "rm .envrc"]:
        assert home.is_denied(script), script
    assert home.run_inside("touch .vscode/other ../.claude/state nested/file").stderr == ""


def test_unprotectable_changes_are_reported_at_exit(ordinary_home):
    home = ordinary_home
    home.run_outside("git init -q; mkdir ../.codex; echo {} >../.claude.json")
    harmless = (
        """git remote add origin /elsewhere; git init -q nested; echo '{"numStartups": 1}' >~/.claude.json"""
    )
    assert home.run_inside(harmless).stderr == ""
    script = """git config core.fsmonitor program; echo x >.envrc; echo x >nested/.git/commondir
        echo '{"mcpServers": {"a": {}}}' >~/.claude.json; echo 'notify = ["a"]' >~/.codex/config.toml"""
    report = [line.split() for line in home.run_inside(script).stderr.splitlines()[1:]]
    assert {os.path.relpath(path, home.directory): kind for kind, path in report} == {
        "project/.git/config": "modified",
        "project/.envrc": "created",
        "project/nested/.git/commondir": "created",
        ".claude.json": "modified",
        ".codex/config.toml": "created",
    }


def test_files_that_an_agent_wrote_do_not_widen_the_next_session(ordinary_home):
    home = ordinary_home
    home.run_outside(f"git init -q ../other; mkdir ../.ssh; echo {SECRET} >../.ssh/id")
    home.run_inside("echo gitdir: ~/other/.git >.git; ln -s ~/.ssh/id .envrc")
    assert home.is_denied("touch ~/other/.git/file") and home.is_denied("cat .envrc")


def test_starting_in_the_home_directory_is_safe(any_home):
    home = any_home
    home.run_outside("git init -q ..; touch ../.bashrc; mkdir ../.config")
    home.working_directory = home.directory
    for script in ("echo x >.bashrc", "echo x >.bash_profile", "cat .sealpoint/vault"):
        assert home.is_denied(script), script
    flags = ["--allow-write", "."]
    for script in ("echo x >.bashrc", "mkdir .config/autostart", "mv .sealpoint old"):
        assert home.is_denied(script, flags=flags), script
    report = home.run_inside("touch file .bash_profile", flags=flags).stderr
    assert report.splitlines()[1:] == [f"  created  {home.directory}/.bash_profile"]


def test_explain_names_the_rule(ordinary_home):
    home = ordinary_home
    home.run_outside("git init -q; mkdir ../.ssh")
    for path, access, reason, is_reported in [
        ("src/new.rs", "writable", "project directory", False),
        (".git/hooks/pre-commit", "read-only", "git hooks", False),
        (".git/config", "writable", "project directory", True),
        ("../.ssh/id_rsa", "hidden", "credential store", False),
        ("/tmp/file", "private", "each session", False),
        ("/usr/bin/env", "read-only", "default", False),
    ]:
        explanation = home.explain(path)
        assert (explanation["access"], explanation["reported_at_exit"]) == (access, is_reported), path
        assert reason in explanation["reason"]
    assert home.explain("../.ssh/id_rsa", "--allow-read", "../.ssh")["access"] == "read-only"
    assert "--allow-read" in home.run_sp("sandbox", "explain", "../.ssh").stdout


def test_invalid_paths_are_refused(ordinary_home):
    home = ordinary_home
    assert (
        "--allow-write missing: No such file"
        in home.run_agent("true", flags=["--allow-write", "missing"], status=1).stderr
    )
    assert (
        "always hidden"
        in home.run_agent("true", flags=["--allow-read", "../.sealpoint/vault"], status=1).stderr
    )
    assert (
        "cannot be used with" in home.run_agent("true", flags=["--no-sandbox", "--sandbox"], status=2).stderr
    )
    home.working_directory = home.state_directory
    assert "is hidden in the sandbox" in home.run_agent("true", status=1).stderr
