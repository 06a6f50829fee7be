"""SSH through the gateway compared with OpenSSH alone, against one sshd on loopback."""

import subprocess
import tempfile
from pathlib import Path

from common import Measurement, format_duration, measure_interleaved, measure_seconds, print_row
from harness import Home, Shell, read_memory_mib, wait_until
from sshd import USER, Sshd, add_host, generate_key, generate_key_file, read_public_key

GIB = 1 << 30


def start_baseline_shell(home: Home) -> Shell:
    """Starts a shell outside `sp run`, so that the baseline has the same harness overhead."""
    process = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=home.env)
    home.children.append(process)
    return Shell(process)


def create_timer(shell: Shell, command: str) -> Measurement:
    def run_command() -> None:
        output = shell(f"{command}; echo $?")
        assert output == "0", output

    return lambda: measure_seconds(run_command)


def print_speedup_row(
    workload: str, baseline: str, rounds: int, measured: Measurement, reference: Measurement
) -> None:
    measured()
    times = measure_interleaved(rounds, measured=measured, reference=reference)
    ratio = times["reference"] / times["measured"]
    baseline_text = f"{format_duration(times['reference'])}, {baseline}"
    print_row(
        workload, format_duration(times["measured"]), baseline_text, f"{ratio:.1f}× as fast", "2×", ratio >= 2
    )


def run_benchmarks(home: Home, server: Sshd, directory: Path) -> None:
    home.run_sp("unlock")
    server.authorize(generate_key(home, "deploy"))
    add_host(home, "web", server)
    home.auto_approve_sessions()
    key, config, master = generate_key_file(directory / "key"), directory / "config", directory / "master"
    server.authorize(read_public_key(key))
    (directory / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {read_public_key(server.host_key)}\n")
    config.write_text(
        f"HostName 127.0.0.1\nPort {server.port}\nUser {USER}\nIdentityFile {key}\n"
        f"UserKnownHostsFile {directory}/known_hosts\n"
    )
    home.children.append(subprocess.Popen(["ssh", "-F", config, "-MNS", master, "web"], env=home.env))
    wait_until(master.exists, "the ControlMaster")
    agent, gateway_shell, baseline_shell = (
        home.start_mcp(),
        home.start_shell(["--no-sandbox"]),
        start_baseline_shell(home),
    )

    def call_ssh_exec() -> None:
        assert agent.call_tool("ssh_exec", host="web", command="true")["exit_code"] == 0

    shared = create_timer(baseline_shell, f"ssh -F {config} -S {master} web true")
    print_speedup_row(
        "Warm `ssh_exec` of `true`",
        "ssh with ControlMaster",
        200,
        lambda: measure_seconds(call_ssh_exec),
        shared,
    )
    ssh = f"ssh -F {config} web true"
    print_speedup_row(
        "`ssh HOST true` under `sp run`",
        "plain ssh",
        20,
        create_timer(gateway_shell, ssh),
        create_timer(baseline_shell, ssh),
    )

    with open(directory / "large", "wb") as large:
        large.truncate(GIB)
    gateway_pid = home.get_status()["pid"]
    before = read_memory_mib(gateway_pid, "VmHWM")
    for direction, operands in (
        ("up", f"{directory}/large web:{directory}/copy"),
        ("down", f"web:{directory}/large {directory}/copy"),
    ):
        scp = f"scp -F {config} {operands}"
        times = measure_interleaved(
            3, measured=create_timer(gateway_shell, scp), reference=create_timer(baseline_shell, scp)
        )
        fraction = times["reference"] / times["measured"]
        direct = f"{format_duration(times['reference'])}, direct"
        print_row(
            f"1 GiB `scp` {direction}",
            format_duration(times["measured"]),
            direct,
            f"{fraction:.0%} of its speed",
            "70%",
            fraction >= 0.7,
        )
    growth = read_memory_mib(gateway_pid, "VmHWM") - before
    print_row("Gateway's peak memory over those", f"+{growth:.1f} MiB", "", "", "under 32 MiB", growth < 32)


def main() -> None:
    home, server = Home().init_vault(), Sshd("LogLevel INFO")
    try:
        with tempfile.TemporaryDirectory() as directory:
            run_benchmarks(home, server, Path(directory))
    finally:
        home.close()
        server.close()


if __name__ == "__main__":
    main()
