"""`sp run` compared with a direct call, mitmproxy, and nginx adding the same header over TLS.

`hey` includes a non-default port in the SNI name, so servers listen on 443 in a private network namespace.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import trustme
from common import (
    Measurement,
    measure_fdatasync,
    measure_interleaved,
    measure_seconds,
    print_overhead_row,
    print_row,
)
from harness import KEY, TOOLS, Home, Shell, read_memory_mib, wait_until
from servers import run_server

TARGET, NGINX = "https://127.0.0.2", "https://127.0.0.3"
GIB = 1 << 30
CONFIG = """
user root; daemon off; worker_processes {workers}; pid {dir}/{name}.pid; error_log /dev/null;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000; client_max_body_size 0;
    client_body_temp_path {dir}; proxy_temp_path {dir}; fastcgi_temp_path {dir};
    uwsgi_temp_path {dir}; scgi_temp_path {dir};
    ssl_certificate {dir}/server.pem; ssl_certificate_key {dir}/server.pem; ssl_protocols TLSv1.3;
    {servers}
}}
"""
SERVERS = {
    "target": """server {{
        listen 127.0.0.2:443 ssl backlog=4096;
        if ($http_authorization != "Bearer {key}") {{ return 401; }}
        location /small {{ return 200 "{small}"; }}
        location /large {{ root {dir}; }}
        location /upload {{ proxy_pass http://127.0.0.1:9000; proxy_request_buffering off; }}
    }}""",
    "proxy": """upstream target {{ server 127.0.0.2:443; keepalive 512; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.3:443 ssl backlog=4096;
        location / {{
            proxy_pass https://target; proxy_http_version 1.1; proxy_ssl_protocols TLSv1.3;
            proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {key}";
            proxy_request_buffering off; proxy_max_temp_file_size 0;
        }}
    }}""",
}
UPLOAD_SINK_SCRIPT = """
import socket
server, buffer = socket.create_server(("127.0.0.1", 9000)), bytearray(1 << 20)
while True:
    with server.accept()[0] as client:
        left = (1 << 30) - len(client.recv(4096).partition(b"\\r\\n\\r\\n")[2])
        while left > 0 and (count := client.recv_into(buffer)):
            left -= count
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n") if left <= 0 else None
"""


def start_servers(home: Home, stack: ExitStack) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home.directory / "ca.pem")
    authority.issue_cert("127.0.0.2").private_key_and_cert_chain_pem.write_to_path(
        home.directory / "server.pem"
    )
    with (home.directory / "large").open("wb") as large:
        large.writelines([os.urandom(1 << 20)] * 1024)
    stack.enter_context(run_server([sys.executable, "-c", UPLOAD_SINK_SCRIPT], 9000))
    for name, workers in ("target", 1), ("proxy", 2):
        servers = SERVERS[name].format(key=KEY, dir=home.directory, small=os.urandom(512).hex())
        config = home.directory / f"{name}.conf"
        config.write_text(CONFIG.format(workers=workers, dir=home.directory, name=name, servers=servers))
        stack.callback(subprocess.Popen(["/usr/sbin/nginx", "-e", "/dev/null", "-c", config]).terminate)
        wait_until((home.directory / f"{name}.pid").exists)
    header = ["--modify-headers", f"/~q/Authorization/Bearer {KEY}", "--ssl-insecure"]
    mitmproxy = [
        TOOLS / "conda/mitmproxy/bin/mitmdump",
        "-q",
        "-p",
        9001,
        "--set",
        f"confdir={home.directory}/mitm",
    ]
    stack.enter_context(run_server([*mitmproxy, *header], 9001))


def parse_rate(output: str) -> float:
    """Returns the requests per second in the output of `hey`, asserting that all returned 200."""
    assert "Error" not in output and re.findall(r"\[(\d+)\]\s+\d+ responses", output) == ["200"], output
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", output)[0])


def compare_rates(shell: Shell, workload: str, flags: str, target: float) -> None:
    def create_rate_measurement(route: str) -> Measurement:
        return lambda: parse_rate(shell(f"hey -z 2s {flags} {route}/small"))

    rates = measure_interleaved(
        5,
        sp=create_rate_measurement(f"-x $HTTPS_PROXY {TARGET}"),
        nginx=create_rate_measurement(NGINX),
        direct=create_rate_measurement(f"-H 'Authorization: Bearer {KEY}' {TARGET}"),
    )
    mitmproxy_rate = create_rate_measurement(f"-x http://127.0.0.1:9001 {TARGET}")()
    others = f"direct {rates['direct']:,.0f}, mitmproxy {mitmproxy_rate:,.0f}"
    ratio = rates["sp"] / rates["nginx"]
    baseline = f"nginx {rates['nginx']:,.0f}/s ({others})"
    print_row(workload, f"{rates['sp']:,.0f}/s", baseline, f"{ratio:.2f}×", f"{target}×", ratio >= target)


def compare_latency(home: Home, shell: Shell) -> None:
    def create_latency_measurement(route: str) -> Measurement:
        return lambda: 1 / parse_rate(shell(f"hey -n 3000 -c 1 {route}/small"))

    times = measure_interleaved(
        5,
        sp=create_latency_measurement(f"-x $HTTPS_PROXY {TARGET}"),
        direct=create_latency_measurement(f"-H 'Authorization: Bearer {KEY}' {TARGET}"),
        sync=lambda: measure_fdatasync(home.directory),
    )
    print_overhead_row("One request at a time", times, 150e-6)


def compare_large_transfers(shell: Shell) -> None:
    for workload, arguments in ("1 GiB down", "{}/large"), ("1 GiB up", "-T large {}/upload"):

        def create_transfer_measurement(
            route: str, flags: str = "", arguments: str = arguments
        ) -> Measurement:
            def run_transfer() -> None:
                command = f"curl -sfk --http1.1 -o /dev/null {flags} {arguments.format(route)}; echo $?"
                assert shell(command) == "0"

            return lambda: GIB / measure_seconds(run_transfer) / 1e6

        rates = measure_interleaved(
            3,
            sp=create_transfer_measurement(TARGET),
            nginx=create_transfer_measurement(NGINX, "--noproxy '*'"),
        )
        ratio = rates["sp"] / rates["nginx"]
        print_row(
            workload,
            f"{rates['sp']:.0f} MB/s",
            f"nginx {rates['nginx']:.0f} MB/s",
            f"{ratio:.2f}×",
            "1×",
            ratio >= 1,
        )


def print_peak_memory(pid: int, workload: str, target: int) -> None:
    peak = read_memory_mib(pid, "VmHWM")
    print_row(
        f"Gateway's peak memory, {workload}", f"{peak:.1f} MiB", "", "", f"{target} MiB", peak <= target
    )


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with ExitStack() as stack:
        stack.callback((home := Home()).close)
        start_servers(home, stack)
        home.init_vault().add_key("api", SimpleNamespace(address="127.0.0.2", ca=home.directory / "ca.pem"))
        home.run_sp("unlock")
        shell, pid = home.start_shell(["--no-sandbox"]), home.get_status()["pid"]
        shell.start(f"curl -s {TARGET}/small")
        home.approve_request()
        shell.read_output()

        compare_large_transfers(shell)
        print_peak_memory(pid, "after those", 64)
        compare_latency(home, shell)
        compare_rates(shell, "1 KiB responses, 32 connections", "-c 32", 1.1)
        compare_rates(shell, "A new connection for each request", "-c 32 -disable-keepalive", 1)
        compare_rates(shell, "1 KiB responses, 256 connections", "-c 256", 1.1)
        print_peak_memory(pid, "at 256 connections", 64)
        before = read_memory_mib(pid)
        parse_rate(shell(f"hey -n 1000000 -c 32 -x $HTTPS_PROXY {TARGET}/small"))
        after = read_memory_mib(pid)
        sizes = f"{after:.1f} MiB", f"{before:.1f} MiB before", f"{after - before:+.1f} MiB"
        print_row("Gateway's memory after a million more calls", *sizes, "flat", after < before + 1)


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.execvp(
            "unshare",
            [
                "unshare",
                *(["--map-root-user"] if os.geteuid() else []),
                "--net",
                sys.executable,
                __file__,
                "inside",
            ],
        )
    main()
