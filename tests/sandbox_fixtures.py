"""A home directory with a project in it, for the sandbox's default rules. Under root, also as `nobody`."""

import os
import shutil
import subprocess
import tempfile

import pytest
from harness import ROOT, SP, Home

NOBODY_UID = 65534
IS_ROOT = os.geteuid() == 0
AS_NOBODY = ["setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", "--clear-groups"]
DENY_SYSCALLS = ["/usr/bin/python3", "-c", (ROOT / "tests/clients/deny_syscalls.py").read_text()]


class ProjectHome(Home):
    """Runs `sp` in `~/project`, with no sandbox option."""

    def __init__(self, prefix, binary):
        super().__init__(prefix, binary)
        self.prefix, self.sandbox_options = prefix, []
        self.project = self.directory / "project"
        self.env |= {
            f"GIT_{role}_{field}": "a@b.test"
            for role in ("AUTHOR", "COMMITTER")
            for field in ("NAME", "EMAIL")
        }
        if prefix:
            os.chown(self.directory, NOBODY_UID, NOBODY_UID)
            self.env["PATH"] = f"{os.path.dirname(binary)}:/usr/local/bin:/usr/bin:/bin"
        self.run_outside("mkdir project")
        self.working_directory = self.project
        self.init_vault().run_sp("unlock")

    def run_outside(self, script):
        """Runs a shell script as this user, without `sp`."""
        command = [*self.prefix, "sh", "-ec", script]
        return subprocess.check_output(command, cwd=self.working_directory, env=self.env, text=True)

    def run_inside(self, script, **options):
        return self.run_agent("sh", "-ec", script, **options)

    def is_denied(self, script, **options):
        """Whether `script` starts in the sandbox and then fails."""
        completed = self.run_inside(f"echo started; {script}", status=None, **options)
        assert completed.stdout.startswith("started\n"), completed.stderr
        return completed.returncode != 0

    def explain(self, path, *options):
        return self.run_json("sandbox", "explain", path, *options, authenticate=False)[0]

    def deny_syscalls(self, names):
        self.sp_command = [*self.prefix, *DENY_SYSCALLS, names, self.sp_command[-1]]


@pytest.fixture(scope="session")
def public_binary():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield shutil.copy(SP, directory)


@pytest.fixture
def ordinary_home(public_binary):
    home = ProjectHome(AS_NOBODY if IS_ROOT else [], public_binary)
    yield home
    home.close()


@pytest.fixture
def own_home():
    """As the user who runs the tests, who can read the installed tools."""
    home = ProjectHome([], SP)
    yield home
    home.close()


@pytest.fixture(params=["ordinary_home", "own_home"] if IS_ROOT else ["own_home"])
def any_home(request):
    return request.getfixturevalue(request.param)
