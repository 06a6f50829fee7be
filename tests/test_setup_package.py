import os
import subprocess

from harness import ROOT, SP, Home
from setup_helpers import ACME, build_upstream_flags, write_file


def test_packages_contain_binary_manual_and_completions(tmp_path, upstream):
    stripped = tmp_path / "sp"
    subprocess.run(["strip", "-o", stripped, SP], check=True)
    env = {**os.environ, "CARGO_TARGET_DIR": str(tmp_path)}
    subprocess.run([ROOT / "scripts/package", stripped], env=env, check=True)
    unpack = "shasum -c SHA256SUMS && dpkg-deb -x *.deb . && tar -xf *.tar.gz && cmp {usr,sealpoint-*}/bin/sp"
    subprocess.run(["bash", "-c", unpack], cwd=tmp_path / "package", check=True)
    usr = tmp_path / "package/usr"
    assert "profile sealpoint /usr/bin/sp" in (usr / "share/sealpoint/apparmor-profile").read_text()

    assert "--replace" in subprocess.check_output(["man", "-M", usr / "share/man", "sp-import"], text=True)
    complete = "COMP_WORDS=(sp imp) COMP_CWORD=1; _sp sp imp sp; echo ${COMPREPLY[@]}"
    script = f". {usr}/share/bash-completion/completions/sp; {complete}"
    assert subprocess.check_output(["bash", "-c", script], text=True) == "import\n"

    home = Home(binary=usr / "bin/sp")
    try:
        home.init_vault().run_sp("unlock")
        write_file(home, ".env", f"ACME_KEY={ACME}")
        home.run_sp("import", ".env", "--yes", "--replace", *build_upstream_flags(upstream, "ACME_KEY"))
        home.auto_approve_sessions()
        home.run_agent("curl", "-fsS", upstream.url)
    finally:
        home.close()
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {ACME}"
