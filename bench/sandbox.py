"""The sandbox's cost: start-up against two other sandboxes, and a build, a download and many children.

It runs in a private network namespace. `SP_BENCH_SCALE=0.01` shrinks the workloads, to check this script.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from common import (
    Measurement,
    format_duration,
    measure_interleaved,
    measure_seconds,
    print_ratio_row,
    print_row,
)
from harness import KEY, TOOLS, Home, Shell
from recording_server import Certificates
from servers import run_server

SCALE = float(os.environ.get("SP_BENCH_SCALE", "1"))
DOWNLOAD_MIB, CHILD_COUNT, MODULE_COUNT = (max(1, round(count * SCALE)) for count in (1024, 2000, 40))
BOUND_PORT, UNBOUND_PORT = 8443, 8080
NGINX_CONFIG = """
user root; daemon off; master_process off; pid {directory}/nginx.pid; error_log /dev/null;
events {{ worker_connections 4096; }}
http {{
    access_log off; sendfile on; client_body_temp_path {directory}; proxy_temp_path {directory};
    fastcgi_temp_path {directory}; uwsgi_temp_path {directory}; scgi_temp_path {directory};
    server {{ listen 127.0.0.1:{unbound_port}; root {directory}; }}
    server {{
        listen 127.0.0.1:{bound_port} ssl backlog=4096;
        ssl_certificate {directory}/server.pem; ssl_certificate_key {directory}/server.pem;
        ssl_protocols TLSv1.3;
        if ($http_authorization != "Bearer {key}") {{ return 401; }}
        return 200 "ok";
    }}
}}
"""
# Forks all children before it releases them, so that they are alive at once. Prints the seconds from then on.
CHILDREN_SCRIPT = """
import http.client, os, ssl, sys, time
context = ssl.create_default_context()
start_barrier, release = os.pipe()
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        os.close(release)
        os.read(start_barrier, 1)
        connection = http.client.HTTPSConnection("127.0.0.1", int(sys.argv[2]), context=context)
        connection.request("GET", "/", headers={"Authorization": "Bearer " + os.environ["API_KEY"]})
        os._exit(connection.getresponse().status != 200)
start = time.perf_counter()
os.close(release)
assert not any([os.wait()[1] for _ in range(int(sys.argv[1]))])
print(time.perf_counter() - start)
"""


def time_command(home: Home, project: Path, command: Sequence[str | Path]) -> Measurement:
    return lambda: measure_seconds(lambda: subprocess.run(command, env=home.env, cwd=project, check=True))


def print_speed_row(workload: str, times: dict[str, float], min_fraction: float) -> None:
    fraction, baseline = times["direct"] / times["sp"], f"{format_duration(times['direct'])}, unconfined"
    result, target = f"{fraction:.0%} of its speed", f"at least {min_fraction:.0%}"
    print_row(workload, format_duration(times["sp"]), baseline, result, target, fraction >= min_fraction)


def compare_command(home: Home, project: Path, command: list[str], rounds: int) -> dict[str, float]:
    sandboxed = home.build_command("run", "--", *command, authenticate=False)
    return measure_interleaved(
        max(1, round(rounds * SCALE)),
        sp=time_command(home, project, sandboxed),
        direct=time_command(home, project, command),
    )


def measure_startup(home: Home, project: Path) -> None:
    settings = home.directory / "srt.json"
    filesystem = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
    settings.write_text(
        json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": filesystem})
    )
    commands = {
        "sp": home.build_command("run", "--", "true", authenticate=False),
        "bubblewrap": "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true".split(),
        "runtime": [TOOLS / "node_modules/.bin/srt", "--settings", settings, "true"],
    }
    measurements = {name: time_command(home, project, command) for name, command in commands.items()}
    times = measure_interleaved(max(1, round(50 * SCALE)), **measurements)
    print_ratio_row("`sp run -- true`", times["sp"], times["bubblewrap"], "bubblewrap", 3)
    print_ratio_row("`sp run -- true`", times["sp"], times["runtime"], "sandbox-runtime", 0.1)


def measure_build(home: Home, project: Path) -> None:
    (project / "src").mkdir()
    (project / "Cargo.toml").write_text('[package]\nname = "workload"\nedition = "2024"\n')
    module = 'pub fn sort() -> String { let mut v = vec![[1u8; N]]; v.sort(); format!("{v:?}") }'
    modules = (
        f"pub mod m{index} {{ const N: usize = {index}; {module} }}\n" for index in range(MODULE_COUNT)
    )
    (project / "src/lib.rs").write_text("".join(modules))
    command = ["sh", "-c", "rm -rf target && cargo build --quiet --offline"]
    print_speed_row("`cargo build` in the sandbox", compare_command(home, project, command, 9), 0.95)


def measure_download(home: Home, project: Path) -> None:
    with (home.directory / "large").open("wb") as large:
        large.writelines([os.urandom(1 << 20)] * DOWNLOAD_MIB)
    command = ["curl", "-fsS", "-o", "/dev/null", f"http://127.0.0.1:{UNBOUND_PORT}/large"]
    print_speed_row(
        f"{DOWNLOAD_MIB:,} MiB from an unbound host", compare_command(home, project, command, 7), 0.8
    )


def measure_children(home: Home, ca: Path) -> None:
    (home.working_directory / "children.py").write_text(CHILDREN_SCRIPT)
    direct_env = {**home.env, "API_KEY": KEY, "SSL_CERT_FILE": str(ca)}
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        "sh", env=direct_env, cwd=home.working_directory, stdin=pipe, stdout=pipe, text=True
    )
    direct, sandboxed = Shell(process), home.start_shell()
    home.children.append(direct.process)
    # The session is approved before the measurement.
    assert sandboxed('curl -sS "$SP_URL_API/"') == "ok"
    command = f"python3 children.py {CHILD_COUNT} {BOUND_PORT}"
    times = measure_interleaved(
        3, sp=lambda: float(sandboxed(command)), direct=lambda: float(direct(command))
    )
    print_ratio_row(f"{CHILD_COUNT:,} children, one call each", times["sp"], times["direct"], "direct", 3)


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with closing(Home().init_vault()) as home, ExitStack() as stack:
        project, certificates = home.directory / "project", Certificates(home.directory)
        project.mkdir()
        home.sandbox_options = []
        home.working_directory = project
        home.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
        config = home.directory / "nginx.conf"
        ports = {"bound_port": BOUND_PORT, "unbound_port": UNBOUND_PORT}
        config.write_text(NGINX_CONFIG.format(directory=home.directory, key=KEY, **ports))
        stack.enter_context(run_server(["/usr/sbin/nginx", "-e", "/dev/null", "-c", config], UNBOUND_PORT))
        home.run_sp("unlock")
        binding = ["--host", f"127.0.0.1:{BOUND_PORT}", "--ca", certificates.ca, "--env", "API_KEY"]
        home.run_sp("key", "add", "api", *binding, input=KEY)
        home.auto_approve_sessions()
        measure_startup(home, project)
        measure_build(home, project)
        measure_download(home, project)
        measure_children(home, certificates.ca)


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        user_options = ["--map-root-user"] if os.geteuid() else []
        os.execvp("unshare", ["unshare", *user_options, "--net", sys.executable, __file__, "inside"])
    main()
