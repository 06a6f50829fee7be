"""Ordinary development work inside the sandbox, with no option."""

import shutil
import subprocess
import zipfile

from harness import TOOLS, Terminal

pytest_plugins = ["sandbox_fixtures"]


def test_git_commits_pushes_and_adds_remotes_and_worktrees(any_home):
    any_home.run_outside("git init -q -b main; mkdir src; touch src/file")
    any_home.working_directory = any_home.project / "src"
    script = """git add ..; git commit -qm first; git init -q --bare /tmp/remote
        git remote add origin /tmp/remote; git push -qu origin main
        git worktree add -q ../.worktrees/topic; git gc -q; git ls-files --full-name .."""
    completed = any_home.run_inside(script)
    assert (completed.stdout, completed.stderr) == ("src/file\n", "")
    assert any_home.run_outside("git config branch.main.remote") == "origin\n"


def test_linked_worktree_commits_to_its_repository(ordinary_home):
    home = ordinary_home
    home.run_outside("git init -q; git commit -qm first --allow-empty; git worktree add -q ../topic")
    home.working_directory = home.directory / "topic"
    assert home.run_inside("touch file; git add .; git commit -qm second").stderr == ""
    assert home.run_outside("git -C ../project log -1 --format=%s topic") == "second\n"
    for script in ("touch ../project/file", "touch ../project/.git/hooks/pre-commit", "echo x >.git"):
        assert home.is_denied(script), script


def test_package_managers_install_and_keep_their_caches(own_home):
    home = own_home
    with zipfile.ZipFile(home.project / "demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "print('installed')")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr(
            "demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("demo-1.dist-info/RECORD", "")
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    home.env["PATH"] = f"{sysroot}/bin:{home.env['PATH']}"
    script = """
        mkdir library
        echo '{"name": "library", "version": "1.0.0"}' >library/package.json
        echo {} >package.json
        npm pack --silent ./library >/dev/null; npm install --silent --offline ./library-1.0.0.tgz
        python3 -m venv --without-pip .venv; pip -q --python .venv install --no-index demo-*.whl
        .venv/bin/python -m demo
        uv -q venv other; uv -q pip install --offline --python other demo-*.whl; other/bin/python -m demo
        uvx -q --offline --from ./demo-1-py3-none-any.whl python -m demo
        cargo -q new app; cd app; cargo -q run --offline
        mkdir ~/.cache/unknown-tool"""
    assert home.run_inside(script).stdout == "installed\n" * 3 + "Hello, world!\n"
    assert (home.project / "node_modules/library/package.json").exists()
    assert any((home.directory / ".npm/_cacache").iterdir()) and any((home.directory / ".cache/uv").iterdir())
    assert not (home.directory / ".cache/unknown-tool").exists()


def test_nested_bubblewrap_works(ordinary_home):
    ordinary_home.run_inside(
        "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp touch /tmp/file"
    )


def test_nested_bubblewrap_works_as_any_user_without_a_new_proc(own_home):
    own_home.run_inside("bwrap --unshare-user --unshare-all --ro-bind / / --dev /dev true")
    own_home.run_inside(
        "bwrap --unshare-user --unshare-all --ro-bind / / --proc /proc true", flags=["--allow-write=/proc"]
    )


def test_sessions_nest(any_home):
    any_home.run_outside("echo secret >../.bash_history")
    assert (
        any_home.run_inside("sp run -- sh -c 'cat ~/.bash_history; echo $SP_SANDBOX'").stdout
        == "namespaces\n"
    )


def test_ssh_accepts_the_systems_configuration(ordinary_home):
    assert "hostname box.test" in ordinary_home.run_inside("/usr/bin/ssh -G box.test").stdout


def test_chromium_runs_under_playwright(own_home):
    script = f"""
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path={shutil.which("chromium")!r}).new_page()
    page.set_content("<p>rendered</p>")
    print(page.inner_text("p"))
"""
    assert own_home.run_agent(TOOLS / "venv/bin/python", "-c", script).stdout == "rendered\n"


def test_agent_state_is_created_and_kept_but_its_daemon_directory_is_private(ordinary_home):
    script = """echo '{"a": 1}' >~/.claude.json
        touch ~/.claude/state ~/.codex/auth.json ~/.codex/app-server-control/socket"""
    ordinary_home.run_agent("sh", "-ec", script, "claude", "codex")
    assert ordinary_home.run_outside(
        "cd; cat .claude.json; ls .claude/state .codex/auth.json .codex/app-server-control"
    ).split() == [
        '{"a":',
        "1}",
        ".claude/state",
        ".codex/auth.json",
        ".codex/app-server-control:",
    ]


def test_terminal_supports_resizing_job_control_and_interrupts(any_home):
    terminal = Terminal(any_home, "run", "--", "env", "PS1=ready> ", "bash", "--norc", "-i")
    terminal.answer_prompt("ready>", "tty; echo $((6 * 7))")
    terminal.wait_for_text("/dev/console\n42")
    subprocess.run([*terminal.tmux, "resize-window", "-x", "90", "-y", "30"], check=True)
    terminal.type_line(
        "while [ \"$(stty size)\" != '30 90' ]; do sleep 0.05; done; sh -c 'echo size $(stty size); exec cat'"
    )
    terminal.wait_for_text("size 30 90")
    terminal.press_keys("C-z")
    terminal.answer_prompt("Stopped", "kill %1; sh -c 'echo started $((1 + 1)); exec cat'")
    terminal.wait_for_text("started 2")
    terminal.press_keys("C-c")
    terminal.type_line("script -qec 'exit 7' /dev/null </dev/null; exit")
    terminal.wait_for_text("[exit 7]")
